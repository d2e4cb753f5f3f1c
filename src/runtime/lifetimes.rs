//! The time at which a sandbox stops itself, which any process can move.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use guest_protocol::record::{Action, Answer, Call, Lifetime};

use super::connections::{Connections, Retry};
use crate::budget::{Budget, FOR_EVER};
use crate::error::Result;
use crate::provider::helper::records::{ask, record_error};
use crate::provider::helper::unfitting;
use crate::provider::{Address, Connection, LIFETIME_LABEL, Sandbox, label};

#[derive(Clone)]
pub struct Lifetimes(pub(super) Arc<Connections>);

/// The change that makes a sandbox end this long from now.
pub fn lasting(time: Duration) -> Lifetime {
    match u64::try_from(time.as_nanos().div_ceil(1_000_000)) {
        Ok(ms) if time < FOR_EVER => Lifetime::Exactly(ms),
        _ => Lifetime::Unlimited,
    }
}

impl Lifetimes {
    /// Gives when the sandbox then ends, by this limit or by `maxDurationSeconds`.
    pub async fn change(&self, sandbox: &Address, change: Lifetime) -> Result<Option<SystemTime>> {
        let feature = match change {
            Lifetime::Unchanged => "getLifetime",
            _ => "setLifetime",
        };
        self.0.context.provider.require_agent(feature)?;
        let request =
            async |connection: Arc<dyn Connection>| change_over(&*connection, change).await;
        self.0.retrying(sandbox, Retry::Briefly, request).await
    }
}

pub(super) async fn given_at_launch(sandbox: &dyn Sandbox) -> Option<Lifetime> {
    let labels = sandbox.labels().await.ok()?;
    let ms = label(&labels, LIFETIME_LABEL)?.parse().ok()?;
    Some(lasting(Duration::from_millis(ms)))
}

/// Gives a boot the lifetime of its launch, unless it has had one. The client that began the boot may
/// have died before it could.
pub(super) async fn begin(sandbox: &dyn Sandbox, connection: &dyn Connection) -> Result<()> {
    if let Some(Lifetime::Exactly(ms)) = given_at_launch(sandbox).await {
        change_over(connection, Lifetime::UnlessSet(ms)).await?;
    }
    Ok(())
}

pub(super) async fn change_over(
    connection: &dyn Connection,
    change: Lifetime,
) -> Result<Option<SystemTime>> {
    let call = Call {
        state_dir: String::new(),
        action: Action::Lifetime(change),
    };
    // Counted from before the request, so that the guest's end is never the earlier.
    let asked = SystemTime::now();
    let left_ms = match ask(connection, call, Some(Duration::ZERO)).await? {
        Ok(Answer::Lifetime(left_ms)) => left_ms,
        Ok(_) => return Err(unfitting()),
        Err(failure) => return Err(record_error("The sandbox cannot keep a lifetime", &failure)),
    };
    let own_end = left_ms.map(|ms| asked + Budget::from_ms(ms as f64).duration());
    Ok(own_end.into_iter().chain(connection.ends_at()).min())
}
