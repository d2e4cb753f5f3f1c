//! The agent's file requests as a [`FileSystem`].

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use guest_protocol::fs::Actor;
use microsandbox::protocol::fs::{FsEntryInfo, FsOp, FsOpenOptions, FsResponseData, FsSetAttrs};
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use super::host::Destination;
use super::pacer::Permit;
use super::transfer::Reader;
use super::{CHUNK_BYTES, Files, RemoteFile, attributes, fs_error};
use crate::error::{Error, Result, protocol_error};
use crate::provider::native::agent::client::Client;
use crate::provider::native::agent::file_requests::{Answer, ask, info, stat, unless_missing};
use crate::provider::{
    BundleFile, Change, Content, FileSystem, MAX_DOWNLOAD_BYTES, Node, NodeKind, OnBytes, Owner,
    ReadRange, Times, folder_of, not_a_folder,
};

/// So many of the longest paths still fit in a frame.
const PAGE_ENTRIES: u32 = 512;

#[async_trait]
impl FileSystem for Files {
    async fn write_files(&self, files: &[BundleFile]) -> Result<()> {
        self.upload_all(files).await
    }

    async fn open_range(&self, path: &str) -> Result<Option<ReadRange>> {
        let (file, window) = (unless_missing(self.open_to_read(path).await)?, self.window);
        let lane = self.reads.clone();
        Ok(file.map(Arc::new).map(|file| -> ReadRange {
            Box::new(move |offset, len| {
                Box::pin(
                    Reader::new(
                        file.clone(),
                        offset,
                        offset.saturating_add(len),
                        window,
                        lane.clone(),
                    )
                    .collect(),
                )
            })
        }))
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

    fn list<'a>(&'a self, path: &'a str) -> BoxStream<'a, Result<Vec<(String, Node)>>> {
        let op = FsOp::OpenDir {
            path: path.to_owned(),
        };
        let pages = move |folder| {
            stream::try_unfold(Some(folder), move |folder| async move {
                let Some(folder) = folder else {
                    return Ok(None);
                };
                let page = self.read_page(&folder).await?;
                let has_more = page.len() >= PAGE_ENTRIES as usize;
                Ok(Some((page, has_more.then_some(folder))))
            })
        };
        let opened = self.open_handle(path, op);
        opened.map_ok(pages).try_flatten_stream().boxed()
    }

    async fn read_link(&self, path: &str) -> Result<String> {
        let op = FsOp::ReadLink {
            path: path.to_owned(),
        };
        self.ask_for_path(path, op).await
    }

    async fn real_path(&self, path: &str) -> Result<String> {
        let op = FsOp::RealPath {
            path: path.to_owned(),
        };
        self.ask_for_path(path, op).await
    }

    fn read<'a>(&'a self, path: &'a str, expected_bytes: u64) -> BoxStream<'a, Result<Vec<u8>>> {
        let chunks = async move {
            let file = self.open_to_read(path).await?;
            let (reader, info) = self.read_whole(file, expected_bytes).await?;
            if node(&info).kind != NodeKind::File {
                return Err(fs_error(path, "it is no longer a regular file"));
            }
            Ok(stream::try_unfold(reader, |mut reader| async {
                Ok(reader.next_chunk().await?.map(|chunk| (chunk, reader)))
            }))
        };
        chunks.try_flatten_stream().boxed()
    }

    async fn put_folder(&self, path: &str, mode: u32, owner: Owner) -> Result<()> {
        let made = self.make_folders(path);
        let op = FsOp::Stat {
            path: path.to_owned(),
            follow_symlink: false,
        };
        match info(ask(&self.client, path, op)).await {
            Ok(found) if node(&found).kind != NodeKind::Folder => {
                return Err(not_a_folder(path));
            }
            found => made.await.and(found)?,
        };
        let op = set_stat(path, attributes(Some(mode), Some(owner)));
        ask(&self.client, path, op).await.map(drop)
    }

    async fn put_file(
        &self,
        path: &str,
        content: &Content,
        mode: u32,
        owner: Owner,
        on_bytes: OnBytes<'_>,
    ) -> Result<()> {
        let source = self.source(content).await?;
        let (draft, file) = self.open_draft(path).await?;
        let file = Arc::new(file);
        let (mut answers, _) = self.send(source, &file, on_bytes).await?;
        answers.push(file.set_access(mode, owner));
        answers.extend(file.set_id_bits(mode));
        try_join_all(answers).await?;
        drop(file);
        draft.publish(path, Vec::new()).await
    }

    async fn put_link(&self, path: &str, target: &str, owner: Owner) -> Result<()> {
        let draft = Draft::beside(&self.client, path);
        let make = FsOp::Symlink {
            target: target.to_owned(),
            link_path: draft.path.clone(),
        };
        let steps = [make, set_stat(&draft.path, attributes(None, Some(owner)))];
        let steps = steps.map(|op| ask(&self.client, path, op).map_ok(drop).boxed());
        draft.publish(path, steps.into()).await
    }

    fn change(&self, change: Change<'_>) -> Answer<()> {
        let (path, op) = match change {
            Change::Rename { from, to } => (
                to,
                FsOp::Rename {
                    src: from.to_owned(),
                    dst: to.to_owned(),
                },
            ),
            Change::Remove(path) => (
                path,
                FsOp::Remove {
                    path: path.to_owned(),
                },
            ),
            Change::RemoveEmptyFolder(path) => (
                path,
                FsOp::RemoveDir {
                    path: path.to_owned(),
                    recursive: false,
                },
            ),
        };
        Box::pin(ask(&self.client, path, op).map_ok(drop))
    }

    async fn set_times(&self, path: &str, times: Times) -> Result<()> {
        let attrs = FsSetAttrs {
            atime: Some(times.accessed),
            mtime: Some(times.modified),
            ..FsSetAttrs::default()
        };
        ask(&self.client, path, set_stat(path, attrs))
            .await
            .map(drop)
    }
}

impl Files {
    async fn open_draft(&self, path: &str) -> Result<(Draft<'_>, RemoteFile)> {
        let draft = Draft::beside(&self.client, path);
        let file = self.open_as(&draft.path, path, new_file(0o600)).await?;
        Ok((draft, file))
    }

