//! What git would ignore in a tree. Outside a repository, its `.gitignore` files count all the same.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use guest_protocol::checkpoint::Content;
use guest_protocol::git_index;
use guest_protocol::tools::Outcome;
use guest_protocol::tree::NodeKind;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::tree::{Entry, beneath, is_folder};

pub const DOT_GIT: &[u8] = b".git";
const FILE_NAME: &str = ".gitignore";
/// Of SHA-1 and of SHA-256. Read with the wrong one, an index has no end or has paths out of order.
const HASH_BYTES: [usize; 2] = [20, 32];

/// One of the two trees. Its paths lead from its top.
pub trait Side {
    fn top(&self) -> &Path;
    fn entries(&self, folder: Option<Content>) -> Outcome<Vec<Entry>>;
    fn read(&self, path: &Path, content: Content) -> Outcome<Vec<u8>>;
}

/// The rules that hold in one folder. Their paths are absolute.
#[derive(Clone, Default)]
pub struct Rules {
    /// The nearest comes last.
    files: Vec<Rc<Gitignore>>,
    repository: Option<Rc<Repository>>,
    /// The folder is ignored, and is entered for what is tracked in it.
    is_ignored: bool,
}

struct Repository {
    top: PathBuf,
    index: Vec<u8>,
    /// Sorted. Only a path that a rule matches needs it.
    tracked: OnceCell<Vec<Vec<u8>>>,
}

impl Rules {
    /// What the repository around the top folder brings to it, if there is one.
    pub fn around(top: &Path) -> Self {
        let mut rules = Self::default();
        let above = Vec::from_iter(top.ancestors().skip(1));
        let Some(outermost) = above
            .iter()
            .position(|folder| beneath(folder, DOT_GIT).exists())
        else {
            return rules;
        };
        rules.start_live_repository(above[outermost]);
        // A folder in which the repository tracks nothing, such as one for scratch work, is no part of it.
        if !rules.tracks(top) {
            return Self::default();
        }
        for folder in above[..=outermost].iter().rev() {
            rules.push(
                folder,
                &fs::read(folder.join(FILE_NAME)).unwrap_or_default(),
            );
        }
        rules
    }

    /// The rules for the entries of a folder beneath.
    pub fn enter(&self, side: &impl Side, path: &Path, entries: &[Entry]) -> Outcome<Self> {
        let (mut rules, whole) = (self.clone(), side.top().join(path));
        rules.is_ignored = path != Path::new("") && self.matches(&whole, true);
        let read = |names: &[&str]| read_within(side, path, entries, names);
        match entries.iter().find(|entry| entry.name == DOT_GIT) {
            Some(entry) if is_folder(&entry.content) => {
                rules.start_repository(
                    &whole,
                    read(&[".git", "index"])?,
                    &read(&[".git", "info", "exclude"])?,
                );
            }
            Some(_) => rules.start_live_repository(&whole),
            None => {}
        }
        rules.push(&whole, &read(&[FILE_NAME])?);
        Ok(rules)
    }

    pub fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        self.matches(path, is_folder) && !self.tracks(path)
    }

    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self
            .files
            .iter()
            .rev()
            .map(|file| file.matched(path, is_folder));
        self.is_ignored
            || verdicts
                .find(|it| !it.is_none())
                .is_some_and(|it| it.is_ignore())
    }

    /// Whether git tracks the path, or anything beneath it.
    fn tracks(&self, path: &Path) -> bool {
        self.repository.as_ref().is_some_and(|repository| {
            let tracked = repository
                .tracked
                .get_or_init(|| paths_in(&repository.index));
            let path = path
                .strip_prefix(&repository.top)
                .unwrap_or(path)
                .as_os_str()
                .as_bytes();
            let folder = [path, b"/"].concat();
            let next = tracked.get(tracked.partition_point(|each| *each < folder));
            tracked.binary_search_by(|each| each[..].cmp(path)).is_ok()
                || next.is_some_and(|each| each.starts_with(&folder))
        })
    }

    /// For a git directory that no checkpoint holds, since it is above the folder or elsewhere.
    fn start_live_repository(&mut self, top: &Path) {
        let follow = |from: &Path, pointer: &Path, prefix: &[u8]| {
            let text = fs::read(pointer).ok()?;
            Some(from.join(OsStr::from_bytes(text.strip_prefix(prefix)?.trim_ascii())))
        };
        let dot_git = beneath(top, DOT_GIT);
        let git_dir = follow(top, &dot_git, b"gitdir:").unwrap_or(dot_git);
        let common = follow(&git_dir, &git_dir.join("commondir"), b"").unwrap_or(git_dir.clone());
        let [index, exclude] = [git_dir.join("index"), common.join("info/exclude")]
            .map(|path| fs::read(path).unwrap_or_default());
        self.start_repository(top, index, &exclude);
    }

    /// No rule from further out holds in a repository.
    fn start_repository(&mut self, top: &Path, index: Vec<u8>, exclude: &[u8]) {
        *self = Self::default();
        let global =
            ignore::gitignore::gitconfig_excludes_path().and_then(|path| fs::read(path).ok());
        self.push(top, &global.unwrap_or_default());
        self.push(top, exclude);
        self.repository = Some(Rc::new(Repository {
            top: top.to_owned(),
            index,
            tracked: OnceCell::new(),
        }));
    }

    /// As git does, it passes over a line that it cannot read, and takes braces as they stand.
    fn push(&mut self, folder: &Path, text: &[u8]) {
        if text.is_empty() {
            return;
        }
        let mut builder = GitignoreBuilder::new(folder);
        for line in String::from_utf8_lossy(text)
            .trim_start_matches('\u{feff}')
            .lines()
        {
            let _ = builder.add_line(
                None,
                &line
                    .replace("\\{", "{")
                    .replace("\\}", "}")
                    .replace('{', "\\{")
                    .replace('}', "\\}"),
            );
        }
        self.files.extend(builder.build().map(Rc::new));
    }
}

/// Empty unless the names lead to a regular file.
fn read_within(
    side: &impl Side,
    path: &Path,
    entries: &[Entry],
    names: &[&str],
) -> Outcome<Vec<u8>> {
    let found = entries
        .iter()
        .find(|entry| entry.name == names[0].as_bytes());
    let path = path.join(names[0]);
    match (found.map(|entry| entry.content), &names[1..]) {
        (Some(content), []) if content.kind == NodeKind::File => side.read(&path, content),
        (Some(content), rest @ [_, ..]) if is_folder(&content) => {
            read_within(side, &path, &side.entries(Some(content))?, rest)
        }
        _ => Ok(Vec::new()),
    }
}

fn paths_in(index: &[u8]) -> Vec<Vec<u8>> {
    let read = |hash_bytes| {
        let mut paths = Vec::new();
        git_index::walk(index, hash_bytes, |path| paths.push(path.to_vec()))?;
        (paths.is_sorted() && paths.first().is_none_or(|first| !first.is_empty())).then_some(paths)
    };
    HASH_BYTES.into_iter().find_map(read).unwrap_or_default()
}
