//! What a download would undo of the host's own work.

use std::collections::{BTreeSet, HashSet};

use super::baseline::{Baseline, History, are_alike};
use super::git::{Checkouts, Guard, Part};
use super::host_tree::HostTree;
use super::plan::Plan;
use super::tree::{parents, with_parents};
use crate::error::{Error, Result};

/// The message names no more than these. The error's `paths` has them all.
const PATHS_SHOWN: usize = 5;

/// A download whose files have all arrived.
pub(super) struct Review<'a> {
    pub host: &'a HostTree,
    pub draft: &'a HostTree,
    pub baseline: &'a Baseline,
    pub guard: &'a Guard,
    pub plan: &'a Plan,
}

impl Review<'_> {
    /// This blocks.
    pub fn conflicts(&self) -> BTreeSet<String> {
        let (mut checkouts, mut found) = (Checkouts::new(self.host), BTreeSet::new());
        let removed: HashSet<_> = (self.plan.removals.iter())
            .map(|removal| removal.path.as_str())
            .collect();
        for item in self.plan.to_send().filter(|item| !item.is_folder()) {
            let path = item.path.as_str();
            // What gives way to it is judged as a removal.
            if with_parents(path).any(|each| removed.contains(each)) {
                continue;
            }
            // The file system is asked, since it may take another name for this one.
            let is_conflict = match std::fs::symlink_metadata(self.host.path(path)) {
                Ok(there) if there.is_dir() => false,
                Ok(_) => {
                    self.is_hosts_own(path, &mut checkouts)
                        && !are_alike(&self.host.path(path), &self.draft.path(path))
                }
                Err(_) if self.guard.part_of(path).is_some() => false,
                Err(_) if self.baseline.history(path) == History::None => {
                    checkouts.was_removed(path)
                }
                // The host has removed it. What the guest made is simply fetched again.
                Err(_) => self.baseline.was_uploaded(path),
            };
            found.extend(is_conflict.then(|| path.to_owned()));
        }

        // Children come first, and a folder is named only if none of them is.
        let mut explained = HashSet::new();
        for removal in &self.plan.removals {
            let path = removal.path.as_str();
            let is_conflict = if removal.is_folder {
                !explained.contains(path)
                    && !self.baseline.was_folder(path)
                    && self.baseline.history(path) != History::None
                    && self.guard.part_of(path).is_none()
            } else {
                self.is_hosts_own(path, &mut checkouts)
            };
            // Another download may have removed it since the listing.
            if is_conflict && self.host.node(path).is_some() {
                found.insert(path.to_owned());
                explained.extend(parents(path));
            }
        }
        found
    }

    /// Whether the host's file or link holds work that the guest has never had.
    fn is_hosts_own(&self, path: &str, checkouts: &mut Checkouts) -> bool {
        let has_history = self.baseline.history(path) != History::None;
        match self.guard.part_of(path) {
            None | Some(Part::Head | Part::Index) if has_history => {
                !self.baseline.is_unchanged(self.host, path)
            }
            None => checkouts.is_uncommitted(path),
            Some(Part::Stashes) => !self.baseline.is_unchanged(self.host, path),
            Some(Part::Merge) => {
                path.ends_with("_HEAD") && !self.baseline.is_unchanged(self.host, path)
            }
            Some(Part::Index) => checkouts.has_staged_changes(path),
            // The guard compares refs by their commits, and the rest are git's own notes.
            Some(_) => false,
        }
    }
}

fn list(paths: &BTreeSet<String>) -> String {
    let shown = Vec::from_iter(
        paths
            .iter()
            .take(PATHS_SHOWN)
            .map(|path| format!("{path:?}")),
    );
    match paths.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The host and the workspace have both changed these.
pub(super) fn refuse_to_apply(host: &HostTree, paths: BTreeSet<String>) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    Err(Error::Conflict {
        message: format!(
            "{} has changes of its own since the checkpoint, in {}, so nothing was applied. Merge the patch of `diff` by hand, or give `overwrite: true` to replace them. If an earlier `applyTo` made them, `since` must be a checkpoint of that time",
            host.0.display(),
            list(&paths)
        ),
        paths: paths.into_iter().collect(),
    })
}

/// `refs` hold commits that the guest lacks.
pub(super) fn refuse(
    host: &HostTree,
    files: BTreeSet<String>,
    refs: BTreeSet<String>,
) -> Result<()> {
    let mut causes = Vec::new();
    if !refs.is_empty() {
        causes.push(format!("commits that the guest lacks, at {}", list(&refs)));
    }
    if !files.is_empty() {
        causes.push(format!("changes that the guest lacks, in {}", list(&files)));
    }
    if causes.is_empty() {
        return Ok(());
    }
    Err(Error::Conflict {
        message: format!(
            "{} has {}, so nothing was copied. Download to another folder, leave {} out with `exclude`, or give `overwrite: true` to replace them",
            host.0.display(),
            causes.join(", and "),
            if refs.is_empty() { "these" } else { "`.git`" }
        ),
        paths: files.union(&refs).cloned().collect(),
    })
}
