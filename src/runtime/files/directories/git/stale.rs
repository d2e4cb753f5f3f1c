//! What an upload must remove from the guest's repository, with or without `delete`, for it to be the host's.

use std::collections::HashSet;

use super::config;
use super::layout::{MERGE_FILES, is_git_directory};
use super::refs::{HEAD, PACKED, Refs};
use crate::provider::join;
use crate::runtime::files::directories::host_tree::HostTree;
use crate::runtime::files::directories::plan::Plan;
use crate::runtime::files::directories::tree::{split, with_parents};

pub fn git_dirs_in(plan: &Plan) -> Vec<String> {
    let named = plan.items.iter().map(|item| split(&item.path));
    let with_head = named.filter_map(|(folder, name)| (name == HEAD).then_some(folder));
    let is_one =
        |folder: &&str| is_git_directory(|name| plan.index_of(&join(folder, name)).is_some());
    with_head.filter(is_one).map(str::to_owned).collect()
}

/// A loose ref would hide the host's packed one, and the files of a merge would keep that merge open.
/// The folders above the refs are among the paths. This blocks.
pub fn stale_paths(host: &HostTree, git_dirs: &[String]) -> HashSet<String> {
    let mut paths = HashSet::new();
    for git_dir in git_dirs {
        let hash = config::hash_of(&host.path(&join(git_dir, "config")));
        let packed = (PACKED.to_owned(), host.path(&join(git_dir, PACKED)));
        let refs = Refs::read([packed].into_iter(), hash);
        let names = (refs.0.keys()).flat_map(|name| with_parents(name));
        let names = names.filter(|name| name.starts_with("refs/"));
        paths.extend(names.chain(MERGE_FILES).map(|name| join(git_dir, name)));
    }
    paths
}
