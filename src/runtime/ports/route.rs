//! A port of a sandbox whose clients the host serves.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::sleep;

use super::{Ports, Target};
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::provider::helper::{Listener, Socket};
use crate::provider::{Address, Connection};
use crate::runtime::connections::{Retry, has_gone};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Dropping it closes the port.
pub struct Route {
    target: Target,
    /// The latest, which may have been lost with its connection.
    listener: Mutex<Arc<Listener>>,
}

impl Ports {
    /// Port 0 is any that is free.
    pub async fn expose(&self, sandbox: &Address, port: u16) -> Result<Route> {
        let access = self.0.context.provider.require_agent("exposeHostPort")?;
        let listen = async |connection: Arc<dyn Connection>| {
            let listener = connection.helper().await?.listen(port, None).await?;
            Ok(Route {
                target: Target::new(sandbox, listener.port(), access, &*connection),
                listener: Mutex::new(Arc::new(listener)),
            })
        };
        self.0.retrying(sandbox, Retry::Briefly, listen).await
    }

    /// Waits for the guest's next client, through dropped connections and restarts. It fails once
    /// the sandbox or the lease has gone.
    pub async fn accept(&self, route: &Route) -> Result<Socket> {
        loop {
            match self.listener_of(route).await?.accept().await {
                // Such as a guest that has no descriptor to spare.
                Err(error) if !is_final(&error) => sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    async fn listener_of(&self, route: &Route) -> Result<Arc<Listener>> {
        let mut listener = route.listener.lock().await;
        let mut backoff = Backoff::jittered();
        while listener.check_open().is_err() {
            let listen_again = async {
                let connection = self.0.reach(&route.target.sandbox).await?;
                route.target.check(&*connection)?;
                let helper = connection.helper().await?;
                helper.listen(route.port(), Some(&listener)).await
            };
            match listen_again.await {
                Ok(next) => *listener = Arc::new(next),
                Err(error) if is_final(&error) => return Err(error),
                Err(_) => backoff.pause().await,
            }
        }
        Ok(listener.clone())
    }
}

impl Route {
    pub fn port(&self) -> u16 {
        self.target.port
    }
}

fn is_final(error: &Error) -> bool {
    has_gone(error) || matches!(error, Error::LeaseLost { .. } | Error::Closed)
}
