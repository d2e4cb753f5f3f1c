//! Keeps a download from harming the host's repositories, and from making the host's git run a program.
//! This part decides by names, before anything is fetched.

use std::collections::{HashMap, HashSet};
use std::fs;

use futures::future::try_join;

use super::hooks::trusted_paths;
use super::layout::{DOT_GIT, MARKERS, Part, fold, is_dot_git, is_git_directory};
use crate::error::Result;
use crate::provider::{Node, NodeKind, is_within, join};
use crate::runtime::files::directories::baseline::{Baseline, History};
use crate::runtime::files::directories::host_tree::HostTree;
use crate::runtime::files::directories::plan::{Action, Fate, Item, Plan};
use crate::runtime::files::directories::transfer::{Reason, Transfer};
use crate::runtime::files::directories::tree::{Tree, parents, split};

/// The bits that let other users of the host write.
const SHARED_WRITE: u32 = 0o022;

#[derive(Default)]
pub struct Guard {
    /// The git directories that the download may write to.
    pub(super) git_dirs: HashSet<String>,
    /// Those of them that have no `HEAD` in the guest, and so are no reason to remove anything.
    headless: HashSet<String>,
    /// Folded.
    trusted: Vec<String>,
    /// What was taken out of the plan, each with the path under which it is reported.
    refused: Vec<(String, Item)>,
}

enum Verdict {
    Copy,
    /// The host has it already.
    Skip,
    /// Nothing is lost, so it is not reported.
    Drop,
    Refuse,
}

/// What a folder is to git, once the host's entries and the guest's are together in it.
#[derive(PartialEq, Eq)]
enum Role {
    Plain,
    GitDirectory,
    /// It would become one, and holds files that were never checked as a repository's.
    Disguised,
}

impl Guard {
    /// Takes out of the plan what must not reach the host. This blocks.
    pub fn screen(host: &HostTree, plan: &mut Plan) -> Self {
        let named = plan.items.iter().map(|item| split(&item.path));
        let work_trees = named.filter_map(|(folder, name)| (name == DOT_GIT).then_some(folder));
        let mut guard = Self {
            trusted: trusted_paths(host, work_trees),
            ..Self::default()
        };
        let markers = markers_by_folder(&plan.items);
        let (mut disguised, mut left_out) = (HashSet::new(), HashMap::<String, bool>::new());
        match role_of(host, "", &markers) {
            Role::GitDirectory => drop(guard.git_dirs.insert(String::new())),
            Role::Disguised => drop(disguised.insert(String::new())),
            Role::Plain => {}
        }
        for mut item in std::mem::take(&mut plan.items) {
            let above = parents(&item.path).find_map(|above| left_out.get_key_value(above));
            if let Some((root, &is_reported)) = above {
                if is_reported {
                    guard.refused.push((root.clone(), item));
                }
                continue;
            }
            let role = (item.is_folder()).then(|| role_of(host, &item.path, &markers));
            let (folder, name) = split(&item.path);
            let verdict = if disguised.contains(folder) && marker_named(name).is_some() {
                Verdict::Refuse
            } else {
                guard.judge(host, &mut item, role == Some(Role::GitDirectory))
            };
            let path = item.path.clone();
            match (verdict, role) {
                (Verdict::Refuse, _) => {
                    left_out.insert(path.clone(), true);
                    guard.refused.push((path, item));
                    continue;
                }
                (Verdict::Drop, _) => {
                    left_out.insert(path, false);
                    continue;
                }
                (Verdict::Skip, _) => item.action = Action::Skip,
                (_, Some(Role::GitDirectory)) => drop(guard.git_dirs.insert(path)),
                (_, Some(Role::Disguised)) => drop(disguised.insert(path)),
                _ => {}
            }
            plan.items.push(item);
        }
        plan.left_out.extend(left_out.into_keys());
        let is_headless = |git_dir: &&String| plan.index_of(&join(git_dir, "HEAD")).is_none();
        guard.headless = guard.git_dirs.iter().filter(is_headless).cloned().collect();
        guard
    }

    fn judge(&self, host: &HostTree, item: &mut Item, is_git_directory: bool) -> Verdict {
        let (name, is_folder) = (split(&item.path).1, item.is_folder());
        let within = self.locate(&item.path);
        let is_in_trusted = self.is_trusted(&item.path, is_folder);
        if within.is_none() && !is_git_directory && !is_in_trusted && !is_dot_git(name) {
            return Verdict::Copy;
        }
        let part = match within {
            _ if item.node.kind == NodeKind::Link => Part::Unsafe,
            _ if is_in_trusted && !is_folder => Part::Unsafe,
            // A `.git` file points to a git directory, and is checked once it has arrived.
            None if name == DOT_GIT && !is_folder => Part::Setting,
            _ if is_dot_git(name) && (name != DOT_GIT || within.is_some()) => Part::Unsafe,
            None => Part::Skeleton,
            Some((_, path)) if is_git_directory && !path.starts_with("modules/") => Part::Unsafe,
            Some((_, path)) => Part::of(path, is_folder),
        };
        let there = host.node(&item.path);
        // A repository with settings of its own gets no second file of them.
        if part == Part::Config && host.node(&join(split(&item.path).0, "config")).is_some() {
            return Verdict::Refuse;
        }
        match (part, there) {
            (Part::Unsafe, _) | (Part::Setting | Part::Config, Some(_)) => return Verdict::Refuse,
            (Part::Cache, _) => return Verdict::Drop,
            (_, Some(there)) if there.kind == item.node.kind => item.node.mode = there.mode,
            // A branch `a` may take the place of `a/b`.
            (Part::Refs | Part::Note, Some(there)) if there.kind != NodeKind::Link => {}
            (_, Some(_)) => return Verdict::Refuse,
            (_, None) => {
                let needed = if is_folder { 0o700 } else { 0o400 };
                item.node.mode = (item.node.mode | needed) & !SHARED_WRITE;
            }
        }
        if part == Part::Object && there.is_some() {
            Verdict::Skip
        } else {
            Verdict::Copy
        }
    }

