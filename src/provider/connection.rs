//! A connection to one sandbox, and the commands that run over it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, mpsc};

use super::{FileSystem, Identity, Owner, Pairs, Spawner, needs_native};
use crate::budget::Budget;
use crate::error::Result;

/// The most that [`ExecRequest::stdin`] may hold for a command that might not read it. The agent
/// stalls every client while a write to stdin blocks, so this much must fit in the pipe unread.
pub const MAX_INLINE_STDIN_BYTES: usize = 16 * 1024;

/// How long a command waits for the guest to have a descriptor or a process to spare.
pub const TURN_TIMEOUT: Duration = Duration::from_secs(300);

/// Reaches one boot of a sandbox. It never redials: once it has died, calls fail with
/// `Error::ConnectionLost`, and the runtime makes another.
///
/// # Cancel safety
/// On the native provider, dropping `exec` kills its command's process group, or with
/// [`ExecRequest::sweep_with`] its whole tree.
/// An injected SDK has no way to cancel, so there the command runs on.
#[async_trait]
pub trait Connection: Send + Sync {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput>;

    fn files(&self) -> &dyn FileSystem;

    /// To a server on the guest's loopback. It includes [`check_sockets`](Self::check_sockets).
    async fn open_socket(&self, _port: u16, _patience: Budget) -> Result<Arc<dyn Socket>> {
        Err(needs_native("connect"))
    }

    /// Fails if the backend has not shown within `patience` that it carries sockets.
    async fn check_sockets(&self, _patience: Budget) -> Result<()> {
        Err(needs_native("forwardPort"))
    }

    /// Given by the connections of a provider that has [`AgentAccess`](super::AgentAccess).
    fn agent(&self) -> Option<&Agent> {
        None
    }

    fn identity(&self) -> Identity {
        None
    }

    /// Whether the connection is up. `keep` also stops it from closing as idle before the next request.
    fn is_open(&self, _keep: bool) -> bool {
        true
    }

    fn hold(&self) -> Option<Hold> {
        None
    }

    /// How long a script may wait for news before it answers, which shows that the peer lives.
    fn longest_wait(&self) -> Duration {
        Duration::from_secs(60)
    }
}

/// A TCP connection inside the guest. Dropping it closes it, after what has been written.
#[async_trait]
pub trait Socket: Send + Sync {
    /// `None` once the server has ended its side.
    ///
    /// # Cancel safety
    /// Dropping this loses nothing.
    async fn read(&self) -> Result<Option<Bytes>>;
    /// Waits while the server is behind.
    async fn write(&self, data: Bytes) -> Result<()>;
    async fn end(&self) -> Result<()>;
}

/// While one exists, neither the connection nor its sandbox counts as idle.
pub type Hold = Box<dyn Send + Sync>;

/// What is known of a guest whose agent is reached directly.
#[derive(Default)]
pub struct Agent {
    /// Hex digits that name this sandbox through restarts, and no copy of it.
    pub fingerprint: String,
    /// Set once the folder for durable runs is ready.
    pub state_dir: OnceCell<()>,
    /// Who runs commands, and where.
    pub user: OnceCell<Owner>,
    pub workdir: OnceCell<String>,
    /// The owners of run directories that belong to another user.
    pub record_owners: Mutex<HashMap<String, String>>,
    /// Spawned processes that are being started. Each needs several commands, so a burst of them
    /// could take all that the agent has, and none would get its last.
    pub starts: Turns<8>,
    /// Calls of `runtime.fs`, of which a tool may make thousands at once.
    pub file_calls: Turns<32>,
}

pub struct Turns<const AT_ONCE: usize>(pub Semaphore);

