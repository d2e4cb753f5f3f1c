//! The built-in provider. It holds a backend of its own, and never reads the crate's ambient one.

mod backend;
mod capture;
mod create;
mod dial;
mod errors;
mod exec;
mod files;
mod guest;
mod host;
mod link;
mod orphan;
mod pull;
mod retry;
mod sandbox;
mod snapshots;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use microsandbox::{MicrosandboxError, SandboxListBuilder};
use tokio::sync::OnceCell;

pub use host::MsbLocation;

use super::{
    BackendConfig, CreateSpec, Creating, Cursor, OWN_LABELS, Page, PageQuery, Provider, Sandbox,
    Snapshots,
};
use crate::budget::floor_to_u64;
use crate::error::{Error, Result, SdkClass};
use backend::Backend;
use sandbox::{NativeSandbox, entry_of, labels_of};

pub struct NativeProvider {
    /// A bad `backend` option fails the first call that needs a backend.
    config: Result<BackendConfig>,
    msb: MsbLocation,
    backend: OnceCell<Arc<Backend>>,
}

impl NativeProvider {
    pub fn new(config: Result<BackendConfig>, msb: MsbLocation) -> Self {
        Self {
            config,
            msb,
            backend: OnceCell::new(),
        }
    }

    async fn backend(&self) -> Result<&Arc<Backend>> {
        let open = || async { Backend::open(self.config.clone()?, self.msb.clone()).await };
        self.backend.get_or_try_init(open).await
    }
}

#[async_trait]
impl Provider for NativeProvider {
    fn is_native(&self) -> bool {
        true
    }

    async fn prepare_create(&self, spec: CreateSpec) -> Result<Creating> {
        create::prepare(self.backend().await?.clone(), spec).await
    }

    async fn get(&self, name: &str) -> Result<Option<Box<dyn Sandbox>>> {
        let backend = self.backend().await?;
        // No sandbox has such a name, and in a URL `..` or `` would reach another route.
        if microsandbox::validate_sandbox_name(name).is_err() {
            return Ok(None);
        }
        let inner = &backend.inner;
        match retry::read(|| inner.sandboxes().get(inner.clone(), name)).await {
            Ok(handle) => Ok(Some(Box::new(NativeSandbox::new(backend.clone(), handle)))),
            Err(MicrosandboxError::SandboxNotFound(_)) => Ok(None),
            Err(error) => Err(backend.error(&error)),
        }
    }

    /// The crate reads any 404 as a missing sandbox, and a gateway that is down may give nothing else.
    async fn vouch_for_absence(&self) -> Result<()> {
        if self.backend().await?.is_local() {
            return Ok(());
        }
        let any_page = PageQuery {
            labels: &Vec::new(),
            limit: 1.0,
            cursor: None,
        };
        match Provider::list(self, any_page).await {
            Err(error) if error.is_not_found() => Err(SdkClass::RUNTIME.error(
                "runtime error: the backend answers 404 to every request, so the sandbox may still exist",
            )),
            listed => listed.map(drop),
        }
    }

    async fn list(&self, query: PageQuery<'_>) -> Result<Page> {
        let limit = u32::try_from(floor_to_u64(query.limit)).ok();
        let limit = limit
            .filter(|limit| *limit > 0)
            .ok_or_else(|| Error::invalid("listPageSize", "must be 1 or more"))?;
        let backend = self.backend().await?;
        let inner = &backend.inner;
        let page = retry::read(|| {
            let mut request = SandboxListBuilder::default()
                .limit(limit)
                .labels(query.labels.clone());
            if let Some(cursor) = query.cursor {
                request = request.cursor(cursor);
            }
            inner.sandboxes().list(inner.clone(), request)
        });
        let page = page.await.map_err(|error| backend.error(&error))?;
        // These labels decide what is destroyed or leased, so the server's filter is not relied on.
        let own_labels =
            || (query.labels.iter()).filter(|(key, _)| OWN_LABELS.contains(&key.as_str()));
        let trusted = page.sandboxes.iter().filter(|handle| {
            own_labels().all(|label| match labels_of(handle) {
                Ok(Some(labels)) => labels.contains(label),
                Ok(None) | Err(_) => true,
            })
        });
        Ok(Page::Listed {
            entries: trusted.map(entry_of).map(Some).collect(),
            next: page.next_cursor.map_or(Cursor::End, Cursor::Next),
        })
    }

    fn require_local(&self, feature: &'static str) -> Result<()> {
        match self.config.as_ref().map_err(Error::clone)? {
            BackendConfig::Local => Ok(()),
            _ => Err(local_only(feature)),
        }
    }

    fn snapshots(&self, feature: &'static str) -> Result<&dyn Snapshots> {
        self.require_local(feature)?;
        Ok(self)
    }
}

fn local_only(feature: &'static str) -> Error {
    Error::Unsupported {
        feature,
        reason: "only the local backend has it",
    }
}
