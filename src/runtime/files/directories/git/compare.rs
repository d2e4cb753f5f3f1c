//! The guard's third part, which compares the guest's refs with the host's.

use std::collections::{BTreeSet, HashMap, HashSet};

use gix::ObjectId;

use super::commits::Commits;
use super::guard::Guard;
use super::refs::{HEAD, PACKED, Ref, Refs};
use super::vet::hash_of;
use crate::provider::join;
use crate::runtime::files::directories::baseline::Baseline;
use crate::runtime::files::directories::host_tree::HostTree;
use crate::runtime::files::directories::plan::{Action, Item, Plan};

/// The host's refs, by their paths from the top folder.
#[derive(Default)]
pub struct RefChanges {
    /// They lead to commits that the guest lacks.
    pub lacking: BTreeSet<String>,
    /// The host has moved them back, to drop commits that the guest still has.
    pub rewound: BTreeSet<String>,
    /// The host has made or moved them, and they stay as they are.
    pub kept: HashSet<String>,
    /// They are loose, and would hide the guest's packed refs of the same names.
    pub hiding: Vec<String>,
}

/// One git directory, at both ends.
struct Pair<'a> {
    /// The guest's files, by their paths in it.
    files: HashMap<&'a str, &'a Item>,
    theirs: Refs,
    commits: Commits,
}

impl Guard {
    /// This blocks.
    pub fn compare_refs(
        &self,
        host: &HostTree,
        draft: &HostTree,
        baseline: &Baseline,
        plan: &Plan,
    ) -> RefChanges {
        let mut by_git_dir: HashMap<&str, HashMap<&str, &Item>> = HashMap::new();
        for item in plan.items.iter().filter(|item| !item.is_folder()) {
            if let Some((git_dir, path)) = self.locate(&item.path) {
                by_git_dir.entry(git_dir).or_default().insert(path, item);
            }
        }
        let sent = plan.to_send().filter(|item| !item.is_folder());
        let removed = plan.removals.iter().map(|removal| &removal.path);
        let written: HashSet<_> = (sent.map(|item| &item.path).chain(removed))
            .filter_map(|path| Some(self.locate(path)?.0))
            .collect();
        by_git_dir.retain(|git_dir, _| written.contains(git_dir));

        let mut changes = RefChanges::default();
        for (git_dir, files) in by_git_dir {
            let hash = hash_of(host, draft, git_dir);
            // A file that was skipped is the same on the host.
            let places = files.iter().map(|(path, item)| match item.action {
                Action::Send => ((*path).to_owned(), draft.path(&item.path)),
                _ => ((*path).to_owned(), host.path(&item.path)),
            });
            let pair = Pair {
                theirs: Refs::read(places, hash),
                commits: Commits::new(host, draft, git_dir, hash),
                files,
            };
            let is_packed_unchanged = baseline.is_unchanged(host, &join(git_dir, PACKED));
            for (name, own) in &Refs::of_git_dir(&host.path(git_dir), hash).0 {
                let path = join(git_dir, name);
                let was_at = |id: ObjectId| baseline.held(&path, format!("{id}\n").as_bytes());
                let is_unchanged = if own.is_loose {
                    baseline.is_unchanged(host, &path)
                } else {
                    // `git gc` packs a loose ref without moving it.
                    is_packed_unchanged || own.id().is_some_and(was_at)
                };
                if !is_unchanged && pair.is_rewound(name, own, was_at) {
                    changes.rewound.insert(path.clone());
                }
                pair.judge(name, path, own, is_unchanged, &mut changes);
            }
        }
        changes
    }
}

impl Pair<'_> {
    fn judge(
        &self,
        name: &str,
        path: String,
        own: &Ref,
        is_unchanged: bool,
        changes: &mut RefChanges,
    ) {
        let guests = self.theirs.0.get(name);
        let is_packed_there = guests.is_some_and(|each| !each.is_loose);
        let tip = guests.and_then(Ref::id);
        let is_absent = guests.is_none();
        let is_safe = match own.id() {
            _ if own.is_symbolic() || guests.is_some_and(|guests| own.is_alike(guests)) => true,
            // The guest may rewrite what it was given, but a repository that it began anew is another one.
            Some(id) if is_unchanged => {
                self.has_object(id) || self.commits.has_reachable_ancestor(id, &self.theirs)
            }
            None => is_unchanged,
            Some(id) if tip.is_some_and(|tip| self.commits.descends(tip, id)) => true,
            Some(id) => {
                // A push moves a remote's branch. The guest's `packed-refs` replaces the host's.
                let is_remote = name.starts_with("refs/remotes/");
                let can_stay = own.is_loose && name != HEAD && (is_absent || is_remote);
                let is_safe = (can_stay || is_remote || name == HEAD)
                    && self.commits.is_reachable(id, &self.theirs);
                if is_safe && can_stay {
                    changes.kept.insert(path);
                    return;
                }
                is_safe
            }
        };
        if own.is_loose && is_packed_there {
            changes.hiding.push(path.clone());
        }
        changes.lacking.extend((!is_safe).then_some(path));
    }

    /// `was_at` says whether the ref was at a commit when it was copied.
    fn is_rewound(&self, name: &str, own: &Ref, was_at: impl Fn(ObjectId) -> bool) -> bool {
        let tip = self.theirs.0.get(name).and_then(Ref::id);
        let Some((id, tip)) = own.id().zip(tip) else {
            return false;
        };
        let mut newer = self.commits.ancestry([tip]).take_while(|each| *each != id);
        (newer.find(|each| was_at(*each))).is_some_and(|old| self.commits.descends(old, id))
    }

    fn has_object(&self, id: ObjectId) -> bool {
        let hex = id.to_string();
        let loose = format!("objects/{}/{}", &hex[..2], &hex[2..]);
        // A pack that both ends have was not fetched.
        let is_shared_pack =
            |(path, item): (&&str, &&Item)| path.ends_with(".pack") && item.action == Action::Skip;
        self.files.contains_key(&*loose)
            || self.commits.has_arrived(id)
            || self.files.iter().any(is_shared_pack)
    }
}
