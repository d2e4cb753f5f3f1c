//! Carries out an upload's steps. Each file appears whole, and each new folder with all that is in it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use guest_nodes::{changed, has_versions, now};
use guest_protocol::channel::{Receiver, Stream};
use guest_protocol::tree::{Batch, MAX_BATCH_BYTES, Step, Time, Times, Upload, Uploaded, version};
use guest_protocol::{Owner, Reply};
use rustix::fs::{
    AtFlags, Dir, Gid, Mode, OFlags, Timespec, Timestamps, Uid, chownat, fchmod, fchown, fstat,
    futimens, mkdirat, openat, renameat, symlinkat, unlinkat,
};
use rustix::io::{Errno, Result};

use super::atomic::Replacement;
use super::temporary::Temporary;
use super::{FOLDER, open_beneath, split};
use crate::fs::{find_folder, wait};
use crate::{OrFailure, failure, reply};

pub const PRIVATE: Mode = Mode::RWXU;
const SET_GROUP_ID: u32 = 0o2000;
/// The clock that stamps files moves at least this often.
const TICK: Duration = Duration::from_millis(10);

struct Uploading {
    top: Rc<OwnedFd>,
    owner: Owner,
    /// By path, the new folders that are being filled under other names, where only root can reach them.
    staged: BTreeMap<String, Staged>,
    /// The folder of the last step, and whether it is within one of those.
    current: Option<(String, Rc<OwnedFd>, bool)>,
    file: Option<OpenFile>,
    /// For each file, its inode, size and time of change, if it may get a version.
    written: Vec<Option<(u64, u64, Time)>>,
    wants_versions: bool,
    deleted: u64,
    /// What an error is about.
    path: String,
}

/// It keeps no descriptor, since there may be any number.
struct Staged {
    path: String,
    mode: u32,
}

struct OpenFile {
    file: File,
    /// Unless it is written under its own name.
    draft: Option<Temporary>,
    mode: u32,
    times: Option<Times>,
}

pub fn run(top: &str, upload: &Upload, mut stream: Stream) {
    let outcome = take_steps(top, upload, &mut stream.receiver);
    reply(&stream.sender, &outcome);
}

fn take_steps(top: &str, upload: &Upload, batches: &mut Receiver) -> Reply<Uploaded> {
    let (replacement, top) = match upload
        .replaces
        .map(|old| Replacement::begin(top, old, upload))
    {
        None => (None, ensure_top(top, upload)?),
        Some(begun) => match begun? {
            Ok((replacement, top)) => (Some(replacement), top),
            Err(refusal) => return Ok(refusal),
        },
    };
    let mut uploading = Uploading {
        wants_versions: upload.wants_versions && has_versions(&top),
        top: Rc::new(top),
        owner: upload.owner,
        staged: BTreeMap::new(),
        current: None,
        file: None,
        written: Vec::new(),
        deleted: 0,
        path: String::new(),
    };
    let mut versions = Vec::new();
    loop {
        let batch = wait(batches.receive::<Batch>(2 * MAX_BATCH_BYTES))
            .ok()
            .flatten();
        let steps = batch.and_then(|batch| batch.open::<Vec<Step>>());
        for step in steps.ok_or(failure(Errno::CANCELED))? {
            let is_last = matches!(step, Step::Finish);
            if let Err(failure) = uploading.take(step, &mut versions) {
                let path = std::mem::take(&mut uploading.path);
                return Ok(Uploaded::Failed { path, failure });
            }
            if is_last {
                let deleted = uploading.deleted;
                return Ok(
                    match replacement.as_ref().map(Replacement::switch).transpose()? {
                        Some(false) => Uploaded::NotCopied(None),
                        _ => Uploaded::Done { deleted, versions },
                    },
                );
            }
        }
    }
}

fn ensure_top(top: &str, upload: &Upload) -> Reply<OwnedFd> {
    match find_folder(top, None) {
        Err(cause) if cause == failure(Errno::NOENT) => {
            let made = find_folder(top, Some(upload.owner))?;
            let inherited = fstat(&made).or_failure()?.st_mode & SET_GROUP_ID;
            set_access(&made, upload.owner, upload.mode | inherited).or_failure()?;
            Ok(made)
        }
        found => found,
    }
}

