//! Lists a folder, or a whole tree, at the host's pace.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use guest_protocol::channel::Sender;
use guest_protocol::tree::{
    Node, NodeKind, Page, Survey, Time, Times, is_temporary, shared_mappings, version,
};
use guest_protocol::{Owner, Reply, errno_of};
use rustix::fs::{AtFlags, Dir, FileType, Stat, fstat, fstatfs, statat};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use super::{FOLDER, open_beneath, temporary};
use crate::fs::wait;
use crate::{OrFailure, failure};

const PAGE_ENTRIES: usize = 512;
/// The host refuses a deeper tree, and does not need it listed to find that out.
const MAX_DEPTH: usize = 128;
const TMPFS_MAGIC: u32 = 0x0102_1994;

/// What decides whether a file has a version.
struct Clock {
    /// From before the mappings were read. A later mapping moves the file's time at its first write.
    now: Time,
    mapped: BTreeSet<Vec<u8>>,
}

pub fn run(top: &OwnedFd, survey: &Survey, sender: &Sender) -> Reply<()> {
    let first = open_beneath(top, &survey.folder, FOLDER).or_failure()?;
    let device = fstat(&first).or_failure()?.st_dev;
    let clock = (survey.wants_versions && has_versions(&first)).then(read_clock);
    let mut waiting = list(first, &survey.folder, survey, clock.as_ref(), sender)?;
    while let Some(path) = waiting.pop() {
        // The host asks by itself for a folder that is left out here, and so learns what is wrong with it.
        if let Ok(folder) = open_beneath(top, &path, FOLDER)
            && fstat(&folder).is_ok_and(|stat| stat.st_dev == device)
        {
            waiting.extend(list(folder, &path, survey, clock.as_ref(), sender)?);
        }
    }
    Ok(())
}

/// Gives the folders beneath that are to be listed too.
fn list(
    folder: OwnedFd,
    path: &str,
    survey: &Survey,
    clock: Option<&Clock>,
    sender: &Sender,
) -> Reply<Vec<String>> {
    let send = |entries, is_last| {
        wait(sender.room()).map_err(|_| failure(Errno::CANCELED))?;
        let folder = path.to_owned();
        sender.send(&Reply::Ok(Page {
            folder,
            entries,
            is_last,
        }));
        Reply::Ok(())
    };
    let (mut entries, mut beneath) = (Vec::new(), Vec::new());
    for entry in Dir::read_from(&folder).or_failure()? {
        let entry = entry.or_failure()?;
        let name = entry.file_name().to_bytes();
        if is_temporary(name) && survey.tidies {
            temporary::remove_if_abandoned(&folder, name);
        }
        if matches!(name, b"." | b"..") || is_temporary(name) {
            continue;
        }
        let now = clock
            .filter(|clock| !clock.mapped.contains(name))
            .map(|clock| clock.now);
        let node = statat(&folder, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW);
        let node = node.map(|stat| node_of(&stat, now));
        if let (Ok(NodeKind::Folder), Some(pruned), Ok(name)) = (
            node.map(|node| node.kind),
            &survey.pruned,
            str::from_utf8(name),
        ) {
            let inner = if path.is_empty() {
                name.to_owned()
            } else {
                format!("{path}/{name}")
            };
            let is_pruned =
                pruned.names.iter().any(|it| it == name) || pruned.paths.contains(&inner);
            beneath.extend((!is_pruned && inner.split('/').count() <= MAX_DEPTH).then_some(inner));
        }
        entries.push((
            Bytes::copy_from_slice(name),
            node.map_err(|error| errno_of(&error.into())),
        ));
        if entries.len() == PAGE_ENTRIES {
            send(std::mem::take(&mut entries), false)?;
        }
    }
    send(entries, true).map(|()| beneath)
}

/// In memory, a write through a mapping need never move a file's times.
pub fn has_versions(folder: &OwnedFd) -> bool {
    fstatfs(folder).is_ok_and(|mount| u32::try_from(mount.f_type) != Ok(TMPFS_MAGIC))
}

/// By the clock that stamps files.
pub fn now() -> Time {
    let time = clock_gettime(ClockId::RealtimeCoarse);
    time_of(time.tv_sec, time.tv_nsec)
}

fn read_clock() -> Clock {
    let (now, mut mapped) = (now(), BTreeSet::new());
    for process in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        if process
            .file_name()
            .as_encoded_bytes()
            .iter()
            .all(u8::is_ascii_digit)
        {
            let maps = std::fs::read(process.path().join("maps")).unwrap_or_default();
            mapped.extend(shared_mappings(&maps).map(Vec::from));
        }
    }
    Clock { now, mapped }
}

pub fn changed(stat: &Stat) -> Time {
    time_of(stat.st_ctime, stat.st_ctime_nsec)
}

fn time_of(seconds: i64, nanoseconds: impl TryInto<u32>) -> Time {
    (seconds, nanoseconds.try_into().unwrap_or(0))
}

/// It has a version only with the time `now`.
pub fn node_of(stat: &Stat, now: Option<Time>) -> Node {
    let size = stat.st_size.unsigned_abs();
    Node {
        kind: match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => NodeKind::File,
            FileType::Directory => NodeKind::Folder,
            FileType::Symlink => NodeKind::Link,
            _ => NodeKind::Special,
        },
        mode: stat.st_mode & 0o7777,
        size,
        times: Times {
            accessed: time_of(stat.st_atime, stat.st_atime_nsec),
            modified: time_of(stat.st_mtime, stat.st_mtime_nsec),
        },
        owner: Owner {
            uid: stat.st_uid,
            gid: stat.st_gid,
        },
        version: now.and_then(|now| version(stat.st_ino, size, changed(stat), now)),
    }
}
