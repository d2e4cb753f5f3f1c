//! `spawn`. A process is a resource that gives its exit and takes its stdin, and each of its
//! outputs is another.

use std::sync::Arc;

use bytes::Bytes;
use futures::{sink, stream};
use guest_protocol::attach::MAX_CELLS_ACROSS;
use guest_protocol::process::{self, Stdio, signal};
use napi::ValueType;

use super::prelude::*;
use super::workspaces::WorkspaceOptions;
use crate::binding::call::Callback;
use crate::binding::resources::Resource;
use crate::budget::Budget;
use crate::error::Error;
use crate::provider::Pairs;
use crate::provider::helper::Output;
use crate::runtime::processes::{Exit, Spawn, Spawned};

/// As a pipe of Node's gives.
const CHUNK_BYTES: usize = 64 * 1024;
const STDIO: &str =
    r#""pipe" | "ignore" | Array<"pipe" | "ignore" | null | undefined> | undefined"#;

#[derive(Options)]
struct SpawnOptions {
    cwd: Option<GuestPath>,
    #[js(read = Input::sparse_env, ts = SPARSE_STRINGS)]
    env: Pairs,
    #[js(read = optional(user), ts = USER)]
    user: Option<String>,
    #[js(read = time_limit)]
    timeout_ms: Option<Budget>,
    #[js(read = shell, ts = "boolean | string | undefined")]
    shell: Option<Option<String>>,
    #[js(read = time_limit)]
    timeout: Option<Budget>,
    tty: Option<Size>,
    #[js(read = optional(pipes), ts = STDIO)]
    stdio: Option<[bool; 3]>,
    /// JavaScript has made a number of it.
    _kill_signal: Given,
    _signal: Given,
}

#[derive(FromJs)]
struct CommandLine {
    #[js(read = Input::filled_string)]
    command: String,
    args: Option<Vec<String>>,
}

#[derive(FromJs)]
pub struct Size {
    #[js(read = cells, ts = "number")]
    cols: u16,
    #[js(read = cells, ts = "number")]
    rows: u16,
}

#[derive(ToJs)]
struct ProcessEnd {
    exit: Exit,
    /// An output that is known to be empty need not be opened.
    #[js(ts = "boolean")]
    is_stdout_empty: bool,
    #[js(ts = "boolean")]
    is_stderr_empty: bool,
}

#[method]
async fn spawn(
    call: Call,
    handle: Handle,
    #[js(flatten)] line: CommandLine,
    kill_signal: Option<u8>,
    on_spawn: Callback<u32>,
    options: SpawnOptions,
    #[js(read = optional(Input::options))] workspace: Option<WorkspaceOptions>,
) -> Result<Resource<ProcessEnd>> {
    let (mut program, mut args) = (line.command, line.args.unwrap_or_default());
    if let Some(shell) = options.shell {
        args.insert(0, program);
        args = vec!["-c".to_owned(), args.join(" ")];
        program = shell.unwrap_or_else(|| call.context.settings.shell.clone());
    }
    if options.timeout.is_some() && options.timeout_ms.is_some() {
        let problem = "is Node's name for `timeoutMs`, so give only one of the two";
        return Err(Error::invalid("timeout", problem));
    }
    let stdio = match (options.tty, options.stdio.unwrap_or([true; 3])) {
        (None, pipes) => Stdio::Pipes(pipes),
        (Some(size), [true, true, true]) => Stdio::Terminal(size.into()),
        _ => return Err(Error::invalid("stdio", "must be \"pipe\" with a `tty`")),
    };
    let own_cwd = options
        .cwd
        .clone()
        .map(|cwd| handle.resolve(&call, cwd))
        .transpose()?;
    let mut spawn = Spawn {
        program,
        args,
        cwd: handle.cwd(&call, options.cwd)?,
        env: options.env,
        user: options.user,
        timeout: options.timeout_ms.or(options.timeout),
        kill_signal: kill_signal.unwrap_or(signal::TERM),
        stdio,
        prefers_bash: false,
    };
    if let Some(workspace) = workspace {
        let workspace = workspace.of(&call, &handle)?;
        call.workspaces
            .place(workspace, own_cwd, &mut spawn)
            .await?;
    }
    let process = Arc::new(
        call.context
            .until_closed(call.processes.spawn(&handle.sandbox, spawn))
            .await?,
    );
    on_spawn.post(process.child.pid, None);
    let ending = process.clone();
    let end = async move {
        let exit = ending.child.exit().await?;
        let [is_stdout_empty, is_stderr_empty] = (ending.outputs.each_ref())
            .map(|output| output.lock().as_ref().is_some_and(Output::is_at_end));
        Ok(ProcessEnd {
            exit,
            is_stdout_empty,
            is_stderr_empty,
        })
    };
    let stdin = sink::unfold(process.clone(), async |process, data: Option<Bytes>| {
        match data {
            Some(data) => process.stdin.write(&data).await?,
            None => process.stdin.end().await,
        }
        Ok(process)
    });
    Ok(call
        .resources
        .open_with(process, stream::once(end), Some(Box::pin(stdin))))
}