impl Uploading {
    fn take(&mut self, step: Step, versions: &mut Vec<Option<u64>>) -> Reply<()> {
        if let (Step::Data(bytes), Some(open)) = (&step, &mut self.file) {
            return Ok(open.file.write_all(bytes)?);
        }
        self.close_file().or_failure()?;
        let taken = match step {
            Step::Folder { path, mode } => self.put_folder(path, mode),
            Step::Link { path, target } => self.put_link(path, &target),
            Step::File { path, mode, times } => self.open_file(path, mode, times),
            Step::Publish => {
                *versions = self.versions();
                self.publish()
            }
            Step::Remove { path, is_folder } => self.remove(path, is_folder),
            Step::SetTimes { path, times } => {
                self.path = path;
                open_beneath(&*self.top, &self.path, FOLDER).and_then(|it| set_times(it, times))
            }
            Step::Finish => Ok(()),
            Step::Data(_) => Err(Errno::PROTO),
        };
        taken.or_failure()
    }

    /// Makes `path` what errors are about. Gives its folder, and whether that is still hidden.
    fn enter(&mut self, path: String) -> Result<(Rc<OwnedFd>, bool)> {
        self.path = path;
        let (folder, _) = split(&self.path);
        if let Some((_, open, is_hidden)) = self.current.as_ref().filter(|it| it.0 == folder) {
            return Ok((open.clone(), *is_hidden));
        }
        let mut above = folder
            .match_indices('/')
            .map(|(slash, _)| slash)
            .chain([folder.len()]);
        let hidden = above.find_map(|end| {
            Some(format!(
                "{}{}",
                self.staged.get(&folder[..end])?.path,
                &folder[end..]
            ))
        });
        let open = Rc::new(open_beneath(
            &*self.top,
            hidden.as_deref().unwrap_or(folder),
            FOLDER,
        )?);
        self.current = Some((folder.to_owned(), open.clone(), hidden.is_some()));
        Ok((open, hidden.is_some()))
    }

    fn name(&self) -> &str {
        split(&self.path).1
    }

    fn put_folder(&mut self, path: String, mode: u32) -> Result<()> {
        let (parent, is_hidden) = self.enter(path)?;
        if is_hidden {
            mkdirat(&*parent, self.name(), PRIVATE)?;
        }
        match open_beneath(&*parent, self.name(), FOLDER) {
            Err(Errno::NOENT) => {
                let mut draft = Temporary::within(parent);
                mkdirat(&*draft.folder, &draft.name, PRIVATE)?;
                draft.is_gone = true;
                let path = format!("./{}/{}", split(&self.path).0, draft.name);
                self.staged.insert(self.path.clone(), Staged { path, mode });
                Ok(())
            }
            Err(Errno::LOOP) => Err(Errno::NOTDIR),
            folder => set_access(folder?, self.owner, mode),
        }
    }

    fn put_link(&mut self, path: String, target: &str) -> Result<()> {
        let draft = Temporary::within(self.enter(path)?.0);
        let (uid, gid) = ids_of(self.owner);
        symlinkat(target, &*draft.folder, &draft.name)?;
        chownat(
            &*draft.folder,
            &draft.name,
            uid,
            gid,
            AtFlags::SYMLINK_NOFOLLOW,
        )?;
        self.put_in_place(draft)
    }

    fn open_file(&mut self, path: String, mode: u32, times: Option<Times>) -> Result<()> {
        let (parent, is_hidden) = self.enter(path)?;
        let draft = (!is_hidden).then(|| Temporary::within(parent.clone()));
        let name = draft.as_ref().map_or(self.name(), |draft| &draft.name);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        self.file = Some(OpenFile {
            file: openat(&*parent, name, flags, Mode::RUSR | Mode::WUSR)?.into(),
            draft,
            mode,
            times,
        });
        Ok(())
    }

