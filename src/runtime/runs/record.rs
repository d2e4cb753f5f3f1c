//! Finds a run's record in a guest, and asks scripts about it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::events::Events;
use crate::error::{Error, ProbeFailure, Result, SdkClass, summary};
use crate::guest::calls::{self, Argv, Log, LogSize};
use crate::guest::verdict::{self, LogFile, Observation, Stamp, Status};
use crate::provider::{Connection, ExecOutput, ExecRequest, Owner, join};
use crate::runtime::context::{Context, DEFAULT_RUN_STATE_DIR};
use crate::runtime::scripts::{SCRIPT_TIMEOUT, answer, error_output, helper_failed};
use crate::text::lossy;

const WATCH_INTERVAL: Duration = Duration::from_millis(50);
/// How `lib/owner.sh` ends a script whose record belongs to another user.
const NOT_THE_OWNER: i64 = 77;
const MAX_KNOWN_OWNERS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunRef {
    pub sandbox: String,
    pub session_id: String,
    /// Never relied on. Empty where the caller has none.
    pub command_id: String,
}

/// The empty id would name the state folder itself.
pub fn check_session_id(session_id: &str) -> Result<()> {
    if session_id.is_empty() {
        return Err(Error::invalid("sessionId", "must not be empty"));
    }
    Ok(())
}

pub(super) fn unusable_folder(folder: &str, output: &ExecOutput) -> Error {
    let what = format!(
        "The guest folder \"{folder}\" cannot hold the records of durable runs (see `runStateDir`)"
    );
    // A shell's own `printf` may fail without a word.
    if output.stderr.trim_ascii().is_empty() {
        let cause = "it could not be written to, so the guest's disk may be full";
        return SdkClass::DISK_FULL.error(format!("{what}: {cause}"));
    }
    helper_failed(&what, output)
}

/// The folder that holds this guest's records, made ready once for each connection.
pub async fn state_dir(context: &Context, connection: &dyn Connection) -> Result<String> {
    let configured = &context.settings.run_state_dir;
    let Some(agent) = connection.agent() else {
        return Ok(configured.clone());
    };
    let fingerprint = &agent.fingerprint;
    // The link is for other clients. Going round it, we do not mind a command that clears /tmp.
    let (folder, argv, ready): (_, fn(&str, &str) -> Argv, _) =
        if configured == DEFAULT_RUN_STATE_DIR {
            (
                calls::linked_state_dir(configured, fingerprint),
                calls::link,
                "LINKED",
            )
        } else {
            (configured.clone(), calls::adopt, "DIRECTORY")
        };
    let prepare = || async {
        let output = connection
            .exec(context.run_record_script(argv(configured, fingerprint)))
            .await?;
        match answer(&output).trim() {
            word if word == ready => Ok(()),
            "DIRECTORY" => Err(None),
            _ => Err(Some(unusable_folder(&folder, &output))),
        }
    };
    match agent.state_dir.get_or_try_init(prepare).await {
        Ok(()) => Ok(folder),
        // Another client's real directory is at the default path. It may go, so we ask each time.
        Err(None) => Ok(configured.clone()),
        Err(Some(error)) => Err(error),
    }
}

/// Where a run's record is, or would be.
pub async fn run_dir(
    context: &Context,
    connection: &dyn Connection,
    session_id: &str,
) -> Result<String> {
    let state_dir = state_dir(context, connection).await?;
    Ok(calls::run_dir(&state_dir, session_id))
}

/// One run's directory, over one connection.
pub(super) struct Record<'a> {
    pub context: &'a Context,
    pub connection: Arc<dyn Connection>,
    pub run: &'a RunRef,
    pub state_dir: String,
    pub dir: String,
}

