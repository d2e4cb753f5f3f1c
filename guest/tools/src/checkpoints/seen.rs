//! The hashes that files had at the last checkpoint, by their versions. It saves reading them again.
//! Every hash in it is that of a stored object.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::{fs, io};

use guest_protocol::checkpoint::Hash;

use super::objects::hash;

const KEY_BYTES: usize = 8;
/// A key and a hash.
type Pair = [u8; KEY_BYTES + 32];

#[derive(Default, PartialEq, Eq)]
pub struct Seen(Vec<Pair>);

/// Another build may give another key, which costs one reading of the file.
pub fn key_of(value: impl std::hash::Hash) -> [u8; KEY_BYTES] {
    (BuildHasherDefault::<DefaultHasher>::default().hash_one(value)).to_be_bytes()
}

fn number_of(pair: &[u8]) -> u64 {
    pair.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

impl Seen {
    /// The file is never synced, so one that does not match its own hash counts as empty.
    pub fn load(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap_or_default();
        let whole = bytes
            .split_last_chunk()
            .filter(|(pairs, sum)| hash(pairs) == **sum);
        Self(whole.map_or(Vec::new(), |(pairs, _)| pairs.as_chunks().0.to_vec()))
    }

    pub fn save(&self, draft: &Path, path: &Path) -> io::Result<()> {
        let pairs = self.0.as_flattened();
        fs::write(draft, [pairs, &hash(pairs)].concat())?;
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::rename(draft, path)
    }

    pub fn get(&self, key: [u8; KEY_BYTES]) -> Option<Hash> {
        let found = self
            .0
            .binary_search_by_key(&number_of(&key), |pair| number_of(pair));
        self.0[found.ok()?].last_chunk().copied()
    }

    /// [`sort`](Self::sort) must follow.
    pub fn add(&mut self, key: [u8; KEY_BYTES], hash: &Hash) {
        let mut pair = [0; size_of::<Pair>()];
        pair[..KEY_BYTES].copy_from_slice(&key);
        pair[KEY_BYTES..].copy_from_slice(hash);
        self.0.push(pair);
    }

    pub fn sort(&mut self) {
        self.0.sort_unstable_by_key(|pair| number_of(pair));
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Hash) -> bool) {
        self.0
            .retain(|pair| pair.last_chunk().is_some_and(&is_kept));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
