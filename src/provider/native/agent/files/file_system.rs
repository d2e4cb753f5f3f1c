//! The helper's calls and the agent's file requests as a [`FileSystem`].

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{FutureExt, TryFutureExt};
use guest_protocol::fs::{Actor, Call, Entry, Extent, Read};
use microsandbox::protocol::fs::{FsEntryInfo, FsOp, FsOpenOptions};
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use super::folder::RemoteFolder;
use super::host::Destination;
use super::pacer::Permit;
use super::{CHUNK_BYTES, Files, RemoteFile, attributes};
use crate::error::{Error, Result};
use crate::provider::native::agent::client::Client;
use crate::provider::native::agent::file_requests::{Answer, ask, info, stat, unless_missing};
use crate::provider::{
    BundleFile, FileSystem, GuestFolder, MAX_DOWNLOAD_BYTES, Node, NodeKind, Owner, Times,
    folder_of,
};
use crate::text::lossy;

#[async_trait]
impl FileSystem for Files {
    async fn write_files(&self, files: &[BundleFile]) -> Result<()> {
        self.upload_all(files).await
    }

    fn folder(&self, top: &str) -> Result<Box<dyn GuestFolder + '_>> {
        Ok(Box::new(RemoteFolder::new(self, top)))
    }

    async fn read_start(&self, path: &str, max_bytes: u64) -> Result<Vec<u8>> {
        let read = Read {
            path: path.to_owned(),
            follows_link: false,
            extent: Extent::Range {
                start: 0,
                bytes: max_bytes,
            },
        };
        let opened = self
            .helper()
            .await?
            .open_reader(&Actor::Transfer, read)
            .await?;
        self.download_from(opened, max_bytes).await?.collect().await
    }

    async fn read_file(&self, path: &str, max_bytes: Option<u64>) -> Result<Vec<u8>> {
        let max_bytes = max_bytes.unwrap_or(u64::MAX);
        let download = self.download(&Actor::Transfer, path, true, max_bytes);
        download.await?.collect().await
    }

    async fn read_file_as(&self, user: &Actor, path: &str, follows_link: bool) -> Result<Vec<u8>> {
        let download = self.download(user, path, follows_link, u64::MAX);
        download.await?.collect().await
    }

    async fn download_file(&self, path: &str, to: &Path, max_bytes: Option<u64>) -> Result<()> {
        let max_bytes = max_bytes.unwrap_or(MAX_DOWNLOAD_BYTES);
        let mut reader = (self.download(&Actor::Transfer, path, true, max_bytes)).await?;
        let host_error = |error| Error::host_io(to, error);
        let mut target = Destination::open(to).await.map_err(host_error)?;
        while let Some(chunk) = reader.next_chunk().await? {
            target.writer.write_all(&chunk).await.map_err(host_error)?;
        }
        target.commit().await.map_err(host_error)
    }

    async fn stat(&self, path: &str) -> Result<Option<Node>> {
        Ok(stat(&self.client, path).await?.as_ref().map(node))
    }

    async fn stat_link(&self, path: &str) -> Result<Option<Node>> {
        let op = FsOp::Stat {
            path: path.to_owned(),
            follow_symlink: false,
        };
        let found = unless_missing(info(ask(&self.client, path, op)).await)?;
        Ok(found.as_ref().map(node))
    }

    async fn names_in(&self, path: &str) -> Result<Vec<String>> {
        let list = Call::List {
            path: path.to_owned(),
            is_recursive: false,
            enters_links: false,
        };
        let entries: Vec<Entry> =
            (self.helper().await?.file_call(&Actor::Transfer, path, list)).await?;
        Ok(Vec::from_iter(
            entries.into_iter().map(|entry| lossy(entry.path.into())),
        ))
    }

    async fn real_path(&self, path: &str) -> Result<String> {
        let call = Call::RealPath {
            path: path.to_owned(),
        };
        let real: Bytes = (self.helper().await?.file_call(&Actor::Transfer, path, call)).await?;
        Ok(lossy(real.into()))
    }

    async fn set_owner(&self, path: &str, owner: Owner) -> Result<()> {
        let op = FsOp::SetStat {
            path: path.to_owned(),
            follow_symlink: false,
            attrs: attributes(None, Some(owner)),
        };
        ask(&self.client, path, op).await.map(drop)
    }
}

