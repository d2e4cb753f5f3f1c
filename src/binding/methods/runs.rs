//! Durable runs.

use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, SecondsFormat};
use futures::{Stream, TryFutureExt, TryStreamExt};
use guest_protocol::run::{Ending, Log, Status};

use super::commands::ExecResult;
use super::prelude::*;
use super::processes::Size;
use crate::binding::resources::Resource;
use crate::budget::Budget;
use crate::runtime::runs::{
    Chunk, DEFAULT_GRACE, ListedRun, Message, Outcome, Reading, RunRef, Submission, Submitted,
};
use crate::text::lossy;

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

#[derive(Options)]
struct RunOptions {
    #[js(read = exec_only)]
    _stdin: (),
    #[js(read = exec_only)]
    _on_stdout: (),
    #[js(read = exec_only)]
    _on_stderr: (),
    #[js(flatten)]
    exec: ExecOptions,
    #[js(read = optional(Input::loose_string))]
    session_id: Option<String>,
    #[js(read = optional(positive_time))]
    kill_after_ms: Option<Duration>,
    #[js(read = optional(Input::limit))]
    max_log_bytes: Option<u64>,
    keep_awake: bool,
    interactive: bool,
    separate_stderr: bool,
    tty: Option<Size>,
    #[js(read = optional(positive_time))]
    abandon_after_ms: Option<Duration>,
}

#[derive(Options)]
struct StartScriptOptions {
    #[js(read = command)]
    command: String,
    #[js(flatten)]
    rest: RunOptions,
    _suppress_input_echo: Given,
}

#[derive(FromJs)]
pub struct Run {
    handle: Handle,
    #[js(read = Input::loose_string)]
    session_id: String,
}

/// A run, as the original's methods name it.
#[derive(FromJs)]
struct PolledRun {
    #[js(flatten)]
    run: Run,
    #[js(read = optional(Input::loose_string))]
    command_id: Option<String>,
}

#[derive(Options)]
struct OutputOptions {
    from: Option<u64>,
    follow: bool,
    #[js(read = optional(log), ts = r#""stdout" | "stderr" | undefined"#)]
    stream: Option<Log>,
    _signal: Given,
}

#[derive(Options)]
pub struct WriteOptions {
    #[js(read = optional(Input::filled_string))]
    pub key: Option<String>,
    _signal: Given,
}

#[derive(ToJs)]
pub struct WriteResult {
    #[js(ts = "boolean")]
    pub duplicate: bool,
}

#[derive(Options)]
struct KillOptions {
    #[js(read = optional(grace))]
    grace_ms: Option<Duration>,
}

#[derive(Options)]
struct RemoveOptions {
    #[js(flatten)]
    rest: KillOptions,
    kill: bool,
}

#[derive(ToJs)]
struct RunStatus {
    exit_code: OrNull<i64>,
}

#[derive(ToJs)]
struct RunLog {
    output: String,
    exit_code: OrNull<i64>,
    cmd_id: String,
    truncated: IfTrue,
}

#[derive(ToJs)]
struct RunInfo {
    session_id: OrNull<String>,
    command_id: String,
    #[js(ts = Ending::declare(types) + r#" | "running" | "lost""#)]
    state: &'static str,
    exit_code: OrNull<i64>,
    started_at: OrNull<String>,
    ended_at: OrNull<String>,
}

#[derive(ToJs)]
struct ByteChunk {
    data: Bytes,
    next_offset: u64,
}

#[derive(ToJs)]
struct TextChunk {
    data: String,
    next_offset: u64,
}

#[method]
async fn start_script(
    call: Call,
    handle: Handle,
    options: StartScriptOptions,
) -> Result<Submitted> {
    start_exec(call, handle, options.command, options.rest).await
}

#[method]
async fn start_exec(
    call: Call,
    handle: Handle,
    #[js(read = command)] command: String,
    options: RunOptions,
) -> Result<Submitted> {
    let submission = Submission {
        command,
        session_id: options.session_id,
        cwd: handle.cwd(&call, options.exec.cwd)?,
        env: options.exec.env,
        user: options.exec.user,
        timeout: options.exec.timeout_ms,
        kill_after: options.kill_after_ms,
        max_log_bytes: options.max_log_bytes,
        keep_awake: options.keep_awake,
        interactive: options.interactive,
        separate_stderr: options.separate_stderr,
        terminal: options.tty.map(Size::of_run).transpose()?,
        abandon_after: options.abandon_after_ms,
        is_for_model: false,
        place: None,
    };
    call.runs.submit(&handle.sandbox, submission).await
}

#[method]
async fn get_script_status(call: Call, #[js(flatten)] run: PolledRun) -> Result<RunStatus> {
    let exit_code = OrNull(call.runs.status(&run.into()).await?);
    Ok(RunStatus { exit_code })
}

#[method]
async fn get_exec_status(call: Call, #[js(flatten)] run: PolledRun) -> Result<RunStatus> {
    get_script_status(call, run).await
}

#[method]
async fn get_script_logs(call: Call, #[js(flatten)] run: PolledRun) -> Result<RunLog> {
    let run = RunRef::from(run);
    let log = call.runs.log(&run).await?;
    Ok(RunLog {
        output: log.text,
        exit_code: OrNull(None),
        cmd_id: run.command_id,
        truncated: IfTrue(log.truncated),
    })
}

#[method]
async fn get_exec_logs(call: Call, #[js(flatten)] run: PolledRun) -> Result<ExecResult> {
    let (exit_code, log) = call.runs.result(&run.into()).await?;
    Ok(ExecResult {
        output: log.text,
        exit_code,
        truncated: IfTrue(log.truncated),
    })
}

