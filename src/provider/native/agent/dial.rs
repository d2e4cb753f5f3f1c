//! Opens a connection to one particular sandbox, waiting for a turn if it has no connection to spare.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::client::Client;
use super::wire::Wire;
use crate::backoff::Backoff;
use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass};
use crate::provider::native::time_limit::{is_due, time_up};
use crate::provider::{Entry, Phase, Sandbox};

/// How long to wait for one of a sandbox's 128 connections.
const TURN_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a launch waits for a connection, before it leaves that to the first call.
pub const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Failure {
    /// The sandbox answered and hung up, as it does at its connection limit.
    TurnedAway(String),
    Transient(String),
    Final(String),
}

#[async_trait]
pub trait Endpoint: Sandbox {
    async fn open(&self) -> std::result::Result<Wire, Failure>;

    /// The sandbox as it is now, and never a later holder of its name.
    async fn look_again(&self) -> Result<Entry>;
}

/// No request is sent here, so trying again is always safe.
pub async fn dial(sandbox: &impl Endpoint, timeout: Budget) -> Result<Arc<Client>> {
    if timeout.is_spent() {
        return Err(Error::invalid("connectTimeoutMs", "must be above 0"));
    }
    let name = &sandbox.entry().name;
    require_status(sandbox.entry(), &["running", "draining", "stopping"])?;
    let mut backoff = Backoff::jittered();
    loop {
        let (detail, keep_trying_for) = match timeout.limit(attempt(sandbox)).await {
            Some(Ok(client)) => {
                tracing::debug!(sandbox = name, "connected to the guest agent");
                return Ok(client);
            }
            Some(Err(Failure::TurnedAway(detail))) => (detail, TURN_TIMEOUT),
            Some(Err(Failure::Transient(detail))) => (detail, timeout.duration()),
            Some(Err(Failure::Final(detail))) => (detail, Duration::ZERO),
            None => {
                return Err(unreachable(
                    name,
                    &format!("timed out after {}ms", timeout.ms),
                ));
            }
        };
        require_status(&still_there(sandbox).await?, &["running"])?;
        if backoff.elapsed() >= keep_trying_for {
            return Err(unreachable(name, &detail));
        }
        backoff.pause().await;
    }
}

pub async fn attempt(sandbox: &impl Endpoint) -> std::result::Result<Arc<Client>, Failure> {
    greet(&sandbox.entry().name, sandbox.open().await?).await
}

pub async fn greet(name: &str, wire: Wire) -> std::result::Result<Arc<Client>, Failure> {
    Client::establish(name, wire)
        .await
        .map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => Failure::Final(error.to_string()),
            _ => Failure::TurnedAway(format!("turned away at the handshake: {error}")),
        })
}

pub async fn still_there(sandbox: &impl Endpoint) -> Result<Entry> {
    match sandbox.look_again().await {
        Err(error) if error.is_not_found() => Err(Error::NoLongerAvailable {
            name: sandbox.entry().name.clone(),
        }),
        entry => entry,
    }
}

fn require_status(sandbox: &Entry, running: &[&str]) -> Result<()> {
    let Entry { name, status, .. } = sandbox;
    if running.contains(&status.as_str()) {
        return Ok(());
    }
    let has_ended = matches!(Phase::of(status), Phase::Stopping | Phase::Halted);
    if has_ended && (sandbox.ends_at).is_some_and(|end| is_due(end, SystemTime::now())) {
        return Err(time_up(name));
    }
    let (name, status) = (name.clone(), status.clone());
    // In any other phase, whatever ran in the sandbox has ended or is about to.
    let is_halted = Phase::of(&status) != Phase::Unknown;
    let error = Error::Suspended { name, status };
    Err(if is_halted {
        SdkClass::NOT_RUNNING.error(error.to_string())
    } else {
        error
    })
}

fn unreachable(name: &str, detail: &str) -> Error {
    SdkClass::RUNTIME.error(format!(
        "runtime error: could not connect to the agent of sandbox \"{name}\": {detail}"
    ))
}
