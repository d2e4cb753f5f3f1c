//! One command over a link.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use microsandbox::protocol::exec::{
    self as wire, ExecExited, ExecFailed, ExecFailureKind, ExecSignal, ExecStdin, ExecStdout,
};
use microsandbox::protocol::message::{Message, MessageType};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::files::Files;
use super::link::{Frames, Link, payload, unexpected};
use super::retry::Backoff;
use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass, summary};
use crate::provider::{ExecDefaults, ExecOutput, ExecRequest, OnOutput, Stream};
use crate::text::{drop_orphaned_start, lossy};

const DEFAULT_OUTPUT_BYTES: usize = 1 << 20;
/// How long a command waits for the guest to have a descriptor or a process to spare.
const TURN_PATIENCE: Duration = Duration::from_secs(300);
const SIGKILL: i32 = 9;

enum End {
    Exited(i32),
    NotStarted(ExecFailed),
}

pub async fn run(
    link: &Arc<Link>,
    files: &Files,
    defaults: &ExecDefaults,
    request: ExecRequest,
) -> Result<ExecOutput> {
    let limit = request.max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES);
    let capture = Arc::new(Mutex::new(Capture {
        stdout: Tail::new(limit),
        stderr: Tail::new(limit),
    }));
    let patience =
        (request.patience).map(|patience| Budget::from_ms(patience.as_secs_f64() * 1000.0));
    let attempts = start_and_wait(link, files, defaults, &request, &capture);
    let exited = match request.timeout.or(patience) {
        None => Ok(attempts.await),
        Some(budget) => budget.limit(attempts).await.ok_or(budget),
    };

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
        }),
    }
}

async fn start_and_wait(
    link: &Arc<Link>,
    files: &Files,
    defaults: &ExecDefaults,
    request: &ExecRequest,
    capture: &Arc<Mutex<Capture>>,
) -> Result<i32> {
    let merged = merge(defaults, request);
    let started = Instant::now();
    let mut backoff = Backoff::new();
    loop {
        let failure = match attempt(link, &merged, request, capture.clone()).await? {
            End::Exited(code) => return Ok(code),
            End::NotStarted(failure) => failure,
        };
        // The spawn itself failed, so nothing ran.
        let must_wait = failure.kind == ExecFailureKind::ResourceLimit
            && failure.stage.as_deref() == Some("Command::spawn");
        if !must_wait || started.elapsed() >= TURN_PATIENCE {
            return Err(explain(files, &merged, &failure).await);
        }
        backoff.pause().await;
    }
}

async fn attempt(
    link: &Arc<Link>,
    merged: &wire::ExecRequest,
    request: &ExecRequest,
    capture: Arc<Mutex<Capture>>,
) -> Result<End> {
    let frames = |frames: Frames| {
        let mut frames = frames.add(MessageType::ExecRequest, merged).map_err(|_| {
            Error::invalid(
                "env",
                "is too large: a command and its environment must fit in 4 MiB",
            )
        })?;
        if !request.stdin.is_empty() {
            let data = request.stdin.to_vec();
            frames = frames.add(MessageType::ExecStdin, &ExecStdin { data })?;
        }
        frames.add(MessageType::ExecStdin, &ExecStdin { data: Vec::new() })
    };
    let on_output = request.on_output.clone();
    let mut reply = link.request(frames, move |message| {
        receive(&message, &capture, on_output.as_ref())
    })?;

    let running = Running { link, id: reply.id };
    let end = reply.wait().await?;
    std::mem::forget(running);
    Ok(end)
}

/// Kills its command when dropped: on a timeout, an abort, or an error in the reply.
struct Running<'a> {
    link: &'a Link,
    id: u32,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.link.forget(self.id);
        let kill =
            Frames::new(self.id).add(MessageType::ExecSignal, &ExecSignal { signal: SIGKILL });
        if let Ok(kill) = kill {
            self.link.send(kill);
        }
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
    match stream {
        Stream::Stdout => capture.lock().stdout.push(&data),
        Stream::Stderr => capture.lock().stderr.push(&data),
    }
    on_output.map_or(Ok(()), |on_output| on_output(stream, &data))?;
    Ok(None)
}

