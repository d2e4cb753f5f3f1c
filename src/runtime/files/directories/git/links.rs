//! Repositories that keep a part of themselves outside the folder that is uploaded.

use std::path::{Component, Path};

use super::layout::DOT_GIT;
use crate::error::Result;
use crate::provider::{NodeKind, folder_of};
use crate::runtime::files::directories::host_tree::HostTree;
use crate::runtime::files::directories::plan::Plan;
use crate::runtime::files::directories::transfer::{Reason, Transfer};
use crate::runtime::files::directories::tree::Tree;

const ALTERNATES: &str = ".git/objects/info/alternates";
pub(super) const MAX_POINTER_BYTES: u64 = 4096;

/// Refuses a top folder whose repository would not work in the guest. Such a `.git` further down,
/// as of a work tree that is kept inside its repository, is left out.
pub async fn check_self_contained(
    host: &HostTree,
    plan: &mut Plan,
    transfer: &Transfer,
) -> Result<()> {
    let refuse = |path, what| {
        let advice =
            "Upload a `git clone` of it, or give `exclude: [\".git\"]` to send its files alone";
        let problem = format!("{what}, so git would not work in the guest. {advice}");
        Err(host.error(path, &problem))
    };
    if plan.index_of(ALTERNATES).is_some() {
        let alternates = host.read_start(ALTERNATES, MAX_POINTER_BYTES).await?;
        if !alternates.trim_ascii().is_empty() {
            return refuse(ALTERNATES, "this repository borrows another one's objects");
        }
    }
    let mut broken = Vec::new();
    let pointers = (plan.items.iter()).filter(|item| {
        item.node.kind == NodeKind::File && Path::new(&item.path).ends_with(DOT_GIT)
    });
    for path in pointers.map(|item| &item.path) {
        let content = host.read_start(path, MAX_POINTER_BYTES).await?;
        let is_sent = |target: String| plan.index_of(&target).is_some();
        if gix::discover::parse::gitdir(&content).is_err()
            || target_of(path, &content).is_some_and(is_sent)
        {
            continue;
        }
        if path == DOT_GIT {
            let what =
                "this folder is a git worktree or a submodule, whose repository lies outside it";
            return refuse(path, what);
        }
        broken.push(path.clone());
    }
    for path in &broken {
        transfer.omit(path, Reason::GitWorktree);
    }
    plan.leave_out(broken);
    Ok(())
}

/// Where the `.git` file at `path` leads, from the top folder. `None` if it leads out of it, or might.
pub(super) fn target_of(path: &str, content: &[u8]) -> Option<String> {
    let target = gix::discover::parse::gitdir(content).ok()?;
    let mut names: Vec<_> = folder_of(path).split_terminator('/').collect();
    let mut may_climb = true;
    for component in target.components() {
        match component {
            Component::CurDir => {}
            // After a name, which may be a link, `..` could lead anywhere.
            Component::ParentDir if may_climb => drop(names.pop()?),
            Component::Normal(name) => {
                names.push(name.to_str()?);
                may_climb = false;
            }
            _ => return None,
        }
    }
    Some(names.join("/"))
}
