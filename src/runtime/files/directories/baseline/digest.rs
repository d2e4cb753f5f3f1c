//! A number that tells whether one of the host's files has changed.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;
use std::time::UNIX_EPOCH;

use sha2::{Digest, Sha256};

use crate::runtime::files::directories::git::index;
use crate::runtime::files::directories::host_tree::{digest_of, is_executable};

/// A larger file goes by its size and its time of modification, so that no copy reads it twice.
const MAX_HASHED_BYTES: u64 = 8 << 20;

/// For a file or a link. It stays the same when that is renamed.
pub fn short_digest(path: &Path) -> io::Result<u64> {
    let found = fs::symlink_metadata(path)?;
    let description = match found.len() {
        len if len > MAX_HASHED_BYTES && !index::is_named(path) => {
            let modified = found.modified()?.duration_since(UNIX_EPOCH);
            format!("large {len} {modified:?} {}", is_executable(&found))
        }
        _ => describe(path, &found)?,
    };
    Ok(shorten(&description))
}

/// The same for a small file that is not executable.
pub fn short_digest_of(content: &[u8]) -> u64 {
    shorten(&describe_file(&hex::encode(Sha256::digest(content)), false))
}

fn shorten(description: &str) -> u64 {
    u64::from_le_bytes(Sha256::digest(description).as_chunks().0[0])
}

fn describe_file(digest: &str, is_executable: bool) -> String {
    format!("file {digest} {is_executable}")
}

/// Whether nothing is lost when one file or link takes the other's place.
pub fn are_alike(one: &Path, other: &Path) -> bool {
    let (Ok(first), Ok(second)) = (fs::symlink_metadata(one), fs::symlink_metadata(other)) else {
        return false;
    };
    (first.len() == second.len() || index::is_named(one))
        && matches!((describe(one, &first), describe(other, &second)), (Ok(a), Ok(b)) if a == b)
}

fn describe(path: &Path, found: &Metadata) -> io::Result<String> {
    if found.is_symlink() {
        return Ok(format!("link {}", fs::read_link(path)?.display()));
    }
    if !found.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // `git status` rewrites an index without changing what is staged.
    if let Some(staged) = index::is_named(path).then(|| index::digest(path)).flatten() {
        return Ok(format!("index {staged}"));
    }
    Ok(describe_file(&digest_of(path)?, is_executable(found)))
}
