//! Where a downloaded tree is written: a private folder inside `hostDir`, whose contents move into
//! place once all have arrived.
//!
//! Every entry there is created exclusively, beneath folders that were too. So no link is ever
//! followed, and two names that the host takes for one, by case or otherwise, are an error.

use std::fs::FileTimes;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use cap_fs_ext::{DirExt, OpenOptionsMaybeDirExt};
use cap_std::fs::{Dir, OpenOptions};
use guest_protocol::tree::Time;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::links::{Found, stays_inside};
use super::plan::Removal;
use super::private_folder::{Lock, make_private_folder, remove_abandoned};
use crate::error::{Error, Result};
use crate::provider::{Node, NodeKind, Times, blocking};

const PRIVATE: u32 = 0o700;

/// Never setuid or setgid. The sticky bit only protects, so a folder keeps it.
pub(super) fn kept_bits(node: Node) -> u32 {
    node.mode
        & if node.kind == NodeKind::Folder {
            0o1777
        } else {
            0o777
        }
}

/// What a file or folder is given once it is complete.
#[derive(Clone, Copy)]
pub(super) struct Finish {
    pub mode: u32,
    pub times: Option<Times>,
}

/// Dropping it removes whatever has not been committed.
pub(super) struct DraftTree {
    /// Work on the host's files outlives a dropped future, so it holds this lock and the clean-up
    /// waits for it. `None` after the clean-up.
    tree: Arc<RwLock<Option<Tree>>>,
}

struct Tree {
    host_dir: PathBuf,
    /// No path that is resolved against this can leave `hostDir`.
    root: Dir,
    /// The private folder's name.
    draft: PathBuf,
    _lock: Lock,
    /// For `hostDir`, while it is ours: made by this download, and not yet committed.
    new_root: Mutex<Option<Finish>>,
    /// Parents before children. Modes are set last, since a read-only folder cannot be filled.
    folders: Mutex<Vec<(PathBuf, Finish)>>,
    links: Mutex<Vec<String>>,
}

impl DraftTree {
    pub async fn open(host_dir: &Path, finish: Finish) -> Result<Self> {
        let host_dir = host_dir.to_owned();
        blocking(move || {
            let tree = Tree::open(&host_dir, finish);
            let tree = tree.map_err(|error| Error::host_io(&host_dir, error))?;
            Ok(Self {
                tree: Arc::new(RwLock::new(Some(tree))),
            })
        })
        .await
    }

    pub fn path(&self) -> PathBuf {
        let path = |tree: &Tree| tree.host_dir.join(&tree.draft);
        self.tree.read().as_ref().map(path).unwrap_or_default()
    }

    /// Parents come first.
    pub async fn add_folders(&self, folders: Vec<(String, Finish)>) -> Result<()> {
        self.on_disk(move |tree| {
            for (path, finish) in folders {
                tree.add(&path, |draft| tree.root.create_dir(draft))?;
                tree.folders.lock().push((path.into(), finish));
            }
            Ok(())
        })
        .await
    }

    /// Whole files, each with its place in `contents`.
    pub async fn add_files(&self, files: Vec<(String, Bytes, Finish)>) -> Result<()> {
        let write = move |tree: &Tree, (path, content, finish): (String, Bytes, Finish)| {
            tree.add(&path, |draft| {
                tree.write(draft, &content, true, Some(finish))
            })
        };
        self.on_disk(move |tree| files.into_iter().try_for_each(|file| write(tree, file)))
            .await
    }

    /// `finish` comes with a file's last chunk.
    pub async fn add_chunk(
        &self,
        path: &str,
        chunk: Vec<u8>,
        is_first: bool,
        finish: Option<Finish>,
    ) -> Result<()> {
        let path = path.to_owned();
        self.on_disk(move |tree| {
            tree.add(&path, |draft| tree.write(draft, &chunk, is_first, finish))
        })
        .await
    }

    pub async fn add_link(&self, path: &str, target: String) -> Result<()> {
        let path = path.to_owned();
        self.on_disk(move |tree| {
            tree.add(&path, |draft| link(&tree.root, &target, draft))?;
            tree.links.lock().push(path);
            Ok(())
        })
        .await
    }

    /// Removes the links that would lead out of `hostDir` and are not there already, and gives their paths.
    pub async fn drop_outside_links(&self) -> Result<Vec<String>> {
        self.on_disk(|tree| {
            let mut links = std::mem::take(&mut *tree.links.lock());
            // All are judged before any goes, so that a chain through one of them goes too.
            links.retain(|link| !stays_inside(Path::new(link), &|path| tree.look(path)));
            let target = |link: &Path| tree.root.read_link_contents(link).ok();
            links.retain(|link| target(link.as_ref()) != target(&tree.draft.join(link)));
            for link in &links {
                let removed = tree.root.remove_file(tree.draft.join(link));
                removed.map_err(|error| tree.error(Path::new(link), error))?;
            }
            Ok(links)
        })
        .await
    }

