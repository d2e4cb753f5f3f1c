//! A guest folder onto the host. Nothing that the guest says is trusted.

use std::path::Path;

use futures::future::{try_join, try_join4};
use futures::{StreamExt, TryStreamExt, stream};
use guest_protocol::tree::{Content, SMALL_FILE_BYTES};

use super::arrival::{Arrival, take_back};
use super::baseline::{Baseline, Changes, Entry, take_turn};
use super::compare::{Direction, Matches};
use super::draft::{DraftTree, Finish, kept_bits};
use super::git::{Guard, point_submodules_home};
use super::gitignore::Rules;
use super::guest_tree::GuestTree;
use super::host_tree::HostTree;
use super::plan::{Action, Item, Plan, likely_left_out};
use super::transfer::{Quota, Reason, Transfer, each};
use super::tree::{Tree, split};
use super::unignored::Ignored;
use crate::error::{Result, summary};
use crate::provider::{FileSystem, MAX_DOWNLOAD_BYTES, Node, NodeKind, blocking, no_such_file};

/// What is left out does not count as an entry, but a listing of it must still end.
const LEFT_OUT_PER_ENTRY: u64 = 10;
/// Paths are held in memory, so their average is bounded too.
const PATH_BYTES_PER_ENTRY: u64 = 512;
/// Those two bounds grow with `maxEntries`, but do not shrink below what this many allow.
const MIN_ENTRIES_TO_SCALE: u64 = 10_000;

/// A batch of this size arrives without waiting for credit.
const BATCH_BYTES: u64 = 240 * 1024;
const BATCHES_AT_ONCE: usize = 24;

#[derive(Clone, Copy)]
pub struct DownloadOptions {
    pub max_bytes: u64,
    pub max_entries: u64,
    /// Leaves out the links that lead outside the folder.
    pub inside_links_only: bool,
    /// Replaces the host's own work too.
    pub overwrite: bool,
}

impl Default for DownloadOptions {
    fn default() -> Self {
        Self {
            max_bytes: MAX_DOWNLOAD_BYTES,
            max_entries: 100_000,
            inside_links_only: true,
            overwrite: false,
        }
    }
}

struct Download<'a> {
    guest: &'a GuestTree<'a>,
    draft: DraftTree,
    transfer: &'a Transfer,
    bytes: Quota,
}

/// `baselines` is the host's folder for this sandbox's.
pub async fn run(
    files: &dyn FileSystem,
    baselines: &Path,
    guest_dir: &str,
    host_dir: &Path,
    limits: DownloadOptions,
    transfer: &Transfer,
) -> Result<()> {
    let mut guest = bounded_tree(files, guest_dir, limits.max_entries)?;
    guest.wants_versions = transfer.options.skip_unchanged;
    let guest = &guest;
    let host = &HostTree::at(host_dir).await?;
    let look_ahead = async {
        guest
            .list_ahead(likely_left_out(guest, transfer).await)
            .await
    };
    let (top, mut matches, baseline, ()) = try_join4(
        guest.folder.top(),
        Matches::load(host, guest, Direction::Down, transfer),
        Baseline::load(baselines, host, guest_dir),
        look_ahead,
    )
    .await?;
    let (top, _) = top.ok_or_else(|| no_such_file(guest_dir))?;
    let (mut plan, guard) = make_plan(guest, host, &baseline, limits.max_entries, transfer).await?;
    if let Some(matches) = &mut matches {
        let fits = |new: Node, old: Node| {
            cfg!(windows) || new.kind == NodeKind::Link || old.mode == kept_bits(new)
        };
        matches.skip_unchanged(&mut plan, transfer, fits).await?;
    }
    // Now, so that an edit which is made during the download still counts as one.
    let mut copied = (baseline.describe(host, skipped(&plan), Direction::Down)).await?;

    let draft = fetch(guest, host, top, &plan, limits, transfer).await?;
    if limits.inside_links_only {
        let links = draft.drop_outside_links().await?;
        take_back(&mut plan, links, Reason::OutsideLink, transfer);
    }
    // Otherwise another sandbox's work could land between the check and the move.
    let _turn = take_turn(baselines, &host.0).await?;
    let host_dir = host.clone();
    let is_empty = blocking(move || Ok(host_dir.is_empty())).await?;
    let arrival = Arrival {
        host: host.clone(),
        baseline: baseline.clone(),
        guard,
        may_replace_all: limits.overwrite || is_empty,
    };
    let (mut plan, pointers) = arrival.check(&draft, plan, transfer).await?;
    transfer.count_skipped(&plan);

    copied.extend(describe_draft(&draft, &plan, &baseline, matches.as_mut()).await?);
    if let Some(matches) = &mut matches {
        matches.save().await?;
    }
    let ignored = Ignored::before(host, &plan, baseline.paths_of(Entry::LeftOut)).await;
    drop(plan.items);
    let mut changes = Changes {
        copied,
        left_out: std::mem::take(&mut plan.spared),
        unignored: Vec::new(),
        removed: plan.removals.iter().map(|each| each.path.clone()).collect(),
        omitted: transfer.omitted(),
        is_whole: is_empty,
    };
    transfer.count_deleted(draft.commit(plan.removals, plan.has_replacements).await?);
    changes.unignored = ignored.no_longer(host).await;
    baseline.save(changes).await?;
    let host = host.clone();
    blocking(move || point_submodules_home(&host, &pointers)).await
}

