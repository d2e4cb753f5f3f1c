//! A run's output, a chunk for each call, so that a slow reader holds the stream back.

use std::sync::Arc;
use std::time::Duration;

use super::RunRef;
use super::record::{Record, check_session_id};
use crate::error::{Error, Result};
use crate::guest::calls::{self, Watch};
use crate::guest::tail::whole_characters;
use crate::guest::verdict::{self, Status, lost};
use crate::runtime::Runtime;
use crate::runtime::retry::Retry;
use crate::text::lossy;

const CHUNK_BYTES: u64 = 1 << 20;
/// Hexadecimal takes a little over three times this, which must fit in a script's output.
const DUMP_BYTES: u64 = 256 << 10;

/// How much of the log is known to exist. Handed back with the next read, it saves asking again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub bytes: u64,
    /// Whether the run was over when it was measured.
    pub is_final: bool,
    pub command_id: String,
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub offset: u64,
    pub follow: bool,
    /// Ends each chunk on a character.
    pub as_text: bool,
    pub extent: Option<Extent>,
}

#[derive(Debug)]
pub struct Chunk {
    /// Never empty.
    pub data: Vec<u8>,
    pub next_offset: u64,
    pub extent: Extent,
}

impl Runtime {
    /// `None` at the end: of the run if following, else of the log as the first read found it.
    ///
    /// # Cancel safety
    /// It only reads. Dropping it ends the watcher in the guest.
    pub async fn read_output(
        self: &Arc<Self>,
        run: &RunRef,
        reading: Reading,
    ) -> Result<Option<Chunk>> {
        check_session_id(&run.session_id)?;
        let read = |guest| async { self.logged(guest, run).await?.next_chunk(&reading).await };
        self.until_closed(self.retrying(&run.sandbox, Retry::Persistently, read))
            .await
    }
}

impl Record<'_> {
    async fn next_chunk(&self, reading: &Reading) -> Result<Option<Chunk>> {
        let mut extent = match &reading.extent {
            Some(extent) => extent.clone(),
            None => self.measure(None).await?,
        };
        loop {
            if reading.offset < extent.bytes {
                let mut data = self
                    .read(reading.offset, extent.bytes - reading.offset)
                    .await?;
                let is_last = extent.is_final && reading.offset + data.len() as u64 == extent.bytes;
                if reading.as_text && !is_last {
                    data.truncate(whole_characters(&data));
                }
                if !data.is_empty() {
                    let next_offset = reading.offset + data.len() as u64;
                    return Ok(Some(Chunk {
                        data,
                        next_offset,
                        extent,
                    }));
                }
            }
            if extent.is_final || !reading.follow {
                return Ok(None);
            }
            extent = self.measure(Some(&extent)).await?;
        }
    }

    /// Given an extent, waits a while for it to change.
    async fn measure(&self, known: Option<&Extent>) -> Result<Extent> {
        let watch = self.until_over();
        let watch = Watch {
            hold: known.map_or(Duration::ZERO, |_| watch.hold),
            log_bytes: Some(known.map_or(0, |known| known.bytes)),
            ..watch
        };
        let seen = self.watch(watch).await?;
        let command_id = seen.state.command_id;
        let run = self
            .run
            .with_command_id(known.map_or(&command_id, |known| &known.command_id));
        if !run.command_id.is_empty() && run.command_id != command_id {
            return Err(run.lost(lost::MISSING));
        }
        let is_final = match seen.state.status {
            // What a lost run wrote is still its output. `wait` tells of the loss.
            Status::Lost(reason) if reason != lost::MISSING => true,
            status => run.exit_code(status)?.is_some(),
        };
        let bytes = seen
            .log_bytes
            .ok_or_else(|| self.unreadable("it is not a regular file"))?;
        if known.is_some_and(|known| bytes < known.bytes) {
            return Err(self.shrank());
        }
        Ok(Extent {
            bytes,
            is_final,
            command_id,
        })
    }

    /// The first chunk of `available` bytes that are known to be there.
    async fn read(&self, offset: u64, available: u64) -> Result<Vec<u8>> {
        let path = calls::log_path(&self.dir);
        let (len, data) = if let Some(agent) = self.guest.agent() {
            let len = available.min(CHUNK_BYTES);
            let data = agent.read_range(&path, offset, len).await;
            let data = data.map_err(|error| {
                self.run
                    .log_unreadable(&self.dir, error.to_string(), Some(error))
            })?;
            (len, data.ok_or_else(|| self.run.lost(lost::MISSING))?)
        } else {
            let len = available.min(DUMP_BYTES);
            let dump = lossy(self.read_log(calls::read(&path, offset, len)).await?);
            (
                len,
                verdict::hex_dump(&dump)
                    .ok_or_else(|| self.unreadable("`od` gave an unreadable dump"))?,
            )
        };
        if data.len() as u64 != len {
            return Err(self.shrank());
        }
        Ok(data)
    }

    fn shrank(&self) -> Error {
        self.unreadable(
            "it became shorter while it was being read, so offsets into it no longer hold",
        )
    }

    fn unreadable(&self, detail: &str) -> Error {
        self.run.log_unreadable(&self.dir, detail.to_owned(), None)
    }
}
