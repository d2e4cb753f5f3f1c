//! The folder that a download fills. It is locked while in use, so a later download can tell one that a
//! dead process left.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsMaybeDirExt};
use cap_std::fs::{Dir, OpenOptions};
use guest_protocol::tree::is_temporary;
use uuid::Uuid;

const PREFIX: &str = ".download-";

/// `None` where folders cannot be locked. Nothing counts as abandoned there.
pub(super) type Lock = Option<File>;

pub(super) fn make_private_folder(root: &Dir) -> io::Result<(PathBuf, Lock)> {
    loop {
        let name = PathBuf::from(format!("{PREFIX}{}", Uuid::new_v4().simple()));
        root.create_dir(&name)?;
        let lock = open(root, &name).filter(|folder| folder.lock().is_ok());
        // Another download may have removed it before it was locked.
        if root.try_exists(&name)? {
            return Ok((name, lock));
        }
    }
}

pub(super) fn remove_abandoned(root: &Dir) {
    for entry in root.entries().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let bytes = name.as_encoded_bytes();
        if is_temporary(bytes)
            && bytes.starts_with(PREFIX.as_bytes())
            && let Some(folder) = open(root, name.as_ref())
            && folder.try_lock().is_ok()
        {
            let _ = root.remove_dir_all(&name);
        }
    }
}

fn open(root: &Dir, name: &Path) -> Option<File> {
    let mut options = OpenOptions::new();
    options
        .read(true)
        .maybe_dir(true)
        .follow(FollowSymlinks::No);
    Some(root.open_with(name, &options).ok()?.into_std())
}
