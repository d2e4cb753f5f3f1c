//! Finds the file that a path means, and opens it with the right user's permissions.
//!
//! A transfer has root's power. So it walks its path a name at a time, and from a link of another
//! user on, it has only that user's. No check comes before an open, since a check could be outrun.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;

use guest_protocol::fs::Actor;
use guest_protocol::{Failure, Owner, Reply};
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, PROC_SUPER_MAGIC, Stat, Uid, chownat, fstat,
    fstatfs, mkdirat, openat, readlinkat, statat,
};
use rustix::io::Errno;

use crate::user::{Assumed, User};
use crate::{OrFailure, failure};

/// As in Linux.
const MAX_LINKS: u32 = 40;
const MAX_PATH_BYTES: usize = 4095;
const FOLDER_MODE: Mode = Mode::from_raw_mode(0o755);

/// A name in an open folder. It is no link, unless the caller asked for a link not to be followed.
pub struct Place {
    pub folder: OwnedFd,
    pub name: OsString,
    /// What had the name when it was found.
    pub found: Option<Stat>,
    /// Whether it is a link of `/proc` to a file that has no name any more.
    is_nameless: bool,
    /// The user whose link led here. The thread has that user's ids while the place exists.
    planter: Option<(User, Assumed)>,
}

#[derive(Clone, Copy, Default)]
pub struct Search {
    pub keeps_last_link: bool,
    pub is_to_create: bool,
    /// Makes missing folders, for this owner if there is one.
    pub new_folders: Option<Option<Owner>>,
}

pub fn kind_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

impl Place {
    /// Links are followed by their text. The kernel would let any thread of the helper through the
    /// links of `/proc/self/fd`, to files that other calls have open.
    pub fn find(actor: &Actor, path: &str, search: Search) -> Reply<Self> {
        match path.len() {
            0 => return Err(failure(Errno::NOENT)),
            1..=MAX_PATH_BYTES => {}
            _ => return Err(failure(Errno::NAMETOOLONG)),
        }
        let mut place = Self::at_root()?;
        let walked = place.walk(actor, path, search);
        walked.map_err(|failure| place.blame(failure))?;
        Ok(place)
    }

    fn at_root() -> Reply<Self> {
        Ok(Self {
            folder: root()?,
            name: OsString::new(),
            found: None,
            is_nameless: false,
            planter: None,
        })
    }

