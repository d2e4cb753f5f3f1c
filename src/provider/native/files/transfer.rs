//! Whole files, moved in chunks with a bounded number in flight.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use microsandbox::protocol::fs::{FsEntryInfo, FsOpenOptions};
use tempfile::TempPath;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use super::{Answer, EACCES, Files, RemoteFile, fs_error, has_errno, unless_missing};
use crate::error::{Error, Result};
use crate::provider::{Content, parent_of};

const CHUNK_BYTES: usize = 512 * 1024;
/// The most that one Buffer holds on every supported Node.
const MAX_BUFFER_BYTES: u64 = (1 << 31) - 1;
/// A file that does not know its size, such as a device, might never end.
const MAX_UNSIZED_BYTES: u64 = 256 << 20;
const FILE_TYPE_BITS: u32 = 0o170_000;
const FIFO: u32 = 0o010_000;

impl Files {
    pub async fn upload(&self, path: &str, content: &Content) -> Result<()> {
        // A source that cannot be read must not cost the guest its file.
        let source = Source::open(content).await?;
        if let Some(parent) = parent_of(path) {
            // If this fails and that matters, the open says so.
            drop(self.make_folders(parent));
        }
        let options = |read| FsOpenOptions {
            read,
            write: true,
            create: true,
            truncate: true,
            ..FsOpenOptions::default()
        };
        // Opening a FIFO only to write would hold up the agent until it had a reader. But some
        // files of /proc and /sys cannot be opened to read.
        let file = match self.open(path, options(true)).await {
            Err(error) if has_errno(&error, EACCES) => self.open(path, options(false)).await?,
            opened => opened?,
        };
        let last_writes = self.send(source, &file, &|_| ()).await?;
        futures::future::try_join_all(last_writes).await.map(drop)
    }

    /// Sends all of `source`, and gives the answers that are still to come.
    pub(super) async fn send(
        &self,
        mut source: Source<'_>,
        file: &RemoteFile,
        on_bytes: &(dyn Fn(u64) + Sync),
    ) -> Result<Vec<Answer<()>>> {
        let (mut in_flight, mut offset) = (VecDeque::new(), 0);
        while let Some(chunk) = source.next_chunk().await? {
            if in_flight.len() >= self.window
                && let Some(oldest) = in_flight.pop_front()
            {
                oldest.await?;
            }
            let len = chunk.len() as u64;
            in_flight.push_back(file.write(offset, chunk));
            offset += len;
            on_bytes(len);
        }
        Ok(in_flight.into())
    }

    pub async fn read_range(&self, path: &str, offset: u64, len: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = unless_missing(self.open_to_read(path).await)? else {
            return Ok(None);
        };
        let reader = Reader::new(file, offset, offset.saturating_add(len), self.window);
        reader.collect().await.map(Some)
    }

    pub async fn read_all(&self, path: &str) -> Result<Vec<u8>> {
        let reader = self.read_unless_fifo(path).await?;
        if reader.end > MAX_BUFFER_BYTES {
            return Err(fs_error(
                path,
                "the file is over 2 GiB, too large for a Buffer; download it to a path",
            ));
        }
        reader.collect().await
    }

    pub async fn download(&self, path: &str, destination: &Path) -> Result<()> {
        let mut reader = self.read_unless_fifo(path).await?;
        let host_error = |error| Error::host_io(destination, error);
        let mut target = Target::open(destination).await.map_err(host_error)?;
        while let Some(chunk) = reader.next_chunk().await? {
            target.file.write_all(&chunk).await.map_err(host_error)?;
        }
        target.commit().await.map_err(host_error)
    }

    async fn open_to_read(&self, path: &str) -> Result<RemoteFile> {
        let options = FsOpenOptions {
            read: true,
            ..FsOpenOptions::default()
        };
        self.open(path, options).await
    }

    /// Opening a FIFO would hold up the agent, and all its clients, until it had a writer.
    async fn read_unless_fifo(&self, path: &str) -> Result<Reader> {
        // If the stat fails, so does the open, whose error is the one that callers know.
        let info = self.stat(path).await.ok().flatten();
        if info.is_some_and(|info| info.mode & FILE_TYPE_BITS == FIFO) {
            return Err(fs_error(path, "it is a FIFO, which cannot be downloaded"));
        }
        Ok(self.read_whole(path, u64::MAX).await?.0)
    }

    /// Reads as far as the file reached when it was opened, so a growing file cannot go on for ever.
    pub(super) async fn read_whole(
        &self,
        path: &str,
        expected_bytes: u64,
    ) -> Result<(Reader, FsEntryInfo)> {
        let chunks = usize::try_from(expected_bytes)
            .unwrap_or(usize::MAX)
            .div_ceil(CHUNK_BYTES);
        let file = self.open_to_read(path).await?;
        let info = file.stat();
        // The first chunk travels with the stat, which saves a small file a round trip.
        let mut reader = Reader::new(file, 0, CHUNK_BYTES as u64, chunks.clamp(1, self.window));
        reader.ask_ahead();
        let info = info.await?;
        let size = info.size;
        reader.is_unsized = size == 0;
        reader.end = if size == 0 {
            MAX_UNSIZED_BYTES
        } else {
            size.max(reader.end)
        };
        Ok((reader, info))
    }
}

