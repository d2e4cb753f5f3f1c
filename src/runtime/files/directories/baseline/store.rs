//! Where the host keeps its baselines: a folder for each sandbox, with a file for each pair of folders.
//! They are not kept in the guest, which could remove them.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::Entries;
use crate::error::{Error, Result};
use crate::provider::blocking;
use crate::runtime::state;

/// The number is the version of the files' format.
const BASELINES: &str = "baselines-1";
const TURN_FILES: u8 = 64;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// For the folders of sandboxes that something else has removed.
const KEPT_FOR_DAYS: u32 = 90;

/// Makes the sandbox's folder if need be.
pub async fn baselines_of(fingerprint: String) -> Result<PathBuf> {
    blocking(move || state::folder(&Path::new(BASELINES).join(fingerprint), "Copies of folders"))
        .await
}

/// For a sandbox that has been destroyed. What cannot be removed now expires.
pub async fn forget_copies(fingerprint: String) {
    let _ = blocking(move || {
        for root in state::roots() {
            let _ = fs::remove_dir_all(root.join(BASELINES).join(&fingerprint));
        }
        Ok(())
    })
    .await;
}

/// Waits until no other download, of any sandbox or process, is moving files into this host folder.
/// The turn ends when the file is dropped.
pub async fn take_turn(baselines: &Path, host_dir: &Path) -> Result<File> {
    // Folders share the files, so that these cannot pile up.
    let number = Sha256::digest(host_dir.as_os_str().as_encoded_bytes())[0];
    let path = baselines.with_file_name(format!("turn-{:x}", number % TURN_FILES));
    state::lock(&path).await
}

/// Empty if there is no such file, and `None` if it is damaged.
pub(super) fn read(path: &Path) -> Result<Option<Entries>> {
    match fs::read(path) {
        Ok(content) => Ok(serde_json::from_slice(&content).ok()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Some(Entries::new())),
        Err(error) => Err(Error::host_io(path, error)),
    }
}

/// Replaces the file with what `make` gives, while no other copy can.
pub(super) fn replace(path: &Path, make: impl FnOnce() -> Result<Entries>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let failed = |error| Error::host_io(path, error);
    let lock = fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock")));
    let lock = lock.map_err(failed)?;
    lock.lock().map_err(failed)?;
    let entries = make()?;
    let write = || {
        let mut draft = NamedTempFile::new_in(folder)?;
        let mut writer = BufWriter::new(&mut draft);
        serde_json::to_writer(&mut writer, &entries)?;
        writer.flush()?;
        drop(writer);
        draft.persist(path).map_err(|failure| failure.error)
    };
    write().map_err(failed)?;
    let _ = remove_expired(folder.parent().unwrap_or(folder));
    Ok(())
}

/// It looks once a day.
fn remove_expired(baselines: &Path) -> io::Result<()> {
    let age = |path: &Path| fs::metadata(path).ok()?.modified().ok()?.elapsed().ok();
    let marker = baselines.join("last-expiry");
    if age(&marker).is_some_and(|age| age < DAY) {
        return Ok(());
    }
    fs::write(&marker, "\n")?;
    for folder in fs::read_dir(baselines)? {
        let folder = folder?.path();
        if folder.is_dir() && age(&folder).is_some_and(|age| age > DAY * KEPT_FOR_DAYS) {
            fs::remove_dir_all(folder)?;
        }
    }
    Ok(())
}
