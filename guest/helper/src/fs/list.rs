//! Lists a folder as Node's `readdir` does, sorted by bytes.

use std::ffi::OsString;
use std::fs::FileType;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use bytes::Bytes;
use guest_protocol::Reply;
use guest_protocol::fs::{Entry, MAX_LISTING_BYTES};
use rustix::io::Errno;

use crate::failure;

/// What an entry takes in a reply, besides its path.
const ENTRY_BYTES: usize = 8;

struct Listing<'a> {
    top: &'a Path,
    is_recursive: bool,
    enters_links: bool,
    entries: Vec<Entry>,
    bytes: usize,
}

pub fn list(path: &str, is_recursive: bool, enters_links: bool) -> Reply<Vec<Entry>> {
    let mut listing = Listing {
        top: Path::new(path),
        is_recursive,
        enters_links,
        entries: Vec::new(),
        bytes: 0,
    };
    listing.add(listing.top, Path::new(""))?;
    Ok(listing.entries)
}

impl Listing<'_> {
    /// The limit on a path's length bounds the depth.
    fn add(&mut self, folder: &Path, prefix: &Path) -> Reply<()> {
        let mut found = Vec::<(OsString, Option<FileType>)>::new();
        for entry in std::fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            self.bytes += prefix.as_os_str().len() + name.len() + ENTRY_BYTES;
            if self.bytes > MAX_LISTING_BYTES {
                return Err(failure(Errno::TOOBIG));
            }
            found.push((name, entry.file_type().ok()));
        }
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (name, kind) in found {
            let path = prefix.join(name);
            self.entries.push(Entry {
                path: Bytes::copy_from_slice(path.as_os_str().as_bytes()),
                kind: kind.map_or(0, type_bits),
            });
            if !self.is_recursive {
                continue;
            }
            let whole = self.top.join(&path);
            let is_folder = |kind: FileType| {
                kind.is_dir() || (kind.is_symlink() && self.enters_links && whole.is_dir())
            };
            if kind.is_some_and(is_folder) {
                self.add(&whole, &path)?;
            }
        }
        Ok(())
    }
}

fn type_bits(kind: FileType) -> u32 {
    let kinds = [
        (kind.is_file(), libc::S_IFREG),
        (kind.is_dir(), libc::S_IFDIR),
        (kind.is_symlink(), libc::S_IFLNK),
        (kind.is_fifo(), libc::S_IFIFO),
        (kind.is_socket(), libc::S_IFSOCK),
        (kind.is_char_device(), libc::S_IFCHR),
        (kind.is_block_device(), libc::S_IFBLK),
    ];
    let found = kinds.into_iter().find(|(is_it, _)| *is_it);
    found.map_or(0, |(_, bits)| bits)
}
