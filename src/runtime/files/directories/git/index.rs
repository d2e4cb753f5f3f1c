//! git's index, which may have come from a guest.

use std::path::Path;

use gix::hash::Kind;
use gix::index::entry::Flags;
use gix::index::{State, decode, write};
use sha2::{Digest, Sha256};

use super::layout::check_name;
use crate::provider::MAX_PATH_BYTES;
use crate::runtime::files::directories::host_tree::read_start;

/// About two million files.
pub const MAX_BYTES: u64 = 256 << 20;
const SIGNATURE: &[u8; 4] = b"DIRC";
const HEADER_BYTES: usize = 12;
/// An entry's times, ids, mode and size.
const STAT_BYTES: usize = 40;

pub struct Index {
    pub state: State,
    /// The file that holds the rest of a split index.
    pub shared: Option<String>,
}

pub fn is_named(path: &Path) -> bool {
    path.ends_with("index")
}

/// For an index whose repository's kind of hash is not known. Read with the wrong one, it has NULs in its paths.
pub fn parse_either(content: &[u8]) -> Option<Index> {
    [Kind::Sha1, Kind::Sha256]
        .into_iter()
        .find_map(|hash| parse(content, hash))
}

/// Reads the entries alone. Extensions are caches, and one of them can show git further entries.
pub fn parse(content: &[u8], hash: Kind) -> Option<Index> {
    let (entries, rest) = content.split_at_checked(end_of_entries(content, hash)?)?;
    let bare = [entries, hash.null().as_slice()].concat();
    let options = decode::Options {
        thread_limit: Some(1),
        ..decode::Options::default()
    };
    let (state, _) = State::from_bytes(&bare, std::time::UNIX_EPOCH.into(), hash, options).ok()?;
    if state.path_backing().contains(&0) {
        return None;
    }
    let link = find_extension(rest, b"link").and_then(|link| link.get(..hash.len_in_bytes()));
    let shared = link.map(|id| format!("sharedindex.{}", hex::encode(id)));
    Some(Index { state, shared })
}

/// It also bounds the paths, which version 4 can make far longer than the file.
fn end_of_entries(content: &[u8], hash: Kind) -> Option<usize> {
    const HAS_MORE_FLAGS: u8 = 0x40;
    let (version, count) = (number(content.get(4..)?)?, number(content.get(8..)?)?);
    let (mut at, mut path_len, mut path_bytes) = (HEADER_BYTES, 0_usize, 0);
    for _ in 0..count {
        let flags_at = at + STAT_BYTES + hash.len_in_bytes();
        let has_more_flags = content.get(flags_at)? & HAS_MORE_FLAGS != 0;
        let mut name = content.get(flags_at + if has_more_flags { 4 } else { 2 }..)?;
        let kept = if version == 4 {
            let (dropped, _) = gix::utils::decode::leb64_from_read(&mut name).ok()?;
            path_len.checked_sub(dropped.try_into().ok()?)?
        } else {
            0
        };
        let added = name.iter().position(|byte| *byte == 0)?;
        let end = content.len() - name.len() + added + 1;
        at = if version == 4 {
            end
        } else {
            at + (end - at).next_multiple_of(8)
        };
        path_len = kept + added;
        path_bytes += path_len as u64;
        if path_len > MAX_PATH_BYTES || path_bytes > MAX_BYTES {
            return None;
        }
    }
    Some(at)
}

fn find_extension<'a>(mut extensions: &'a [u8], signature: &[u8]) -> Option<&'a [u8]> {
    loop {
        let len = number(extensions.get(4..)?)? as usize;
        let (data, rest) = extensions.get(8..)?.split_at_checked(len)?;
        if extensions.starts_with(signature) {
            return Some(data);
        }
        extensions = rest;
    }
}

fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_be_bytes)
}

/// `None` for a file that only has the name, which may be a large one.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    let start = read_start(path, 0, SIGNATURE.len() as u64).ok()?;
    let fits = std::fs::metadata(path).ok()?.len() <= MAX_BYTES;
    (fits && start.starts_with(SIGNATURE)).then(|| std::fs::read(path).ok())?
}

/// Stays the same for as long as what is staged does.
pub fn digest(path: &Path) -> Option<String> {
    let Index { state, shared } = parse_either(&read(path)?)?;
    let mut digest = Sha256::new_with_prefix(shared.unwrap_or_default());
    for entry in state.entries() {
        let meant =
            Flags::STAGE_MASK | Flags::ASSUME_VALID | Flags::INTENT_TO_ADD | Flags::SKIP_WORKTREE;
        let (mode, flags) = (entry.mode.bits(), (entry.flags & meant).bits());
        digest.update(format!("\0{mode} {flags} {} ", entry.id));
        digest.update(entry.path(&state));
    }
    Some(hex::encode(digest.finalize()))
}

/// The same entries in a file that we wrote. `None` if a checkout could write one of them into
/// `.git` or out of the work tree, since git trusts the paths of its index.
pub fn rewrite(content: &[u8], hash: Kind) -> Option<Vec<u8>> {
    let Index { state, shared } = parse(content, hash)?;
    let is_safe = |entry: &gix::index::Entry| {
        let path: &[u8] = entry.path(&state);
        let path = (path.strip_suffix(b"/").filter(|_| entry.mode.is_sparse())).unwrap_or(path);
        (path.split(|byte| *byte == b'/')).all(|name| check_name(name).is_ok())
    };
    if shared.is_some() || !state.entries().iter().all(is_safe) {
        return None;
    }
    let mut rewritten = Vec::new();
    let file = gix::index::File::from_state(state, "");
    (file.write_to(&mut rewritten, write::Options::default())).ok()?;
    Some(rewritten)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each entry of version 4 keeps all of the last one's path, and adds this to it.
    fn growing_index(count: u32, added: &[u8]) -> Vec<u8> {
        let mut entry = vec![0; STAT_BYTES + 20 + 2 + 1];
        entry[24..28].copy_from_slice(&0o100_644_u32.to_be_bytes());
        entry.extend(added.iter().chain(&[0]));
        let header = [*SIGNATURE, 4_u32.to_be_bytes(), count.to_be_bytes()].concat();
        [header, entry.repeat(count as usize), vec![0; 20]].concat()
    }

    #[test]
    fn paths_that_grow_without_end_are_refused() {
        let index = parse(&growing_index(3, b"ab"), Kind::Sha1).unwrap().state;
        assert_eq!(index.entries()[2].path(&index), "ababab");
        assert!(parse(&growing_index(100_000, &[b'a'; 100]), Kind::Sha1).is_none());
    }

    proptest! {
        #[test]
        fn a_damaged_index_is_refused_or_rewritten_as_a_sound_one(
            damage in proptest::collection::vec((0..200_usize, any::<u8>()), 0..6),
        ) {
            let mut content = growing_index(3, b"ab");
            for (at, byte) in damage {
                content[at] = byte;
            }
            if let Some(rewritten) = rewrite(&content, Kind::Sha1) {
                prop_assert_eq!(rewrite(&rewritten, Kind::Sha1), Some(rewritten));
            }
        }
    }
}
