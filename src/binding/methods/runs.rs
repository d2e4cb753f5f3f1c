//! Durable runs and leases.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, SecondsFormat, Utc};

use super::commands::cwd;
use super::{Method, Work, method, work};
use crate::binding::call::Caller;
use crate::binding::input::{Input, MAX_SAFE_INTEGER};
use crate::binding::value::{Value, object};
use crate::budget::Budget;
use crate::error::Result;
use crate::guest::verdict::{ListedRun, Stamp, Status};
use crate::runtime::runs::{Chunk, Extent, Reading, RunRef, Submission};
use crate::runtime::{Holder, Lookup, Runtime};
use crate::text::lossy;

const DEFAULT_GRACE: Duration = Duration::from_secs(2);

pub const METHODS: &[Method] = &[
    method("startScript", |runtime, args, _| {
        submit(runtime, args, &args.options()?.get("command")?)
    }),
    method("startExec", |runtime, args, _| {
        submit(runtime, args, &args.get("command")?)
    }),
    method("getScriptStatus", status),
    method("getExecStatus", status),
    method("getScriptLogs", |runtime, args, _| {
        let run = run(args)?;
        work(async move {
            let log = runtime.run_log(&run).await?;
            Ok(object! {
                "output": log.text,
                "exitCode": Value::Null,
                "cmdId": run.command_id,
                "truncated": log.truncated.then_some(true),
            })
        })
    }),
    method("getExecLogs", |runtime, args, _| {
        let run = run(args)?;
        work(async move {
            let (exit_code, log) = runtime.run_result(&run).await?;
            Ok(object! {
                "output": log.text,
                "exitCode": exit_code,
                "truncated": log.truncated.then_some(true),
            })
        })
    }),
    method("listRuns", |runtime, args, _| {
        let name = args.sandbox()?;
        work(async move { runtime.list_runs(&name).await })
    }),
    method("run.output", |runtime, args, _| {
        read_output(runtime, args, false)
    }),
    method("run.text", |runtime, args, _| {
        read_output(runtime, args, true)
    }),
    method("run.wait", |runtime, args, _| {
        let run = run(args)?;
        work(async move {
            let outcome = runtime.wait_run(&run).await?;
            Ok(object! { "exitCode": outcome.exit_code, "reason": outcome.ending.word() })
        })
    }),
    method("run.kill", |runtime, args, _| {
        let (run, grace) = (run(args)?, grace(&args.options()?.get("graceMs")?)?);
        work(async move { runtime.kill_run(&run, grace).await })
    }),
    method("run.remove", |runtime, args, _| {
        let (run, options) = (run(args)?, args.options()?);
        let grace = grace(&options.get("graceMs")?)?;
        if options.get("kill")?.flag()? {
            return work(async move { runtime.kill_and_remove_run(&run, grace).await });
        }
        work(async move { runtime.remove_run(&run).await })
    }),
    method("acquireLease", acquire_lease),
    method("lease.renew", |runtime, args, _| {
        let (holder, ttl) = (
            holder(args)?,
            positive_time(&args.get("holder")?.get("ttlMs")?)?,
        );
        work(async move { runtime.renew_lease(&holder, ttl).await.map(iso) })
    }),
    method("lease.release", |runtime, args, _| {
        let holder = holder(args)?;
        work(async move { runtime.release_lease(&holder).await })
    }),
];

fn submit(runtime: Arc<Runtime>, args: &Input, command: &Input) -> Result<Work> {
    let (name, options) = (args.sandbox()?, args.options()?);
    for option in ["stdin", "onStdout", "onStderr"] {
        let option = options.get(option)?;
        if option.is_given() {
            return Err(option.invalid("is for `exec` and `runScript`: a durable run has no stdin, and `getRun` gives its output"));
        }
    }
    let submission = Submission {
        command: command.string()?,
        session_id: options.get("sessionId")?.optional(Input::loose_string)?,
        cwd: cwd(&runtime, args)?,
        env: options.get("env")?.env()?,
        timeout: options
            .get("timeoutMs")?
            .optional(Input::number)?
            .and_then(Budget::positive),
        kill_after: options.get("killAfterMs")?.optional(positive_time)?,
        max_log_bytes: options.get("maxLogBytes")?.optional(Input::limit)?,
        keep_awake: options.get("keepAwake")?.flag()?,
    };
    work(async move {
        let submitted = runtime.submit(&name, submission).await?;
        Ok(object! {
            "sessionId": submitted.run.session_id,
            "commandId": submitted.run.command_id,
            "reconciled": submitted.reconciled.then_some(true),
        })
    })
}