    /// Makes an empty file, unless the path is taken.
    pub async fn create_new(&self, path: &str, mode: u32) -> Result<()> {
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
            drop(self.change(Change::Remove(path)));
        }
        written.map(|()| outcome)
    }

    async fn ask_for_path(&self, path: &str, op: FsOp) -> Result<String> {
        match ask(&self.client, path, op).await? {
            Some(FsResponseData::Path(answer)) => Ok(answer),
            _ => Err(protocol_error("the agent did not give a path")),
        }
    }

    async fn read_page(&self, folder: &RemoteFile) -> Result<Vec<(String, Node)>> {
        let op = FsOp::ReadDir {
            handle: folder.handle,
            limit: Some(PAGE_ENTRIES),
        };
        let Some(FsResponseData::List(page)) = ask(&self.client, &folder.path, op).await? else {
            return Err(protocol_error("the agent did not give a folder's listing"));
        };
        // The agent gives whole paths. One that lies elsewhere stays whole, and is no valid name.
        let prefix = format!("{}/", folder.path.strip_suffix('/').unwrap_or(&folder.path));
        let entry = |info: &FsEntryInfo| {
            let name = info.path.strip_prefix(&prefix).unwrap_or(&info.path);
            (name.to_owned(), node(info))
        };
        Ok(page.iter().map(entry).collect())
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

fn set_stat(path: &str, attrs: FsSetAttrs) -> FsOp {
    FsOp::SetStat {
        path: path.to_owned(),
        follow_symlink: false,
        attrs,
    }
}

fn node(info: &FsEntryInfo) -> Node {
    let kind = match info.kind.as_str() {
        "file" => NodeKind::File,
        "dir" => NodeKind::Folder,
        "symlink" => NodeKind::Link,
        // With no mode, the agent could not look at it.
        "other" if info.mode != 0 => NodeKind::Special,
        _ => NodeKind::Unknown,
    };
    Node {
        kind,
        mode: info.mode & 0o7777,
        size: info.size,
        times: Times {
            accessed: info.atime.unwrap_or_default(),
            modified: info.mtime.unwrap_or_default(),
        },
        owner: Owner {
            uid: info.uid,
            gid: info.gid,
        },
        version: None,
    }
}
