//! A host folder into the guest.

mod batches;

use std::collections::HashSet;
use std::path::Path;

use futures::StreamExt;
use futures::future::{BoxFuture, try_join, try_join3};
use guest_protocol::tree::{self, Identity, Step};
use tokio::sync::watch;

use self::batches::{Filled, Task};
use super::baseline::{Baseline, Changes, Entry};
use super::compare::{Direction, Matches};
use super::git::{check_self_contained, git_dirs_in, stale_paths};
use super::gitignore::Rules;
use super::guest_tree::GuestTree;
use super::host_tree::HostTree;
use super::plan::{Action, Fate, Item, Plan, Removal, likely_left_out};
use super::transfer::{Quota, Transfer, each};
use super::unignored::hold_back;
use crate::error::{Error, Result};
use crate::provider::{FileSystem, Node, NodeKind, Owner, blocking};

/// Bounds on what is held of the destination's listings.
const MAX_LISTED: u64 = 2_000_000;
const MAX_LISTED_BYTES: u64 = 256 << 20;

struct Upload<'a> {
    host: &'a HostTree,
    guest: &'a GuestTree<'a>,
    owner: Owner,
    transfer: &'a Transfer,
    plan: &'a Plan,
    /// The source's.
    top: Node,
    /// The tree that the plan was made for, if there is one.
    old_tree: Option<Identity>,
}

/// `baselines` is the host's folder for this sandbox's.
pub async fn run(
    files: &dyn FileSystem,
    baselines: &Path,
    host_dir: &Path,
    guest_dir: &str,
    owner: Owner,
    transfer: &Transfer,
) -> Result<()> {
    let quota = |limit, unit| {
        Quota::new(
            limit,
            unit,
            "Leave some of the destination out with `exclude`",
        )
    };
    let (listed, path_bytes) = (
        quota(MAX_LISTED, "entries"),
        quota(MAX_LISTED_BYTES, "bytes of paths"),
    );
    let (host, options) = (&HostTree::at(host_dir).await?, &transfer.options);
    let mut guest = GuestTree::new(files, guest_dir, listed, path_bytes)?;
    (guest.wants_versions, guest.tidies) = (options.skip_unchanged, true);
    let guest = &guest;
    // An atomic upload must know the tree before it lists it, since another may take its place.
    let early_top = match options.atomic {
        true => Some(guest.folder.top().await?),
        false => None,
    };
    let old_top = async {
        match early_top {
            Some(top) => Ok(top),
            None => guest.folder.top().await,
        }
    };
    let look_ahead = async {
        if options.skip_unchanged || options.delete {
            guest
                .list_ahead(likely_left_out(host, transfer).await)
                .await?;
        }
        Ok(())
    };
    let in_guest = try_join3(
        old_top,
        Matches::load(host, guest, Direction::Up, transfer),
        look_ahead,
    );
    let on_host = async {
        let rules = Rules::around(host, options.gitignore.as_ref()).await?;
        let mut plan = Plan::scan(host, rules, transfer, None).await?;
        check_self_contained(host, &mut plan, transfer).await?;
        Ok((plan, Baseline::load(baselines, host, guest_dir).await?))
    };
    let ((mut plan, baseline), top, (old_top, mut matches, ())) =
        try_join3(on_host, host.top(), in_guest).await?;
    let unignored = hold_back(&mut plan, baseline.paths_of(Entry::Unignored), transfer);
    // A file without a version could be edited unnoticed between its sending and its reading.
    let fresh = describe(&baseline, host, &plan, false).await?;
    let omitted = match old_top {
        Some(_) => meet(&mut plan, host, guest, &baseline, transfer).await?,
        None => HashSet::new(),
    };
    if let Some(matches) = &mut matches {
        let fits = |new: Node, old: Node| {
            old.owner == owner && (new.kind == NodeKind::Link || old.mode == new.mode)
        };
        matches.skip_unchanged(&mut plan, transfer, fits).await?;
    }
    transfer.count_skipped(&plan);
    let upload = Upload {
        host,
        guest,
        owner,
        transfer,
        plan: &plan,
        top,
        old_tree: old_top.map(|(_, identity)| identity),
    };
    baseline.begin().await?;
    let sent = upload.carry_out(matches);
    let ((), mut copied) = try_join(sent, describe(&baseline, host, &plan, true)).await?;
    copied.extend(fresh);
    drop(plan.items);
    let changes = Changes {
        copied,
        left_out: plan.left_out,
        unignored,
        removed: Vec::new(),
        omitted: omitted.into_iter().collect(),
        is_whole: true,
    };
    baseline.save(changes).await
}

/// The baseline's entries for the items that have a version, or for those that have none.
fn describe<'a>(
    baseline: &'a Baseline,
    host: &'a HostTree,
    plan: &'a Plan,
    has_version: bool,
) -> BoxFuture<'a, Result<Vec<(String, Entry)>>> {
    let items = (plan.items.iter()).filter(move |item| item.node.version.is_some() == has_version);
    baseline.describe(
        host,
        items.map(|item| (&item.path, item.node)),
        Direction::Up,
    )
}

