//! Copying a folder's contents into or out of a sandbox.

mod download;
mod exclude;
mod landing;
#[cfg(test)]
mod tests;
mod upload;

use std::path::Path;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

pub use download::DownloadLimits;
pub use exclude::Exclude;

use super::Runtime;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{FileSystem, Guest, Node, needs_native};

/// How many entries are under way at once, so that they share their round trips.
const ENTRIES_AT_ONCE: usize = 96;
/// How much of their content may be in memory. A large file streams, and counts for half of it.
const BYTES_AT_ONCE: u32 = 8 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Files, links and folders beneath the top folder.
    pub entries: u64,
    pub bytes: u64,
}

/// Called very often, and must not block.
pub type OnProgress = Box<dyn Fn(Progress) + Send + Sync>;

/// One copy of a folder, in either direction.
pub struct Transfer {
    exclude: Exclude,
    on_progress: OnProgress,
    progress: Mutex<Progress>,
    memory: Semaphore,
}

/// Something beneath the top folder.
struct Entry {
    /// From the top folder, with `/` between names. Empty for the top folder itself.
    path: String,
    node: Node,
}

impl Runtime {
    pub async fn upload_directory(
        self: &Arc<Self>,
        name: &str,
        host_dir: &Path,
        guest_dir: &str,
        transfer: Transfer,
    ) -> Result<Progress> {
        const FEATURE: &str = "uploadDirectory";
        let guest = self.connect_natively(name, FEATURE).await?;
        let owner = upload::command_user(&*guest, &self.settings.shell).await?;
        let files = file_system(&*guest, FEATURE)?;
        upload::run(files, host_dir, guest_dir, owner, &transfer).await?;
        Ok(transfer.progress.into_inner())
    }

    pub async fn download_directory(
        self: &Arc<Self>,
        name: &str,
        guest_dir: &str,
        host_dir: &Path,
        limits: DownloadLimits,
        transfer: Transfer,
    ) -> Result<Progress> {
        const FEATURE: &str = "downloadDirectory";
        let guest = self.connect_natively(name, FEATURE).await?;
        let files = file_system(&*guest, FEATURE)?;
        download::run(files, guest_dir, host_dir, limits, &transfer).await?;
        Ok(transfer.progress.into_inner())
    }

    async fn connect_natively(
        self: &Arc<Self>,
        name: &str,
        feature: &'static str,
    ) -> Result<Arc<dyn Guest>> {
        if !self.provider.is_native() {
            return Err(needs_native(feature));
        }
        self.connect(name).await
    }
}

fn file_system<'a>(guest: &'a dyn Guest, feature: &'static str) -> Result<&'a dyn FileSystem> {
    guest.file_system().ok_or_else(|| needs_native(feature))
}

impl Transfer {
    pub fn new(exclude: Exclude, on_progress: OnProgress) -> Self {
        Self {
            exclude,
            on_progress,
            progress: Mutex::default(),
            memory: Semaphore::new(BYTES_AT_ONCE as usize),
        }
    }

    fn advance(&self, entries: u64, bytes: u64) {
        let mut progress = self.progress.lock();
        progress.entries += entries;
        progress.bytes += bytes;
        (self.on_progress)(*progress);
    }

    /// Waits until a file of this size may be under way, which it may while the result is held.
    async fn room_for(&self, size: u64) -> Option<SemaphorePermit<'_>> {
        let bytes = u32::try_from(size).unwrap_or(u32::MAX);
        let share = bytes.min(BYTES_AT_ONCE / 2);
        self.memory.acquire_many(share).await.ok()
    }
}

/// Copies `entries` and all beneath them: `copy` gives a folder's entries once the folder exists.
/// Depth comes first, so that few listings are held at a time. An error drops what is under way.
async fn walk<F>(mut entries: Vec<Entry>, copy: impl Fn(Entry) -> F) -> Result<()>
where
    F: Future<Output = Result<Vec<Entry>>>,
{
    let mut under_way = FuturesUnordered::new();
    loop {
        while under_way.len() < ENTRIES_AT_ONCE
            && let Some(entry) = entries.pop()
        {
            under_way.push(copy(entry));
        }
        match under_way.next().await {
            Some(beneath) => entries.extend(beneath?),
            None => return Ok(()),
        }
    }
}

/// Either part may be empty.
fn join(folder: &str, path: &str) -> String {
    if folder.is_empty() || path.is_empty() || folder.ends_with('/') {
        format!("{folder}{path}")
    } else {
        format!("{folder}/{path}")
    }
}

/// The path is quoted, since the guest may have chosen it.
fn guest_error(path: &str, problem: &str) -> Error {
    SdkClass::FS.error(format!("sandbox fs error: {path:?}: {problem}"))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|_| Error::Other("Work on the host's files ended unexpectedly".to_owned()))?
}
