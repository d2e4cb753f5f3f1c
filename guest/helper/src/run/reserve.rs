//! Room that is set aside in the state folder. A model that has filled the disk can then still run
//! the command that empties it.

use std::io;

use guest_records::Folder;
use rustix::fs::{FallocateFlags, OFlags, fallocate, fstatvfs};

use crate::records::disk::Dir;

const NAME: &str = ".reserve";
/// A record's files take a block each, and the rest is for its log.
const BYTES: u64 = 1 << 20;

/// Gives the room up if the disk is nearly full, and takes it if there is plenty.
pub fn adjust(state: &Dir) -> io::Result<()> {
    let disk = fstatvfs(state)?;
    let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
    match state.has(NAME)? {
        true if free_bytes < BYTES => state.remove(NAME),
        false if free_bytes > 4 * BYTES => {
            let file = state.file(NAME, OFlags::WRONLY | OFlags::CREATE)?;
            Ok(fallocate(file, FallocateFlags::empty(), 0, BYTES)?)
        }
        _ => Ok(()),
    }
}
