//! Named volumes in the local home, and the other things that a sandbox mounts.

use std::io::ErrorKind;
use std::sync::Arc;

use async_trait::async_trait;
use microsandbox::{MicrosandboxError, MicrosandboxResult, Volume};

use super::LocalProvider;
use super::home::Home;
use crate::error::{Error, Result};
use crate::provider::native::errors::convert;
use crate::provider::native::iso_time;
use crate::provider::{Machine, MountSource, VolumeInfo, Volumes, blocking};

impl Home {
    /// The crate waits for a volume's lock by blocking, and holds it across its own waits. On a
    /// shared thread that would stall every call, and could keep the holder from ever going on.
    pub async fn locking_volumes<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl Future<Output = MicrosandboxResult<T>> + Send + 'static,
    ) -> MicrosandboxResult<T> {
        let (home, tokio) = (self.clone(), tokio::runtime::Handle::current());
        let outcome = blocking(move || Ok(tokio.block_on(home.scoped(work)))).await;
        outcome.map_err(|error| MicrosandboxError::Runtime(error.to_string()))?
    }
}

/// `msb` follows no link on the way to a folder, and would say so only by failing to boot.
pub async fn resolve_host_folders(machine: &mut Machine) -> Result<()> {
    for mount in machine.mounts.iter_mut().flatten() {
        if let MountSource::Host(folder) = &mut mount.source {
            let given = folder.clone();
            let real = blocking(move || Ok(dunce::canonicalize(given))).await?;
            *folder = match real.map_err(|error| Error::host_io(folder, error))? {
                real if real.is_dir() => real,
                _ => return Err(Error::host_io(folder, ErrorKind::NotADirectory.into())),
            };
        }
    }
    Ok(())
}

pub async fn create_missing(home: &Arc<Home>, machine: &Machine) -> Result<()> {
    for name in machine.volumes() {
        match home.locking_volumes(Volume::builder(name).create()).await {
            Ok(_) | Err(MicrosandboxError::VolumeAlreadyExists(_)) => {}
            Err(error) => return Err(convert(&error, &[])),
        }
    }
    Ok(())
}

#[async_trait]
impl Volumes for LocalProvider {
    async fn list(&self) -> Result<Vec<VolumeInfo>> {
        let volumes = self.in_scope(Volume::list()).await?;
        Ok(Vec::from_iter(volumes.iter().map(|volume| VolumeInfo {
            name: volume.name().to_owned(),
            created_at: volume.created_at().map(iso_time),
        })))
    }

    async fn remove(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        let remove = async move { Volume::remove(&name).await };
        let removed = self.home().await?.locking_volumes(remove).await;
        removed.map_err(|error| convert(&error, &[]))
    }

    fn guards_those_in_use(&self) -> bool {
        true
    }
}