    fn close_file(&mut self) -> Result<()> {
        let Some(open) = self.file.take() else {
            return Ok(());
        };
        set_access(&open.file, self.owner, open.mode)?;
        open.times
            .map_or(Ok(()), |times| set_times(&open.file, times))?;
        // A file that is renamed into place can be written to within the same tick.
        let has_version = self.wants_versions && open.draft.is_none();
        let stat = has_version.then(|| fstat(&open.file)).transpose()?;
        (self.written).push(stat.map(|it| (it.st_ino, it.st_size.unsigned_abs(), changed(&it))));
        open.draft.map_or(Ok(()), |draft| self.put_in_place(draft))
    }

    fn put_in_place(&self, mut draft: Temporary) -> Result<()> {
        renameat(&*draft.folder, &draft.name, &*draft.folder, self.name())?;
        draft.is_gone = true;
        Ok(())
    }

    fn versions(&self) -> Vec<Option<u64>> {
        let latest = self
            .written
            .iter()
            .flatten()
            .map(|(.., changed)| *changed)
            .max();
        // A write after the files have appeared must move their times.
        if latest.is_some_and(|latest| latest >= now()) {
            std::thread::sleep(TICK);
        }
        let now = now();
        let version = |(inode, size, changed)| version(inode, size, changed, now);
        self.written
            .iter()
            .map(|file| file.and_then(version))
            .collect()
    }

    fn publish(&mut self) -> Result<()> {
        self.current = None;
        while let Some((path, staged)) = self.staged.pop_first() {
            let draft = Temporary {
                folder: self.enter(path)?.0,
                name: split(&staged.path).1.to_owned(),
                is_gone: false,
            };
            set_access(
                open_beneath(&*draft.folder, &draft.name, FOLDER)?,
                self.owner,
                staged.mode,
            )?;
            merge(&draft.folder, &draft.name, &draft.folder, self.name())?;
        }
        Ok(())
    }

    fn remove(&mut self, path: String, is_folder: bool) -> Result<()> {
        let flags = if is_folder {
            AtFlags::REMOVEDIR
        } else {
            AtFlags::empty()
        };
        let removed = self
            .enter(path)
            .and_then(|(parent, _)| unlinkat(&*parent, self.name(), flags));
        if is_folder {
            self.current = None;
        }
        match removed {
            Err(Errno::NOENT | Errno::NOTEMPTY) => Ok(()),
            removed => removed.map(|()| self.deleted += 1),
        }
    }
}

impl Drop for Uploading {
    fn drop(&mut self) {
        for Staged { path, .. } in self.staged.values() {
            let (parent, name) = split(path);
            drop(
                open_beneath(&*self.top, parent, FOLDER).map(|folder| Temporary {
                    folder: Rc::new(folder),
                    name: name.to_owned(),
                    is_gone: false,
                }),
            );
        }
    }
}

/// Renames something into place. If another has made that folder meanwhile, its contents move instead.
fn merge(from: &OwnedFd, name: &str, to: &OwnedFd, new_name: &str) -> Result<()> {
    match renameat(from, name, to, new_name) {
        Err(Errno::NOTEMPTY | Errno::EXIST) => {}
        renamed => return renamed,
    }
    let (from, to) = (
        open_beneath(from, name, FOLDER)?,
        open_beneath(to, new_name, FOLDER)?,
    );
    let entries: Vec<_> = Dir::read_from(&from)?.collect::<Result<_>>()?;
    let names = entries
        .iter()
        .map(|entry| entry.file_name().to_string_lossy());
    (names.filter(|name| name != "." && name != ".."))
        .try_for_each(|name| merge(&from, &name, &to, &name))
}

fn ids_of(Owner { uid, gid }: Owner) -> (Option<Uid>, Option<Gid>) {
    (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)))
}

/// The owner comes first, since a new one clears the set-id bits.
pub fn set_access(file: impl AsFd, owner: Owner, mode: u32) -> Result<()> {
    let (uid, gid) = ids_of(owner);
    fchown(&file, uid, gid)?;
    fchmod(file, Mode::from_raw_mode(mode & 0o7777))
}

pub fn set_times(file: impl AsFd, Times { accessed, modified }: Times) -> Result<()> {
    let spec = |(tv_sec, nanoseconds): Time| Timespec {
        tv_sec,
        tv_nsec: nanoseconds.into(),
    };
    let times = Timestamps {
        last_access: spec(accessed),
        last_modification: spec(modified),
    };
    futimens(file, &times)
}
