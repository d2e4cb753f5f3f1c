//! A folder of the host.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use guest_protocol::tree::{is_temporary, shared_mappings};
use sha2::{Digest, Sha256};

use super::git::Repository;
use super::tree::{Listing, NOT_UTF8, Tree};
use crate::error::{Error, Result};
use crate::provider::{Node, NodeKind, Owner, Times, blocking};

#[derive(Clone)]
pub(super) struct HostTree(pub PathBuf);

impl HostTree {
    /// The folder need not exist.
    pub async fn at(folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder).map_err(|error| Error::host_io(folder, error))?;
        blocking(move || Ok(Self(real_path(&folder)))).await
    }

    pub fn path(&self, path: &str) -> PathBuf {
        if path.is_empty() {
            self.0.clone()
        } else {
            self.0.join(path)
        }
    }

    /// The top folder may be reached through a link.
    pub async fn top(&self) -> Result<Node> {
        let found = tokio::fs::metadata(&self.0).await;
        let found = found.map_err(|error| Error::host_io(&self.0, error))?;
        Ok(node_of(&found, SystemTime::now()))
    }

    /// It does not follow a link at the end of the path. This blocks.
    pub fn node(&self, path: &str) -> Option<Node> {
        let now = SystemTime::now();
        Some(node_of(&fs::symlink_metadata(self.path(path)).ok()?, now))
    }

    pub async fn nodes(&self, paths: Vec<String>) -> Result<Vec<Option<Node>>> {
        let tree = self.clone();
        blocking(move || Ok(paths.iter().map(|path| tree.node(path)).collect())).await
    }

    /// A folder that is missing is empty too. This blocks.
    pub fn is_empty(&self) -> bool {
        match fs::read_dir(&self.0) {
            Ok(mut entries) => entries.all(|entry| {
                entry.is_ok_and(|entry| is_temporary(entry.file_name().as_encoded_bytes()))
            }),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    pub async fn link_target(&self, path: &str) -> Result<String> {
        let link = self.path(path);
        blocking(move || link_target(&link)).await
    }
}

#[async_trait]
impl Tree for HostTree {
    async fn list(&self, folder: &str) -> Result<Listing> {
        let folder = self.path(folder);
        blocking(move || {
            let (mut listing, now) = (Vec::new(), SystemTime::now());
            let unreadable = |error| Error::host_io(&folder, error);
            for found in fs::read_dir(&folder).map_err(unreadable)? {
                let found = found.map_err(unreadable)?;
                let (name, metadata) = match found.file_name().into_string() {
                    Ok(name) if is_temporary(name.as_bytes()) => continue,
                    Ok(name) => (name, found.metadata()),
                    Err(name) => (
                        name.to_string_lossy().into_owned(),
                        Err(io::Error::other(NOT_UTF8)),
                    ),
                };
                let metadata = metadata.map_err(|error| Error::host_io(&found.path(), error));
                listing.push((name, metadata.map(|metadata| node_of(&metadata, now))));
            }
            Ok(listing)
        })
        .await
    }

    async fn read_start(&self, path: &str, max_bytes: u64) -> Result<Vec<u8>> {
        let path = self.path(path);
        blocking(move || match fs::symlink_metadata(&path) {
            Ok(found) if found.is_file() => read_start(&path, found.len(), max_bytes),
            Ok(_) => Ok(Vec::new()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(Error::host_io(&path, error)),
        })
        .await
    }

    async fn digests(&self, entries: Vec<(String, Node)>) -> Result<Vec<Option<String>>> {
        let tree = self.clone();
        let digest = move |(path, node): (String, Node)| match node.kind {
            NodeKind::Link => link_target(&tree.path(&path)).ok(),
            _ => digest_of(&tree.path(&path)).ok(),
        };
        blocking(move || Ok(entries.into_iter().map(digest).collect())).await
    }

    async fn exists(&self, path: &str) -> Result<bool> {
        Ok(tokio::fs::metadata(self.path(path)).await.is_ok())
    }

    async fn names_to_top(&self) -> Result<Vec<String>> {
        let names = self.0.ancestors().filter_map(Path::file_name);
        let mut names: Vec<_> = names
            .map(|name| name.to_string_lossy().into_owned())
            .collect();
        names.reverse();
        Ok(names)
    }

    async fn repository(&self, folder: &str) -> Result<Option<Repository>> {
        let folder = self.path(folder);
        blocking(move || Repository::of_host(&real_path(&folder))).await
    }

    fn error(&self, path: &str, problem: &str) -> Error {
        Error::host_io(&self.path(path), io::Error::other(problem.to_owned()))
    }
}

/// The names of the files that this user's processes have mapped for sharing, where `/proc` tells. This
/// blocks.
pub(super) fn mapped_names() -> HashSet<Vec<u8>> {
    let mut names = HashSet::new();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if (process.file_name().as_encoded_bytes().iter()).all(u8::is_ascii_digit) {
            let maps = fs::read(process.path().join("maps")).unwrap_or_default();
            names.extend(shared_mappings(&maps).map(Vec::from));
        }
    }
    names
}

/// The path with no link in the part of it that exists. This blocks.
pub(super) fn real_path(path: &Path) -> PathBuf {
    let resolve = |above: &Path| {
        let (real, rest) = (
            dunce::canonicalize(above).ok()?,
            path.strip_prefix(above).ok()?,
        );
        Some(real.components().chain(rest.components()).collect())
    };
    let real = path.ancestors().find_map(resolve);
    real.unwrap_or_else(|| path.to_owned())
}

/// The way from `folder` to a path in it, with `/` between its names on every platform.
pub(super) fn path_from(folder: &Path, path: &Path) -> Option<String> {
    let rest = path.strip_prefix(folder).ok()?.to_str()?;
    Some(rest.replace(std::path::MAIN_SEPARATOR, "/"))
}

pub(super) fn is_executable(metadata: &Metadata) -> bool {
    mode_of(metadata) & 0o100 != 0
}

/// One byte more than `max_bytes`, if the file has that.
pub(super) fn read_start(path: &Path, expected_bytes: u64, max_bytes: u64) -> Result<Vec<u8>> {
    let room = usize::try_from(expected_bytes.min(max_bytes)).unwrap_or_default();
    let mut content = Vec::with_capacity(room + 1);
    let read = File::open(path).and_then(|file| file.take(max_bytes + 1).read_to_end(&mut content));
    read.map(|_| content)
        .map_err(|error| Error::host_io(path, error))
}

/// `None` if the file cannot be read, or is larger than `max_bytes`.
pub(super) fn read_whole(path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    let content = read_start(path, 0, max_bytes).ok()?;
    (content.len() as u64 <= max_bytes).then_some(content)
}

pub(super) fn digest_of(path: &Path) -> io::Result<String> {
    let (mut file, mut digest, mut chunk) = (File::open(path)?, Sha256::new(), [0; 32 * 1024]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hex::encode(digest.finalize())),
            len => digest.update(&chunk[..len]),
        }
    }
}

