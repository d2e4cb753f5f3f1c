//! microsandbox's home: the folder that holds its database, images and disks.

#[cfg(windows)]
use std::fs::copy as copy_file;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use microsandbox::sandbox::SandboxHandle;
use microsandbox::{
    AgentClient, LocalBackend, MicrosandboxError, MicrosandboxResult, SandboxBackend,
};
use sea_orm::{ConnectionTrait, DbBackend, Statement, TryGetableMany, Value};
use tempfile::TempDir;

#[cfg(unix)]
use super::database_locks::{self, copy as copy_file};
use super::host::{Host, MsbLocation, TESTED_MSB};
use crate::error::{Error, Result, SdkClass};
use crate::provider::blocking;
use crate::provider::native::agent::wire::Wire;
use crate::provider::native::errors::{advise, convert};

pub struct Home {
    pub backend: Arc<LocalBackend>,
    pub host: Host,
}

impl Home {
    pub async fn open(folder: Option<PathBuf>, msb: MsbLocation) -> Result<Arc<Self>> {
        let backend = backend_at(folder).await?;
        // The database holds each sandbox's env and secrets.
        make_private(&backend.config().home().join("db"))?;
        let opened = backend.db().await.map(drop);
        opened.map_err(|cause| explain(&cause, &backend.config().home()))?;
        Ok(Arc::new(Self {
            backend,
            host: Host::new(msb),
        }))
    }

    pub async fn record(&self, name: &str) -> MicrosandboxResult<SandboxHandle> {
        self.backend.get(self.backend.clone(), name).await
    }

    pub async fn query<Row: TryGetableMany>(
        &self,
        sql: String,
        values: impl IntoIterator<Item = Value>,
    ) -> Result<Vec<Row>> {
        let query = Statement::from_sql_and_values(DbBackend::Sqlite, sql, values);
        let found = async {
            let rows = self.backend.db().await?.read().query_all_raw(query).await?;
            rows.iter()
                .map(|row| Ok(row.try_get_many_by_index()?))
                .collect::<MicrosandboxResult<_>>()
        };
        found.await.map_err(|error| convert(&error, &[]))
    }

    /// To the agent of whichever sandbox has this name.
    pub async fn open_agent(&self, name: &str) -> io::Result<Wire> {
        let socket = self.scoped(async { AgentClient::socket_path(name) }).await;
        Wire::local(&socket.map_err(io::Error::other)?).await
    }

    /// For the crate's calls that read their backend from the task. `work` must not spawn them.
    pub async fn scoped<T>(&self, work: impl Future<Output = T>) -> T {
        let backend: Arc<dyn microsandbox::Backend> = self.backend.clone();
        microsandbox::with_backend(backend, work).await
    }
}

/// Creates nothing.
pub async fn backend_at(folder: Option<PathBuf>) -> Result<Arc<LocalBackend>> {
    #[cfg(unix)]
    database_locks::install();
    blocking(move || {
        let builder = (folder.into_iter()).fold(LocalBackend::builder(), |builder, folder| {
            builder.home(folder)
        });
        // `LocalBackend::lazy` would ignore a broken config.json, and so might open the wrong home.
        let backend = builder.try_build_lazy();
        backend.map(Arc::new).map_err(|error| convert(&error, &[]))
    })
    .await
}

/// Opening a database migrates it, so a copy is opened.
pub async fn diagnose(home: PathBuf) -> Result<String> {
    let (shown, original) = (home.display().to_string(), home.clone());
    let copy = blocking(move || {
        copy_database(&original).map_err(|error| {
            SdkClass::IO.error(format!(
                "{} cannot be used: {error}. Mend its permissions, or choose another folder with the `home` option or MSB_HOME",
                original.display()
            ))
        })
    });
    let Some(copy) = copy.await? else {
        return Ok(format!("{shown} is not in use yet, and can be written to"));
    };
    let backend = backend_at(Some(copy.path().join("home"))).await?;
    backend.db().await.map_err(|cause| {
        if is_ahead(&cause) {
            return explain(&cause, &home);
        }
        let said =
            (cause.to_string()).replace(&backend.config().home().display().to_string(), &shown);
        SdkClass::IO.error(format!(
            "{said}. Restore the `db` folder of {shown}, or choose another home"
        ))
    })?;
    Ok(format!("{shown} can be written to, and its database opens"))
}

fn copy_database(home: &Path) -> io::Result<Option<TempDir>> {
    let existing = home.ancestors().find(|folder| folder.exists());
    // It has no name, and so leaves no trace.
    tempfile::tempfile_in(existing.unwrap_or(Path::new(".")))?;
    let files = match std::fs::read_dir(home.join("db")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        files => files?,
    };
    let copy = TempDir::new()?;
    let folder = copy.path().join("home/db");
    make_private(&folder).map_err(io::Error::other)?;
    for file in files {
        let file = file?;
        // SQLite makes its index of the log again, and removes both when the last process leaves.
        if file.file_type()?.is_file() && !file.file_name().to_string_lossy().ends_with("-shm") {
            match copy_file(&file.path(), &folder.join(file.file_name())) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }
    Ok(Some(copy))
}

/// The crate has no class for a home that is ahead of it.
fn is_ahead(cause: &MicrosandboxError) -> bool {
    matches!(cause, MicrosandboxError::Runtime(message) if message.starts_with("database schema is newer"))
}

fn explain(cause: &MicrosandboxError, home: &Path) -> Error {
    let error = convert(cause, &[]);
    if !is_ahead(cause) {
        return error;
    }
    let advice = format!(
        "A newer msb has migrated {}, and this package works with {TESTED_MSB}. Give the runtime a folder of its own with the `home` option",
        home.display()
    );
    advise(error, &advice)
}

/// Makes the folder if need be, and keeps other users out of it.
pub fn make_private(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(|error| Error::host_io(folder, error))?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        if std::fs::set_permissions(folder, std::fs::Permissions::from_mode(0o700)).is_err() {
            tracing::warn!(
                warning = "MICROSANDBOX_HOME_NOT_PRIVATE",
                "{} could not be made private, so other users may read the secrets in it. Give the runtime a folder of its own with the `home` option",
                folder.display()
            );
        }
    }
    Ok(())
}