impl Record<'_> {
    /// Runs a script as the record's owner, since even root must not act on files that another user controls.
    pub async fn exec(&self, mut request: ExecRequest) -> Result<ExecOutput> {
        let Some(agent) = self.connection.agent() else {
            return self.connection.exec(request).await;
        };
        request.user = agent.record_owners.lock().get(&self.dir).cloned();
        let mut checked = request.clone();
        checked
            .env
            .push(("MSB_RECORD".to_owned(), self.dir.clone()));
        let output = self.connection.exec(checked).await?;
        if output.code != Some(NOT_THE_OWNER) {
            return Ok(output);
        }
        request.user = self.owner().await?;
        if let Some(owner) = request.user.clone() {
            let mut owners = agent.record_owners.lock();
            if owners.len() >= MAX_KNOWN_OWNERS {
                owners.clear();
            }
            owners.insert(self.dir.clone(), owner);
        }
        self.connection.exec(request).await
    }

    /// `None` if there is no record, or no way to ask.
    pub async fn owner(&self) -> Result<Option<String>> {
        if self.context.provider.agent_access().is_none() {
            return Ok(None);
        }
        let path = match self.dir.starts_with('/') {
            true => self.dir.clone(),
            false => join(&self.connection.helper().await?.workdir().await?, &self.dir),
        };
        let owner = (self.connection.files().stat(&path).await?).map(|node| node.owner);
        Ok(owner.map(|Owner { uid, gid }| format!("{uid}:{gid}")))
    }

    /// Runs a script that may wait for `hold`, and parses its answer.
    pub async fn ask<T>(
        &self,
        argv: Argv,
        hold: Duration,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        let request = ExecRequest {
            script_timeout: Some(SCRIPT_TIMEOUT + hold),
            ..self.context.run_record_script(argv)
        };
        self.answer_of(self.exec(request).await, parse)
    }

    pub fn answer_of<T>(
        &self,
        output: Result<ExecOutput>,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        let run = self.run;
        let output = output.map_err(|error| run.probe_rejected(error))?;
        // A stopping sandbox signals its requests. Asking again finds out whether that was it.
        if output.was_signalled {
            return Err(run.probe_rejected(Error::ConnectionLost {
                name: run.sandbox.clone(),
                detail: "the probe was killed by a signal".to_owned(),
            }));
        }
        if let Some(code) = output.code.filter(|code| *code != 0) {
            let detail = format!("the probe exited {code}: {}", error_output(&output));
            return Err(run.probe_failed(ProbeFailure::Transport, detail, None));
        }
        let answer = answer(&output);
        parse(&answer).filter(|_| !output.truncated).ok_or_else(|| {
            let detail = format!("the probe answered {}", summary(&answer));
            run.probe_failed(ProbeFailure::Unrecognized, detail, None)
        })
    }

    /// Runs a script that reads the log.
    pub async fn read_log(&self, log: Log, argv: Argv) -> Result<ExecOutput> {
        let failed = |detail, cause| self.run.log_unreadable(log.path(&self.dir), detail, cause);
        let output = self.exec(self.context.run_record_script(argv)).await;
        let output = output.map_err(|error| failed(error.to_string(), Some(error)))?;
        match output.code {
            Some(0) => Ok(output),
            Some(code) => {
                let said = summary(&lossy(output.stderr));
                Err(failed(format!("the read exited {code}: {said}"), None))
            }
            None => Err(failed(
                "the read ended without an exit code".to_owned(),
                None,
            )),
        }
    }

    /// The record as it is now.
    pub async fn observe(&self, log: Option<Log>) -> Result<Observation> {
        self.poll(Duration::ZERO, log.map(|log| (log, 0))).await
    }

    /// Waits until the run is over, another has taken its id, or its log has another length. It may
    /// also answer with no news.
    pub async fn next_change(
        &self,
        events: &Events,
        known: &Stamp,
        log: Option<LogSize>,
    ) -> Result<Observation> {
        let earliest = Instant::now() + WATCH_INTERVAL;
        let seen = if self.connection.agent().is_some() {
            self.next_event(events, known, log).await?
        } else {
            self.poll(self.connection.longest_wait(), log).await?
        };
        // A guest that answers at once with no news must not make the caller's loop spin.
        if seen.state.status == Status::Running
            && log.is_none_or(|(_, bytes)| seen.log == LogFile::Bytes(bytes))
        {
            sleep_until(earliest).await;
        }
        Ok(seen)
    }

    async fn next_event(
        &self,
        events: &Events,
        known: &Stamp,
        log: Option<LogSize>,
    ) -> Result<Observation> {
        let ask = |log| events.ask(self, calls::event_request(&self.run.session_id, known, log));
        let parse = |answer| self.answer_of(answer, verdict::observation);
        let Some((name, _)) = log else {
            return parse(ask(None).await);
        };
        tokio::select! {
            biased;
            grown = ask(log) => parse(grown),
            over = ask(None) => {
                parse(over)?;
                self.observe(Some(name)).await
            }
        }
    }

    async fn poll(&self, hold: Duration, log: Option<LogSize>) -> Result<Observation> {
        let argv = calls::watch(&self.dir, hold, WATCH_INTERVAL, log);
        self.ask(argv, hold, verdict::observation).await
    }
}

