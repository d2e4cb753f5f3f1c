//! Waiting for a run, ending it, and removing its record.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use guest_protocol::run::{Ending, Killed, Loss, Stamp, State};
use tokio::time::sleep;

use super::{RunRef, Runs, check_session_id, next_change};
use crate::budget::within;
use crate::data::{Declare, ToJs, Types, Value};
use crate::error::{Error, Result, SdkClass};
use crate::provider::{AnySupervisor, QUESTION_TIMEOUT};
use crate::runtime::connections::{Retry, is_out_of_reach};

/// Between TERM and KILL, unless the caller says otherwise.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(2);
const AWAKE_RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq, ToJs)]
pub struct Outcome {
    pub exit_code: i64,
    pub reason: Ending,
}

impl Declare for Ending {
    fn declare(_: &mut Types) -> String {
        Self::ALL
            .map(|ending| format!("{:?}", ending.word()))
            .join(" | ")
    }
}

impl ToJs for Ending {
    fn to_js(self) -> Value {
        self.word().to_js()
    }
}

impl Runs {
    /// # Cancel safety
    /// Dropping it ends the watcher in the guest, and leaves the run alone.
    pub async fn wait(&self, run: &RunRef) -> Result<Outcome> {
        self.context.until_closed(self.outcome(run, None)).await
    }

    /// # Cancel safety
    /// Once the guest has the request, it carries it through.
    pub async fn kill(&self, run: &RunRef, grace: Duration) -> Result<()> {
        self.kill_meant(run, OnceLock::new(), grace).await
    }

    /// Unless `meant` is set, it is the run that has the id when the guest is first asked.
    pub(super) async fn kill_meant(
        &self,
        run: &RunRef,
        meant: OnceLock<Stamp>,
        grace: Duration,
    ) -> Result<()> {
        let failed = |why: &str| {
            SdkClass::KILL_FAILED.error(format!(
                "Run \"{}\" could not be killed: {why}",
                run.session_id
            ))
        };
        let kill = async |guest: AnySupervisor| {
            // A repeat must not kill a later run that has taken the id.
            let seen = guest.observe(run, None).await?.state.stamp;
            match meant.get_or_init(|| seen.clone()) {
                meant if meant.is_same_run(&seen) => guest.kill(run, meant, grace).await,
                _ => Ok(Killed::Gone),
            }
        };
        // A guest that ends each request would be asked for ever, and `kill` takes no signal.
        let asking = self.ask(run, Retry::Persistently, kill);
        let answer = within(grace + 2 * QUESTION_TIMEOUT, asking).await;
        match answer.ok_or_else(|| failed("the guest never answered"))?? {
            Killed::Gone => {}
            Killed::Refused(status) => drop(run.exit_code(status)?),
            Killed::Survived => {
                return Err(failed(
                    "some of its processes outlived SIGKILL, or belong to another user",
                ));
            }
        }
        // The supervisor records the result once the tree is gone. A poll after this call must see it.
        match within(QUESTION_TIMEOUT, self.outcome(run, meant.get().cloned())).await {
            Some(Ok(_) | Err(Error::RunLost { .. })) => Ok(()),
            Some(Err(error)) => Err(error),
            None => Err(failed("it is still running")),
        }
    }

    /// Ends the run and what it left behind first, which only its record can find.
    pub async fn kill_and_remove(&self, run: &RunRef, grace: Duration) -> Result<()> {
        match self.kill(run, grace).await {
            Ok(()) => self.remove(run).await,
            Err(Error::RunLost { reason, .. }) if reason == Loss::Missing.reason() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Succeeds if there is no record. It is sent once, since a repeat could meet a new run.
    pub async fn remove(&self, run: &RunRef) -> Result<()> {
        check_session_id(&run.session_id)?;
        let connection = self.connections.reach(&run.sandbox).await?;
        let Some(kept) = self.context.supervisor(connection).remove(run).await? else {
            return Ok(());
        };
        run.exit_code(kept.status)?;
        Err(run.with_command_id(&kept.stamp.pid).not_finished())
    }

    /// A sandbox is not idle while a request is open, so this holds one for as long as the run
    /// lasts. The task belongs to no call, and so does not keep Node alive.
    pub(super) fn keep_awake(self: &Arc<Self>, run: RunRef) {
        if !self.awake.lock().insert(run.clone()) {
            return;
        }
        let runs = self.clone();
        tokio::spawn(async move {
            while let Err(error) = runs.context.until_closed(runs.outcome(&run, None)).await {
                if matches!(error, Error::Closed | Error::RunLost { .. }) || is_out_of_reach(&error)
                {
                    break;
                }
                sleep(AWAKE_RETRY_PAUSE).await;
            }
            runs.awake.lock().remove(&run);
        });
    }

    pub(super) async fn outcome(&self, run: &RunRef, mut known: Option<Stamp>) -> Result<Outcome> {
        loop {
            // The id may be freed and taken while we wait, so first learn which run is meant.
            let watch = async |guest: AnySupervisor| match &known {
                None => guest.observe(run, None).await,
                Some(known) => next_change(&*guest, run, known, None).await,
            };
            let State {
                status,
                ending: reason,
                stamp,
            } = self.ask(run, Retry::Persistently, watch).await?.state;
            if let Some(earlier) = known.filter(|earlier| !earlier.is_same_run(&stamp)) {
                return Err(run.with_command_id(&earlier.pid).lost(Loss::Missing));
            }
            if let Some(exit_code) = run.with_command_id(&stamp.pid).exit_code(status)? {
                return Ok(Outcome { exit_code, reason });
            }
            known = Some(stamp);
        }
    }
}
