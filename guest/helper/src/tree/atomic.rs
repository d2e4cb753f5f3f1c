//! A tree that is made beside its destination, and then changes places with it.

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;

use guest_protocol::tree::{Identity, Upload, Uploaded, is_temporary};
use guest_protocol::{Reply, errno_of};
use rustix::fs::{
    AtFlags, Dir, FileType, Mode, RenameFlags, ResolveFlags, fstat, linkat, mkdirat, openat2,
    renameat, renameat_with, statat,
};
use rustix::io::{Errno, Result};

use super::node_of;
use super::temporary::{Temporary, remove_if_abandoned};
use super::upload::{PRIVATE, set_access, set_times};
use super::{FOLDER, identity_of, open_beneath};
use crate::fs::find_folder;
use crate::{OrFailure, failure};

const NEW: &str = "new";
const OLD: &str = "old";

/// Dropping it removes the tree that is not in place.
pub struct Replacement {
    /// It is root's alone, so nobody can change the new tree before the switch.
    work: Temporary,
    work_folder: OwnedFd,
    name: OsString,
    old: Option<Identity>,
}

impl Replacement {
    /// Gives the new tree's top too. It begins as hard links to the old tree's files.
    pub fn begin(
        top: &str,
        old: Option<Identity>,
        upload: &Upload,
    ) -> Reply<std::result::Result<(Self, OwnedFd), Uploaded>> {
        let (parent, name, old_top) = match old {
            Some(_) => locate(top)?,
            None => {
                let path = Path::new(top);
                let name = path.file_name().ok_or(failure(Errno::NOENT))?;
                let parent = path
                    .parent()
                    .and_then(Path::to_str)
                    .filter(|it| !it.is_empty());
                (
                    find_folder(parent.unwrap_or("/"), Some(upload.owner))?,
                    name.into(),
                    None,
                )
            }
        };
        for entry in Dir::read_from(&parent).or_failure()?.flatten() {
            if is_temporary(entry.file_name().to_bytes()) {
                remove_if_abandoned(&parent, entry.file_name().to_bytes());
            }
        }
        let work = Temporary::within(Rc::new(parent));
        let work_folder = make_private(&work.folder, &work.name).or_failure()?;
        let new_top = make_private(&work_folder, NEW).or_failure()?;
        match &old_top {
            Some(old_top) if identity_of(old_top).ok() != old => {
                return Ok(Err(Uploaded::NotCopied(None)));
            }
            Some(old_top) => {
                if let Err(error) = link_tree(old_top, &new_top) {
                    // A tree that has just been replaced goes while it is being read.
                    let is_there =
                        find_folder(top, None).is_ok_and(|now| identity_of(&now).ok() == old);
                    return Ok(Err(Uploaded::NotCopied(
                        is_there.then(|| errno_of(&error.into())),
                    )));
                }
            }
            None => set_access(&new_top, upload.owner, upload.mode).or_failure()?,
        }
        let replacement = Self {
            work,
            work_folder,
            name,
            old,
        };
        Ok(Ok((replacement, new_top)))
    }

    /// Says whether the tree that the upload was planned for was still there.
    pub fn switch(&self) -> Reply<bool> {
        let (work, parent, name) = (&self.work_folder, &*self.work.folder, &self.name);
        // Of two uploads that replace one tree, the later must see what the earlier did.
        let lock = File::from(open_beneath(parent, "", FOLDER).or_failure()?);
        for _ in 0..100 {
            if lock.try_lock().is_ok() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        let now =
            open_beneath(parent, &*name.to_string_lossy(), FOLDER).and_then(|it| identity_of(&it));
        if now.ok() != self.old {
            return Ok(false);
        }
        let switched = match self.old {
            None => renameat(work, NEW, parent, name),
            Some(_) => match renameat_with(work, NEW, parent, name, RenameFlags::EXCHANGE) {
                // This file system cannot exchange two folders.
                Err(Errno::INVAL) => renameat(parent, name, work, OLD).and_then(|()| {
                    renameat(work, NEW, parent, name)
                        .inspect_err(|_| _ = renameat(work, OLD, parent, name))
                }),
                // A folder of the image cannot move, but an empty one can be replaced.
                Err(Errno::XDEV) => renameat(work, NEW, parent, name).map_err(|_| Errno::XDEV),
                exchanged => exchanged,
            },
        };
        switched.map(|()| true).or_failure()
    }
}

/// The folder that holds the top, the top's name in that, and the top. The path may lead through links.
fn locate(top: &str) -> Reply<(OwnedFd, OsString, Option<OwnedFd>)> {
    let folder = find_folder(top, None)?;
    let real = std::fs::read_link(format!("/proc/self/fd/{}", folder.as_raw_fd()))?;
    let name = real.file_name().ok_or(failure(Errno::BUSY))?;
    let parent = rustix::fs::openat(&folder, "..", FOLDER, Mode::empty()).or_failure()?;
    Ok((parent, name.into(), Some(folder)))
}

fn make_private(parent: &OwnedFd, name: &str) -> Result<OwnedFd> {
    mkdirat(parent, name, PRIVATE)?;
    open_beneath(parent, name, FOLDER)
}

fn link_tree(from: &OwnedFd, to: &OwnedFd) -> Result<()> {
    let node = node_of(&fstat(from)?, None);
    for entry in Dir::read_from(from)? {
        let entry = entry?;
        let name = entry.file_name();
        if !matches!(name.to_bytes(), b"." | b"..") && !is_temporary(name.to_bytes()) {
            match link_entry(from, to, name) {
                Ok(()) | Err(Errno::NOENT) => {}
                failed => return failed,
            }
        }
    }
    set_access(to, node.owner, node.mode).and_then(|()| set_times(to, node.times))
}

fn link_entry(from: &OwnedFd, to: &OwnedFd, name: &CStr) -> Result<()> {
    let found = statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
    if FileType::from_raw_mode(found.st_mode) != FileType::Directory {
        return linkat(from, name, to, name, AtFlags::empty());
    }
    // What is mounted in the old tree would be removed with it.
    let within = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let open = |folder| openat2(folder, name, FOLDER, Mode::empty(), within);
    let inner = open(from)?;
    mkdirat(to, name, PRIVATE)?;
    link_tree(&inner, &open(to)?)
}
