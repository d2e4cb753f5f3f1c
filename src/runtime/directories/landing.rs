//! Where a downloaded tree is written: a private folder inside `hostDir`, whose contents move into
//! place once all have arrived.
//!
//! Every entry there is created exclusively, beneath folders that were too. So no link is ever
//! followed, and two names that the host takes for one, by case or otherwise, are an error.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::{Handle, RuntimeFlavor};
use uuid::Uuid;

use super::blocking;
use crate::error::{Error, Result};

/// Never setuid or setgid. The sticky bit only protects, so a folder keeps it.
const FILE_BITS: u32 = 0o777;
const FOLDER_BITS: u32 = 0o1777;
const PRIVATE: u32 = 0o700;

/// Dropping it removes whatever has not been committed.
pub(super) struct Landing {
    /// Work on the host's files outlives a dropped future, so it holds this lock and the clean-up
    /// waits for it. `None` after the clean-up.
    site: Arc<RwLock<Option<Site>>>,
}

struct Site {
    host_dir: PathBuf,
    /// No path that is resolved against this can leave `hostDir`.
    root: Dir,
    /// The private folder's name.
    draft: PathBuf,
    /// The mode for `hostDir`, while it is ours: made by this download, and not yet committed.
    new_root_mode: Mutex<Option<u32>>,
    /// Parents before children. Modes are set last, since a read-only folder cannot be filled.
    folders: Mutex<Vec<(PathBuf, u32)>>,
}

impl Landing {
    pub async fn open(host_dir: &Path, mode: u32) -> Result<Self> {
        let host_dir = host_dir.to_owned();
        blocking(move || {
            let site = Site::open(&host_dir, mode);
            let site = site.map_err(|error| Error::host_io(&host_dir, error))?;
            Ok(Self {
                site: Arc::new(RwLock::new(Some(site))),
            })
        })
        .await
    }

    pub async fn add_folder(&self, path: &str, mode: u32) -> Result<()> {
        let folder = (PathBuf::from(path), mode);
        self.add(path, move |site, draft| {
            site.root.create_dir(draft)?;
            site.folders.lock().push(folder);
            Ok(())
        })
        .await
    }

    /// `final_mode` comes with a file's last chunk.
    pub async fn add_chunk(
        &self,
        path: &str,
        chunk: Vec<u8>,
        is_first: bool,
        final_mode: Option<u32>,
    ) -> Result<()> {
        self.add(path, move |site, draft| {
            let mut options = OpenOptions::new();
            options.append(true).create_new(is_first);
            site.root.open_with(draft, &options)?.write_all(&chunk)?;
            final_mode.map_or(Ok(()), |mode| set_mode(&site.root, draft, mode & FILE_BITS))
        })
        .await
    }

    pub async fn add_link(&self, path: &str, target: String) -> Result<()> {
        self.add(path, move |site, draft| link(&site.root, &target, draft))
            .await
    }

    pub async fn commit(&self) -> Result<()> {
        self.at_site(Site::commit).await
    }

    async fn add(
        &self,
        path: &str,
        make: impl FnOnce(&Site, &Path) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        let path = PathBuf::from(path);
        self.at_site(move |site| {
            make(site, &site.draft.join(&path)).map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => site.error(
                    &path,
                    "the guest's folder has another name that this file system takes for the same",
                ),
                _ => site.error(&path, error),
            })
        })
        .await
    }

    async fn at_site(&self, work: impl FnOnce(&Site) -> Result<()> + Send + 'static) -> Result<()> {
        let site = self.site.clone();
        blocking(move || site.read().as_ref().map_or(Err(Error::Aborted), work)).await
    }
}

impl Drop for Landing {
    /// Blocks, so that nothing is left by the time that the call settles.
    fn drop(&mut self) {
        let clean_up = || self.site.write().take().map(Site::clean_up);
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(clean_up),
            _ => clean_up(),
        };
    }
}

impl Site {
    fn open(host_dir: &Path, mode: u32) -> io::Result<Self> {
        let is_new = !host_dir.try_exists()?;
        std::fs::create_dir_all(host_dir)?;
        let root = Dir::open_ambient_dir(host_dir, cap_std::ambient_authority())?;
        let draft = PathBuf::from(format!(".download-{}", Uuid::new_v4().simple()));
        root.create_dir(&draft)?;
        set_mode(&root, &draft, PRIVATE).inspect_err(|_| drop(root.remove_dir(&draft)))?;
        Ok(Self {
            host_dir: host_dir.to_owned(),
            root,
            draft,
            new_root_mode: Mutex::new(is_new.then_some(mode)),
            folders: Mutex::default(),
        })
    }

    fn commit(&self) -> Result<()> {
        // A rehearsal finds what is in the way before anything has changed.
        self.merge(Path::new(""), false)?;
        self.merge(Path::new(""), true)?;
        let removed = self.root.remove_dir_all(&self.draft);
        removed.map_err(|error| self.error(&self.draft, error))?;
        let top = self.new_root_mode.lock().take();
        let top = top.map(|mode| (PathBuf::from("."), mode));
        let folders = std::mem::take(&mut *self.folders.lock());
        for (path, mode) in folders.into_iter().rev().chain(top) {
            let set = set_mode(&self.root, &path, mode & FOLDER_BITS);
            set.map_err(|error| self.error(&path, error))?;
        }
        Ok(())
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
                    return Err(self.error(&path, "it is a folder in the guest, but not here"));
                }
                (false, Some(true)) => {
                    return Err(self.error(&path, "it is a folder here, but not in the guest"));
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
        if self.new_root_mode.into_inner().is_some() {
            let _ = std::fs::remove_dir(&self.host_dir);
        }
    }

    fn error(&self, path: &Path, problem: impl std::fmt::Display) -> Error {
        Error::host_io(&self.host_dir.join(path), problem)
    }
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
fn link(root: &Dir, target: &str, path: &Path) -> io::Result<()> {
    root.symlink_contents(target, path)
}

#[cfg(windows)]
fn link(root: &Dir, target: &str, path: &Path) -> io::Result<()> {
    root.symlink_file(target.replace('/', "\\"), path)
}
