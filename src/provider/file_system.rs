//! A guest's files and folders, as copying a directory needs them.

use async_trait::async_trait;
use futures::stream::BoxStream;

use super::{Content, parent_of};
use crate::error::{Error, Result};

/// For a folder that is made only to hold something else.
pub const PARENT_MODE: u32 = 0o755;

/// Everything runs as root. Calls made together share their round trips. What comes back is the
/// guest's word, and none of it has been checked.
#[async_trait]
pub trait FileSystem: Send + Sync {
    /// Follows links. `None` if nothing is there.
    async fn stat(&self, path: &str) -> Result<Option<Node>>;

    /// A folder's names, a page at a time. Bytes that are not UTF-8 come as U+FFFD.
    fn list<'a>(&'a self, path: &'a str) -> BoxStream<'a, Result<Vec<(String, Node)>>>;

    async fn read_link(&self, path: &str) -> Result<String>;

    /// A regular file's chunks. No more is asked for ahead than `expected_bytes` calls for.
    fn read<'a>(&'a self, path: &'a str, expected_bytes: u64) -> BoxStream<'a, Result<Vec<u8>>>;

    /// Takes over a folder that is there already, and fails on anything else, a link included.
    async fn put_folder(&self, path: &str, mode: u32, owner: Owner) -> Result<()>;

    /// Replaces a file or link, without following it, once all of the content has arrived.
    async fn put_file(
        &self,
        path: &str,
        content: &Content,
        mode: u32,
        owner: Owner,
        on_bytes: &(dyn Fn(u64) + Sync),
    ) -> Result<()>;

    /// Replaces a file or link.
    async fn put_link(&self, path: &str, target: &str, owner: Owner) -> Result<()>;

    async fn set_times(&self, path: &str, times: Times) -> Result<()>;

    /// Makes what is missing of a folder and its parents, and changes nothing that exists.
    /// Says whether it made the folder.
    async fn ensure_folder(&self, folder: &str, mode: u32, owner: Owner) -> Result<bool> {
        let mut missing = Vec::new();
        let mut next = Some(folder);
        while let Some(path) = next {
            let name = path.rsplit('/').next().unwrap_or_default();
            match self.stat(path).await? {
                Some(node) if node.kind == NodeKind::Folder => break,
                Some(_) => return Err(not_a_folder(path)),
                None if name == ".." => return Err(no_such_file(path)),
                None if matches!(name, "" | ".") => {}
                None => missing.push(path),
            }
            next = parent_of(path);
        }
        for (index, path) in missing.iter().enumerate().rev() {
            let mode = if index == 0 { mode } else { PARENT_MODE };
            self.put_folder(path, mode, owner).await?;
        }
        Ok(!missing.is_empty())
    }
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}
