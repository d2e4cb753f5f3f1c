//! `runtime.fs`. `ts/api/fs/` has turned Node's many forms of each argument into one.

use bytes::Bytes;
use futures::{sink, stream};

use super::files::target;
use super::prelude::*;
use crate::binding::resources::Resource;
use crate::guest::fs::{Change, Open, Stat};
use crate::runtime::files::fs::{Entry, Reader, UserCall, View, WriteOptions};

/// A stream gives at least this much at a time, where the file has it.
const CHUNK_BYTES: usize = 64 * 1024;

#[derive(FromJs)]
struct Place {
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
    atomic: bool,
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
struct FolderEntry {
    path: Bytes,
    kind: u32,
}

impl Place {
    fn view(self, call: &Call) -> Result<View> {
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

    async fn change(self, call: &Call, path: &str, change: Change<'_>) -> Result<()> {
        self.open(call).await?.change(path, change).await.map(drop)
    }
}

#[method(of = "fs")]
async fn read_file(call: Call, #[js(flatten)] place: Place, path: String) -> Result<Bytes> {
    Ok(place.open(&call).await?.read_file(&path).await?.into())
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
) -> Result<Resource<Bytes>> {
    let reader = (place.open(&call).await?.open_reader(&path, start, length)).await?;
    let chunks = stream::try_unfold(reader, async |mut reader: Reader| {
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK_BYTES
            && let Some(more) = reader.next().await?
        {
            chunk.extend(more);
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
    let mut writer = (place.open(&call).await?.writer(&path, opening.into())).await?;
    writer.write(&[], false).await?;
    let writer = sink::unfold(writer, async |mut writer, data: Option<Bytes>| {
        let is_last = data.is_none();
        writer.write(&data.unwrap_or_default(), is_last).await?;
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
    Ok(place.open(&call).await?.stat(&path, true).await?.into())
}

#[method(of = "fs")]
async fn lstat(call: Call, #[js(flatten)] place: Place, path: String) -> Result<FileStatus> {
    Ok(place.open(&call).await?.stat(&path, false).await?.into())
}

#[method(of = "fs")]
async fn access(call: Call, #[js(flatten)] place: Place, path: String, mode: u8) -> Result<()> {
    place.open(&call).await?.access(&path, mode).await
}

#[method(of = "fs")]
async fn readlink(call: Call, #[js(flatten)] place: Place, path: String) -> Result<Bytes> {
    place.open(&call).await?.read_link(&path).await
}

#[method(of = "fs")]
async fn realpath(call: Call, #[js(flatten)] place: Place, path: String) -> Result<Bytes> {
    place.open(&call).await?.real_path(&path).await
}

#[method(of = "fs")]
async fn mkdir(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    mode: u32,
    recursive: bool,
) -> Result<Option<String>> {
    (place.open(&call).await?.make_folder(&path, mode, recursive)).await
}

#[method(of = "fs")]
async fn rm(call: Call, #[js(flatten)] place: Place, path: String, recursive: bool) -> Result<()> {
    place
        .change(
            &call,
            &path,
            Change::Remove {
                is_recursive: recursive,
            },
        )
        .await
}

#[method(of = "fs")]
async fn rmdir(call: Call, #[js(flatten)] place: Place, path: String) -> Result<()> {
    place.change(&call, &path, Change::RemoveFolder).await
}

#[method(of = "fs")]
async fn unlink(call: Call, #[js(flatten)] place: Place, path: String) -> Result<()> {
    place.change(&call, &path, Change::Unlink).await
}

#[method(of = "fs")]
async fn rename(call: Call, #[js(flatten)] place: Place, path: String, dest: String) -> Result<()> {
    place.open(&call).await?.rename(&path, &dest).await
}

#[method(of = "fs")]
async fn copy_file(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    dest: String,
    exclusive: bool,
) -> Result<()> {
    place.open(&call).await?.copy(&path, &dest, exclusive).await
}

#[method(of = "fs")]
async fn symlink(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    dest: String,
) -> Result<()> {
    place.open(&call).await?.link(&path, &dest).await
}

#[method(of = "fs")]
async fn chmod(call: Call, #[js(flatten)] place: Place, path: String, mode: u32) -> Result<()> {
    place.change(&call, &path, Change::Mode(mode)).await
}

#[method(of = "fs")]
async fn utimes(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    accessed: f64,
    modified: f64,
) -> Result<()> {
    place
        .change(&call, &path, Change::Times { accessed, modified })
        .await
}

impl From<OpenFlags> for WriteOptions {
    fn from(opening: OpenFlags) -> Self {
        let OpenFlags {
            create,
            exclusive,
            append,
            truncate,
            atomic,
            mode,
            start,
        } = opening;
        Self {
            open: Open {
                create,
                exclusive,
                append,
                truncate,
                mode,
                start,
            },
            is_atomic: atomic,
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
