//! Whole files, moved in chunks with a bounded number in flight.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::{OptionFuture, join, try_join_all};
use microsandbox::protocol::fs::{FsEntryInfo, FsOpenOptions};

use super::compression::Gauge;
use super::host::Source;
use super::{CHUNK_BYTES, Files, RemoteFile, fs_error};
use crate::error::{Error, Result};
use crate::guest::fs::TYPE_BITS;
use crate::provider::native::agent::file_requests::{Answer, stat};
use crate::provider::{
    Content, FileOwner, FileSystem, MAX_UNSIZED_BYTES, OnBytes, Owner, PARENT_MODE, parent_of,
};

const FIFO: u32 = 0o010_000;
/// Each write costs the guest four frames. With no network, a long one delays other calls little.
const LOCAL_WRITE_BYTES: usize = 2 << 20;

impl Files {
    pub async fn upload(
        &self,
        path: &str,
        content: &Content,
        mode: Option<u32>,
        owner: Option<FileOwner>,
    ) -> Result<()> {
        // A source that cannot be read must not cost the guest its file.
        let source = self.source(content).await?;
        let parent = parent_of(path).filter(|_| owner.is_none());
        let folders = parent.map(|parent| self.make_folders(parent));
        let (mode, owner) = self.access_for(path, mode, owner).await?;
        let options = |read| FsOpenOptions {
            read,
            write: true,
            create: true,
            truncate: true,
            mode: mode.map(|mode| mode & 0o777),
            ..FsOpenOptions::default()
        };
        // Opening a FIFO only to write would hold up the agent until it had a reader. But some
        // files of /proc and /sys cannot be opened to read.
        let file = match self.open(path, options(true)).await {
            Err(error) if error.errno() == Some("EACCES") => {
                self.open(path, options(false)).await?
            }
            // If the guest could not make the folders, the open says why. If it never heard, it cannot.
            Err(error) => {
                return Err(match OptionFuture::from(folders).await {
                    Some(Err(cause)) if !matches!(cause, Error::File { .. }) => cause,
                    _ => error,
                });
            }
            Ok(file) => file,
        };
        let file = Arc::new(file);
        // Before the content, which may be meant for the owner alone.
        let mut answers = Vec::from_iter(file.set_access(mode, owner));
        answers.extend(self.send(source, &file, &|_| ()).await?);
        answers.extend(file.set_id_bits(mode));
        try_join_all(answers).await.map(drop)
    }

    pub(super) async fn source<'a>(&self, content: &'a Content) -> Result<Source<'a>> {
        let chunk_bytes = if self.is_local {
            LOCAL_WRITE_BYTES
        } else {
            CHUNK_BYTES
        };
        Source::open(content, chunk_bytes).await
    }

    /// Makes an owner's folders for a file, and gives the mode and owner that are then to be set on it.
    async fn access_for(
        &self,
        path: &str,
        mode: Option<u32>,
        owner: Option<FileOwner>,
    ) -> Result<(Option<u32>, Option<Owner>)> {
        let folders = async {
            if let (Some(parent), Some(owner)) = (parent_of(path), owner) {
                self.ensure_folder(parent, PARENT_MODE, owner.ids()).await?;
            }
            Ok(())
        };
        if mode.is_none() && owner.is_none() {
            return Ok((None, None));
        }
        let (folders, existing) = join(folders, stat(&self.client, path)).await;
        // The open will fail for the same reason, and its error names the file.
        if folders
            .as_ref()
            .is_err_and(|error: &Error| error.errno() == Some("ENOTDIR"))
        {
            return Ok((None, None));
        }
        Ok(match (folders.and(existing)?, owner) {
            // A device is written to, and stays as it is.
            (Some(existing), _) if existing.kind != "file" => (None, None),
            (Some(_), Some(FileOwner::IfNew(_))) => (mode, None),
            _ => (mode, owner.map(FileOwner::ids)),
        })
    }

    /// Sends all of `source`, and gives the answers that are still to come.
    pub(super) async fn send(
        &self,
        mut source: Source<'_>,
        file: &Arc<RemoteFile>,
        on_bytes: OnBytes<'_>,
    ) -> Result<Vec<Answer<()>>> {
        let (mut in_flight, mut offset) = (VecDeque::new(), 0);
        let (mut gauge, mut is_in_order) = (Gauge::new(&self.commands, self.is_local), true);
        while let Some(chunk) = source.next_chunk().await? {
            if in_flight.len() >= gauge.window(self.window)
                && let Some(oldest) = in_flight.pop_front()
            {
                oldest.await?;
                gauge.note_chunk(file).await;
            }
            let len = chunk.len() as u64;
            let permit = self.pacer.permit().await;
            let compressor = gauge.compressor();
            is_in_order &= compressor.is_none();
            in_flight.push_back(match compressor {
                Some(compressor) => compressor.write(offset, chunk, permit),
                None => file.write(offset, chunk, permit),
            });
            offset += len;
            on_bytes(len);
        }
        // A request that follows would overtake a process's write.
        if !is_in_order {
            try_join_all(in_flight.drain(..)).await?;
        }
        Ok(in_flight.into())
    }

    pub async fn open_to_read(&self, path: &str) -> Result<RemoteFile> {
        let options = FsOpenOptions {
            read: true,
            ..FsOpenOptions::default()
        };
        self.open(path, options).await
    }

    /// Opening a FIFO would hold up the agent, and all its clients, until it had a writer.
    pub(super) async fn read_unless_fifo(
        &self,
        path: &str,
        max_bytes: Option<u64>,
    ) -> Result<Reader> {
        // If the stat fails, so does the open, whose error is the one that callers know.
        let info = stat(&self.client, path).await.ok().flatten();
        if info.is_some_and(|info| info.mode & TYPE_BITS == FIFO) {
            return Err(fs_error(path, "it is a FIFO, which cannot be downloaded"));
        }
        let (mut reader, info) = self.read_whole(path, u64::MAX).await?;
        reader.max_bytes = max_bytes.unwrap_or(u64::MAX);
        // A file of /sys claims a page, whatever it holds.
        if info.size > CHUNK_BYTES as u64 {
            reader.check_size(info.size)?;
        }
        Ok(reader)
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
        let mut reader = Reader::new(
            Arc::new(file),
            0,
            CHUNK_BYTES as u64,
            chunks.clamp(1, self.window),
        );
        reader.ask_ahead();
        let info = info.await?;
        let size = info.size;
        reader.is_unsized = size == 0;
        reader.gauge = (size > 0).then(|| Gauge::new(&self.commands, self.is_local));
        reader.end = if size == 0 {
            MAX_UNSIZED_BYTES
        } else {
            size.max(reader.end)
        };
        Ok((reader, info))
    }
}

