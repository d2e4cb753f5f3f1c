//! Changes the folder from one stored tree to another. Each file appears whole.
//!
//! Only what the first tree has is removed, so a file that has appeared since it was recorded stays.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use guest_protocol::checkpoint::{Content, Problem};
use guest_protocol::tools::Outcome;
use guest_protocol::tree::{NodeKind, is_temporary};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, fchmod, fstat, mkdirat, openat, renameat, statat,
    symlinkat, unlinkat,
};
use rustix::io::Errno;

use super::folder::{Folder, Opened, find_in, own_path, set_mode};
use super::objects::{Incoming, check_depth, write_sparsely};
use super::refuse;
use super::tree::{beneath, differences, is_folder};

/// A file is made ready under this name: in the store, or beside its place on another file system. No listing shows
/// such a name, and the next restore there replaces one that a killed call has left.
const DRAFT: &str = ".upload-00000000000000000000000000000000";

struct Restore<'a> {
    incoming: &'a Incoming<'a>,
    folder: &'a Folder,
    /// A draft in the store is seen by no watcher of the folder.
    drafts: OwnedFd,
    /// The first path that something excluded has kept from being restored.
    blocked: OnceCell<PathBuf>,
}

pub fn run(incoming: &Incoming, folder: &Folder, from: Content, to: Content) -> Outcome<()> {
    let drafts = File::open(&incoming.path)
        .map_err(crate::at(&incoming.path))?
        .into();
    let restore = Restore {
        incoming,
        folder,
        drafts,
        blocked: OnceCell::new(),
    };
    restore.change_folder(folder.find()?, Path::new(""), Some(from), Some(to))?;
    let blocked = restore.blocked.get().map(|path| path.display().to_string());
    blocked.map_or(Ok(()), |path| refuse(Problem::InTheWay(path)))
}

