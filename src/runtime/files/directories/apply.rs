//! Brings a workspace's changes to a folder of the host. It is a download whose plan is a diff, and whose
//! conflicts are judged against the checkpoint. Nothing that the guest says is trusted.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::Path;

use guest_protocol::checkpoint::{Change, Content};
use sha2::{Digest, Sha256};

use super::arrival::{keep_what_is_not_replaced, take_back};
use super::baseline::{Baseline, Changes, are_alike, take_turn};
use super::conflicts;
use super::download::{
    DownloadOptions, bounded_tree, check_names_for_windows, describe_draft, entries_quota, fetch,
};
use super::git::{Guard, is_dot_git};
use super::gitignore::{FILE_NAME, Gitignore, Rules};
use super::guest_tree::GuestTree;
use super::host_tree::{HostTree, digest_of, link_target};
use super::plan::{Action, Item, Plan, Removal};
use super::transfer::{Reason, Transfer, TransferOptions};
use super::tree::{NOT_UTF8, Tree, parents, split, with_parents};
use super::unignored::Ignored;
use crate::error::Result;
use crate::provider::{FileSystem, Node, NodeKind, Owner, Times, blocking, join};

const EXECUTABLE: u32 = 0o100;

/// What the checkpoint has at each path that has changed, and what the workspace has.
type Sides = BTreeMap<String, [Option<Content>; 2]>;

/// Gives the changes that the host's folder now has.
pub async fn run(
    files: &dyn FileSystem,
    baselines: &Path,
    (guest_dir, host_dir): (&str, &Path),
    mut changes: Vec<Change>,
    limits: DownloadOptions,
    transfer: &Transfer,
) -> Result<Vec<Change>> {
    let guest = &bounded_tree(files, guest_dir, limits.max_entries)?;
    let host = &HostTree::at(host_dir).await?;
    let top = host.top().await?;
    entries_quota(limits.max_entries, "changes").check(changes.len() as u64)?;
    let sides = sides_of(guest, &changes, transfer)?;
    let baseline = Baseline::load(baselines, host, guest_dir).await?;

    let tree = host.clone();
    let (mut guard, mut plan, sides) = blocking(move || {
        let mut plan = plan_of(&tree, &sides);
        Ok((Guard::screen(&tree, &mut plan), plan, sides))
    })
    .await?;
    if cfg!(windows) {
        check_names_for_windows(guest, &plan)?;
    }
    guard.report(host, guest, transfer).await?;
    spare_repositories(&mut plan, &guard, transfer);

    let draft = fetch(guest, host, top, &plan, limits, transfer).await?;
    if limits.inside_links_only {
        take_back(
            &mut plan,
            draft.drop_outside_links().await?,
            Reason::OutsideLink,
            transfer,
        );
    }
    keep_what_is_not_replaced(&mut plan, transfer);

    let _turn = take_turn(baselines, &host.0).await?;
    let tree = host.clone();
    let review = move |draft| {
        let found = Review {
            host: &tree,
            draft: &HostTree(draft),
            sides: &sides,
        }
        .conflicts(&mut plan);
        if !limits.overwrite {
            conflicts::refuse_to_apply(&tree, found)?;
        }
        Ok(plan)
    };
    let mut plan = draft.inspect(review).await?;

    let copied = describe_draft(&draft, &plan, &baseline, None).await?;
    plan.spared = left_out_by_host(host, &plan).await;
    let ignored = Ignored::before(host, &plan, Vec::new()).await;
    let removed = plan.removals.iter().map(|each| each.path.clone()).collect();
    draft.commit(plan.removals, plan.has_replacements).await?;
    let unignored = ignored.no_longer(host).await;
    baseline
        .save(Changes {
            copied,
            removed,
            unignored,
            ..Changes::default()
        })
        .await?;
    changes
        .retain(|change| !transfer.has_omitted_at_or_above(&String::from_utf8_lossy(&change.path)));
    Ok(changes)
}

