//! `runtime.fs`. `ts/api/fs/` has turned Node's many forms of each argument into one.

use bytes::Bytes;
use futures::{sink, stream};
use guest_protocol::fs::{Call as FileCall, Delivery, Entry, Extent, Opening, Stat};

use serde::de::DeserializeOwned;

use super::files::target;
use super::prelude::*;
use crate::binding::resources::Resource;
use crate::provider::helper::FileReader;
use crate::runtime::files::fs::{UserCall, View};

#[derive(FromJs)]
pub(super) struct Place {
    handle: Handle,
    options: FsOptions,
}

#[derive(Options)]
struct FsOptions {
    #[js(read = optional(user), ts = USER)]
    user: Option<String>,
    cwd: Option<GuestPath>,
    _signal: Given,
}

#[derive(FromJs)]
struct OpenFlags {
    create: bool,
    exclusive: bool,
    append: bool,
    truncate: bool,
    follows_link: bool,
    flush: bool,
    sync: bool,
    atomic: bool,
    /// Whether each piece is written as it comes.
    streamed: bool,
    mode: u32,
    start: u64,
}

/// Digits, since a number does not hold every inode, or a time in nanoseconds.
#[derive(ToJs)]
struct FileStatus {
    dev: String,
    mode: String,
    nlink: String,
    uid: String,
    gid: String,
    rdev: String,
    blksize: String,
    ino: String,
    size: String,
    blocks: String,
    /// Of access, of modification, of change, and of birth.
    times_ns: Vec<String>,
}

#[derive(ToJs)]
pub(super) struct FolderEntry {
    pub path: Bytes,
    pub kind: u32,
}

impl Place {
    pub(super) fn view(self, call: &Call) -> Result<View> {
        let cwd = self.options.cwd.map(|cwd| self.handle.resolve(call, cwd));
        Ok(View {
            target: target(call, &self.handle),
            user: self.options.user,
            cwd: cwd.transpose()?,
        })
    }

    async fn open(self, call: &Call) -> Result<UserCall> {
        call.files.as_user(self.view(call)?).await
    }

    async fn stat(self, call: &Call, path: &str, follows_link: bool) -> Result<FileStatus> {
        let stat = |path| FileCall::Stat { path, follows_link };
        Ok(self.ask::<Stat>(call, path, stat).await?.into())
    }

    async fn ask<T: DeserializeOwned>(
        self,
        call: &Call,
        path: &str,
        request: impl FnOnce(String) -> FileCall,
    ) -> Result<T> {
        self.open(call).await?.ask(path, request).await
    }
}

#[method(of = "fs")]
async fn read_file(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    follows_link: bool,
) -> Result<Bytes> {
    let content = place
        .open(&call)
        .await?
        .read_file(&path, follows_link)
        .await?;
    Ok(content.into())
}

#[method(of = "fs")]
fn write_file(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    #[js(read = |data| data.bytes(usize::MAX))] data: Bytes,
    opening: OpenFlags,
) -> Result<impl Future<Output = Result<()>>> {
    let view = place.view(&call)?;
    Ok((call.files.clone()).write_as_user(view, path, data, opening.into()))
}

#[method(of = "fs")]
async fn create_read_stream(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    start: u64,
    #[js(read = Input::limit)] length: u64,
    follows_link: bool,
    chunk_bytes: u32,
) -> Result<Resource<Bytes>> {
    let extent = Extent::Range {
        start,
        bytes: length,
    };
    let reader = (place
        .open(&call)
        .await?
        .open_reader(&path, follows_link, extent))
    .await?;
    let chunk_bytes = chunk_bytes as usize;
    // As from a file of Node's, every chunk but the last is full.
    let chunks = stream::try_unfold(reader, move |reader: FileReader| async move {
        let mut chunk = Vec::new();
        while chunk.len() < chunk_bytes
            && let Some(more) = reader.read(chunk_bytes - chunk.len()).await?
        {
            chunk.extend_from_slice(&more);
        }
        Ok((!chunk.is_empty()).then(|| (chunk.into(), reader)))
    });
    Ok(call.resources.open(chunks, None))
}

#[method(of = "fs")]
async fn create_write_stream(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    opening: OpenFlags,
) -> Result<Resource<()>> {
    let is_streamed = opening.streamed;
    let writer = (place.open(&call).await?.open_writer(&path, opening.into())).await?;
    let writer = sink::unfold(writer, move |mut writer, data: Option<Bytes>| async move {
        let Some(data) = data else {
            writer.close(0);
            return writer.finish().await.map(|()| writer);
        };
        writer.write(&data).await?;
        // As in Node, what a stream has written is then in the file.
        if is_streamed {
            writer.confirm().await?;
        }
        Ok(writer)
    });
    Ok(call.resources.open(stream::empty(), Some(Box::pin(writer))))
}

#[method(of = "fs")]
async fn readdir(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    with_file_types: bool,
    recursive: bool,
) -> Result<Vec<FolderEntry>> {
    let entries = (place
        .open(&call)
        .await?
        .list(&path, with_file_types, recursive))
    .await?;
    let entry = |Entry { path, kind }| FolderEntry { path, kind };
    Ok(entries.into_iter().map(entry).collect())
}

