//! A host folder into the guest.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::transfer::{ENTRIES_AT_ONCE, Entry, Transfer, walk};
use crate::error::{Error, Result, SdkClass};
use crate::provider::{Content, FileSystem, Node, NodeKind, Owner, Times, blocking, join};

struct Upload<'a> {
    files: &'a dyn FileSystem,
    host_dir: &'a Path,
    guest_dir: &'a str,
    owner: Owner,
    transfer: &'a Transfer,
    /// Set last, since filling a folder changes its times.
    folder_times: Mutex<Vec<(String, Times)>>,
}

pub async fn run(
    files: &dyn FileSystem,
    host_dir: &Path,
    guest_dir: &str,
    owner: Owner,
    transfer: &Transfer,
) -> Result<()> {
    let upload = Upload {
        files,
        host_dir,
        guest_dir,
        owner,
        transfer,
        folder_times: Mutex::default(),
    };
    // A source that cannot be read must not leave a folder in the guest.
    let entries = upload.list("").await?;
    let top = tokio::fs::metadata(host_dir).await;
    let top = top.map_err(|error| Error::host_io(host_dir, error))?;
    let top = node_of(&top);
    if files.ensure_folder(guest_dir, top.mode, owner).await? {
        upload.note_times(guest_dir.to_owned(), top);
    }
    walk(entries, |entry| upload.copy(entry)).await?;
    stream::iter(upload.folder_times.into_inner())
        .map(|(path, times)| async move { files.set_times(&path, times).await })
        .buffer_unordered(ENTRIES_AT_ONCE)
        .try_collect()
        .await
}

impl Upload<'_> {
    fn note_times(&self, folder: String, node: Node) {
        let times = self.transfer.times_of(node);
        self.folder_times
            .lock()
            .extend(times.map(|times| (folder, times)));
    }

    async fn copy(&self, entry: Entry) -> Result<Vec<Entry>> {
        match self.put(&entry).await {
            // Only the host's errors speak of the source.
            Err(
                error @ Error::File {
                    class: SdkClass::IO,
                    ..
                },
            ) => {
                let skipped = self.transfer.unless_vanished(&entry.path, Err(error));
                skipped.map(Option::unwrap_or_default)
            }
            beneath => beneath,
        }
    }

    async fn put(&self, &Entry { ref path, node }: &Entry) -> Result<Vec<Entry>> {
        let (source, target) = (self.host_dir.join(path), join(self.guest_dir, path));
        let (files, owner) = (self.files, self.owner);
        let mut beneath = Vec::new();
        match node.kind {
            NodeKind::Folder => {
                beneath = self.list(path).await?;
                files.put_folder(&target, node.mode, owner).await?;
                self.note_times(target, node);
            }
            NodeKind::File => {
                let _room = self.transfer.room_for(node.size).await;
                let on_bytes = |bytes| self.transfer.advance(0, bytes);
                let content = Content::HostFile(source);
                (files.put_file(&target, &content, node.mode, owner, &on_bytes)).await?;
                if let Some(times) = self.transfer.times_of(node) {
                    files.set_times(&target, times).await?;
                }
            }
            NodeKind::Link => {
                let points_at = blocking(move || link_target(&source)).await?;
                files.put_link(&target, &points_at, owner).await?;
            }
            NodeKind::Special | NodeKind::Unknown => return Ok(beneath),
        }
        self.transfer.advance(1, 0);
        Ok(beneath)
    }

    async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let (source, folder): (PathBuf, _) = match folder {
            "" => (self.host_dir.to_owned(), String::new()),
            folder => (self.host_dir.join(folder), folder.to_owned()),
        };
        let exclude = self.transfer.options.exclude.clone();
        let listing = blocking(move || {
            let unreadable = |error| Error::host_io(&source, error);
            let mut entries = Vec::new();
            for found in fs::read_dir(&source).map_err(unreadable)? {
                let found = found.map_err(unreadable)?;
                let raw_name = found.file_name();
                let name = raw_name.to_string_lossy();
                let path = join(&folder, &name);
                if exclude.matches(&name, &path) {
                    continue;
                }
                if raw_name.to_str().is_none() {
                    let problem =
                        "its name is not UTF-8; rename it, or leave it out with `exclude`";
                    return Err(Error::host_io(&found.path(), io::Error::other(problem)));
                }
                let metadata = found.metadata();
                entries.push((
                    path,
                    metadata.map_err(|error| Error::host_io(&found.path(), error)),
                ));
            }
            Ok(entries)
        });
        let mut entries = Vec::new();
        for (path, metadata) in listing.await? {
            if let Some(metadata) = self.transfer.unless_vanished(&path, metadata)? {
                let node = node_of(&metadata);
                entries.push(Entry { path, node });
            }
        }
        Ok(entries)
    }
}

fn link_target(link: &Path) -> Result<String> {
    let target = fs::read_link(link).map_err(|error| Error::host_io(link, error))?;
    let target = target.to_str();
    let target =
        target.ok_or_else(|| Error::host_io(link, io::Error::other("its target is not UTF-8")))?;
    Ok(target.replace(std::path::MAIN_SEPARATOR, "/"))
}

fn node_of(metadata: &Metadata) -> Node {
    let kind = match metadata.file_type() {
        kind if kind.is_symlink() => NodeKind::Link,
        kind if kind.is_dir() => NodeKind::Folder,
        kind if kind.is_file() => NodeKind::File,
        _ => NodeKind::Special,
    };
    let seconds = |time: io::Result<SystemTime>| {
        time.map_or(0, |time| DateTime::<Utc>::from(time).timestamp())
    };
    Node {
        kind,
        mode: mode_of(metadata),
        size: metadata.len(),
        times: Times {
            accessed: seconds(metadata.accessed()),
            modified: seconds(metadata.modified()),
        },
    }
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
