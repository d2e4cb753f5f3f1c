//! The guard's second part, which reads what has arrived for a git directory before it moves into place.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::commits::Commits;
use super::guard::Guard;
use super::layout::{DOT_GIT, Part};
use super::links::{MAX_POINTER_BYTES, target_of};
use super::{config, index, refs};
use crate::error::{Error, Result};
use crate::provider::{NodeKind, join};
use crate::runtime::files::directories::baseline::are_alike;
use crate::runtime::files::directories::host_tree::{HostTree, read_start, read_whole};
use crate::runtime::files::directories::plan::Plan;
use crate::runtime::files::directories::tree::split;

/// What became of the files whose content decides.
#[derive(Default)]
pub struct Vetted {
    /// These have been removed from the draft.
    pub refused: Vec<String>,
    /// So have these, which would change nothing.
    pub unchanged: Vec<String>,
    /// These arrive without a part of their content.
    pub trimmed: Vec<String>,
    /// Each `.git` file that arrives, with the git directory that it leads to.
    pub pointers: Vec<(String, String)>,
}

impl Guard {
    /// Rewrites or removes the draft's files that could steer git. This blocks.
    pub fn vet(&self, host: &HostTree, draft: &HostTree, plan: &Plan) -> Result<Vetted> {
        let mut vetted = Vetted::default();
        let mut files: Vec<_> = (plan.to_send())
            .filter(|item| item.node.kind == NodeKind::File)
            .map(|item| (item.path.as_str(), self.part_of(&item.path)))
            .collect();
        // The config says how the others are to be read.
        files.sort_by_key(|(_, part)| *part != Some(Part::Config));
        for (path, part) in files {
            let (file, (folder, name)) = (draft.path(path), split(path));
            let hash = || hash_of(host, draft, folder);
            let safe = match part {
                Some(Part::Config) => config::clean(&file).map(|(content, had_others)| {
                    vetted.trimmed.extend(had_others.then(|| path.to_owned()));
                    content
                }),
                Some(Part::Index) => {
                    index::read(&file).and_then(|old| index::rewrite(&old, hash()))
                }
                // Without a sound `HEAD`, git would pass the repository over.
                Some(Part::Head) => {
                    refs::read_loose(&file).filter(|head| refs::is_head(head, hash()))
                }
                Some(Part::Shallow) => cut_off_commits(host, draft, folder, hash()),
                None if name == DOT_GIT => self.target_of(path, &file).map(|target| {
                    let content = format!("gitdir: {}\n", way_between(folder, &target));
                    vetted.pointers.push((path.to_owned(), target));
                    content.into_bytes()
                }),
                _ => continue,
            };
            let replaced = match &safe {
                Some(content) => replace(&file, content),
                None => fs::remove_file(&file),
            };
            let failed = |error| Error::host_io(&host.path(path), error);
            replaced.map_err(failed)?;
            // The host's index has the times of its own files, which save git from reading them all.
            let is_needless =
                |content: &[u8]| content.is_empty() || are_alike(&file, &host.path(path));
            if safe.is_none() {
                vetted.refused.push(path.to_owned());
            } else if matches!(part, Some(Part::Index | Part::Shallow))
                && safe.as_deref().is_some_and(is_needless)
            {
                fs::remove_file(&file).map_err(failed)?;
                vetted.unchanged.push(path.to_owned());
            }
        }
        Ok(vetted)
    }

    /// A submodule's `.git` file may lead to a git directory that has been checked, and nowhere else.
    fn target_of(&self, path: &str, file: &Path) -> Option<String> {
        let content = read_start(file, 0, MAX_POINTER_BYTES).ok()?;
        let target = target_of(path, &content).filter(|target| self.git_dirs.contains(target))?;
        let is_plain = !target.contains(['\n', '\r', '\\']) && target.trim() == target;
        is_plain.then_some(target)
    }
}

/// A submodule's settings name its work tree, which the guest may have moved. This blocks.
pub fn point_submodules_home(host: &HostTree, pointers: &[(String, String)]) -> Result<()> {
    for (pointer, git_dir) in pointers
        .iter()
        .filter(|(_, dir)| dir.contains(".git/modules/"))
    {
        let (config, work_tree) = (host.path(&join(git_dir, "config")), split(pointer).0);
        let moved = config::move_work_tree(&config, &way_between(git_dir, work_tree));
        moved.map_err(|error| Error::host_io(&config, error))?;
    }
    Ok(())
}

/// Both are folders within the top one.
fn way_between(from: &str, to: &str) -> String {
    let climb = vec![".."; from.split_terminator('/').count()];
    join(&climb.join("/"), to)
}

/// The lines of `shallow` once the two repositories' commits are together. History that either has is not cut off.
fn cut_off_commits(
    host: &HostTree,
    draft: &HostTree,
    git_dir: &str,
    hash: gix::hash::Kind,
) -> Option<Vec<u8>> {
    let listed = |tree: &HostTree| {
        let text = read_whole(
            &tree.path(&join(git_dir, "shallow")),
            refs::MAX_PACKED_BYTES,
        )?;
        let lines = text
            .split(|byte| *byte == b'\n')
            .filter(|line| !line.is_empty());
        lines
            .map(|line| gix::ObjectId::from_hex(line).ok())
            .collect::<Option<BTreeSet<_>>>()
    };
    let (commits, mut ids) = (Commits::new(host, draft, git_dir, hash), listed(draft)?);
    ids.retain(|id| id.kind() == hash && !commits.has_parents_of(*id));
    ids.extend(listed(host).unwrap_or_default());
    Some(
        ids.iter()
            .flat_map(|id| format!("{id}\n").into_bytes())
            .collect(),
    )
}

/// The host's config stays if it has one.
pub(super) fn hash_of(host: &HostTree, draft: &HostTree, git_dir: &str) -> gix::hash::Kind {
    let path = join(git_dir, "config");
    let tree = if host.path(&path).exists() {
        host
    } else {
        draft
    };
    config::hash_of(&tree.path(&path))
}

/// The file may be read-only. It keeps its mode and its time of modification.
fn replace(file: &Path, content: &[u8]) -> std::io::Result<()> {
    use std::io::Write;
    let before = fs::metadata(file)?;
    fs::remove_file(file)?;
    let mut new = fs::File::create_new(file)?;
    new.write_all(content)?;
    new.set_modified(before.modified()?)?;
    new.set_permissions(before.permissions())
}