impl Restore<'_> {
    fn change_folder(
        &self,
        found: OwnedFd,
        path: &Path,
        old: Option<Content>,
        new: Option<Content>,
    ) -> Outcome<()> {
        check_depth(path)?;
        let failed = self.folder.at_path::<Errno>(path);
        // A link may have taken its place since it was recorded.
        if FileType::from_raw_mode(fstat(&found).map_err(&failed)?.st_mode) != FileType::Directory {
            return Err(failed(Errno::NOTDIR));
        }
        let opened = Opened::with(found, 0o700).map_err(&failed)?;
        let objects = self.incoming.objects;
        let (before, after) = (objects.entries(old)?, objects.entries(new)?);
        let mut changes = differences(&before, &after);
        // Removals come first, since they make room on the disk.
        changes.sort_by_key(|(_, _, new)| new.is_some());
        for (name, old, new) in changes {
            self.change(&opened.found, name, &beneath(path, name), old, new)?;
        }
        match new {
            Some(new) if old.map(|old| old.mode) != Some(new.mode) => {
                opened.leave_with(new.mode).map_err(failed)
            }
            _ => Ok(()),
        }
    }

    fn change(
        &self,
        parent: &OwnedFd,
        name: &[u8],
        path: &Path,
        old: Option<Content>,
        new: Option<Content>,
    ) -> Outcome<()> {
        let failed = self.folder.at_path::<Errno>(path);
        let is_in_the_way = |new| {
            let there = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW);
            there.is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_dir() != is_folder(new))
        };
        if new.as_ref().is_some_and(is_in_the_way)
            && new.is_some_and(|new| !is_folder(&new) || old.is_none())
        {
            self.blocked.get_or_init(|| path.to_owned());
            return Ok(());
        }
        match (old, new) {
            (Some(old), None) if is_folder(&old) => {
                let Some(found) = unless(Errno::NOENT, find_in(parent, name)).map_err(&failed)?
                else {
                    return Ok(());
                };
                self.change_folder(found, path, Some(old), None)?;
                remove_folder(parent, name).map_err(failed)
            }
            (_, None) => unless(Errno::NOENT, unlinkat(parent, name, AtFlags::empty()))
                .map(drop)
                .map_err(failed),
            (_, Some(new)) if is_folder(&new) => {
                if old.is_none() {
                    unless(Errno::EXIST, mkdirat(parent, name, Mode::RWXU)).map_err(&failed)?;
                }
                self.change_folder(find_in(parent, name).map_err(failed)?, path, old, Some(new))
            }
            (Some(old), Some(new))
                if (old.kind, old.hash) == (new.kind, new.hash)
                    && change_mode(parent, name, new.mode) =>
            {
                Ok(())
            }
            (_, Some(new)) => {
                let is_beside = fstat(parent).map_err(&failed)?.st_dev
                    != fstat(&self.drafts).map_err(&failed)?.st_dev;
                match !is_beside && self.put(parent, name, path, new, &self.drafts)? {
                    true => Ok(()),
                    false => self.put(parent, name, path, new, parent).map(drop),
                }
            }
        }
    }

    /// Makes a draft in `drafts`, and renames it. Says whether that was on the same mount.
    fn put(
        &self,
        parent: &OwnedFd,
        name: &[u8],
        path: &Path,
        new: Content,
        drafts: &OwnedFd,
    ) -> Outcome<bool> {
        let (objects, failed) = (self.incoming.objects, self.folder.at_path::<Errno>(path));
        let remove_draft = || {
            let _ = unlinkat(drafts, DRAFT, AtFlags::empty());
        };
        let steps = || {
            if new.kind == NodeKind::Link {
                symlinkat(objects.read(&new.hash)?, drafts, DRAFT).map_err(&failed)?;
            } else {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file =
                    File::from(openat(drafts, DRAFT, flags, Mode::RUSR).map_err(&failed)?);
                objects.copy(&new.hash, |piece| {
                    write_sparsely(&mut file, piece).map_err(self.folder.at_path(path))
                })?;
                fchmod(file, Mode::from_raw_mode(new.mode)).map_err(&failed)?;
            }
            Ok(unless(Errno::XDEV, renameat(drafts, DRAFT, parent, name))
                .map_err(&failed)?
                .is_some())
        };
        remove_draft();
        steps().inspect_err(|_| remove_draft())
    }
}

/// `None` after this one error, which leaves things as they are wanted.
fn unless<T>(harmless: Errno, outcome: rustix::io::Result<T>) -> rustix::io::Result<Option<T>> {
    match outcome {
        Err(error) if error == harmless => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Says whether it could. A file that has another name, perhaps outside the folder, is replaced instead.
fn change_mode(parent: &OwnedFd, name: &[u8], mode: u32) -> bool {
    let is_only_name = |found: &OwnedFd| {
        fstat(found).is_ok_and(|it| {
            FileType::from_raw_mode(it.st_mode) == FileType::RegularFile && it.st_nlink == 1
        })
    };
    find_in(parent, name).is_ok_and(|found| is_only_name(&found) && set_mode(&found, mode).is_ok())
}

/// No checkpoint holds sockets, FIFOs or drafts, and they go with their folder. Anything else keeps it there.
fn remove_folder(parent: &OwnedFd, name: &[u8]) -> rustix::io::Result<()> {
    let remove = || unless(Errno::NOTEMPTY, unlinkat(parent, name, AtFlags::REMOVEDIR));
    if remove()?.is_none() {
        let opened = Opened::with(find_in(parent, name)?, 0o700)?;
        for entry in fs::read_dir(own_path(&opened.found))
            .into_iter()
            .flatten()
            .flatten()
        {
            let is_special = entry
                .file_type()
                .is_ok_and(|it| !(it.is_file() || it.is_dir() || it.is_symlink()));
            if is_special || is_temporary(entry.file_name().as_encoded_bytes()) {
                let _ = unlinkat(CWD, entry.path(), AtFlags::empty());
            }
        }
        remove()?;
    }
    Ok(())
}
