//! Whole files, moved in chunks with a bounded number in flight.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::try_join_all;
use microsandbox::protocol::fs::FsEntryInfo;

use super::compression::Gauge;
use super::host::Source;
use super::pacer::{Lane, Permit};
use super::{CHUNK_BYTES, Files, RemoteFile, fs_error};
use crate::error::{Error, Result};
use crate::provider::Content;
use crate::provider::native::agent::file_requests::Answer;

/// Each write costs the guest four frames. With no network, a long one delays other calls little.
const LOCAL_WRITE_BYTES: usize = 2 << 20;

impl Files {
    pub(super) async fn source<'a>(&self, content: &'a Content) -> Result<Source<'a>> {
        let chunk_bytes = if self.is_local {
            LOCAL_WRITE_BYTES
        } else {
            CHUNK_BYTES
        };
        Source::open(content, chunk_bytes).await
    }

    /// Sends all of `source`, and gives the answers that are still to come, and its size.
    pub(super) async fn send(
        &self,
        mut source: Source<'_>,
        file: &Arc<RemoteFile>,
        mut gauge: Gauge,
    ) -> Result<(Vec<Answer<()>>, u64)> {
        let (mut in_flight, mut offset) = (VecDeque::<Answer<()>>::new(), 0);
        let mut is_in_order = true;
        while let Some(chunk) = source.next_chunk().await? {
            if in_flight.len() >= gauge.window(self.window)
                && let Some(oldest) = in_flight.pop_front()
            {
                oldest.await?;
                gauge.note_chunk(file);
            }
            let len = chunk.len() as u64;
            let permit = self.pacer.permit(len).await;
            // On a slow link the pacer waits before the window is full. The gauge must hear of answers as they come.
            while let Some(outcome) = in_flight.front_mut().and_then(FutureExt::now_or_never) {
                outcome?;
                in_flight.pop_front();
                gauge.note_chunk(file);
            }
            let compressor = gauge.compressor();
            is_in_order &= compressor.is_none();
            in_flight.push_back(match compressor {
                Some(compressor) => compressor.write(offset, chunk, permit),
                None => file.write(offset, chunk, permit),
            });
            offset += len;
        }
        // A request that follows would overtake the helper's write.
        if !is_in_order {
            try_join_all(in_flight.drain(..)).await?;
        }
        Ok((in_flight.into(), offset))
    }

    /// Reads as far as the file reached when it was opened, so a growing file cannot go on for ever.
    pub(super) async fn read_whole(
        &self,
        file: RemoteFile,
        gauge: Gauge,
    ) -> Result<(Reader, FsEntryInfo)> {
        let info = file.stat();
        let mut reader = Reader {
            file: Arc::new(file),
            gauge,
            asked_until: 0,
            end: CHUNK_BYTES as u64,
            lane: self.reads.clone(),
            window: self.window,
            in_flight: VecDeque::new(),
        };
        // The first chunk travels with the stat, which saves a round trip.
        reader.ask_ahead().await;
        let info = info.await?;
        reader.end = reader.end.max(info.size);
        Ok((reader, info))
    }
}

pub(super) struct Reader {
    file: Arc<RemoteFile>,
    gauge: Gauge,
    asked_until: u64,
    pub end: u64,
    lane: Lane,
    window: usize,
    in_flight: VecDeque<(usize, Answer<Vec<u8>>)>,
}

impl Reader {
    async fn ask_ahead(&mut self) {
        let window = self.gauge.window(self.window);
        while self.in_flight.len() < window && self.asked_until < self.end {
            let left = usize::try_from(self.end - self.asked_until).unwrap_or(usize::MAX);
            let len = left.min(CHUNK_BYTES);
            let Some(permit) = self.permit(len as u64).await else {
                break;
            };
            let answer = match self.gauge.compressor() {
                Some(compressor) if len == CHUNK_BYTES => {
                    compressor.read(self.asked_until, len, permit)
                }
                _ => self.file.read(self.asked_until, len, permit),
            };
            self.in_flight.push_back((len, answer));
            self.asked_until += len as u64;
        }
    }

    /// It waits for room on the network only when there is no chunk to wait for.
    async fn permit(&mut self, bytes: u64) -> Option<Permit> {
        if self.in_flight.is_empty() {
            return Some(self.lane.permit(bytes).await);
        }
        self.lane.try_permit(bytes)
    }

    pub async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        self.ask_ahead().await;
        let Some((len, answer)) = self.in_flight.pop_front() else {
            return Ok(None);
        };
        let chunk = answer.await?;
        if chunk.len() < len {
            // Later answers could hold bytes written since, with a gap before them.
            self.in_flight.clear();
            self.end = 0;
        }
        if self.asked_until < self.end {
            self.gauge.note_chunk(&self.file);
        }
        Ok(Some(chunk))
    }
}

pub(super) fn append(content: &mut Vec<u8>, chunk: Vec<u8>, path: &str) -> Result<()> {
    if content.is_empty() {
        *content = chunk;
        return Ok(());
    }
    let no_memory = |_| fs_error(path, "the host has no memory for the file").with_errno("ENOMEM");
    content.try_reserve(chunk.len()).map_err(no_memory)?;
    content.extend(chunk);
    Ok(())
}

pub(super) fn endless(path: &str) -> Error {
    fs_error(path, "it has no size, and did not end within 256 MiB").with_errno("EFBIG")
}
