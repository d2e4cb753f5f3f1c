//! What a repository adds to its `.gitignore` files: its tracked files, and its other rules.

use std::io;
use std::path::Path;

use futures::future::try_join;
use gix::bstr::ByteSlice;
use gix::glob::pattern::Case;

use super::index::{self, Index};
use super::layout::DOT_GIT;
use super::links::MAX_POINTER_BYTES;
use crate::error::{Error, Result};
use crate::provider::{NodeKind, blocking, join};
use crate::runtime::files::directories::gitignore::{self, Patterns};
use crate::runtime::files::directories::guest_tree::GuestTree;
use crate::runtime::files::directories::tree::Tree;

pub struct Repository {
    /// Sorted, and in lower case where case does not count.
    tracked: Vec<Vec<u8>>,
    /// Those of `info/exclude`, and then the user's global ones.
    pub excludes: Vec<Patterns>,
    pub case: Case,
}

impl Repository {
    fn new<'a>(
        indexes: impl IntoIterator<Item = &'a gix::index::State>,
        excludes: Vec<Patterns>,
        case: Case,
    ) -> Self {
        let mut tracked = Vec::new();
        for index in indexes {
            let paths = index.entries().iter().map(|entry| entry.path(index));
            tracked.extend(paths.map(|path| key(path, case)));
        }
        tracked.sort_unstable();
        Self {
            tracked,
            excludes,
            case,
        }
    }

    /// Whether it tracks the path, or anything beneath it. An empty path is its top folder.
    pub fn tracks(&self, path: &str) -> bool {
        let mut wanted = key(path.as_bytes(), self.case);
        if self.tracked.binary_search(&wanted).is_ok() {
            return true;
        }
        wanted.extend((!path.is_empty()).then_some(b'/'));
        let next = self.tracked.partition_point(|each| *each < wanted);
        (self.tracked.get(next)).is_some_and(|each| each.starts_with(&wanted))
    }

    /// `None` if git would not take the folder's `.git` for a repository. This blocks.
    pub fn of_host(folder: &Path) -> Result<Option<Self>> {
        let dot_git = folder.join(DOT_GIT);
        if gix::discover::is_git(&dot_git).is_err() {
            return Ok(None);
        }
        // To go on without it would send what it ignores, or leave out what it tracks.
        let unreadable = |error: gix::Error| {
            let problem =
                format!("the repository cannot be read, which `gitignore` needs: {error}");
            Error::host_io(&dot_git, io::Error::other(problem))
        };
        let repository = gix::open(&dot_git).map_err(unreadable)?;
        let (index, config) = (repository.index_or_empty(), repository.config_snapshot());
        let global = (config
            .trusted_path("core.excludesFile")
            .map_err(unreadable)?)
        .map(|path| folder.join(path))
        .or_else(|| gix::path::env::xdg_config("ignore", &mut gix::path::env::var));
        let files = [repository.common_dir().join("info/exclude")];
        let excludes = files.into_iter().chain(global);
        let excludes = excludes.map(|path| gitignore::read_host_file(&path));
        let case = match config.boolean("core.ignoreCase") {
            Some(true) => Case::Fold,
            _ => Case::Sensitive,
        };
        let index = index.map_err(unreadable)?;
        let excludes = excludes.collect::<Result<_>>()?;
        Ok(Some(Self::new([&***index], excludes, case)))
    }

    pub async fn of_guest(guest: &GuestTree<'_>, folder: &str) -> Result<Option<Self>> {
        let Some(git_dir) = git_dir_of(guest, folder).await? else {
            return Ok(None);
        };
        let exclude = async {
            // A linked work tree shares its main one's rules.
            let pointer = join(&git_dir, "commondir");
            let common = guest.read_start(&pointer, MAX_POINTER_BYTES).await?;
            let common = resolve(&git_dir, common.trim_ascii());
            gitignore::read(guest, &join(&common, "info/exclude")).await
        };
        let (index, exclude) = try_join(read_index(guest, &git_dir, "index"), exclude).await?;
        let shared = match index.as_ref().and_then(|index| index.shared.as_deref()) {
            Some(name) => read_index(guest, &git_dir, name).await?,
            None => None,
        };
        let indexes = index.iter().chain(&shared).map(|index| &index.state);
        let excludes = vec![Patterns::new(&exclude)];
        Ok(Some(Self::new(indexes, excludes, Case::Sensitive)))
    }
}

fn key(path: &[u8], case: Case) -> Vec<u8> {
    match case {
        Case::Fold => path.to_ascii_lowercase(),
        Case::Sensitive => path.to_vec(),
    }
}

async fn git_dir_of(guest: &GuestTree<'_>, folder: &str) -> Result<Option<String>> {
    let dot_git = join(folder, DOT_GIT);
    let git_dir = match guest.files().stat(&guest.path(&dot_git)).await? {
        Some(found) if found.kind == NodeKind::Folder => dot_git,
        _ => {
            let pointer = guest.read_start(&dot_git, MAX_POINTER_BYTES).await?;
            match pointer.strip_prefix(b"gitdir: ") {
                Some(target) => resolve(folder, target.trim_ascii()),
                None => return Ok(None),
            }
        }
    };
    let has_head = guest.exists(&join(&git_dir, "HEAD")).await?;
    Ok(has_head.then_some(git_dir))
}

fn resolve(folder: &str, target: &[u8]) -> String {
    let target = target.to_str_lossy();
    join(if target.starts_with('/') { "" } else { folder }, &target)
}

/// A new repository has no index.
async fn read_index(guest: &GuestTree<'_>, git_dir: &str, name: &str) -> Result<Option<Index>> {
    let path = join(git_dir, name);
    let content = guest.read_start(&path, index::MAX_BYTES).await?;
    if content.is_empty() {
        return Ok(None);
    }
    let parsed = blocking(move || Ok(index::parse_either(&content))).await?;
    let problem = "git's index is damaged or over 256 MiB, and `gitignore` needs it to tell which files are tracked";
    parsed.map(Some).ok_or_else(|| guest.error(&path, problem))
}
