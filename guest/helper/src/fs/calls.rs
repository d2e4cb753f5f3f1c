//! The file calls that take more than one system call to do what Node's do.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use bytes::Bytes;
use guest_protocol::Reply;
use guest_protocol::fs::{Actor, Stat};
use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, StatxFlags, StatxTimestamp, Timespec, Timestamps,
    fchmod, lstat, makedev, mkdir, openat, statx, unlinkat, utimensat,
};
use rustix::io::Errno;

use super::permissions;
use super::place::{Place, Search, kind_of};
use super::read::open_to_read;
use crate::{OrFailure, failure};

/// A tree that is deeper has no path, and would overflow the thread's stack.
const MAX_DEPTH: usize = 2048;

pub fn stat(path: &str, follows_link: bool) -> Reply<Stat> {
    let mut flags = AtFlags::empty();
    flags.set(AtFlags::SYMLINK_NOFOLLOW, !follows_link);
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
    let found = statx(CWD, path, flags, wanted).or_failure()?;
    let times = [
        found.stx_atime,
        found.stx_mtime,
        found.stx_ctime,
        found.stx_btime,
    ];
    Ok(Stat {
        device: makedev(found.stx_dev_major, found.stx_dev_minor),
        inode: found.stx_ino,
        mode: found.stx_mode.into(),
        links: found.stx_nlink,
        uid: found.stx_uid,
        gid: found.stx_gid,
        special_device: makedev(found.stx_rdev_major, found.stx_rdev_minor),
        size: found.stx_size,
        block_size: found.stx_blksize,
        blocks: found.stx_blocks,
        times: times.map(|time: StatxTimestamp| (time.tv_sec, time.tv_nsec)),
    })
}

pub fn read_link(path: &str) -> Reply<Bytes> {
    Ok(std::fs::read_link(path)?.into_os_string().into_vec().into())
}

pub fn real_path(path: &str) -> Reply<Bytes> {
    #[expect(clippy::disallowed_methods, reason = "a guest is never Windows")]
    let real = std::fs::canonicalize(path)?;
    Ok(real.into_os_string().into_vec().into())
}

/// With `is_recursive`, it gives the first folder that it made.
pub fn make_folder(path: &str, mode: u32, is_recursive: bool) -> Reply<Option<String>> {
    if !is_recursive {
        return mkdir(path, permissions(mode)).map(|()| None).or_failure();
    }
    let (mut missing, mut first) = (vec![path.trim_end_matches('/')], None);
    let mut is_descending = false;
    while let Some(next) = missing.pop() {
        let next = if next.is_empty() { "/" } else { next };
        match (mkdir(next, permissions(mode)), next.rsplit_once('/')) {
            (Ok(()), _) => drop(first.get_or_insert_with(|| next.to_owned())),
            // On the way down this means a parent in which nothing can be made, such as /proc.
            (Err(Errno::NOENT), Some((parent, _))) if !is_descending => {
                missing.extend([next, parent]);
                continue;
            }
            (Err(Errno::EXIST), _) => match rustix::fs::stat(next).map(|stat| kind_of(&stat)) {
                Ok(FileType::Directory) => {}
                _ if !missing.is_empty() => return Err(failure(Errno::NOTDIR)),
                found => return Err(failure(found.err().unwrap_or(Errno::EXIST))),
            },
            (Err(error), _) => return Err(failure(error)),
        }
        is_descending = true;
    }
    Ok(first)
}

pub fn remove(path: &str, is_recursive: bool) -> Reply<()> {
    if kind_of(&lstat(path).or_failure()?) != FileType::Directory {
        return rustix::fs::unlink(path).or_failure();
    }
    if !is_recursive {
        return Err(failure(Errno::ISDIR));
    }
    let name = CString::new(path).map_err(|_| failure(Errno::INVAL))?;
    match remove_folder(CWD, &name, 0) {
        // A link with a slash after it leads to a folder, which stays.
        Err(Errno::NOTDIR) => Ok(()),
        removed => removed.or_failure(),
    }
}

/// It goes by descriptors, so a folder that becomes a link meanwhile is not followed.
fn remove_folder(parent: BorrowedFd, name: &CString, depth: usize) -> rustix::io::Result<()> {
    let last_name = name
        .to_bytes()
        .rsplit(|byte| *byte == b'/')
        .find(|last| !last.is_empty());
    match unlinkat(parent, name, AtFlags::REMOVEDIR) {
        Err(Errno::NOTEMPTY) if depth == MAX_DEPTH => return Err(Errno::NAMETOOLONG),
        Err(Errno::NOTEMPTY) if last_name != Some(b"..") => {}
        removed => return removed,
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = openat(parent, name, flags, Mode::empty())?;
    let entries = Dir::new(rustix::io::fcntl_dupfd_cloexec(&folder, 0)?)?;
    let entries = entries.collect::<Result<Vec<_>, _>>()?;
    for entry in entries {
        let name = entry.file_name().to_owned();
        if matches!(name.to_bytes(), b"." | b"..") {
            continue;
        }
        let removed = match unlinkat(&folder, &name, AtFlags::empty()) {
            Err(Errno::ISDIR) => remove_folder(folder.as_fd(), &name, depth + 1),
            removed => removed,
        };
        if removed != Err(Errno::NOENT) {
            removed?;
        }
    }
    unlinkat(parent, name, AtFlags::REMOVEDIR)
}

pub fn copy(actor: &Actor, from: &str, to: &str, is_exclusive: bool) -> Reply<()> {
    let mut source = open_to_read(actor, from, true)?;
    let original = source.metadata()?;
    if !original.is_file() {
        let is_folder = original.is_dir();
        return Err(failure(if is_folder {
            Errno::ISDIR
        } else {
            Errno::INVAL
        }));
    }
    let search = Search {
        keeps_last_link: is_exclusive,
        is_to_create: true,
        ..Search::default()
    };
    let mut flags = OFlags::WRONLY | OFlags::CREATE;
    flags.set(OFlags::EXCL, is_exclusive);
    let mode = permissions(original.mode());
    let mut copy = Place::find(actor, to, search)?.open(flags, mode)?;
    let existing = copy.metadata()?;
    if (existing.dev(), existing.ino()) == (original.dev(), original.ino()) {
        return Ok(());
    }
    if existing.is_file() {
        // The mode comes first, so that a file which cannot be given it is not emptied.
        fchmod(&copy, mode).or_failure()?;
        copy.set_len(0)?;
    }
    std::io::copy(&mut source, &mut copy)?;
    Ok(())
}

pub fn set_times(path: &str, accessed: f64, modified: f64) -> Reply<()> {
    let times = Timestamps {
        last_access: time_of(accessed)?,
        last_modification: time_of(modified)?,
    };
    utimensat(CWD, path, &times, AtFlags::empty()).or_failure()
}

/// To the nearest microsecond, since a double holds today's times little better than that.
fn time_of(seconds: f64) -> Reply<Timespec> {
    let span = Duration::try_from_secs_f64(seconds.abs()).ok();
    let micros = span.and_then(|span| i64::try_from((span.as_nanos() + 500) / 1000).ok());
    let micros = micros.ok_or(failure(Errno::INVAL))?;
    let micros = if seconds < 0.0 { -micros } else { micros };
    Ok(Timespec {
        tv_sec: micros.div_euclid(1_000_000),
        tv_nsec: micros.rem_euclid(1_000_000) * 1000,
    })
}
