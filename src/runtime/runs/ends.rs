//! Takes what a caller needs from a run that has ended: both ends of its log, and a path to the rest.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use guest_protocol::record::{self, Answer, Call};
use guest_protocol::run::{Action, Gap, Log, LogFile, MAX_READ_BYTES};

use super::{RunRef, Runs};
use crate::error::Result;
use crate::provider::helper::records::record_error;
use crate::provider::helper::unfitting;
use crate::provider::{AnySupervisor, Connection};
use crate::runtime::connections::Retry;
use crate::text::{drop_orphaned_start, drop_unfinished_end};

#[derive(Default)]
pub struct LogEnds {
    /// It is the whole log, if nothing is omitted.
    pub head: Vec<u8>,
    pub omitted_bytes: u64,
    pub tail: Vec<u8>,
    /// What the log itself lacks of the output.
    pub gap: Option<Gap>,
}

impl Runs {
    /// Neither end splits a character.
    pub async fn ends_of_log(&self, run: &RunRef, max_bytes: usize) -> Result<LogEnds> {
        let max_bytes = max_bytes as u64;
        let read = async |guest: AnySupervisor| {
            let seen = guest.observe(run, Some(Log::Out)).await?;
            let LogFile::Bytes(size) = seen.log else {
                return Ok(LogEnds::default());
            };
            let (head_bytes, tail_bytes) = match size > max_bytes {
                true => (max_bytes / 2, max_bytes.div_ceil(2)),
                false => (size, 0),
            };
            let (mut head, mut tail) = tokio::try_join!(
                read_range(&guest, run, 0, head_bytes),
                read_range(&guest, run, size - tail_bytes, size)
            )?;
            let mut omitted_bytes = 0;
            if size > max_bytes {
                drop_unfinished_end(&mut head);
                drop_orphaned_start(&mut tail);
                omitted_bytes = size.saturating_sub((head.len() + tail.len()) as u64);
            }
            Ok(LogEnds {
                head,
                omitted_bytes,
                tail,
                gap: seen.gap,
            })
        };
        self.ask(run, Retry::Persistently, read).await
    }

    /// Gives a path at which the run's user can read its log.
    pub async fn keep_log(&self, run: &RunRef, removes_record: bool) -> Result<String> {
        let call = Call {
            state_dir: self.context.settings.run_state_dir.clone(),
            action: record::Action::Run(run.name(), Action::KeepLog { removes_record }),
        };
        let keep =
            async |connection: Arc<dyn Connection>| connection.about_records(call.clone()).await;
        match self
            .connections
            .retrying(&run.sandbox, Retry::Persistently, keep)
            .await?
        {
            Ok(Answer::Path(path)) => Ok(path),
            Ok(_) => Err(unfitting()),
            Err(failure) => Err(record_error(
                "The command's output could not be kept",
                &failure,
            )),
        }
    }

    /// For a session id that is never used again, so that the request can be repeated. The caller has
    /// its result by now, and must not lose that to a failure here.
    pub async fn discard(&self, run: &RunRef) {
        let _ = self
            .ask(run, Retry::Briefly, async |guest| guest.remove(run).await)
            .await;
    }
}

async fn read_range(guest: &AnySupervisor, run: &RunRef, start: u64, end: u64) -> Result<Vec<u8>> {
    let read = |index: u64| {
        let start = start + index * MAX_READ_BYTES;
        guest.read(run, Log::Out, start, MAX_READ_BYTES.min(end - start))
    };
    let pieces = stream::iter(0..(end - start).div_ceil(MAX_READ_BYTES)).map(read);
    let pieces = pieces.buffered(guest.reads_ahead() + 1);
    pieces
        .map_ok(|(_, piece)| Vec::from(piece))
        .try_concat()
        .await
}
