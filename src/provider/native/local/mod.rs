//! The provider for microVMs on this machine.

mod create;
#[cfg(unix)]
mod database_locks;
mod home;
mod host;
mod images;
mod listing;
mod liveness;
mod orphan;
mod private_images;
mod pull;
mod sandbox;
mod secrets;
mod snapshots;
mod volumes;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use microsandbox::{MicrosandboxError, MicrosandboxResult};
use tokio::sync::OnceCell;

pub(super) use home::backend_at;
pub use host::MsbLocation;

use self::home::Home;
use self::host::Host;
use self::sandbox::LocalSandbox;
use super::errors::{advise, convert};
use super::registries::{Login, Registries};
use crate::error::Result;
use crate::provider::{
    Check, CreateSpec, Creating, Diagnosis, LoadedImages, Page, PageQuery, Provider, Sandbox,
    Snapshots, Volumes,
};

pub struct LocalProvider {
    msb: MsbLocation,
    folder: Option<PathBuf>,
    home: OnceCell<Arc<Home>>,
}

impl LocalProvider {
    pub fn new(msb: MsbLocation, folder: Option<PathBuf>) -> Self {
        Self {
            msb,
            folder,
            home: OnceCell::new(),
        }
    }

    async fn home(&self) -> Result<&Arc<Home>> {
        let open = || Home::open(self.folder.clone(), self.msb.clone());
        self.home.get_or_try_init(open).await
    }

    async fn in_scope<T>(&self, work: impl Future<Output = MicrosandboxResult<T>>) -> Result<T> {
        let outcome = self.home().await?.scoped(work).await;
        outcome.map_err(|error| convert(&error, &[]))
    }
}

#[async_trait]
impl Provider for LocalProvider {
    async fn prepare_create(&self, spec: CreateSpec) -> Result<Creating> {
        create::prepare(self.home().await?.clone(), spec).await
    }

    async fn get(&self, name: &str) -> Result<Option<Box<dyn Sandbox>>> {
        let home = self.home().await?;
        match home.record(name).await {
            Ok(handle) => Ok(Some(Box::new(
                LocalSandbox::new(home.clone(), handle).await?,
            ))),
            Err(MicrosandboxError::SandboxNotFound(_)) => Ok(None),
            Err(error) => Err(convert(&error, &[])),
        }
    }

    async fn list(&self, query: PageQuery<'_>) -> Result<Page> {
        listing::page(self.home().await?, query).await
    }

    fn local(&self, _: &'static str) -> Result<&dyn Snapshots> {
        Ok(self)
    }

    async fn diagnose(&self) -> Result<Vec<Diagnosis>> {
        let virtualization = Check::Virtualization.found(host::diagnose_virtualization());
        let backend = match home::backend_at(self.folder.clone()).await {
            Ok(backend) => backend,
            Err(error) => {
                let error = advise(error, "Mend or remove microsandbox's config.json");
                return Ok(vec![virtualization, Check::Home.found(Err(error))]);
            }
        };
        let msb = Host::new(self.msb.clone())
            .diagnose_msb(backend.config())
            .await;
        let home = home::diagnose(backend.config().home()).await;
        Ok(vec![
            Check::Msb.found(msb),
            virtualization,
            Check::Home.found(home),
        ])
    }

    fn loaded_images(&self) -> Option<&dyn LoadedImages> {
        Some(self)
    }

    async fn registries(&self, logins: Vec<Login>) -> Result<Registries> {
        Registries::new(self.home().await?.backend.clone(), logins).await
    }

    fn volumes(&self, _: &'static str) -> Result<&dyn Volumes> {
        Ok(self)
    }
}
