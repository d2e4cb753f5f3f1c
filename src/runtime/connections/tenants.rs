//! The way to a sandbox for a lease's handle, and for the lease's own requests.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Connections, has_gone};
use crate::error::{Error, Result};
use crate::provider::{Address, Connection, Entry, is_pool_member_name};

impl Connections {
    /// A connection whose calls carry the address's pass.
    pub async fn reach(self: &Arc<Self>, sandbox: &Address) -> Result<Arc<dyn Connection>> {
        let Some(pass) = &sandbox.pass else {
            return self.connect(&sandbox.name).await;
        };
        self.context.provider.require_agent("leaseKey")?;
        match self.connect(&sandbox.name).await {
            Ok(connection) => connection.under(pass),
            Err(error) if has_ended_lease(&sandbox.name, &error) => Err(pass.lost(&sandbox.name)),
            Err(error) => Err(error),
        }
    }

    /// For a request that must not wait on the service's lookups, as when it has asked for a minute's
    /// quiet. After `delay` it dials the sandbox directly as well.
    pub async fn connect_urgently(
        self: &Arc<Self>,
        sandbox: &Entry,
        delay: Duration,
    ) -> Result<Arc<dyn Connection>> {
        let Some(known) = self.context.provider.last_seen_as(sandbox) else {
            return self.connect(&sandbox.name).await;
        };
        let directly = async {
            sleep(delay).await;
            // It is not cached, since the name may be another sandbox's by now.
            let defaults = (self.ownership).exec_defaults(&sandbox.name, &sandbox.identity);
            (known.connect(self.context.settings.connect_timeout, defaults)).await
        };
        let mut directly = std::pin::pin!(directly);
        tokio::select! {
            biased;
            looked_up = self.connect(&sandbox.name) => match looked_up {
                Err(error) if !super::is_out_of_reach(&error) => directly.await.or(Err(error)),
                looked_up => looked_up,
            },
            dialled = &mut directly => dialled,
        }
    }
}

/// A plain lease outlasts a stop, and a pool's does not.
fn has_ended_lease(name: &str, error: &Error) -> bool {
    let has_stopped = error.is_already_stopped() && !error.is_revocation();
    has_gone(error) || (has_stopped && is_pool_member_name(name))
}
