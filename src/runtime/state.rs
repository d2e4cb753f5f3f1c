//! The folder where this package keeps what it must remember on the host.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::backoff::Backoff;
use crate::error::{Error, Result};

const APPLICATION: &str = "agent-relay-microsandbox";

/// The second serves a user who has no home to write to, as in many containers.
pub fn roots() -> impl Iterator<Item = PathBuf> {
    let state = dirs::state_dir().or_else(dirs::data_local_dir);
    let temporary = std::env::temp_dir().join(format!("{APPLICATION}-{}", user_id()));
    (state.map(|state| state.join(APPLICATION)).into_iter()).chain([temporary])
}

/// Makes the folder if need be. `what` is kept there. This blocks.
pub fn folder(name: &Path, what: &str) -> Result<PathBuf> {
    let mut failure = None;
    for root in roots() {
        let folder = root.join(name);
        match make_private(&root).and_then(|()| fs::create_dir_all(&folder)) {
            Ok(()) => return Ok(folder),
            Err(error) => failure = failure.or(Some((root, error))),
        }
    }
    let (root, error) = failure.expect("there is a root");
    let problem = format!(
        "{error}. {what} are recorded there, so set XDG_STATE_HOME or TMPDIR to a folder that this user can write to"
    );
    Err(Error::host_io(&root, io::Error::new(error.kind(), problem)))
}

/// Waits until nobody else, in any process, has the lock. It is held until the file is dropped.
pub async fn lock(path: &Path) -> Result<File> {
    let failed = |error| Error::host_io(path, error);
    let file = tokio::fs::File::create(path).await.map_err(failed)?;
    let (file, mut backoff) = (file.into_std().await, Backoff::jittered());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => backoff.pause().await,
            Err(TryLockError::Error(error)) => return Err(failed(error)),
        }
    }
}

#[cfg(unix)]
fn user_id() -> u32 {
    // SAFETY: it takes nothing, and cannot fail.
    unsafe { libc::geteuid() }
}

/// Each user has a temporary folder of their own there.
#[cfg(windows)]
fn user_id() -> u32 {
    0
}

#[cfg(unix)]
fn make_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    (fs::DirBuilder::new().recursive(true).mode(0o700)).create(folder)?;
    if fs::symlink_metadata(folder)?.uid() != user_id() {
        let problem = "it belongs to another user";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, problem));
    }
    Ok(())
}

#[cfg(windows)]
fn make_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}
