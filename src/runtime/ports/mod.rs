//! Servers in a sandbox, and a way from the sandbox to one of the host's.

mod route;

use std::sync::Arc;
use std::time::Duration;

pub use self::route::Route;
use super::connections::{Connections, Retry};
use super::ownership::replaced;
use super::runs::{RunRef, Runs};
use crate::backoff::Backoff;
use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass};
use crate::provider::helper::Socket;
use crate::provider::{Address, AgentAccess, Connection};
use crate::text::{keep_tail, lossy};

/// How much of a dead server's log an error's message quotes.
const QUOTED_BYTES: usize = 2000;
pub const DEFAULT_WAIT_MS: f64 = 60_000.0;

pub struct Ports(pub(super) Arc<Connections>);

/// A port of one sandbox, through its restarts, and never of a later holder of its name.
pub struct Target {
    sandbox: Address,
    port: u16,
    fingerprint: String,
    access: AgentAccess,
}

impl Ports {
    pub async fn connect(&self, sandbox: &Address, port: u16) -> Result<Socket> {
        self.0.context.provider.require_agent("connect")?;
        let dial = |connection| open(connection, port);
        self.0.retrying(sandbox, Retry::Briefly, dial).await
    }

    /// Waits until a server accepts a connection, which is then closed. It fails once `server` has ended.
    pub async fn wait(
        &self,
        sandbox: &Address,
        port: u16,
        timeout: Option<Budget>,
        server: Option<(&Runs, RunRef)>,
    ) -> Result<()> {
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
        let (name, listening) = (
            &sandbox.name,
            self.0.retrying(sandbox, Retry::Persistently, poll),
        );
        let waiting = async {
            match &server {
                None => listening.await,
                Some((runs, run)) => tokio::select! {
                    biased;
                    outcome = listening => outcome,
                    outcome = self.outlast(runs, run, port) => outcome,
                },
            }
        };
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

    /// Waits for the end of a server's run. That is a failure, unless it has left a daemon on the port.
    async fn outlast(&self, runs: &Runs, run: &RunRef, port: u16) -> Result<()> {
        let exit_code = runs.wait(run).await?.exit_code;
        if self.connect(&run.sandbox, port).await.is_ok() {
            return Ok(());
        }
        let output = runs.both_logs(run).await?;
        let mut quoted = output.trim_end().as_bytes().to_vec();
        keep_tail(&mut quoted, QUOTED_BYTES);
        let log = match lossy(quoted) {
            text if text.is_empty() => "It printed nothing".to_owned(),
            text => format!("Its log ends with:\n{text}"),
        };
        let session_id = run.session_id.clone();
        Err(Error::RunEnded {
            message: format!(
                "Run \"{session_id}\" ended with exit code {exit_code} before anything accepted a connection on port {port}. {log}"
            ),
            session_id,
            exit_code,
            output,
        })
    }

    /// No server need be listening yet.
    pub async fn target(&self, sandbox: &Address, port: u16) -> Result<Target> {
        let access = self.0.context.provider.require_agent("forwardPort")?;
        let look = |connection: Arc<dyn Connection>| async move {
            // Any call shows that the helper runs, and that a lease is still good.
            connection.ids_of(Some("0")).await?;
            Ok(Target::new(sandbox, port, access, &*connection))
        };
        self.0.retrying(sandbox, Retry::Briefly, look).await
    }

    pub async fn connect_to(&self, target: &Target) -> Result<Socket> {
        let dial = |connection: Arc<dyn Connection>| async move {
            target.check(&*connection)?;
            open(connection, target.port).await
        };
        self.0.retrying(&target.sandbox, Retry::Briefly, dial).await
    }
}

impl Target {
    fn new(sandbox: &Address, port: u16, access: AgentAccess, connection: &dyn Connection) -> Self {
        Self {
            sandbox: sandbox.clone(),
            fingerprint: access.to(connection).fingerprint.clone(),
            port,
            access,
        }
    }

    /// With a pass, the guest has the last word.
    fn check(&self, connection: &dyn Connection) -> Result<()> {
        if self.sandbox.pass.is_none() && self.access.to(connection).fingerprint != self.fingerprint
        {
            return Err(replaced(&self.sandbox.name));
        }
        Ok(())
    }
}

async fn open(connection: Arc<dyn Connection>, port: u16) -> Result<Socket> {
    connection.helper().await?.connect(port).await
}
