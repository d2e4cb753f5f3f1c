//! What the records need of a guest. Every call blocks.

use std::io;
use std::time::Duration;

use guest_protocol::Owner;

/// A line of a record is far shorter. Only a tied lease's is long, since it holds a path.
const MAX_LINE_BYTES: u64 = 16 * 1024;

pub trait System {
    type Folder: Folder;

    fn open(&self, path: &str) -> io::Result<Self::Folder>;
    /// Makes a folder of root's, and any above it, and syncs them. One that is there stays as it is.
    fn make(&self, path: &str) -> io::Result<Self::Folder>;

    /// Empty if it cannot be read.
    fn boot_id(&self) -> &str;
    /// In hundredths of a second, as is a process's start. No change of the clock moves it.
    fn uptime(&self) -> u64;
    /// Since 1970.
    fn now(&self) -> Duration;
    /// When a live process started. A zombie does not count.
    fn start_of(&self, pid: u32) -> Option<u64>;
    /// Has a run's supervisor look at its input.
    fn wake(&self, pid: u32);
    fn pause(&self, time: Duration);
}

/// An open folder, which stays the same whatever becomes of its path. Another user may control it, so
/// no file is opened through a link.
pub trait Folder: Sized {
    /// It ends when it is dropped, or when its process dies.
    type Lock;

    fn open(&self, name: &str) -> io::Result<Self>;
    /// The new folder is private to its owner, as are the files that are made in it.
    fn make(&self, name: &str, owner: Owner) -> io::Result<Self>;
    /// Whether the name still leads to this folder.
    fn holds(&self, name: &str, folder: &Self) -> bool;
    fn names(&self) -> io::Result<Vec<String>>;
    /// The name `.` means the folder itself.
    fn about(&self, name: &str) -> io::Result<About>;

    fn read(&self, name: &str, start: u64, max_bytes: u64) -> io::Result<Vec<u8>>;
    /// Makes the file, or empties it first.
    fn replace(&self, name: &str, content: &[u8]) -> io::Result<()>;
    /// Writes over the start of the file. A small write is whole or not at all, and needs no more
    /// room on the disk.
    fn overwrite(&self, name: &str, content: &[u8]) -> io::Result<()>;
    fn rename(&self, name: &str, to: &str) -> io::Result<()>;
    /// Renames a folder, and fails with `AlreadyExists` if the new name is taken.
    fn publish(&self, name: &str, to: &str) -> io::Result<()>;
    /// Removes a file, or a folder with all that is in it. The name goes in one step.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Puts the content of these files, or the names in these folders, on the disk.
    fn sync(&self, names: &[&str]) -> io::Result<()>;
    fn lock(&self) -> io::Result<Self::Lock>;
    /// Waits until no call is under way that this file has let in. It fails if that takes long.
    fn wait_until_unused(&self, name: &str) -> io::Result<()>;

    /// A file's first line, without the space around it. Empty if there is no such regular file.
    fn line(&self, name: &str) -> io::Result<String> {
        let start = found(self.read(name, 0, MAX_LINE_BYTES))?.unwrap_or_default();
        let text = String::from_utf8_lossy(&start);
        Ok(text.lines().next().unwrap_or_default().trim().to_owned())
    }

    fn has(&self, name: &str) -> io::Result<bool> {
        Ok(found(self.about(name))?.is_some())
    }
}

#[derive(Clone, Copy)]
pub struct About {
    pub kind: Kind,
    pub bytes: u64,
    /// Since 1970.
    pub modified: Duration,
    pub owner: Owner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Other,
}

/// `None` if nothing of the right kind is there. Any other failure must not pass for that.
pub fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match outcome {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        outcome => outcome.map(Some),
    }
}
