//! The crate makes a sandbox's folder before its record. A create that dies in between leaves a
//! folder that no listing shows, and that blocks the name.

use std::fs::File;
use std::path::Path;

use microsandbox::{LocalBackend, MicrosandboxError};
use sha2::{Digest, Sha256};

use super::home::Home;

/// Removes such a folder if it can. Otherwise the create says that the name is taken.
pub async fn clear(home: &Home, name: &str) {
    let local = &home.backend;
    let folder = local.sandboxes_dir().join(name);
    if !has_never_booted(&folder) {
        return;
    }
    let Some(_no_create_under_way) = lock_name(local, name) else {
        return;
    };
    let record = home.record(name);
    if matches!(record.await, Err(MicrosandboxError::SandboxNotFound(_)))
        && has_never_booted(&folder)
    {
        let _ = tokio::fs::remove_dir_all(&folder).await;
    }
}

/// A boot adds logs. A folder that has them may hold someone's data, with or without a record.
fn has_never_booted(folder: &Path) -> bool {
    std::fs::read_dir(folder).is_ok_and(|mut entries| {
        entries.all(|entry| {
            entry.is_ok_and(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
        })
    })
}

/// The lock that every create holds from before the folder until after the record.
fn lock_name(local: &LocalBackend, name: &str) -> Option<File> {
    let locks = local.config().run_dir().join("creation-locks");
    std::fs::create_dir_all(&locks).ok()?;
    let path = locks.join(format!("{}.lock", hex::encode(&Sha256::digest(name)[..16])));
    let lock = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
        .ok()?;
    lock.try_lock().ok().map(|()| lock)
}
