//! What a copy of a folder keeps track of, in either direction.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::exclude::Exclude;
use crate::data::ToJs;
use crate::error::{Error, Result};
use crate::provider::{Node, Times};

/// How many entries are under way at once, so that they share their round trips.
pub(super) const ENTRIES_AT_ONCE: usize = 96;
/// How much of their content may be in memory. A large file streams, and counts for half of it.
const BYTES_AT_ONCE: u32 = 8 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ToJs)]
pub struct Progress {
    /// Files, links and folders beneath the top folder.
    pub entries: u64,
    pub bytes: u64,
}

/// Called very often, and must not block.
pub type OnProgress = Box<dyn Fn(Progress) + Send + Sync>;

/// Why an entry that was listed has not been copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ToJs)]
pub enum Skip {
    Vanished,
    OutsideLink,
}

#[derive(ToJs)]
pub struct Report {
    pub entries: u64,
    pub bytes: u64,
    /// In order. `None` unless the options let something be left out.
    pub skipped: Option<Vec<Skipped>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, ToJs)]
pub struct Skipped {
    /// From the top folder.
    path: String,
    reason: Skip,
}

#[derive(Default)]
pub struct TransferOptions {
    pub exclude: Exclude,
    pub preserve_timestamps: bool,
    pub skip_vanished: bool,
}

/// One copy of a folder, in either direction.
pub struct Transfer {
    pub(super) options: TransferOptions,
    on_progress: OnProgress,
    pub(super) progress: Mutex<Progress>,
    skipped: Mutex<Vec<Skipped>>,
    memory: Semaphore,
}

/// Something beneath the top folder.
pub(super) struct Entry {
    /// From the top folder, with `/` between names. Empty for the top folder itself.
    pub(super) path: String,
    pub(super) node: Node,
}

impl Transfer {
    pub fn new(options: TransferOptions, on_progress: OnProgress) -> Self {
        Self {
            options,
            on_progress,
            progress: Mutex::default(),
            skipped: Mutex::default(),
            memory: Semaphore::new(BYTES_AT_ONCE as usize),
        }
    }

    pub fn report(self, skips_links: bool) -> Report {
        let Progress { entries, bytes } = self.progress.into_inner();
        let mut skipped = self.skipped.into_inner();
        skipped.sort();
        let skipped = (skips_links || self.options.skip_vanished).then_some(skipped);
        Report {
            entries,
            bytes,
            skipped,
        }
    }

    pub(super) fn skip(&self, path: String, reason: Skip) {
        self.skipped.lock().push(Skipped { path, reason });
    }

    /// `None` if reading the source's entry at `path` failed because it has gone, and that is allowed.
    pub(super) fn unless_vanished<T>(&self, path: &str, read: Result<T>) -> Result<Option<T>> {
        match read {
            Err(error)
                if self.options.skip_vanished
                    && matches!(error.errno(), Some("ENOENT" | "ENOTDIR")) =>
            {
                self.skip(path.to_owned(), Skip::Vanished);
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    /// The times to give the copy of an entry, if any.
    pub(super) fn times_of(&self, node: Node) -> Option<Times> {
        self.options.preserve_timestamps.then_some(node.times)
    }

    pub(super) fn advance(&self, entries: u64, bytes: u64) {
        let mut progress = self.progress.lock();
        progress.entries += entries;
        progress.bytes += bytes;
        (self.on_progress)(*progress);
    }

    /// Waits until a file of this size may be under way, which it may while the result is held.
    pub(super) async fn room_for(&self, size: u64) -> Option<SemaphorePermit<'_>> {
        let bytes = u32::try_from(size).unwrap_or(u32::MAX);
        let share = bytes.min(BYTES_AT_ONCE / 2);
        self.memory.acquire_many(share).await.ok()
    }
}

/// Copies `entries` and all beneath them: `copy` gives a folder's entries once the folder exists.
/// Depth comes first, so that few listings are held at a time. An error drops what is under way.
pub(super) async fn walk<F>(mut entries: Vec<Entry>, copy: impl Fn(Entry) -> F) -> Result<()>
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

/// The path is quoted, since the guest may have chosen it.
pub(super) fn guest_error(path: &str, problem: &str) -> Error {
    Error::guest_file(format_args!("{path:?}"), None, problem)
}