pub(super) struct Reader {
    file: RemoteFile,
    asked_until: u64,
    end: u64,
    /// Reaching `end` is then a failure, not the end of the file.
    is_unsized: bool,
    window: usize,
    in_flight: VecDeque<(usize, Answer<Vec<u8>>)>,
}

impl Reader {
    fn new(file: RemoteFile, start: u64, end: u64, window: usize) -> Self {
        Self {
            file,
            asked_until: start,
            end,
            is_unsized: false,
            window,
            in_flight: VecDeque::new(),
        }
    }

    fn ask_ahead(&mut self) {
        let window = if self.is_unsized { 1 } else { self.window };
        while self.in_flight.len() < window && self.asked_until < self.end {
            let left = usize::try_from(self.end - self.asked_until).unwrap_or(usize::MAX);
            let len = left.min(CHUNK_BYTES);
            self.in_flight
                .push_back((len, self.file.read(self.asked_until, len)));
            self.asked_until += len as u64;
        }
    }

    pub async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        self.ask_ahead();
        let Some((len, answer)) = self.in_flight.pop_front() else {
            if self.is_unsized {
                return Err(fs_error(
                    &self.file.path,
                    "it has no size, and did not end within 256 MiB",
                ));
            }
            return Ok(None);
        };
        let chunk = answer.await?;
        if chunk.len() < len {
            // Later answers could hold bytes written since, with a gap before them.
            self.in_flight.clear();
            (self.end, self.is_unsized) = (0, false);
        }
        Ok(Some(chunk))
    }

    async fn collect(mut self) -> Result<Vec<u8>> {
        let mut bytes = self.next_chunk().await?.unwrap_or_default();
        while let Some(chunk) = self.next_chunk().await? {
            let no_memory = |_| fs_error(&self.file.path, "the host has no memory for the file");
            bytes.try_reserve(chunk.len()).map_err(no_memory)?;
            bytes.extend(chunk);
        }
        Ok(bytes)
    }
}

pub(super) enum Source<'a> {
    Bytes(std::slice::Chunks<'a, u8>),
    File {
        path: &'a Path,
        /// Read, and not yet handed out.
        chunk: Vec<u8>,
        /// `None` once its end has been seen.
        file: Option<std::fs::File>,
    },
}

impl<'a> Source<'a> {
    /// Reads the first chunk too, since a folder opens and fails only then.
    pub async fn open(content: &'a Content) -> Result<Self> {
        match content {
            Content::Bytes(bytes) => Ok(Self::Bytes(bytes.chunks(CHUNK_BYTES))),
            Content::HostFile(path) => {
                let owned = path.clone();
                Self::read(path, move || std::fs::File::open(owned)).await
            }
        }
    }

    async fn read(
        path: &'a Path,
        file: impl FnOnce() -> io::Result<std::fs::File> + Send + 'static,
    ) -> Result<Self> {
        let read = tokio::task::spawn_blocking(move || {
            let file = file()?;
            let size = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
            let mut chunk = Vec::with_capacity(size.min(CHUNK_BYTES));
            let len = (&file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
            Ok((chunk, (len == CHUNK_BYTES).then_some(file)))
        });
        let read = read
            .await
            .unwrap_or_else(|error| Err(io::Error::from(error)));
        let (chunk, file) = read.map_err(|error| Error::host_io(path, error))?;
        Ok(Self::File { path, chunk, file })
    }

    /// Never an empty one.
    async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        if let Self::File { path, chunk, file } = self
            && chunk.is_empty()
            && let Some(file) = file.take()
        {
            *self = Self::read(path, || Ok(file)).await?;
        }
        Ok(match self {
            Self::Bytes(chunks) => chunks.next().map(<[u8]>::to_vec),
            Self::File { chunk, .. } => (!chunk.is_empty()).then(|| std::mem::take(chunk)),
        })
    }
}

/// A download's destination, which changes only when the whole file has arrived.
struct Target {
    file: File,
    /// The file being written and the one that it replaces. A device or pipe is written directly.
    rename: Option<(TempPath, PathBuf)>,
}

impl Target {
    async fn open(destination: &Path) -> std::io::Result<Self> {
        let destination = destination.to_owned();
        let opened = tokio::task::spawn_blocking(move || {
            // Writing to a link writes to what it points at.
            let destination = std::fs::canonicalize(&destination).unwrap_or(destination);
            let existing = std::fs::metadata(&destination).ok();
            if existing
                .as_ref()
                .is_some_and(|existing| !existing.is_file())
            {
                let file = std::fs::File::options().write(true).open(&destination)?;
                return Ok(Self {
                    file: file.into(),
                    rename: None,
                });
            }
            let folder = destination.parent().unwrap_or(Path::new(""));
            let (file, partial) = tempfile::Builder::new()
                .prefix(".download-")
                .make_in(folder, |path| std::fs::File::create_new(path))?
                .into_parts();
            if let Some(existing) = existing {
                file.set_permissions(existing.permissions())?;
            }
            Ok(Self {
                file: file.into(),
                rename: Some((partial, destination)),
            })
        });
        opened.await?
    }

    async fn commit(mut self) -> std::io::Result<()> {
        self.file.flush().await?;
        drop(self.file);
        match self.rename {
            Some((partial, destination)) => {
                partial.persist(destination).map_err(|failed| failed.error)
            }
            None => Ok(()),
        }
    }
}
