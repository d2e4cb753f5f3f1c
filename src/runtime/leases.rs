//! Warm leases. The guest keeps each sandbox's lease, so clients need nothing else in common.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use scopeguard::ScopeGuard;
use tokio::time::timeout;
use uuid::Uuid;

use super::connections::{Connections, Retry, is_out_of_reach};
use super::ownership::replaced;
use super::sandboxes::{Lookup, Sandboxes};
use super::scripts::{answer, helper_failed};
use crate::error::{Error, Result};
use crate::guest::calls;
use crate::guest::verdict::{self, LeaseAnswer};
use crate::provider::{Connection, Entry, Identity};

/// How long to try to give back a lease that no caller received. After that it is left to expire.
const GIVE_BACK_TIMEOUT: Duration = Duration::from_secs(10);

/// Who holds, or held, a lease.
#[derive(Clone, Debug)]
pub struct Holder {
    pub sandbox: String,
    /// Unique, so that a request can be sent again, and means nothing to any other sandbox.
    pub id: String,
    pub token: u64,
}

#[derive(Debug)]
pub struct Lease {
    pub entry: Entry,
    pub holder: Holder,
    pub expires_at: SystemTime,
}

pub struct Leases {
    connections: Arc<Connections>,
    sandboxes: Arc<Sandboxes>,
}

impl Leases {
    pub(super) fn new(connections: &Arc<Connections>, sandboxes: &Arc<Sandboxes>) -> Arc<Self> {
        Arc::new(Self {
            connections: connections.clone(),
            sandboxes: sandboxes.clone(),
        })
    }

    /// `None` only if every match is leased, stopped or gone. One that could not be asked is an error.
    ///
    /// # Cancel safety
    /// Dropping it releases, in the background, a lease that the guest had already granted.
    pub async fn acquire(self: &Arc<Self>, lookup: Lookup, ttl: Duration) -> Result<Option<Lease>> {
        // Without an identity, a sandbox cannot be told from a copy of it.
        self.connections
            .context
            .provider
            .require_agent("acquireLease")?;
        let id = Uuid::new_v4().simple().to_string();
        let mut first_failure = None;
        for entry in self.sandboxes.find_under_policy(lookup).await? {
            let holder = Holder {
                sandbox: entry.name.clone(),
                id: id.clone(),
                token: 0,
            };
            let unanswered = scopeguard::guard(holder.clone(), |holder| self.give_back(holder));
            let answer = self
                .ask(&entry.name, &entry.identity, "acquire", &id, ttl)
                .await;
            if answer.as_ref().err().is_none_or(is_out_of_reach) {
                ScopeGuard::into_inner(unanswered);
            }
            match answer {
                Ok((LeaseAnswer::Held { token }, expires_at)) => {
                    return Ok(Some(Lease {
                        entry,
                        holder: Holder { token, ..holder },
                        expires_at,
                    }));
                }
                Err(error) if !is_out_of_reach(&error) => {
                    first_failure = first_failure.or(Some(error))
                }
                Ok(_) | Err(_) => {}
            }
        }
        first_failure.map_or(Ok(None), Err)
    }

    /// For a request that had no answer, and that the guest may have granted.
    fn give_back(self: &Arc<Self>, holder: Holder) {
        let leases = self.clone();
        let release =
            async move { drop(timeout(GIVE_BACK_TIMEOUT, leases.release(&holder)).await) };
        (self.connections.context.spawn)(release.boxed());
    }

    /// Gives the new expiry. An expired lease is still its holder's until another takes it.
    pub async fn renew(&self, holder: &Holder, ttl: Duration) -> Result<SystemTime> {
        match self
            .ask(&holder.sandbox, &None, "renew", &holder.id, ttl)
            .await
        {
            Ok((LeaseAnswer::Held { token }, expires_at)) if token == holder.token => {
                Ok(expires_at)
            }
            Err(error) if !error.is_gone() && !matches!(error, Error::NoLongerAvailable { .. }) => {
                Err(error)
            }
            Ok(_) | Err(_) => Err(Error::LeaseLost {
                name: holder.sandbox.clone(),
                token: holder.token,
            }),
        }
    }

    /// In a sandbox that has stopped, the lease is left to expire.
    pub async fn release(&self, holder: &Holder) -> Result<()> {
        match self
            .ask(
                &holder.sandbox,
                &None,
                "release",
                &holder.id,
                Duration::ZERO,
            )
            .await
        {
            Err(error) if !is_out_of_reach(&error) => Err(error),
            Ok(_) | Err(_) => Ok(()),
        }
    }

    /// The expiry is counted from before the request, so the guest's is never the earlier.
    async fn ask(
        &self,
        name: &str,
        listed_as: &Identity,
        action: &str,
        holder: &str,
        ttl: Duration,
    ) -> Result<(LeaseAnswer, SystemTime)> {
        let context = &self.connections.context;
        let access = context.provider.require_agent("acquireLease")?;
        let ask = |connection: Arc<dyn Connection>| async move {
            // The labels that matched were those of the sandbox in the listing.
            if listed_as.is_some() && *listed_as != connection.identity() {
                return Err(replaced(name));
            }
            let call = calls::lease(&access.to(&*connection).fingerprint, action, holder, ttl);
            let expires_at = SystemTime::now() + ttl;
            let output = connection.exec(context.script(call)).await?;
            let verdict = verdict::lease(&answer(&output)).ok_or_else(|| {
                let what = format!(
                    "Could not {action} the lease on sandbox \"{name}\", which is kept under its /var/tmp"
                );
                helper_failed(&what, &output)
            })?;
            Ok((verdict, expires_at))
        };
        self.connections.retrying(name, Retry::Briefly, ask).await
    }
}
