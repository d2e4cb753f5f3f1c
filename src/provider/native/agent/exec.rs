//! Runs a process to its end, and keeps what it printed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use microsandbox::protocol::exec::{self as wire, ExecFailed, ExecFailureKind, ExecRlimit};
use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tokio::sync::watch;
use tokio::time::timeout;

use super::capture::Capture;
use super::client::Client;
use super::file_requests::stat;
use super::process::{Exit, Process};
use crate::backoff::Backoff;
use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass, summary};
use crate::guest::calls;
use crate::provider::{
    ExecDefaults, ExecOutput, ExecRequest, Input, OnOutput, Role, TURN_TIMEOUT, signal,
};
use crate::text::lossy;

const DEFAULT_OUTPUT_BYTES: usize = 1 << 20;
/// How long anyone waits for a sweep.
const SWEEP_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Commands {
    client: Arc<Client>,
    pub defaults: Arc<ExecDefaults>,
    /// False also where it is not known.
    runs_as_root: bool,
    /// Each sweep under way holds a receiver.
    sweeps: watch::Sender<()>,
}

impl Commands {
    pub fn new(client: Arc<Client>, defaults: Arc<ExecDefaults>, is_local: bool) -> Self {
        // Only a local record holds the image's user.
        let runs_as_root = defaults.user.as_deref().map_or(is_local, is_root);
        Self {
            client,
            defaults,
            runs_as_root,
            sweeps: watch::Sender::new(()),
        }
    }

    pub async fn run(&self, request: ExecRequest) -> Result<ExecOutput> {
        // An abort rejects at once. What the caller does next must not meet the aborted command.
        if request.role == Role::Command {
            self.swept().await;
        }
        let limit = request.max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES);
        let capture = Arc::new(Mutex::new(Capture::new(limit)));
        let script_timeout = request.script_timeout.map(Budget::from);
        let (kept, listener) = (capture.clone(), request.on_output.clone());
        let on_output: OnOutput = Arc::new(move |stream, data| {
            kept.lock().push(stream, data);
            listener.as_ref().map_or(Ok(()), |hear| hear(stream, data))
        });
        let attempts = self.start_and_wait(&request, on_output);
        let exited = match request.timeout.or(script_timeout) {
            None => Ok(attempts.await),
            Some(budget) => budget.limit(attempts).await.ok_or(budget),
        };
        if request.role == Role::Command && !matches!(exited, Ok(Ok(_))) {
            self.swept().await;
        }

        let output = capture.lock().take(request.is_binary);
        match exited {
            Ok(code) => code.map(|code| ExecOutput {
                code: Some(code.into()),
                was_signalled: code == -1,
                ..output
            }),
            Err(budget) => Err(Error::ExecTimeout {
                timeout_ms: budget.ms,
                stdout: lossy(output.stdout),
                stderr: lossy(output.stderr),
                truncated: output.truncated,
            }),
        }
    }

    async fn swept(&self) {
        let _ = timeout(SWEEP_WAIT, self.sweeps.closed()).await;
    }

    async fn start_and_wait(&self, request: &ExecRequest, on_output: OnOutput) -> Result<i32> {
        let mut merged = merge(&self.defaults, request);
        if request.role == Role::Command
            && !request.user.as_deref().map_or(self.runs_as_root, is_root)
            && let [_, command] = &request.args[..]
        {
            let has_stdin = !request.stdin.is_empty();
            let call = calls::with_own_streams(&request.program, command, has_stdin, &merged.env);
            merged.args = call.unwrap_or(merged.args);
        }
        // The agent would start a terminal's process in another folder.
        if let Some(cwd) = merged.cwd.as_deref().filter(|_| merged.tty)
            && let Some(error) = cwd_error(&self.client, cwd).await?
        {
            return Err(error);
        }
        let (mut backoff, mut early_input) = (Backoff::jittered(), Vec::new());
        loop {
            let started = Process::start(&self.client, &merged, on_output.clone());
            let process = started.map_err(|error| error.blame(largest_part(&merged)))?;
            let failure = match self
                .feed_and_wait(process, request, &mut early_input)
                .await?
            {
                Exit::Code(code) => return Ok(code),
                Exit::NotStarted(failure) => failure,
            };
            // The spawn itself failed, so nothing ran.
            let must_wait = failure.kind == ExecFailureKind::ResourceLimit
                && failure.stage.as_deref() == Some("Command::spawn");
            if !must_wait || request.is_urgent || backoff.elapsed() >= TURN_TIMEOUT {
                return Err(explain(&self.client, &merged, &failure).await);
            }
            backoff.pause().await;
        }
    }

    /// `early_input` was sent before a process was known to have started, so the next try gets it again.
    async fn feed_and_wait(
        &self,
        process: Process,
        request: &ExecRequest,
        early_input: &mut Vec<Input>,
    ) -> Result<Exit> {
        let mut process = scopeguard::guard(process, |process| self.cut_short(process, request));
        process.write_stdin(&request.stdin)?;
        let exit = if let Some(inputs) = &request.input {
            early_input
                .iter()
                .try_for_each(|input| process.take(input))?;
            let mut inputs = inputs.lock().await;
            loop {
                let input = tokio::select! {
                    exit = process.exit() => break exit?,
                    Some(input) = inputs.recv() => input,
                };
                process.take(&input)?;
                early_input.push(input);
                if process.has_started() {
                    early_input.clear();
                }
            }
        } else {
            process.end_stdin()?;
            process.exit().await?
        };
        ScopeGuard::into_inner(process);
        Ok(exit)
    }

    /// Kills the command's whole tree if it has a tag, and otherwise its group.
    fn cut_short(&self, process: Process, request: &ExecRequest) {
        let sweep = request.tag.zip(request.sweep_with.as_ref());
        let Some((tag, spawn)) = sweep.filter(|_| self.client.is_open(false)) else {
            return;
        };
        process.ignore();
        // The group is only stopped for now, so that its children can still be traced to it.
        let _ = process.signal(signal::STOP);
        let (commands, under_way) = (self.clone(), self.sweeps.subscribe());
        let sweep = async move {
            if commands
                .run(ExecRequest::sweep(tag, Duration::ZERO))
                .await
                .is_err()
            {
                tracing::warn!(
                    "a command that was cut short may have left processes outside its group"
                );
            }
            drop((process, under_way));
        };
        spawn(sweep.boxed());
    }
}

