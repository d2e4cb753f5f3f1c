//! Live processes. The agent has no flow control, so a process's streams are pipes in the guest,
//! and a pump, which is a command of its own, moves each one at the pace of its reader.

mod child;
mod output;
mod stdin;

use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::try_join3;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

pub use self::child::{Child, Exit};
pub use self::output::Output;
pub use self::stdin::Stdin;
use super::connections::Connections;
use super::staging::MAX_ARGUMENT_BYTES;
use crate::budget::{Budget, within};
use crate::error::{Error, Result, SdkClass, summary};
use crate::guest::calls;
use crate::provider::{
    AgentAccess, ExecOutput, ExecRequest, OnOutput, Pairs, SYSTEM_SHELL, Stream, TURN_TIMEOUT,
    Terminal, inputs, new_tag,
};
use crate::runtime::task::Task;

const MAX_ARGUMENTS_BYTES: usize = 1 << 20;
/// How much of a script's own output is kept, for an error.
const KEPT_BYTES: usize = 512;

pub struct Spawn {
    pub program: String,
    pub args: Vec<String>,
    pub cwd: Option<String>,
    pub env: Pairs,
    pub user: Option<String>,
    pub timeout: Option<Budget>,
    pub terminal: Option<Terminal>,
}

/// Dropping it kills the process's tree, unless the process has ended.
pub struct Spawned {
    pub child: Arc<Child>,
    pub stdin: Stdin,
    /// Each is taken once. A terminal has no stderr.
    pub outputs: [Mutex<Option<Output>>; 2],
    _supervisor: Task,
}

pub struct Processes(pub(super) Arc<Connections>);

impl Processes {
    /// Ends once the program is running. The request is sent once.
    pub async fn spawn(&self, name: &str, spawn: Spawn) -> Result<Spawned> {
        let access = self.0.context.provider.require_agent("spawn")?;
        check_arguments(&spawn)?;
        within(TURN_TIMEOUT, self.start(name, spawn, access))
            .await
            .unwrap_or_else(|| {
                Err(SdkClass::HELPER_FAILED
                    .error("The process did not start in time. The guest may have no descriptor or process to spare"))
            })
    }

    async fn start(&self, name: &str, mut spawn: Spawn, access: AgentAccess) -> Result<Spawned> {
        let deadline = spawn.timeout.map(|time| Instant::now() + time.duration());
        let connection = self.0.connect(name).await?;
        let _turn = access.to(&*connection).starts.0.acquire().await;
        let has_tty = spawn.terminal.is_some();
        if has_tty && !spawn.env.iter().any(|(key, _)| key == "TERM") {
            spawn
                .env
                .push(("TERM".to_owned(), "xterm-256color".to_owned()));
        }
        let (tag, (control, input)) = (new_tag(), inputs());
        let (screen, screen_output) = Output::new();
        let shown = screen.clone();
        let (on_output, verdict) = first_line_then(Arc::new(move |_, data| shown.push(data)));
        let request = ExecRequest {
            program: SYSTEM_SHELL.to_owned(),
            args: calls::spawn(&spawn.program, &spawn.args, has_tty),
            cwd: spawn.cwd,
            env: spawn.env,
            user: spawn.user.clone(),
            tag: Some(tag),
            sweep_with: Some(self.0.context.spawn.clone()),
            input: Some(input),
            terminal: spawn.terminal,
            max_output_bytes: Some(KEPT_BYTES),
            on_output: Some(on_output),
            ..ExecRequest::default()
        };
        let (connections, sandbox, reached) = (self.0.clone(), name.to_owned(), connection.clone());
        let running = async move {
            connections
                .exec_or_sweep(&sandbox, &*reached, request)
                .await
        }
        .boxed()
        .shared();

        // The verdict is read in the handler, and so before the exit that may follow it.
        let ended = tokio::select! {
            biased;
            Ok(()) = verdict.heard => None,
            ended = running.clone() => Some(ended?),
        };
        let pid = match verdict.line.get().map(|line| line.trim()) {
            Some("ENOENT") => Err(not_started(
                SdkClass::ENOENT,
                &spawn.program,
                "the sandbox has no such program",
            )),
            Some("EACCES") => Err(not_started(
                SdkClass::EACCES,
                &spawn.program,
                "it is not an executable file",
            )),
            line => (line.and_then(|line| line.parse().ok()))
                .ok_or_else(|| no_verdict(line, ended, spawn.user.as_deref())),
        }?;

        let child = Child::new(&self.0, name, tag, pid, control);
        let stdin = Stdin::attach(&connection, &child, has_tty);
        let (stdin, stdout, stderr) = if has_tty {
            (stdin.await?, screen_output, None)
        } else {
            let output = |stream| Output::attach(&connection, &child, stream);
            let (stdin, stdout, stderr) =
                try_join3(stdin, output(Stream::Stdout), output(Stream::Stderr)).await?;
            (stdin, stdout, Some(stderr))
        };
        let supervise = child
            .clone()
            .supervise(running, deadline, has_tty.then_some(screen));
        Ok(Spawned {
            child,
            stdin,
            outputs: [Some(stdout), stderr].map(Mutex::new),
            _supervisor: Task::spawn(supervise),
        })
    }
}

