//! A process in a guest, its streams and its signals.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use guest_protocol::channel::{Broken, Receiver, Sender};
use guest_protocol::process::{Event, Signal, Size, Spawn, Status, Stdio};
use guest_protocol::{Failure, Reply, Request};

use super::{Helper, MAX_REPLY_BYTES, check_size, name_of, unknown_user};
use crate::error::{Error, Result, SdkClass, summary};
use crate::guest::errno;
use crate::provider::Pairs;

pub struct Program {
    pub name: String,
    pub args: Vec<String>,
    pub cwd: Option<String>,
    pub env: Pairs,
    pub user: Option<String>,
    pub tag: u64,
    pub stdio: Stdio,
    pub script: Option<String>,
    pub prefers_bash: bool,
    /// Whether [`Events::started`] will be asked.
    pub reports_start: bool,
    /// Makes the error for a program that the kernel would not load, from its name and the errno's.
    pub refusal: fn(&str, &'static str) -> Error,
}

/// Any of its parts may outlast the others.
pub struct Process {
    pub events: Events,
    pub stdin: ProcessInput,
    pub outputs: [Output; 2],
    pub screen: Screen,
}

impl Helper {
    /// The request is sent once. A failure to start is the first of the process's events.
    pub async fn spawn(self: &Arc<Self>, program: Program) -> Result<Process> {
        let user = self.user(program.user.as_deref()).await?;
        let cwd = match program.cwd.filter(|cwd| !cwd.is_empty()) {
            Some(cwd) => cwd,
            None => self.workdir().await?,
        };
        // The helper has the sandbox's other variables, and would put the user's home in place of this.
        let home = self.session.home().map(|home| ("HOME".to_owned(), home));
        let spawn = Spawn {
            program: program.name.clone(),
            args: program.args,
            env: home.into_iter().chain(program.env).collect(),
            cwd: cwd.clone(),
            user: user.clone(),
            tag: program.tag,
            stdio: program.stdio,
            script: program.script,
            prefers_bash: program.prefers_bash,
            reports_start: program.reports_start,
        };
        check_surroundings(&spawn.env, [&spawn.cwd, &spawn.user, &spawn.program])?;
        Ok(
            self.call(&Request::Spawn(spawn), |[control, main, errors]| {
                // Ending now what we will not use saves a frame later.
                errors.sender.end();
                if let Stdio::Pipes([has_stdin, ..]) = program.stdio {
                    control.sender.end();
                    if !has_stdin {
                        main.sender.end();
                    }
                }
                Process {
                    events: Events {
                        helper: self.clone(),
                        replies: control.receiver,
                        program: program.name,
                        cwd,
                        user,
                        refusal: program.refusal,
                    },
                    stdin: ProcessInput(self.clone(), main.sender),
                    outputs: [main.receiver, errors.receiver]
                        .map(|half| Output(self.clone(), half)),
                    screen: Screen(control.sender),
                }
            }),
        )
    }

    pub async fn signal(&self, tag: u64, number: u8, to_tree: bool) -> Result<()> {
        let signal = Signal {
            tag,
            number,
            to_tree,
        };
        let sent = self.ask(&Request::Signal(signal)).await?;
        sent.map_err(|failure| kill_failed(&failure))
    }

    /// Kills what has this tag and outlasts the grace. Once it is sent, it is carried through.
    pub async fn sweep(&self, tag: u64, grace: Duration) -> Result<()> {
        let grace_ms = grace.as_millis().try_into().unwrap_or(u32::MAX);
        let swept = self.ask(&Request::Sweep { tag, grace_ms }).await?;
        swept.map_err(|failure| kill_failed(&failure))
    }
}

fn kill_failed(failure: &Failure) -> Error {
    let cause = match failure {
        Failure::Os(number) => name_of(*number),
        _ => "EIO",
    };
    SdkClass::KILL_FAILED.error(format!("A process's tree could not be ended: {cause}"))
}

pub(super) fn check_surroundings(env: &Pairs, [cwd, user, shell]: [&str; 3]) -> Result<()> {
    let pair_bytes = |(name, value): &(String, String)| name.len() + value.len() + 8;
    let parts = [
        (env.iter().map(pair_bytes).sum(), "env"),
        (cwd.len(), "cwd"),
        (user.len(), "user"),
        (shell.len(), "shell"),
    ];
    let bytes = parts.iter().map(|part| part.0).sum();
    let (_, largest) = parts.into_iter().max().unwrap_or_default();
    check_size(largest, bytes)
}

/// Dropping it before its [`end`](Self::end) kills the process's tree.
pub struct Events {
    helper: Arc<Helper>,
    replies: Receiver,
    program: String,
    cwd: String,
    user: String,
    refusal: fn(&str, &'static str) -> Error,
}

impl Events {
    /// Gives the pid.
    pub async fn started(&mut self) -> Result<u32> {
        match self.next().await? {
            Some(Event::Started { pid }) => Ok(pid),
            _ => Err(self.helper.lost(Broken::Malformed)),
        }
    }

