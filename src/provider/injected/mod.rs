//! The provider for a caller's `sdk`: its three static calls, each made behind the gate.

pub mod gate;
pub mod shell;

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, Either, select};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use self::gate::{Gate, Opener, Permit, ScopeEnd};
use super::{
    AgentAccess, BackendConfig, Connection, CreateFailure, CreateSpec, Created, Creating, Leftover,
    Page, PageQuery, Provider, Sandbox, Source, Spawner, local_only, needs_native,
};
use crate::budget::Budget;
use crate::error::{Error, Result};

/// A call that is made when it is first polled.
pub type SdkCall<T> = BoxFuture<'static, Result<T>>;

pub trait Sdk: Send + Sync {
    /// The runtime's `backend` as it is now, since callers may change that object.
    fn backend(&self) -> SdkCall<BackendConfig>;
    /// Calls `withDefaultBackend`. Succeeds once that has run its callback.
    fn open_scope(&self) -> SdkCall<OpenScope>;
    /// Ends after the results that are ready now have reached their callers.
    fn next_turn(&self) -> SdkCall<()>;

    fn create(&self, spec: &CreateSpec) -> SdkCall<Arc<dyn Connection>>;
    fn get(&self, name: &str) -> SdkCall<Option<Box<dyn Sandbox>>>;
    fn list(&self, query: PageQuery<'_>) -> SdkCall<Page>;
}

pub struct OpenScope {
    /// False if `withDefaultBackend` threw right after running its callback.
    pub is_usable: bool,
    /// Lets the callback's promise resolve.
    pub release: SdkCall<()>,
    /// The outcome of `withDefaultBackend`.
    pub settled: SdkCall<()>,
}

pub struct InjectedProvider {
    pub sdk: Arc<dyn Sdk>,
    pub gate: Arc<Gate>,
    pub queue_budget: Budget,
    pub spawn: Spawner,
}

impl InjectedProvider {
    async fn take_permit(&self) -> Result<Permit> {
        let backend = identity_of(&self.sdk.backend().await?);
        let (permit, opener) = self.gate.enter(&backend, self.queue_budget).await?;
        if let Some(opener) = opener {
            (self.spawn)(hold_scope(self.sdk.clone(), opener).boxed());
        }
        permit.entered().await?;
        Ok(permit)
    }

    /// # Cancel safety
    /// Dropped while queued, the call is never made. Once made, it keeps its permit until it settles.
    async fn gated<T: Send + 'static>(&self, call: SdkCall<T>) -> Result<T> {
        let permit = self.take_permit().await?;
        let (reply, replied) = oneshot::channel();
        let admitted = async move {
            let outcome = call.await;
            let _ = reply.send(permit.leave().await.and(outcome));
        };
        (self.spawn)(admitted.boxed());
        replied.await.unwrap_or(Err(Error::Aborted))
    }
}

#[async_trait]
impl Provider for InjectedProvider {
    fn agent_access(&self) -> Option<AgentAccess> {
        None
    }

    async fn prepare_create(&self, spec: CreateSpec) -> Result<Creating> {
        refuse_what_the_sdk_lacks(&spec)?;
        if let Source::Snapshot(_) = spec.source
            && !matches!(self.sdk.backend().await?, BackendConfig::Local)
        {
            return Err(local_only("snapshot"));
        }
        let permit = self.take_permit().await?;
        let create = self.sdk.create(&spec);
        let creating = async move {
            let created = create.await;
            let failure = |error, leftover| Err(CreateFailure { error, leftover });
            match (created, permit.leave().await) {
                (Ok(connection), Ok(())) => Ok(Created {
                    identity: None,
                    connection: Some(connection),
                    exec_defaults: None,
                }),
                // A teardown starts with a gated call, and the gate is now poisoned.
                (Ok(_), Err(error)) => failure(error, Leftover::Stranded),
                (Err(_), Err(error)) | (Err(error), Ok(())) => failure(error, Leftover::Nothing),
            }
        };
        Ok(creating.boxed())
    }

    async fn get(&self, name: &str) -> Result<Option<Box<dyn Sandbox>>> {
        let get = self.sdk.get(name).map(|found| match found {
            Err(error) if error.is_not_found() => Ok(None),
            found => found,
        });
        self.gated(get.boxed()).await
    }

    async fn list(&self, query: PageQuery<'_>) -> Result<Page> {
        self.gated(self.sdk.list(query)).await
    }
}

async fn hold_scope(sdk: Arc<dyn Sdk>, opener: Opener) {
    let end = match sdk.open_scope().await {
        Err(error) => ScopeEnd::NeverEntered(error),
        Ok(scope) => match until_closed(scope, &opener).await {
            Ok(()) => ScopeEnd::Restored,
            Err(error) => ScopeEnd::RestoreFailed(error),
        },
    };
    if let Some(turned_away) = opener.close(end) {
        // The scope's participants hear of the failure before the waiters do.
        let _ = sdk.next_turn().await;
        drop(turned_away);
    }
}

async fn until_closed(scope: OpenScope, opener: &Opener) -> Result<()> {
    if scope.is_usable {
        opener.mark_entered();
    }
    let emptied = async {
        opener.emptied().await;
        let _ = scope.release.await;
    };
    match select(scope.settled, std::pin::pin!(emptied)).await {
        Either::Left((Err(error), _)) => Err(error),
        // It returned without waiting for its callback. Calls in flight still need the gate held.
        Either::Left((Ok(()), emptied)) => {
            emptied.await;
            Ok(())
        }
        Either::Right(((), settled)) => settled.await,
    }
}

fn identity_of(backend: &BackendConfig) -> String {
    match backend {
        BackendConfig::Local => "local".to_owned(),
        BackendConfig::Profile(profile) => format!("profile {profile}"),
        BackendConfig::Cloud { url, api_key } => {
            let key_digest = hex::encode(&Sha256::digest(api_key)[..8]);
            format!("cloud {key_digest} {}", url.as_deref().unwrap_or_default())
        }
    }
}

fn refuse_what_the_sdk_lacks(spec: &CreateSpec) -> Result<()> {
    let machine = &spec.machine;
    let asked_for = [
        ("network", machine.egress.network.is_some()),
        ("secrets", !machine.egress.secrets().is_empty()),
        ("diskMiB", machine.disk_mib.is_some()),
        ("user", machine.user.is_some()),
        ("registryAuth", machine.registry_auth.is_some()),
        ("mounts", !machine.mounts().is_empty()),
    ];
    match asked_for.into_iter().find(|(_, is_set)| *is_set) {
        Some((feature, _)) => Err(needs_native(feature)),
        None => Ok(()),
    }
}
