//! A connection to one sandbox, and the commands that run over it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::OnceCell;

use super::{FileSystem, Identity, Owner, Pairs, Spawner};
use crate::budget::Budget;
use crate::error::Result;

/// The most that [`ExecRequest::stdin`] may hold for a command that might not read it. The agent
/// stalls every client while a write to stdin blocks, so this much must fit in the pipe unread.
pub const MAX_INLINE_STDIN_BYTES: usize = 16 * 1024;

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
    /// In place of the sandbox's user.
    pub user: Option<String>,
    /// From [`new_tag`]. Every process that the command starts inherits it.
    pub tag: Option<u64>,
    /// Runs the task that kills all that has the `tag`, if the command is cut short.
    pub sweep_with: Option<Spawner>,
    /// Followed by end of file.
    pub stdin: Bytes,
    /// How much of the end of each stream to keep. Unset, 1 MiB.
    pub max_output_bytes: Option<usize>,
    pub on_output: Option<OnOutput>,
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

impl ExecRequest {
    /// Kills what has this tag. As root, since a command may have started processes of other users.
    pub fn sweep(tag: u64) -> Self {
        const SHELL: &str = "/bin/sh";
        Self {
            program: SHELL.to_owned(),
            args: crate::guest::calls::sweep(tag, SHELL),
            cwd: Some("/".to_owned()),
            user: Some("0".to_owned()),
            script_timeout: Some(Duration::from_secs(30)),
            ..Self::default()
        }
    }
}
