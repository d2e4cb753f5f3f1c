//! A connection to one sandbox, and the commands that run over it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use guest_protocol::{Reply, record};
use tokio::sync::{OnceCell, Semaphore};

use super::helper::Helper;
use super::{AnySupervisor, FileSystem, Identity, Owner, Pairs, Pass, Surroundings, needs_native};
use crate::budget::Budget;
use crate::error::{Result, summary};

/// How long a program of ours waits for the guest to have a descriptor or a process to spare.
pub const TURN_TIMEOUT: Duration = Duration::from_secs(300);

/// For a request that has little to do. A guest that takes longer is stuck or lying.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// Reaches one boot of a sandbox. It never redials: once it has died, calls fail with
/// `Error::ConnectionLost`, and the runtime makes another.
///
/// # Cancel safety
/// On the native provider, dropping `exec` kills a command's whole tree.
/// An injected SDK has no way to cancel, so there the command runs on.
#[async_trait]
pub trait Connection: Send + Sync {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput>;

    fn files(&self) -> &dyn FileSystem;

    fn supervisor(self: Arc<Self>, surroundings: Surroundings) -> AnySupervisor;

    /// The same connection, for the calls of one lease.
    fn under(&self, _pass: &Pass) -> Result<Arc<dyn Connection>> {
        Err(needs_native("leaseKey"))
    }

    /// When `maxDurationSeconds` ends this boot.
    fn ends_at(&self) -> Option<SystemTime> {
        None
    }

    /// Starts the helper in the guest, unless it is running.
    async fn helper(&self) -> Result<Arc<Helper>> {
        Err(needs_native("spawn"))
    }

    async fn about_records(&self, call: record::Call) -> Result<Reply<record::Answer>> {
        self.helper().await?.about_records(call).await
    }

    /// Of `user`, or else of the user who runs the sandbox's commands.
    async fn ids_of(&self, user: Option<&str>) -> Result<Owner> {
        self.helper().await?.ids_of(user).await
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
}

/// While one exists, neither the connection nor its sandbox counts as idle.
pub type Hold = Box<dyn Send + Sync>;

/// What is known of a guest whose agent is reached directly.
#[derive(Default)]
pub struct Agent {
    /// Hex digits that name this sandbox through restarts, and no copy of it.
    pub fingerprint: String,
    /// Who runs commands.
    pub user: OnceCell<Owner>,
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

#[derive(Clone, Default)]
pub struct ExecRequest {
    pub program: String,
    pub args: Vec<String>,
    pub cwd: Option<String>,
    pub env: Pairs,
    /// The caller's limit on the command. An injected SDK is told of it.
    pub timeout: Option<Budget>,
    /// Our own limit on a program that should be quick, so that a guest cannot stall a call for
    /// ever. Native only, as are the fields below.
    pub own_timeout: Option<Duration>,
    /// In place of the sandbox's user.
    pub user: Option<String>,
    /// From [`new_tag`]. Every process that the command starts inherits it.
    pub tag: Option<u64>,
    /// What a command's shell finds at [`script_path`](guest_protocol::process::script_path).
    pub script: Option<String>,
    /// Followed by end of file. Unset, a command's stdin is /dev/null.
    pub stdin: Option<Bytes>,
    /// Whether output that is cut may start in the middle of a character.
    pub is_binary: bool,
    /// How much of the end of each stream to keep. Unset, 1 MiB.
    pub max_output_bytes: Option<usize>,
    pub on_output: Option<OnOutput>,
}

/// Marks the processes of one command.
pub fn new_tag() -> u64 {
    fastrand::u64(guest_protocol::process::TAGS)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExecOutput {
    /// `None` if an injected SDK gave no usable code.
    pub code: Option<i64>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether the start of either stream was dropped.
    pub truncated: bool,
}

impl ExecOutput {
    /// What a script that failed had to say.
    pub fn complaint(&self) -> String {
        let said = match self.stderr.trim_ascii() {
            [] => &self.stdout,
            _ => &self.stderr,
        };
        summary(&String::from_utf8_lossy(said))
    }
}

/// What a command inherits from its sandbox.
#[derive(Clone, Default)]
pub struct ExecDefaults {
    pub env: Pairs,
    pub workdir: Option<String>,
    pub user: Option<String>,
}

impl ExecRequest {
    /// For a program of ours, which the agent starts.
    pub fn as_root(program: &str, args: Vec<String>) -> Self {
        Self {
            program: program.to_owned(),
            args,
            cwd: Some("/".to_owned()),
            user: Some("0".to_owned()),
            own_timeout: Some(Duration::from_secs(30)),
            ..Self::default()
        }
    }
}
