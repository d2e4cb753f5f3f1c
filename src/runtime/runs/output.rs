//! A run's output. Only a few chunks are read ahead, so a slow reader holds the stream back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, stream};
use guest_protocol::run::{Gap, Log, LogFile, Loss, MAX_READ_BYTES, Observation, Stamp, Status};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{RunRef, Runs, next_change};
use crate::error::{Error, Result};
use crate::guest::tail::whole_characters;
use crate::provider::AnySupervisor;
use crate::runtime::connections::Retry;

/// A chunk of text may end this far short, before a character that it cuts.
const OVERLAP_BYTES: u64 = 3;
/// A run that never stops printing is followed at this pace, which leaves the guest time to work.
const PACE: Duration = Duration::from_millis(25);
/// A conversation may get this far ahead of that pace.
const BURST: Duration = Duration::from_millis(250);

/// How much of the log is known to exist, which saves asking for each chunk.
#[derive(Clone)]
struct Extent {
    bytes: u64,
    /// Whether the run was over when it was measured.
    is_final: bool,
    stamp: Stamp,
    /// When the next wait is due.
    due: Instant,
}

/// A read that goes on by itself, and so holds nothing open while the consumer pauses.
struct ReadAhead {
    start: u64,
    data: AbortOnDropHandle<Result<(Stamp, Bytes)>>,
}

#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub log: Log,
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
        self.output_from(run, reading, None)
    }

    /// `known` is the run that is meant, and a length that its log has had.
    pub(super) fn output_from(
        self: Arc<Self>,
        run: RunRef,
        reading: Reading,
        known: Option<(Stamp, u64)>,
    ) -> impl Stream<Item = Result<Chunk>> {
        let known = known.map(|(stamp, bytes)| Extent {
            bytes,
            is_final: false,
            stamp,
            due: Instant::now(),
        });
        stream::try_unfold(
            (self, run, reading, known, Mutex::default()),
            async |(runs, run, mut reading, known, ahead)| {
                let read = |guest| {
                    let reader = Reader {
                        state_dir: &runs.context.settings.run_state_dir,
                        guest,
                        run: &run,
                        reading,
                        ahead: &ahead,
                    };
                    reader.next_chunk(known.clone())
                };
                let retry = match known {
                    Some(_) => Retry::Midway,
                    None => Retry::Persistently,
                };
                let read = runs.ask(&run, retry, read).await?;
                Ok(read.map(|(chunk, extent)| {
                    reading.offset = chunk.next_offset;
                    (chunk, (runs, run, reading, Some(extent), ahead))
                }))
            },
        )
    }
}

struct Reader<'a> {
    state_dir: &'a str,
    guest: AnySupervisor,
    run: &'a RunRef,
    reading: Reading,
    ahead: &'a Mutex<VecDeque<ReadAhead>>,
}

