//! A sandbox's guest, reached over one link.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use microsandbox::SandboxConfig;
use tokio::sync::OnceCell;

use super::exec;
use super::files::Files;
use super::link::Link;
use crate::error::Result;
use crate::provider::{
    Agent, BundleFile, Content, ExecDefaults, ExecOutput, ExecRequest, FileSystem, Guest, Identity,
};

pub struct NativeGuest {
    link: Arc<Link>,
    files: Files,
    defaults: Arc<ExecDefaults>,
    identity: Identity,
    fingerprint: String,
    prepared: OnceCell<()>,
}

impl NativeGuest {
    pub fn new(
        link: Arc<Link>,
        defaults: Arc<ExecDefaults>,
        identity: Identity,
        fingerprint: String,
        is_local: bool,
    ) -> Self {
        Self {
            files: Files::new(link.clone(), is_local),
            link,
            defaults,
            identity,
            fingerprint,
            prepared: OnceCell::new(),
        }
    }
}

pub fn exec_defaults_of(config: &SandboxConfig) -> ExecDefaults {
    let spec = &config.spec;
    ExecDefaults {
        env: (spec.env.iter())
            .map(|var| (var.key.clone(), var.value.clone()))
            .collect(),
        workdir: spec.runtime.workdir.clone(),
        user: spec.runtime.user.clone(),
    }
}

#[async_trait]
impl Guest for NativeGuest {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput> {
        exec::run(&self.link, &self.files, &self.defaults, request).await
    }

    async fn write_file(&self, path: &str, content: &Content) -> Result<()> {
        self.files.upload(path, content).await
    }

    async fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        self.files.read_all(path).await
    }

    async fn download_file(&self, path: &str, destination: &Path) -> Result<()> {
        self.files.download(path, destination).await
    }

    async fn write_files(&self, files: &[BundleFile]) -> Result<()> {
        self.files.upload_all(files, &self.defaults).await
    }

    fn file_system(&self) -> Option<&dyn FileSystem> {
        Some(&self.files)
    }

    fn agent(&self) -> Option<&dyn Agent> {
        Some(self)
    }

    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn is_open(&self, keep: bool) -> bool {
        self.link.is_open(keep)
    }
}

#[async_trait]
impl Agent for NativeGuest {
    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn prepared(&self) -> &OnceCell<()> {
        &self.prepared
    }

    async fn read_range(&self, path: &str, offset: u64, len: u64) -> Result<Option<Vec<u8>>> {
        self.files.read_range(path, offset, len).await
    }
}
