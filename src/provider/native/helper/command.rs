//! A caller's command, which is a spawned process whose output is collected.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use guest_protocol::process::{Status, Stdio};
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::provider::helper::{Helper, Output, Process, Program, shell_refusal};
use crate::provider::native::capture::Capture;
use crate::provider::{ExecOutput, ExecRequest, OnOutput, Stream, new_tag};

/// How long a call that has failed waits for its command to be gone.
const SWEEP_WAIT: Duration = Duration::from_secs(3);
const READ_BYTES: usize = 64 * 1024;

/// # Cancel safety
/// Dropping this kills the command's whole tree.
pub async fn run(
    starting: impl Future<Output = Result<Arc<Helper>>>,
    request: ExecRequest,
) -> Result<ExecOutput> {
    let (tag, mut reached) = (request.tag.unwrap_or_else(new_tag), None);
    let program = Program {
        name: request.program.clone(),
        args: request.args.clone(),
        cwd: request.cwd.clone(),
        env: request.env.clone(),
        user: request.user.clone(),
        tag,
        stdio: Stdio::Pipes([request.stdin.is_some(), true, true]),
        prefers_bash: false,
        reports_start: false,
        refusal: shell_refusal,
        script: request.script.clone(),
    };
    let (helper, stdin) = (&mut reached, request.stdin.as_deref());
    let run = |on_output: OnOutput| async move {
        let process = helper.insert(starting.await?).spawn(program).await?;
        collect(process, stdin, &on_output).await
    };
    let outcome = Capture::during(&request, run).await;
    if let (Err(Error::ExecTimeout { .. }), Some(helper)) = (&outcome, reached) {
        let _ = timeout(SWEEP_WAIT, helper.sweep(tag, Duration::ZERO)).await;
    }
    outcome
}

/// Gives the exit code, which is -1 for a death by any signal, as the agent's is.
async fn collect(mut process: Process, stdin: Option<&[u8]>, on_output: &OnOutput) -> Result<i32> {
    let feed = async {
        // A process need not read its stdin.
        if process.stdin.write(stdin.unwrap_or_default()).await.is_ok() {
            process.stdin.end();
        }
        pending().await
    };
    // The outer error ends the call at once. The inner waits, since the events say better what failed.
    let drain = async |stream, output: &Output| loop {
        match output.read(READ_BYTES).await {
            Ok(Some(data)) => on_output(stream, &data)?,
            ended => return Ok::<_, Error>(ended),
        }
    };
    let exit = async {
        let status = process.events.exited().await?;
        process.events.end().await.map(|()| status)
    };
    let [stdout, stderr] = &process.outputs;
    let finish = async {
        let (status, stdout, stderr) = tokio::try_join!(
            exit,
            drain(Stream::Stdout, stdout),
            drain(Stream::Stderr, stderr)
        )?;
        stdout.and(stderr).map(|_| match status {
            Status::Code(code) => code.into(),
            Status::Signal(_) => -1,
        })
    };
    tokio::select! {
        code = finish => code,
        never = feed => never,
    }
}