    /// A file or a link on the way to a trusted place counts too, since it could lead elsewhere.
    pub fn is_trusted(&self, path: &str, is_folder: bool) -> bool {
        !self.trusted.is_empty() && {
            let path = fold(path);
            let overlaps = |trusted: &String| {
                is_within(&path, trusted) || (!is_folder && is_within(trusted, &path))
            };
            self.trusted.iter().any(overlaps)
        }
    }

    /// The nearest git directory above a path, and the way from there.
    pub(super) fn locate<'a>(&self, path: &'a str) -> Option<(&'a str, &'a str)> {
        let mut above = parents(path).chain([""]);
        let git_dir = above.find(|folder| self.git_dirs.contains(*folder))?;
        Some((git_dir, path[git_dir.len()..].trim_start_matches('/')))
    }

    /// What a file is, if it is in a git directory.
    pub fn part_of(&self, path: &str) -> Option<Part> {
        self.locate(path).map(|(_, path)| Part::of(path, false))
    }

    pub fn has_git_dirs(&self) -> bool {
        !self.git_dirs.is_empty()
    }

    /// What becomes of one of the host's entries that the guest lacks.
    pub fn fate(&self, path: &str, is_folder: bool, baseline: &Baseline) -> Fate {
        let (folder, name) = split(path);
        match self.locate(path) {
            Some((git_dir, _)) if self.headless.contains(git_dir) => Fate::Keep,
            Some((_, path)) => match Part::of(path, is_folder) {
                Part::Merge => Fate::Remove,
                Part::Refs | Part::Note | Part::Stashes => Fate::AsAsked,
                _ => Fate::Keep,
            },
            None if is_dot_git(name) => {
                // A submodule that the guest has moved or removed leaves no `.git` file behind.
                let is_pointer = !is_folder && !folder.is_empty() && self.has_git_dirs();
                Fate::keep_if(!is_pointer || baseline.history(path) != History::Copied)
            }
            None => Fate::keep_if(
                self.is_trusted(path, is_folder) || baseline.history(path) == History::LeftOut,
            ),
        }
    }

    /// Reports what was refused, unless the host has the very same.
    pub async fn report(
        &mut self,
        host: &HostTree,
        guest: &dyn Tree,
        transfer: &Transfer,
    ) -> Result<()> {
        let refused = std::mem::take(&mut self.refused);
        let paths = refused.iter().map(|(_, item)| item.path.clone()).collect();
        let mut doubtful: Vec<(&str, (String, Node))> = Vec::new();
        for ((root, item), there) in refused.iter().zip(host.nodes(paths).await?) {
            match there.filter(|there| there.kind == item.node.kind) {
                Some(_) if item.is_folder() => {}
                Some(there) if there.size == item.node.size => {
                    doubtful.push((root, (item.path.clone(), item.node)));
                }
                _ => transfer.omit(root, Reason::UnsafeForGit),
            }
        }
        let (roots, entries): (Vec<_>, Vec<_>) = doubtful.into_iter().unzip();
        let (here, there) = try_join(host.digests(entries.clone()), guest.digests(entries)).await?;
        for (root, (here, there)) in roots.into_iter().zip(here.into_iter().zip(there)) {
            if here.is_none() || here != there {
                transfer.omit(root, Reason::UnsafeForGit);
            }
        }
        Ok(())
    }
}

fn marker_named(name: &str) -> Option<&'static str> {
    let name = fold(name);
    (MARKERS.into_iter()).find(|marker| marker.eq_ignore_ascii_case(&name))
}

fn markers_by_folder(items: &[Item]) -> HashSet<(String, &'static str)> {
    let marker_of = |item: &Item| {
        let (folder, name) = split(&item.path);
        let marker = marker_named(name).filter(|marker| *marker != "HEAD" || !item.is_folder())?;
        Some((folder.to_owned(), marker))
    };
    items.iter().filter_map(marker_of).collect()
}

/// git takes any folder with the right entries for a bare repository, when it is run in it.
fn role_of(host: &HostTree, folder: &str, in_guest: &HashSet<(String, &str)>) -> Role {
    let path = host.path(folder);
    let on_host = |marker: &str| {
        let found = fs::symlink_metadata(path.join(marker));
        found.is_ok_and(|found| marker != "HEAD" || !found.is_dir())
    };
    let in_either =
        |marker: &str| in_guest.contains(&(folder.to_owned(), marker)) || on_host(marker);
    if path.ends_with(DOT_GIT) || is_git_directory(on_host) {
        Role::GitDirectory
    } else if !is_git_directory(in_either) {
        Role::Plain
    } else if HostTree(path.clone()).is_empty() {
        Role::GitDirectory
    } else {
        Role::Disguised
    }
}
