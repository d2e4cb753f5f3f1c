//! Whether a sandbox's `msb` lives. The crate goes by its pid alone: once that has been reused, it
//! takes a dead sandbox for a running one, and signals the stranger.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::time::SystemTime;

use chrono::NaiveDateTime;
use microsandbox::sandbox::{SandboxHandle, SandboxStatus};
use microsandbox_runtime::ipc::lifecycle_lock_path;
use sea_orm::ConnectionTrait;

use super::home::Home;
use crate::error::{Error, Result};
use crate::provider::Entry;
use crate::provider::native::errors::convert;
use crate::provider::native::iso_time;
use crate::provider::native::time_limit::end_of;

/// The sandbox as it really is.
pub async fn entry_of(home: &Home, handle: &SandboxHandle) -> Result<Entry> {
    let mut status = handle.status_snapshot();
    if let Some(id) = id_if_it_claims_to_run(handle)
        && (forget_pid_if_dead(home, handle).await? || with_a_pid(home, &[id]).await?.is_empty())
    {
        status = SandboxStatus::Crashed;
    }
    Ok(Entry {
        name: handle.name().to_owned(),
        identity: Some(handle.id().to_string()),
        status: word_for(status),
        created_at: handle.created_at().map(iso_time),
        updated_at: handle.updated_at().map(iso_time),
        volumes: None,
        ends_at: ends_at(home, handle).await?,
    })
}

/// The [`Entry::ends_at`] of its latest boot.
pub async fn ends_at(home: &Home, handle: &SandboxHandle) -> Result<Option<SystemTime>> {
    type Time = Option<NaiveDateTime>;
    let config = handle.config().ok();
    let max_seconds = config.and_then(|config| config.spec.lifecycle.max_duration_secs);
    let (Some(max_seconds), Some(local)) = (max_seconds, handle.local()) else {
        return Ok(None);
    };
    let query =
        "SELECT started_at, terminated_at FROM run WHERE sandbox_id = ? ORDER BY id DESC LIMIT 1";
    let mut boots: Vec<(Time, Time)> = home.query(query.to_owned(), [local.db_id.into()]).await?;
    Ok(boots.pop().and_then(|(started, stopped)| {
        let stopped = stopped.map(|time| time.and_utc());
        end_of(started?.and_utc(), max_seconds, stopped)
    }))
}

pub fn word_for(status: SandboxStatus) -> String {
    format!("{status:?}").to_ascii_lowercase()
}

fn id_if_it_claims_to_run(handle: &SandboxHandle) -> Option<i32> {
    let local = handle.local()?;
    match local.status {
        SandboxStatus::Running | SandboxStatus::Draining => Some(local.db_id),
        // A boot has its record before it has its lock.
        SandboxStatus::Starting => local.pid.and(Some(local.db_id)),
        _ => None,
    }
}

/// To be asked of those that were found locked: the crate too takes the lock, to mark a sandbox whose
/// pid another look has just erased.
pub async fn with_a_pid(home: &Home, ids: &[i32]) -> Result<Vec<i32>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let query = format!(
        "SELECT sandbox_id FROM run WHERE pid IS NOT NULL AND sandbox_id IN ({})",
        vec!["?"; ids.len()].join(",")
    );
    home.query(query, ids.iter().copied().map(Into::into)).await
}

enum Lock {
    Taken,
    /// Until this is dropped, no new boot records its pid.
    Free {
        _file: Option<File>,
    },
}

/// `msb` holds this for as long as it lives. Ours is shared, so that two of these looks do not take
/// each other for it.
fn try_lock(home: &Home, name: &str) -> Result<Lock> {
    let path = lifecycle_lock_path(&home.backend.config().run_dir(), name);
    match File::open(&path) {
        Ok(file) => match file.try_lock_shared() {
            Ok(()) => Ok(Lock::Free { _file: Some(file) }),
            Err(TryLockError::WouldBlock) => Ok(Lock::Taken),
            Err(TryLockError::Error(error)) => Err(Error::host_io(&path, error)),
        },
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Lock::Free { _file: None }),
        Err(error) => Err(Error::host_io(&path, error)),
    }
}

pub fn is_locked(home: &Home, name: &str) -> Result<bool> {
    Ok(matches!(try_lock(home, name)?, Lock::Taken))
}

/// Says whether `msb` is dead. If so the crate finds no pid to signal or to wait for, and marks the
/// sandbox as crashed when it next looks.
pub async fn forget_pid_if_dead(home: &Home, handle: &SandboxHandle) -> Result<bool> {
    let lock = try_lock(home, handle.name())?;
    // An early 0.6 `msb` takes no lock.
    if matches!(lock, Lock::Taken) || home.open_agent(handle.name()).await.is_ok() {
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
