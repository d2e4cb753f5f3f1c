//! `exec` and `runScript`.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::prelude::*;
use crate::binding::options::max_output_bytes;
use crate::data::{Declare, Types, declare};
use crate::error::SdkClass;
use crate::provider::{OnOutput, Stream};
use crate::runtime::commands::{Command, MAX_STDIN_BYTES};

/// The guest cannot be slowed down, so output that JavaScript does not take in time piles up here.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// What an event costs beyond its data, so that a flood of tiny frames is bounded too.
const EVENT_OVERHEAD_BYTES: usize = 256;

#[derive(Options)]
struct CommandOptions {
    #[js(flatten)]
    exec: ExecOptions,
    #[js(read = optional(|stdin| stdin.bytes(MAX_STDIN_BYTES)), ts = "string | Buffer | undefined")]
    stdin: Option<Bytes>,
    #[js(read = optional(max_output_bytes))]
    max_output_bytes: Option<usize>,
    on_stdout: Option<Callback<Text>>,
    on_stderr: Option<Callback<Text>>,
}

#[derive(Options)]
struct EncodedOptions {
    #[js(flatten)]
    rest: CommandOptions,
    #[js(read = optional(is_buffer), ts = "string | undefined")]
    encoding: Option<bool>,
}

#[derive(Options)]
struct ScriptOptions {
    #[js(read = command)]
    command: String,
    #[js(flatten)]
    rest: CommandOptions,
    _session_id: Given,
}

#[derive(ToJs)]
pub struct ExecResult {
    pub output: String,
    pub exit_code: i64,
    pub truncated: IfTrue,
}

#[derive(ToJs)]
struct BytesResult {
    stdout: Bytes,
    stderr: Bytes,
    exit_code: i64,
    truncated: IfTrue,
}

#[derive(ToJs)]
struct ScriptResult {
    output: String,
    stdout: Option<String>,
    stderr: Option<String>,
    exit_code: OrNull<i64>,
    truncated: IfTrue,
}

enum Encoded {
    Text(ExecResult),
    Bytes(BytesResult),
}

impl Declare for Encoded {
    fn declare(types: &mut Types) -> String {
        [ExecResult::declare(types), BytesResult::declare(types)].join(" | ")
    }
}

impl ToJs for Encoded {
    fn to_js(self) -> Value {
        match self {
            Self::Text(result) => result.to_js(),
            Self::Bytes(result) => result.to_js(),
        }
    }
}

/// JavaScript decodes it for the callback.
pub(super) struct Text(Vec<u8>);

declare!("string": Text);

impl ToJs for Text {
    fn to_js(self) -> Value {
        Value::Buffer(self.0)
    }
}

#[method]
async fn exec(
    call: Call,
    handle: Handle,
    #[js(read = command)] command: String,
    options: EncodedOptions,
) -> Result<Encoded> {
    let command = options.rest.into_command(&call, &handle, command)?;
    if options.encoding == Some(true) {
        let (exit_code, output) = call
            .commands
            .exec_for_bytes(&handle.sandbox, command)
            .await?;
        return Ok(Encoded::Bytes(BytesResult {
            stdout: output.stdout.into(),
            stderr: output.stderr.into(),
            exit_code,
            truncated: IfTrue(output.truncated),
        }));
    }
    let (exit_code, result) = call.commands.exec(&handle.sandbox, command).await?;
    Ok(Encoded::Text(ExecResult {
        output: result.output(),
        exit_code,
        truncated: IfTrue(result.truncated),
    }))
}

#[method]
async fn run_script(call: Call, handle: Handle, options: ScriptOptions) -> Result<ScriptResult> {
    let command = options.rest.into_command(&call, &handle, options.command)?;
    let result = call.commands.run_script(&handle.sandbox, command).await?;
    let unless_empty = |text: String| Some(text).filter(|text| !text.is_empty());
    Ok(ScriptResult {
        output: result.output(),
        stdout: unless_empty(result.stdout),
        stderr: unless_empty(result.stderr),
        exit_code: OrNull(result.exit_code),
        truncated: IfTrue(result.truncated),
    })
}

impl CommandOptions {
    fn into_command(self, call: &Call, handle: &Handle, text: String) -> Result<Command> {
        let listeners = [
            self.on_stdout.map(|callback| ("onStdout", callback)),
            self.on_stderr.map(|callback| ("onStderr", callback)),
        ];
        let option = listeners.iter().flatten().next().map(|(name, _)| *name);
        Ok(Command {
            text,
            cwd: handle.cwd(call, self.exec.cwd)?,
            env: self.exec.env,
            user: self.exec.user,
            timeout: self.exec.timeout_ms,
            stdin: self.stdin,
            max_output_bytes: self.max_output_bytes,
            is_abortable: self.exec.signal.0,
            on_output: option.map(|option| (option, on_output(listeners))),
        })
    }
}

fn is_buffer(encoding: &Input) -> Result<bool> {
    match encoding.string()?.to_lowercase().as_str() {
        "buffer" => Ok(true),
        "utf8" | "utf-8" => Ok(false),
        _ => Err(encoding.invalid(r#"must be "utf8" or "buffer""#)),
    }
}

pub(super) fn on_output(listeners: [Option<(&'static str, Callback<Text>)>; 2]) -> OnOutput {
    let room = Arc::new(Semaphore::new(MAX_BACKLOG_BYTES));
    Arc::new(move |stream, data| {
        let Some((option, callback)) = &listeners[usize::from(stream == Stream::Stderr)] else {
            return Ok(());
        };
        let bytes = u32::try_from(data.len() + EVENT_OVERHEAD_BYTES).unwrap_or(u32::MAX);
        let backlog = room.clone().try_acquire_many_owned(bytes).map_err(|_| {
            SdkClass::LIMIT_EXCEEDED.error(format!(
                "`{option}` fell more than 64 MiB behind the command's output, so the command was killed. Use a durable run and `output()`, which waits for its reader"
            ))
        })?;
        callback.post(Text(data.to_vec()), Some(backlog));
        Ok(())
    })
}
