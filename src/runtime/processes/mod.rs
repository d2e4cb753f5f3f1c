//! Live processes.

mod child;

use std::sync::Arc;

use guest_protocol::process::{MAX_ARGUMENT_BYTES, Stdio, end_of_file_after};
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::child::{Child, Exit};
use super::connections::Connections;
use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass, summary};
use crate::guest::errno;
use crate::provider::helper::{Output, Process, ProcessInput, Program, Screen};
use crate::provider::{Address, Pairs, new_tag};
use crate::runtime::task::Task;

const MAX_ARGUMENTS_BYTES: usize = 1 << 20;

pub struct Spawn {
    pub program: String,
    pub args: Vec<String>,
    pub cwd: Option<String>,
    pub env: Pairs,
    pub user: Option<String>,
    pub timeout: Option<Budget>,
    /// What a timeout or an abort sends first.
    pub kill_signal: u8,
    pub stdio: Stdio,
    /// Whether bash takes the place of the program, if the image has one.
    pub prefers_bash: bool,
}

/// Dropping it kills the process's tree, unless the process has exited and its outputs have ended.
pub struct Spawned {
    pub child: Arc<Child>,
    pub stdin: Stdin,
    /// Each is taken once.
    pub outputs: [Mutex<Option<Output>>; 2],
    pub screen: Screen,
    _supervisor: Task,
}

pub struct Processes(pub(super) Arc<Connections>);

impl Processes {
    /// Ends once the program is running. The request is sent once.
    pub async fn spawn(&self, sandbox: &Address, mut spawn: Spawn) -> Result<Spawned> {
        self.0.context.provider.require_agent("spawn")?;
        check_arguments(&spawn)?;
        let deadline = spawn.timeout.map(|time| Instant::now() + time.duration());
        let has_terminal = matches!(spawn.stdio, Stdio::Terminal(_));
        if has_terminal {
            name_terminal(&mut spawn.env);
        }
        let tag = new_tag();
        let program = Program {
            script: None,
            name: spawn.program,
            args: spawn.args,
            cwd: spawn.cwd,
            env: spawn.env,
            user: spawn.user,
            tag,
            stdio: spawn.stdio,
            prefers_bash: spawn.prefers_bash,
            reports_start: true,
            refusal,
        };
        let connection = self.0.reach_after_watches(sandbox).await?;
        let (name, helper) = (&sandbox.name, connection.helper().await?);
        let Process {
            mut events,
            stdin,
            outputs,
            screen,
        } = helper.spawn(program).await?;
        let started = events.started().await;
        let pid = started.inspect_err(|error| self.0.sweep_after(error, name, tag))?;

        let child = Child::new(&self.0, name, tag, pid, spawn.kill_signal);
        Ok(Spawned {
            _supervisor: Task::spawn(child.clone().supervise(events, deadline)),
            child,
            stdin: Stdin {
                input: stdin,
                keyboard: has_terminal.then(Keyboard::default),
            },
            outputs: outputs.map(|output| Mutex::new(Some(output))),
            screen,
        })
    }
}

/// The caller's own `TERM` comes later, and so wins.
pub fn name_terminal(env: &mut Pairs) {
    env.insert(0, ("TERM".to_owned(), "xterm-256color".to_owned()));
}

/// The last byte that was typed at a terminal.
#[derive(Default)]
pub struct Keyboard(Mutex<Option<u8>>);

impl Keyboard {
    pub fn note(&self, data: &[u8]) {
        if let Some(last) = data.last() {
            *self.0.lock() = Some(*last);
        }
    }

    pub fn end_of_file(&self) -> &'static [u8] {
        end_of_file_after(*self.0.lock())
    }
}

pub struct Stdin {
    input: ProcessInput,
    /// For a terminal.
    keyboard: Option<Keyboard>,
}

impl Stdin {
    pub async fn write(&self, data: &[u8]) -> Result<()> {
        if let Some(keyboard) = &self.keyboard {
            keyboard.note(data);
        }
        self.input.write(data).await
    }

    pub async fn end(&self) {
        if let Some(keyboard) = &self.keyboard {
            // A process may well end as soon as it has had its input, so a failure here says nothing.
            let _ = self.input.write(keyboard.end_of_file()).await;
        }
        self.input.end();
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

/// The code is the errno's name, as in Node.
fn refusal(program: &str, errno: &'static str) -> Error {
    let class = SdkClass::new("Error", errno);
    let why = match errno {
        // A whole command line may hold a secret.
        "ENOENT" if program.contains(' ') => {
            return class.error("spawn ENOENT: the sandbox has no such program. Its name has a space, so give arguments in `args`, or set `shell`");
        }
        "ENOENT" => "the sandbox has no such program, or not the interpreter that it names",
        "EACCES" => "it is not an executable file",
        _ => errno::meaning(errno),
    };
    class.error(format!("spawn {} {errno}: {why}", summary(program)))
}