impl Reader<'_> {
    async fn next_chunk(self, known: Option<Extent>) -> Result<Option<(Chunk, Extent)>> {
        let reading = self.reading;
        let mut extent = match known {
            Some(extent) => extent,
            None => self.extent(None, self.guest.observe(self.run, Some(reading.log)).await?)?,
        };
        let mut growth = None;
        loop {
            if reading.offset < extent.bytes {
                let mut data = match growth.take() {
                    Some(data) => data,
                    None => self.read(&extent).await?,
                };
                let is_last = extent.is_final && reading.offset + data.len() as u64 == extent.bytes;
                if reading.as_text && !is_last {
                    data.truncate(whole_characters(&data));
                }
                if !data.is_empty() {
                    let (next_offset, data) = (reading.offset + data.len() as u64, data.into());
                    return Ok(Some((Chunk { data, next_offset }, extent)));
                }
            }
            if extent.is_final || !reading.follow {
                return Ok(None);
            }
            (extent, growth) = self.wait_for_more(&extent).await?;
        }
    }

    /// Also gives what is new, if all of that came with the answer.
    async fn wait_for_more(&self, known: &Extent) -> Result<(Extent, Option<Bytes>)> {
        if known.due > Instant::now() + BURST {
            sleep_until(known.due - BURST).await;
        }
        let due = known.due.max(Instant::now()) + PACE;
        let log = Some((self.reading.log, known.bytes));
        let mut seen = next_change(&*self.guest, self.run, &known.stamp, log).await?;
        let growth = std::mem::take(&mut seen.data);
        let extent = self.extent(Some(known), seen)?;
        let is_all =
            self.reading.offset == known.bytes && growth.len() as u64 == extent.bytes - known.bytes;
        Ok((Extent { due, ..extent }, is_all.then_some(growth)))
    }

    fn extent(&self, known: Option<&Extent>, seen: Observation) -> Result<Extent> {
        let (follow, stamp) = (self.reading.follow, seen.state.stamp);
        if let Some(known) = known {
            self.check_same_run(&known.stamp, &stamp)?;
        }
        let log = match seen.log {
            // The original makes its log only as its command starts.
            LogFile::Absent if self.reading.log == Log::Out => LogFile::Bytes(0),
            log => log,
        };
        let is_news = known.is_none_or(|known| log != LogFile::Bytes(known.bytes));
        let has_gap = seen.gap == Some(Gap::Unwritten);
        let is_final = match seen.state.status {
            // What a lost run wrote can be read. It may not be the whole, so a follower that has
            // had all of it is told of the loss.
            Status::Lost(loss) if loss != Loss::Missing && is_news => !follow,
            // The same holds for a log with a gap in it.
            Status::Exited(_) if has_gap && follow && is_news => false,
            Status::Exited(_) if has_gap && follow => {
                return Err(self.unreadable(
                    "some of the run's output could not be written to it, so the guest's disk may have been full",
                ));
            }
            status => (self.run.with_command_id(&stamp.pid).exit_code(status)?).is_some(),
        };
        let bytes = match log {
            LogFile::Bytes(bytes) => bytes,
            LogFile::Irregular => return Err(self.unreadable("it is not a regular file")),
            LogFile::Absent if known.is_some() => 0,
            LogFile::Absent => {
                let problem =
                    "is \"stderr\", and the run was not started with `separateStderr: true`";
                return Err(Error::invalid("stream", problem));
            }
        };
        if known.is_some_and(|known| bytes < known.bytes) {
            return Err(self.shrank());
        }
        Ok(Extent {
            bytes,
            is_final,
            stamp,
            due: Instant::now(),
        })
    }

    /// The next chunk, which is within the extent. A reader may have paused for any time, so each read
    /// says whose record it found.
    async fn read(&self, extent: &Extent) -> Result<Bytes> {
        let Reading { log, offset, .. } = self.reading;
        let len = (extent.bytes - offset).min(MAX_READ_BYTES);
        let early = self.ahead.lock().pop_front();
        let end_of = |early: &ReadAhead| early.start + MAX_READ_BYTES;
        self.read_ahead(early.as_ref().map_or(offset + len, end_of), extent);
        // One that failed is made again here, which gives the error its retries.
        if let Some(ReadAhead { start, data }) = early {
            match (data.await, offset.checked_sub(start)) {
                (Ok(Ok((stamp, data))), Some(skipped @ 0..MAX_READ_BYTES))
                    if data.len() as u64 == MAX_READ_BYTES && extent.stamp.is_same_run(&stamp) =>
                {
                    return Ok(data.slice(usize::try_from(skipped).unwrap_or_default()..));
                }
                _ => self.ahead.lock().clear(),
            }
        }
        let (stamp, data) = self.guest.read(self.run, log, offset, len).await?;
        self.check_same_run(&extent.stamp, &stamp)?;
        if data.len() as u64 != len {
            return Err(self.shrank());
        }
        Ok(data)
    }

    fn read_ahead(&self, after: u64, extent: &Extent) {
        let mut ahead = self.ahead.lock();
        let mut next = (ahead.back()).map_or(after, |last| last.start + MAX_READ_BYTES);
        // Near the end there is little to gain, and a follower is soon asking for more.
        while ahead.len() < self.guest.reads_ahead() && next + MAX_READ_BYTES <= extent.bytes {
            let start = next - OVERLAP_BYTES;
            next = start + MAX_READ_BYTES;
            let (guest, run, log) = (self.guest.clone(), self.run.clone(), self.reading.log);
            let read = async move { guest.read(&run, log, start, MAX_READ_BYTES).await };
            let data = AbortOnDropHandle::new(tokio::spawn(read));
            ahead.push_back(ReadAhead { start, data });
        }
    }

    fn check_same_run(&self, known: &Stamp, seen: &Stamp) -> Result<()> {
        match known.is_same_run(seen) {
            true => Ok(()),
            false => Err(self.run.with_command_id(&known.pid).lost(Loss::Missing)),
        }
    }

    fn shrank(&self) -> Error {
        self.unreadable(
            "it became shorter while it was being read, so offsets into it no longer hold",
        )
    }

    fn unreadable(&self, detail: &str) -> Error {
        let path = self.run.log_path(self.state_dir, self.reading.log);
        self.run.log_unreadable(path, detail.to_owned(), None)
    }
}
