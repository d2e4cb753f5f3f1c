//! The host's end of a transfer.

use std::fs::Metadata;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tempfile::TempPath;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::error::{Error, Result};
use crate::provider::Content;

pub(super) enum Source<'a> {
    Bytes(std::slice::Chunks<'a, u8>),
    Host {
        path: &'a Path,
        /// Read, and not yet handed out.
        chunk: Vec<u8>,
        rest: Rest,
        chunk_bytes: usize,
    },
}

pub(super) enum Rest {
    Nothing,
    File(std::fs::File),
    Pipe(Box<dyn AsyncRead + Send + Unpin>),
}

impl<'a> Source<'a> {
    /// Reads the first chunk too, since a folder opens and fails only then.
    pub async fn open(content: &'a Content, chunk_bytes: usize) -> Result<Self> {
        let path = match content {
            Content::Bytes(bytes) => return Ok(Self::Bytes(bytes.chunks(chunk_bytes))),
            Content::HostFile(path) => path,
        };
        let owned = path.clone();
        let first = async {
            let of_file = blocking(move || {
                let is_file = !fifo::is_one(&std::fs::metadata(&owned)?);
                is_file
                    .then(|| read_chunk(std::fs::File::open(owned)?, chunk_bytes))
                    .transpose()
            });
            match of_file.await? {
                Some(first) => Ok(first),
                None => Rest::Pipe(fifo::reader(path)?).read(chunk_bytes).await,
            }
        };
        let (chunk, rest) = first.await.map_err(|error| Error::host_io(path, error))?;
        Ok(Self::Host {
            path,
            chunk,
            rest,
            chunk_bytes,
        })
    }

    /// Whether all of it is known to be no more than this. Ask before the first chunk is taken.
    pub fn is_within(&self, bytes: u64) -> bool {
        let whole = match self {
            Self::Bytes(chunks) => Some(chunks.clone().map(<[u8]>::len).sum()),
            Self::Host { chunk, rest, .. } => matches!(rest, Rest::Nothing).then_some(chunk.len()),
        };
        whole.is_some_and(|whole| whole as u64 <= bytes)
    }

    /// Never an empty one.
    pub async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Bytes(chunks) => Ok(chunks.next().map(<[u8]>::to_vec)),
            Self::Host {
                path,
                chunk,
                rest,
                chunk_bytes,
            } => {
                if chunk.is_empty() {
                    let read = std::mem::replace(rest, Rest::Nothing)
                        .read(*chunk_bytes)
                        .await;
                    (*chunk, *rest) = read.map_err(|error| Error::host_io(path, error))?;
                }
                Ok((!chunk.is_empty()).then(|| std::mem::take(chunk)))
            }
        }
    }
}

impl Rest {
    async fn read(self, chunk_bytes: usize) -> io::Result<(Vec<u8>, Self)> {
        match self {
            Self::Nothing => Ok((Vec::new(), self)),
            Self::File(file) => blocking(move || read_chunk(file, chunk_bytes)).await,
            Self::Pipe(mut pipe) => {
                let mut chunk = Vec::new();
                let mut piece = (&mut pipe).take(chunk_bytes as u64);
                let has_more = piece.read_to_end(&mut chunk).await? == chunk_bytes;
                Ok((
                    chunk,
                    if has_more {
                        Self::Pipe(pipe)
                    } else {
                        Self::Nothing
                    },
                ))
            }
        }
    }
}

fn read_chunk(file: std::fs::File, chunk_bytes: usize) -> io::Result<(Vec<u8>, Rest)> {
    let size = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
    let mut chunk = Vec::with_capacity(size.min(chunk_bytes));
    let has_more = (&file).take(chunk_bytes as u64).read_to_end(&mut chunk)? == chunk_bytes;
    Ok((
        chunk,
        if has_more {
            Rest::File(file)
        } else {
            Rest::Nothing
        },
    ))
}

/// A download's destination, which changes only when the whole file has arrived.
pub(super) struct Destination {
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
    /// The file being written and the one that it replaces. A device or pipe is written directly.
    rename: Option<(TempPath, PathBuf)>,
}

impl Destination {
    pub async fn open(path: &Path) -> io::Result<Self> {
        let owned = path.to_owned();
        match blocking(move || Self::open_unless_fifo(owned)).await? {
            Some(opened) => Ok(opened),
            None => Ok(Self {
                writer: fifo::writer(path).await?,
                rename: None,
            }),
        }
    }

    fn open_unless_fifo(path: PathBuf) -> io::Result<Option<Self>> {
        // Writing to a link writes to what it points at.
        let path = dunce::canonicalize(&path).unwrap_or(path);
        let (file, rename) = match std::fs::metadata(&path).ok() {
            Some(existing) if fifo::is_one(&existing) => return Ok(None),
            Some(existing) if !existing.is_file() => {
                (std::fs::File::options().write(true).open(&path)?, None)
            }
            existing => {
                let folder = path.parent().unwrap_or(Path::new(""));
                let (file, partial) = tempfile::Builder::new()
                    .prefix(".download-")
                    .make_in(folder, |path| std::fs::File::create_new(path))?
                    .into_parts();
                if let Some(existing) = existing {
                    file.set_permissions(existing.permissions())?;
                }
                (file, Some((partial, path)))
            }
        };
        let writer = Box::new(tokio::fs::File::from(file));
        Ok(Some(Self { writer, rename }))
    }

    pub async fn commit(mut self) -> io::Result<()> {
        self.writer.flush().await?;
        drop(self.writer);
        match self.rename {
            Some((partial, path)) => partial.persist(path).map_err(|failed| failed.error),
            None => Ok(()),
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// A thread that waited on a FIFO would outlast an aborted call, and take the next one's place there.
#[cfg(unix)]
mod fifo {
    use tokio::net::unix::pipe::OpenOptions;

    use super::{AsyncRead, AsyncWrite, Metadata, Path, io};
    use crate::backoff::Backoff;

    /// `ENXIO`: there is no reader yet.
    const NO_READER: i32 = 6;

    pub fn is_one(metadata: &Metadata) -> bool {
        std::os::unix::fs::FileTypeExt::is_fifo(&metadata.file_type())
    }

    pub fn reader(path: &Path) -> io::Result<Box<dyn AsyncRead + Send + Unpin>> {
        Ok(Box::new(OpenOptions::new().open_receiver(path)?))
    }

    pub async fn writer(path: &Path) -> io::Result<Box<dyn AsyncWrite + Send + Unpin>> {
        let mut backoff = Backoff::jittered();
        loop {
            match OpenOptions::new().open_sender(path) {
                Err(error) if error.raw_os_error() == Some(NO_READER) => backoff.pause().await,
                opened => return Ok(Box::new(opened?)),
            }
        }
    }
}

#[cfg(not(unix))]
mod fifo {
    use super::{AsyncRead, AsyncWrite, Metadata, Path, io};

    pub fn is_one(_: &Metadata) -> bool {
        false
    }

    pub fn reader(_: &Path) -> io::Result<Box<dyn AsyncRead + Send + Unpin>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub async fn writer(_: &Path) -> io::Result<Box<dyn AsyncWrite + Send + Unpin>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