pub(super) struct Reader {
    file: Arc<RemoteFile>,
    gauge: Option<Gauge>,
    asked_until: u64,
    pub end: u64,
    /// Reaching `end` is then a failure, not the end of the file.
    is_unsized: bool,
    received: u64,
    max_bytes: u64,
    window: usize,
    in_flight: VecDeque<(usize, Answer<Vec<u8>>)>,
}

impl Reader {
    pub fn new(file: Arc<RemoteFile>, start: u64, end: u64, window: usize) -> Self {
        Self {
            file,
            gauge: None,
            asked_until: start,
            end,
            is_unsized: false,
            received: 0,
            max_bytes: u64::MAX,
            window,
            in_flight: VecDeque::new(),
        }
    }

    fn check_size(&self, bytes: u64) -> Result<()> {
        if bytes <= self.max_bytes {
            return Ok(());
        }
        let problem = format!(
            "it holds more than {} bytes. Raise `maxBytes` to allow more",
            self.max_bytes
        );
        Err(Error::guest_file(&self.file.path, Some("EFBIG"), &problem))
    }

    fn ask_ahead(&mut self) {
        let window = match &self.gauge {
            _ if self.is_unsized => 1,
            Some(gauge) => gauge.window(self.window),
            None => self.window,
        };
        while self.in_flight.len() < window && self.asked_until < self.end {
            let left = usize::try_from(self.end - self.asked_until).unwrap_or(usize::MAX);
            let len = left.min(CHUNK_BYTES);
            let answer = match self.gauge.as_ref().and_then(Gauge::compressor) {
                Some(compressor) if len == CHUNK_BYTES => compressor.read(self.asked_until, len),
                _ => self.file.read(self.asked_until, len),
            };
            self.in_flight.push_back((len, answer));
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
        self.received += chunk.len() as u64;
        self.check_size(self.received)?;
        if chunk.len() < len {
            // Later answers could hold bytes written since, with a gap before them.
            self.in_flight.clear();
            (self.end, self.is_unsized) = (0, false);
        }
        if let Some(gauge) = self.gauge.as_mut().filter(|_| self.asked_until < self.end) {
            gauge.note_chunk(&self.file).await;
        }
        Ok(Some(chunk))
    }

    pub async fn collect(mut self) -> Result<Vec<u8>> {
        let mut bytes = self.next_chunk().await?.unwrap_or_default();
        while let Some(chunk) = self.next_chunk().await? {
            let no_memory = |_| fs_error(&self.file.path, "the host has no memory for the file");
            bytes.try_reserve(chunk.len()).map_err(no_memory)?;
            bytes.extend(chunk);
        }
        Ok(bytes)
    }
}
