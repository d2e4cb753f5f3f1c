//! Starts a durable run, or adopts the one that has its session id.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::Runs;
use super::record::{Record, RunRef, check_session_id, unusable_folder};
use crate::budget::Budget;
use crate::data::{IfTrue, ToJs};
use crate::error::{Error, Result};
use crate::guest::calls::{self, AdmitOptions, CommandSource};
use crate::guest::session::MAX_ID_BYTES;
use crate::guest::verdict::{self, Admission};
use crate::provider::{ExecOutput, ExecRequest, Pairs, Role, new_tag};
use crate::runtime::connections::Retry;
use crate::runtime::scripts::{answer, helper_failed, never_started};
use crate::runtime::staging::{MAX_ARGUMENT_BYTES, Staged, check_command_size, stage};

#[derive(Default)]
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
        let mut run = RunRef {
            sandbox: name.to_owned(),
            session_id: session_id.clone(),
            command_id: String::new(),
        };
        let prepare = |connection| async {
            let record = run.record(&self.context, connection).await?;
            if let Some(user) = &submission.user {
                record.make_room_for(user).await?;
            }
            Ok(record)
        };
        let record = self
            .connections
            .retrying(name, Retry::Briefly, prepare)
            .await?;
        let (connection, state_dir) = (&record.connection, &record.state_dir);

        let max_log_bytes = submission
            .max_log_bytes
            .or(self.context.settings.max_log_bytes);
        let options = AdmitOptions {
            kill_after: submission.kill_after,
            max_log_bytes: max_log_bytes.filter(|bytes| *bytes < u64::MAX),
            adopt_only: false,
            tag: connection.agent().map(|_| new_tag()),
            interactive: submission.interactive,
            separate_stderr: submission.separate_stderr,
        };
        let (request, _staged) = self
            .admission(&record, &submission.command, submission.user, options)
            .await?;
        let request = ExecRequest {
            // The command inherits its surroundings from the admission.
            role: Role::Plain,
            cwd: submission.cwd,
            env: submission.env,
            tag: options.tag,
            ..request
        };
        let first = connection.exec(request).await;
        // Only a command that is to start needs its folder, which one that ran may have removed.
        // And only a record's owner can look into it.
        let may_be_there = match &first {
            Err(error) => never_started(error),
            Ok(output) => {
                verdict::admission(&answer(output)) == Some(Admission::Unusable)
                    && connection.agent().is_some()
            }
        };
        let output = if may_be_there {
            match self.adopt(&record, &submission.command).await {
                Ok(output) if verdict::admission(&answer(&output)).is_some() => output,
                Err(other) if first.is_err() && !never_started(&other) => return Err(other),
                _ => first?,
            }
        } else {
            first?
        };

        let answer = answer(&output);
        let (command_id, reconciled) = match verdict::admission(&answer) {
            Some(Admission::Admitted(pid)) => (pid, false),
            Some(Admission::Claimed(pid)) => (pid, true),
            Some(Admission::Conflict) => return Err(Error::SessionConflict { session_id }),
            Some(Admission::Unusable) => return Err(unusable_folder(state_dir, &output)),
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
        command_id.clone_into(&mut run.command_id);
        if submission.keep_awake {
            self.keep_awake(run.clone());
        }
        Ok(Submitted {
            session_id: run.session_id,
            command_id: run.command_id,
            reconciled: IfTrue(reconciled),
        })
    }

    /// A command that is too long for an argument comes with the file that holds it.
    async fn admission(
        &self,
        record: &Record<'_>,
        command: &str,
        user: Option<String>,
        options: AdmitOptions,
    ) -> Result<(ExecRequest, Option<Staged>)> {
        let mut staged = None;
        if command.len() > MAX_ARGUMENT_BYTES {
            let content = |_: &str| command.to_owned().into();
            staged = Some(stage(&self.connections, &record.connection, &user, content).await?);
        }
        let path = staged.as_ref().map(Staged::path);
        let source = (path.as_deref()).map_or(CommandSource::Inline(command), CommandSource::File);
        let (session_id, shell) = (&record.run.session_id, &self.context.settings.shell);
        let argv = calls::admit(source, &record.state_dir, session_id, shell, options);
        Ok((
            ExecRequest {
                user,
                ..self.context.run_record_script(argv)
            },
            staged,
        ))
    }

    async fn adopt(&self, record: &Record<'_>, command: &str) -> Result<ExecOutput> {
        let options = AdmitOptions {
            adopt_only: true,
            ..AdmitOptions::default()
        };
        let owner = record.owner().await.ok().flatten();
        let (request, _staged) = self.admission(record, command, owner, options).await?;
        record.connection.exec(request).await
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
        // An injected SDK takes no stdin and no user, and a call that stayed open would keep the process alive.
        let features = [
            ("keepAwake", submission.keep_awake),
            ("interactive", submission.interactive),
            ("user", submission.user.is_some()),
        ];
        if let Some((feature, _)) = features.into_iter().find(|(_, is_used)| *is_used) {
            self.context.provider.require_agent(feature)?;
        }
        check_command_size(&submission.command)
    }
}

impl Record<'_> {
    /// The state folder belongs to the sandbox's user, and only root can write there as well.
    async fn make_room_for(&self, user: &str) -> Result<()> {
        let (context, connection) = (self.context, &*self.connection);
        let access = context.provider.require_agent("user")?;
        let uid = connection.ids_of(Some(user)).await?.uid;
        if uid != 0 && uid != access.command_user(connection).await?.uid {
            let share = calls::share(&self.state_dir, &access.to(connection).fingerprint);
            connection.exec(context.run_record_script(share)).await?;
        }
        Ok(())
    }
}
