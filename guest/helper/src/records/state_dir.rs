//! Finds the folder that holds a caller's runs, and makes it ready.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, lchown, symlink};
use std::path::Path;

use guest_protocol::record::Defaults;
use guest_protocol::run::DEFAULT_STATE_DIR;
use guest_protocol::{Reply, percent};
use guest_records::names::{RUNS, home, is_record, old_home};
use guest_records::{Folder, Kind, System, found};
use rustix::fs::{Access, AtFlags, CWD, Mode, RenameFlags, accessat, renameat_with};
use rustix::io::Errno;

use super::disk::{Dir, Linux, PASSABLE};
use super::inherited::{CHOSEN_PREFIX, OWNER_PREFIX, is_own_disk};
use crate::failure;
use crate::fs::find_folder;
use crate::run::kept_logs::KEPT_PREFIX;
use crate::user::User;

pub struct Site {
    pub fingerprint: &'static str,
    pub defaults: Defaults,
    /// The runtime's `runStateDir`.
    pub chosen: String,
}

pub struct StateDir {
    pub path: String,
    pub folder: Dir,
}

impl Site {
    /// Whether a folder of this user's in a temporary folder can have been made by a client.
    pub fn is_trusted(&self, uid: u32) -> bool {
        uid == 0 || User::find(&self.defaults.user).is_ok_and(|user| user.ids.uid == uid)
    }

    /// `None` if a chosen folder is not there, and so has no runs.
    pub fn state_dir(&self) -> Reply<Option<StateDir>> {
        if self.chosen == DEFAULT_STATE_DIR {
            return self.default_dir().map(Some);
        }
        let path = self.chosen_path();
        let folder = match find_folder(&path, None) {
            Err(cause) if [Errno::NOENT, Errno::NOTDIR].map(failure).contains(&cause) => {
                return Ok(None);
            }
            folder => Dir::new(folder?)?,
        };
        // A folder that cannot be written to can still be read.
        let _ = self.adopt(&folder, &path);
        Ok(Some(StateDir { path, folder }))
    }

    /// For a new run of this user. A chosen folder must be one that they, or the sandbox's user, can make
    /// a record in.
    pub fn state_dir_for(&self, user: &User) -> Reply<StateDir> {
        if self.chosen != DEFAULT_STATE_DIR {
            let path = format!("{}/", self.chosen_path());
            let make = |user: &User| -> Reply<()> {
                let _assumed = (user.ids.uid != 0).then(|| user.assume()).transpose()?;
                (DirBuilder::new().recursive(true).mode(PASSABLE.bits())).create(&path)?;
                let usable = accessat(CWD, &path, Access::WRITE_OK, AtFlags::EACCESS);
                Ok(usable.map_err(io::Error::from)?)
            };
            (User::find(&self.defaults.user).and_then(|user| make(&user)))
                .or_else(|_| make(user))?;
        }
        self.state_dir()?.ok_or(failure(Errno::NOENT))
    }

    pub fn chosen_path(&self) -> String {
        match self.chosen.is_empty() || self.chosen.starts_with('/') {
            true => self.chosen.clone(),
            false => format!(
                "{}/{}",
                self.defaults.workdir.trim_end_matches('/'),
                self.chosen
            ),
        }
    }

    /// The default path is on a tmpfs, so it is made a link to the sandbox's own folder on the disk.
    /// The link is for other clients: we go round it, and do not mind a command that clears `/tmp`.
    fn default_dir(&self) -> Reply<StateDir> {
        let path = format!("{}/{RUNS}", home(self.fingerprint));
        let is_linked = fs::read_link(DEFAULT_STATE_DIR).is_ok_and(|to| to == Path::new(&path));
        if is_linked && let Some(folder) = found(Linux.open(&path))? {
            return Ok(StateDir { path, folder });
        }
        let folder = self.prepare(&path)?;
        // A link to anywhere else came with a snapshot, or from an earlier release.
        let draft = format!(
            "{DEFAULT_STATE_DIR}.{}",
            rustix::thread::gettid().as_raw_pid()
        );
        if symlink(&path, &draft).is_ok() {
            // The sandbox's user can then clear `/tmp` without an error.
            let _ = lchown(&draft, Some(folder.owner().uid), Some(folder.owner().gid));
            let _ = fs::rename(&draft, DEFAULT_STATE_DIR).or_else(|_| fs::remove_file(&draft));
        }
        let tmp = Path::new(DEFAULT_STATE_DIR).parent().and_then(Path::to_str);
        let Some(theirs) = self.real_folder(tmp.unwrap_or("/"))? else {
            return Ok(StateDir { path, folder });
        };
        // Another client made it in this boot. It keeps its runs, and is shown those of earlier boots.
        link_records(&folder, &path, &theirs)?;
        Ok(StateDir {
            path: DEFAULT_STATE_DIR.to_owned(),
            folder: theirs,
        })
    }

