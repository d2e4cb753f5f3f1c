//! `exec` and `runScript`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::{Method, guest_path, method, work};
use crate::binding::call::Caller;
use crate::binding::input::Input;
use crate::binding::mailbox::Backlog;
use crate::binding::options::max_output_bytes;
use crate::binding::value::{Value, object};
use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{OnOutput, Stream};
use crate::runtime::{Command, MAX_STDIN_BYTES, Runtime};

/// The guest cannot be slowed down, so output that JavaScript does not take in time piles up here.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// What an event costs beyond its data, so that a flood of tiny frames is bounded too.
const EVENT_OVERHEAD_BYTES: usize = 256;

pub const METHODS: &[Method] = &[
    method("exec", |runtime, args, caller| {
        let name = args.sandbox()?;
        let command = command(&runtime, args, &args.get("command")?, caller)?;
        work(async move {
            let result = runtime.exec(&name, command).await?;
            Ok(object! {
                "output": result.output(),
                "exitCode": result.exit_code,
                "truncated": result.truncated.then_some(true),
            })
        })
    }),
    method("runScript", |runtime, args, caller| {
        let name = args.sandbox()?;
        let command = command(&runtime, args, &args.options()?.get("command")?, caller)?;
        work(async move {
            let result = runtime.run_script(&name, command).await?;
            let unless_empty = |text: String| Some(text).filter(|text| !text.is_empty());
            Ok(object! {
                "output": result.output(),
                "stdout": unless_empty(result.stdout),
                "stderr": unless_empty(result.stderr),
                "exitCode": Value::or_null(result.exit_code),
                "truncated": result.truncated.then_some(true),
            })
        })
    }),
];

/// The call's `cwd`, else the handle's `workdir`.
pub fn cwd(runtime: &Runtime, args: &Input) -> Result<Option<String>> {
    let mut cwd = args.options()?.get("cwd")?;
    if !cwd.is_given() {
        cwd = args.get("handle")?.get("workdir")?;
    }
    cwd.optional(|cwd| guest_path(runtime, args, cwd))
}

fn command(runtime: &Runtime, args: &Input, text: &Input, caller: &Caller) -> Result<Command> {
    let options = args.options()?;
    Ok(Command {
        text: text.string()?,
        cwd: cwd(runtime, args)?,
        env: options.get("env")?.env()?,
        timeout: options
            .get("timeoutMs")?
            .optional(Input::number)?
            .and_then(Budget::positive),
        stdin: options
            .get("stdin")?
            .optional(|stdin| stdin.bytes(MAX_STDIN_BYTES))?,
        max_output_bytes: max_output_bytes(&options)?,
        is_abortable: options.get("signal")?.is_given(),
        on_output: on_output(&options, caller.clone())?,
    })
}

fn on_output(options: &Input, caller: Caller) -> Result<Option<(&'static str, OnOutput)>> {
    let wanted = |option| Ok::<_, Error>(options.get(option)?.callback()?.then_some(option));
    let (on_stdout, on_stderr) = (wanted("onStdout")?, wanted("onStderr")?);
    let undelivered = Arc::new(AtomicUsize::new(0));
    let on_output: OnOutput = Arc::new(move |stream, data| {
        let option = if stream == Stream::Stdout {
            on_stdout
        } else {
            on_stderr
        };
        let Some(option) = option else {
            return Ok(());
        };
        let backlog = Backlog::add(
            &undelivered,
            data.len() + EVENT_OVERHEAD_BYTES,
            MAX_BACKLOG_BYTES,
        );
        let mut event = caller.event(option, Value::Buffer(data.to_vec()));
        event.backlog = Some(backlog.ok_or_else(|| {
            SdkClass::LIMIT_EXCEEDED.error(format!(
                "`{option}` fell more than 64 MiB behind the command's output, so the command was killed. Use a durable run and `output()`, which waits for its reader"
            ))
        })?);
        caller.mailbox.post(event);
        Ok(())
    });
    Ok(on_stdout.or(on_stderr).map(|option| (option, on_output)))
}
