//! Commands over a link.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use microsandbox::protocol::exec::{
    self as wire, ExecExited, ExecFailed, ExecFailureKind, ExecRlimit, ExecSignal, ExecStdin,
    ExecStdout,
};
use microsandbox::protocol::message::{Message, MessageType};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::backoff::Backoff;
use super::capture::Capture;
use super::files::Files;
use super::link::{Frames, Link, payload, unexpected};
use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass, summary};
use crate::guest::calls;
use crate::provider::{ExecDefaults, ExecOutput, ExecRequest, OnOutput, Stream};
use crate::text::lossy;

const DEFAULT_OUTPUT_BYTES: usize = 1 << 20;
/// How long a command waits for the guest to have a descriptor or a process to spare.
const TURN_PATIENCE: Duration = Duration::from_secs(300);
/// How long anyone waits for a sweep.
const SWEEP_WAIT: Duration = Duration::from_secs(3);
const SIGKILL: i32 = 9;
const SIGSTOP: i32 = 19;

enum End {
    Exited(i32),
    NotStarted(ExecFailed),
}

#[derive(Clone)]
pub struct Commands {
    link: Arc<Link>,
    files: Arc<Files>,
    defaults: Arc<ExecDefaults>,
    /// False also where it is not known.
    runs_as_root: bool,
    /// Each sweep under way holds a receiver.
    sweeps: watch::Sender<()>,
}

impl Commands {
    pub fn new(
        link: Arc<Link>,
        files: Arc<Files>,
        defaults: Arc<ExecDefaults>,
        is_local: bool,
    ) -> Self {
        let runs_as_root = match &defaults.user {
            Some(user) => matches!(user.split(':').next(), Some("root" | "0")),
            // Only a local record holds the image's user.
            None => is_local,
        };
        Self {
            link,
            files,
            defaults,
            runs_as_root,
            sweeps: watch::Sender::new(()),
        }
    }

    pub fn defaults(&self) -> &ExecDefaults {
        &self.defaults
    }

    pub async fn run(&self, request: ExecRequest) -> Result<ExecOutput> {
        // An abort rejects at once. What the caller does next must not meet the aborted command.
        if request.is_callers {
            self.swept().await;
        }
        let limit = request.max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES);
        let capture = Arc::new(Mutex::new(Capture::new(limit)));
        let patience =
            (request.patience).map(|patience| Budget::from_ms(patience.as_secs_f64() * 1000.0));
        let attempts = self.start_and_wait(&request, &capture);
        let exited = match request.timeout.or(patience) {
            None => Ok(attempts.await),
            Some(budget) => budget.limit(attempts).await.ok_or(budget),
        };
        if request.is_callers && !matches!(exited, Ok(Ok(_))) {
            self.swept().await;
        }

