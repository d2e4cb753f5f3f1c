//! A model's command, which is a durable run.

use std::time::Duration;

use futures::FutureExt;
use guest_protocol::run::{Ending, Gap, Loss};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{Workspace, Workspaces};
use crate::budget::FOR_EVER;
use crate::data::{OrNull, ToJs};
use crate::error::{Error, Result};
use crate::provider::Pairs;
use crate::runtime::connections::Retry;
use crate::runtime::runs::{DEFAULT_GRACE, Outcome, RunRef, Submission};
use crate::text::lossy;

/// A model that starts a server in the foreground must still get an answer.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// About 16,000 tokens.
const DEFAULT_OUTPUT_BYTES: usize = 64_000;
/// A print loop writes a gigabyte in seconds. The runtime's `maxLogBytes` takes its place.
const DEFAULT_LOG_BYTES: u64 = 256 << 20;

pub struct ShellCommand {
    pub text: String,
    /// The run's session id.
    pub key: Option<String>,
    /// It starts in the workspace.
    pub cwd: String,
    pub env: Pairs,
    pub timeout: Option<Duration>,
    pub interactive: bool,
    pub separate_stderr: bool,
}

#[derive(ToJs)]
pub struct RunResult {
    output: String,
    exit_code: OrNull<i64>,
    #[js(ts = "boolean")]
    truncated: bool,
    output_path: Option<String>,
}

impl Workspaces {
    /// # Cancel safety
    /// Dropping this ends a run that has no key, since nobody else could find it.
    pub async fn start(&self, workspace: Workspace, command: ShellCommand) -> Result<RunRef> {
        let (sender, started) = oneshot::channel();
        let (workspaces, has_key) = (self.clone(), command.key.is_some());
        let start = async move {
            if let Err(Ok(run)) = sender.send(workspaces.submit(&workspace, command, None).await)
                && !has_key
            {
                let _ = workspaces.runs.kill_and_remove(&run, DEFAULT_GRACE).await;
            }
        };
        (self.connections.context.spawn)(start.boxed());
        started.await.unwrap_or(Err(Error::Aborted))
    }

