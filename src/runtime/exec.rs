//! Running a command and waiting for it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use tokio::time::timeout;

use super::Runtime;
use super::staging::{MAX_ARGUMENT_BYTES, check_command_size};
use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::provider::{
    ExecOutput, ExecRequest, MAX_INLINE_STDIN_BYTES, OnOutput, Pairs, needs_native, new_tag,
};
use crate::text::{keep_tail, lossy};

const LATE_SWEEP_PATIENCE: Duration = Duration::from_secs(10);
const DEFAULT_OUTPUT_BYTES: usize = 64 << 20;
/// Two streams of this size, joined, still fit in a JavaScript string.
pub const MAX_OUTPUT_BYTES: usize = 255 << 20;
pub const MAX_STDIN_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Command {
    pub text: String,
    pub cwd: Option<String>,
    pub env: Pairs,
    pub timeout: Option<Budget>,
    pub stdin: Option<Bytes>,
    pub max_output_bytes: Option<usize>,
    /// Whether the caller gave a signal, and so expects an abort to kill the command.
    pub is_abortable: bool,
    /// With the name of an option that asked for it.
    pub on_output: Option<(&'static str, OnOutput)>,
}

pub struct CommandResult {
    pub stdout: String,
    pub stderr: String,
    pub exit_code: Option<i64>,
    pub truncated: bool,
}

impl CommandResult {
    /// Both streams, with a line break between them unless one is there.
    pub fn output(&self) -> String {
        let (stdout, stderr) = (self.stdout.as_str(), self.stderr.as_str());
        let is_parted = stdout.is_empty()
            || stderr.is_empty()
            || stdout.ends_with('\n')
            || stderr.starts_with('\n');
        [stdout, if is_parted { "" } else { "\n" }, stderr].concat()
    }
}

impl Runtime {
    /// Like `run_script`, for callers whose result has no room for a missing exit code.
    pub async fn exec(self: &Arc<Self>, name: &str, command: Command) -> Result<CommandResult> {
        let result = self.run_script(name, command).await?;
        if result.exit_code.is_none() {
            return Err(Error::UnknownOutcome {
                name: name.to_owned(),
            });
        }
        Ok(result)
    }

    /// The command is sent once. If its outcome is lost, so is the call.
    pub async fn run_script(
        self: &Arc<Self>,
        name: &str,
        command: Command,
    ) -> Result<CommandResult> {
        check_command_size(&command.text)?;
        if !self.provider.is_native() {
            if command.is_abortable {
                return Err(needs_native("signal"));
            }
            if command.stdin.is_some() {
                return Err(needs_native("stdin"));
            }
            if let Some((option, _)) = command.on_output {
                return Err(needs_native(option));
            }
        }
        let guest = self.connect(name).await?;

        // Each staged file is removed by the shell that has it open, before the command runs.
        let mut staged = Vec::new();
        let mut text = command.text;
        let mut stdin = command.stdin.unwrap_or_default();
        if stdin.len() > MAX_INLINE_STDIN_BYTES {
            let file = self.stage(&guest).await?;
            file.fill(guest.as_ref(), std::mem::take(&mut stdin))
                .await?;
            text = format!("exec <{} || exit; {}\n{text}", file.path(), file.removal());
            staged.push(file);
        }
        if text.len() > MAX_ARGUMENT_BYTES {
            let file = self.stage(&guest).await?;
            let script = format!("{}\n{text}", file.removal());
            file.fill(guest.as_ref(), script.into()).await?;
            text = format!(". {}", file.path());
            staged.push(file);
        }

        let max_output_bytes = command.max_output_bytes.or(self.settings.max_output_bytes);
        let may_be_cut_short =
            command.timeout.is_some() || command.is_abortable || command.on_output.is_some();
        let request = ExecRequest {
            program: self.settings.shell.clone(),
            args: vec!["-c".to_owned(), text],
            cwd: command.cwd,
            env: command.env,
            timeout: command.timeout,
            is_callers: true,
            tag: may_be_cut_short.then(new_tag),
            sweep_with: Some(self.spawn.clone()),
            stdin,
            max_output_bytes: Some(max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES)),
            on_output: command.on_output.map(|(_, on_output)| on_output),
            ..ExecRequest::default()
        };
        let tag = request.tag;
        let output = guest.exec(request).await.inspect_err(|error| {
            if let (Some(tag), Error::LinkLost { .. }) = (tag, error) {
                self.sweep_later(name, tag);
            }
        })?;
        staged.into_iter().for_each(|file| file.forget());
        Ok(result_of(output, max_output_bytes))
    }

    /// When a connection drops, the guest kills only the process groups of its commands.
    fn sweep_later(self: &Arc<Self>, name: &str, tag: u64) {
        let (runtime, name) = (self.clone(), name.to_owned());
        let sweep = async move {
            let sweep = async {
                runtime
                    .connect(&name)
                    .await?
                    .exec(ExecRequest::sweep(tag))
                    .await
            };
            drop(timeout(LATE_SWEEP_PATIENCE, sweep).await);
        };
        (self.spawn)(sweep.boxed());
    }
}

fn result_of(mut output: ExecOutput, max_output_bytes: Option<usize>) -> CommandResult {
    // An injected SDK hands over everything, so an explicit limit is applied here.
    if let Some(limit) = max_output_bytes {
        output.truncated |= keep_tail(&mut output.stdout, limit);
        output.truncated |= keep_tail(&mut output.stderr, limit);
    }
    CommandResult {
        stdout: lossy(output.stdout),
        stderr: lossy(output.stderr),
        exit_code: output.code,
        truncated: output.truncated,
    }
}
