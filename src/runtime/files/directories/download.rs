//! A guest folder onto the host. Nothing that the guest says is trusted.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::draft::{DraftTree, Finish};
use super::transfer::{Entry, Skip, Transfer, guest_error, walk};
use crate::error::{Error, Result, SdkClass, summary};
use crate::provider::{
    FileSystem, MAX_FILE_NAME_BYTES, Node, NodeKind, join, no_such_file, not_a_folder,
};

pub(super) const MAX_DEPTH: usize = 128;
/// Linux's own limit.
const MAX_PATH_BYTES: usize = 4095;
/// What is left out does not count as an entry, but a listing of it must still end.
const LEFT_OUT_PER_ENTRY: u64 = 10;
/// Paths are held in memory, so their average is bounded too.
const PATH_BYTES_PER_ENTRY: u64 = 512;
/// Those two bounds grow with `maxEntries`, but do not shrink below what this many allow.
const MIN_ENTRIES_TO_SCALE: u64 = 10_000;

#[derive(Clone, Copy)]
pub struct DownloadOptions {
    pub max_bytes: u64,
    pub max_entries: u64,
    /// Leaves out the links that lead outside the folder.
    pub inside_links_only: bool,
}

impl Default for DownloadOptions {
    fn default() -> Self {
        Self {
            max_bytes: 4 << 30,
            max_entries: 100_000,
            inside_links_only: false,
        }
    }
}

struct Quota {
    used: AtomicU64,
    limit: u64,
    unit: &'static str,
    option: &'static str,
}

impl Quota {
    fn new(limit: u64, unit: &'static str, option: &'static str) -> Self {
        Self {
            used: AtomicU64::new(0),
            limit,
            unit,
            option,
        }
    }

    fn check(&self, amount: u64) -> Result<()> {
        let (limit, unit, option) = (self.limit, self.unit, self.option);
        if self.used.load(Ordering::Relaxed).saturating_add(amount) > limit {
            return Err(SdkClass::LIMIT_EXCEEDED.error(format!(
                "The folder holds more than {limit} {unit}, so nothing was downloaded. Raise `{option}` to allow more"
            )));
        }
        Ok(())
    }

    fn take(&self, amount: u64) -> Result<()> {
        self.check(amount)?;
        self.used.fetch_add(amount, Ordering::Relaxed);
        Ok(())
    }
}

struct Download<'a> {
    files: &'a dyn FileSystem,
    guest_dir: &'a str,
    draft: DraftTree,
    transfer: &'a Transfer,
    bytes: Quota,
    entries: Quota,
    left_out: Quota,
    path_bytes: Quota,
}

pub async fn run(
    files: &dyn FileSystem,
    guest_dir: &str,
    host_dir: &Path,
    options: DownloadOptions,
    transfer: &Transfer,
) -> Result<()> {
    let top = match files.stat(guest_dir).await? {
        Some(node) if node.kind == NodeKind::Folder => node,
        Some(_) => return Err(not_a_folder(guest_dir)),
        None => return Err(no_such_file(guest_dir)),
    };
    let scaled = |per_entry, unit| {
        let entries = options.max_entries.max(MIN_ENTRIES_TO_SCALE);
        Quota::new(entries.saturating_mul(per_entry), unit, "maxEntries")
    };
    let download = Download {
        files,
        guest_dir,
        draft: DraftTree::open(host_dir, finish(transfer, top)).await?,
        transfer,
        bytes: Quota::new(options.max_bytes, "bytes", "maxBytes"),
        entries: Quota::new(options.max_entries, "entries", "maxEntries"),
        left_out: scaled(LEFT_OUT_PER_ENTRY, "excluded or special entries"),
        path_bytes: scaled(PATH_BYTES_PER_ENTRY, "bytes of paths"),
    };
    walk(download.list("").await?, |entry| download.copy(entry)).await?;
    if options.inside_links_only {
        let outside = download.draft.drop_outside_links().await?;
        transfer.progress.lock().entries -= outside.len() as u64;
        for path in outside {
            transfer.skip(path, Skip::OutsideLink);
        }
    }
    download.draft.commit().await
}

fn finish(transfer: &Transfer, node: Node) -> Finish {
    Finish {
        mode: node.mode,
        times: transfer.times_of(node),
    }
}

