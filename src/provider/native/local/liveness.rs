//! Whether a sandbox's `msb` lives. The crate goes by its pid alone: once that has been reused, it
//! takes a dead sandbox for a running one, and signals the stranger.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;

use microsandbox::MicrosandboxResult;
use microsandbox::sandbox::{SandboxHandle, SandboxStatus};
use microsandbox_runtime::ipc::lifecycle_lock_path;
use sea_orm::{ConnectionTrait, DbBackend, Statement};

use super::home::Home;
use crate::error::{Error, Result};
use crate::provider::Entry;
use crate::provider::native::errors::convert;
use crate::provider::native::iso_time;

/// Each sandbox as it really is.
pub async fn entries_of(home: &Home, handles: &[SandboxHandle]) -> Result<Vec<Entry>> {
    let mut locked = Vec::new();
    for handle in handles {
        if let Some(id) = id_if_it_claims_to_run(handle)
            && !forget_pid_if_dead(home, handle).await?
        {
            locked.push(id.to_string());
        }
    }
    // The crate too takes the lock, to mark a sandbox whose pid another look has just erased.
    let alive = with_a_pid(home, &locked)
        .await
        .map_err(|error| convert(&error, &[]))?;
    let entry_of = |handle: &SandboxHandle| {
        let is_dead = id_if_it_claims_to_run(handle).is_some_and(|id| !alive.contains(&id));
        let status = if is_dead {
            SandboxStatus::Crashed
        } else {
            handle.status_snapshot()
        };
        Entry {
            name: handle.name().to_owned(),
            identity: Some(handle.id().to_string()),
            status: format!("{status:?}").to_ascii_lowercase(),
            created_at: handle.created_at().map(iso_time),
            updated_at: handle.updated_at().map(iso_time),
        }
    };
    Ok(handles.iter().map(entry_of).collect())
}

pub async fn entry_of(home: &Home, handle: &SandboxHandle) -> Result<Entry> {
    Ok(entries_of(home, std::slice::from_ref(handle))
        .await?
        .remove(0))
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

async fn with_a_pid(home: &Home, ids: &[String]) -> MicrosandboxResult<Vec<i32>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let query = format!(
        "SELECT DISTINCT sandbox_id FROM run WHERE pid IS NOT NULL AND sandbox_id IN ({})",
        ids.join(",")
    );
    let query = Statement::from_string(DbBackend::Sqlite, query);
    let rows = home.backend.db().await?.read().query_all_raw(query).await?;
    rows.iter()
        .map(|row| Ok(row.try_get_by_index(0)?))
        .collect()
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
