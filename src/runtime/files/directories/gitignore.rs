//! The `gitignore` option.

use std::sync::Arc;

use ignore::gitignore::{self, GitignoreBuilder};

use super::tree::Tree;
use crate::error::{Error, Result};
use crate::provider::join;

pub(super) const FILE_NAME: &str = ".gitignore";
const REPOSITORY: &str = ".git";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The classes of git's patterns, which the crate's lack.
const CLASSES: [(&str, &str); 12] = [
    ("[:alnum:]", "a-zA-Z0-9"),
    ("[:alpha:]", "a-zA-Z"),
    ("[:blank:]", " \t"),
    ("[:cntrl:]", "\x01-\x1f\x7f"),
    ("[:digit:]", "0-9"),
    ("[:graph:]", "\"-~!"),
    ("[:lower:]", "a-z"),
    ("[:print:]", " -~"),
    ("[:punct:]", "\"-.!:-@[-`{-~"),
    ("[:space:]", " \t-\r"),
    ("[:upper:]", "A-Z"),
    ("[:xdigit:]", "0-9a-fA-F"),
];

/// The caller's own lines, which count for more than any file's.
#[derive(Clone)]
pub struct Gitignore {
    pub(super) text: String,
    matcher: Arc<gitignore::Gitignore>,
}

impl Gitignore {
    pub fn new(lines: &[String]) -> Result<Self> {
        let mut builder = builder();
        for (index, text) in lines.iter().enumerate() {
            for line in lines_of(text) {
                builder.add_line(None, &translate(line)).map_err(|_| {
                    Error::invalid(
                        format!("gitignore[{index}]"),
                        "is not a pattern that git would match",
                    )
                })?;
            }
        }
        let matcher = builder.build();
        Ok(Self {
            text: lines.join("\n"),
            matcher: Arc::new(
                matcher.map_err(|_| Error::invalid("gitignore", "is too large to compile"))?,
            ),
        })
    }
}

/// The rules that hold in one folder.
#[derive(Clone)]
pub(super) struct Rules {
    /// `None` where nothing is ignored.
    own: Option<Gitignore>,
    nearest: Option<Arc<RuleFile>>,
}

struct RuleFile {
    /// How much of a path leads to the file's folder.
    prefix_len: usize,
    matcher: gitignore::Gitignore,
    outer: Option<Arc<RuleFile>>,
}

impl Rules {
    pub fn new(own: Option<Gitignore>) -> Self {
        Self { own, nearest: None }
    }

    /// The rules for the entries of a folder beneath. `has` says which names the tree has there.
    pub async fn enter(
        mut self,
        source: &dyn Tree,
        folder: &str,
        has: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        // A rule such as `logs/` must not take pieces out of a repository.
        if self.own.is_none() || folder.rsplit('/').next() == Some(REPOSITORY) {
            return Ok(Self::new(None));
        }
        if has(REPOSITORY) {
            self.nearest = None;
        }
        if has(FILE_NAME) {
            let path = join(folder, FILE_NAME);
            let mut builder = builder();
            for line in lines_of(&read(source, &path).await?) {
                // As in git, a line that is no pattern matches nothing.
                let _ = builder.add_line(None, &translate(line));
            }
            self.nearest = Some(Arc::new(RuleFile {
                prefix_len: path.len() - FILE_NAME.len(),
                matcher: (builder.build())
                    .map_err(|_| source.error(&path, "it is too large to compile"))?,
                outer: self.nearest.take(),
            }));
        }
        Ok(self)
    }

    pub fn ignores(&self, name: &str, path: &str, is_folder: bool) -> bool {
        let Some(own) = &self.own else {
            return false;
        };
        let nearest = self.nearest.as_deref().filter(|_| name != REPOSITORY);
        let files = std::iter::successors(nearest, |file| file.outer.as_deref());
        let verdicts = files.map(|file| file.matcher.matched(&path[file.prefix_len..], is_folder));
        let mut verdicts = std::iter::once(own.matcher.matched(path, is_folder)).chain(verdicts);
        verdicts
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore())
    }
}

/// To go on without a file's rules would send, or delete, what its owner meant to keep out.
pub(super) async fn read(source: &dyn Tree, path: &str) -> Result<String> {
    let content = source.read_start(path, MAX_FILE_BYTES).await?;
    if content.len() as u64 > MAX_FILE_BYTES {
        return Err(source.error(path, "it is over 1 MiB, the limit for a file of rules"));
    }
    if content.contains(&0) {
        return Err(source.error(
            path,
            "it has NUL bytes, as UTF-16 does. Save it as UTF-8, which git needs too",
        ));
    }
    if !content.contains(&b'\n') && content.trim_ascii_end().contains(&b'\r') {
        let problem = "its lines end in CR alone. Save it with LF or CRLF, which git needs too";
        return Err(source.error(path, problem));
    }
    Ok(String::from_utf8_lossy(&content).into_owned())
}

pub(super) fn lines_of(text: &str) -> impl Iterator<Item = &str> {
    text.trim_start_matches('\u{feff}').lines()
}

fn builder() -> GitignoreBuilder {
    let mut builder = GitignoreBuilder::new(".");
    builder.allow_unclosed_class(false);
    builder
}

/// Spells a line so that the crate reads it as git does.
fn translate(line: &str) -> String {
    let (mut spelt, mut rest, mut class_start) = (String::new(), line, None);
    while let Some(character) = rest.chars().next() {
        let class = CLASSES.iter().find(|(name, _)| rest.starts_with(name));
        let mut len = character.len_utf8();
        match (character, class_start, class) {
            (_, Some(_), Some((name, range))) => {
                spelt.push_str(range);
                len = name.len();
            }
            ('\\', None, _) => {
                len += rest[1..].chars().next().map_or(0, char::len_utf8);
                // The crate trims spaces at the end, escaped or not.
                spelt.push_str(if &rest[..len] == "\\ " {
                    "[ ]"
                } else {
                    &rest[..len]
                });
            }
            // The crate has no escapes in a class, where `]` must come first.
            ('\\', Some(start), _) => {
                let escaped = rest[1..].chars().next().unwrap_or(character);
                spelt.insert(if escaped == ']' { start } else { spelt.len() }, escaped);
                len = rest.len().min(len + escaped.len_utf8());
            }
            ('*', None, _) if rest.starts_with("***") => {}
            ('{' | '}', None, _) => spelt.extend(['\\', character]),
            _ => {
                spelt.push(character);
                class_start = match (character, class_start) {
                    ('[', None) => {
                        Some(spelt.len() + usize::from(rest[1..].starts_with(['!', '^'])))
                    }
                    (']', Some(start)) if spelt.len() > start + 1 => None,
                    _ => class_start,
                };
            }
        }
        rest = &rest[len..];
    }
    spelt
}
