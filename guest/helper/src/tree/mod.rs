//! The guest's side of the copy of a folder. Each call runs on a thread of its own.
//!
//! It acts as root in a tree that a user may control. So the top is held open, and nothing is reached
//! from it through a link.

mod atomic;
mod fetch;
mod survey;
mod temporary;
mod upload;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use guest_nodes::{node_of, open_beneath};
use guest_protocol::Reply;
use guest_protocol::channel::Stream;
use guest_protocol::fs::Opened;
use guest_protocol::tree::{Call, Identity, Node, Page};
use rustix::fs::{AtFlags, OFlags, StatxFlags, fstat, statx};
use rustix::io::{Errno, Result};

use crate::fs::{find_folder, send_file};
use crate::{OrFailure, failure, reply};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub fn run(top: &str, call: Call, stream: Stream) {
    let sender = &stream.sender;
    let top_folder = || find_folder(top, None);
    match call {
        Call::Top => reply(sender, &describe(top)),
        Call::Survey(request) => {
            match top_folder().and_then(|top| survey::run(&top, &request, sender)) {
                Ok(()) => sender.end(),
                Err(cause) => reply::<Page>(sender, &Err(cause)),
            }
        }
        Call::Digests(paths) => {
            reply(
                sender,
                &top_folder().map(|top| fetch::digests(&top, &paths)),
            );
        }
        Call::Fetch { paths, compresses } => {
            reply(
                sender,
                &top_folder().map(|top| fetch::batch(&top, &paths, compresses)),
            );
        }
        Call::Read(path) => {
            match top_folder().and_then(|top| open_file(&top, &path).or_failure()) {
                Ok(file) => send_file(file, sender),
                Err(cause) => reply::<Opened>(sender, &Err(cause)),
            }
        }
        Call::Upload(request) => upload::run(top, &request, stream),
    }
}

fn describe(top: &str) -> Reply<Option<(Node, Identity)>> {
    let folder = match find_folder(top, None) {
        Err(cause) if cause == failure(Errno::NOENT) => return Ok(None),
        found => found?,
    };
    let node = node_of(&fstat(&folder).or_failure()?, None);
    Ok(Some((node, identity_of(&folder).or_failure()?)))
}

fn identity_of(folder: &OwnedFd) -> Result<Identity> {
    let found = statx(
        folder,
        "",
        AtFlags::EMPTY_PATH,
        StatxFlags::INO | StatxFlags::BTIME,
    )?;
    Ok((
        found.stx_ino,
        (found.stx_btime.tv_sec, found.stx_btime.tv_nsec),
    ))
}

/// It was listed as a regular file, and may have been swapped since.
fn open_file(top: impl AsFd, path: &str) -> Result<File> {
    let file = File::from(open_beneath(top, path, OFlags::NONBLOCK | OFlags::NOCTTY)?);
    match file.metadata() {
        Ok(found) if found.is_file() => Ok(file),
        Ok(found) if found.is_dir() => Err(Errno::ISDIR),
        _ => Err(Errno::NXIO),
    }
}

/// A path's folder, and its last name.
fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}
