//! A download may bring new ignore rules, or an index that tracks a new path. Neither may make a later
//! upload send what the host was keeping out, such as its `.env`.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::git::DOT_GIT;
use super::gitignore::{FILE_NAME, Gitignore, Rules};
use super::host_tree::HostTree;
use super::plan::Plan;
use super::transfer::{Reason, Transfer};
use super::tree::{parents, split, with_parents};
use crate::error::Result;
use crate::provider::{NodeKind, join};

/// What git ignored on the host before a download.
pub(super) struct Ignored(BTreeSet<String>);

impl Ignored {
    /// `left_out` is what earlier copies passed over.
    pub async fn before(host: &HostTree, plan: &Plan, left_out: Vec<String>) -> Self {
        let sent = plan.to_send().map(|item| &item.path);
        let mut changed = sent.chain(plan.removals.iter().map(|removal| &removal.path));
        if !changed.any(|path| split(path).1 == FILE_NAME || with_parents(path).any(is_git)) {
            return Self(BTreeSet::new());
        }
        let paths = left_out.into_iter().chain(plan.spared.iter().cloned());
        // Rules that cannot be read have kept nothing out, since they fail an upload.
        Self((ignored_among(host, paths.collect()).await).unwrap_or_default())
    }

    /// Those that git no longer ignores.
    pub async fn no_longer(self, host: &HostTree) -> Vec<String> {
        let still = (ignored_among(host, self.0.clone()).await).unwrap_or_default();
        self.0.difference(&still).cloned().collect()
    }
}

fn is_git(path: &str) -> bool {
    split(path).1 == DOT_GIT
}

async fn ignored_among(host: &HostTree, paths: BTreeSet<String>) -> Result<BTreeSet<String>> {
    let mut ignored = BTreeSet::new();
    if paths.is_empty() {
        return Ok(ignored);
    }
    let around = Rules::around(host, Some(&Gitignore::new(&[], &[]))).await?;
    let top = enter(host, around, "").await?;
    let mut by_folder = HashMap::<&str, Rules>::new();
    let nodes = host.nodes(paths.iter().cloned().collect()).await?;
    for (path, node) in paths.iter().zip(nodes) {
        let mut rules = top.clone();
        for (slash, _) in path.match_indices('/') {
            let folder = &path[..slash];
            rules = match by_folder.get(folder) {
                Some(known) => known.clone(),
                None => enter(host, rules, folder).await?,
            };
            by_folder.insert(folder, rules.clone());
        }
        let (_, name) = split(path);
        if node.is_some_and(|node| rules.ignores(name, path, node.kind == NodeKind::Folder)) {
            ignored.insert(path.clone());
        }
    }
    Ok(ignored)
}

async fn enter(host: &HostTree, outer: Rules, folder: &str) -> Result<Rules> {
    let names = [DOT_GIT, FILE_NAME];
    let nodes = (host.nodes(names.map(|name| join(folder, name)).into())).await?;
    let has =
        |name: &str| (names.iter().zip(&nodes)).any(|(each, node)| *each == name && node.is_some());
    outer.enter(host, folder, has).await
}

/// Takes out of an upload what only a guest's change has let in, unless the caller's own lines ask
/// for it. Gives the paths that are still held back.
pub(super) fn hold_back(
    plan: &mut Plan,
    unignored: Vec<String>,
    transfer: &Transfer,
) -> Vec<String> {
    let Some(own) = &transfer.options.gitignore else {
        return Vec::new();
    };
    let is_let_in = |path: &String| {
        let item = plan.index_of(path).map(|index| &plan.items[index]);
        item.is_some_and(|item| !own.brings_back(path, item.is_folder()))
    };
    let held: HashSet<String> = unignored.into_iter().filter(is_let_in).collect();
    if !held.is_empty() {
        (plan.items).retain(|item| !with_parents(&item.path).any(|path| held.contains(path)));
    }
    let is_outermost = |path: &&String| !parents(path).any(|above| held.contains(above));
    for path in held.iter().filter(is_outermost) {
        transfer.omit(path, Reason::UnignoredByGuest);
        plan.left_out.insert(path.clone());
    }
    held.into_iter().collect()
}