impl RunRef {
    pub(super) async fn record<'a>(
        &'a self,
        context: &'a Context,
        connection: Arc<dyn Connection>,
    ) -> Result<Record<'a>> {
        let state_dir = state_dir(context, &*connection).await?;
        Ok(Record {
            context,
            connection,
            run: self,
            dir: calls::run_dir(&state_dir, &self.session_id),
            state_dir,
        })
    }

    /// Its record, for a call whose failures are those of a status probe.
    pub(super) async fn probed<'a>(
        &'a self,
        context: &'a Context,
        connection: Arc<dyn Connection>,
    ) -> Result<Record<'a>> {
        let record = self.record(context, connection).await;
        record.map_err(|error| self.probe_rejected(error))
    }

    /// Its record, for a call whose failures are those of reading a log.
    pub(super) async fn logged<'a>(
        &'a self,
        context: &'a Context,
        connection: Arc<dyn Connection>,
    ) -> Result<Record<'a>> {
        self.record(context, connection).await.map_err(|error| {
            let dir = calls::run_dir(&context.settings.run_state_dir, &self.session_id);
            self.log_unreadable(Log::Out.path(&dir), error.to_string(), Some(error))
        })
    }

    /// The exit code, or `None` while the run goes on.
    pub(super) fn exit_code(&self, status: Status) -> Result<Option<i64>> {
        match status {
            Status::Running => Ok(None),
            Status::Exited(code) => Ok(Some(code)),
            Status::Lost(reason) => Err(self.lost(reason)),
            Status::Unknown(detail) => {
                Err(self.probe_failed(ProbeFailure::Transport, detail.to_owned(), None))
            }
        }
    }

    pub(super) fn with_command_id(&self, command_id: &str) -> Self {
        Self {
            command_id: command_id.to_owned(),
            ..self.clone()
        }
    }

    pub(super) fn lost(&self, reason: &'static str) -> Error {
        Error::RunLost {
            session_id: self.session_id.clone(),
            command_id: self.command_id.clone(),
            reason,
        }
    }

    pub(super) fn not_finished(&self) -> Error {
        Error::RunNotFinished {
            session_id: self.session_id.clone(),
            command_id: self.command_id.clone(),
        }
    }

    pub(super) fn log_unreadable(
        &self,
        path: String,
        detail: String,
        cause: Option<Error>,
    ) -> Error {
        Error::LogRead {
            session_id: self.session_id.clone(),
            path,
            detail,
            cause: cause.map(Box::new),
        }
    }

    pub(super) fn probe_rejected(&self, error: Error) -> Error {
        self.probe_failed(ProbeFailure::Transport, error.to_string(), Some(error))
    }

    fn probe_failed(&self, reason: ProbeFailure, detail: String, cause: Option<Error>) -> Error {
        Error::StatusProbe {
            session_id: self.session_id.clone(),
            command_id: self.command_id.clone(),
            reason,
            detail,
            cause: cause.map(Box::new),
        }
    }
}
