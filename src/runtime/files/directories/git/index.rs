//! git's index, which may have come from a guest.

use std::path::Path;

use gix::hash::Kind;
use gix::index::entry::Flags;
use gix::index::{State, decode, write};
pub use guest_protocol::git_index::MAX_BYTES;
use guest_protocol::git_index::{self, number};
use sha2::{Digest, Sha256};

use super::layout::check_name;
use crate::runtime::files::directories::host_tree::read_start;

const SIGNATURE: &[u8; 4] = b"DIRC";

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
    let (entries, rest) =
        content.split_at_checked(git_index::walk(content, hash.len_in_bytes(), |_| {})?)?;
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
        let mut entry = vec![0; git_index::STAT_BYTES + 20 + 2 + 1];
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
