//! How copies and checkpoints look at the files of a tree, and tell that one has not changed.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use guest_protocol::Owner;
use guest_protocol::tree::{Node, NodeKind, Time, Times, shared_mappings, version};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat, fstatfs, openat2};
use rustix::io::Result;
use rustix::time::{ClockId, clock_gettime};

const TMPFS_MAGIC: u32 = 0x0102_1994;

/// What decides whether a file has a version.
pub struct Clock {
    /// From before the mappings were read. A later mapping moves the file's time at its first write.
    now: Time,
    mapped: BTreeSet<Vec<u8>>,
}

/// It follows no link, and does not leave the folder.
pub fn open_beneath(top: impl AsFd, path: impl AsRef<Path>, flags: OFlags) -> Result<OwnedFd> {
    let path = Some(path.as_ref())
        .filter(|path| *path != Path::new(""))
        .unwrap_or(Path::new("."));
    let only_beneath = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    openat2(
        top,
        path,
        flags | OFlags::CLOEXEC,
        Mode::empty(),
        only_beneath,
    )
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

impl Clock {
    pub fn read() -> Self {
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
        Self { now, mapped }
    }

    /// What [`node_of`] needs to give a file of this name a version, unless it can have none.
    pub fn now_for(&self, name: &[u8]) -> Option<Time> {
        (!self.mapped.contains(name)).then_some(self.now)
    }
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