/// Fits the plan to what the guest has. What the last download omitted exists nowhere else, and so
/// stays as it is. This gives those paths.
async fn meet(
    plan: &mut Plan,
    host: &HostTree,
    guest: &GuestTree<'_>,
    baseline: &Baseline,
    transfer: &Transfer,
) -> Result<HashSet<String>> {
    let (host, baseline, git_dirs) = (host.clone(), baseline.clone(), git_dirs_in(plan));
    let on_host =
        blocking(move || Ok((baseline.still_omitted(&host), stale_paths(&host, &git_dirs))));
    let gitignore = (transfer.options.gitignore.as_ref()).filter(|_| transfer.options.delete);
    let ((omitted, stale), own_rules) = try_join(on_host, Rules::around(guest, gitignore)).await?;
    let fate = |path: &str, _| {
        if stale.contains(path) {
            Fate::Remove
        } else {
            Fate::keep_if(omitted.contains(path))
        }
    };
    plan.meet(guest, own_rules, &fate, transfer).await?;
    for item in &mut plan.items {
        if item.old.is_some() && omitted.contains(&item.path) {
            item.action = Action::Skip;
        }
    }
    Ok(omitted)
}

impl Upload<'_> {
    async fn carry_out(&self, mut matches: Option<Matches<'_>>) -> Result<()> {
        let (plan, transfer) = (self.plan, self.transfer);
        let is_needed =
            self.old_tree.is_none() || !plan.removals.is_empty() || plan.to_send().next().is_some();
        let saved = async {
            match &mut matches {
                Some(matches) => matches.save().await,
                None => Ok(()),
            }
        };
        let sent = async {
            if is_needed {
                self.send().await
            } else {
                Ok(Vec::new())
            }
        };
        let (versions, ()) = try_join(sent, saved).await?;
        let Some(matches) = &mut matches else {
            return Ok(());
        };
        let is_sent_file =
            |item: &&Item| item.node.kind == NodeKind::File && !transfer.has_omitted(&item.path);
        for (item, version) in plan.to_send().filter(is_sent_file).zip(versions) {
            matches.note_copy(item, version);
        }
        matches.save().await
    }

    /// Gives the version of each file that was sent.
    async fn send(&self) -> Result<Vec<Option<u64>>> {
        let (folder, transfer) = (&self.guest.folder, self.transfer);
        if self.plan.has_replacements {
            self.check_readable().await?;
        }
        let request = tree::Upload {
            owner: self.owner,
            mode: self.top.mode,
            replaces: transfer.options.atomic.then_some(self.old_tree),
            wants_versions: transfer.options.skip_unchanged,
        };
        let compresses = watch::Sender::new(false);
        let accept = |filled: Result<Filled>| {
            let filled = filled?;
            for (path, error) in filled.unread {
                transfer.unless_vanished::<()>(&path, Err(error))?;
            }
            transfer.advance(filled.entries, filled.bytes);
            compresses.send_replace(folder.is_slow());
            Ok(filled.batch)
        };
        let batches = batches::of(self.host.clone(), self.tasks(), compresses.subscribe());
        let entries = self.plan.items.len() + self.plan.removals.len();
        let uploaded = folder
            .upload(request, entries, batches.map(accept).boxed())
            .await?;
        transfer.count_deleted(uploaded.deleted.min(self.plan.removals.len() as u64));
        Ok(uploaded.versions)
    }

    fn tasks(&self) -> Vec<Task> {
        let (plan, transfer) = (self.plan, self.transfer);
        let removals = plan
            .removals
            .iter()
            .map(|Removal { path, is_folder }| Step::Remove {
                path: path.clone(),
                is_folder: *is_folder,
            });
        // Nothing is removed until all has been sent, unless a file and a folder must change places.
        let (early, late): (Vec<_>, Vec<_>) = removals.partition(|_| plan.has_replacements);
        let sends = plan.to_send().map(|Item { path, node, .. }| {
            let (path, mode) = (path.clone(), node.mode);
            match node.kind {
                NodeKind::Folder => Task::Step(Step::Folder { path, mode }),
                NodeKind::Link => Task::Link(path),
                _ => Task::File(path, mode, transfer.times_of(*node)),
            }
        });
        // These come last, since filling a folder changes its times.
        let folders = plan
            .touched_folders()
            .map(|item| (item.path.as_str(), item.node));
        let new_top = self.old_tree.is_none().then_some(("", self.top));
        let times = folders.chain(new_top).filter_map(|(path, node)| {
            let (times, path) = (transfer.times_of(node)?, path.to_owned());
            Some(Step::SetTimes { path, times })
        });
        let last = [Step::Publish]
            .into_iter()
            .chain(late)
            .chain(times)
            .chain([Step::Finish]);
        let early = early.into_iter().map(Task::Step);
        early.chain(sends).chain(last.map(Task::Step)).collect()
    }

    /// For when something must be removed before all has been sent.
    async fn check_readable(&self) -> Result<()> {
        each(
            self.plan.to_send().filter(|item| !item.is_folder()),
            async |item| {
                let path = self.host.path(&item.path);
                let checked = match item.node.kind {
                    NodeKind::Link => self.host.link_target(&item.path).await.map(drop),
                    _ => {
                        blocking(move || {
                            std::fs::File::open(&path)
                                .map(drop)
                                .map_err(|error| Error::host_io(&path, error))
                        })
                        .await
                    }
                };
                self.transfer.unless_vanished(&item.path, checked).map(drop)
            },
        )
        .await
    }
}