pub(super) fn link_target(link: &Path) -> Result<String> {
    let target = fs::read_link(link).map_err(|error| Error::host_io(link, error))?;
    let target = target.to_str();
    let target =
        target.ok_or_else(|| Error::host_io(link, io::Error::other("its target is not UTF-8")))?;
    Ok(target.replace(std::path::MAIN_SEPARATOR, "/"))
}

fn node_of(metadata: &Metadata, now: SystemTime) -> Node {
    let kind = match metadata.file_type() {
        kind if kind.is_symlink() => NodeKind::Link,
        kind if kind.is_dir() => NodeKind::Folder,
        kind if kind.is_file() => NodeKind::File,
        _ => NodeKind::Special,
    };
    let time_of = |time: io::Result<SystemTime>| {
        let time = time.map(DateTime::<Utc>::from).unwrap_or_default();
        (time.timestamp(), time.timestamp_subsec_nanos())
    };
    Node {
        kind,
        mode: mode_of(metadata),
        size: metadata.len(),
        times: Times {
            accessed: time_of(metadata.accessed()),
            modified: time_of(metadata.modified()),
        },
        owner: Owner::default(),
        version: version_of(metadata, now),
    }
}

/// `now` is from before the file was looked at.
#[cfg(unix)]
fn version_of(metadata: &Metadata, now: SystemTime) -> Option<u64> {
    use std::os::unix::fs::MetadataExt;
    // The clock that stamps files lags the system's by up to a tick.
    let now = DateTime::<Utc>::from(now - std::time::Duration::from_millis(20));
    let changed = (metadata.ctime(), metadata.ctime_nsec().try_into().ok()?);
    let now = (now.timestamp(), now.timestamp_subsec_nanos());
    guest_protocol::tree::version(metadata.ino(), metadata.len(), changed, now)
}

/// Windows gives no time of change.
#[cfg(not(unix))]
fn version_of(_: &Metadata, _: SystemTime) -> Option<u64> {
    None
}

#[cfg(unix)]
pub fn mode_of(metadata: &Metadata) -> u32 {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o7777
}

/// Windows does not say which files are programs, so all may run.
#[cfg(not(unix))]
pub fn mode_of(metadata: &Metadata) -> u32 {
    if metadata.is_file() && metadata.permissions().readonly() {
        0o555
    } else {
        0o755
    }
}
