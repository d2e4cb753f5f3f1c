//! The real guest, as the records see it.
//!
//! The helper is root, and a record belongs to its run's user. So a folder is held open and its files
//! are reached by their names alone, never through a link.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use guest_protocol::Owner;
use guest_records::{About, Folder, Kind, System, found};
use rustix::fs::{
    Advice, AtFlags, CWD, FileType, Gid, Mode, OFlags, RenameFlags, SeekFrom, Stat, Uid, fadvise,
    fchmod, fchown, fstat, mkdirat, openat, renameat, renameat_with, seek, statat, unlinkat,
};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::process::table::{self, kill};

/// Another user can enter such a folder to reach their own record, and cannot list or lock it.
pub const PASSABLE: Mode = Mode::from_raw_mode(0o711);
const PRIVATE_FOLDER: Mode = Mode::RWXU;
const PRIVATE_FILE: Mode = Mode::from_raw_mode(0o600);
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
/// A command can lock its own record, and must not hold up a call for ever.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
/// Enough to kill a command's tree, and less than others wait for a lock.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(15);
const LOCK_PAUSE: Duration = Duration::from_millis(1);
/// It does nothing to a process that has taken the supervisor's pid.
pub const WAKE: i32 = libc::SIGURG;

static BOOT_ID: LazyLock<String> = LazyLock::new(|| {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.unwrap_or_default().trim().to_owned()
});

pub struct Linux;

impl System for Linux {
    type Folder = Dir;

    fn open(&self, path: &str) -> io::Result<Dir> {
        Dir::new(openat(CWD, path, FOLDER, Mode::empty())?)
    }

    fn make(&self, path: &str) -> io::Result<Dir> {
        if let Some(folder) = found(self.open(path))? {
            return Ok(folder);
        }
        let parent = Path::new(path).parent().ok_or(ErrorKind::NotFound)?;
        let is_parent_new = !parent.exists();
        (DirBuilder::new().recursive(true).mode(0o755)).create(parent)?;
        match mkdirat(CWD, path, PASSABLE) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        for folder in parent
            .ancestors()
            .take(if is_parent_new { usize::MAX } else { 1 })
        {
            File::open(folder)?.sync_all()?;
        }
        self.open(path)
    }

    fn boot_id(&self) -> &str {
        &BOOT_ID
    }

    fn uptime(&self) -> u64 {
        let time = clock_gettime(ClockId::Boottime);
        (time.tv_sec * 100 + time.tv_nsec / 10_000_000).unsigned_abs()
    }

    fn now(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn start_of(&self, pid: u32) -> Option<u64> {
        table::process(pid.try_into().ok()?).map(|process| process.start)
    }

    fn wake(&self, pid: u32) {
        if let Ok(pid @ 1..) = pid.try_into() {
            kill(pid, WAKE);
        }
    }

    fn pause(&self, time: Duration) {
        std::thread::sleep(time);
    }
}

pub struct Dir {
    descriptor: OwnedFd,
    pub stat: Stat,
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Dir {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        let stat = fstat(&descriptor)?;
        Ok(Self { descriptor, stat })
    }

    /// For a call that takes only a path.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.descriptor.as_raw_fd()).into()
    }

    pub fn owner(&self) -> Owner {
        owner_of(&self.stat)
    }

