//! Commands and files in one connected sandbox.

use std::path::{Path, PathBuf};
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

/// One connection to one boot of a sandbox. It never redials: once its link has died, calls fail
/// with `Error::LinkLost`, and `Runtime::connect` makes a new guest.
///
/// # Cancel safety
/// On the native provider, dropping `exec` kills its command's process group, or with
/// [`ExecRequest::sweep_with`] its whole tree.
/// An injected SDK has no way to cancel, so there the command runs on.
#[async_trait]
pub trait Guest: Send + Sync {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput>;

    /// Makes the file's parent folders if it can, then truncates and writes the file, as root.
    async fn write_file(&self, path: &str, content: &Content) -> Result<()>;
    /// An injected SDK is never given `max_bytes`, here or below.
    async fn read_file(&self, path: &str, max_bytes: Option<u64>) -> Result<Vec<u8>>;
    async fn download_file(
        &self,
        path: &str,
        destination: &Path,
        max_bytes: Option<u64>,
    ) -> Result<()>;

    /// Writes the files in order, and stops at the first that fails. An injected SDK is never
    /// given a mode or an owner.
    async fn write_files(&self, files: &[BundleFile]) -> Result<()> {
        for file in files {
            self.write_file(&file.destination, &file.content).await?;
        }
        Ok(())
    }

    /// `None` for an injected SDK.
    fn file_system(&self) -> Option<&dyn FileSystem> {
        None
    }

    /// `None` for an injected SDK.
    fn agent(&self) -> Option<&dyn Agent> {
        None
    }

    fn identity(&self) -> Identity {
        None
    }

    /// Whether the link is up. `keep` also stops it from closing as idle before the next request.
    fn is_open(&self, _keep: bool) -> bool {
        true
    }

    /// `None` for an injected SDK.
    fn hold(&self) -> Option<Hold> {
        None
    }
}

/// While one exists, neither the link nor its sandbox counts as idle.
pub type Hold = Box<dyn Send + Sync>;

/// What only a direct line to the guest agent can do.
#[async_trait]
pub trait Agent: Send + Sync {
    /// Hex digits that name this sandbox through restarts, and no copy of it.
    fn fingerprint(&self) -> &str;

    fn facts(&self) -> &Facts;

    /// Reads as root. Fewer than `len` bytes means the end of the file; `None`, no such file.
    async fn read_range(&self, path: &str, offset: u64, len: u64) -> Result<Option<Vec<u8>>>;
}

/// What is asked of a guest only once. A new boot always means a new guest, with these unset.
#[derive(Default)]
pub struct Facts {
    /// Set once the folder for durable runs is ready.
    pub state_dir: OnceCell<()>,
    /// Who runs commands, and where.
    pub user: OnceCell<Owner>,
    pub workdir: OnceCell<String>,
}

pub struct BundleFile {
    pub content: Content,
    pub destination: String,
    /// Unset, a file that exists keeps its own.
    pub mode: Option<u32>,
    /// Unset, what is made belongs to root.
    pub owner: Option<FileOwner>,
}

/// Who gets a file, and the folders that are made for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileOwner {
    /// A file that exists keeps its owner.
    IfNew(Owner),
    Always(Owner),
}

impl FileOwner {
    pub fn ids(self) -> Owner {
        let (Self::IfNew(ids) | Self::Always(ids)) = self;
        ids
    }
}

#[derive(Clone)]
pub enum Content {
    Bytes(Bytes),
    HostFile(PathBuf),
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
    /// Our own limit on a script that should be quick, so that a guest cannot stall a call for
    /// ever. Native only, as are the fields below.
    pub patience: Option<Duration>,
    /// In place of the sandbox's user.
    pub user: Option<String>,
    /// Whether `args` are `-c` and a caller's command, which may open /dev/stdout and its like.
    pub is_callers: bool,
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

/// Marks the processes of one command; `scripts/tree.sh` says how. As microseconds, over a century.
pub fn new_tag() -> u64 {
    fastrand::u64(1 << 52..1 << 53)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExecOutput {
    /// `None` if an injected SDK gave no usable code.
    pub code: Option<i64>,
    /// Raw on the native provider. An injected SDK has already decoded these lossily.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether the start of either stream was dropped.
    pub truncated: bool,
}

/// What a command inherits from its sandbox.
#[derive(Clone, Default)]
pub struct ExecDefaults {
    pub env: Pairs,
    pub workdir: Option<String>,
    pub user: Option<String>,
}

/// The folder that an upload makes first: the text before the last `/`, unless that is empty.
pub fn parent_of(path: &str) -> Option<&str> {
    let (parent, _) = path.rsplit_once('/')?;
    (!parent.is_empty()).then_some(parent)
}

/// Either part may be empty.
pub fn join(folder: &str, path: &str) -> String {
    if folder.is_empty() || path.is_empty() || folder.ends_with('/') {
        format!("{folder}{path}")
    } else {
        format!("{folder}/{path}")
    }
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
            patience: Some(Duration::from_secs(30)),
            ..Self::default()
        }
    }
}
