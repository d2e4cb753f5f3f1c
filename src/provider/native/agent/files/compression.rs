//! Moves a file's chunks through the guest's `gzip`, for as long as that is quicker than the network.
//! A chunk that it fails to move goes by request, which also gives the exact error.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures::FutureExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::pacer::Permit;
use super::{CHUNK_BYTES, RemoteFile};
use crate::error::{Error, Result};
use crate::guest::folder;
use crate::provider::native::agent::exec::Commands;
use crate::provider::native::agent::file_requests::{Answer, stat};
use crate::provider::{ExecRequest, blocking};
use crate::text::lossy;

/// A chunk in this time is about 200 Mbit/s, past which `gzip` does not keep up.
const SLOW_CHUNK: Duration = Duration::from_millis(20);
/// The quickest for source text at 100 Mbit/s: level 1 sends more, and higher ones pack for longer.
const LEVEL: u32 = 2;
/// How many chunks show the network's pace.
const PLAIN_SAMPLE: u32 = 3;
/// And how many that of `gzip`, whose answers come in bursts.
const COMPRESSED_SAMPLE: u32 = 16;

/// Times one transfer, and decides how its next chunk goes.
pub(super) struct Gauge {
    commands: Commands,
    state: State,
    /// Since the first chunk of this state ended: when that was, and how many have ended.
    ended: Option<(Instant, u32)>,
}

enum State {
    Timing,
    Compressing(Compressor, Duration),
    Plain,
    /// The network is too quick for `gzip`.
    Fast,
}

#[derive(Clone)]
pub(super) struct Compressor {
    commands: Commands,
    file: Arc<RemoteFile>,
    descriptor: String,
    is_useless: Arc<AtomicBool>,
}

impl Gauge {
    pub fn new(commands: &Commands, is_local: bool) -> Self {
        Self {
            commands: commands.clone(),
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
    pub async fn note_chunk(&mut self, file: &Arc<RemoteFile>) {
        let Some((since, count)) = &mut self.ended else {
            return self.ended = Some((Instant::now(), 0));
        };
        *count += 1;
        let (pace, count) = (since.elapsed() / *count, *count);
        self.state = match self.state {
            State::Timing if count < PLAIN_SAMPLE => return,
            State::Timing if pace >= SLOW_CHUNK => {
                let compressor = Compressor::of(&self.commands, file).await;
                compressor.map_or(State::Plain, |compressor| {
                    State::Compressing(compressor, pace)
                })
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
    /// `None` if the guest cannot, or the path is no longer this file's.
    async fn of(commands: &Commands, file: &Arc<RemoteFile>) -> Option<Self> {
        let path = &file.real_path;
        let find = commands.run(ExecRequest::as_root(folder::find_open_file(path)));
        let (found, ours, at_path) =
            tokio::try_join!(find, file.stat(), stat(&file.client, path)).ok()?;
        let descriptor = lossy(found.stdout).strip_suffix('\n')?.to_owned();
        let is_ours =
            at_path.is_some_and(|other| (other.size, other.mtime) == (ours.size, ours.mtime));
        (is_ours && !descriptor.contains(['\n', '\0'])).then(|| Self {
            commands: commands.clone(),
            file: file.clone(),
            descriptor,
            is_useless: Arc::default(),
        })
    }

    /// `offset` is that of a chunk, as for `read`.
    pub fn write(&self, offset: u64, data: Vec<u8>, permit: Permit) -> Answer<()> {
        let this = self.clone();
        started(async move {
            let (data, packed) = blocking(move || {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::new(LEVEL));
                let packed = encoder
                    .write_all(&data)
                    .and_then(|()| encoder.finish())
                    .ok();
                Ok((data, packed))
            })
            .await?;
            let Some(packed) = packed.filter(|packed| pays(packed, data.len())) else {
                return this.file.write(offset, data, permit).await;
            };
            match this.run(offset, Some(packed)).await {
                Some(_) => Ok(()),
                None => this.file.write(offset, data, permit).await,
            }
        })
    }

    pub fn read(&self, offset: u64, len: usize, permit: Permit) -> Answer<Vec<u8>> {
        let this = self.clone();
        started(async move {
            let packed = this.run(offset, None).await.unwrap_or_default();
            let does_pay = pays(&packed, len);
            let unpacked = blocking(move || {
                let mut data = Vec::with_capacity(len);
                let read =
                    (GzDecoder::new(&packed[..]).take(len as u64 + 1)).read_to_end(&mut data);
                Ok(read.is_ok_and(|read| read == len).then_some(data))
            });
            let data = unpacked.await?;
            this.is_useless
                .fetch_or(!does_pay || data.is_none(), Ordering::Relaxed);
            match data {
                Some(data) => Ok(data),
                None => this.file.read(offset, len, permit).await,
            }
        })
    }

    async fn run(&self, offset: u64, stdin: Option<Vec<u8>>) -> Option<Vec<u8>> {
        let (path, index) = (&self.file.real_path, offset / CHUNK_BYTES as u64);
        let args = folder::chunk(path, &self.descriptor, stdin.is_some(), CHUNK_BYTES, index);
        let request = ExecRequest {
            stdin: stdin.map(Into::into),
            is_binary: true,
            is_urgent: true,
            ..ExecRequest::as_root(args)
        };
        let output = self
            .commands
            .run(request)
            .await
            .ok()
            .filter(|output| output.code == Some(0));
        self.is_useless
            .fetch_or(output.is_none(), Ordering::Relaxed);
        output.map(|output| output.stdout)
    }
}

fn pays(packed: &[u8], plain_bytes: usize) -> bool {
    packed.len() < plain_bytes / 4 * 3
}

/// Like a request's, the answer is on its way before anyone waits for it.
fn started<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Answer<T> {
    let task = AbortOnDropHandle::new(tokio::spawn(work));
    task.map(|ended| ended.unwrap_or(Err(Error::Aborted)))
        .boxed()
}
