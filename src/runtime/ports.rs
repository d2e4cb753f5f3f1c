//! Servers in a sandbox.

use std::sync::Arc;
use std::time::Duration;

use super::connections::{Connections, Retry};
use super::ownership::replaced;
use crate::backoff::Backoff;
use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass};
use crate::provider::helper::Socket;
use crate::provider::{AgentAccess, Connection};

pub const DEFAULT_WAIT_MS: f64 = 60_000.0;

pub struct Ports(pub(super) Arc<Connections>);

/// A port of one sandbox, through its restarts, and never of a later holder of its name.
pub struct Target {
    name: String,
    port: u16,
    fingerprint: String,
    access: AgentAccess,
}

impl Ports {
    pub async fn connect(&self, name: &str, port: u16) -> Result<Socket> {
        self.0.context.provider.require_agent("connect")?;
        let dial = |connection| open(connection, port);
        self.0.retrying(name, Retry::Briefly, dial).await
    }

    /// Waits until a server accepts a connection, which is then closed.
    pub async fn wait(&self, name: &str, port: u16, timeout: Option<Budget>) -> Result<()> {
        self.0.context.provider.require_agent("waitForPort")?;
        let poll = |connection: Arc<dyn Connection>| async move {
            let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(100));
            loop {
                match open(connection.clone(), port).await {
                    // Such as a refusal, or a server that is too busy to accept.
                    Err(Error::Socket { .. }) => backoff.pause().await,
                    outcome => return outcome.map(drop),
                }
            }
        };
        let waiting = self.0.retrying(name, Retry::Persistently, poll);
        let Some(timeout) = timeout else {
            return waiting.await;
        };
        timeout.limit(waiting).await.unwrap_or_else(|| {
            Err(SdkClass::PORT_TIMEOUT.error(format!(
                "Nothing accepted a connection on port {port} of sandbox \"{name}\" within {}ms",
                timeout.ms
            )))
        })
    }

    /// No server need be listening yet.
    pub async fn target(&self, name: &str, port: u16) -> Result<Target> {
        let access = self.0.context.provider.require_agent("forwardPort")?;
        let look = |connection: Arc<dyn Connection>| async move {
            connection.helper().await?;
            Ok(Target {
                name: name.to_owned(),
                port,
                fingerprint: access.to(&*connection).fingerprint.clone(),
                access,
            })
        };
        self.0.retrying(name, Retry::Briefly, look).await
    }

    pub async fn connect_to(&self, target: &Target) -> Result<Socket> {
        let dial = |connection: Arc<dyn Connection>| async move {
            if target.access.to(&*connection).fingerprint != target.fingerprint {
                return Err(replaced(&target.name));
            }
            open(connection, target.port).await
        };
        self.0.retrying(&target.name, Retry::Briefly, dial).await
    }
}

async fn open(connection: Arc<dyn Connection>, port: u16) -> Result<Socket> {
    connection.helper().await?.connect(port).await
}
