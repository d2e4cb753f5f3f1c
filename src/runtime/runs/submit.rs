//! Starts a durable run, or adopts the one that has its session id.

use std::sync::Arc;
use std::time::Duration;

use guest_protocol::percent;
use guest_protocol::process::Size;
use guest_protocol::run::Job;
use uuid::Uuid;

use super::{RunRef, Runs, check_session_id};
use crate::budget::Budget;
use crate::data::{IfTrue, ToJs};
use crate::error::{Error, Result};
use crate::guest::session::{MAX_ID_BYTES, is_hashed};
use crate::provider::{Address, Pairs, new_tag};
use crate::runtime::commands::check_command_size;
use crate::runtime::processes::name_terminal;

#[derive(Clone, Default)]
pub struct Submission {
    pub command: String,
    pub session_id: Option<String>,
    pub cwd: Option<String>,
    pub env: Pairs,
    pub user: Option<String>,
    /// Always refused: it would limit the admission and not the run.
    pub timeout: Option<Budget>,
    pub kill_after: Option<Duration>,
    /// Unset, the runtime's. `u64::MAX` is no limit.
    pub max_log_bytes: Option<u64>,
    pub keep_awake: bool,
    pub interactive: bool,
    pub separate_stderr: bool,
    pub terminal: Option<Size>,
    pub abandon_after: Option<Duration>,
    /// As [`Job::is_for_model`].
    pub is_for_model: bool,
    /// As [`Job::place`].
    pub place: Option<String>,
}

#[derive(Debug, ToJs)]
pub struct Submitted {
    pub session_id: String,
    pub command_id: String,
    /// Whether the run was there already.
    pub reconciled: IfTrue,
}

impl Runs {
    /// The admission is sent once. If its answer is lost, the caller finds out by submitting again.
    pub async fn submit(
        self: &Arc<Self>,
        sandbox: &Address,
        mut submission: Submission,
    ) -> Result<Submitted> {
        let session_id = (submission.session_id.take())
            .unwrap_or_else(|| format!("run-{}-{}", sandbox.name, Uuid::new_v4()));
        self.check_submission(&session_id, &submission)?;
        let mut run = RunRef {
            sandbox: sandbox.clone(),
            session_id: session_id.clone(),
            command_id: String::new(),
        };
        let settings = &self.context.settings;
        let max_log_bytes = submission.max_log_bytes.or(settings.max_log_bytes);
        // Rounded up, so that no deadline comes early.
        let milliseconds = |time: Duration| time.as_nanos().div_ceil(1_000_000).try_into().ok();
        if submission.terminal.is_some() {
            name_terminal(&mut submission.env);
        }
        let job = Job {
            command: submission.command,
            id: is_hashed(&run.name()).then(|| percent::encode(&session_id)),
            shell: settings.shell.clone(),
            env: submission.env,
            cwd: submission.cwd,
            user: submission.user,
            tag: new_tag(),
            kill_after_ms: submission.kill_after.and_then(milliseconds),
            max_log_bytes: max_log_bytes.filter(|bytes| *bytes < u64::MAX),
            is_interactive: submission.interactive || submission.terminal.is_some(),
            terminal: submission.terminal,
            abandon_after_ms: submission.abandon_after.and_then(milliseconds),
            separates_stderr: submission.separate_stderr,
            is_for_model: submission.is_for_model,
            place: submission.place,
        };
        let connection = self.connections.reach_after_watches(sandbox).await?;
        let admitted = self
            .context
            .supervisor(connection)
            .submit(&run, job)
            .await?;
        run.command_id = admitted.command_id;
        if submission.keep_awake {
            self.keep_awake(run.clone());
        }
        Ok(Submitted {
            session_id,
            command_id: run.command_id,
            reconciled: IfTrue(admitted.is_adopted),
        })
    }

    fn check_submission(&self, session_id: &str, submission: &Submission) -> Result<()> {
        if let Some(timeout) = submission.timeout {
            return Err(Error::RunTimeoutUnsupported {
                session_id: session_id.to_owned(),
                timeout_ms: timeout.ms,
            });
        }
        check_session_id(session_id)?;
        if session_id.len() > MAX_ID_BYTES {
            return Err(Error::invalid(
                "sessionId",
                format!("must be at most {MAX_ID_BYTES} bytes"),
            ));
        }
        if submission.terminal.is_some() && submission.separate_stderr {
            let problem = "cannot go with `tty`, since a terminal has one output";
            return Err(Error::invalid("separateStderr", problem));
        }
        // An injected SDK takes no stdin and no user, and a call that stayed open would keep the process alive.
        let features = [
            ("keepAwake", submission.keep_awake),
            ("interactive", submission.interactive),
            ("tty", submission.terminal.is_some()),
            ("abandonAfterMs", submission.abandon_after.is_some()),
            ("user", submission.user.is_some()),
        ];
        if let Some((feature, _)) = features.into_iter().find(|(_, is_used)| *is_used) {
            self.context.provider.require_agent(feature)?;
        }
        check_command_size(&submission.command)
    }
}
