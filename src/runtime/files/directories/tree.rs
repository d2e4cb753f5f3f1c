//! A folder at either end of a copy.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use async_trait::async_trait;

use super::git::Repository;
use crate::error::{Error, Result};
use crate::provider::Node;

pub(super) const NOT_UTF8: &str =
    "its name is not UTF-8; rename it, or leave it out with `exclude`";

/// An entry's error matters only if the entry does.
pub(super) type Listing = Vec<(String, Result<Node>)>;

/// Paths lead from the top folder, with `/` between names.
#[async_trait]
pub(super) trait Tree: Sync {
    async fn list(&self, folder: &str) -> Result<Listing>;

    /// A regular file's content, or as much as shows that it is over `max_bytes`. Empty for anything else.
    async fn read_start(&self, path: &str, max_bytes: u64) -> Result<Vec<u8>>;

    /// For each file its SHA-256 in hex, and for each link its target. `None` if it cannot be read.
    async fn digests(&self, entries: Vec<(String, Node)>) -> Result<Vec<Option<String>>>;

    /// It follows links.
    async fn exists(&self, path: &str) -> Result<bool>;

    /// The names that lead from the root to the top folder, with no link among them.
    async fn names_to_top(&self) -> Result<Vec<String>>;

    /// The repository whose top this folder is. The path may climb out of the tree with `..`.
    async fn repository(&self, folder: &str) -> Result<Option<Repository>>;

    fn error(&self, path: &str, problem: &str) -> Error;
}

/// Another build may give another number, which costs one comparison by content.
pub(super) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// A path's folder, and its last name.
pub(super) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Each folder above `path`, from the nearest. The top folder is not among them.
pub(super) fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(slash, _)| &path[..slash])
}

/// `path` itself, and then its [`parents`].
pub(super) fn with_parents(path: &str) -> impl Iterator<Item = &str> {
    std::iter::once(path).chain(parents(path))
}
