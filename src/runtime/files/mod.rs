//! Moving files and folders in and out of a sandbox.

mod call;
pub mod directories;
pub mod fs;
mod trees;

use std::path::Path;
use std::sync::Arc;

use guest_protocol::checkpoint::Change;

pub use call::{Target, Upload};

use self::call::FileCall;
use self::directories::{
    DownloadOptions, Omitted, Report, Transfer, TransferOptions, apply, baselines_of, download,
    upload,
};
use super::connections::Connections;
use super::queue::{Queue, Ticket};
use crate::error::Result;
use crate::provider::BundleFile;

pub struct Files {
    connections: Arc<Connections>,
    /// By sandbox: uploads that have yet to learn their paths.
    arrivals: Queue<String>,
    /// By sandbox and path. It keeps writes to one path in the order of their calls. The host has no name.
    paths: Queue<(String, String)>,
}

type PathTicket = Ticket<(String, String)>;

/// A call's place among those for its sandbox.
pub struct Arrival(Ticket<String>);

impl Files {
    pub(super) fn new(connections: &Arc<Connections>) -> Arc<Self> {
        Arc::new(Self {
            connections: connections.clone(),
            arrivals: Queue::default(),
            paths: Queue::default(),
        })
    }

    pub fn arrive(&self, target: &Target) -> Arrival {
        Arrival(self.arrivals.join(vec![target.sandbox.name.clone()]))
    }

    /// Writes the files in order, and stops at the first that fails. Of two uploads to one path,
    /// the one for which this was called later is written later.
    pub fn upload(
        self: Arc<Self>,
        target: Target,
        uploads: Vec<Upload>,
    ) -> impl Future<Output = Result<()>> {
        let arrival = self.arrive(&target);
        async move { self.upload_in_turn(&target, uploads, arrival).await }
    }

    async fn upload_in_turn(
        &self,
        target: &Target,
        uploads: Vec<Upload>,
        arrival: Arrival,
    ) -> Result<()> {
        if uploads.is_empty() {
            return Ok(());
        }
        let feature = uploads.iter().find_map(|upload| {
            (upload.mode.map(|_| "mode")).or(upload.owner.as_ref().map(|_| "owner"))
        });
        let call = FileCall::open(&self.connections, target, feature).await?;
        let files = call.prepare(uploads).await?;
        let key = |file: &BundleFile| (target.sandbox.name.clone(), normalize(&file.destination));
        let _ticket = self.in_turn(arrival, files.iter().map(key).collect()).await;
        let written = call.connection.files().write_files(&files).await;
        written.map_err(|error| error.blame("destination"))
    }

    async fn in_turn(&self, arrival: Arrival, paths: Vec<(String, String)>) -> PathTicket {
        arrival.0.turn().await;
        let ticket = self.paths.join(paths);
        drop(arrival);
        ticket.turn().await;
        ticket
    }

    pub async fn read(
        &self,
        target: &Target,
        source: &str,
        max_bytes: Option<u64>,
    ) -> Result<Vec<u8>> {
        let call = FileCall::open(&self.connections, target, limit_in(max_bytes)).await?;
        let (files, source) = (call.connection.files(), call.resolve(source).await?);
        let read = files.read_file(&source, max_bytes).await;
        read.map_err(|error| error.blame("source"))
    }

    pub async fn download(
        &self,
        target: &Target,
        source: &str,
        to: &Path,
        max_bytes: Option<u64>,
    ) -> Result<()> {
        let call = FileCall::open(&self.connections, target, limit_in(max_bytes)).await?;
        let (files, source) = (call.connection.files(), call.resolve(source).await?);
        let written = files.download_file(&source, to, max_bytes).await;
        written.map_err(|error| error.blame("source"))
    }

    pub async fn upload_directory(
        &self,
        target: &Target,
        host_dir: &Path,
        (guest_dir, owner): (&str, Option<&str>),
        transfer: Transfer,
        arrival: Arrival,
    ) -> Result<Report> {
        let access = (self.connections.context.provider).require_agent("uploadDirectory")?;
        let call = FileCall::open(&self.connections, target, None).await?;
        let connection = call.connection.clone();
        let owner = async {
            match owner {
                Some(owner) => call.ids_of(owner).await,
                None => access.command_user(&*connection).await,
            }
        };
        let (guest_dir, owner) = tokio::try_join!(call.resolve(guest_dir), owner)?;
        // Two copies to one folder at once would leave a mixture of both.
        let key = (target.sandbox.name.clone(), normalize(&guest_dir));
        let _ticket = self.in_turn(arrival, vec![key]).await;
        let baselines = baselines_of(access.to(&*connection).fingerprint.clone()).await?;
        upload::run(
            connection.files(),
            &baselines,
            host_dir,
            &guest_dir,
            owner,
            &transfer,
        )
        .await?;
        Ok(transfer.report())
    }

    pub async fn download_directory(
        &self,
        target: &Target,
        guest_dir: &str,
        host_dir: &Path,
        options: DownloadOptions,
        transfer: Transfer,
        arrival: Arrival,
    ) -> Result<Report> {
        let access = (self.connections.context.provider).require_agent("downloadDirectory")?;
        let call = FileCall::open(&self.connections, target, None).await?;
        let (connection, guest_dir) = (call.connection.clone(), call.resolve(guest_dir).await?);
        let on_host = normalize(&host_dir.to_string_lossy());
        let _ticket = self.in_turn(arrival, vec![(String::new(), on_host)]).await;
        let baselines = baselines_of(access.to(&*connection).fingerprint.clone()).await?;
        download::run(
            connection.files(),
            &baselines,
            &guest_dir,
            host_dir,
            options,
            &transfer,
        )
        .await?;
        Ok(transfer.report())
    }

    /// `guest_dir` is a whole path. Gives the changes that arrived, and what was left out.
    pub async fn apply(
        &self,
        target: &Target,
        guest_dir: &str,
        host_dir: &Path,
        changes: Vec<Change>,
        options: DownloadOptions,
    ) -> Result<(Vec<Change>, Vec<Omitted>)> {
        let access = (self.connections.context.provider).require_agent("workspace")?;
        let call = FileCall::open(&self.connections, target, None).await?;
        let baselines = baselines_of(access.to(&*call.connection).fingerprint.clone()).await?;
        let transfer = Transfer::new(TransferOptions::default(), Box::new(drop));
        let files = call.connection.files();
        let changes = apply::run(
            files,
            &baselines,
            (guest_dir, host_dir),
            changes,
            options,
            &transfer,
        )
        .await?;
        Ok((changes, transfer.report().omitted))
    }
}

/// The feature that a limit needs. `Infinity` needs none.
fn limit_in(max_bytes: Option<u64>) -> Option<&'static str> {
    max_bytes
        .filter(|bytes| *bytes < u64::MAX)
        .and(Some("maxBytes"))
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
