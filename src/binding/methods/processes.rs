//! `spawn`. A process is a resource that gives its events and takes its stdin, and each of its
//! outputs is another.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, sink, stream};
use napi::ValueType;

use super::prelude::*;
use crate::binding::resources::Resource;
use crate::budget::Budget;
use crate::provider::{Pairs, Terminal};
use crate::runtime::processes::{Exit, Output, Spawn, Spawned};

#[derive(Options)]
struct SpawnOptions {
    cwd: Option<GuestPath>,
    #[js(read = Input::sparse_env, ts = "Record<string, string | undefined> | undefined")]
    env: Pairs,
    #[js(read = optional(user), ts = USER)]
    user: Option<String>,
    #[js(read = time_limit)]
    timeout_ms: Option<Budget>,
    #[js(read = shell, ts = "boolean | string | undefined")]
    shell: Option<Option<String>>,
    tty: Option<Size>,
    _signal: Given,
}

#[derive(FromJs)]
struct Size {
    #[js(read = cells, ts = "number")]
    cols: u16,
    #[js(read = cells, ts = "number")]
    rows: u16,
}

#[derive(ToJs)]
enum ProcessEvent {
    Spawn { pid: u32 },
    Exit { exit: Exit },
}

#[method]
async fn spawn(
    call: Call,
    handle: Handle,
    #[js(read = Input::filled_string)] command: String,
    args: Option<Vec<String>>,
    options: SpawnOptions,
) -> Result<Resource<ProcessEvent>> {
    let (mut program, mut args) = (command, args.unwrap_or_default());
    if let Some(shell) = options.shell {
        args.insert(0, program);
        args = vec!["-c".to_owned(), args.join(" ")];
        program = shell.unwrap_or_else(|| call.context.settings.shell.clone());
    }
    let spawn = Spawn {
        program,
        args,
        cwd: handle.cwd(&call, options.cwd)?,
        env: options.env,
        user: options.user,
        timeout: options.timeout_ms,
        terminal: options.tty.map(Terminal::from),
    };
    let process = Arc::new(
        call.context
            .until_closed(call.processes.spawn(&handle.id, spawn))
            .await?,
    );
    let started = ProcessEvent::Spawn {
        pid: process.child.pid,
    };
    let child = process.child.clone();
    let exit = async move { child.exit().await.map(|exit| ProcessEvent::Exit { exit }) };
    let stdin = sink::unfold(process.clone(), async |process, data| {
        match data {
            Some(data) => process.stdin.write(data).await?,
            None => process.stdin.end().await?,
        }
        Ok(process)
    });
    let events = stream::iter([Ok(started)]).chain(stream::once(exit));
    Ok(call
        .resources
        .open_with(process, events, Some(Box::pin(stdin))))
}

#[method(of = "process")]
async fn output(call: Call, resource: u32, is_stderr: bool) -> Result<Resource<Bytes>> {
    let process = call.resources.state::<Spawned>(resource)?;
    let output = process.outputs[usize::from(is_stderr)].lock().take();
    let chunks = stream::try_unfold(output, async |output: Option<Output>| {
        let Some(output) = output else {
            return Ok(None);
        };
        Ok(output.next().await?.map(|chunk| (chunk, Some(output))))
    });
    Ok(call.resources.open(chunks, None))
}

#[method(of = "process")]
async fn kill(call: Call, resource: u32, signal: u8) -> Result<()> {
    let child = call.resources.state::<Spawned>(resource)?.child.clone();
    child.kill(signal.clamp(1, 31)).await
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
        .child
        .resize(size.into());
    Ok(async { Ok(()) })
}

impl From<Size> for Terminal {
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

/// `Some(None)` is the runtime's shell.
fn shell(shell: &Input) -> Result<Option<Option<String>>> {
    match shell.kind {
        ValueType::String => Ok(Some(Some(shell.filled_string()?))),
        _ => Ok(shell.flag()?.then_some(None)),
    }
}
