//! A file that holds content until all of it has arrived.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, fstat, linkat, openat, renameat, unlinkat};
use rustix::io::{Errno, Result};
use rustix::rand::{GetRandomFlags, getrandom};

pub const PRIVATE: Mode = Mode::from_raw_mode(0o600);

/// Dropping it removes the file.
pub struct Draft {
    pub file: File,
    name: Option<(OwnedFd, String)>,
}

impl Draft {
    /// For content that is then copied to a file in `folder`. It lies elsewhere on the same disk if it
    /// can, where a watcher of that folder does not see it.
    pub fn hidden(folder: &OwnedFd) -> Result<Self> {
        let open = |path| openat(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let device = |folder: &OwnedFd| fstat(folder).map(|stat| stat.st_dev);
        let (near, far) = match open(c"/var/tmp") {
            Ok(spare) if device(&spare) == device(folder) => (Some(spare), None),
            spare => (None, spare.ok()),
        };
        // The user may have the right to write to a file, and not to its folder.
        let last = open(c"/tmp").ok();
        let folders = near.iter().chain([folder]).chain(&far).chain(&last);
        let mut outcome = Err(Errno::NOENT);
        for folder in folders {
            outcome = Self::unnamed(folder).or_else(|_| Self::named(folder, PRIVATE));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Not every file system has these.
    fn unnamed(folder: &OwnedFd) -> Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = openat(folder, c".", flags, PRIVATE)?.into();
        Ok(Self { file, name: None })
    }

    pub fn named(folder: &OwnedFd, mode: Mode) -> Result<Self> {
        let mut random = [0; 8];
        getrandom(&mut random, GetRandomFlags::INSECURE)?;
        let name = format!(".write-{:016x}", u64::from_le_bytes(random));
        let folder = rustix::io::fcntl_dupfd_cloexec(folder.as_fd(), 0)?;
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(Self {
            file: openat(&folder, &name, flags, mode)?.into(),
            name: Some((folder, name)),
        })
    }

    /// Gives a named draft another name in its folder.
    pub fn publish(mut self, new_name: &OsStr, may_replace: bool) -> Result<()> {
        let (folder, name) = self.name.as_ref().ok_or(Errno::INVAL)?;
        if !may_replace {
            return linkat(folder, name, folder, new_name, AtFlags::empty());
        }
        renameat(folder, name, folder, new_name)?;
        self.name = None;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some((folder, name)) = &self.name {
            let _ = unlinkat(folder, name, AtFlags::empty());
        }
    }
}
