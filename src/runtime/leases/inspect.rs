//! Who holds a sandbox, for a caller who does not want it.

use std::sync::Arc;
use std::time::Duration;

use super::{Holder, Leases};
use crate::budget::Budget;
use crate::error::Result;
use crate::guest::lease::{Answer, Kind, POOL_HOLDER, Request, Seen, TiedRun};
use crate::provider::{Connection, Entry};

pub struct Holding {
    pub token: u64,
    /// `None` while the run that it is tied to lives.
    pub left: Option<Duration>,
}

impl Leases {
    /// `None` if the sandbox is free.
    pub async fn inspect(&self, name: &str) -> Result<Option<Holding>> {
        (self.connections.context.provider).require_agent("getLease")?;
        let sandbox = &self.sandboxes.entry_meant_by(name).await?;
        let seen = match self.show(sandbox, Kind::Plain).await? {
            Some(seen) if seen.holder == POOL_HOLDER => self.show(sandbox, Kind::Pool).await?,
            seen => seen,
        };
        let Some(Seen {
            token,
            mut left_cs,
            ttl_cs,
            run_dir,
            ..
        }) = seen
        else {
            return Ok(None);
        };
        if let Some(run_dir) = &run_dir {
            let ask = |connection: Arc<dyn Connection>, _| async move {
                self.tied_run(&*connection, sandbox, run_dir).await
            };
            match self.in_sandbox(sandbox, ask).await? {
                TiedRun::Live => return Ok(Some(Holding { token, left: None })),
                TiedRun::Over { age_cs } => left_cs = left_cs.max(ttl_cs.saturating_sub(age_cs)),
            }
        }
        let left = Some(Budget::from_ms(left_cs as f64 * 10.0).duration());
        Ok((left_cs > 0).then_some(Holding { token, left }))
    }

    async fn show(&self, sandbox: &Entry, kind: Kind) -> Result<Option<Seen>> {
        let nobody = Holder::new(sandbox.clone(), kind, Duration::ZERO);
        Ok(match self.ask(&nobody, Request::Show).await?.0 {
            Answer::Seen(seen) => Some(seen),
            _ => None,
        })
    }
}
