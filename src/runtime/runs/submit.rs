//! Starts a durable run, or adopts the one that has its session id.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::Runs;
use super::record::{RunRef, check_session_id, state_dir, unusable_folder};
use crate::budget::Budget;
use crate::data::{IfTrue, ToJs};
use crate::error::{Error, Result};
use crate::guest::calls::{self, AdmitOptions, CommandSource};
use crate::guest::session::MAX_ID_BYTES;
use crate::guest::verdict::{self, Admission};
use crate::provider::{ExecRequest, Pairs, Role, new_tag};
use crate::runtime::connections::Retry;
use crate::runtime::scripts::{answer, helper_failed, never_started};
use crate::runtime::staging::{MAX_ARGUMENT_BYTES, check_command_size, stage};

#[derive(Default)]
pub struct Submission {
    pub command: String,
    pub session_id: Option<String>,
    pub cwd: Option<String>,
    pub env: Pairs,
    /// Always refused: it would limit the admission and not the run.
    pub timeout: Option<Budget>,
    pub kill_after: Option<Duration>,
    /// Unset, the runtime's. `u64::MAX` is no limit.
    pub max_log_bytes: Option<u64>,
    pub keep_awake: bool,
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
        name: &str,
        mut submission: Submission,
    ) -> Result<Submitted> {
        let session_id = (submission.session_id.take())
            .unwrap_or_else(|| format!("run-{name}-{}", Uuid::new_v4()));
        self.check_submission(&session_id, &submission)?;
        let (connection, state_dir) = self
            .connections
            .retrying(name, Retry::Briefly, |connection| async {
                let state_dir = state_dir(&self.context, &*connection).await?;
                Ok((connection, state_dir))
            })
            .await?;

        let mut staged = None;
        if submission.command.len() > MAX_ARGUMENT_BYTES {
            let command = |_: &str| std::mem::take(&mut submission.command).into();
            staged = Some(stage(&self.connections, &connection, command).await?);
        }
        let path = staged.as_ref().map(|file| file.path());
        let command = path.as_deref().map_or(
            CommandSource::Inline(&submission.command),
            CommandSource::File,
        );
        let max_log_bytes = submission
            .max_log_bytes
            .or(self.context.settings.max_log_bytes);
        let options = AdmitOptions {
            kill_after: submission.kill_after,
            max_log_bytes: max_log_bytes.filter(|bytes| *bytes < u64::MAX),
            adopt_only: false,
            tag: connection.agent().map(|_| new_tag()),
        };
        let admit = |options| {
            let argv = calls::admit(
                command,
                &state_dir,
                &session_id,
                &self.context.settings.shell,
                options,
            );
            self.context.run_record_script(argv)
        };
        let request = ExecRequest {
            // The command inherits its surroundings from the admission.
            role: Role::Plain,
            cwd: submission.cwd,
            env: submission.env,
            tag: options.tag,
            ..admit(options)
        };
        let output = match connection.exec(request).await {
            // Only a command that is to start needs its folder. One that ran may have removed it.
            Err(error) if never_started(&error) => {
                let adopt = admit(AdmitOptions {
                    adopt_only: true,
                    ..AdmitOptions::default()
                });
                match connection.exec(adopt).await {
                    Ok(output) if verdict::admission(&answer(&output)).is_some() => output,
                    Err(other) if !never_started(&other) => return Err(other),
                    _ => return Err(error),
                }
            }
            output => output?,
        };

        let answer = answer(&output);
        let (command_id, reconciled) = match verdict::admission(&answer) {
            Some(Admission::Admitted(pid)) => (pid, false),
            Some(Admission::Claimed(pid)) => (pid, true),
            Some(Admission::Conflict) => return Err(Error::SessionConflict { session_id }),
            Some(Admission::Unusable) => return Err(unusable_folder(&state_dir, &output)),
            None => {
                let code = output
                    .code
                    .map_or("unknown".to_owned(), |code| code.to_string());
                let what = format!(
                    "The admission of run \"{session_id}\" returned no verdict (exit {code})"
                );
                return Err(helper_failed(&what, &output));
            }
        };
        let run = RunRef {
            sandbox: name.to_owned(),
            session_id,
            command_id: command_id.to_owned(),
        };
        if submission.keep_awake {
            self.keep_awake(run.clone());
        }
        Ok(Submitted {
            session_id: run.session_id,
            command_id: run.command_id,
            reconciled: IfTrue(reconciled),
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
        // A call that stayed open in an injected SDK would keep the process alive.
        if submission.keep_awake {
            self.context.provider.require_agent("keepAwake")?;
        }
        check_command_size(&submission.command)
    }
}
