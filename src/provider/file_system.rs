//! A guest's files and folders.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
pub use guest_protocol::Owner;
use guest_protocol::fs::Actor;
pub use guest_protocol::fs::FileOwner;
pub use guest_protocol::tree::{Node, NodeKind, Times};

use super::{GuestFolder, needs_native};
use crate::error::{Error, Result};

/// Linux's limit on one name in a path.
pub const MAX_FILE_NAME_BYTES: usize = 255;
/// The same for a whole path.
pub const MAX_PATH_BYTES: usize = 4095;
/// How many links Linux follows in one path.
pub const MAX_LINKS: u32 = 40;
/// The most that one Buffer holds on every supported Node.
pub const MAX_BUFFER_BYTES: u64 = (1 << 31) - 1;
/// What a download may write to the host's disk, unless the caller says otherwise.
pub const MAX_DOWNLOAD_BYTES: u64 = 4 << 30;
/// A file that does not know its size, such as a device, might never end.
pub const MAX_UNSIZED_BYTES: u64 = 256 << 20;

fn refused<T>() -> Result<T> {
    Err(needs_native("files"))
}

/// All but one run as root. Calls made together share their round trips. What comes back is the
/// guest's word, and none of it has been checked. Without [`AgentAccess`](super::AgentAccess)
/// there are only the transfers of whole files, with no mode, owner or `max_bytes`.
#[async_trait]
#[expect(unused_variables, reason = "a call that is left out is refused")]
pub trait FileSystem: Send + Sync {
    /// In order, up to the first that fails: makes each file's folders if it can, then writes it.
    async fn write_files(&self, files: &[BundleFile]) -> Result<()> {
        refused()
    }

    async fn read_file(&self, path: &str, max_bytes: Option<u64>) -> Result<Vec<u8>> {
        refused()
    }

    /// With the permissions of `user`.
    async fn read_file_as(&self, user: &Actor, path: &str, follows_link: bool) -> Result<Vec<u8>> {
        refused()
    }

    async fn download_file(&self, path: &str, to: &Path, max_bytes: Option<u64>) -> Result<()> {
        refused()
    }

    /// Does no I/O.
    fn folder(&self, top: &str) -> Result<Box<dyn GuestFolder + '_>> {
        refused()
    }

    /// The first bytes of a file that is no link.
    async fn read_start(&self, path: &str, max_bytes: u64) -> Result<Vec<u8>> {
        refused()
    }

    /// Follows links. `None` if nothing is there.
    async fn stat(&self, path: &str) -> Result<Option<Node>> {
        refused()
    }

    async fn stat_link(&self, path: &str) -> Result<Option<Node>> {
        refused()
    }

    async fn real_path(&self, path: &str) -> Result<String> {
        refused()
    }

    /// The names in a folder.
    async fn names_in(&self, path: &str) -> Result<Vec<String>> {
        refused()
    }

    /// It does not follow a link.
    async fn set_owner(&self, path: &str, owner: Owner) -> Result<()> {
        refused()
    }
}

/// The folder that an upload makes first: the text before the last `/`, unless that is empty.
pub fn parent_of(path: &str) -> Option<&str> {
    let (parent, _) = path.rsplit_once('/')?;
    (!parent.is_empty()).then_some(parent)
}

/// With its final slash.
pub fn folder_of(path: &str) -> &str {
    &path[..path.rfind('/').map_or(0, |slash| slash + 1)]
}

/// Either part may be empty.
pub fn join(folder: &str, path: &str) -> String {
    if folder.is_empty() || path.is_empty() || folder.ends_with('/') {
        format!("{folder}{path}")
    } else {
        format!("{folder}/{path}")
    }
}

/// Whether a path is this folder or lies beneath it. Every path is within the empty one.
pub fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder);
    folder.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn not_a_folder(path: &str) -> Error {
    let problem = "it exists, and is not a folder";
    Error::guest_file(format_args!("{path:?}"), Some("ENOTDIR"), problem)
}

pub fn no_such_file(path: &str) -> Error {
    Error::guest_file(
        format_args!("{path:?}"),
        Some("ENOENT"),
        "it does not exist",
    )
}

pub struct BundleFile {
    pub content: Content,
    pub destination: String,
    /// Unset, a file that exists keeps its own.
    pub mode: Option<u32>,
    /// Unset, what is made belongs to root.
    pub owner: Option<FileOwner>,
}

#[derive(Clone)]
pub enum Content {
    Bytes(Bytes),
    HostFile(PathBuf),
}