    /// Anything but a regular file counts as not found. A file that it makes is the folder's owner's.
    pub fn file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match openat(self, name, flags, PRIVATE_FILE) {
            Err(Errno::LOOP | Errno::NXIO | Errno::ISDIR) => Err(Errno::NOENT),
            opened => opened,
        }?;
        let stat = fstat(&file)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return Err(Errno::NOENT.into());
        }
        if flags.contains(OFlags::CREATE) && stat.st_size == 0 && stat.st_uid == 0 {
            give(&file, self.owner())?;
        }
        Ok(file.into())
    }

    pub fn try_lock(&self) -> io::Result<Option<File>> {
        try_lock(openat(self, ".", FOLDER, Mode::empty())?.into())
    }

    pub fn set_mode(&self, mode: Mode) -> io::Result<()> {
        Ok(fchmod(self, mode)?)
    }

    fn stat_of(&self, name: &str) -> io::Result<Stat> {
        Ok(statat(self, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// A state folder has links to the records of another. A user's link must lead to their own.
    fn follow(&self, name: &str) -> io::Result<Self> {
        let link = self.stat_of(name)?;
        let target = Self::new(openat(self, name, FOLDER, Mode::empty())?)?;
        match link.st_uid == 0 || link.st_uid == target.stat.st_uid {
            true => Ok(target),
            false => Err(Errno::ACCESS.into()),
        }
    }

    fn remove_folder(&self, name: &str) -> io::Result<()> {
        let gone = format!("{name}.gone{}", rustix::thread::gettid().as_raw_pid());
        found(std::fs::remove_dir_all(self.path(&gone)))?;
        renameat(self, name, self, &gone)?;
        // Its supervisor may make one last file meanwhile.
        std::fs::remove_dir_all(self.path(&gone))
            .or_else(|_| std::fs::remove_dir_all(self.path(&gone)))
    }
}

impl Folder for Dir {
    type Lock = File;

    fn open(&self, name: &str) -> io::Result<Self> {
        match openat(self, name, FOLDER | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::LOOP | Errno::NOTDIR) => self.follow(name),
            opened => Self::new(opened?),
        }
    }

    fn make(&self, name: &str, owner: Owner) -> io::Result<Self> {
        mkdirat(self, name, PRIVATE_FOLDER)?;
        let made = openat(self, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
        give(&made, owner)?;
        Self::new(made)
    }

    fn holds(&self, name: &str, folder: &Self) -> bool {
        statat(self, name, AtFlags::empty()).is_ok_and(|now| is_same_file(&now, &folder.stat))
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in std::fs::read_dir(self.path("."))? {
            names.extend(entry?.file_name().into_string());
        }
        Ok(names)
    }

    fn about(&self, name: &str) -> io::Result<About> {
        let stat = self.stat_of(name)?;
        Ok(About {
            kind: match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile => Kind::File,
                FileType::Directory => Kind::Folder,
                _ => Kind::Other,
            },
            bytes: stat.st_size.unsigned_abs(),
            modified: Duration::new(
                stat.st_mtime.try_into().unwrap_or(0),
                stat.st_mtime_nsec.try_into().unwrap_or(0),
            ),
            owner: owner_of(&stat),
        })
    }

    fn read(&self, name: &str, start: u64, max_bytes: u64) -> io::Result<Vec<u8>> {
        let file = self.file(name, OFlags::RDONLY)?;
        if start > 0 {
            seek(&file, SeekFrom::Start(start))?;
        }
        let mut content = Vec::with_capacity(max_bytes.min(256 << 10).try_into().unwrap_or(0));
        file.take(max_bytes).read_to_end(&mut content)?;
        Ok(content)
    }

    fn replace(&self, name: &str, content: &[u8]) -> io::Result<()> {
        (self.file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?).write_all(content)
    }

    fn overwrite(&self, name: &str, content: &[u8]) -> io::Result<()> {
        (self.file(name, OFlags::WRONLY | OFlags::CREATE)?).write_all(content)
    }

    fn rename(&self, name: &str, to: &str) -> io::Result<()> {
        Ok(renameat(self, name, self, to)?)
    }

    fn publish(&self, name: &str, to: &str) -> io::Result<()> {
        match renameat_with(self, name, self, to, RenameFlags::NOREPLACE) {
            // A file system without that flag takes the two steps that the scripts take.
            Err(Errno::INVAL) => mkdirat(self, to, PRIVATE_FOLDER)?,
            renamed => return Ok(renamed?),
        }
        match renameat(self, name, self, to) {
            Err(Errno::NOTEMPTY) => Err(Errno::EXIST.into()),
            renamed => Ok(renamed?),
        }
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match FileType::from_raw_mode(self.stat_of(name)?.st_mode) {
            FileType::Directory => return self.remove_folder(name),
            // The record that it leads to would be linked again.
            FileType::Symlink if let Ok(record) = self.follow(name) => {
                let parent = record.open("..")?;
                let mut names = parent.names()?.into_iter();
                let is_it = |other: &String| {
                    (parent.stat_of(other)).is_ok_and(|stat| is_same_file(&stat, &record.stat))
                };
                if let Some(real) = names.find(is_it).filter(|_| record.stat_of("pid").is_ok()) {
                    parent.remove_folder(&real)?;
                    parent.sync(&["."])?;
                }
            }
            _ => {}
        }
        Ok(unlinkat(self, name, AtFlags::empty())?)
    }

    fn sync(&self, names: &[&str]) -> io::Result<()> {
        let open = |name: &&str| match *name {
            "." => Ok(self.descriptor.try_clone()?.into()),
            name => self.file(name, OFlags::RDONLY),
        };
        let files: Vec<File> = names.iter().map(open).collect::<io::Result<_>>()?;
        // This starts to write each, so that one commit of the journal serves them all.
        for file in &files {
            let _ = fadvise(file, 0, None, Advice::DontNeed);
        }
        files.iter().try_for_each(File::sync_all)
    }

    fn lock(&self) -> io::Result<File> {
        wait_for(LOCK_TIMEOUT, || self.try_lock())
    }

    /// Each helper that has such a call holds a shared lock on the file.
    fn wait_until_unused(&self, name: &str) -> io::Result<()> {
        let lock = || try_lock(self.file(name, OFlags::RDONLY)?);
        found(wait_for(EVICTION_TIMEOUT, lock)).map(drop)
    }
}

/// `None` if another has the lock.
pub fn try_lock(file: File) -> io::Result<Option<File>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub fn wait_for(limit: Duration, lock: impl Fn() -> io::Result<Option<File>>) -> io::Result<File> {
    let began = Instant::now();
    loop {
        match lock()? {
            Some(lock) => return Ok(lock),
            None if began.elapsed() >= limit => return Err(Errno::BUSY.into()),
            None => std::thread::sleep(LOCK_PAUSE.max(began.elapsed() / 16)),
        }
    }
}

pub fn is_same_file(one: &Stat, other: &Stat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

fn owner_of(stat: &Stat) -> Owner {
    Owner {
        uid: stat.st_uid,
        gid: stat.st_gid,
    }
}

/// What the helper makes is root's already.
pub fn give(file: impl AsFd, Owner { uid, gid }: Owner) -> io::Result<()> {
    if uid != 0 {
        fchown(file, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)))?;
    }
    Ok(())
}