    /// The state folder in `parent`, if a client has made one there.
    fn real_folder(&self, parent: &str) -> io::Result<Option<Dir>> {
        let Some(parent) = found(Linux.open(parent))? else {
            return Ok(None);
        };
        match found(parent.about(RUNS))? {
            Some(about) if about.kind == Kind::Folder && self.is_trusted(about.owner.uid) => {
                found(parent.open(RUNS))
            }
            _ => Ok(None),
        }
    }

    /// Makes the sandbox's own state folder, from that of an earlier release if there is one.
    fn prepare(&self, path: &str) -> Reply<Dir> {
        let home = Linux.make(&home(self.fingerprint))?;
        let _lock = home.lock()?;
        let old_home = old_home(self.fingerprint);
        let old_path = format!("{old_home}/{RUNS}");
        // A move that was cut short has left its link.
        if found(home.about(RUNS))?.is_some_and(|about| about.kind == Kind::Other) {
            fs::remove_file(path)?;
        }
        if !home.has(RUNS)? {
            // A live run of that release goes by the old path, so a link takes the folder's place at once.
            let moved = self.real_folder(&old_home)?.is_some()
                && symlink(path, path).is_ok()
                && (renameat_with(CWD, &old_path, CWD, path, RenameFlags::EXCHANGE))
                    .inspect_err(|_| drop(fs::remove_file(path)))
                    .is_ok();
            // It is the sandbox's user's, since the original makes records as that user.
            let folder = match moved {
                true => home.open(RUNS)?,
                false => home.make(RUNS, User::find(&self.defaults.user)?.ids)?,
            };
            [&folder, &home]
                .iter()
                .try_for_each(|each| each.set_mode(PASSABLE))?;
            home.sync(&["."])?;
        }
        let folder = home.open(RUNS)?;
        // It could not be moved, as from another file system.
        if let Some(old) = self.real_folder(&old_home)? {
            link_records(&old, &old_path, &folder)?;
        }
        Ok(folder)
    }

    /// Marks a chosen folder as this sandbox's. Records that are there under another's mark came with
    /// a snapshot, or are on a mount, where they are only set aside.
    fn adopt(&self, folder: &Dir, path: &str) -> io::Result<()> {
        let mark = format!("{OWNER_PREFIX}{}", self.fingerprint);
        if folder.has(&mark)? {
            return Ok(());
        }
        let _lock = folder.lock()?;
        if folder.has(&mark)? {
            return Ok(());
        }
        let names = folder.names()?;
        for other in names
            .iter()
            .filter_map(|name| name.strip_prefix(OWNER_PREFIX))
        {
            let aside = format!(".runs-of-{other}");
            let into = (folder.open(&aside)).or_else(|_| folder.make(&aside, folder.owner()))?;
            for name in records_in(folder)? {
                rustix::fs::renameat(folder, &name, &into, &name)?;
            }
            if is_own_disk(path) {
                folder.remove(&aside)?;
            }
            folder.remove(&format!("{OWNER_PREFIX}{other}"))?;
        }
        // A copy of this sandbox finds the folder by this link, whatever its own runtime has chosen.
        let mut link = percent::encode(path);
        link.drain(..link.len().saturating_sub(200));
        let home = Linux.make(&home(self.fingerprint))?;
        let _ = symlink(
            format!("{path}/"),
            home.path(&format!("{CHOSEN_PREFIX}{link}")),
        );
        folder.replace(&mark, b"")
    }
}

impl StateDir {
    /// Lets a user reach their own record by its path.
    pub fn let_through(&self) -> io::Result<()> {
        let mode = Mode::from_raw_mode(self.folder.stat.st_mode);
        self.folder.set_mode(mode | Mode::XGRP | Mode::XOTH)
    }
}

/// A chosen folder may hold other things too. These include the records whose logs have been kept.
pub fn records_in(state: &Dir) -> io::Result<Vec<String>> {
    let is_run = |run: Dir| ["cmd", "boot"].iter().all(|file| run.about(file).is_ok());
    let mut names = state.names()?;
    names.retain(|name| {
        is_record(name.trim_start_matches(KEPT_PREFIX)) && state.open(name).is_ok_and(is_run)
    });
    Ok(names)
}

fn link_records(from: &Dir, from_path: &str, into: &Dir) -> io::Result<()> {
    for name in from.names()?.into_iter().filter(|name| is_record(name)) {
        if !into.has(&name)? && from.about(&name).is_ok_and(|it| it.kind == Kind::Folder) {
            // Another helper may have been quicker.
            let _ = symlink(format!("{from_path}/{name}"), into.path(&name));
        }
    }
    Ok(())
}