fn is_root(user: &str) -> bool {
    matches!(user.split(':').next(), Some("root" | "0"))
}

/// The call's settings over the sandbox's. What neither has, the agent takes from the image.
fn merge(defaults: &ExecDefaults, request: &ExecRequest) -> wire::ExecRequest {
    let mut env = request.env.clone();
    env.extend((request.role == Role::Script).then(|| ("BASH_ENV".to_owned(), String::new())));
    let overridden: HashSet<&String> = env.iter().map(|(key, _)| key).collect();
    let inherited = (defaults.env.iter()).filter(|(key, _)| !overridden.contains(key));
    let tag = request.tag.map(|tag| ExecRlimit {
        resource: "rttime".to_owned(),
        soft: tag,
        hard: u64::MAX,
    });
    wire::ExecRequest {
        cmd: request.program.clone(),
        args: request.args.clone(),
        env: inherited
            .chain(&env)
            .map(|(key, value)| format!("{key}={value}"))
            .collect(),
        cwd: request.cwd.as_ref().or(defaults.workdir.as_ref()).cloned(),
        user: request.user.as_ref().or(defaults.user.as_ref()).cloned(),
        tty: request.terminal.is_some(),
        rows: request.terminal.map_or(24, |size| size.rows),
        cols: request.terminal.map_or(80, |size| size.cols),
        rlimits: tag.into_iter().collect(),
    }
}

/// A command is at most 128 KiB here, so it is one of these that makes a request too large.
fn largest_part(request: &wire::ExecRequest) -> &'static str {
    let bytes = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    let parts = [
        (request.env.iter().map(String::len).sum(), "env"),
        (bytes(&request.cwd), "cwd"),
        (bytes(&request.user), "owner"),
        (request.cmd.len(), "shell"),
        (request.args.iter().map(String::len).sum(), "runStateDir"),
    ];
    parts.into_iter().max().map_or("env", |(_, name)| name)
}

async fn cwd_error(client: &Arc<Client>, cwd: &str) -> Result<Option<Error>> {
    let problem = match stat(client, cwd).await? {
        None => "does not exist in the sandbox",
        Some(info) if info.kind != "dir" => "is not a folder",
        Some(_) => return Ok(None),
    };
    let message = format!("[ExecFailed] exec failed: the working directory {cwd:?} {problem}");
    Ok(Some(SdkClass::CWD_NOT_FOUND.error(message)))
}

/// The agent blames the program for a bad working directory too, so look at that.
async fn explain(client: &Arc<Client>, request: &wire::ExecRequest, failure: &ExecFailed) -> Error {
    let found = match request.cwd.as_deref() {
        Some(cwd) => Some((cwd, cwd_error(client, cwd).await)),
        None => None,
    };
    let said = summary(&failure.message);
    let program_exists = async || matches!(stat(client, &request.cmd).await, Ok(Some(_)));
    let (class, detail) = match found {
        Some((_, Ok(Some(error)))) => return error,
        _ if failure.errno_name.as_deref() == Some("E2BIG") => (
            SdkClass::GENERIC,
            "`env` is too large: the guest takes 128 KiB for one variable, and about 2 MiB for all"
                .to_owned(),
        ),
        Some((cwd, _)) => (
            SdkClass::GENERIC,
            format!("{said}, in the working directory {:?}", summary(cwd)),
        ),
        None if failure.errno_name.as_deref() == Some("ENOENT") && program_exists().await => (
            SdkClass::CWD_NOT_FOUND,
            "the sandbox's own working directory has been removed, so give a `cwd`".to_owned(),
        ),
        None => (SdkClass::GENERIC, said),
    };
    class.error(format!("[ExecFailed] exec failed: {detail}"))
}
