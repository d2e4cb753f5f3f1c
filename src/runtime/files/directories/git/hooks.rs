//! The places in a work tree from which the host's git takes hooks or settings.

use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;

use super::layout::{DOT_GIT, fold};
use crate::runtime::files::directories::host_tree::{HostTree, path_from, real_path};

/// Folded paths from the top folder, for its own repository and for those at `work_trees`. This blocks.
pub fn trusted_paths<'a>(
    host: &HostTree,
    work_trees: impl Iterator<Item = &'a str>,
) -> Vec<String> {
    let enclosing = (host.0.ancestors()).find(|folder| folder.join(DOT_GIT).exists());
    let mut folders: Vec<_> = work_trees.map(|folder| host.path(folder)).collect();
    folders.extend(enclosing.map(Path::to_owned));
    folders.sort_unstable();
    folders.dedup();
    let inside = |path: PathBuf| {
        let path = fold(&path_from(&host.0, &real_path(&path))?);
        // The guard has rules of its own for `.git`.
        let is_elsewhere = !path.is_empty() && !path.split('/').any(|name| name == DOT_GIT);
        is_elsewhere.then_some(path)
    };
    let paths = folders.iter().filter_map(|folder| paths_of(folder));
    paths.flatten().filter_map(inside).collect()
}

fn paths_of(work_tree: &Path) -> Option<Vec<PathBuf>> {
    let repository = gix::open(work_tree.join(DOT_GIT)).ok()?;
    let (config, git_dir) = (repository.config_snapshot(), repository.common_dir());
    let hooks = match config.trusted_path("core.hooksPath").ok().flatten() {
        Some(path) => work_tree.join(path),
        None => git_dir.join("hooks"),
    };
    // A hook is often a link to a script of the project.
    let each_hook = std::fs::read_dir(&hooks).into_iter().flatten().flatten();
    let mut paths: Vec<_> = each_hook.map(|hook| hook.path()).collect();
    paths.push(hooks);
    for section in config.plumbing().sections() {
        let name = section.header().name().to_ascii_lowercase();
        let folder = section.meta().path.as_deref().and_then(Path::parent);
        if let (b"include" | b"includeif", Some(folder)) = (&name[..], folder) {
            let included = section.values("path");
            paths.extend((included.iter()).map(|path| folder.join(path.to_path_lossy())));
        }
    }
    Some(paths)
}