        let output = capture.lock().take();
        match exited {
            Ok(code) => Ok(ExecOutput {
                code: Some(code?.into()),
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

    async fn start_and_wait(
        &self,
        request: &ExecRequest,
        capture: &Arc<Mutex<Capture>>,
    ) -> Result<i32> {
        let mut merged = merge(&self.defaults, request);
        if request.is_callers
            && !self.runs_as_root
            && let [_, command] = &request.args[..]
        {
            let has_stdin = !request.stdin.is_empty();
            let call = calls::with_own_streams(&request.program, command, has_stdin, &merged.env);
            merged.args = call.unwrap_or(merged.args);
        }
        let started = Instant::now();
        let mut backoff = Backoff::new();
        loop {
            let failure = match self.attempt(&merged, request, capture.clone()).await? {
                End::Exited(code) => return Ok(code),
                End::NotStarted(failure) => failure,
            };
            // The spawn itself failed, so nothing ran.
            let must_wait = failure.kind == ExecFailureKind::ResourceLimit
                && failure.stage.as_deref() == Some("Command::spawn");
            if !must_wait || started.elapsed() >= TURN_PATIENCE {
                return Err(explain(&self.files, &merged, &failure).await);
            }
            backoff.pause().await;
        }
    }

    async fn attempt(
        &self,
        merged: &wire::ExecRequest,
        request: &ExecRequest,
        capture: Arc<Mutex<Capture>>,
    ) -> Result<End> {
        let frames = |frames: Frames| {
            let added = frames.add(MessageType::ExecRequest, merged);
            let mut frames = added.map_err(|error| error.blame(largest_part(merged)))?;
            if !request.stdin.is_empty() {
                let data = request.stdin.to_vec();
                frames = frames.add(MessageType::ExecStdin, &ExecStdin { data })?;
            }
            frames.add(MessageType::ExecStdin, &ExecStdin { data: Vec::new() })
        };
        let on_output = request.on_output.clone();
        let mut reply = self.link.request(frames, move |message| {
            receive(&message, &capture, on_output.as_ref())
        })?;

        let running = Running {
            commands: self,
            request,
            id: reply.id,
        };
        let end = reply.wait().await?;
        std::mem::forget(running);
        Ok(end)
    }

    /// To the command's process group.
    fn signal(&self, id: u32, signal: i32) {
        if let Ok(frames) = Frames::new(id).add(MessageType::ExecSignal, &ExecSignal { signal }) {
            self.link.send(frames);
        }
    }

    async fn sweep(&self, tag: u64) {
        if self.run(ExecRequest::sweep(tag)).await.is_err() {
            tracing::warn!(
                "a command that was cut short may have left processes outside its group"
            );
        }
    }
}

/// Kills its command when dropped: on a timeout, an abort, or an error in the reply.
struct Running<'a> {
    commands: &'a Commands,
    request: &'a ExecRequest,
    id: u32,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let (commands, id) = (self.commands.clone(), self.id);
        commands.link.forget(id);
        let sweep = self.request.tag.zip(self.request.sweep_with.as_ref());
        let Some((tag, spawn)) = sweep.filter(|_| commands.link.is_open(false)) else {
            return commands.signal(id, SIGKILL);
        };
        // The group is only stopped for now, so that its children can still be traced to it.
        commands.signal(id, SIGSTOP);
        let under_way = commands.sweeps.subscribe();
        let sweep = async move {
            commands.sweep(tag).await;
            commands.signal(id, SIGKILL);
            drop(under_way);
        };
        spawn(sweep.boxed());
    }
}

fn receive(
    message: &Message,
    capture: &Mutex<Capture>,
    on_output: Option<&OnOutput>,
) -> Result<Option<End>> {
    let stream = match message.t {
        MessageType::ExecStdout => Stream::Stdout,
        MessageType::ExecStderr => Stream::Stderr,
        // A command need not read its stdin.
        MessageType::ExecStarted | MessageType::ExecStdinError => return Ok(None),
        MessageType::ExecExited => {
            return Ok(Some(End::Exited(payload::<ExecExited>(message)?.code)));
        }
        MessageType::ExecFailed => return Ok(Some(End::NotStarted(payload(message)?))),
        _ => return Err(unexpected(message)),
    };
    // Both streams have this shape.
    let ExecStdout { data } = payload(message)?;
    capture.lock().push(stream, &data);
    on_output.map_or(Ok(()), |on_output| on_output(stream, &data))?;
    Ok(None)
}

/// The call's settings over the sandbox's. What neither has, the agent takes from the image.
fn merge(defaults: &ExecDefaults, request: &ExecRequest) -> wire::ExecRequest {
    let overridden: std::collections::HashSet<&String> =
        request.env.iter().map(|(key, _)| key).collect();
    let inherited = defaults
        .env
        .iter()
        .filter(|(key, _)| !overridden.contains(key));
    let tag = request.tag.map(|tag| ExecRlimit {
        resource: "rttime".to_owned(),
        soft: tag,
        hard: u64::MAX,
    });
    wire::ExecRequest {
        cmd: request.program.clone(),
        args: request.args.clone(),
        env: inherited
            .chain(&request.env)
            .map(|(key, value)| format!("{key}={value}"))
            .collect(),
        cwd: request.cwd.as_ref().or(defaults.workdir.as_ref()).cloned(),
        user: request.user.as_ref().or(defaults.user.as_ref()).cloned(),
        tty: false,
        rows: 24,
        cols: 80,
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

/// The agent blames the program for a bad working directory too, so look at that.
async fn explain(files: &Files, request: &wire::ExecRequest, failure: &ExecFailed) -> Error {
    let found = match request.cwd.as_deref() {
        Some(cwd) => Some((cwd, files.stat(cwd).await)),
        None => None,
    };
    let said = summary(&failure.message);
    let program_exists = async || matches!(files.stat(&request.cmd).await, Ok(Some(_)));
    let (class, detail) = match found {
        Some((cwd, Ok(None))) => (
            SdkClass::CWD_NOT_FOUND,
            format!("the working directory {cwd:?} does not exist in the sandbox"),
        ),
        Some((cwd, Ok(Some(info)))) if info.kind != "dir" => (
            SdkClass::CWD_NOT_FOUND,
            format!("the working directory {cwd:?} is not a folder"),
        ),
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
