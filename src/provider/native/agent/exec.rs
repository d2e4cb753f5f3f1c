//! Runs a program of ours through the agent, and keeps what it printed.

use std::sync::Arc;

use microsandbox::protocol::exec::{self as wire, ExecFailed, ExecFailureKind};

use super::client::Client;
use super::file_requests::stat;
use super::process::{Exit, Process};
use crate::backoff::Backoff;
use crate::error::{Error, Result, SdkClass, summary};
use crate::provider::native::capture::Capture;
use crate::provider::{ExecDefaults, ExecOutput, ExecRequest, OnOutput, TURN_TIMEOUT};

#[derive(Clone)]
pub struct Commands {
    client: Arc<Client>,
    pub defaults: Arc<ExecDefaults>,
}

impl Commands {
    pub fn new(client: Arc<Client>, defaults: Arc<ExecDefaults>) -> Self {
        Self { client, defaults }
    }

    pub async fn run(&self, request: ExecRequest) -> Result<ExecOutput> {
        let run = |on_output| self.start_and_wait(&request, on_output);
        Capture::during(&request, run).await
    }

    async fn start_and_wait(&self, request: &ExecRequest, on_output: OnOutput) -> Result<i32> {
        let merged = self.merged(request);
        let mut backoff = Backoff::jittered();
        loop {
            let started = Process::start(&self.client, &merged, on_output.clone());
            let mut process = started.map_err(|error| error.blame(largest_part(&merged)))?;
            process.end_stdin()?;
            let failure = match process.exit().await? {
                Exit::Code(code) => return Ok(code),
                Exit::NotStarted(failure) => failure,
            };
            // The spawn itself failed, so nothing ran.
            let must_wait = failure.kind == ExecFailureKind::ResourceLimit
                && failure.stage.as_deref() == Some("Command::spawn");
            if !must_wait || backoff.elapsed() >= TURN_TIMEOUT {
                return Err(explain(&self.client, &merged, &failure).await);
            }
            backoff.pause().await;
        }
    }

    /// The call's settings over the sandbox's. What neither has, the agent takes from the image.
    pub fn merged(&self, request: &ExecRequest) -> wire::ExecRequest {
        let defaults = &self.defaults;
        wire::ExecRequest {
            cmd: request.program.clone(),
            args: request.args.clone(),
            env: (defaults.env.iter())
                .map(|(key, value)| format!("{key}={value}"))
                .collect(),
            cwd: request.cwd.as_ref().or(defaults.workdir.as_ref()).cloned(),
            user: request.user.as_ref().or(defaults.user.as_ref()).cloned(),
            tty: false,
            rows: 24,
            cols: 80,
            rlimits: Vec::new(),
        }
    }
}

/// It is one of these that makes a request too large.
fn largest_part(request: &wire::ExecRequest) -> &'static str {
    let bytes = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    let parts = [
        (request.env.iter().map(String::len).sum(), "env"),
        (bytes(&request.cwd), "cwd"),
        (bytes(&request.user), "owner"),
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
