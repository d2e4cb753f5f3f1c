//! Waiting for a run, ending it, and removing its record.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::sleep;

use super::Runs;
use super::record::{RunRef, check_session_id};
use crate::budget::within;
use crate::data::{Declare, ToJs, Types, Value};
use crate::error::{Error, Result, SdkClass};
use crate::guest::calls;
use crate::guest::verdict::{self, Ending, Observation, Stamp, Status, lost};
use crate::runtime::connections::{Retry, is_out_of_reach};
use crate::runtime::scripts::SCRIPT_TIMEOUT;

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

/// The answer of a script that either acts on a run or says what state kept it from doing so.
fn done_or_status(answer: &str, done: &str) -> Option<Option<Status>> {
    if answer.trim() == done {
        Some(None)
    } else {
        verdict::status(answer).map(Some)
    }
}

impl Runs {
    /// # Cancel safety
    /// Dropping it ends the watcher in the guest, and leaves the run alone.
    pub async fn wait(&self, run: &RunRef) -> Result<Outcome> {
        check_session_id(&run.session_id)?;
        self.context.until_closed(self.outcome(run, None)).await
    }

    /// # Cancel safety
    /// Once the guest has the request, it carries it through.
    pub async fn kill(&self, run: &RunRef, grace: Duration) -> Result<()> {
        check_session_id(&run.session_id)?;
        let failed = |why: &str| {
            SdkClass::KILL_FAILED.error(format!(
                "Run \"{}\" could not be killed: {why}",
                run.session_id
            ))
        };
        let meant = OnceLock::new();
        let kill = |connection| async {
            let record = run.probed(&self.context, connection).await?;
            // A repeat must not kill a later run that has taken the id.
            let seen = record.observe(None).await?.stamp;
            if !meant.get_or_init(|| seen.clone()).is_same_run(&seen) {
                return Ok(None);
            }
            let argv = calls::kill(&record.dir, &self.context.settings.shell, grace);
            let parse = |answer: &str| match answer.trim() {
                "SURVIVED" => Some(Err(failed(
                    "some of its processes outlived SIGKILL, or belong to another user",
                ))),
                answer => done_or_status(answer, "GONE").map(Ok),
            };
            record.ask(argv, grace, parse).await?
        };
        // A guest that ends each request would be asked for ever, and `kill` takes no signal.
        let asking = self
            .connections
            .retrying(&run.sandbox, Retry::Persistently, kill);
        let answer = within(grace + 2 * SCRIPT_TIMEOUT, asking).await;
        if let Some(status) = answer.ok_or_else(|| failed("the guest never answered"))?? {
            run.exit_code(status)?;
        }
        // The wrapper records the result once the tree is gone. A poll after this call must see it.
        match within(SCRIPT_TIMEOUT, self.outcome(run, meant.get().cloned())).await {
            Some(Ok(_) | Err(Error::RunLost { .. })) => Ok(()),
            Some(Err(error)) => Err(error),
            None => Err(failed("it is still running")),
        }
    }

    /// Ends the run and what it left behind first, which only its record can find.
    pub async fn kill_and_remove(&self, run: &RunRef, grace: Duration) -> Result<()> {
        match self.kill(run, grace).await {
            Ok(()) => self.remove(run).await,
            Err(Error::RunLost {
                reason: lost::MISSING,
                ..
            }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Succeeds if there is no record. It is sent once, since a repeat could meet a new run.
    pub async fn remove(&self, run: &RunRef) -> Result<()> {
        check_session_id(&run.session_id)?;
        let record = self
            .connections
            .retrying(&run.sandbox, Retry::Briefly, |connection| {
                run.probed(&self.context, connection)
            })
            .await?;
        let parse = |answer: &str| done_or_status(answer, "REMOVED");
        match record
            .ask(calls::remove(&record.dir), Duration::ZERO, parse)
            .await?
        {
            None | Some(Status::Lost(lost::MISSING)) => Ok(()),
            Some(status) => {
                run.exit_code(status)?;
                let pid = record.observe(None).await?.stamp.pid;
                Err(run.with_command_id(&pid).not_finished())
            }
        }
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

    async fn outcome(&self, run: &RunRef, mut known: Option<Stamp>) -> Result<Outcome> {
        loop {
            let watch = |connection| async {
                let record = run.probed(&self.context, connection).await?;
                // The id may be freed and taken while we wait, so first learn which run is meant.
                match &known {
                    None => record.observe(None).await,
                    Some(known) => record.next_change(&self.events, known, None).await,
                }
            };
            let Observation { stamp, state, .. } = self
                .connections
                .retrying(&run.sandbox, Retry::Persistently, watch)
                .await?;
            if let Some(earlier) = known.filter(|earlier| !earlier.is_same_run(&stamp)) {
                return Err(run.with_command_id(&earlier.pid).lost(lost::MISSING));
            }
            let seen = run.with_command_id(&stamp.pid);
            known = Some(stamp);
            if let Some(exit_code) = seen.exit_code(state.status)? {
                return Ok(Outcome {
                    exit_code,
                    reason: state.ending,
                });
            }
        }
    }
}
