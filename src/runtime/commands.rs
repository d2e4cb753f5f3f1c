//! Running a command and waiting for it.

use std::sync::Arc;

use bytes::Bytes;

use super::connections::Connections;
use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::provider::{Address, ExecOutput, ExecRequest, OnOutput, Pairs, new_tag};
use crate::text::{keep_tail, lossy};

const DEFAULT_OUTPUT_BYTES: usize = 64 << 20;
/// Two streams of this size, joined, still fit in a JavaScript string.
pub const MAX_OUTPUT_BYTES: usize = 255 << 20;
pub const MAX_STDIN_BYTES: usize = 256 << 20;
const MAX_COMMAND_BYTES: usize = 8 << 20;

pub(super) fn check_command_size(command: &str) -> Result<()> {
    if command.len() > MAX_COMMAND_BYTES {
        return Err(Error::TooLarge {
            field: "command".to_owned(),
            bytes: command.len(),
            limit_bytes: MAX_COMMAND_BYTES,
        });
    }
    Ok(())
}

#[derive(Default)]
pub struct Command {
    pub text: String,
    pub cwd: Option<String>,
    pub env: Pairs,
    pub user: Option<String>,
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

#[derive(Clone)]
pub struct Commands(pub(super) Arc<Connections>);

impl Commands {
    /// Like `run_script`, for callers whose result has no room for a missing exit code.
    pub async fn exec(&self, sandbox: &Address, command: Command) -> Result<(i64, CommandResult)> {
        let result = self.run_script(sandbox, command).await?;
        let name = sandbox.name.clone();
        Ok((
            result.exit_code.ok_or(Error::UnknownOutcome { name })?,
            result,
        ))
    }

    pub async fn run_script(&self, sandbox: &Address, command: Command) -> Result<CommandResult> {
        let limit = command
            .max_output_bytes
            .or(self.0.context.settings.max_output_bytes);
        Ok(result_of(self.run(sandbox, command, false).await?, limit))
    }

    /// The streams as they were written, which an injected SDK does not give.
    pub async fn exec_for_bytes(
        &self,
        sandbox: &Address,
        command: Command,
    ) -> Result<(i64, ExecOutput)> {
        self.0.context.provider.require_agent("encoding")?;
        let output = self.run(sandbox, command, true).await?;
        let name = sandbox.name.clone();
        Ok((output.code.ok_or(Error::UnknownOutcome { name })?, output))
    }

    /// The command is sent once. If its outcome is lost, so is the call.
    async fn run(
        &self,
        sandbox: &Address,
        command: Command,
        is_binary: bool,
    ) -> Result<ExecOutput> {
        check_command_size(&command.text)?;
        let (connections, context) = (&self.0, &self.0.context);
        let feature = (command.is_abortable.then_some("signal"))
            .or(command.stdin.as_ref().map(|_| "stdin"))
            .or(command.user.as_ref().map(|_| "user"))
            .or(command.on_output.as_ref().map(|(option, _)| *option));
        if let Some(feature) = feature {
            context.provider.require_agent(feature)?;
        }
        let connection = connections.reach_after_watches(sandbox).await?;
        let max_output_bytes = command
            .max_output_bytes
            .or(context.settings.max_output_bytes);
        let tag = new_tag();
        let request = ExecRequest {
            cwd: command.cwd,
            env: command.env,
            user: command.user,
            is_binary,
            timeout: command.timeout,
            tag: Some(tag),
            stdin: command.stdin,
            max_output_bytes: Some(max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES)),
            on_output: command.on_output.map(|(_, on_output)| on_output),
            ..ExecRequest::default()
        };
        let outcome = context
            .supervisor(connection)
            .exec(command.text, request)
            .await;
        outcome.inspect_err(|error| connections.sweep_after(error, &sandbox.name, tag))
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