    pub async fn exited(&mut self) -> Result<Status> {
        match self.next().await? {
            Some(Event::Exited(status)) => Ok(status),
            _ => Err(self.helper.lost(Broken::Malformed)),
        }
    }

    /// Waits, after the exit, until nothing in the guest holds the process's outputs open.
    pub async fn end(&mut self) -> Result<()> {
        match self.next().await? {
            None => Ok(()),
            _ => Err(self.helper.lost(Broken::Malformed)),
        }
    }

    async fn next(&mut self) -> Result<Option<Event>> {
        let reply = self.replies.receive::<Reply<Event>>(MAX_REPLY_BYTES).await;
        let reply = reply.map_err(|broken| self.helper.lost(broken))?;
        let refusal = |errno| (self.refusal)(&self.program, errno);
        (reply.transpose()).map_err(|failure| start_error(&failure, &self.cwd, &self.user, refusal))
    }
}

/// For a process that did not start. `refusal` is given the errno of a program that would not load.
pub(super) fn start_error(
    failure: &Failure,
    cwd: &str,
    user: &str,
    refusal: impl FnOnce(&'static str) -> Error,
) -> Error {
    let failed =
        |class: SdkClass, detail: &str| class.error(format!("[ExecFailed] exec failed: {detail}"));
    match *failure {
        Failure::Cwd(number) => {
            let (class, problem) = match name_of(number) {
                "ENOENT" => (SdkClass::CWD_NOT_FOUND, "does not exist in the sandbox"),
                "ENOTDIR" => (SdkClass::CWD_NOT_FOUND, "is not a folder"),
                name => (SdkClass::GENERIC, errno::meaning(name)),
            };
            let cwd = summary(cwd);
            failed(class, &format!("the working directory {cwd:?} {problem}"))
        }
        Failure::Os(number) if name_of(number) == "E2BIG" => failed(
            SdkClass::GENERIC,
            "`env` is too large: the guest takes 128 KiB for one variable, and about 2 MiB for all",
        ),
        Failure::Os(number) | Failure::Shell(number) => refusal(name_of(number)),
        _ => unknown_user(user, failure),
    }
}

pub fn shell_refusal(shell: &str, errno: &'static str) -> Error {
    SdkClass::GENERIC.error(format!(
        "[ExecFailed] exec failed: spawn {:?}: {} ({errno}). A command needs the runtime's `shell`; `spawn` runs a program without one",
        summary(shell),
        errno::meaning(errno)
    ))
}

/// Dropping it before its end leaves the process waiting, since what it got may not be whole.
pub struct ProcessInput(Arc<Helper>, Sender);

impl ProcessInput {
    /// Waits while the process is behind.
    pub async fn write(&self, data: &[u8]) -> Result<()> {
        self.1.write(data).await.map_err(|broken| match broken {
            Broken::Peer(_) => {
                SdkClass::EPIPE.error("write EPIPE: the process has ended, or closed its stdin")
            }
            broken => self.0.lost(broken),
        })
    }

    pub fn end(&self) {
        self.1.end();
    }
}

/// Dropping it closes the pipe, so that the process gets SIGPIPE as it would from any reader that left.
pub struct Output(Arc<Helper>, Receiver);

impl Output {
    /// Whether its end has arrived, and all before that has been read.
    pub fn is_at_end(&self) -> bool {
        matches!(self.1.read(0).now_or_never(), Some(Ok(None)))
    }

    /// What has arrived comes before a failure. `None` at the end.
    ///
    /// # Cancel safety
    /// Dropping this loses nothing.
    pub async fn read(&self, max_bytes: usize) -> Result<Option<Bytes>> {
        let read = self.1.read(max_bytes).await;
        read.map_err(|broken| self.0.lost(broken))
    }
}

/// It does nothing for a process without a terminal.
pub struct Screen(Sender);

impl Screen {
    pub fn resize(&self, size: Size) {
        self.0.send(&size);
    }
}
