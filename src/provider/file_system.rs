//! A guest's files and folders.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, StreamExt};
pub use guest_protocol::Owner;
use guest_protocol::fs::Actor;
pub use guest_protocol::fs::FileOwner;

use super::needs_native;
use crate::error::{Error, Result};

/// For a folder that is made only to hold something else.
pub const PARENT_MODE: u32 = 0o755;
/// A new folder inherits this bit from its parent.
const SET_GROUP_ID: u32 = 0o2000;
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

pub type OnBytes<'a> = &'a (dyn Fn(u64) + Sync);

/// Reads a range of a file that is open already, given its offset and length.
pub type ReadRange = Box<dyn Fn(u64, u64) -> BoxFuture<'static, Result<Vec<u8>>> + Send + Sync>;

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

    /// `None` if there is no such file. Fewer bytes than were asked for mean the end of it.
    async fn open_range(&self, path: &str) -> Result<Option<ReadRange>> {
        refused()
    }

    async fn read_range(&self, path: &str, offset: u64, len: u64) -> Result<Option<Vec<u8>>> {
        match self.open_range(path).await? {
            Some(read) => read(offset, len).await.map(Some),
            None => Ok(None),
        }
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

    /// A folder's names, a page at a time. Bytes that are not UTF-8 come as U+FFFD.
    fn list<'a>(&'a self, path: &'a str) -> BoxStream<'a, Result<Vec<(String, Node)>>> {
        stream::iter([refused()]).boxed()
    }

    async fn read_link(&self, path: &str) -> Result<String> {
        refused()
    }

    /// A regular file's chunks. No more is asked for ahead than `expected_bytes` calls for.
    fn read<'a>(&'a self, path: &'a str, expected_bytes: u64) -> BoxStream<'a, Result<Vec<u8>>> {
        stream::iter([refused()]).boxed()
    }

    /// Takes over a folder that is there already, and fails on anything else, a link included.
    async fn put_folder(&self, path: &str, mode: u32, owner: Owner) -> Result<()> {
        refused()
    }

    /// Replaces a file or link, without following it, once all of the content has arrived.
    async fn put_file(
        &self,
        path: &str,
        content: &Content,
        mode: u32,
        owner: Owner,
        on_bytes: OnBytes<'_>,
    ) -> Result<()> {
        refused()
    }

    /// Replaces a file or link.
    async fn put_link(&self, path: &str, target: &str, owner: Owner) -> Result<()> {
        refused()
    }

    async fn set_times(&self, path: &str, times: Times) -> Result<()> {
        refused()
    }

    /// Sent by this call, so changes are made in the order of their calls.
    fn change(&self, change: Change<'_>) -> BoxFuture<'static, Result<()>> {
        Box::pin(async { refused() })
    }

    /// Makes what is missing of a folder and its parents, and changes nothing that exists.
    /// Says whether it made the folder.
    async fn ensure_folder(&self, folder: &str, mode: u32, owner: Owner) -> Result<bool> {
        let (mut missing, mut inherited) = (Vec::new(), 0);
        let mut next = Some(folder);
        while let Some(path) = next {
            let name = path.rsplit('/').next().unwrap_or_default();
            match self.stat(path).await? {
                Some(node) if node.kind == NodeKind::Folder => {
                    inherited = node.mode & SET_GROUP_ID;
                    break;
                }
                Some(_) => return Err(not_a_folder(path)),
                None if name == ".." => return Err(no_such_file(path)),
                None if matches!(name, "" | ".") => {}
                None => missing.push(path),
            }
            next = parent_of(path);
        }
        for (index, path) in missing.iter().enumerate().rev() {
            let mode = if index == 0 { mode } else { PARENT_MODE };
            self.put_folder(path, mode | inherited, owner).await?;
        }
        Ok(!missing.is_empty())
    }
}

/// None follows a link at the end of its path.
pub enum Change<'a> {
    Rename { from: &'a str, to: &'a str },
    Remove(&'a str),
    RemoveEmptyFolder(&'a str),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub kind: NodeKind,
    /// The permission bits, with setuid, setgid and sticky.
    pub mode: u32,
    pub size: u64,
    pub times: Times,
    pub owner: Owner,
    /// Stays the same for as long as the content does. `None` where that cannot be told.
    pub version: Option<u64>,
}

/// Whole seconds since 1970, which is all that the agent reads or sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub accessed: i64,
    pub modified: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    File,
    Folder,
    Link,
    /// A device, FIFO or socket.
    Special,
    /// Listed, and then not found or not readable.
    Unknown,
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
