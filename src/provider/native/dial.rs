//! Opens a link to one particular sandbox, waiting for a turn if it has no connection to spare.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use microsandbox::sandbox::{SandboxHandle, SandboxStatus};
use microsandbox::{AgentClient, MicrosandboxError};
use tokio::time::Instant;
use tokio_tungstenite::tungstenite;

use super::backend::{Backend, Place};
use super::link::Link;
use super::retry::{self, Backoff};
use super::wire::Wire;
use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass};

/// How long to wait for one of a sandbox's 128 connections.
const TURN_PATIENCE: Duration = Duration::from_secs(300);

enum Failure {
    /// The sandbox answered and hung up, as it does at its connection limit.
    TurnedAway(String),
    Transient(String),
    Final(String),
}

/// No request is sent here, so trying again is always safe.
pub async fn dial(backend: &Backend, handle: &SandboxHandle, timeout: Budget) -> Result<Arc<Link>> {
    if timeout.is_spent() {
        return Err(Error::invalid("connectTimeoutMs", "must be above 0"));
    }
    let name = handle.name();
    require_running(handle, &[SandboxStatus::Running, SandboxStatus::Draining])?;
    let started = Instant::now();
    let mut backoff = Backoff::new();
    loop {
        let attempt = timeout.limit(attempt(backend, handle)).await;
        let (detail, patience) = match attempt {
            Some(Ok(link)) => {
                // A local socket goes by name, which may have changed hands since the lookup.
                if backend.is_local() {
                    refresh(backend, handle).await?;
                }
                tracing::debug!(sandbox = name, "connected to the guest agent");
                return Ok(link);
            }
            Some(Err(Failure::TurnedAway(detail))) => (detail, TURN_PATIENCE),
            Some(Err(Failure::Transient(detail))) => (detail, timeout.duration()),
            Some(Err(Failure::Final(detail))) => (detail, Duration::ZERO),
            None => {
                return Err(unreachable(
                    name,
                    &format!("timed out after {}ms", timeout.ms),
                ));
            }
        };
        require_running(&refresh(backend, handle).await?, &[SandboxStatus::Running])?;
        if started.elapsed() >= patience {
            return Err(unreachable(name, &detail));
        }
        backoff.pause().await;
    }
}

async fn attempt(
    backend: &Backend,
    handle: &SandboxHandle,
) -> std::result::Result<Arc<Link>, Failure> {
    let wire = match (&backend.place, handle.cloud()) {
        (Place::Cloud(access), Some(cloud)) => Wire::cloud(access, &cloud.id)
            .await
            .map_err(upgrade_failure)?,
        _ => {
            let endpoint = backend
                .scoped(async { AgentClient::socket_path(handle.name()) })
                .await;
            let endpoint = endpoint.map_err(|error| Failure::Final(error.to_string()))?;
            let wire = Wire::local(&endpoint).await;
            wire.map_err(|error| Failure::Transient(error.to_string()))?
        }
    };
    Link::establish(handle.name(), wire)
        .await
        .map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => Failure::Final(error.to_string()),
            _ => Failure::TurnedAway(format!("turned away at the handshake: {error}")),
        })
}

fn upgrade_failure(error: tungstenite::Error) -> Failure {
    let detail = error.to_string();
    match error {
        tungstenite::Error::Http(response) => match response.status().as_u16() {
            429 => Failure::TurnedAway(detail),
            status if retry::is_transient_status(status) => Failure::Transient(detail),
            _ => Failure::Final(detail),
        },
        tungstenite::Error::Io(_) | tungstenite::Error::Protocol(_) => Failure::Transient(detail),
        _ => Failure::Final(detail),
    }
}

async fn refresh(backend: &Backend, handle: &SandboxHandle) -> Result<SandboxHandle> {
    retry::read(|| handle.refresh())
        .await
        .map_err(|error| match error {
            MicrosandboxError::SandboxNotFound(_) => Error::NoLongerAvailable {
                name: handle.name().to_owned(),
            },
            error => backend.error(&error),
        })
}

fn require_running(handle: &SandboxHandle, running: &[SandboxStatus]) -> Result<()> {
    let (name, status) = (handle.name(), handle.status_snapshot());
    if running.contains(&status) {
        return Ok(());
    }
    Err(SdkClass::NOT_RUNNING.error(format!(
        "sandbox '{name}' is not running (status: {status:?})"
    )))
}

fn unreachable(name: &str, detail: &str) -> Error {
    SdkClass::RUNTIME.error(format!(
        "runtime error: could not connect to the agent of sandbox \"{name}\": {detail}"
    ))
}
