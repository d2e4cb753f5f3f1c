//! Finds a run's record in a guest, and asks scripts about it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::error::{Error, ProbeFailure, Result, SdkClass, summary};
use crate::guest::calls::{self, Argv, Watch};
use crate::guest::verdict::{self, Sighting, Status};
use crate::provider::{ExecOutput, ExecRequest, Guest};
use crate::runtime::scripts::{SCRIPT_PATIENCE, answer, complaint, helper_failed};
use crate::runtime::{DEFAULT_RUN_STATE_DIR, Runtime};

use super::RunRef;

/// How long one request waits in the guest before it is renewed, which shows that the peer lives.
const HOLD: Duration = Duration::from_secs(60);
/// An injected SDK cannot cancel a request, and makes other calls on the sandbox wait behind it.
const INJECTED_HOLD: Duration = Duration::from_millis(400);
/// The agent's code for a death by any signal.
const KILLED: i64 = -1;
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// The empty id would name the state folder itself.
pub(super) fn check_session_id(session_id: &str) -> Result<()> {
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

impl Runtime {
    /// The folder that holds this guest's records, made ready once for each connection.
    pub(super) async fn state_dir(&self, guest: &dyn Guest) -> Result<String> {
        let configured = &self.settings.run_state_dir;
        let Some(agent) = guest.agent() else {
            return Ok(configured.clone());
        };
        let fingerprint = agent.fingerprint();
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
            let output = guest
                .exec(self.run_record_script(argv(configured, fingerprint)))
                .await?;
            match answer(&output).trim() {
                word if word == ready => Ok(()),
                "DIRECTORY" => Err(None),
                _ => Err(Some(unusable_folder(&folder, &output))),
            }
        };
        match agent.facts().state_dir.get_or_try_init(prepare).await {
            Ok(()) => Ok(folder),
            // Another client's real directory is at the default path. It may go, so we ask each time.
            Err(None) => Ok(configured.clone()),
            Err(Some(error)) => Err(error),
        }
    }

    pub(super) async fn record<'a>(
        &'a self,
        guest: Arc<dyn Guest>,
        run: &'a RunRef,
    ) -> Result<Record<'a>> {
        let state_dir = self.state_dir(guest.as_ref()).await?;
        Ok(Record {
            runtime: self,
            dir: calls::run_dir(&state_dir, &run.session_id),
            guest,
            run,
        })
    }

    /// Like `record`, for a call whose failures are those of a status probe.
    pub(super) async fn probed<'a>(
        &'a self,
        guest: Arc<dyn Guest>,
        run: &'a RunRef,
    ) -> Result<Record<'a>> {
        self.record(guest, run)
            .await
            .map_err(|error| run.probe_rejected(error))
    }
}

/// One run's directory, over one connection.
pub(super) struct Record<'a> {
    pub runtime: &'a Runtime,
    pub guest: Arc<dyn Guest>,
    pub run: &'a RunRef,
    pub dir: String,
}

impl Record<'_> {
    /// Runs a script that may wait for `hold`, and parses its answer.
    pub async fn ask<T>(
        &self,
        argv: Argv,
        hold: Duration,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        let request = ExecRequest {
            patience: Some(SCRIPT_PATIENCE + hold),
            ..self.runtime.run_record_script(argv)
        };
        let run = self.run;
        let output = self
            .guest
            .exec(request)
            .await
            .map_err(|error| run.probe_rejected(error))?;
        // A stopping sandbox signals its requests. Asking again finds out whether that was it.
        if output.code == Some(KILLED) && self.guest.agent().is_some() {
            return Err(run.probe_rejected(Error::LinkLost {
                name: run.sandbox.clone(),
                detail: "the probe was killed by a signal".to_owned(),
            }));
        }
        if let Some(code) = output.code.filter(|code| *code != 0) {
            let detail = format!("the probe exited {code}: {}", complaint(&output));
            return Err(run.probe_failed(ProbeFailure::Transport, detail, None));
        }
        let answer = answer(&output);
        parse(&answer).filter(|_| !output.truncated).ok_or_else(|| {
            let detail = format!("the probe answered {}", summary(&answer));
            run.probe_failed(ProbeFailure::Unrecognized, detail, None)
        })
    }

    /// A watch that answers as soon as the run is over.
    pub fn until_over(&self) -> Watch {
        Watch {
            hold: if self.guest.agent().is_some() {
                HOLD
            } else {
                INJECTED_HOLD
            },
            interval: WATCH_INTERVAL,
            log_bytes: None,
        }
    }

    /// The record as it is now.
    pub async fn glance(&self) -> Result<Sighting> {
        self.watch(Watch {
            hold: Duration::ZERO,
            ..self.until_over()
        })
        .await
    }

    pub async fn watch(&self, watch: Watch) -> Result<Sighting> {
        let earliest = Instant::now() + watch.interval.min(watch.hold);
        let seen = self
            .ask(
                calls::watch(&self.dir, watch),
                watch.hold,
                verdict::sighting,
            )
            .await?;
        // A guest that answers at once with no news must not make the caller's loop spin.
        if seen.state.status == Status::Running
            && watch
                .log_bytes
                .is_none_or(|bytes| seen.log_bytes == Some(bytes))
        {
            sleep_until(earliest).await;
        }
        Ok(seen)
    }
}

impl RunRef {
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

    pub(super) fn log_unreadable(&self, dir: &str, detail: String, cause: Option<Error>) -> Error {
        Error::LogRead {
            session_id: self.session_id.clone(),
            path: calls::log_path(dir),
            detail,
            cause: cause.map(Box::new),
        }
    }

    fn probe_rejected(&self, error: Error) -> Error {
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