#[method(of = "process")]
async fn output(call: Call, resource: u32, is_stderr: bool) -> Result<Resource<Bytes>> {
    let process = call.resources.state::<Spawned>(resource)?;
    let output = process.outputs[usize::from(is_stderr)].lock().take();
    let chunks = stream::try_unfold(output, async |output: Option<Output>| {
        let Some(output) = output else {
            return Ok(None);
        };
        Ok(output
            .read(CHUNK_BYTES)
            .await?
            .map(|chunk| (chunk, Some(output))))
    });
    Ok(call.resources.open(chunks, None))
}

#[method(of = "process")]
async fn kill(call: Call, resource: u32, signal: u8) -> Result<()> {
    let child = call.resources.state::<Spawned>(resource)?.child.clone();
    child.kill(signal).await
}

#[method(of = "process")]
async fn stop(call: Call, resource: u32) -> Result<()> {
    let child = call.resources.state::<Spawned>(resource)?.child.clone();
    child.stop().await
}

/// It takes effect in call order.
#[method(of = "process")]
fn resize(
    call: Call,
    resource: u32,
    #[js(flatten)] size: Size,
) -> Result<impl Future<Output = Result<()>>> {
    call.resources
        .state::<Spawned>(resource)?
        .screen
        .resize(size.into());
    Ok(async { Ok(()) })
}

impl Size {
    pub fn of_run(self) -> Result<process::Size> {
        if self.cols.max(self.rows) > MAX_CELLS_ACROSS {
            let problem = format!("must have at most {MAX_CELLS_ACROSS} columns, and as many rows");
            return Err(Error::invalid("tty", problem));
        }
        Ok(self.into())
    }
}

impl From<Size> for process::Size {
    fn from(Size { cols, rows }: Size) -> Self {
        Self { cols, rows }
    }
}

fn cells(count: &Input) -> Result<u16> {
    let cells = u32::read(count)
        .ok()
        .and_then(|cells| u16::try_from(cells).ok());
    (cells.filter(|cells| *cells > 0))
        .ok_or_else(|| count.invalid("must be a whole number from 1 to 65535"))
}

/// Which of stdin, stdout and stderr are pipes. As in Node, one that is left out is.
fn pipes(stdio: &Input) -> Result<[bool; 3]> {
    let is_pipe = |kind: &Input| match optional(Input::string)(kind).as_ref().map(Option::as_deref)
    {
        Ok(None | Some("pipe")) => Ok(true),
        Ok(Some("ignore")) => Ok(false),
        _ => Err(kind.invalid("must be \"pipe\" or \"ignore\", since the process is in a sandbox")),
    };
    if stdio.kind == ValueType::String {
        return Ok([is_pipe(stdio)?; 3]);
    }
    let given = stdio.list(is_pipe)?;
    if given.len() > 3 {
        return Err(stdio.invalid("has more than stdin, stdout and stderr"));
    }
    Ok([0, 1, 2].map(|index| given.get(index).copied().unwrap_or(true)))
}

/// `Some(None)` is the runtime's shell.
fn shell(shell: &Input) -> Result<Option<Option<String>>> {
    match shell.kind {
        ValueType::String => Ok(Some(Some(shell.filled_string()?))),
        _ => Ok(shell.flag()?.then_some(None)),
    }
}
