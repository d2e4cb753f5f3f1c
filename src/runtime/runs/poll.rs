//! The questions that are answered at once: a run's status, the end of its log, and all runs.

use std::time::Duration;

use guest_protocol::run::{Ending, Listed, Log, LogFile, Loss, Status};

use super::{RunRef, Runs, check_session_id};
use crate::error::{Result, SdkClass};
use crate::guest::session;
use crate::guest::tail::TAIL_BYTES;
use crate::provider::{Address, AnySupervisor, LogTail};
use crate::runtime::connections::Retry;
use crate::text::lossy;

pub struct ListedRun {
    /// `None` for a hashed id that was not recorded.
    pub session_id: Option<String>,
    /// Empty until the run has a process.
    pub command_id: String,
    pub status: Status,
    /// Says nothing unless the run has exited.
    pub ending: Ending,
    /// Since 1970.
    pub started: Option<Duration>,
    pub ended: Option<Duration>,
}

impl Runs {
    /// The exit code, or `None` while the run goes on.
    pub async fn status(&self, run: &RunRef) -> Result<Option<i64>> {
        let status = self.ask(run, Retry::Briefly, async |guest| guest.status(run).await);
        run.exit_code(status.await?)
    }

    pub async fn log(&self, run: &RunRef) -> Result<LogTail> {
        (self.ask(run, Retry::Briefly, async |guest| guest.log_tail(run).await)).await
    }

    /// The end of its log, and after that of a separate stderr, which is where a crash is told.
    pub async fn both_logs(&self, run: &RunRef) -> Result<String> {
        let end_of_stderr = async |guest: AnySupervisor| {
            let LogFile::Bytes(size) = guest.observe(run, Some(Log::Err)).await?.log else {
                return Ok(Vec::new());
            };
            let bytes = size.min(TAIL_BYTES as u64);
            Ok(guest
                .read(run, Log::Err, size - bytes, bytes)
                .await?
                .1
                .into())
        };
        let (stdout, stderr) =
            tokio::try_join!(self.log(run), self.ask(run, Retry::Briefly, end_of_stderr))?;
        Ok(stdout.text + &lossy(stderr))
    }

    pub async fn result(&self, run: &RunRef) -> Result<(i64, LogTail)> {
        (self.ask(run, Retry::Briefly, async |guest| guest.result(run).await)).await
    }

    pub async fn command(&self, run: &RunRef) -> Result<String> {
        let command = self.ask(run, Retry::Briefly, async |guest| guest.command(run).await);
        command.await?.ok_or_else(|| run.lost(Loss::Missing))
    }

    pub async fn list(&self, sandbox: &Address) -> Result<Vec<ListedRun>> {
        self.listing(sandbox, None).await
    }

    /// What a listing says of one run.
    pub async fn info(&self, run: &RunRef) -> Result<ListedRun> {
        check_session_id(&run.session_id)?;
        let listed = self
            .listing(&run.sandbox, Some(&run.session_id))
            .await?
            .pop();
        Ok(ListedRun {
            session_id: Some(run.session_id.clone()),
            ..listed.ok_or_else(|| run.lost(Loss::Missing))?
        })
    }

    async fn listing(&self, sandbox: &Address, session_id: Option<&str>) -> Result<Vec<ListedRun>> {
        let list = async |connection| self.context.supervisor(connection).list(session_id).await;
        let runs = (self.connections.retrying(sandbox, Retry::Briefly, list)).await?;
        let name = &sandbox.name;
        let failed = |why: String| {
            SdkClass::HELPER_FAILED.error(format!(
                "The runs of sandbox \"{name}\" could not be listed: {why}"
            ))
        };
        let runs = runs.map_err(failed)?;
        for run in &runs {
            if let Status::Unknown(doubt) = run.state.status {
                return Err(failed(format!("for one of them, {}", doubt.reason())));
            }
        }
        Ok(runs.into_iter().filter_map(ListedRun::of).collect())
    }
}

impl ListedRun {
    /// `None` for a folder that no session id leads to, or that was removed meanwhile.
    fn of(run: Listed) -> Option<Self> {
        let session_id = session::id_of(&run.name, &run.id);
        let status = match run.state.status {
            Status::Exited(code) => Status::of_code(code),
            status => status,
        };
        let time = |(seconds, nanoseconds): (u32, u32)| Duration::new(seconds.into(), nanoseconds);
        let is_run = session_id.is_some() || session::is_hashed(&run.name);
        (is_run && status != Status::MISSING).then(|| Self {
            session_id,
            command_id: run.state.stamp.pid,
            status,
            ending: run.state.ending,
            started: run.started.map(time),
            ended: run
                .ended
                .map(time)
                .filter(|_| matches!(status, Status::Exited(_))),
        })
    }
}