#[method]
async fn list_runs(call: Call, handle: Handle, _options: AbortOptions) -> Result<Vec<RunInfo>> {
    let runs = call.runs.list(&handle.sandbox).await?;
    Ok(runs.into_iter().map(RunInfo::from).collect())
}

#[method(of = "run")]
async fn status(call: Call, #[js(flatten)] run: Run, _options: AbortOptions) -> Result<RunInfo> {
    call.runs.info(&run.into()).await.map(RunInfo::from)
}

#[method(of = "run")]
async fn get_command(
    call: Call,
    #[js(flatten)] run: Run,
    _options: AbortOptions,
) -> Result<String> {
    call.runs.command(&run.into()).await
}

#[method(of = "run")]
fn write(
    call: Call,
    #[js(flatten)] run: Run,
    #[js(read = |data| data.bytes(MAX_MESSAGE_BYTES), ts = "string | Uint8Array")] data: Bytes,
    options: WriteOptions,
) -> Result<impl Future<Output = Result<WriteResult>>> {
    let key = options.key;
    let written = call.runs.clone().write(run.into(), Message { data, key });
    Ok(written.map_ok(|duplicate| WriteResult { duplicate }))
}

#[method(of = "run")]
fn end_input(
    call: Call,
    #[js(flatten)] run: Run,
    _options: AbortOptions,
) -> Result<impl Future<Output = Result<()>>> {
    Ok(call.runs.clone().end_input(run.into()))
}

#[method(of = "run")]
async fn output(
    call: Call,
    #[js(flatten)] run: Run,
    options: OutputOptions,
) -> Result<Resource<ByteChunk>> {
    let chunk = |Chunk { data, next_offset }| ByteChunk {
        data: data.into(),
        next_offset,
    };
    Ok(call
        .resources
        .open(options.chunks(&call, run, false).map_ok(chunk), None))
}

#[method(of = "run")]
async fn text(
    call: Call,
    #[js(flatten)] run: Run,
    options: OutputOptions,
) -> Result<Resource<TextChunk>> {
    let chunk = |Chunk { data, next_offset }| TextChunk {
        data: lossy(data),
        next_offset,
    };
    Ok(call
        .resources
        .open(options.chunks(&call, run, true).map_ok(chunk), None))
}

#[method(of = "run")]
async fn wait(call: Call, #[js(flatten)] run: Run, _options: AbortOptions) -> Result<Outcome> {
    call.runs.wait(&run.into()).await
}

#[method(of = "run")]
async fn kill(call: Call, #[js(flatten)] run: Run, options: KillOptions) -> Result<()> {
    call.runs
        .kill(&run.into(), options.grace_ms.unwrap_or(DEFAULT_GRACE))
        .await
}

#[method(of = "run")]
async fn remove(call: Call, #[js(flatten)] run: Run, options: RemoveOptions) -> Result<()> {
    let grace = options.rest.grace_ms.unwrap_or(DEFAULT_GRACE);
    if options.kill {
        return call.runs.kill_and_remove(&run.into(), grace).await;
    }
    call.runs.remove(&run.into()).await
}

impl OutputOptions {
    fn chunks(
        self,
        call: &Call,
        run: Run,
        as_text: bool,
    ) -> impl Stream<Item = Result<Chunk>> + use<> {
        let reading = Reading {
            log: self.stream.unwrap_or_default(),
            offset: self.from.unwrap_or(0),
            follow: self.follow,
            as_text,
        };
        call.runs.clone().output(run.into(), reading)
    }
}

impl From<ListedRun> for RunInfo {
    fn from(run: ListedRun) -> Self {
        let (state, exit_code) = match run.status {
            Status::Exited(code) => (run.ending.word(), Some(code)),
            Status::Lost(_) => ("lost", None),
            // A listing with an unknown state has already failed.
            Status::Running | Status::Unknown(_) => ("running", None),
        };
        let iso = |time: Duration| {
            (DateTime::UNIX_EPOCH + time).to_rfc3339_opts(SecondsFormat::Millis, true)
        };
        Self {
            session_id: OrNull(run.session_id),
            command_id: run.command_id,
            state,
            exit_code: OrNull(exit_code),
            started_at: OrNull(run.started.map(iso)),
            ended_at: OrNull(run.ended.map(iso)),
        }
    }
}

impl From<Run> for RunRef {
    fn from(run: Run) -> Self {
        Self {
            sandbox: run.handle.sandbox,
            session_id: run.session_id,
            command_id: String::new(),
        }
    }
}

impl From<PolledRun> for RunRef {
    fn from(PolledRun { run, command_id }: PolledRun) -> Self {
        Self {
            command_id: command_id.unwrap_or_default(),
            ..run.into()
        }
    }
}

fn exec_only(option: &Input) -> Result<()> {
    if option.is_given() {
        return Err(option.invalid("is for `exec` and `runScript`: `getRun` writes to a run that is `interactive`, and gives any run's output"));
    }
    Ok(())
}

fn log(stream: &Input) -> Result<Log> {
    match stream.string()?.as_str() {
        "stdout" => Ok(Log::Out),
        "stderr" => Ok(Log::Err),
        _ => Err(stream.invalid(r#"must be "stdout" or "stderr""#)),
    }
}

fn grace(ms: &Input) -> Result<Duration> {
    let grace = Some(Budget::read(ms)?).filter(|grace| grace.ms >= 0.0);
    grace
        .map(Budget::duration)
        .ok_or_else(|| ms.invalid("must be 0 or more"))
}