/// Checks each path. The host's repositories are never touched.
fn sides_of(guest: &GuestTree<'_>, changes: &[Change], transfer: &Transfer) -> Result<Sides> {
    let mut sides = Sides::new();
    for change in changes {
        let path = str::from_utf8(&change.path)
            .map_err(|_| guest.error(&String::from_utf8_lossy(&change.path), NOT_UTF8))?;
        guest.check_path(path)?;
        if let Some(git_dir) = with_parents(path)
            .filter(|each| is_dot_git(split(each).1))
            .last()
        {
            transfer.omit(git_dir, Reason::UnsafeForGit);
            continue;
        }
        let [old, new] = sides.entry(path.to_owned()).or_default();
        (*old, *new) = (old.or(change.old), new.or(change.new));
    }
    Ok(sides)
}

fn is_folder(content: Option<Content>) -> bool {
    content.is_some_and(|content| content.kind == NodeKind::Folder)
}

/// This blocks.
fn plan_of(host: &HostTree, sides: &Sides) -> Plan {
    let (mut items, mut removals) = (BTreeMap::new(), Vec::new());
    let node = |kind, mode, size| Node {
        kind,
        mode,
        size,
        times: Times::default(),
        owner: Owner::default(),
        version: None,
    };
    for (path, &[old, new]) in sides {
        if old.is_some() && (new.is_none() || is_folder(old) != is_folder(new)) {
            removals.push(Removal {
                path: path.clone(),
                is_folder: is_folder(old),
            });
        }
        // As in git, a folder comes only with a file in it.
        let Some(new) = new.filter(|new| matches!(new.kind, NodeKind::File | NodeKind::Link))
        else {
            continue;
        };
        // A mode that the workspace has not changed stays as the host has it.
        let there = host
            .node(path)
            .filter(|there| there.kind == new.kind && old.is_some_and(|old| old.mode == new.mode));
        items.insert(
            path.clone(),
            node(
                new.kind,
                there.map_or(new.mode, |there| there.mode),
                new.size,
            ),
        );
        for folder in parents(path) {
            let mode = sides
                .get(folder)
                .and_then(|[_, new]| *new)
                .map_or(0o755, |new| new.mode);
            items.insert(folder.to_owned(), node(NodeKind::Folder, mode, 0));
        }
    }
    let item = |(path, node): (String, Node)| {
        let old = host
            .node(&path)
            .filter(|there| there.kind == NodeKind::Folder && node.kind == NodeKind::Folder);
        let action = if old.is_some() {
            Action::Enter
        } else {
            Action::Send
        };
        Item {
            path,
            node,
            old,
            action,
        }
    };
    let mut plan = Plan::default();
    plan.items = items.into_iter().map(item).collect();
    plan.add_removals(removals.into_iter());
    plan
}

/// Leaves out what lies in a repository of any name, and the removal of what the host's git relies on.
fn spare_repositories(plan: &mut Plan, guard: &Guard, transfer: &Transfer) {
    let keep_unless = |path: &str, is_unsafe: bool| {
        if is_unsafe {
            transfer.omit(path, Reason::UnsafeForGit);
        }
        !is_unsafe
    };
    plan.items
        .retain(|item| keep_unless(&item.path, guard.part_of(&item.path).is_some()));
    let files = plan.items.iter().filter(|item| !item.is_folder());
    let needed =
        HashSet::<String>::from_iter(files.flat_map(|it| parents(&it.path)).map(Into::into));
    plan.items
        .retain(|item| !item.is_folder() || needed.contains(&item.path));
    plan.removals.retain(|Removal { path, is_folder }| {
        keep_unless(
            path,
            guard.part_of(path).is_some() || guard.is_trusted(path, *is_folder),
        )
    });
}

/// What the host's rules ignore, if those are about to change.
async fn left_out_by_host(host: &HostTree, plan: &Plan) -> HashSet<String> {
    let mut changed =
        (plan.to_send().map(|item| &item.path)).chain(plan.removals.iter().map(|it| &it.path));
    if !changed.any(|path| split(path).1 == FILE_NAME) {
        return HashSet::new();
    }
    let scan = async {
        let rules = Rules::around(host, Some(&Gitignore::new(&[], &[]))).await?;
        let quiet = Transfer::new(TransferOptions::default(), Box::new(drop));
        Plan::scan(host, rules, &quiet, None).await
    };
    // A folder that cannot be scanned fails an upload too.
    scan.await.map(|plan| plan.left_out).unwrap_or_default()
}

