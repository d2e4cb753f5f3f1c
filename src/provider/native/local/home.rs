//! microsandbox's home: the folder that holds its database, images and disks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use microsandbox::sandbox::SandboxHandle;
use microsandbox::{
    AgentClient, LocalBackend, MicrosandboxError, MicrosandboxResult, SandboxBackend,
};

use super::host::{Host, MsbLocation, TESTED_MSB};
use crate::error::{Error, Result};
use crate::provider::blocking;
use crate::provider::native::agent::wire::Wire;
use crate::provider::native::errors::{advise, convert};

pub struct Home {
    pub backend: Arc<LocalBackend>,
    pub host: Host,
}

impl Home {
    pub async fn open(folder: Option<PathBuf>, msb: MsbLocation) -> Result<Arc<Self>> {
        let backend = blocking(move || {
            let builder = folder
                .into_iter()
                .fold(LocalBackend::builder(), |builder, folder| {
                    builder.home(folder)
                });
            // `LocalBackend::lazy` would ignore a broken config.json, and so might open the wrong home.
            builder
                .try_build_lazy()
                .map(Arc::new)
                .map_err(|error| convert(&error, &[]))
        })
        .await?;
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

/// The crate has no class for a home that is ahead of it.
fn explain(cause: &MicrosandboxError, home: &Path) -> Error {
    let error = convert(cause, &[]);
    match cause {
        MicrosandboxError::Runtime(message) if message.starts_with("database schema is newer") => {
            let advice = format!(
                "A newer msb has migrated {}, and this package works with {TESTED_MSB}. Give the runtime a folder of its own with the `home` option",
                home.display()
            );
            advise(error, &advice)
        }
        _ => error,
    }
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
