//! The `gitignore` option: a copy has what git tracks, and what it neither tracks nor ignores.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::future::try_join_all;
use gix::glob::Pattern;
use gix::glob::pattern::Case;
use gix::glob::wildmatch::Mode;

use super::exclude::from_top_folder;
use super::git::{DOT_GIT, Repository};
use super::host_tree::read_start;
use super::tree::{Tree, split, with_parents};
use crate::error::{Error, Result};
use crate::provider::join;

pub(super) const FILE_NAME: &str = ".gitignore";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The lines of one file of rules.
#[derive(Clone)]
pub(super) struct Patterns(Arc<[Pattern]>);

impl Patterns {
    pub fn new(text: &[u8]) -> Self {
        Self(gix::ignore::parse(text, false).map(|line| line.0).collect())
    }

    /// Whether the last line that matches ignores the path. `None` if none does.
    fn ignore(&self, path: &str, is_folder: bool, case: Case) -> Option<bool> {
        let name_at = path.rfind('/').map(|slash| slash + 1);
        let (is_folder, mode) = (Some(is_folder), Mode::NO_MATCH_SLASH_LITERAL);
        let matches = |line: &&Pattern| {
            line.matches_repo_relative_path(path.into(), name_at, is_folder, case, mode)
        };
        self.0.iter().rfind(matches).map(|line| !line.is_negative())
    }
}

/// The caller's own lines, which count for more than any file's, and hold for tracked files too.
#[derive(Clone)]
pub struct Gitignore {
    pub(super) text: String,
    patterns: Patterns,
}

impl Gitignore {
    /// A line may also be a whole path that begins with one of `folders`.
    pub fn new(texts: &[String], folders: &[String]) -> Self {
        let mut lines = Vec::new();
        for line in texts
            .iter()
            .flat_map(|text| text.trim_start_matches('\u{feff}').lines())
        {
            lines.push(line.to_owned());
            lines.extend(from_top_folder(line, folders));
        }
        let text = lines.join("\n");
        Self {
            patterns: Patterns::new(text.as_bytes()),
            text,
        }
    }

    /// Whether a line such as `!dist` asks for the path, or for a folder above it.
    pub(super) fn brings_back(&self, path: &str, is_folder: bool) -> bool {
        let verdict =
            |each: &str| (self.patterns).ignore(each, is_folder || each != path, Case::Sensitive);
        with_parents(path).find_map(verdict) == Some(false)
    }
}

/// The rules that hold in one folder.
#[derive(Clone, Default)]
pub(super) struct Rules {
    /// `None` where nothing is ignored.
    own: Option<Gitignore>,
    /// The way from the top of the repository to the top folder. Each `start` counts from before it.
    above: Arc<str>,
    nearest: Option<Arc<RuleFile>>,
    /// With how much of a path leads to its top.
    repository: Option<(usize, Arc<Repository>)>,
    /// The folder is ignored, and is entered for what is tracked in it.
    is_ignored: bool,
}

struct RuleFile {
    /// How much of a path leads to the file's folder.
    start: usize,
    patterns: Patterns,
    outer: Option<Arc<RuleFile>>,
}

impl Rules {
    /// What the repository around a tree's top folder brings to it, if there is one.
    pub async fn around(tree: &dyn Tree, own: Option<&Gitignore>) -> Result<Self> {
        let mut rules = Self {
            own: own.cloned(),
            ..Self::default()
        };
        if own.is_none() {
            return Ok(rules);
        }
        let names = tree.names_to_top().await?;
        let climb = |levels: usize| vec![".."; levels].join("/");
        let candidates =
            (0..=names.len()).map(async |levels| tree.exists(&join(&climb(levels), DOT_GIT)).await);
        let present = try_join_all(candidates).await?;
        for levels in (0..=names.len()).filter(|levels| present[*levels]) {
            let Some(repository) = tree.repository(&climb(levels)).await? else {
                continue;
            };
            let way = &names[names.len() - levels..];
            rules.above = way.join("/").into();
            // A folder that the caller names is wanted, though git would pass all of it over.
            let may_be_ignored = repository.tracks(&rules.above);
            rules.start_repository(0, Some(repository));
            let mut folder = String::new();
            for (name, levels) in way.iter().zip((1..=levels).rev()) {
                let text = read(tree, &join(&climb(levels), FILE_NAME)).await?;
                rules.push(start_of(&folder), Patterns::new(&text));
                folder = join(&folder, name);
                rules.is_ignored = may_be_ignored && rules.match_files(&folder, true);
            }
            break;
        }
        Ok(rules)
    }

