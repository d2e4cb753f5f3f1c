//! Reports the changes to a file, a folder or a tree. While the host is behind, events wait in the
//! kernel, which says so if it has had to drop any.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use guest_protocol::tools::{Change, Outcome};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::{at, send};

const BUFFER_BYTES: usize = 64 * 1024;
/// A tree that appears with more in it than this is reported as a loss.
const MAX_CHANGES: usize = 100_000;
const CHANGES: WatchFlags = WatchFlags::ATTRIB
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MOVE_SELF);

struct Watcher<'a> {
    top: &'a Path,
    is_recursive: bool,
    inotify: &'a OwnedFd,
    /// These two map each watch to its path from the top, and back.
    paths: HashMap<i32, PathBuf>,
    watches: BTreeMap<PathBuf, i32>,
    changes: Vec<Change>,
}

pub fn run(top: &Path, is_recursive: bool) -> io::Result<()> {
    let inotify = match inotify::init(CreateFlags::CLOEXEC) {
        Ok(inotify) => inotify,
        Err(errno) => return send::<()>(&Err(at(top)(errno))),
    };
    let mut watcher = Watcher {
        top,
        is_recursive: is_recursive && top.is_dir(),
        inotify: &inotify,
        paths: HashMap::new(),
        watches: BTreeMap::new(),
        changes: Vec::new(),
    };
    let mut buffer = vec![MaybeUninit::uninit(); BUFFER_BYTES];
    let mut events = inotify::Reader::new(&inotify, &mut buffer);
    let mut outcome = watcher.add_tree(PathBuf::new(), false);
    loop {
        let is_due = match outcome {
            Ok(()) => events.is_buffer_empty(),
            Err(_) => !watcher.changes.is_empty(),
        };
        if is_due {
            send(&Ok(std::mem::take(&mut watcher.changes)))?;
        }
        if outcome.is_err() {
            return send(&outcome);
        }
        let event = events.next()?;
        let name = event
            .file_name()
            .map(|name| OsStr::from_bytes(name.to_bytes()));
        outcome = watcher.note(event.wd(), event.events(), name);
    }
}

impl Watcher<'_> {
    fn note(&mut self, watch: i32, flags: ReadFlags, name: Option<&OsStr>) -> Outcome<()> {
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            self.changes.push(Change::Lost);
            self.remove_tree(Path::new(""));
            return self.add_tree(PathBuf::new(), false);
        }
        let Some(folder) = self.paths.get(&watch) else {
            return Ok(());
        };
        let is_change = flags.intersects(ReadFlags::ATTRIB | ReadFlags::MODIFY);
        let Some(path) = name.map(|name| folder.join(name)) else {
            // The watch of its parent reports what becomes of a folder within the tree.
            return match folder.as_os_str().is_empty() && !flags.contains(ReadFlags::IGNORED) {
                true => self.note_top(is_change),
                false => Ok(()),
            };
        };
        self.report(&path, is_change);
        if !self.is_recursive || !flags.contains(ReadFlags::ISDIR) {
            return Ok(());
        }
        if flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO) {
            self.remove_tree(&path);
        }
        // A change of mode may have opened a folder that could not be watched before.
        let has_arrived = flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
        match has_arrived || (is_change && !self.watches.contains_key(&path)) {
            true => self.add_tree(path, true),
            false => Ok(()),
        }
    }

    /// A tree that takes the path of one that has gone would be missed, so that ends the watch.
    fn note_top(&mut self, is_change: bool) -> Outcome<()> {
        self.report(self.top.file_name().unwrap_or_default().as_ref(), is_change);
        match self.is_recursive && !is_change {
            true => Err(at(self.top)(Errno::NOENT)),
            false => Ok(()),
        }
    }

    fn report(&mut self, path: &Path, is_change: bool) {
        let path = path.as_os_str().as_bytes().to_vec().into();
        match self.changes.len() {
            ..MAX_CHANGES if is_change => self.changes.push(Change::Modified(path)),
            ..MAX_CHANGES => self.changes.push(Change::Renamed(path)),
            MAX_CHANGES => self.changes.push(Change::Lost),
            _ => {}
        }
    }

    /// Each folder is watched before it is listed, so whatever is made in it is seen one way or the other.
    fn add_tree(&mut self, start: PathBuf, reports_content: bool) -> Outcome<()> {
        let mut waiting = vec![start];
        while let Some(path) = waiting.pop() {
            let (whole, flags) = match path.as_os_str().is_empty() {
                true => (self.top.to_owned(), CHANGES),
                false => (
                    self.top.join(&path),
                    CHANGES | WatchFlags::DONT_FOLLOW | WatchFlags::ONLYDIR,
                ),
            };
            let watch = match inotify::add_watch(self.inotify, &whole, flags) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) if whole != self.top => continue,
                watch => watch.map_err(at(&whole))?,
            };
            // A folder that has moved keeps its watch, and the event about its old path must not end that.
            if let Some(old_path) = self.paths.insert(watch, path.clone()) {
                self.watches.remove(&old_path);
            }
            self.watches.insert(path.clone(), watch);
            let entries = self
                .is_recursive
                .then(|| fs::read_dir(&whole).ok())
                .flatten();
            for entry in entries.into_iter().flatten().flatten() {
                let child = path.join(entry.file_name());
                if reports_content {
                    self.report(&child, false);
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    waiting.push(child);
                }
            }
        }
        Ok(())
    }

    fn remove_tree(&mut self, start: &Path) {
        let from_start = self.watches.range(start.to_owned()..).map(|(path, _)| path);
        for path in Vec::from_iter(from_start.take_while(|it| it.starts_with(start)).cloned()) {
            if let Some(watch) = self.watches.remove(&path) {
                self.paths.remove(&watch);
                let _ = inotify::remove_watch(self.inotify, watch);
            }
        }
    }
}