/// Its calls block.
struct Review<'a> {
    host: &'a HostTree,
    draft: &'a HostTree,
    sides: &'a Sides,
}

impl Review<'_> {
    /// It also fits the removals to what the host has. With consent, they then clear the way for every item.
    fn conflicts(&self, plan: &mut Plan) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        plan.removals.retain_mut(|Removal { path, is_folder }| {
            let Some(there) = self.node(path) else {
                return false;
            };
            let is_folder_there = there.kind == NodeKind::Folder;
            let [old, new] = self.sides[path];
            // The host may have made the same change, as when this call is repeated.
            if is_folder_there != *is_folder && new.is_some() {
                return false;
            }
            found.extend((!self.is_as(path, there, old)).then(|| path.clone()));
            *is_folder = is_folder_there;
            true
        });
        let removed = HashSet::<String>::from_iter(plan.removals.iter().map(|it| it.path.clone()));
        let mut in_the_way = Vec::new();
        for item in &plan.items {
            let (path, there) = (&item.path, self.node(&item.path));
            let old = self.sides.get(path).and_then(|[old, _]| *old);
            let is_conflict = match there {
                None => !item.is_folder() && old.is_some() && !is_folder(old),
                Some(there) if there.kind == NodeKind::Folder && !item.is_folder() => {
                    let before = in_the_way.len();
                    self.list_beneath(path, &removed, &mut in_the_way);
                    in_the_way.len() > before
                }
                Some(there) if item.is_folder() => {
                    let is_in_the_way = there.kind != NodeKind::Folder && !removed.contains(path);
                    in_the_way.extend(is_in_the_way.then(|| Removal {
                        path: path.clone(),
                        is_folder: false,
                    }));
                    is_in_the_way
                }
                Some(there) => {
                    !self.is_as(path, there, old)
                        && !are_alike(&self.host.path(path), &self.draft.path(path))
                }
            };
            found.extend(is_conflict.then(|| path.clone()));
            plan.has_replacements |=
                there.is_some_and(|there| (there.kind == NodeKind::Folder) != item.is_folder());
        }
        plan.add_removals(in_the_way.into_iter());
        found
    }

    /// Nothing is reached through a link, or through a file.
    fn node(&self, path: &str) -> Option<Node> {
        let is_folder = |above| {
            self.host
                .node(above)
                .is_some_and(|it| it.kind == NodeKind::Folder)
        };
        parents(path)
            .all(is_folder)
            .then(|| self.host.node(path))
            .flatten()
    }

    /// Adds the removals that would clear a folder away, but for those that are planned.
    fn list_beneath(&self, path: &str, planned: &HashSet<String>, removals: &mut Vec<Removal>) {
        let is_folder = self
            .host
            .node(path)
            .is_some_and(|it| it.kind == NodeKind::Folder);
        if !planned.contains(path) {
            removals.push(Removal {
                path: path.to_owned(),
                is_folder,
            });
        }
        let entries = is_folder
            .then(|| fs::read_dir(self.host.path(path)).ok())
            .flatten();
        for entry in entries.into_iter().flatten().flatten() {
            self.list_beneath(
                &join(path, &entry.file_name().to_string_lossy()),
                planned,
                removals,
            );
        }
    }

    /// Whether the host still has what the checkpoint has.
    fn is_as(&self, path: &str, there: Node, old: Option<Content>) -> bool {
        let Some(old) = old.filter(|old| old.kind == there.kind) else {
            return false;
        };
        let digest = match there.kind {
            NodeKind::Folder => return true,
            NodeKind::Link => link_target(&self.host.path(path))
                .ok()
                .map(|target| hex::encode(Sha256::digest(target))),
            _ if there.size != old.size
                || (!cfg!(windows) && (there.mode ^ old.mode) & EXECUTABLE != 0) =>
            {
                None
            }
            _ => digest_of(&self.host.path(path)).ok(),
        };
        digest == Some(hex::encode(old.hash))
    }
}
