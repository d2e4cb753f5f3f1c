//! What a copy of a folder keeps track of, in either direction.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::exclude::Exclude;
use super::gitignore::Gitignore;
use super::plan::{Item, Plan};
use super::tree::{Tree, with_parents};
use crate::data::ToJs;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{Node, NodeKind, Times};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, ToJs)]
pub enum Reason {
    Vanished,
    OutsideLink,
    /// The host's git might act on it.
    UnsafeForGit,
    /// It is a `.git` file that leads out of the folder.
    GitWorktree,
    /// The host ignored it until a download changed the rules.
    UnignoredByGuest,
}

#[derive(ToJs)]
pub struct Report {
    pub entries: u64,
    pub bytes: u64,
    skipped: u64,
    deleted: u64,
    /// In order.
    pub omitted: Vec<Omitted>,
}

#[derive(ToJs)]
pub struct Omitted {
    /// From the top folder.
    path: String,
    reason: Reason,
}

#[derive(Default)]
pub struct TransferOptions {
    pub exclude: Exclude,
    pub gitignore: Option<Gitignore>,
    pub preserve_timestamps: bool,
    pub skip_vanished: bool,
    pub skip_unchanged: bool,
    pub delete: bool,
    pub atomic: bool,
}

/// One copy of a folder, in either direction.
pub struct Transfer {
    pub(super) options: TransferOptions,
    on_progress: OnProgress,
    tally: Mutex<Tally>,
    memory: Semaphore,
}

#[derive(Default)]
struct Tally {
    sent: Progress,
    /// It never falls, though entries may be taken back.
    reported: Progress,
    skipped: u64,
    deleted: u64,
    omitted: BTreeMap<String, Reason>,
}

impl Transfer {
    pub fn new(options: TransferOptions, on_progress: OnProgress) -> Self {
        Self {
            options,
            on_progress,
            tally: Mutex::default(),
            memory: Semaphore::new(BYTES_AT_ONCE as usize),
        }
    }

    pub fn report(self) -> Report {
        let tally = self.tally.into_inner();
        let omitted = (tally.omitted.into_iter()).map(|(path, reason)| Omitted { path, reason });
        Report {
            entries: tally.sent.entries,
            bytes: tally.sent.bytes,
            skipped: tally.skipped,
            deleted: tally.deleted,
            omitted: omitted.collect(),
        }
    }

    pub(super) fn count_skipped(&self, plan: &Plan) {
        self.tally.lock().skipped = (plan.items.len() - plan.to_send().count()) as u64;
    }

    pub(super) fn count_deleted(&self, count: u64) {
        self.tally.lock().deleted += count;
    }

    pub(super) fn omit(&self, path: &str, reason: Reason) {
        self.tally.lock().omitted.insert(path.to_owned(), reason);
    }

    /// For an entry that was counted as sent, and does not move into place after all.
    pub(super) fn take_back(&self, node: Node) {
        let sent = &mut self.tally.lock().sent;
        let bytes = if node.kind == NodeKind::File {
            node.size
        } else {
            0
        };
        sent.entries = sent.entries.saturating_sub(1);
        sent.bytes = sent.bytes.saturating_sub(bytes);
    }

