//! Who holds a sandbox, for a caller who does not want it.

use std::time::Duration;

use guest_protocol::lease::{Action, Answer};
use guest_protocol::record::MAX_SAFE_INTEGER;

use super::{Holder, Leases};
use crate::budget::Budget;
use crate::error::Result;
use crate::provider::helper::unfitting;

pub struct Holding {
    pub token: u64,
    /// `None` while the run that it is tied to lives.
    pub left: Option<Duration>,
}

impl Leases {
    /// `None` if the sandbox is free.
    pub async fn inspect(&self, name: &str) -> Result<Option<Holding>> {
        (self.connections.context.provider).require_agent("getLease")?;
        let nobody = Holder::new(self.sandboxes.entry_meant_by(name).await?, Duration::ZERO);
        match self.ask(&nobody, Action::Show).await?.0 {
            Answer::Seen(None) => Ok(None),
            Answer::Seen(Some(seen)) if seen.token <= MAX_SAFE_INTEGER => Ok(Some(Holding {
                token: seen.token,
                left: (seen.left_ms).map(|ms| Budget::from_ms(ms as f64).duration()),
            })),
            _ => Err(unfitting()),
        }
    }
}
