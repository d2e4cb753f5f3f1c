//! Commands and files in one connected sandbox.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::OnceCell;

use super::{FileSystem, Identity, Pairs};
use crate::budget::Budget;
use crate::error::Result;

/// The most that [`ExecRequest::stdin`] may hold for a command that might not read it. The agent
/// stalls every client while a write to stdin blocks, so this much must fit in the pipe unread.
pub const MAX_INLINE_STDIN_BYTES: usize = 16 * 1024;

/// One connection to one boot of a sandbox. It never redials: once its link has died, calls fail
/// with `Error::LinkLost`, and `Runtime::connect` makes a new guest.
///
/// # Cancel safety
/// On the native provider, dropping `exec` kills its command's process group and no other.
/// An injected SDK has no way to cancel, so there the command runs on.
#[async_trait]
pub trait Guest: Send + Sync {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput>;

    /// Makes the file's parent folders if it can, then truncates and writes the file, as root.
    async fn write_file(&self, path: &str, content: &Content) -> Result<()>;
    async fn read_file(&self, path: &str) -> Result<Vec<u8>>;
    async fn download_file(&self, path: &str, destination: &Path) -> Result<()>;

    /// Writes the files in order, and stops at the first that fails.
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
}

/// What only a direct line to the guest agent can do.
#[async_trait]
pub trait Agent: Send + Sync {
    /// Hex digits that name this sandbox through restarts, and no copy of it.
    fn fingerprint(&self) -> &str;

    /// For set-up that each boot needs once. A new boot always means a new guest, with this unset.
    fn prepared(&self) -> &OnceCell<()>;

    /// Reads as root. Fewer than `len` bytes means the end of the file; `None`, no such file.
    async fn read_range(&self, path: &str, offset: u64, len: u64) -> Result<Option<Vec<u8>>>;
}

pub struct BundleFile {
    pub content: Content,
    pub destination: String,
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
    /// Runs as root rather than as the sandbox's user.
    pub as_root: bool,
    /// Followed by end of file.
    pub stdin: Bytes,
    /// How much of the end of each stream to keep. Unset, 1 MiB.
    pub max_output_bytes: Option<usize>,
    pub on_output: Option<OnOutput>,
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
