//! A sandbox's guest, reached over one link.

use std::path::Path;
use std::sync::{Arc, Once};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use microsandbox::SandboxConfig;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use super::exec::Commands;
use super::files::Files;
use super::link::Link;
use crate::error::Result;
use crate::provider::{
    Agent, BundleFile, Content, ExecDefaults, ExecOutput, ExecRequest, Facts, FileSystem, Guest,
    Hold, Identity,
};

pub struct NativeGuest {
    link: Arc<Link>,
    files: Arc<Files>,
    commands: Commands,
    identity: Identity,
    fingerprint: String,
    facts: Facts,
    streams_linked: Once,
}

impl NativeGuest {
    pub fn new(
        link: Arc<Link>,
        defaults: Arc<ExecDefaults>,
        identity: Identity,
        born: Option<DateTime<Utc>>,
        is_local: bool,
    ) -> Self {
        // A local id is only a row number, which another home would use too.
        let origin = format!("{} {born:?}", identity.as_deref().unwrap_or_default());
        let fingerprint = hex::encode(&Sha256::digest(origin)[..16]);
        let files = Arc::new(Files::new(link.clone(), is_local));
        let facts = Facts {
            workdir: OnceCell::new_with(defaults.workdir.clone()),
            ..Facts::default()
        };
        Self {
            commands: Commands::new(link.clone(), files.clone(), defaults, is_local),
            link,
            files,
            identity,
            fingerprint,
            facts,
            streams_linked: Once::new(),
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
        self.streams_linked
            .call_once(|| self.files.link_standard_streams());
        self.commands.run(request).await
    }

    async fn write_file(&self, path: &str, content: &Content) -> Result<()> {
        self.files.upload(path, content, None, None).await
    }

    async fn read_file(&self, path: &str, max_bytes: Option<u64>) -> Result<Vec<u8>> {
        self.files.read_all(path, max_bytes).await
    }

    async fn download_file(
        &self,
        path: &str,
        destination: &Path,
        max_bytes: Option<u64>,
    ) -> Result<()> {
        self.files.download(path, destination, max_bytes).await
    }

    async fn write_files(&self, files: &[BundleFile]) -> Result<()> {
        self.files.upload_all(files, &self.commands).await
    }

    fn file_system(&self) -> Option<&dyn FileSystem> {
        Some(&*self.files)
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

    fn hold(&self) -> Option<Hold> {
        Some(Box::new(self.link.hold()))
    }
}

#[async_trait]
impl Agent for NativeGuest {
    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn facts(&self) -> &Facts {
        &self.facts
    }

    async fn read_range(&self, path: &str, offset: u64, len: u64) -> Result<Option<Vec<u8>>> {
        self.files.read_range(path, offset, len).await
    }
}