    /// Gives how many entries it removed. `has_replacements` says that the removals clear the way.
    pub async fn commit(&self, removals: Vec<Removal>, has_replacements: bool) -> Result<u64> {
        self.on_disk(move |tree| tree.commit(&removals, has_replacements))
            .await
    }

    /// For work that reads or changes the draft's files, given where they are.
    pub async fn inspect<T: Send + 'static>(
        &self,
        work: impl FnOnce(PathBuf) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.on_disk(|tree| work(tree.host_dir.join(&tree.draft)))
            .await
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tree) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let tree = self.tree.clone();
        blocking(move || tree.read().as_ref().map_or(Err(Error::Aborted), work)).await
    }
}

impl Drop for DraftTree {
    /// Blocks, so that nothing is left by the time that the call settles.
    fn drop(&mut self) {
        let clean_up = || self.tree.write().take().map(Tree::clean_up);
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(clean_up),
            _ => clean_up(),
        };
    }
}

impl Tree {
    fn open(host_dir: &Path, finish: Finish) -> io::Result<Self> {
        let is_new = !host_dir.try_exists()?;
        std::fs::create_dir_all(host_dir)?;
        let root = Dir::open_ambient_dir(host_dir, cap_std::ambient_authority())?;
        remove_abandoned(&root);
        let (draft, lock) = make_private_folder(&root)?;
        set_mode(&root, &draft, PRIVATE).inspect_err(|_| drop(root.remove_dir(&draft)))?;
        Ok(Self {
            host_dir: host_dir.to_owned(),
            root,
            draft,
            _lock: lock,
            new_root: Mutex::new(is_new.then_some(finish)),
            folders: Mutex::default(),
            links: Mutex::default(),
        })
    }