impl<const AT_ONCE: usize> Default for Turns<AT_ONCE> {
    fn default() -> Self {
        Self(Semaphore::new(AT_ONCE))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Must not block. An error ends the command and becomes the call's.
pub type OnOutput = Arc<dyn Fn(Stream, &[u8]) -> Result<()> + Send + Sync>;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Plain,
    /// `args` are `-c` and a caller's command, which may open /dev/stdout and its like.
    Command,
    /// A script of ours, which must read no start-up file: a command may have broken those.
    Script,
}

#[derive(Clone, Default)]
pub struct ExecRequest {
    pub role: Role,
    pub program: String,
    pub args: Vec<String>,
    pub cwd: Option<String>,
    pub env: Pairs,
    /// The caller's limit on the command. An injected SDK is told of it.
    pub timeout: Option<Budget>,
    /// Our own limit on a script that should be quick, so that a guest cannot stall a call for
    /// ever. Native only, as are the fields below.
    pub script_timeout: Option<Duration>,
    /// Fails at once if the guest has no process or descriptor to spare.
    pub is_urgent: bool,
    /// In place of the sandbox's user.
    pub user: Option<String>,
    /// From [`new_tag`]. Every process that the command starts inherits it.
    pub tag: Option<u64>,
    /// Runs the task that kills all that has the `tag`, if the command is cut short.
    pub sweep_with: Option<Spawner>,
    /// Followed by end of file, unless there is more `input`.
    pub stdin: Bytes,
    /// What the process is sent while it runs. The sender must not outrun it: see `runtime/feed.rs`.
    pub input: Option<Inputs>,
    pub terminal: Option<Terminal>,
    /// Whether output that is cut may start in the middle of a character.
    pub is_binary: bool,
    /// How much of the end of each stream to keep. Unset, 1 MiB.
    pub max_output_bytes: Option<usize>,
    pub on_output: Option<OnOutput>,
}

pub enum Input {
    Stdin(Bytes),
    /// To the process's group.
    Signal(u8),
    Resize(Terminal),
}

pub type Inputs = Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<Input>>>;

pub fn inputs() -> (mpsc::UnboundedSender<Input>, Inputs) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (sender, Arc::new(receiver.into()))
}

#[derive(Clone, Copy)]
pub struct Terminal {
    pub cols: u16,
    pub rows: u16,
}

/// Linux's numbers, whatever the host's are.
pub mod signal {
    pub const INT: u8 = 2;
    pub const QUIT: u8 = 3;
    pub const KILL: u8 = 9;
    pub const TERM: u8 = 15;
    pub const CONT: u8 = 18;
    pub const STOP: u8 = 19;
}

/// Marks the processes of one command; `lib/tree.sh` says how. As microseconds, over a century.
pub fn new_tag() -> u64 {
    fastrand::u64(1 << 52..1 << 53)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExecOutput {
    /// `None` if an injected SDK gave no usable code.
    pub code: Option<i64>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether the start of either stream was dropped.
    pub truncated: bool,
    /// Whether the streams have been through a lossy decoding, as an injected SDK's have.
    pub is_decoded: bool,
    /// Whether a signal is known to have ended it.
    pub was_signalled: bool,
}

/// What a command inherits from its sandbox.
#[derive(Clone, Default)]
pub struct ExecDefaults {
    pub env: Pairs,
    pub workdir: Option<String>,
    pub user: Option<String>,
}

/// For scripts that work whatever the runtime's `shell` is.
pub const SYSTEM_SHELL: &str = "/bin/sh";

impl ExecRequest {
    /// A script that runs as root, since a command may have started processes of other users.
    pub fn as_root(args: Vec<String>) -> Self {
        Self {
            program: SYSTEM_SHELL.to_owned(),
            args,
            cwd: Some("/".to_owned()),
            user: Some("0".to_owned()),
            script_timeout: Some(Duration::from_secs(30)),
            ..Self::default()
        }
    }

    /// Kills what has this tag, and has not ended by the end of the grace.
    pub fn sweep(tag: u64, grace: Duration) -> Self {
        Self::as_root(crate::guest::calls::sweep(tag, SYSTEM_SHELL, grace))
    }
}
