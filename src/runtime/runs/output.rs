//! A run's output. Only a few chunks are read ahead, so a slow reader holds the stream back.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::{maybe_done, ok, try_join3};
use futures::{FutureExt, Stream, stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::Runs;
use super::record::{Record, RunRef, check_session_id};
use crate::error::{Error, Result};
use crate::guest::calls::{self, Log};
use crate::guest::tail::whole_characters;
use crate::guest::verdict::{self, LogFile, Observation, Stamp, Status, lost};
use crate::provider::ReadRange;
use crate::runtime::connections::Retry;
use crate::text::lossy;

const CHUNK_BYTES: u64 = 1 << 20;
/// Each costs a round trip, which this many hide.
const CHUNKS_AHEAD: usize = 7;
/// A chunk of text may end this far short, before a character that it cuts.
const OVERLAP_BYTES: u64 = 3;
/// Hexadecimal takes a little over three times this, which must fit in a script's output.
const DUMP_BYTES: u64 = 256 << 10;
/// More than a boot id or a start time takes.
const STAMP_BYTES: u64 = 64;
/// Each wait costs the guest some processes, so a run that never stops printing is followed at this pace.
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

#[derive(Default)]
struct Ahead {
    reads: VecDeque<ReadAhead>,
    /// Reads that overlap in time share one opening of the log.
    log: Weak<OnceCell<ReadRange>>,
}

/// A read that goes on by itself, and so holds no file open while the consumer pauses.
struct ReadAhead {
    start: u64,
    end: u64,
    data: AbortOnDropHandle<Result<Vec<u8>>>,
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
        stream::try_unfold(
            (self, run, reading, None, Mutex::default()),
            async |(runs, run, mut reading, known, ahead)| {
                check_session_id(&run.session_id)?;
                let read = |connection| async {
                    let record = run.logged(&runs.context, connection).await?;
                    let reader = Reader {
                        runs: &runs,
                        record,
                        reading,
                        ahead: &ahead,
                    };
                    reader.next_chunk(known.clone()).await
                };
                let read = runs
                    .connections
                    .retrying(&run.sandbox, Retry::Persistently, read)
                    .await?;
                Ok(read.map(|(chunk, extent)| {
                    reading.offset = chunk.next_offset;
                    (chunk, (runs, run, reading, Some(extent), ahead))
                }))
            },
        )
    }
}

struct Reader<'a> {
    runs: &'a Arc<Runs>,
    record: Record<'a>,
    reading: Reading,
    ahead: &'a Mutex<Ahead>,
}