/// Brings what the plan sends into a draft. `top` is for the host's folder, if that has to be made.
pub(super) async fn fetch(
    guest: &GuestTree<'_>,
    host: &HostTree,
    top: Node,
    plan: &Plan,
    limits: DownloadOptions,
    transfer: &Transfer,
) -> Result<DraftTree> {
    let download = Download {
        guest,
        draft: DraftTree::open(&host.0, finish(transfer, top)).await?,
        transfer,
        bytes: Quota::new(limits.max_bytes, "bytes", "Raise `maxBytes` to allow more"),
    };
    download.fill(plan).await?;
    Ok(download.draft)
}

pub(super) fn entries_quota(limit: u64, unit: &'static str) -> Quota {
    Quota::new(limit, unit, "Raise `maxEntries` to allow more")
}

pub(super) fn bounded_tree<'a>(
    files: &'a dyn FileSystem,
    guest_dir: &str,
    max_entries: u64,
) -> Result<GuestTree<'a>> {
    let entries = max_entries.max(MIN_ENTRIES_TO_SCALE);
    let scaled = |per_entry, unit| entries_quota(entries.saturating_mul(per_entry), unit);
    let listed = scaled(
        LEFT_OUT_PER_ENTRY + 1,
        "entries, with those that are left out",
    );
    let path_bytes = scaled(PATH_BYTES_PER_ENTRY, "bytes of paths");
    GuestTree::new(files, guest_dir, listed, path_bytes)
}

/// What to fetch and to remove, as far as names tell.
async fn make_plan(
    guest: &GuestTree<'_>,
    host: &HostTree,
    baseline: &Baseline,
    max_entries: u64,
    transfer: &Transfer,
) -> Result<(Plan, Guard)> {
    let (options, gitignore) = (&transfer.options, transfer.options.gitignore.as_ref());
    let (mut rules, own_rules) = try_join(
        Rules::around(guest, gitignore),
        Rules::around(host, gitignore),
    )
    .await?;
    // A part of a repository that was uploaded without its `.git` is still that part.
    if !rules.is_in_repository() && own_rules.tracks("") {
        rules = own_rules.clone();
    }
    let quota = entries_quota(max_entries, "entries");
    let mut plan = Plan::scan(guest, rules, transfer, Some(quota)).await?;
    if cfg!(windows) {
        check_names_for_windows(guest, &plan)?;
    }

    let tree = host.clone();
    let (mut guard, mut plan) =
        blocking(move || Ok((Guard::screen(&tree, &mut plan), plan))).await?;
    guard.report(host, guest, transfer).await?;
    if options.skip_unchanged || options.delete || gitignore.is_some() || guard.has_git_dirs() {
        let fate = |path: &str, is_folder| guard.fate(path, is_folder, baseline);
        plan.meet(host, own_rules, &fate, transfer).await?;
    }
    Ok((plan, guard))
}

/// The baseline's entries for what has arrived, from before anyone else can change it.
pub(super) async fn describe_draft(
    draft: &DraftTree,
    plan: &Plan,
    baseline: &Baseline,
    matches: Option<&mut Matches<'_>>,
) -> Result<Vec<(String, Entry)>> {
    let tree = HostTree(draft.path());
    if let Some(matches) = matches {
        let copies = || plan.to_send().filter(|item| !item.is_folder());
        let paths = copies().map(|item| item.path.clone()).collect();
        for (item, copy) in copies().zip(tree.nodes(paths).await?) {
            matches.note_copy(item, copy.and_then(|copy| copy.version));
        }
    }
    baseline
        .describe(&tree, arrived(plan), Direction::Down)
        .await
}

fn skipped(plan: &Plan) -> impl Iterator<Item = (&String, Node)> {
    let skipped = plan.items.iter().filter(|item| item.action != Action::Send);
    skipped.filter_map(|item| Some((&item.path, item.old?)))
}

fn arrived(plan: &Plan) -> impl Iterator<Item = (&String, Node)> {
    // The versions in the plan are the guest's.
    let version = None;
    (plan.to_send()).map(move |item| {
        (
            &item.path,
            Node {
                version,
                ..item.node
            },
        )
    })
}

pub(super) fn check_names_for_windows(guest: &GuestTree<'_>, plan: &Plan) -> Result<()> {
    for Item { path, .. } in &plan.items {
        let (_, name) = split(path);
        if is_unfit_for_windows(name) {
            let problem = format!(
                "the name {:?} cannot be used on Windows; leave it out with `exclude`",
                summary(name)
            );
            return Err(guest.error(path, &problem));
        }
    }
    Ok(())
}

fn finish(transfer: &Transfer, node: Node) -> Finish {
    Finish {
        mode: kept_bits(node),
        times: transfer.times_of(node),
    }
}