/// The helper is installed with these, and so they do without it.
impl Files {
    async fn open_draft(&self, path: &str) -> Result<(Draft<'_>, RemoteFile)> {
        let draft = Draft::beside(&self.client, path);
        let file = self.open_as(&draft.path, path, new_file(0o600)).await?;
        Ok((draft, file))
    }

    /// Makes an empty file and its folder, unless the path is taken.
    pub async fn create_new(&self, path: &str, mode: u32) -> Result<()> {
        let folder = FsOp::Mkdir {
            path: folder_of(path).to_owned(),
            mode: None,
        };
        drop(ask(&self.client, path, folder));
        self.open_as(path, path, new_file(mode)).await.map(drop)
    }

    /// Writes a program of root's and calls `run` without waiting, since the agent serves requests in
    /// order. If the program turns out not to have been written whole, it is removed.
    pub async fn put_program_and<T>(
        &self,
        path: &str,
        program: &[u8],
        mode: u32,
        run: impl Future<Output = T>,
    ) -> Result<T> {
        let (draft, file) = self.open_draft(path).await?;
        let offsets = (0..).step_by(CHUNK_BYTES);
        let write =
            |(offset, chunk): (u64, &[u8])| file.write(offset, chunk.into(), Permit::default());
        let mut steps = Vec::from_iter(offsets.zip(program.chunks(CHUNK_BYTES)).map(write));
        steps.push(file.set_access(mode, Owner::default()));
        drop(file);
        let (written, outcome) = tokio::join!(biased; draft.publish(path, steps), run);
        if written.is_err() {
            drop(ask(
                &self.client,
                path,
                FsOp::Remove {
                    path: path.to_owned(),
                },
            ));
        }
        written.map(|()| outcome)
    }

    /// For a file that holds a word.
    pub async fn read_word(&self, path: &str) -> Result<String> {
        let options = FsOpenOptions {
            read: true,
            ..FsOpenOptions::default()
        };
        let file = self.open_as(path, path, options).await?;
        Ok(lossy(file.read(0, 64, Permit::default()).await?))
    }
}

/// A temporary name for a file or link. Dropping it removes what is there.
struct Draft<'a> {
    client: &'a Arc<Client>,
    path: String,
    is_published: bool,
}

impl<'a> Draft<'a> {
    fn beside(client: &'a Arc<Client>, path: &str) -> Self {
        let folder = folder_of(path);
        Self {
            client,
            path: format!("{folder}.upload-{}", Uuid::new_v4().simple()),
            is_published: false,
        }
    }

    /// `steps` are requests already sent, whose errors come before the rename's.
    async fn publish(mut self, path: &str, mut steps: Vec<Answer<()>>) -> Result<()> {
        let op = FsOp::Rename {
            src: self.path.clone(),
            dst: path.to_owned(),
        };
        steps.push(ask(self.client, path, op).map_ok(drop).boxed());
        for step in steps {
            step.await?;
        }
        self.is_published = true;
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if !self.is_published {
            let op = FsOp::Remove {
                path: self.path.clone(),
            };
            drop(ask(self.client, &self.path, op));
        }
    }
}

fn new_file(mode: u32) -> FsOpenOptions {
    FsOpenOptions {
        write: true,
        create_new: true,
        mode: Some(mode),
        ..FsOpenOptions::default()
    }
}

fn node(info: &FsEntryInfo) -> Node {
    let kind = match info.kind.as_str() {
        "file" => NodeKind::File,
        "dir" => NodeKind::Folder,
        "symlink" => NodeKind::Link,
        _ => NodeKind::Special,
    };
    Node {
        kind,
        mode: info.mode & 0o7777,
        size: info.size,
        times: Times {
            accessed: (info.atime.unwrap_or_default(), 0),
            modified: (info.mtime.unwrap_or_default(), 0),
        },
        owner: Owner {
            uid: info.uid,
            gid: info.gid,
        },
        version: None,
    }
}
