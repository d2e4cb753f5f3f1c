//! What the host's folder held at its last copy to or from a folder of the guest. It is how a download
//! tells the host's own work from what the guest may replace.

mod digest;
mod store;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(super) use self::digest::are_alike;
use self::digest::{short_digest, short_digest_of};
pub use self::store::{baselines_of, forget_copies, take_turn};
use super::compare::Direction;
use super::host_tree::HostTree;
use super::tree::{parents, with_parents};
use crate::error::Result;
use crate::provider::{Node, NodeKind, blocking, is_within, join};

const FILES_PER_BATCH: usize = 256;
const BATCHES_AT_ONCE: usize = 4;
const LARGE_COPY_ENTRIES: usize = 10_000;

type Entries = BTreeMap<String, Entry>;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Entry {
    Folder,
    /// The host had it, and it was excluded or ignored.
    LeftOut,
    /// The same, and then a download changed the rules that ignored it.
    Unignored,
    /// A file or a link that came from the host.
    Uploaded(Content),
    /// One that the guest made.
    Downloaded(Content),
    /// The last download left the guest's out. This is what the host had, if it had been copied.
    Omitted(Option<Content>),
}

/// A digest, and the [`Node::version`] that saves working it out again.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Content(u64, Option<u64>);

/// What the last copy knew of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum History {
    /// It was copied.
    Copied,
    /// It was left out, or a folder above it was.
    LeftOut,
    /// A folder above it was copied, and it was not there.
    Absent,
    /// There has been no copy of any folder above it.
    None,
}

/// What a copy has done, by path from its top folder.
#[derive(Default)]
pub(super) struct Changes {
    pub copied: Vec<(String, Entry)>,
    pub left_out: HashSet<String>,
    pub unignored: Vec<String>,
    pub removed: Vec<String>,
    /// What stays in the guest alone.
    pub omitted: Vec<String>,
    /// Whether the copy has accounted for all that the host's folder holds.
    pub is_whole: bool,
}

#[derive(Clone)]
pub(super) struct Baseline {
    file: PathBuf,
    /// The way to the top folder, within the file.
    prefix: String,
    entries: Arc<Entries>,
}

impl Entry {
    fn content(self) -> Option<Content> {
        match self {
            Self::Uploaded(content) | Self::Downloaded(content) => Some(content),
            Self::Omitted(content) => content,
            Self::Folder | Self::LeftOut | Self::Unignored => None,
        }
    }
}

impl Baseline {
    /// `baselines` is the sandbox's folder.
    pub async fn load(baselines: &Path, host: &HostTree, guest_dir: &str) -> Result<Self> {
        // The names that both paths end in are taken off, so that a copy of `app/src` meets one of `app`.
        let (mut host_dir, mut shared) = (host.0.as_path(), Vec::new());
        let mut guest_names: Vec<_> = guest_dir
            .split('/')
            .filter(|name| !matches!(*name, "" | "."))
            .collect();
        while let Some(name) =
            guest_names.pop_if(|name| host_dir.file_name() == Some(name.as_ref()))
        {
            shared.insert(0, name);
            host_dir = host_dir.parent().unwrap_or(host_dir);
        }
        let pair = format!("{}\0{}", host_dir.display(), guest_names.join("/"));
        let mut baseline = Self {
            file: baselines.join(hex::encode(&Sha256::digest(pair)[..16])),
            prefix: shared.join("/"),
            entries: Arc::default(),
        };
        blocking(move || {
            baseline.entries = Arc::new(baseline.read()?);
            Ok(baseline)
        })
        .await
    }

    /// After damage, all that the host has counts as its own work.
    fn read(&self) -> Result<Entries> {
        let damaged = || Entries::from([(self.prefix.clone(), Entry::Folder)]);
        Ok(store::read(&self.file)?.unwrap_or_else(damaged))
    }

    fn get(&self, path: &str) -> Option<Entry> {
        let entry = self.entries.get(&join(&self.prefix, path)).copied();
        entry.filter(|entry| *entry != Entry::Omitted(None))
    }

    pub fn history(&self, path: &str) -> History {
        match self.get(path) {
            Some(Entry::LeftOut | Entry::Unignored) => return History::LeftOut,
            Some(_) => return History::Copied,
            None => {}
        }
        // A folder that was left out of a larger copy may be the top of this one.
        let top = self.get("").filter(|top| *top == Entry::Folder);
        match parents(path).find_map(|above| self.get(above)).or(top) {
            Some(Entry::LeftOut | Entry::Unignored) => History::LeftOut,
            Some(_) => History::Absent,
            None => History::None,
        }
    }

    /// The paths that have this entry, which is one with no content.
    pub fn paths_of(&self, wanted: Entry) -> Vec<String> {
        let keys = self.entries.iter().filter(|(_, entry)| **entry == wanted);
        let paths = keys.filter_map(|(key, _)| path_in(key, &self.prefix));
        Vec::from_iter(paths.filter(|path| !path.is_empty()).map(str::to_owned))
    }

    pub fn was_uploaded(&self, path: &str) -> bool {
        matches!(self.get(path), Some(Entry::Uploaded(_) | Entry::Omitted(_)))
    }

    pub fn was_folder(&self, path: &str) -> bool {
        self.get(path) == Some(Entry::Folder)
    }

    /// Whether the host's file or link is as it was copied. This blocks.
    pub fn is_unchanged(&self, host: &HostTree, path: &str) -> bool {
        let Some(Content(digest, version)) = self.get(path).and_then(Entry::content) else {
            return false;
        };
        (version.is_some() && version == host.node(path).and_then(|now| now.version))
            || short_digest(&host.path(path)).is_ok_and(|now| now == digest)
    }