    pub fn is_in_repository(&self) -> bool {
        self.repository.is_some()
    }

    /// The rules for the entries of a folder beneath. `has` says which names the tree has there.
    pub async fn enter(
        mut self,
        source: &dyn Tree,
        folder: &str,
        has: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        // A rule such as `logs/` must not take pieces out of a repository.
        let Some(own) = self.own.as_ref().filter(|_| split(folder).1 != DOT_GIT) else {
            return Ok(Self::default());
        };
        let full = join(&self.above, folder);
        if !folder.is_empty() {
            let is_brought_back = own.patterns.ignore(folder, true, self.case()) == Some(false);
            self.is_ignored = !is_brought_back && self.match_files(&full, true);
            if has(DOT_GIT) {
                self.start_repository(start_of(&full), source.repository(folder).await?);
            }
        }
        if has(FILE_NAME) && !self.is_ignored {
            let text = read(source, &join(folder, FILE_NAME)).await?;
            self.push(start_of(&full), Patterns::new(&text));
        }
        Ok(self)
    }

    pub fn ignores(&self, name: &str, path: &str, is_folder: bool) -> bool {
        let Some(own) = &self.own else {
            return false;
        };
        (own.patterns.ignore(path, is_folder, self.case())).unwrap_or_else(|| {
            name != DOT_GIT
                && self.match_files(&join(&self.above, path), is_folder)
                && !self.tracks(path)
        })
    }

    /// Whether the caller's own lines ignore it.
    pub fn is_listed(&self, path: &str, is_folder: bool) -> bool {
        let verdict = |own: &Gitignore| own.patterns.ignore(path, is_folder, self.case());
        self.own.as_ref().and_then(verdict) == Some(true)
    }

    /// Whether git tracks the path, or anything beneath it.
    pub fn tracks(&self, path: &str) -> bool {
        let repository = self.repository.as_ref();
        repository.is_some_and(|(start, all)| all.tracks(&join(&self.above, path)[*start..]))
    }

    /// No rule from further out holds in a repository.
    fn start_repository(&mut self, start: usize, repository: Option<Repository>) {
        let Some(repository) = repository else {
            return;
        };
        (self.nearest, self.is_ignored) = (None, false);
        for patterns in repository.excludes.iter().rev() {
            self.push(start, patterns.clone());
        }
        self.repository = Some((start, Arc::new(repository)));
    }

    fn push(&mut self, start: usize, patterns: Patterns) {
        self.nearest = Some(Arc::new(RuleFile {
            start,
            patterns,
            outer: self.nearest.take(),
        }));
    }

    fn case(&self) -> Case {
        (self.repository.as_ref()).map_or(Case::Sensitive, |(_, repository)| repository.case)
    }

    /// `full` begins with [`Self::above`].
    fn match_files(&self, full: &str, is_folder: bool) -> bool {
        let mut files =
            std::iter::successors(self.nearest.as_deref(), |file| file.outer.as_deref());
        let verdict = |file: &RuleFile| {
            file.patterns
                .ignore(&full[file.start..], is_folder, self.case())
        };
        self.is_ignored || files.find_map(verdict) == Some(true)
    }
}

/// How much of the path of a folder's entry leads to that folder.
fn start_of(folder: &str) -> usize {
    folder.len() + usize::from(!folder.is_empty())
}

pub(super) async fn read(source: &dyn Tree, path: &str) -> Result<Vec<u8>> {
    let content = source.read_start(path, MAX_FILE_BYTES).await?;
    check(content).map_err(|problem| source.error(path, problem))
}

/// For a file of rules outside the work tree, which may be a link. This blocks.
pub(super) fn read_host_file(path: &Path) -> Result<Patterns> {
    let content = if path.is_file() {
        read_start(path, 0, MAX_FILE_BYTES)?
    } else {
        Vec::new()
    };
    let checked = check(content).map_err(|problem| Error::host_io(path, io::Error::other(problem)));
    checked.map(|content| Patterns::new(&content))
}

/// To go on without a file's rules would send, or delete, what its owner meant to keep out.
fn check(content: Vec<u8>) -> std::result::Result<Vec<u8>, &'static str> {
    if content.len() as u64 > MAX_FILE_BYTES {
        Err("it is over 1 MiB, the limit for a file of rules")
    } else if content.contains(&0) {
        Err("it has NUL bytes, as UTF-16 does. Save it as UTF-8, which git needs too")
    } else if !content.contains(&b'\n') && content.trim_ascii_end().contains(&b'\r') {
        Err("its lines end in CR alone. Save it with LF or CRLF, which git needs too")
    } else {
        Ok(content)
    }
}