    fn add(&self, path: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        make(&self.draft.join(path)).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => self.error(
                path.as_ref(),
                io::Error::other(
                    "the guest's folder has another name that this file system takes for the same",
                ),
            ),
            _ => self.error(path.as_ref(), error),
        })
    }

    fn write(
        &self,
        path: &Path,
        data: &[u8],
        is_first: bool,
        finish: Option<Finish>,
    ) -> io::Result<()> {
        let mut options = OpenOptions::new();
        options.append(true).create_new(is_first);
        let mut file = self.root.open_with(path, &options)?;
        file.write_all(data)?;
        if let Some(Finish { mode, times }) = finish {
            self.set_times(path, times)?;
            set_file_mode(&file, mode)?;
        }
        Ok(())
    }

    /// False if it has gone, or holds something that was not listed.
    fn remove(&self, Removal { path, is_folder }: &Removal) -> io::Result<bool> {
        let (root, path) = (&self.root, Path::new(path));
        let remove = || {
            if *is_folder {
                root.remove_dir(path)
            } else {
                root.remove_file_or_symlink(path)
            }
        };
        let mut removed = remove();
        // An earlier download may have left its folder read-only.
        if let Some(folder) = path.parent().filter(|folder| *folder != Path::new(""))
            && removed
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        {
            let before = root.metadata(folder)?.permissions();
            set_mode(root, folder, PRIVATE)?;
            removed = remove();
            root.set_permissions(folder, before)?;
        }
        match removed {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty
                ) =>
            {
                Ok(false)
            }
            removed => removed.map(|()| true),
        }
    }

    fn commit(&self, removals: &[Removal], has_replacements: bool) -> Result<u64> {
        // A rehearsal finds what is in the way before anything has changed.
        if !has_replacements {
            self.merge(Path::new(""), false)?;
        }
        let mut count = 0;
        for removal in removals {
            count += u64::from(
                (self.remove(removal)).map_err(|error| self.error(removal.path.as_ref(), error))?,
            );
        }
        self.merge(Path::new(""), true)?;
        let removed = self.root.remove_dir_all(&self.draft);
        removed.map_err(|error| self.error(&self.draft, error))?;
        let top = self.new_root.lock().take();
        let top = top.map(|finish| (PathBuf::from("."), finish));
        let folders = std::mem::take(&mut *self.folders.lock());
        for (path, Finish { mode, times }) in folders.into_iter().rev().chain(top) {
            let set = self
                .set_times(&path, times)
                .and_then(|()| set_mode(&self.root, &path, mode));
            set.map_err(|error| self.error(&path, error))?;
        }
        Ok(count)
    }

    fn set_times(&self, path: &Path, times: Option<Times>) -> io::Result<()> {
        times.map_or(Ok(()), |Times { accessed, modified }| {
            // The crate's own call panics on a time before 1970.
            let mut options = OpenOptions::new();
            options.read(true).write(cfg!(windows)).maybe_dir(true);
            let times = (FileTimes::new().set_accessed(time_of(accessed)?))
                .set_modified(time_of(modified)?);
            self.root
                .open_with(path, &options)?
                .into_std()
                .set_times(times)
        })
    }

    /// What will be at a path after the commit. The file system is asked, since it may fold names.
    fn look(&self, path: &Path) -> Option<Found> {
        for place in [&self.draft.join(path), path] {
            match self.root.symlink_metadata(place) {
                Ok(found) if found.is_symlink() => {
                    return self.root.read_link_contents(place).ok().map(Found::Link);
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() != ErrorKind::NotADirectory => return None,
                Ok(_) | Err(_) => break,
            }
        }
        Some(Found::Other)
    }

    /// Moves a drafted folder's entries into the real folder of that name.
    fn merge(&self, folder: &Path, is_for_real: bool) -> Result<()> {
        let drafted = self.entries(&self.draft.join(folder));
        for (name, is_folder) in drafted.map_err(|error| self.error(folder, error))? {
            let path = folder.join(name);
            let failed = |error| self.error(&path, error);
            let onto_folder = match self.root.symlink_metadata(&path) {
                Ok(existing) => Some(existing.is_dir()),
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(error) => return Err(failed(error)),
            };
            match (is_folder, onto_folder) {
                (true, Some(true)) => {
                    // An earlier download may have left it read-only.
                    if is_for_real {
                        set_mode(&self.root, &path, PRIVATE).map_err(failed)?;
                    }
                    self.merge(&path, is_for_real)?;
                }
                (true, Some(false)) => {
                    return Err(self.error(
                        &path,
                        io::Error::other("it is a folder in the guest, but not here"),
                    ));
                }
                (false, Some(true)) => {
                    return Err(self.error(
                        &path,
                        io::Error::other("it is a folder here, but not in the guest"),
                    ));
                }
                _ if is_for_real => {
                    let moved = self.root.rename(self.draft.join(&path), &self.root, &path);
                    moved.map_err(failed)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Each name, and whether it is a folder.
    fn entries(&self, folder: &Path) -> io::Result<Vec<(std::ffi::OsString, bool)>> {
        let entries = self.root.read_dir(folder)?.map(|entry| {
            let entry = entry?;
            Ok((entry.file_name(), entry.file_type()?.is_dir()))
        });
        entries.collect()
    }

    fn clean_up(self) {
        let _ = self.root.remove_dir_all(&self.draft);
        drop(self.root);
        if self.new_root.into_inner().is_some() {
            let _ = std::fs::remove_dir(&self.host_dir);
        }
    }

    fn error(&self, path: &Path, problem: io::Error) -> Error {
        Error::host_io(&self.host_dir.join(path), problem)
    }
}

fn time_of((seconds, nanoseconds): Time) -> io::Result<SystemTime> {
    let distance = Duration::from_secs(seconds.unsigned_abs());
    let time = if seconds < 0 {
        SystemTime::UNIX_EPOCH.checked_sub(distance)
    } else {
        SystemTime::UNIX_EPOCH.checked_add(distance)
    };
    let time = time.and_then(|time| time.checked_add(Duration::from_nanos(nanoseconds.into())));
    time.ok_or_else(|| io::Error::other("its time is out of range"))
}

#[cfg(unix)]
fn set_mode(root: &Dir, path: &Path, mode: u32) -> io::Result<()> {
    use cap_std::fs::{Permissions, PermissionsExt};
    root.set_permissions(path, Permissions::from_mode(mode))
}

#[cfg(windows)]
fn set_mode(_root: &Dir, _path: &Path, _mode: u32) -> io::Result<()> {
    Ok(())
}

#[cfg(unix)]
fn set_file_mode(file: &cap_std::fs::File, mode: u32) -> io::Result<()> {
    file.set_permissions(cap_std::fs::PermissionsExt::from_mode(mode))
}

#[cfg(windows)]
fn set_file_mode(_file: &cap_std::fs::File, _mode: u32) -> io::Result<()> {
    Ok(())
}

#[cfg(unix)]
fn link(root: &Dir, target: &str, path: &Path) -> io::Result<()> {
    root.symlink_contents(target, path)
}

#[cfg(windows)]
fn link(root: &Dir, target: &str, path: &Path) -> io::Result<()> {
    root.symlink_file(target.replace('/', "\\"), path)
}