impl Download<'_> {
    async fn fill(&self, plan: &Plan) -> Result<()> {
        let transfer = self.transfer;
        let (folders, rest): (Vec<_>, Vec<_>) =
            (plan.items.iter().filter(|item| item.action != Action::Skip))
                .partition(|item| item.is_folder());
        let files = rest.iter().filter(|item| item.node.kind == NodeKind::File);
        self.bytes
            .check(files.fold(0, |sum, item| item.node.size.saturating_add(sum)))?;
        let made = folders.iter().map(|item| {
            // A folder that is only entered keeps the mode that the host has given it.
            let kept = item.old.filter(|_| item.action == Action::Enter);
            let new = finish(transfer, item.node);
            let mode = kept.map_or(new.mode, |old| old.mode);
            (item.path.clone(), Finish { mode, ..new })
        });
        self.draft.add_folders(made.collect()).await?;
        transfer.advance(
            folders
                .iter()
                .filter(|item| item.action == Action::Send)
                .count() as u64,
            0,
        );

        let is_small =
            |item: &&Item| item.node.kind == NodeKind::Link || item.node.size <= SMALL_FILE_BYTES;
        let (small, large): (Vec<_>, Vec<_>) = rest.into_iter().partition(is_small);
        let mut weight = 0;
        let batches = small.chunk_by(|_, next| {
            weight += next.node.size.min(SMALL_FILE_BYTES) + next.path.len() as u64;
            weight <= BATCH_BYTES || {
                weight = next.node.size.min(SMALL_FILE_BYTES);
                false
            }
        });
        let batches = Vec::from_iter(batches.map(|batch| self.copy_batch(batch)));
        let in_batches = stream::iter(batches)
            .buffer_unordered(BATCHES_AT_ONCE)
            .try_concat();
        let (grown, ()) = try_join(in_batches, each(large, |item| self.copy_large(item))).await?;
        each(grown, |item| self.copy_large(item)).await
    }

    /// Gives the files that have become large since they were listed.
    async fn copy_batch<'a>(&self, mut batch: &[&'a Item]) -> Result<Vec<&'a Item>> {
        let (guest, transfer, mut grown) = (self.guest, self.transfer, Vec::new());
        while !batch.is_empty() {
            let paths = batch.iter().map(|item| item.path.clone()).collect();
            let (contents, mut files) = (guest.folder.fetch(paths).await?, Vec::new());
            let fetched;
            (fetched, batch) = batch.split_at(contents.len());
            for (item @ Item { path, node, .. }, content) in fetched.iter().copied().zip(contents) {
                match (content, node.kind) {
                    (Content::File(data), NodeKind::File) => {
                        files.push((path.clone(), data, finish(transfer, *node)));
                    }
                    (Content::Large, NodeKind::File) => grown.push(item),
                    (Content::Link(target), NodeKind::Link) => {
                        let target = String::from_utf8(target.into());
                        let target =
                            target.map_err(|_| guest.error(path, "its target is not UTF-8"))?;
                        self.draft.add_link(path, target).await?;
                        transfer.advance(1, 0);
                    }
                    (Content::Failed(number), _) => {
                        transfer.unless_vanished::<()>(path, Err(guest.failed(path, number)))?;
                    }
                    _ => {
                        return Err(guest.error(
                            path,
                            "it has become another kind of thing since it was listed",
                        ));
                    }
                }
            }
            let bytes = files.iter().map(|(_, data, _)| data.len() as u64).sum();
            let count = files.len() as u64;
            self.bytes.take(bytes)?;
            self.draft.add_files(files).await?;
            transfer.advance(count, bytes);
        }
        Ok(grown)
    }

    async fn copy_large(&self, item: &Item) -> Result<()> {
        let (transfer, path, node) = (self.transfer, &item.path, item.node);
        let _room = transfer.room_for(node.size).await;
        let mut chunks = self.guest.folder.read(path);
        let Some(first) = transfer.unless_vanished(path, chunks.try_next().await)? else {
            return Ok(());
        };
        let (mut chunk, mut is_first) = (first.unwrap_or_default(), true);
        loop {
            // Knowing which chunk is the last saves the host opening the file once more.
            let next = chunks.try_next().await?;
            let len = chunk.len() as u64;
            self.bytes.take(len)?;
            let finish = next.is_none().then(|| finish(transfer, node));
            (self.draft.add_chunk(path, chunk, is_first, finish)).await?;
            transfer.advance(next.is_none().into(), len);
            match next {
                Some(next) => (chunk, is_first) = (next, false),
                None => return Ok(()),
            }
        }
    }
}

/// Whether a name would not make exactly one ordinary entry in its folder there.
pub(super) fn is_unfit_for_windows(name: &str) -> bool {
    let is_forbidden = |character: char| character < ' ' || r#"\:*?"<>|"#.contains(character);
    name.contains(is_forbidden) || name.ends_with(['.', ' ']) || is_device(name)
}

/// Windows takes these for devices in any folder, and with any extension.
fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default();
    let stem = stem.trim_end().to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    port.is_some_and(|port| port.chars().count() == 1 && "0123456789¹²³".contains(port))
        || ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem.as_str())
}