fn status(runtime: Arc<Runtime>, args: &Input, _: &Caller) -> Result<Work> {
    let run = run(args)?;
    work(async move { Ok(object! { "exitCode": Value::or_null(runtime.run_status(&run).await?) }) })
}

/// Answers `null` at the end. The caller hands each chunk's `extent` back with the next read.
fn read_output(runtime: Arc<Runtime>, args: &Input, as_text: bool) -> Result<Work> {
    let (run, options) = (run(args)?, args.options()?);
    let offset = options
        .get("from")?
        .optional(|from| from.whole_number(MAX_SAFE_INTEGER))?;
    let reading = Reading {
        offset: offset.unwrap_or(0),
        follow: options.get("follow")?.flag()?,
        as_text,
        extent: options.get("extent")?.optional(extent)?,
    };
    work(async move {
        let chunk = runtime.read_output(&run, reading).await?;
        Ok(Value::or_null(chunk.map(
            |Chunk {
                 data,
                 next_offset,
                 extent,
             }| {
                object! {
                    "data": if as_text { Value::String(lossy(data)) } else { Value::Buffer(data) },
                    "nextOffset": next_offset,
                    "extent": object! {
                        "bytes": extent.bytes,
                        "isFinal": extent.is_final,
                        "pid": extent.stamp.pid,
                        "start": extent.stamp.start,
                        "boot": extent.stamp.boot,
                    },
                }
            },
        )))
    })
}

fn extent(extent: &Input) -> Result<Extent> {
    Ok(Extent {
        bytes: extent.get("bytes")?.whole_number(MAX_SAFE_INTEGER)?,
        is_final: extent.get("isFinal")?.flag()?,
        stamp: Stamp {
            pid: extent.get("pid")?.loose_string()?,
            start: extent.get("start")?.loose_string()?,
            boot: extent.get("boot")?.loose_string()?,
        },
    })
}

fn run(args: &Input) -> Result<RunRef> {
    Ok(RunRef {
        sandbox: args.sandbox()?,
        session_id: args.get("sessionId")?.loose_string()?,
        command_id: args
            .get("commandId")?
            .optional(Input::loose_string)?
            .unwrap_or_default(),
    })
}

fn acquire_lease(runtime: Arc<Runtime>, args: &Input, _: &Caller) -> Result<Work> {
    let lookup = Lookup::new(args.get("labels")?.pairs()?);
    let ttl_ms = args.options()?.get("ttlMs")?;
    let (ttl, ttl_ms) = (positive_time(&ttl_ms)?, ttl_ms.number()?);
    work(async move {
        let lease = runtime.acquire_lease(lookup, ttl).await?;
        Ok(Value::or_null(lease.map(|lease| {
            let Holder { id, token, .. } = lease.holder;
            object! {
                "handle": lease.entry,
                "token": token,
                "expiresAt": iso(lease.expires_at),
                "holder": object! { "id": id, "token": token, "ttlMs": ttl_ms },
            }
        })))
    })
}

fn holder(args: &Input) -> Result<Holder> {
    let holder = args.get("holder")?;
    Ok(Holder {
        sandbox: args.sandbox()?,
        id: holder.get("id")?.filled_string()?,
        token: holder.get("token")?.whole_number(MAX_SAFE_INTEGER)?,
    })
}

fn positive_time(ms: &Input) -> Result<Duration> {
    let budget = Budget::positive(ms.number()?);
    budget
        .map(Budget::duration)
        .ok_or_else(|| ms.invalid("must be more than 0"))
}

fn grace(ms: &Input) -> Result<Duration> {
    if !ms.is_given() {
        return Ok(DEFAULT_GRACE);
    }
    let grace = Some(ms.number()?)
        .filter(|ms| *ms >= 0.0)
        .map(Budget::from_ms);
    grace
        .map(Budget::duration)
        .ok_or_else(|| ms.invalid("must be 0 or more"))
}

fn iso(time: SystemTime) -> String {
    DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::Millis, true)
}

impl From<ListedRun> for Value {
    fn from(ListedRun { session_id, state }: ListedRun) -> Self {
        let (word, exit_code) = match state.status {
            Status::Exited(code) => (state.ending.word(), Some(code)),
            Status::Lost(_) => ("lost", None),
            // A listing with an unknown state has already failed.
            Status::Running | Status::Unknown(_) => ("running", None),
        };
        object! {
            "sessionId": Value::or_null(session_id),
            "commandId": state.command_id,
            "state": word,
            "exitCode": Value::or_null(exit_code),
        }
    }
}
