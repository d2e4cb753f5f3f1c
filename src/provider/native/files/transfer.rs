//! Whole files, moved in chunks with a bounded number in flight.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use microsandbox::protocol::fs::{FsOp, FsOpenOptions};
use tempfile::TempPath;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Answer, Files, RemoteFile, ask, fs_error, unless_missing};
use crate::error::{Error, Result};
use crate::provider::{Content, parent_of};

const CHUNK_BYTES: usize = 512 * 1024;
/// The most that one Buffer holds on every supported Node.
const MAX_BUFFER_BYTES: u64 = (1 << 31) - 1;
/// A file that does not know its size, such as a device, might never end.
const MAX_UNSIZED_BYTES: u64 = 256 << 20;

impl Files {
    pub async fn upload(&self, path: &str, content: &Content) -> Result<()> {
        // A source that cannot be read must not cost the guest its file.
        let mut source = Source::open(content).await?;
        let first = source.next_chunk().await?;
        if let Some(parent) = parent_of(path) {
            let op = FsOp::Mkdir {
                path: parent.to_owned(),
                mode: None,
            };
            // If this fails and that matters, the open says so.
            drop(ask(&self.link, parent, op));
        }
        let options = FsOpenOptions {
            write: true,
            create: true,
            truncate: true,
            ..FsOpenOptions::default()
        };
        let file = self.open(path, options).await?;

        let mut in_flight = VecDeque::new();
        let (mut chunk, mut offset) = (first, 0);
        while !chunk.is_empty() {
            let len = chunk.len() as u64;
            in_flight.push_back(file.write(offset, chunk));
            offset += len;
            chunk = source.next_chunk().await?;
            if in_flight.len() >= self.window
                && let Some(oldest) = in_flight.pop_front()
            {
                oldest.await?;
            }
        }
        futures::future::try_join_all(in_flight).await.map(drop)
    }

    pub async fn read_range(&self, path: &str, offset: u64, len: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = unless_missing(self.open_to_read(path).await)? else {
            return Ok(None);
        };
        let reader = Reader::new(file, offset, offset.saturating_add(len), self.window);
        reader.collect().await.map(Some)
    }

    pub async fn read_all(&self, path: &str) -> Result<Vec<u8>> {
        let reader = self.read_whole(path).await?;
        if reader.end > MAX_BUFFER_BYTES {
            return Err(fs_error(
                path,
                "the file is over 2 GiB, too large for a Buffer; download it to a path",
            ));
        }
        reader.collect().await
    }

    pub async fn download(&self, path: &str, destination: &Path) -> Result<()> {
        let mut reader = self.read_whole(path).await?;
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

    /// Reads as far as the file reached when it was opened, so a growing file cannot go on for ever.
    async fn read_whole(&self, path: &str) -> Result<Reader> {
        let file = self.open_to_read(path).await?;
        let info = file.stat();
        // The first chunk travels with the stat, which saves a small file a round trip.
        let mut reader = Reader::new(file, 0, CHUNK_BYTES as u64, self.window);
        reader.ask_ahead();
        let size = info.await?.size;
        reader.is_unsized = size == 0;
        reader.end = if size == 0 {
            MAX_UNSIZED_BYTES
        } else {
            size.max(reader.end)
        };
        Ok(reader)
    }
}

struct Reader {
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

    async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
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

enum Source<'a> {
    Bytes(std::slice::Chunks<'a, u8>),
    File(File, &'a Path),
}

impl<'a> Source<'a> {
    async fn open(content: &'a Content) -> Result<Self> {
        Ok(match content {
            Content::Bytes(bytes) => Self::Bytes(bytes.chunks(CHUNK_BYTES)),
            Content::HostFile(path) => {
                let file = File::open(path).await;
                Self::File(file.map_err(|error| Error::host_io(path, error))?, path)
            }
        })
    }

    /// Empty at the end.
    async fn next_chunk(&mut self) -> Result<Vec<u8>> {
        match self {
            Self::Bytes(chunks) => Ok(chunks.next().unwrap_or_default().to_vec()),
            Self::File(file, path) => {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                let read = file.read_buf(&mut chunk).await;
                read.map(|_| chunk)
                    .map_err(|error| Error::host_io(path, error))
            }
        }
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
