//! A host folder into the guest.

mod staged;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use futures::future::{try_join, try_join3};

use super::archive;
use super::baseline::{Baseline, Changes, Entry};
use super::compare::{Direction, Matches};
use super::git::{check_self_contained, git_dirs_in, stale_paths};
use super::gitignore::Rules;
use super::guest_tree::GuestTree;
use super::host_tree::HostTree;
use super::plan::{Action, Fate, Item, Plan, Removal, likely_left_out};
use super::transfer::{ENTRIES_AT_ONCE, Quota, Transfer, each};
use super::unignored::hold_back;
use super::work_folder::{WorkFolder, identify};
use crate::error::{Error, Result, SdkClass};
use crate::provider::{
    Change, Connection, Content, Node, NodeKind, Owner, PARENT_MODE, blocking, join, not_a_folder,
    parent_of,
};

/// Bounds on what is held of the destination's listings.
const MAX_LISTED: u64 = 2_000_000;
const MAX_LISTED_BYTES: u64 = 256 << 20;

struct Upload<'a> {
    host: &'a HostTree,
    guest: &'a GuestTree,
    owner: Owner,
    transfer: &'a Transfer,
    plan: &'a Plan,
    /// The source's.
    top: Node,
    has_old_tree: bool,
}

/// `baselines` is the host's folder for this sandbox's.
pub async fn run(
    connection: Arc<dyn Connection>,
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
    let guest = &GuestTree::new(connection, guest_dir, listed, path_bytes);
    let inode = if options.atomic {
        identify(guest).await?
    } else {
        None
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
        guest.files().stat(guest_dir),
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
    let nodes = plan.items.iter().map(|item| (item.path.clone(), item.node));
    let (settled, fresh) = nodes.partition(|(_, node)| node.version.is_some());
    let mut copied = baseline.describe(host, fresh, Direction::Up).await?;
    let mut omitted = HashSet::new();
    match old_top {
        Some(old) if old.kind != NodeKind::Folder => return Err(not_a_folder(guest_dir)),
        Some(_) => omitted = meet(&mut plan, host, guest, &baseline, transfer).await?,
        None => {}
    }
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
        has_old_tree: old_top.is_some(),
    };
    baseline.begin().await?;
    let sent = async {
        if options.atomic {
            upload.atomically(inode.unwrap_or_default(), matches).await
        } else {
            upload.in_place(matches).await
        }
    };
    let ((), described) = try_join(sent, baseline.describe(host, settled, Direction::Up)).await?;
    copied.extend(described);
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

/// Fits the plan to what the guest has. What the last download omitted exists nowhere else, and so
/// stays as it is. This gives those paths.
async fn meet(
    plan: &mut Plan,
    host: &HostTree,
    guest: &GuestTree,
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
    async fn in_place(&self, matches: Option<Matches<'_>>) -> Result<()> {
        let top = &self.guest.top;
        let is_made = !self.has_old_tree
            && self
                .guest
                .files()
                .ensure_folder(top, self.top.mode, self.owner)
                .await?;
        self.apply(top, None, matches).await?;
        self.set_top_times(top, is_made).await
    }

    async fn atomically(&self, inode: u64, matches: Option<Matches<'_>>) -> Result<()> {
        let (files, plan) = (self.guest.files(), self.plan);
        if self.has_old_tree && plan.removals.is_empty() && plan.to_send().next().is_none() {
            return self.in_place(matches).await;
        }
        let given = self.guest.top.trim_end_matches("/.").trim_end_matches('/');
        if let Some(parent) = parent_of(given).filter(|_| !self.has_old_tree) {
            files.ensure_folder(parent, PARENT_MODE, self.owner).await?;
        }
        let destination = files
            .real_path(&join("/", given.trim_start_matches('/')))
            .await?;
        if destination == "/" {
            return Err(Error::invalid(
                "guestDir",
                "must not be the root, which `atomic` cannot replace",
            ));
        }
        let work = WorkFolder::open(
            self.guest,
            parent_of(&destination).unwrap_or("/"),
            &destination,
        )
        .await?;
        let new_tree = work.new_tree();
        let switched = async {
            if self.has_old_tree {
                work.clone_destination(inode).await?;
            } else {
                files
                    .put_folder(&new_tree, self.top.mode, self.owner)
                    .await?;
            }
            self.apply(&new_tree, Some(&work), matches).await?;
            self.set_top_times(&new_tree, !self.has_old_tree).await?;
            work.switch(self.has_old_tree).await
        };
        let switched = switched.await;
        work.close().await;
        switched
    }

    async fn set_top_times(&self, top: &str, is_made: bool) -> Result<()> {
        match self.transfer.times_of(self.top).filter(|_| is_made) {
            Some(times) => self.guest.files().set_times(top, times).await,
            None => Ok(()),
        }
    }

    /// Carries out the plan in a folder that exists.
    async fn apply(
        &self,
        top: &str,
        work: Option<&WorkFolder<'_>>,
        mut matches: Option<Matches<'_>>,
    ) -> Result<()> {
        let (files, plan) = (self.guest.files(), self.plan);
        if plan.has_replacements {
            self.check_readable().await?;
            self.remove(top).await?;
        }
        let (staged, mut rest): (Vec<_>, Vec<_>) =
            plan.to_send().partition(|item| self.is_staged(item));
        if staged.len() < archive::MIN_ENTRIES
            || !self
                .send_staged(top, work, &staged, matches.as_mut())
                .await?
        {
            rest.extend(staged);
        }
        let saved = async {
            match &matches {
                Some(matches) => matches.save().await,
                None => Ok(()),
            }
        };
        try_join(self.put_all(top, rest), saved).await?;
        if !plan.has_replacements {
            self.remove(top).await?;
        }
        // Last, since filling a folder changes its times.
        let folders = plan
            .touched_folders()
            .filter(|_| self.transfer.options.preserve_timestamps);
        each(folders, async |folder| {
            files
                .set_times(&join(top, &folder.path), folder.node.times)
                .await
        })
        .await
    }

    /// By request. Folders are made first.
    async fn put_all(&self, top: &str, items: Vec<&Item>) -> Result<()> {
        for are_folders in [true, false] {
            let some = items.iter().filter(|item| item.is_folder() == are_folders);
            each(some, async |item| {
                match self.put(&join(top, &item.path), item).await {
                    Err(error) if is_about_source(&error) => self
                        .transfer
                        .unless_vanished::<()>(&item.path, Err(error))
                        .map(drop),
                    outcome => outcome,
                }
            })
            .await?;
        }
        Ok(())
    }

    async fn put(&self, target: &str, Item { path, node, .. }: &Item) -> Result<()> {
        let (files, owner) = (self.guest.files(), self.owner);
        match node.kind {
            NodeKind::Folder => files.put_folder(target, node.mode, owner).await?,
            NodeKind::Link => {
                files
                    .put_link(target, &self.host.link_target(path).await?, owner)
                    .await?
            }
            _ => {
                let _room = self.transfer.room_for(node.size).await;
                let on_bytes = |bytes| self.transfer.advance(0, bytes);
                let content = Content::HostFile(self.host.path(path));
                (files.put_file(target, &content, node.mode, owner, &on_bytes)).await?;
                if let Some(times) = self.transfer.times_of(*node) {
                    files.set_times(target, times).await?;
                }
            }
        }
        self.transfer.advance(1, 0);
        Ok(())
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

    /// One by one, so that what has appeared since the listing stays.
    async fn remove(&self, top: &str) -> Result<()> {
        let send = |Removal { path, is_folder }: &Removal| {
            let path = join(top, path);
            let change = if *is_folder {
                Change::RemoveEmptyFolder
            } else {
                Change::Remove
            };
            self.guest.files().change(change(&path))
        };
        for some in self.plan.removals.chunks(ENTRIES_AT_ONCE * 8) {
            for answer in some.iter().map(send).collect::<Vec<_>>() {
                match answer.await {
                    Err(error) if matches!(error.errno(), Some("ENOENT" | "ENOTEMPTY")) => {}
                    removed => removed.map(|()| self.transfer.count_deleted(1))?,
                }
            }
        }
        Ok(())
    }
}

fn is_about_source(error: &Error) -> bool {
    matches!(
        error,
        Error::File {
            class: SdkClass::IO,
            ..
        }
    )
}
