//! The folder that has the checkpoints. Nothing beneath it is reached through a link.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use guest_protocol::checkpoint::Problem;
use guest_protocol::tools::{Outcome, Refusal};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, chmod, fstat, openat, openat2};
use rustix::io::Errno;

use super::refuse;
use crate::at;

pub struct Folder {
    /// It has no link in it. A link that later takes the folder's place so leads to another folder, which
    /// has other checkpoints.
    pub path: PathBuf,
}

impl Folder {
    /// The folder may have been removed.
    #[allow(clippy::disallowed_methods, reason = "a guest is never Windows")]
    pub fn at(path: &str) -> Outcome<Self> {
        let path = Path::new(path);
        let resolve = |above: &Path| {
            let rest = path.strip_prefix(above).ok()?.components();
            Some(
                fs::canonicalize(above)
                    .ok()?
                    .components()
                    .chain(rest)
                    .collect(),
            )
        };
        let real = path.ancestors().find_map(resolve);
        real.map(|path| Self { path })
            .ok_or_else(|| at(path)(Errno::NOENT))
    }

    pub fn make(&self) -> Outcome<()> {
        match fs::create_dir_all(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                refuse(Problem::NoFolder)
            }
            made => made.map_err(at(&self.path)),
        }
    }

    /// It gives a descriptor that serves only to name the folder.
    pub fn find(&self) -> Outcome<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        openat2(
            CWD,
            &self.path,
            flags,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        )
        .map_err(at(&self.path))
    }

    /// Names the whole path in a failure of the kernel's.
    pub fn at_path<'a, E: Into<io::Error>>(&'a self, path: &'a Path) -> impl Fn(E) -> Refusal + 'a {
        move |error| at(&self.path.join(path))(error)
    }
}

/// A descriptor that only names what is there, which may be a link.
pub fn find_in(folder: impl AsFd, name: &[u8]) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(folder, name, flags, Mode::empty())
}

/// Unlike a path, this leads to the very thing that was opened.
pub fn own_path(found: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", found.as_raw_fd())
}

pub fn set_mode(found: &OwnedFd, mode: u32) -> rustix::io::Result<()> {
    chmod(own_path(found), Mode::from_raw_mode(mode))
}

/// Gives the user rights to something of their own that they have denied themselves, as in Go's
/// read-only module folders. Dropping it takes them back.
pub struct Opened {
    pub found: OwnedFd,
    earlier_mode: Option<u32>,
}

impl Opened {
    /// For another user's, the work itself finds out what is allowed.
    pub fn with(found: OwnedFd, needed: u32) -> rustix::io::Result<Self> {
        let mode = fstat(&found)?.st_mode & 0o7777;
        let is_changed = mode & needed != needed && set_mode(&found, mode | needed).is_ok();
        Ok(Self {
            found,
            earlier_mode: is_changed.then_some(mode),
        })
    }

    pub fn leave_with(mut self, mode: u32) -> rustix::io::Result<()> {
        self.earlier_mode = None;
        match fstat(&self.found)?.st_mode & 0o7777 == mode {
            true => Ok(()),
            false => set_mode(&self.found, mode),
        }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Some(mode) = self.earlier_mode {
            let _ = set_mode(&self.found, mode);
        }
    }
}

/// Opens a regular file or a folder for reading, whatever its mode if it is the user's own.
pub fn open_in(folder: impl AsFd + Copy, name: &[u8]) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    match openat(folder, name, flags, Mode::empty()) {
        Err(Errno::ACCESS) => {
            let _readable = Opened::with(find_in(folder, name)?, 0o400)?;
            openat(folder, name, flags, Mode::empty())
        }
        opened => opened,
    }
}
