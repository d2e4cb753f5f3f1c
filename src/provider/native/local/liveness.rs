//! Whether a sandbox's `msb` lives. The crate goes by its pid alone: once that has been reused, it
//! takes a dead sandbox for a running one, and signals the stranger.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;

use microsandbox::sandbox::{SandboxHandle, SandboxStatus};
use microsandbox_runtime::ipc::lifecycle_lock_path;
use sea_orm::ConnectionTrait;

use super::home::Home;
use crate::error::{Error, Result};
use crate::provider::Entry;
use crate::provider::native::errors::convert;
use crate::provider::native::iso_time;

pub async fn entry_of(home: &Home, handle: &SandboxHandle) -> Result<Entry> {
    let mut status = handle.status_snapshot();
    // A boot has its record before it has its lock.
    let claims_to_run = matches!(status, SandboxStatus::Running | SandboxStatus::Draining)
        || (status == SandboxStatus::Starting
            && handle.local().is_some_and(|local| local.pid.is_some()));
    if claims_to_run && forget_pid_if_dead(home, handle).await? {
        status = SandboxStatus::Crashed;
    }
    Ok(Entry {
        name: handle.name().to_owned(),
        identity: Some(handle.id().to_string()),
        status: format!("{status:?}").to_ascii_lowercase(),
        created_at: handle.created_at().map(iso_time),
        updated_at: handle.updated_at().map(iso_time),
    })
}

/// Says whether `msb` is dead. If so the crate finds no pid to signal or to wait for, and marks the
/// sandbox as crashed when it next looks.
pub async fn forget_pid_if_dead(home: &Home, handle: &SandboxHandle) -> Result<bool> {
    let path = lifecycle_lock_path(&home.backend.config().run_dir(), handle.name());
    // `msb` holds this for as long as it lives. Ours is shared, so that two of these looks do not
    // take each other for it, and it keeps a new boot from recording its pid meanwhile.
    let _no_boot = match File::open(&path) {
        Ok(lock) => match lock.try_lock_shared() {
            Ok(()) => Some(lock),
            Err(TryLockError::WouldBlock) => return Ok(false),
            Err(TryLockError::Error(error)) => return Err(Error::host_io(&path, error)),
        },
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(Error::host_io(&path, error)),
    };
    // An early 0.6 `msb` takes no lock.
    if home.open_agent(handle.name()).await.is_ok() {
        return Ok(false);
    }
    let forget = async {
        if let Some(local) = handle.local() {
            let update = format!(
                "UPDATE run SET pid = NULL WHERE sandbox_id = {}",
                local.db_id
            );
            home.backend
                .db()
                .await?
                .write()
                .execute_unprepared(&update)
                .await?;
        }
        Ok(true)
    };
    forget.await.map_err(|error| convert(&error, &[]))
}
