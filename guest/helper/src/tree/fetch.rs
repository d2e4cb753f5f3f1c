//! The content of many files and links at once, or their digests.

use std::io::{self, Read};
use std::os::fd::OwnedFd;

use bytes::Bytes;
use guest_protocol::errno_of;
use guest_protocol::tree::{Batch, Content, GUEST_LEVEL, MAX_BATCH_BYTES, SMALL_FILE_BYTES};
use rustix::fs::{OFlags, readlinkat};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use super::{open_beneath, open_file};

/// More than a file takes of a batch beside its content.
const ENTRY_BYTES: usize = 16;

enum Source {
    File(std::fs::File),
    Link(Bytes),
}

fn open(top: &OwnedFd, path: &str) -> io::Result<Source> {
    match open_file(top, path) {
        Err(Errno::LOOP) => {
            let link = open_beneath(top, path, OFlags::PATH | OFlags::NOFOLLOW)?;
            Ok(Source::Link(
                readlinkat(link, "", Vec::new())?.into_bytes().into(),
            ))
        }
        file => Ok(Source::File(file?)),
    }
}

pub fn batch(top: &OwnedFd, paths: &[String], compresses: bool) -> Batch {
    let (mut contents, mut bytes) = (Vec::new(), 0);
    for path in paths {
        let content =
            content_of(top, path).unwrap_or_else(|error| Content::Failed(errno_of(&error)));
        bytes += ENTRY_BYTES;
        if let Content::File(data) | Content::Link(data) = &content {
            bytes += data.len();
        }
        // The files may have grown since they were listed.
        if bytes > MAX_BATCH_BYTES {
            break;
        }
        contents.push(content);
    }
    Batch::of(&contents, compresses.then_some(GUEST_LEVEL))
}

/// It reads to the end, since a file of `/proc` does not know its size.
fn content_of(top: &OwnedFd, path: &str) -> io::Result<Content> {
    Ok(match open(top, path)? {
        Source::Link(target) => Content::Link(target),
        Source::File(file) => {
            let mut data = Vec::with_capacity(16 * 1024);
            match file.take(SMALL_FILE_BYTES + 1).read_to_end(&mut data)? as u64 {
                ..=SMALL_FILE_BYTES => Content::File(Bytes::copy_from_slice(&data)),
                _ => Content::Large,
            }
        }
    })
}

pub fn digests(top: &OwnedFd, paths: &[String]) -> Vec<Option<Bytes>> {
    let mut chunk = vec![0; 128 * 1024];
    let mut digest_of = |path: &String| {
        let file = match open(top, path).ok()? {
            Source::Link(target) => return Some(target),
            Source::File(file) => file,
        };
        // A file that goes on growing differs from any other all the same.
        let size = file.metadata().ok()?.len();
        let (mut file, mut digest) = (file.take(size + 1), Sha256::new());
        loop {
            match file.read(&mut chunk).ok()? {
                0 => return Some(Bytes::copy_from_slice(&digest.finalize())),
                len => digest.update(&chunk[..len]),
            }
        }
    };
    paths.iter().map(&mut digest_of).collect()
}
