//! A folder as an object: its entries in the order of their names.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use guest_protocol::checkpoint::Content;
use guest_protocol::tree::{NodeKind, is_temporary};

/// The kind, the mode, the size and the hash.
const HEAD_BYTES: usize = 1 + 2 + 8 + 32;
const MAX_NAME_BYTES: usize = 255;

#[derive(Clone)]
pub struct Entry {
    pub name: Vec<u8>,
    pub content: Content,
}

pub fn is_folder(content: &Content) -> bool {
    content.kind == NodeKind::Folder
}

pub fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && name.len() <= MAX_NAME_BYTES
        && !name.iter().any(|byte| matches!(byte, b'/' | 0))
        && !is_temporary(name)
}

pub fn beneath(path: &Path, name: &[u8]) -> PathBuf {
    path.join(OsStr::from_bytes(name))
}

/// Entries must be added in order.
pub fn add(tree: &mut Vec<u8>, name: &[u8], content: &Content) {
    tree.push(match content.kind {
        NodeKind::Folder => b'd',
        NodeKind::Link => b'l',
        NodeKind::File | NodeKind::Special => b'f',
    });
    tree.extend_from_slice(&content.mode.to_be_bytes()[2..]);
    tree.extend_from_slice(&content.size.to_be_bytes());
    tree.extend_from_slice(&content.hash);
    tree.extend_from_slice(name);
    tree.push(0);
}

/// A tree may have come from another sandbox, so a name that could lead out of its folder is refused.
pub fn parse(mut tree: &[u8]) -> Option<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    while !tree.is_empty() {
        let (head, rest) = tree.split_first_chunk::<HEAD_BYTES>()?;
        let (name, rest) = rest.split_at(rest.iter().position(|byte| *byte == 0)?);
        let content = Content {
            kind: match head[0] {
                b'd' => NodeKind::Folder,
                b'l' => NodeKind::Link,
                b'f' => NodeKind::File,
                _ => return None,
            },
            mode: u32::from(u16::from_be_bytes(*head[1..].first_chunk()?)) & 0o7777,
            size: u64::from_be_bytes(*head[3..].first_chunk()?),
            hash: *head.last_chunk()?,
        };
        if !is_name(name) || entries.last().is_some_and(|last| *last.name >= *name) {
            return None;
        }
        let name = name.to_vec();
        entries.push(Entry { name, content });
        tree = &rest[1..];
    }
    Some(entries)
}

pub type Difference<'a> = (&'a [u8], Option<Content>, Option<Content>);

/// The names at which two folders differ, with what each has there. Where only one has a folder, the
/// name comes twice: as gone, and then as new.
pub fn differences<'a>(mut old: &'a [Entry], mut new: &'a [Entry]) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    loop {
        let order = match (old.first(), new.first()) {
            (None, None) => return found,
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some(old), Some(new)) => match old.name.cmp(&new.name) {
                Ordering::Equal if is_folder(&old.content) != is_folder(&new.content) => {
                    Ordering::Less
                }
                order => order,
            },
        };
        let before = order.is_le().then(|| old.split_off_first()).flatten();
        let after = order.is_ge().then(|| new.split_off_first()).flatten();
        let contents = (before.map(|it| it.content), after.map(|it| it.content));
        if let Some(entry) = before.or(after).filter(|_| contents.0 != contents.1) {
            found.push((&entry.name[..], contents.0, contents.1));
        }
    }
}
