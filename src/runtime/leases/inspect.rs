//! What a caller who does not want a sandbox can learn of its lease, and do about it.

use std::sync::Arc;
use std::time::Duration;

use guest_protocol::lease::{Action, Answer, Stage};
use guest_protocol::record::{Lifetime, MAX_SAFE_INTEGER};

use super::{Attempt, Holder, Leases};
use crate::budget::{Budget, within};
use crate::data::{OrNull, ToJs};
use crate::error::{Error, Result, SdkClass};
use crate::provider::helper::unfitting;
use crate::provider::{Address, Entry, POOL_LABEL, POOL_VERSION_LABEL, Phase, label};
use crate::runtime::connections::is_out_of_reach;
use crate::runtime::lifetimes::Lifetimes;

/// Long enough for a stop, after which nobody can take the lease anyway.
const REMOVAL_TTL: Duration = Duration::from_secs(400);

pub struct Holding {
    pub token: u64,
    /// `None` while the run that it is tied to lives.
    pub left: Option<Duration>,
}

#[derive(ToJs)]
pub struct PoolMember {
    pool: String,
    version: OrNull<String>,
    stage: MemberStage,
}

#[derive(ToJs)]
enum MemberStage {
    Starting,
    Ready,
    Leased,
    Failed,
    Abandoned,
    Retiring,
    Stopped,
}

impl Leases {
    /// `None` if the sandbox is free.
    pub async fn inspect(&self, name: &str) -> Result<Option<Holding>> {
        (self.connections.context.provider).require_agent("getLease")?;
        let sandbox = self.sandboxes.entry_meant_by(name).await?;
        Ok(self.show(sandbox).await?.1)
    }

    pub async fn is_known_free(&self, name: &str) -> bool {
        (self.inspect(name).await)
            .map_or_else(|error| is_out_of_reach(&error), |held| held.is_none())
    }

    /// `None` if no pool made the sandbox. This does not count as looking after it.
    pub async fn member(&self, name: &str) -> Result<Option<PoolMember>> {
        (self.connections.context.provider).require_agent("getPoolMember")?;
        let sandbox = self.sandboxes.meant_by(name).await?;
        let labels = sandbox.labels().await?;
        let Some(pool) = label(&labels, POOL_LABEL) else {
            return Ok(None);
        };
        let stage = match Phase::of(&sandbox.entry().status) {
            Phase::Created | Phase::Starting => MemberStage::Starting,
            Phase::Stopping => MemberStage::Retiring,
            Phase::Halted => MemberStage::Stopped,
            Phase::Running | Phase::Unknown => {
                match self
                    .show(self.sandboxes.seen(name, sandbox.entry()))
                    .await?
                {
                    (Stage::Blank, _) | (Stage::New, Some(_)) => MemberStage::Starting,
                    (Stage::New, None) => MemberStage::Failed,
                    (Stage::Ready, None) => MemberStage::Ready,
                    (Stage::Ready | Stage::Used, Some(_)) => MemberStage::Leased,
                    (Stage::Used, None) => MemberStage::Abandoned,
                    (Stage::Dead, _) => MemberStage::Retiring,
                }
            }
        };
        Ok(Some(PoolMember {
            pool: pool.to_owned(),
            version: OrNull(label(&labels, POOL_VERSION_LABEL).map(str::to_owned)),
            stage,
        }))
    }

    async fn show(&self, sandbox: Entry) -> Result<(Stage, Option<Holding>)> {
        let nobody = Holder::new(sandbox, Duration::ZERO);
        match self.ask(&nobody, Action::Show).await?.0 {
            Answer::Seen(stage, seen) if seen.is_none_or(|seen| seen.token <= MAX_SAFE_INTEGER) => {
                let holding = seen.map(|seen| Holding {
                    token: seen.token,
                    left: (seen.left_ms).map(|ms| Budget::from_ms(ms as f64).duration()),
                });
                Ok((stage, holding))
            }
            _ => Err(unfitting()),
        }
    }

    /// For a call that does not go through the guest. A guest that runs and does not answer may have
    /// another tenant by now, so that fails too.
    pub async fn check_pass(&self, sandbox: &Address) -> Result<()> {
        if sandbox.pass.is_none() {
            return Ok(());
        }
        let limit = self.connections.context.settings.connect_timeout.duration();
        let lifetimes = Lifetimes(self.connections.clone());
        // It is the cheapest of calls, and any would do.
        match within(limit, lifetimes.change(sandbox, Lifetime::Unchanged)).await {
            Some(Err(lost @ Error::LeaseLost { .. })) => Err(lost),
            Some(Ok(_)) => Ok(()),
            Some(Err(error)) if is_out_of_reach(&error) => Ok(()),
            Some(Err(_)) | None => Err(SdkClass::RUNTIME.error(format!(
                "runtime error: sandbox \"{}\" did not say whether this handle's lease holds. To act whoever holds it, use a handle without `leaseKey`",
                sandbox.name
            ))),
        }
    }

    /// A pool ends a lease by destroying its sandbox, which a call sees only as a lost connection.
    pub async fn as_tenant<T>(
        &self,
        sandbox: &Address,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        match call.await {
            Err(error) if error.is_connection_lost() => {
                let lost = self.check_pass(sandbox).await.err();
                Err(lost.filter(Error::is_revocation).unwrap_or(error))
            }
            outcome => outcome,
        }
    }

    /// Says whether the sandbox is gone. It takes the lease first, so that no tenant can arrive meanwhile.
    pub async fn destroy_unless_leased(self: &Arc<Self>, name: &str) -> Result<bool> {
        let context = &self.connections.context;
        context.provider.require_agent("destroyUnlessLeased")?;
        let sandbox = match self.sandboxes.require_owned(name).await {
            Ok(Some(sandbox)) => Some(self.sandboxes.seen(name, sandbox.entry())),
            Ok(None) => {
                return Err(SdkClass::NOT_OWNED.error(format!(
                    "Sandbox \"{name}\" is not owned by this runtime, so it cannot be destroyed. Look it up with `owned: true`"
                )));
            }
            Err(error) if is_out_of_reach(&error) => None,
            Err(error) => return Err(error),
        };
        let Some(holder) = sandbox.map(|sandbox| Holder::new(sandbox, REMOVAL_TTL)) else {
            return self.sandboxes.destroy(name).await.map(|()| true);
        };
        let take = async {
            match self.attempt(holder.clone(), Action::Acquire).await? {
                // A pool's sandbox takes only a claim.
                Attempt::Refused { is_held: false, .. } => {
                    let claim = Action::claim(&Stage::ALL, Stage::Dead);
                    self.attempt(holder.clone(), claim).await
                }
                attempt => Ok(attempt),
            }
        };
        let taken = within(context.settings.connect_timeout.duration(), take).await;
        match taken.unwrap_or_else(|| Err(no_answer(name))) {
            Ok(Attempt::Refused { .. }) => return Ok(false),
            Err(error) if !is_out_of_reach(&error) => return Err(error),
            _ => {}
        }
        let destroyed = self.sandboxes.destroy(name).await;
        if destroyed.is_err() {
            let _ = self.release(&holder, None).await;
        }
        destroyed.map(|()| true)
    }
}

pub fn no_answer(name: &str) -> Error {
    SdkClass::RUNTIME.error(format!(
        "runtime error: sandbox \"{name}\" did not say whether it has a tenant, and so was left"
    ))
}