impl Reader<'_> {
    async fn next_chunk(&self, known: Option<Extent>) -> Result<Option<(Chunk, Extent)>> {
        let reading = self.reading;
        let mut extent = match known {
            Some(extent) => extent,
            None => self.extent(None, self.record.observe(Some(reading.log)).await?)?,
        };
        let mut opened = None;
        loop {
            if reading.offset < extent.bytes {
                let mut data = self.read(&extent, opened.take()).await?;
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
            drop(opened);
            (extent, opened) = self.wait_for_more(&extent).await?;
        }
    }

    /// Also gives a quick way to read what is new: the answer may hold it, or the log may have been opened
    /// before the answer came, which then shows whose it is.
    async fn wait_for_more(&self, known: &Extent) -> Result<(Extent, Option<ReadRange>)> {
        let (record, log) = (&self.record, self.reading.log);
        if known.due > Instant::now() + BURST {
            sleep_until(known.due - BURST).await;
        }
        let due = known.due.max(Instant::now()) + PACE;
        let permit = record
            .connection
            .agent()
            .and(self.runs.open_logs.try_acquire().ok());
        let mut open = pin!(maybe_done(async {
            permit.as_ref()?;
            record
                .connection
                .files()
                .open_range(&self.path())
                .await
                .ok()?
        }));
        let mut change =
            pin!(record.next_change(&self.runs.events, &known.stamp, Some((log, known.bytes))));
        let mut seen = tokio::select! {
            biased;
            () = &mut open => change.await?,
            seen = &mut change => seen?,
        };
        let growth = seen
            .growth
            .take()
            .filter(|_| self.reading.offset == known.bytes);
        let extent = self.extent(Some(known), seen)?;
        let read = match growth.filter(|data| data.len() as u64 == extent.bytes - known.bytes) {
            Some(data) => Some::<ReadRange>(Box::new(move |_, _| ok(data.clone()).boxed())),
            None => open.take_output().flatten(),
        };
        Ok((Extent { due, ..extent }, read))
    }

    fn extent(&self, known: Option<&Extent>, seen: Observation) -> Result<Extent> {
        let follow = self.reading.follow;
        if let Some(known) = known {
            self.check_same_run(&known.stamp, &seen.stamp)?;
        }
        let run = self.record.run.with_command_id(&seen.stamp.pid);
        let is_news = known.is_none_or(|known| seen.log != LogFile::Bytes(known.bytes));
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
        let bytes = match seen.log {
            LogFile::Bytes(bytes) => bytes,
            LogFile::Irregular => return Err(self.unreadable("it is not a regular file")),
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
            stamp: seen.stamp,
            due: Instant::now(),
        })
    }

    /// The next chunk, which is within the extent. A reader may have paused for any time, so each
    /// opening of the log is followed by a look at whose record this now is.
    async fn read(&self, extent: &Extent, opened: Option<ReadRange>) -> Result<Vec<u8>> {
        let offset = self.reading.offset;
        let has_files = self.record.connection.agent().is_some();
        let len = (extent.bytes - offset).min(if has_files { CHUNK_BYTES } else { DUMP_BYTES });
        let early = self.ahead.lock().reads.pop_front();
        if has_files {
            self.read_ahead(
                early.as_ref().map_or(offset + len, |early| early.end),
                extent,
            );
        }
        // One that failed is made again here, which gives the error its retries.
        if let Some(ReadAhead { start, end, data }) = early {
            match data.await {
                Ok(Ok(mut data))
                    if (start..end).contains(&offset) && data.len() as u64 == end - start =>
                {
                    data.drain(..usize::try_from(offset - start).unwrap_or_default());
                    return Ok(data);
                }
                _ => *self.ahead.lock() = Ahead::default(),
            }
        }
        let data = match opened {
            Some(read) => read(offset, len)
                .await
                .map_err(|error| self.failed(error))?,
            None if has_files => {
                let (files, path) = (self.record.connection.files(), self.path());
                self.of_same_run(&extent.stamp, files.read_range(&path, offset, len))
                    .await?
            }
            None => self.read_dump(offset, len, &extent.stamp).await?,
        };
        if data.len() as u64 != len {
            return Err(self.shrank());
        }
        Ok(data)
    }

    fn read_ahead(&self, after: u64, extent: &Extent) {
        let mut ahead = self.ahead.lock();
        let mut next = ahead.reads.back().map_or(after, |last| last.end);
        let log = ahead.log.upgrade().unwrap_or_default();
        ahead.log = Arc::downgrade(&log);
        // Near the end there is little to gain, and a follower is soon asking for more.
        while ahead.reads.len() < CHUNKS_AHEAD && next + CHUNK_BYTES <= extent.bytes {
            let start = next - OVERLAP_BYTES;
            next = start + CHUNK_BYTES;
            let Record {
                connection,
                run,
                state_dir,
                dir,
                ..
            } = &self.record;
            let (runs, run, reading, stamp) = (
                self.runs.clone(),
                (*run).clone(),
                self.reading,
                extent.stamp.clone(),
            );
            let (connection, state_dir, dir) = (connection.clone(), state_dir.clone(), dir.clone());
            let log = log.clone();
            let read = async move {
                let record = Record {
                    context: &runs.context,
                    run: &run,
                    connection,
                    state_dir,
                    dir,
                };
                let reader = Reader {
                    runs: &runs,
                    record,
                    reading,
                    ahead: &Mutex::default(),
                };
                let (files, path) = (reader.record.connection.files(), reader.path());
                let open = || reader.of_same_run(&stamp, files.open_range(&path));
                log.get_or_try_init(open).await?(start, CHUNK_BYTES).await
            };
            let data = AbortOnDropHandle::new(tokio::spawn(read.boxed()));
            ahead.reads.push_back(ReadAhead {
                start,
                end: next,
                data,
            });
        }
    }

    /// Gives what `log` does, which opens the log, if the record is then still the known run's.
    async fn of_same_run<T>(
        &self,
        known: &Stamp,
        log: impl Future<Output = Result<Option<T>>>,
    ) -> Result<T> {
        let files = self.record.connection.files();
        let first_line = async |file: &str| {
            let path = format!("{}/{file}", self.record.dir);
            let start = files.read_range(&path, 0, STAMP_BYTES).await?;
            let text = lossy(start.unwrap_or_default());
            Ok(text.lines().next().unwrap_or_default().trim().to_owned())
        };
        // The agent opens files in the order asked, so the look need not wait for `log`.
        let (opened, start, boot) = try_join3(log, first_line("start"), first_line("boot"))
            .await
            .map_err(|error| self.failed(error))?;
        let pid = known.pid.clone();
        self.check_same_run(known, &Stamp { pid, start, boot })?;
        opened.ok_or_else(|| self.gone(known))
    }

    async fn read_dump(&self, offset: u64, len: u64, known: &Stamp) -> Result<Vec<u8>> {
        let argv = calls::read(&self.path(), offset, len);
        let dump = self.record.read_log(self.reading.log, argv).await;
        self.check_same_run(known, &self.record.observe(None).await?.stamp)?;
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
        self.record
            .run
            .with_command_id(&known.pid)
            .lost(lost::MISSING)
    }

    fn shrank(&self) -> Error {
        self.unreadable(
            "it became shorter while it was being read, so offsets into it no longer hold",
        )
    }

    fn unreadable(&self, detail: &str) -> Error {
        self.record
            .run
            .log_unreadable(self.path(), detail.to_owned(), None)
    }

    fn failed(&self, error: Error) -> Error {
        self.record
            .run
            .log_unreadable(self.path(), error.to_string(), Some(error))
    }

    fn path(&self) -> String {
        self.reading.log.path(&self.record.dir)
    }
}