    /// Whether a small file had this content when it was copied.
    pub fn held(&self, path: &str, content: &[u8]) -> bool {
        let known = self.get(path).and_then(Entry::content);
        known.is_some_and(|Content(digest, _)| digest == short_digest_of(content))
    }

    /// The paths that the last download omitted, and that the host has not changed since. This blocks.
    pub fn still_omitted(&self, host: &HostTree) -> HashSet<String> {
        let still = |(key, entry): (&String, &Entry)| {
            let path = path_in(key, &self.prefix)?;
            match entry {
                Entry::Omitted(Some(_)) => self.is_unchanged(host, path),
                Entry::Omitted(None) => host.node(path).is_none(),
                _ => false,
            }
            .then(|| path.to_owned())
        };
        self.entries.iter().filter_map(still).collect()
    }

    /// The entries for what `tree` has at these paths, each given with what a listing of `tree` said.
    /// One that cannot be read, or has changed since, gets none, and so will count as the host's own.
    pub fn describe<'a>(
        &'a self,
        tree: &'a HostTree,
        nodes: impl Iterator<Item = (&'a String, Node)> + Send + 'a,
        direction: Direction,
    ) -> BoxFuture<'a, Result<Vec<(String, Entry)>>> {
        // A download neither replaces nor removes a repository's objects.
        let nodes = nodes.filter(|(path, _)| !path.contains(".git/objects/"));
        let nodes = stream::iter(nodes.map(|(path, node)| (path.clone(), node))).boxed();
        let describe_some = move |some: Vec<(String, Node)>| {
            let (baseline, tree) = (self.clone(), tree.clone());
            let describe = move |(path, node): (String, Node)| {
                let entry = baseline.entry_for(&tree, &path, node, direction)?;
                Some((path, entry))
            };
            blocking(move || Ok(some.into_iter().filter_map(describe).collect::<Vec<_>>()))
        };
        let batches = nodes.chunks(FILES_PER_BATCH).map(describe_some);
        (batches.buffer_unordered(BATCHES_AT_ONCE).try_concat()).boxed()
    }

    fn entry_for(
        &self,
        tree: &HostTree,
        path: &str,
        node: Node,
        direction: Direction,
    ) -> Option<Entry> {
        if node.kind == NodeKind::Folder {
            return Some(Entry::Folder);
        }
        let (known, version) = (self.get(path).and_then(Entry::content), node.version);
        let content = match known.filter(|known| version.is_some() && known.1 == version) {
            Some(known) => known,
            None => {
                let digest = short_digest(&tree.path(path)).ok()?;
                let is_as_listed = version.is_none() || tree.node(path)?.version == version;
                is_as_listed.then_some(Content(digest, version))?
            }
        };
        if direction == Direction::Up || self.was_uploaded(path) {
            Some(Entry::Uploaded(content))
        } else {
            Some(Entry::Downloaded(content))
        }
    }

    /// Notes that a first upload has begun. If it is cut short, no file of the host counts as given.
    pub async fn begin(&self) -> Result<()> {
        if self.was_folder("") {
            return Ok(());
        }
        self.clone().save(Changes::default()).await
    }

    pub async fn save(mut self, changes: Changes) -> Result<()> {
        blocking(move || {
            let count = changes.copied.len();
            self.entries = Arc::default();
            return_freed_memory(count);
            store::replace(&self.file, || {
                // Another copy may have changed other parts of it meanwhile.
                let mut entries = self.read()?;
                changes.apply(&mut entries, &self.prefix);
                Ok(entries)
            })?;
            return_freed_memory(count);
            Ok(())
        })
        .await
    }
}

impl Changes {
    fn apply(self, entries: &mut Entries, prefix: &str) {
        entries.retain(|key, entry| {
            let Some(path) = path_in(key, prefix) else {
                return true;
            };
            match *entry {
                Entry::Omitted(Some(content)) => *entry = Entry::Uploaded(content),
                Entry::Omitted(None) => return false,
                _ => {}
            }
            // What the guest made stays its own, though an upload ignores it.
            let is_left_out = || with_parents(path).any(|each| self.left_out.contains(each));
            !self.is_whole || (matches!(entry, Entry::Downloaded(_)) && is_left_out())
        });
        for path in self.removed {
            entries.remove(&join(prefix, &path));
        }
        for path in self.left_out {
            entries.entry(join(prefix, &path)).or_insert(Entry::LeftOut);
        }
        entries.insert(prefix.to_owned(), Entry::Folder);
        // A folder of that name in the guest says nothing of what the host has in its own.
        let is_unignored = |path: &str| entries.get(&join(prefix, path)) == Some(&Entry::Unignored);
        let mut copied = self.copied;
        copied.retain(|(path, entry)| *entry != Entry::Folder || !is_unignored(path));
        let copied = copied.into_iter();
        entries.extend(copied.map(|(path, entry)| (join(prefix, &path), entry)));
        for path in self.unignored {
            entries.insert(join(prefix, &path), Entry::Unignored);
        }
        for path in self.omitted {
            let entry = entries
                .entry(join(prefix, &path))
                .or_insert(Entry::Omitted(None));
            if let Some(content) = entry.content() {
                *entry = Entry::Omitted(Some(content));
            }
        }
    }
}

/// glibc keeps what each thread has freed for that thread alone, so large copies would add up.
fn return_freed_memory(entries: usize) {
    if entries >= LARGE_COPY_ENTRIES {
        // SAFETY: it takes no pointer, and may be called from any thread.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        let _ = unsafe { libc::malloc_trim(0) };
    }
}

fn path_in<'a>(key: &'a str, prefix: &str) -> Option<&'a str> {
    is_within(key, prefix).then(|| key[prefix.len()..].trim_start_matches('/'))
}
