//! Warm leases. The guest keeps each sandbox's lease, so clients need nothing else in common.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use tokio::time::timeout;
use uuid::Uuid;

use super::connect::replaced;
use super::retry::{Retry, is_out_of_reach};
use super::scripts::{answer, helper_failed};
use super::{Lookup, Runtime};
use crate::error::{Error, Result};
use crate::guest::calls;
use crate::guest::verdict::{self, LeaseAnswer};
use crate::provider::{Entry, Guest, Identity, needs_native};

/// How long to try to give back a lease that no caller received. After that it is left to expire.
const GIVE_BACK_PATIENCE: Duration = Duration::from_secs(10);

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

/// A request for a lease that the guest may have granted. Dropped with no answer, it releases it.
struct Unanswered {
    runtime: Arc<Runtime>,
    holder: Option<Holder>,
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        let Some(holder) = self.holder.take() else {
            return;
        };
        let runtime = self.runtime.clone();
        let release = async move {
            drop(timeout(GIVE_BACK_PATIENCE, runtime.release_lease(&holder)).await);
        };
        (self.runtime.spawn)(release.boxed());
    }
}

impl Runtime {
    /// `None` only if every match is leased, stopped or gone. One that could not be asked is an error.
    ///
    /// # Cancel safety
    /// Dropping it releases, in the background, a lease that the guest had already granted.
    pub async fn acquire_lease(
        self: &Arc<Self>,
        lookup: Lookup,
        ttl: Duration,
    ) -> Result<Option<Lease>> {
        // Without an identity, a sandbox cannot be told from a copy of it.
        if !self.provider.is_native() {
            return Err(needs_native("acquireLease"));
        }
        let id = Uuid::new_v4().simple().to_string();
        let mut first_failure = None;
        for entry in self.find_under_policy(lookup).await? {
            let holder = Holder {
                sandbox: entry.name.clone(),
                id: id.clone(),
                token: 0,
            };
            let mut unanswered = Unanswered {
                runtime: self.clone(),
                holder: Some(holder.clone()),
            };
            let answer = self
                .ask_lease(&entry.name, &entry.identity, "acquire", &id, ttl)
                .await;
            if answer.as_ref().err().is_none_or(is_out_of_reach) {
                unanswered.holder = None;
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

    /// Gives the new expiry. An expired lease is still its holder's until another takes it.
    pub async fn renew_lease(
        self: &Arc<Self>,
        holder: &Holder,
        ttl: Duration,
    ) -> Result<SystemTime> {
        match self
            .ask_lease(&holder.sandbox, &None, "renew", &holder.id, ttl)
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
    pub async fn release_lease(self: &Arc<Self>, holder: &Holder) -> Result<()> {
        match self
            .ask_lease(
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
    async fn ask_lease(
        self: &Arc<Self>,
        name: &str,
        listed_as: &Identity,
        action: &str,
        holder: &str,
        ttl: Duration,
    ) -> Result<(LeaseAnswer, SystemTime)> {
        let ask = |guest: Arc<dyn Guest>| async move {
            // The labels that matched were those of the sandbox in the listing.
            if listed_as.is_some() && *listed_as != guest.identity() {
                return Err(replaced(name));
            }
            let agent = guest.agent().ok_or_else(|| needs_native("acquireLease"))?;
            let expires_at = SystemTime::now() + ttl;
            let output = guest
                .exec(self.script(calls::lease(agent.fingerprint(), action, holder, ttl)))
                .await?;
            let verdict = verdict::lease(&answer(&output)).ok_or_else(|| {
                let what = format!(
                    "Could not {action} the lease on sandbox \"{name}\", which is kept under its /var/tmp"
                );
                helper_failed(&what, &output)
            })?;
            Ok((verdict, expires_at))
        };
        self.retrying(name, Retry::Briefly, ask).await
    }
}