#[method(of = "fs")]
async fn stat(call: Call, #[js(flatten)] place: Place, path: String) -> Result<FileStatus> {
    place.stat(&call, &path, true).await
}

#[method(of = "fs")]
async fn lstat(call: Call, #[js(flatten)] place: Place, path: String) -> Result<FileStatus> {
    place.stat(&call, &path, false).await
}

#[method(of = "fs")]
async fn access(call: Call, #[js(flatten)] place: Place, path: String, mode: u8) -> Result<()> {
    let access = |path| FileCall::Access { path, mode };
    place.ask(&call, &path, access).await
}

#[method(of = "fs")]
async fn readlink(call: Call, #[js(flatten)] place: Place, path: String) -> Result<Bytes> {
    let read = |path| FileCall::ReadLink { path };
    place.ask(&call, &path, read).await
}

#[method(of = "fs")]
async fn realpath(call: Call, #[js(flatten)] place: Place, path: String) -> Result<Bytes> {
    let resolve = |path| FileCall::RealPath { path };
    place.ask(&call, &path, resolve).await
}

#[method(of = "fs")]
async fn mkdir(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    mode: u32,
    recursive: bool,
) -> Result<Option<String>> {
    let make = |path| FileCall::MakeFolder {
        path,
        mode,
        is_recursive: recursive,
    };
    place.ask(&call, &path, make).await
}

/// Gives the characters that it has added to the path.
#[method(of = "fs")]
async fn mkdtemp(call: Call, #[js(flatten)] place: Place, path: String) -> Result<String> {
    place.open(&call).await?.make_temporary_folder(&path).await
}

#[method(of = "fs")]
async fn rm(call: Call, #[js(flatten)] place: Place, path: String, recursive: bool) -> Result<()> {
    let remove = |path| FileCall::Remove {
        path,
        is_recursive: recursive,
    };
    place.ask(&call, &path, remove).await
}

#[method(of = "fs")]
async fn rmdir(call: Call, #[js(flatten)] place: Place, path: String) -> Result<()> {
    let remove = |path| FileCall::RemoveFolder { path };
    place.ask(&call, &path, remove).await
}

#[method(of = "fs")]
async fn unlink(call: Call, #[js(flatten)] place: Place, path: String) -> Result<()> {
    let unlink = |path| FileCall::Unlink { path };
    place.ask(&call, &path, unlink).await
}

#[method(of = "fs")]
async fn rename(call: Call, #[js(flatten)] place: Place, path: String, dest: String) -> Result<()> {
    let user = place.open(&call).await?;
    let to = user.resolve(&dest).await?;
    user.ask(&path, |from| FileCall::Rename { from, to }).await
}

#[method(of = "fs")]
async fn copy_file(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    dest: String,
    exclusive: bool,
) -> Result<()> {
    let user = place.open(&call).await?;
    let to = user.resolve(&dest).await?;
    let copy = |from| FileCall::Copy {
        from,
        to,
        is_exclusive: exclusive,
    };
    user.ask(&path, copy).await
}

#[method(of = "fs")]
async fn symlink(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    dest: String,
) -> Result<()> {
    place.open(&call).await?.link(path, &dest).await
}

#[method(of = "fs")]
async fn chmod(call: Call, #[js(flatten)] place: Place, path: String, mode: u32) -> Result<()> {
    let set = |path| FileCall::SetMode { path, mode };
    place.ask(&call, &path, set).await
}

#[method(of = "fs")]
async fn utimes(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    accessed: f64,
    modified: f64,
) -> Result<()> {
    let set = |path| FileCall::SetTimes {
        path,
        accessed,
        modified,
    };
    place.ask(&call, &path, set).await
}

impl From<OpenFlags> for Opening {
    fn from(flags: OpenFlags) -> Self {
        Self {
            create: flags.create,
            exclusive: flags.exclusive,
            append: flags.append,
            truncate: flags.truncate,
            follows_link: flags.follows_link,
            flush: flags.flush,
            sync: flags.sync,
            mode: flags.mode,
            start: flags.start,
            delivery: match (flags.atomic, flags.streamed) {
                (true, _) => Delivery::Atomic,
                (false, true) => Delivery::Streamed,
                (false, false) => Delivery::Whole,
            },
        }
    }
}

impl From<Stat> for FileStatus {
    fn from(stat: Stat) -> Self {
        let nanoseconds = |(seconds, rest)| i128::from(seconds) * 1_000_000_000 + i128::from(rest);
        Self {
            dev: stat.device.to_string(),
            mode: stat.mode.to_string(),
            nlink: stat.links.to_string(),
            uid: stat.uid.to_string(),
            gid: stat.gid.to_string(),
            rdev: stat.special_device.to_string(),
            blksize: stat.block_size.to_string(),
            ino: stat.inode.to_string(),
            size: stat.size.to_string(),
            blocks: stat.blocks.to_string(),
            times_ns: stat.times.map(|time| nanoseconds(time).to_string()).into(),
        }
    }
}
