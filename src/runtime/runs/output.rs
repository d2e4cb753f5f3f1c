//! A run's output. A chunk is read when it is asked for, so a slow reader holds the stream back.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join3;
use futures::{Stream, stream};

use super::Runs;
use super::record::{Record, RunRef, check_session_id};
use crate::error::{Error, Result};
use crate::guest::calls::{self, Watch};
use crate::guest::tail::whole_characters;
use crate::guest::verdict::{self, Stamp, Status, lost};
use crate::runtime::connections::Retry;
use crate::text::lossy;

const CHUNK_BYTES: u64 = 1 << 20;
/// Hexadecimal takes a little over three times this, which must fit in a script's output.
const DUMP_BYTES: u64 = 256 << 10;
/// More than a boot id or a start time takes.
const STAMP_BYTES: u64 = 64;

/// How much of the log is known to exist, which saves asking for each chunk.
#[derive(Clone)]
struct Extent {
    bytes: u64,
    /// Whether the run was over when it was measured.
    is_final: bool,
    stamp: Stamp,
}

#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub offset: u64,
    pub follow: bool,
    /// Ends each chunk on a character.
    pub as_text: bool,
}

#[derive(Debug)]
pub struct Chunk {
    /// Never empty.
    pub data: Vec<u8>,
    pub next_offset: u64,
}

impl Runs {
    /// Ends with the run if following, else with the log as the first read found it.
    ///
    /// # Cancel safety
    /// It only reads. Dropping it ends the watcher in the guest.
    pub fn output(
        self: Arc<Self>,
        run: RunRef,
        reading: Reading,
    ) -> impl Stream<Item = Result<Chunk>> {
        stream::try_unfold(
            (self, run, reading, None),
            async |(runs, run, mut reading, known)| {
                check_session_id(&run.session_id)?;
                let read = |connection| async {
                    let record = run.logged(&runs.context, connection).await?;
                    record.next_chunk(reading, known.clone()).await
                };
                let read = runs
                    .connections
                    .retrying(&run.sandbox, Retry::Persistently, read)
                    .await?;
                Ok(read.map(|(chunk, extent)| {
                    reading.offset = chunk.next_offset;
                    (chunk, (runs, run, reading, Some(extent)))
                }))
            },
        )
    }
}

impl Record<'_> {
    async fn next_chunk(
        &self,
        reading: Reading,
        known: Option<Extent>,
    ) -> Result<Option<(Chunk, Extent)>> {
        let mut extent = match known {
            Some(extent) => extent,
            None => self.measure(None, reading.follow).await?,
        };
        loop {
            if reading.offset < extent.bytes {
                let mut data = self.read(reading.offset, &extent).await?;
                let is_last = extent.is_final && reading.offset + data.len() as u64 == extent.bytes;
                if reading.as_text && !is_last {
                    data.truncate(whole_characters(&data));
                }
                if !data.is_empty() {
                    let next_offset = reading.offset + data.len() as u64;
                    return Ok(Some((Chunk { data, next_offset }, extent)));
                }
            }
            if extent.is_final || !reading.follow {
                return Ok(None);
            }
            extent = self.measure(Some(&extent), true).await?;
        }
    }

    /// Given an extent, waits a while for it to change.
    async fn measure(&self, known: Option<&Extent>, follow: bool) -> Result<Extent> {
        let watch = self.until_over();
        let watch = Watch {
            hold: known.map_or(Duration::ZERO, |_| watch.hold),
            log_bytes: Some(known.map_or(0, |known| known.bytes)),
            ..watch
        };
        let seen = self.watch(watch).await?;
        if let Some(known) = known {
            self.check_same_run(&known.stamp, &seen.stamp)?;
        }
        let run = self.run.with_command_id(&seen.stamp.pid);
        let is_news = known.is_none_or(|known| seen.log_bytes != Some(known.bytes));
        let is_final = match seen.state.status {
            // What a lost run wrote can be read. It may not be the whole, so a follower that has
            // had all of it is told of the loss.
            Status::Lost(reason) if reason != lost::MISSING && is_news => !follow,
            // The same holds for a log with a gap in it.
            Status::Exited(_) if seen.is_log_partial && follow && is_news => false,
            Status::Exited(_) if seen.is_log_partial && follow => {
                return Err(self.unreadable(
                    "some of the run's output could not be written to it, so the guest's disk may have been full",
                ));
            }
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
            stamp: seen.stamp,
        })
    }

    /// The chunk at `offset`, which is within the extent. A reader may have paused for any time,
    /// so each read is followed by a look at whose record this now is.
    async fn read(&self, offset: u64, extent: &Extent) -> Result<Vec<u8>> {
        let available = extent.bytes - offset;
        let (len, data) = if self.connection.agent().is_some() {
            let len = available.min(CHUNK_BYTES);
            (len, self.read_file(offset, len, &extent.stamp).await?)
        } else {
            let len = available.min(DUMP_BYTES);
            (len, self.read_dump(offset, len, &extent.stamp).await?)
        };
        if data.len() as u64 != len {
            return Err(self.shrank());
        }
        Ok(data)
    }

    async fn read_file(&self, offset: u64, len: u64, known: &Stamp) -> Result<Vec<u8>> {
        let files = self.connection.files();
        let first_line = async |file: &str| {
            let path = format!("{}/{file}", self.dir);
            let start = files.read_range(&path, 0, STAMP_BYTES).await?;
            let text = lossy(start.unwrap_or_default());
            Ok(text.lines().next().unwrap_or_default().trim().to_owned())
        };
        let path = calls::log_path(&self.dir);
        // The agent opens files in the order asked, so the look costs no round trip.
        let log = files.read_range(&path, offset, len);
        let (data, start, boot) = try_join3(log, first_line("start"), first_line("boot"))
            .await
            .map_err(|error| {
                self.run
                    .log_unreadable(&self.dir, error.to_string(), Some(error))
            })?;
        let pid = known.pid.clone();
        self.check_same_run(known, &Stamp { pid, start, boot })?;
        data.ok_or_else(|| self.gone(known))
    }

    async fn read_dump(&self, offset: u64, len: u64, known: &Stamp) -> Result<Vec<u8>> {
        let argv = calls::read(&calls::log_path(&self.dir), offset, len);
        let dump = self.read_log(argv).await;
        self.check_same_run(known, &self.observe().await?.stamp)?;
        verdict::hex_dump(&lossy(dump?.stdout))
            .ok_or_else(|| self.unreadable("`od` gave an unreadable dump"))
    }

    fn check_same_run(&self, known: &Stamp, seen: &Stamp) -> Result<()> {
        if known.is_same_run(seen) {
            Ok(())
        } else {
            Err(self.gone(known))
        }
    }

    fn gone(&self, known: &Stamp) -> Error {
        self.run.with_command_id(&known.pid).lost(lost::MISSING)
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