    /// # Cancel safety
    /// Dropping this kills the command. That is done by a task, which first lets a submission finish.
    pub async fn run(
        &self,
        workspace: Workspace,
        mut command: ShellCommand,
        max_output_bytes: Option<usize>,
    ) -> Result<RunResult> {
        let (mut sender, result) = oneshot::channel();
        let (workspaces, has_key) = (self.clone(), command.key.is_some());
        let timeout = *command.timeout.get_or_insert(DEFAULT_TIMEOUT);
        let max_bytes = max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES);
        let attend = async move {
            let run = match workspaces
                .submit(&workspace, command, Some(DEFAULT_LOG_BYTES))
                .await
            {
                Ok(run) => run,
                Err(error) => return drop(sender.send(Err(error))),
            };
            let outcome = tokio::select! {
                outcome = workspaces.runs.wait(&run) => outcome,
                () = sender.closed() => return workspaces.cancel(&run, has_key).await,
            };
            let _ = sender.send(
                workspaces
                    .collect(&run, outcome, (timeout, max_bytes), has_key)
                    .await,
            );
        };
        (self.connections.context.spawn)(attend.boxed());
        result.await.unwrap_or(Err(Error::Aborted))
    }

    /// The session id makes it safe to send again.
    async fn submit(
        &self,
        workspace: &Workspace,
        command: ShellCommand,
        default_log_bytes: Option<u64>,
    ) -> Result<RunRef> {
        let sandbox = &workspace.view.target.sandbox;
        let cwd = self.resolve(workspace, &command.cwd).await?;
        let user = workspace.view.user.as_deref().unwrap_or_default();
        let submission = Submission {
            command: command.text,
            // Variables do not count, since a retry may well have a new token or a new trace.
            place: command.key.is_some().then(|| format!("{user}\0{cwd}")),
            session_id: Some(
                command
                    .key
                    .unwrap_or_else(|| format!("shell-{}", Uuid::new_v4())),
            ),
            cwd: Some(cwd),
            env: [workspace.env.clone(), command.env].concat(),
            user: workspace.view.user.clone(),
            kill_after: command.timeout.filter(|time| *time < FOR_EVER),
            interactive: command.interactive,
            separate_stderr: command.separate_stderr,
            max_log_bytes: (self.connections.context.settings.max_log_bytes).or(default_log_bytes),
            is_for_model: true,
            ..Submission::default()
        };
        let submit = |_| self.runs.submit(sandbox, submission.clone());
        let submitted = self
            .connections
            .retrying(sandbox, Retry::Persistently, submit)
            .await?;
        Ok(RunRef {
            sandbox: sandbox.clone(),
            session_id: submitted.session_id,
            command_id: submitted.command_id,
        })
    }

    async fn cancel(&self, run: &RunRef, has_key: bool) {
        let _ = match has_key {
            true => self.runs.kill(run, DEFAULT_GRACE).await,
            false => self.runs.kill_and_remove(run, DEFAULT_GRACE).await,
        };
    }

    async fn collect(
        &self,
        run: &RunRef,
        outcome: Result<Outcome>,
        (timeout, max_bytes): (Duration, usize),
        has_key: bool,
    ) -> Result<RunResult> {
        let (exit_code, ending) = ending_of(outcome, timeout)?;
        let log = self.runs.ends_of_log(run, max_bytes).await?;
        let mut output = lossy(log.head);
        // A log that has filled the disk must make room for the next command.
        let has_filled_disk = log.gap == Some(Gap::Unwritten);
        let output_path = match log.omitted_bytes > 0 && (has_key || !has_filled_disk) {
            true => Some(self.runs.keep_log(run, !has_key).await?),
            false => None,
        };
        if log.omitted_bytes > 0 {
            let place = output_path
                .iter()
                .map(|path| format!(". The whole output is in {path}"));
            let note = format!(
                "{} bytes are left out here{}",
                log.omitted_bytes,
                String::from_iter(place)
            );
            add_note(&mut output, &note);
            output += &lossy(log.tail);
        }
        if !has_key && output_path.is_none() {
            self.runs.discard(run).await;
        }
        let gap =
            has_filled_disk.then(|| "The disk was full, so some of the output is lost".to_owned());
        for note in gap.iter().chain(&ending) {
            add_note(&mut output, note);
        }
        Ok(RunResult {
            output,
            exit_code: OrNull(exit_code),
            truncated: log.omitted_bytes > 0 || log.gap.is_some(),
            output_path,
        })
    }
}

/// Gives the exit code, or else what the model is told in its place.
fn ending_of(outcome: Result<Outcome>, timeout: Duration) -> Result<(Option<i64>, Option<String>)> {
    let note = match outcome {
        Ok(Outcome { exit_code, reason }) => match reason {
            Ending::Exited => return Ok((Some(exit_code), None)),
            Ending::Killed => "The command was killed".to_owned(),
            Ending::LogLimit => "The command was killed for printing too much".to_owned(),
            Ending::TimedOut => format!(
                "The command timed out, and was killed after {} ms. To leave a program running, start it with `>log 2>&1 &`",
                timeout.as_millis()
            ),
        },
        Err(Error::RunLost { reason, .. }) if reason == Loss::Missing.reason() => {
            "The command's record was removed, with its output and its exit code".to_owned()
        }
        Err(Error::RunLost { reason, .. }) => format!("The command has no exit code: {reason}"),
        Err(error) => return Err(error),
    };
    Ok((None, Some(note)))
}

fn add_note(output: &mut String, note: &str) {
    if !output.is_empty() && !output.ends_with('\n') {
        output.push('\n');
    }
    *output += &format!("[{note}]\n");
}
