//! The host's work that is not committed. A first download between two folders has nothing else to go by.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::AtomicBool;

use gix::bstr::ByteSlice;
use gix::index::entry::{Flags, Mode, Stat, stat};
use gix::objs::{Kind, compute_hash, compute_stream_hash};

use super::layout::DOT_GIT;
use crate::runtime::files::directories::host_tree::{HostTree, is_executable, path_from};

/// Its calls block.
pub struct Checkouts<'a> {
    host: &'a HostTree,
    /// By folder, the checkout that it is in.
    known: HashMap<PathBuf, Option<Rc<Checkout>>>,
}

struct Checkout {
    top: PathBuf,
    /// `None` if the repository cannot be read, so that nothing counts as committed.
    states: Option<States>,
}

struct States {
    index: gix::worktree::Index,
    head: gix::index::File,
    /// Whether git takes a file's executable bit from the file system.
    trusts_modes: bool,
}

impl<'a> Checkouts<'a> {
    pub fn new(host: &'a HostTree) -> Self {
        Self {
            host,
            known: HashMap::new(),
        }
    }

    /// Whether a file is in a checkout, and git could not give it back.
    pub fn is_uncommitted(&mut self, path: &str) -> bool {
        let file = self.host.path(path);
        let checkout = file.parent().and_then(|folder| self.around(folder));
        checkout.is_some_and(|checkout| checkout.is_committed(&file) != Some(true))
    }

    /// Whether git tracks a file that is not there, other than by a sparse checkout.
    pub fn was_removed(&mut self, path: &str) -> bool {
        let file = self.host.path(path);
        let checkout = file.parent().and_then(|folder| self.around(folder));
        checkout.is_some_and(|checkout| checkout.expects(&file) == Some(true))
    }

    /// `index` is the path of a git directory's index.
    pub fn has_staged_changes(&self, index: &str) -> bool {
        let states = self.host.path(index).parent().and_then(States::read);
        states.is_none_or(|States { index, head, .. }| {
            let staged = index
                .entries()
                .iter()
                .map(|entry| (entry.path(&index), entry.id, entry.mode));
            !staged.eq(head
                .entries()
                .iter()
                .map(|entry| (entry.path(&head), entry.id, entry.mode)))
        })
    }

    fn around(&mut self, folder: &Path) -> Option<Rc<Checkout>> {
        if let Some(known) = self.known.get(folder) {
            return known.clone();
        }
        let dot_git = folder.join(DOT_GIT);
        let found = if gix::discover::is_git(&dot_git).is_ok() {
            let checkout = Checkout {
                top: folder.to_owned(),
                states: States::read(&dot_git),
            };
            checkout.reaches(&self.host.0).then(|| Rc::new(checkout))
        } else {
            folder.parent().and_then(|above| self.around(above))
        };
        self.known.insert(folder.to_owned(), found.clone());
        found
    }
}

impl States {
    fn read(git_dir: &Path) -> Option<Self> {
        let repository = gix::open(git_dir).ok()?;
        let tree = repository.head_tree_id_or_empty().ok()?;
        Some(Self {
            index: repository.index_or_empty().ok()?,
            head: repository.index_from_tree(&tree).ok()?,
            trusts_modes: repository.filesystem_options().ok()?.executable_bit,
        })
    }
}

impl Checkout {
    /// A folder in which it tracks nothing, such as one for reports, is no part of it.
    fn reaches(&self, folder: &Path) -> bool {
        match (path_from(&self.top, folder), &self.states) {
            (Some(path), Some(states)) if !path.is_empty() => {
                states.index.path_is_directory(path.as_bytes().as_bstr())
            }
            _ => true,
        }
    }

    fn expects(&self, file: &Path) -> Option<bool> {
        let (states, path) = (self.states.as_ref()?, path_from(&self.top, file)?);
        let path = path.as_bytes().as_bstr();
        Some(match states.index.entry_by_path(path) {
            Some(staged) => !staged.flags.contains(Flags::SKIP_WORKTREE),
            // A sparse index has one entry for each folder that is not checked out.
            None => !states.index.is_sparse() && states.head.entry_by_path(path).is_some(),
        })
    }

    fn is_committed(&self, file: &Path) -> Option<bool> {
        let (states, path) = (self.states.as_ref()?, path_from(&self.top, file)?);
        let (index, found) = (&states.index, fs::symlink_metadata(file).ok()?);
        let entry = states.head.entry_by_path(path.as_bytes().as_bstr())?;
        let (committed, was_executable) = (entry.id, entry.mode == Mode::FILE_EXECUTABLE);
        if states.trusts_modes && found.is_file() && is_executable(&found) != was_executable {
            return Some(false);
        }
        // A filter, as for line ends, makes a clean file differ from its blob. The index knows better.
        let now = Stat::from_fs(&gix::index::fs::Metadata::from_path_no_follow(file).ok()?).ok()?;
        let options = stat::Options {
            use_nsec: true,
            ..stat::Options::default()
        };
        let is_clean = index
            .entry_by_path(path.as_bytes().as_bstr())
            .is_some_and(|entry| {
                entry.id == committed
                    && entry.stat.matches(&now, options)
                    && !entry.stat.is_racy(index.timestamp(), options)
            });
        if is_clean {
            return Some(true);
        }
        let hash = committed.kind();
        let blob = if found.is_file() {
            let (mut content, never) = (File::open(file).ok()?, AtomicBool::new(false));
            let mut progress = gix::progress::Discard;
            compute_stream_hash(
                hash,
                Kind::Blob,
                &mut content,
                found.len(),
                &mut progress,
                &never,
            )
        } else {
            let target = fs::read_link(file).ok()?;
            compute_hash(hash, Kind::Blob, target.as_os_str().as_encoded_bytes())
        };
        Some(blob.ok()? == committed)
    }
}