    fn walk(&mut self, actor: &Actor, path: &str, search: Search) -> Reply<()> {
        let mut names = names_of(path.as_bytes());
        // The names of the path itself. No folder is made for those of a link.
        let (mut own_names, mut links) = (names.len(), 0);
        while let Some(name) = names.pop() {
            let is_own = names.len() < own_names;
            own_names = own_names.min(names.len());
            let is_last = names.is_empty();
            // An empty name stands for a final slash, and the kernel creates nothing through one.
            let has_slash = !is_last && names.iter().all(|name| name.is_empty());
            self.name = if name.is_empty() { ".".into() } else { name };
            if has_slash && search.is_to_create {
                let looked_up = statat(&self.folder, ".", AtFlags::empty());
                return Err(failure(looked_up.err().unwrap_or(Errno::ISDIR)));
            }
            let entry = match (self.open_entry(), search.new_folders) {
                (Err(Errno::NOENT), _) if is_last => return Ok(()),
                (Err(Errno::NOENT), Some(owner)) if is_own => self.make_folder(owner)?,
                (entry, _) => entry.or_failure()?,
            };
            let stat = fstat(&entry).or_failure()?;
            if kind_of(&stat) == FileType::Symlink && !(is_last && search.keeps_last_link) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(failure(Errno::LOOP));
                }
                let target = readlinkat(&entry, "", Vec::new()).or_failure()?;
                if matches!(actor, Actor::Transfer) {
                    self.act_for_owner_of(&stat)?;
                }
                let is_of_proc =
                    || fstatfs(&entry).is_ok_and(|mount| mount.f_type == PROC_SUPER_MAGIC);
                if is_last && target.to_bytes().ends_with(b" (deleted)") && is_of_proc() {
                    self.is_nameless = true;
                    self.found =
                        Some(statat(&self.folder, &self.name, AtFlags::empty()).or_failure()?);
                    return Ok(());
                }
                if target.to_bytes().starts_with(b"/") {
                    self.folder = root()?;
                }
                names.extend(names_of(target.to_bytes()));
            } else if is_last || (has_slash && kind_of(&stat) == FileType::Directory) {
                self.found = Some(stat);
                return Ok(());
            } else {
                self.folder = entry;
            }
        }
        Ok(())
    }

    fn open_entry(&self) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat(&self.folder, &self.name, flags, Mode::empty())
    }

    fn make_folder(&mut self, owner: Option<Owner>) -> Reply<OwnedFd> {
        let made = match mkdirat(&self.folder, &self.name, FOLDER_MODE) {
            Err(Errno::EXIST) => return self.open_entry().or_failure(),
            made => made.and_then(|()| self.open_entry()).or_failure()?,
        };
        // The parent's owner may have put something else in its place already.
        let stat = fstat(&made).or_failure()?;
        if let Some(Owner { uid, gid }) = owner.filter(|_| kind_of(&stat) == FileType::Directory) {
            let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
            self.as_owner_of(&stat, || {
                chownat(&made, "", uid, gid, AtFlags::EMPTY_PATH).or_failure()
            })?;
            // Nothing in a new folder is out of reach, and its new owner might shut the link's out.
            (self.planter).take_if(|(user, _)| user.ids.uid == stat.st_uid);
        }
        Ok(made)
    }

    fn act_for_owner_of(&mut self, link: &Stat) -> Reply<()> {
        match &self.planter {
            _ if link.st_uid == 0 => Ok(()),
            Some((user, _)) if user.ids.uid == link.st_uid => Ok(()),
            // No thread can have only what two users may both do.
            Some(_) => Err(Failure::PlantedLink { uid: link.st_uid }),
            None => {
                let mut user = User::find(&link.st_uid.to_string())?;
                // A uid with no account would otherwise have root's group.
                if user.groups.is_empty() {
                    user.ids.gid = link.st_gid;
                }
                let assumed = user.assume()?;
                self.planter = Some((user, assumed));
                Ok(())
            }
        }
    }

    /// Changes a file's mode or owner. Behind a user's link, only that user's files get root's power.
    pub fn as_owner_of(&mut self, file: &Stat, change: impl FnOnce() -> Reply<()>) -> Reply<()> {
        let Some((user, assumed)) = (self.planter).take_if(|(user, _)| user.ids.uid == file.st_uid)
        else {
            return change();
        };
        drop(assumed);
        let changed = change();
        let assumed = user.assume().expect("the thread had these ids before");
        self.planter = Some((user, assumed));
        changed
    }

    /// Names the link as the cause of a refusal that root would not have met.
    pub fn blame(&self, cause: Failure) -> Failure {
        match &self.planter {
            Some((user, _)) if [Errno::ACCESS, Errno::PERM].map(failure).contains(&cause) => {
                Failure::PlantedLink { uid: user.ids.uid }
            }
            _ => cause,
        }
    }

    pub fn kind(&self) -> Option<FileType> {
        self.found.as_ref().map(kind_of)
    }

    /// It never waits, and neither do reads and writes of a device.
    pub fn open(&self, flags: OFlags, mode: Mode) -> Reply<File> {
        if self.kind() == Some(FileType::Fifo) && !flags.contains(OFlags::EXCL) {
            return Err(Failure::Fifo);
        }
        let mut flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, !self.is_nameless);
        let opened = openat(&self.folder, &self.name, flags, mode);
        (opened.map(File::from)).map_err(|error| self.blame(failure(error)))
    }
}

/// Opens a folder in which the helper is to act as root. A user's link may lead only to that user's own.
/// With an owner, what is missing of the path is made.
pub fn find_folder(path: &str, new_owner: Option<Owner>) -> Reply<OwnedFd> {
    let search = Search {
        new_folders: new_owner.map(Some),
        ..Search::default()
    };
    let place = Place::find(&Actor::Transfer, &format!("{path}/."), search)?;
    let (folder, planter) = (place.folder, place.planter.map(|(user, _)| user.ids.uid));
    let owner = fstat(&folder).or_failure()?.st_uid;
    match planter.filter(|uid| *uid != owner) {
        Some(uid) => Err(Failure::PlantedLink { uid }),
        None => openat(
            folder,
            ".",
            OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .or_failure(),
    }
}

fn root() -> Reply<OwnedFd> {
    openat(CWD, "/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).or_failure()
}

/// The last comes first. A final slash gives an empty name.
fn names_of(path: &[u8]) -> Vec<OsString> {
    let names = path.rsplit(|byte| *byte == b'/').enumerate();
    let names = names.filter(|(index, name)| *index == 0 || !name.is_empty());
    (names.map(|(_, name)| OsString::from_vec(name.to_vec()))).collect()
}