/// Merges as the crate does: the call's settings over the sandbox's.
fn merge(defaults: &ExecDefaults, request: &ExecRequest) -> wire::ExecRequest {
    let overridden: std::collections::HashSet<&String> =
        request.env.iter().map(|(key, _)| key).collect();
    let inherited = defaults
        .env
        .iter()
        .filter(|(key, _)| !overridden.contains(key));
    let cwd = request.cwd.as_ref().or(defaults.workdir.as_ref());
    wire::ExecRequest {
        cmd: request.program.clone(),
        args: request.args.clone(),
        env: inherited
            .chain(&request.env)
            .map(|(key, value)| format!("{key}={value}"))
            .collect(),
        cwd: Some(cwd.map_or("/", String::as_str).to_owned()),
        user: if request.as_root {
            Some("0".to_owned())
        } else {
            defaults.user.clone()
        },
        tty: false,
        rows: 24,
        cols: 80,
        rlimits: Vec::new(),
    }
}

/// The agent blames the program for a bad working directory too, so look at that.
async fn explain(files: &Files, request: &wire::ExecRequest, failure: &ExecFailed) -> Error {
    let cwd = request.cwd.as_deref().unwrap_or_default();
    let detail = match files.stat(cwd).await {
        Ok(None) => format!("the working directory \"{cwd}\" does not exist in the sandbox"),
        Ok(Some(info)) if info.kind != "dir" => {
            format!("the working directory \"{cwd}\" is not a folder")
        }
        _ if failure.errno_name.as_deref() == Some("E2BIG") => {
            "`env` is too large: the guest takes 128 KiB for one variable, and about 2 MiB for all"
                .to_owned()
        }
        _ => format!(
            "{}, in the working directory \"{cwd}\"",
            summary(&failure.message)
        ),
    };
    SdkClass::GENERIC.error(format!("[ExecFailed] exec failed: {detail}"))
}

struct Capture {
    stdout: Tail,
    stderr: Tail,
}

impl Capture {
    fn take(&mut self) -> ExecOutput {
        ExecOutput {
            code: None,
            truncated: self.stdout.is_cut || self.stderr.is_cut,
            stdout: self.stdout.take(),
            stderr: self.stderr.take(),
        }
    }
}

/// The last `limit` bytes of a stream, in no more memory than that.
struct Tail {
    bytes: VecDeque<u8>,
    limit: usize,
    is_cut: bool,
}

impl Tail {
    fn new(limit: usize) -> Self {
        Self {
            bytes: VecDeque::new(),
            limit,
            is_cut: false,
        }
    }

    fn push(&mut self, data: &[u8]) {
        let excess = (self.bytes.len() + data.len()).saturating_sub(self.limit);
        self.is_cut |= excess > 0;
        let from_kept = excess.min(self.bytes.len());
        self.bytes.drain(..from_kept);
        let data = &data[excess - from_kept..];
        let needed = self.bytes.len() + data.len();
        if needed > self.bytes.capacity() {
            self.bytes
                .reserve_exact((needed * 2).min(self.limit) - self.bytes.len());
        }
        self.bytes.extend(data);
    }

    fn take(&mut self) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.bytes).into();
        if self.is_cut {
            drop_orphaned_start(&mut bytes);
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_tail_is_the_end_of_its_stream(chunks: Vec<String>, limit in 0usize..64) {
            let mut tail = Tail::new(limit);
            chunks.iter().for_each(|chunk| tail.push(chunk.as_bytes()));
            prop_assert!(tail.bytes.capacity() <= limit);

            let whole = chunks.concat();
            prop_assert_eq!(tail.is_cut, whole.len() > limit);
            let start = whole.ceil_char_boundary(whole.len().saturating_sub(limit));
            prop_assert_eq!(tail.take(), &whole.as_bytes()[start..]);
        }
    }
}
