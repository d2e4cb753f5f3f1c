//! Moves a file's chunks compressed, through the helper, for as long as that is quicker than the network.
//! A chunk that it fails to move goes by request, which also gives the exact error.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use guest_protocol::fs::{Actor, Call, Loan};
use guest_protocol::tree::{Batch, HOST_LEVEL};
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::RemoteFile;
use super::pacer::Permit;
use crate::error::{Error, Result};
use crate::provider::blocking;
use crate::provider::helper::Helper;
use crate::provider::native::agent::file_requests::Answer;

/// A chunk in this time is about 200 Mbit/s, past which compression does not keep up.
const SLOW_CHUNK: Duration = Duration::from_millis(20);
/// How many chunks show the network's pace.
const PLAIN_SAMPLE: u32 = 3;
/// And how many that of compression, whose answers come in bursts.
const COMPRESSED_SAMPLE: u32 = 16;

/// Times one transfer, and decides how its next chunk goes.
pub(super) struct Gauge {
    helper: Arc<Helper>,
    loan: Loan,
    state: State,
    /// Since the first chunk of this state ended: when that was, and how many have ended.
    ended: Option<(Instant, u32)>,
}

enum State {
    Timing,
    Compressing(Compressor, Duration),
    Plain,
    /// The network is too quick for compression.
    Fast,
}

#[derive(Clone)]
pub(super) struct Compressor {
    helper: Arc<Helper>,
    loan: u64,
    file: Arc<RemoteFile>,
    is_useless: Arc<AtomicBool>,
}

impl Gauge {
    pub fn new(helper: Arc<Helper>, loan: Loan, is_local: bool) -> Self {
        Self {
            helper,
            loan,
            state: if is_local {
                State::Plain
            } else {
                State::Timing
            },
            ended: None,
        }
    }

    pub fn compressor(&self) -> Option<&Compressor> {
        match &self.state {
            State::Compressing(compressor, _) if !compressor.is_useless.load(Ordering::Relaxed) => {
                Some(compressor)
            }
            _ => None,
        }
    }

    /// How many chunks may be in flight. On a fast network twice as many delay other calls no longer.
    pub fn window(&self, usual: usize) -> usize {
        match self.state {
            State::Fast => 2 * usual,
            _ => usual,
        }
    }

    /// For each chunk that ends while more are still to be asked for.
    pub fn note_chunk(&mut self, file: &Arc<RemoteFile>) {
        let Some((since, count)) = &mut self.ended else {
            return self.ended = Some((Instant::now(), 0));
        };
        *count += 1;
        let (pace, count) = (since.elapsed() / *count, *count);
        self.state = match self.state {
            State::Timing if count < PLAIN_SAMPLE => return,
            State::Timing if pace >= SLOW_CHUNK => {
                let compressor = Compressor {
                    helper: self.helper.clone(),
                    loan: self.loan.id,
                    file: file.clone(),
                    is_useless: Arc::default(),
                };
                State::Compressing(compressor, pace)
            }
            State::Timing | State::Fast => State::Fast,
            State::Compressing(_, plain_pace) if count < COMPRESSED_SAMPLE || pace < plain_pace => {
                return;
            }
            _ => State::Plain,
        };
        self.ended = None;
    }
}

impl Compressor {
    pub fn write(&self, start: u64, data: Vec<u8>, permit: Permit) -> Answer<()> {
        let (this, loan, data) = (self.clone(), self.loan, Bytes::from(data));
        started(async move {
            let plain = data.clone();
            let chunk = blocking(move || Ok(Batch::of(&plain, Some(HOST_LEVEL)))).await?;
            let is_compressed = chunk.is_compressed();
            if is_compressed && (this.ask(Call::WriteLent { loan, start, chunk })).await == Some(())
            {
                return Ok(());
            }
            this.file.write(start, data.into(), permit).await
        })
    }

    pub fn read(&self, start: u64, len: usize, permit: Permit) -> Answer<Vec<u8>> {
        let (this, loan) = (self.clone(), self.loan);
        started(async move {
            let bytes = len.try_into().unwrap_or(u32::MAX);
            let chunk: Option<Batch> = this.ask(Call::ReadLent { loan, start, bytes }).await;
            let does_pay = chunk.as_ref().is_some_and(Batch::is_compressed);
            this.is_useless.fetch_or(!does_pay, Ordering::Relaxed);
            match blocking(move || Ok(chunk.and_then(|chunk| chunk.open::<Bytes>()))).await? {
                Some(data) if data.len() == len => Ok(data.into()),
                _ => this.file.read(start, len, permit).await,
            }
        })
    }

    async fn ask<T: DeserializeOwned>(&self, call: Call) -> Option<T> {
        let answer = self.helper.file_call(&Actor::Transfer, "", call).await.ok();
        self.is_useless
            .fetch_or(answer.is_none(), Ordering::Relaxed);
        answer
    }
}

/// Like a request's, the answer is on its way before anyone waits for it.
fn started<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Answer<T> {
    let task = AbortOnDropHandle::new(tokio::spawn(work));
    task.map(|ended| ended.unwrap_or(Err(Error::Aborted)))
        .boxed()
}