fn check_arguments(Spawn { program, args, .. }: &Spawn) -> Result<()> {
    let lengths = || args.iter().chain([program]).map(String::len);
    if lengths().any(|bytes| bytes > MAX_ARGUMENT_BYTES) {
        let problem = format!(
            "has one of over {MAX_ARGUMENT_BYTES} bytes, which the guest does not take; use stdin or a file"
        );
        return Err(Error::invalid("args", problem));
    }
    // Each also takes a pointer and a NUL.
    let bytes = lengths().map(|bytes| bytes + 9).sum();
    if bytes > MAX_ARGUMENTS_BYTES {
        return Err(Error::TooLarge {
            field: "args".to_owned(),
            bytes,
            limit_bytes: MAX_ARGUMENTS_BYTES,
        });
    }
    Ok(())
}

fn not_started(class: SdkClass, program: &str, why: &str) -> Error {
    let is_command_line = class == SdkClass::ENOENT && program.contains(' ');
    // A whole command line may hold a secret.
    if is_command_line {
        return class.error("spawn ENOENT: the sandbox has no such program. Its name has a space, so give arguments in `args`, or set `shell`");
    }
    class.error(format!("spawn {} {}: {why}", summary(program), class.code))
}

fn no_verdict(line: Option<&str>, ended: Option<ExecOutput>, user: Option<&str>) -> Error {
    let said = ended
        .map(|output| [output.stderr, output.stdout].concat())
        .unwrap_or_default();
    let said = summary(line.unwrap_or(&String::from_utf8_lossy(&said)));
    let user = user
        .map(|user| format!(" as the user {user:?}"))
        .unwrap_or_default();
    SdkClass::HELPER_FAILED.error(format!("The process could not be started{user}: {said}"))
}

struct FirstLine {
    line: Arc<OnceLock<String>>,
    heard: oneshot::Receiver<()>,
}

/// Takes the first line of stdout, and passes on what follows.
fn first_line_then(rest: OnOutput) -> (OnOutput, FirstLine) {
    let (line, (tell, heard)) = (Arc::new(OnceLock::new()), oneshot::channel());
    let (first, reading) = (line.clone(), Mutex::new(Some((Vec::new(), tell))));
    let on_output: OnOutput = Arc::new(move |stream, mut data| {
        let mut reading = reading.lock();
        if stream == Stream::Stderr {
            return Ok(());
        }
        while let Some((start, _)) = &mut *reading
            && let Some((&byte, later)) = data.split_first()
        {
            data = later;
            start.push(byte);
            if let Some((start, tell)) =
                reading.take_if(|(start, _)| byte == b'\n' || start.len() > KEPT_BYTES)
            {
                let _ = first.set(String::from_utf8_lossy(&start).into_owned());
                let _ = tell.send(());
            }
        }
        rest(stream, data)
    });
    (on_output, FirstLine { line, heard })
}