    /// `None` if reading the source's entry at `path` failed because it has gone, and that is allowed.
    pub(super) fn unless_vanished<T>(&self, path: &str, read: Result<T>) -> Result<Option<T>> {
        match read {
            Err(error)
                if self.options.skip_vanished
                    && matches!(error.errno(), Some("ENOENT" | "ENOTDIR")) =>
            {
                self.omit(path, Reason::Vanished);
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    pub(super) fn omitted(&self) -> Vec<String> {
        self.tally.lock().omitted.keys().cloned().collect()
    }

    pub(super) fn has_omitted(&self, path: &str) -> bool {
        self.tally.lock().omitted.contains_key(path)
    }

    pub(super) fn has_omitted_at_or_above(&self, path: &str) -> bool {
        with_parents(path).any(|each| self.has_omitted(each))
    }

    pub(super) fn in_the_way(&self, destination: &dyn Tree, item: &Item) -> Error {
        let (errno, problem) = if item.is_folder() {
            ("ENOTDIR", "it exists, and is not a folder")
        } else {
            ("EISDIR", "it is a folder, and the source's is not")
        };
        let advice = if self.options.delete {
            "It stays, since it is excluded or ignored or was never copied, or holds something that is"
        } else {
            "`delete` would replace it"
        };
        destination
            .error(&item.path, &format!("{problem}. {advice}"))
            .with_errno(errno)
    }

    /// The times to give the copy of an entry, if any.
    pub(super) fn times_of(&self, node: Node) -> Option<Times> {
        self.options.preserve_timestamps.then_some(node.times)
    }

    pub(super) fn advance(&self, entries: u64, bytes: u64) {
        let Tally { sent, reported, .. } = &mut *self.tally.lock();
        sent.entries += entries;
        sent.bytes += bytes;
        reported.entries = reported.entries.max(sent.entries);
        reported.bytes = reported.bytes.max(sent.bytes);
        (self.on_progress)(*reported);
    }

    /// Waits until a file of this size may be under way, which it may while the result is held.
    pub(super) async fn room_for(&self, size: u64) -> Option<SemaphorePermit<'_>> {
        let bytes = u32::try_from(size).unwrap_or(u32::MAX);
        let share = bytes.min(BYTES_AT_ONCE / 2);
        self.memory.acquire_many(share).await.ok()
    }
}

/// A bound on what the guest can make a copy hold or write.
pub(super) struct Quota {
    used: AtomicU64,
    limit: u64,
    unit: &'static str,
    advice: &'static str,
}

impl Quota {
    pub fn new(limit: u64, unit: &'static str, advice: &'static str) -> Self {
        Self {
            used: AtomicU64::new(0),
            limit,
            unit,
            advice,
        }
    }

    pub fn check(&self, amount: u64) -> Result<()> {
        let (limit, unit, advice) = (self.limit, self.unit, self.advice);
        if self.used.load(Ordering::Relaxed).saturating_add(amount) > limit {
            return Err(SdkClass::LIMIT_EXCEEDED.error(format!(
                "The guest's folder holds more than {limit} {unit}, so nothing was copied. {advice}"
            )));
        }
        Ok(())
    }

    pub fn take(&self, amount: u64) -> Result<()> {
        self.check(amount)?;
        self.used.fetch_add(amount, Ordering::Relaxed);
        Ok(())
    }
}

/// Does the jobs, many at once, and those that they give. Depth comes first, so that few wait at a
/// time. An error drops what is under way.
pub(super) async fn walk<Job, Work>(mut jobs: Vec<Job>, work: impl Fn(Job) -> Work) -> Result<()>
where
    Work: Future<Output = Result<Vec<Job>>>,
{
    let mut under_way = FuturesUnordered::new();
    loop {
        while under_way.len() < ENTRIES_AT_ONCE
            && let Some(job) = jobs.pop()
        {
            under_way.push(work(job));
        }
        match under_way.next().await {
            Some(more) => jobs.extend(more?),
            None => return Ok(()),
        }
    }
}

/// [`walk`], for jobs that give no more.
pub(super) fn each<Job, Work>(
    jobs: impl IntoIterator<Item = Job>,
    work: impl Fn(Job) -> Work,
) -> impl Future<Output = Result<()>>
where
    Work: Future<Output = Result<()>>,
{
    let mut jobs: Vec<_> = jobs.into_iter().collect();
    jobs.reverse();
    walk(jobs, move |job| {
        let done = work(job);
        async move { done.await.map(|()| Vec::new()) }
    })
}

/// The path is quoted, since the guest may have chosen it.
pub(super) fn guest_error(path: &str, problem: &str) -> Error {
    Error::guest_file(format_args!("{path:?}"), None, problem)
}
