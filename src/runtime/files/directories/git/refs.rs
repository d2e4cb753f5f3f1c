//! A git directory's refs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gix::ObjectId;
use gix::hash::Kind;
use gix::refs::file::loose;
use gix::refs::{Target, packed};

use super::layout::Part;
use crate::provider::join;
use crate::runtime::files::directories::host_tree::read_whole;

pub const PACKED: &str = "packed-refs";
pub const HEAD: &str = "HEAD";
/// It changes with any ref of a repository that keeps them in tables, which gix cannot read.
const TABLES: &str = "reftable/tables.list";
const MAX_LOOSE_BYTES: u64 = 4096;
pub const MAX_PACKED_BYTES: u64 = 256 << 20;

/// By name.
pub struct Refs(pub BTreeMap<String, Ref>);

pub struct Ref {
    value: Value,
    pub is_loose: bool,
}

#[derive(PartialEq, Eq)]
enum Value {
    Object(ObjectId),
    Symbolic,
    /// The content of a file that is not understood.
    Opaque(Option<Vec<u8>>),
}

pub fn read_loose(file: &Path) -> Option<Vec<u8>> {
    read_whole(file, MAX_LOOSE_BYTES)
}

fn parse_loose(content: &[u8], hash: Kind) -> Option<Target> {
    let parsed = loose::Reference::try_from_path(HEAD.try_into().ok()?, content, hash);
    parsed.ok().map(|parsed| parsed.target)
}

pub fn is_head(content: &[u8], hash: Kind) -> bool {
    // The second is what a repository with tables has there, and is no valid name.
    content.trim_ascii_end() == b"ref: refs/heads/.invalid"
        || match parse_loose(content, hash) {
            Some(Target::Symbolic(name)) => name.as_bstr().starts_with(b"refs/"),
            target => target.is_some(),
        }
}

impl Ref {
    pub fn id(&self) -> Option<ObjectId> {
        match self.value {
            Value::Object(id) => Some(id),
            Value::Symbolic | Value::Opaque(_) => None,
        }
    }

    pub fn is_symbolic(&self) -> bool {
        self.value == Value::Symbolic
    }

    pub fn is_alike(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Refs {
    pub fn of_git_dir(git_dir: &Path, hash: Kind) -> Self {
        let mut paths = Vec::from([HEAD, PACKED, TABLES, "refs"].map(str::to_owned));
        let mut files = Vec::new();
        while let Some(path) = paths.pop() {
            let place = git_dir.join(&path);
            match std::fs::symlink_metadata(&place) {
                Ok(found) if found.is_dir() => {
                    let entries = std::fs::read_dir(place).into_iter().flatten().flatten();
                    paths.extend(
                        entries.map(|each| join(&path, &each.file_name().to_string_lossy())),
                    );
                }
                Ok(_) => files.push((path, place)),
                Err(_) => {}
            }
        }
        Self::read(files.into_iter(), hash)
    }

    /// Each file comes with its path in the git directory, and the place where it is.
    pub fn read(files: impl Iterator<Item = (String, PathBuf)>, hash: Kind) -> Self {
        let (mut refs, mut loose) = (BTreeMap::new(), Vec::new());
        for (path, place) in files {
            if path == PACKED {
                let content = read_whole(&place, MAX_PACKED_BYTES);
                match content.as_ref().and_then(|text| parse_packed(text, hash)) {
                    Some(packed) => refs = packed,
                    None => loose.push((path, Value::Opaque(content))),
                }
            } else if path == TABLES {
                loose.push((path, Value::Opaque(read_whole(&place, MAX_PACKED_BYTES))));
            } else if path == HEAD
                || (path.starts_with("refs/") && Part::of(&path, false) == Part::Refs)
            {
                let content = read_loose(&place);
                let value = match content.as_ref().and_then(|text| parse_loose(text, hash)) {
                    Some(Target::Object(id)) => Value::Object(id),
                    Some(Target::Symbolic(_)) => Value::Symbolic,
                    None => Value::Opaque(content),
                };
                loose.push((path, value));
            }
        }
        let is_loose = true;
        refs.extend(
            loose
                .into_iter()
                .map(|(name, value)| (name, Ref { value, is_loose })),
        );
        Self(refs)
    }
}

fn parse_packed(content: &[u8], hash: Kind) -> Option<BTreeMap<String, Ref>> {
    let parse = |line: gix::Result<packed::Reference>| {
        let line = line.ok()?;
        let (value, is_loose) = (Value::Object(line.target()), false);
        Some((line.name.as_bstr().to_string(), Ref { value, is_loose }))
    };
    packed::Iter::new(content, hash).ok()?.map(parse).collect()
}