impl Download<'_> {
    async fn copy(&self, Entry { path, node }: Entry) -> Result<Vec<Entry>> {
        let source = join(self.guest_dir, &path);
        // Such a name is listed with U+FFFD in it, and is not to be found under that.
        if path.contains(char::REPLACEMENT_CHARACTER)
            && node.kind != NodeKind::Link
            && self.files.stat(&source).await?.map(|found| found.kind) != Some(node.kind)
        {
            let problem = "its name is not UTF-8; rename it, or leave it out with `exclude`";
            return Err(guest_error(&source, problem));
        }
        let (transfer, mut beneath) = (self.transfer, Vec::new());
        match node.kind {
            NodeKind::Folder => {
                let Some(entries) = transfer.unless_vanished(&path, self.list(&path).await)? else {
                    return Ok(beneath);
                };
                self.draft.add_folder(&path, finish(transfer, node)).await?;
                beneath = entries;
            }
            NodeKind::File => {
                let _room = transfer.room_for(node.size).await;
                self.bytes.check(node.size)?;
                let mut chunks = self.files.read(&source, node.size);
                let Some(first) = transfer.unless_vanished(&path, chunks.try_next().await)? else {
                    return Ok(beneath);
                };
                self.copy_file(&path, node, first.unwrap_or_default(), chunks)
                    .await?;
            }
            NodeKind::Link => {
                let read = self.files.read_link(&source).await;
                let Some(target) = transfer.unless_vanished(&path, read)? else {
                    return Ok(beneath);
                };
                if target.contains(char::REPLACEMENT_CHARACTER) {
                    return Err(guest_error(&source, "its target is not UTF-8"));
                }
                self.draft.add_link(&path, target).await?;
            }
            NodeKind::Special | NodeKind::Unknown => {
                // A name that comes and goes may be back by now, so only a failed look is a fault.
                self.files.stat(&source).await?;
                let problem = "it was listed, but cannot be read";
                let gone = Error::guest_file(format_args!("{source:?}"), Some("ENOENT"), problem);
                return transfer
                    .unless_vanished(&path, Err(gone))
                    .map(Option::unwrap_or_default);
            }
        }
        transfer.advance(1, 0);
        Ok(beneath)
    }

    async fn copy_file(
        &self,
        path: &str,
        node: Node,
        mut chunk: Vec<u8>,
        mut chunks: BoxStream<'_, Result<Vec<u8>>>,
    ) -> Result<()> {
        let mut is_first = true;
        loop {
            // Knowing which chunk is the last makes a small file one piece of work for the host.
            let next = chunks.try_next().await?;
            let len = chunk.len() as u64;
            self.bytes.take(len)?;
            let finish = next.is_none().then(|| finish(self.transfer, node));
            (self.draft.add_chunk(path, chunk, is_first, finish)).await?;
            self.transfer.advance(0, len);
            match next {
                Some(next) => (chunk, is_first) = (next, false),
                None => return Ok(()),
            }
        }
    }

    async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let source = join(self.guest_dir, folder);
        if folder.split('/').count() > MAX_DEPTH {
            let problem = format!("it is more than {MAX_DEPTH} folders deep, the depth limit");
            return Err(guest_error(&source, &problem));
        }
        let (mut entries, mut names) = (Vec::new(), HashSet::new());
        let mut pages = self.files.list(&source);
        while let Some(page) = pages.try_next().await? {
            for (name, node) in page {
                let path = join(folder, &name);
                if node.kind == NodeKind::Special
                    || self.transfer.options.exclude.matches(&name, &path)
                {
                    self.left_out.take(1)?;
                    continue;
                }
                self.entries.take(1)?;
                let problem = name_problem(&name, cfg!(windows))
                    .or((path.len() > MAX_PATH_BYTES).then_some("makes too long a path"))
                    .or((!names.insert(name.clone())).then_some("is listed twice"));
                if let Some(problem) = problem {
                    let problem = format!("the name {:?} {problem}", summary(&name));
                    return Err(guest_error(&source, &problem));
                }
                self.path_bytes.take(path.len() as u64)?;
                entries.push(Entry { path, node });
            }
        }
        Ok(entries)
    }
}

/// Why a name would not make exactly one ordinary entry in its folder on the host.
pub(super) fn name_problem(name: &str, is_windows: bool) -> Option<&'static str> {
    if matches!(name, "" | "." | "..")
        || name.contains(['/', '\0'])
        || name.len() > MAX_FILE_NAME_BYTES
    {
        return Some("is not a file name");
    }
    let is_forbidden = |character: char| character < ' ' || r#"\:*?"<>|"#.contains(character);
    let is_unfit = || name.contains(is_forbidden) || name.ends_with(['.', ' ']) || is_device(name);
    (is_windows && is_unfit()).then_some("cannot be used on Windows; leave it out with `exclude`")
}

/// Windows takes these for devices in any folder, and with any extension.
fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default();
    let stem = stem.trim_end().to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    port.is_some_and(|port| port.chars().count() == 1 && "0123456789¹²³".contains(port))
        || ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem.as_str())
}
