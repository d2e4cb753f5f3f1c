//! Moving files in and out of a sandbox.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::Runtime;
use super::directories::{blocking, mode_of};
use super::queue::{Queue, Ticket};
use super::scripts::never_started;
use crate::error::{Error, Result};
use crate::provider::{
    Agent, BundleFile, Content, FileOwner, Guest, Hold, Owner, join, needs_native,
};

/// The sandbox of a file call.
pub struct Target {
    pub name: String,
    /// The handle's.
    pub workdir: Option<String>,
}

pub struct Upload {
    pub content: Content,
    pub destination: String,
    pub mode: Option<u32>,
    /// A name, a uid or `uid:gid`.
    pub owner: Option<String>,
}

/// Keeps uploads to one path in the order of their calls.
#[derive(Default)]
pub(super) struct Uploads {
    /// By sandbox: calls that have yet to learn their paths.
    arrivals: Queue<String>,
    /// By sandbox and path.
    paths: Queue<(String, String)>,
}

/// A file call's guest. Its link stays open while the call waits for the host.
pub(super) struct Connection<'a> {
    runtime: &'a Runtime,
    target: &'a Target,
    pub guest: Arc<dyn Guest>,
    _hold: Option<Hold>,
}

impl Connection<'_> {
    /// The path as the agent must be given it, which starts a relative one at `/`.
    pub async fn resolve(&self, path: &str) -> Result<String> {
        let (runtime, mut path) = (self.runtime, path.to_owned());
        if !runtime.settings.files_as_user || path.is_empty() || path.starts_with('/') {
            return Ok(path);
        }
        if let Some(workdir) = &self.target.workdir {
            path = join(workdir, &path);
        } else {
            path = join(runtime.workdir(&*self.guest, self.agent()?).await?, &path);
        }
        Ok(path)
    }

    pub async fn command_user(&self) -> Result<Owner> {
        self.runtime.command_user(&*self.guest, self.agent()?).await
    }

    fn agent(&self) -> Result<&dyn Agent> {
        self.guest
            .agent()
            .ok_or_else(|| needs_native("filesAsUser"))
    }

    async fn ids_of(&self, owner: &str) -> Result<Owner> {
        match self.runtime.ids_of(&*self.guest, Some(owner)).await {
            Err(error) if never_started(&error) => Err(Error::invalid(
                "owner",
                format!("could not be looked up in the sandbox: {error}"),
            )),
            ids => ids,
        }
    }

    async fn prepare(&self, mut uploads: Vec<Upload>) -> Result<Vec<BundleFile>> {
        let files_as_user = self.runtime.settings.files_as_user;
        if files_as_user {
            uploads =
                blocking(move || Ok(uploads.into_iter().map(with_host_mode).collect())).await?;
        }
        let (mut files, mut named) = (Vec::new(), HashMap::new());
        for upload in uploads {
            let owner = match upload.owner {
                Some(name) => {
                    let ids = match named.get(&name) {
                        Some(&ids) => ids,
                        None => self.ids_of(&name).await?,
                    };
                    named.insert(name, ids);
                    Some(FileOwner::Always(ids))
                }
                None if files_as_user => Some(FileOwner::IfNew(self.command_user().await?)),
                None => None,
            };
            files.push(BundleFile {
                destination: self.resolve(&upload.destination).await?,
                content: upload.content,
                mode: upload.mode,
                owner,
            });
        }
        Ok(files)
    }
}

/// A source that cannot be read fails later, in its turn.
fn with_host_mode(mut upload: Upload) -> Upload {
    if let (None, Content::HostFile(path)) = (upload.mode, &upload.content) {
        let metadata = std::fs::metadata(path).ok();
        upload.mode = metadata
            .filter(|found| found.is_file())
            .as_ref()
            .map(mode_of);
    }
    upload
}

/// One spelling for each path, as far as can be told without following links.
fn normalize(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    names.join("/")
}

impl Runtime {
    /// Writes the files in order, and stops at the first that fails. Of two uploads to one path,
    /// the one for which this was called later is written later.
    pub fn upload(
        self: Arc<Self>,
        target: Target,
        uploads: Vec<Upload>,
    ) -> impl Future<Output = Result<()>> {
        let arrival = self.uploads.arrivals.join(vec![target.name.clone()]);
        async move { self.upload_in_turn(&target, uploads, arrival).await }
    }

    async fn upload_in_turn(
        self: &Arc<Self>,
        target: &Target,
        uploads: Vec<Upload>,
        arrival: Ticket<String>,
    ) -> Result<()> {
        if uploads.is_empty() {
            return Ok(());
        }
        let feature = uploads.iter().find_map(|upload| {
            (upload.mode.map(|_| "mode")).or(upload.owner.as_ref().map(|_| "owner"))
        });
        let connection = self.connect_for_files(target, feature).await?;
        let files = connection.prepare(uploads).await?;
        let key = |file: &BundleFile| (target.name.clone(), normalize(&file.destination));
        arrival.turn().await;
        let ticket = self.uploads.paths.join(files.iter().map(key).collect());
        drop(arrival);
        ticket.turn().await;
        let written = connection.guest.write_files(&files).await;
        written.map_err(|error| error.blame("destination"))
    }

    pub async fn read_file(
        self: &Arc<Self>,
        target: &Target,
        source: &str,
        max_bytes: Option<u64>,
    ) -> Result<Vec<u8>> {
        let connection = self
            .connect_for_files(target, max_bytes.map(|_| "maxBytes"))
            .await?;
        let source = connection.resolve(source).await?;
        let read = connection.guest.read_file(&source, max_bytes).await;
        read.map_err(|error| error.blame("source"))
    }

    pub async fn download_file(
        self: &Arc<Self>,
        target: &Target,
        source: &str,
        destination: &Path,
        max_bytes: Option<u64>,
    ) -> Result<()> {
        let connection = self
            .connect_for_files(target, max_bytes.map(|_| "maxBytes"))
            .await?;
        let source = connection.resolve(source).await?;
        connection
            .guest
            .download_file(&source, destination, max_bytes)
            .await
            .map_err(|error| error.blame("source"))
    }

    /// `feature` is whatever the caller asked for that an injected SDK cannot do.
    pub(super) async fn connect_for_files<'a>(
        self: &'a Arc<Self>,
        target: &'a Target,
        feature: Option<&'static str>,
    ) -> Result<Connection<'a>> {
        let feature = feature.or(self.settings.files_as_user.then_some("filesAsUser"));
        if let Some(feature) = feature.filter(|_| !self.provider.is_native()) {
            return Err(needs_native(feature));
        }
        let guest = self.connect(&target.name).await?;
        Ok(Connection {
            runtime: self,
            target,
            _hold: guest.hold(),
            guest,
        })
    }
}
