//! The two halves of a stream. A stream carries bytes, and a message is bytes after their length.

use std::future::poll_fn;
use std::task::Poll;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::state::{State, WINDOW_BYTES};
use super::{Broken, Channel};
use crate::Errno;

const EPIPE: Errno = 32;
const ECANCELED: Errno = 125;
const LENGTH_BYTES: usize = 4;

pub struct Stream {
    pub sender: Sender,
    pub receiver: Receiver,
}

impl Stream {
    pub fn id(&self) -> u64 {
        self.sender.0.id
    }

    pub(super) fn new(channel: &Channel, id: u64) -> Self {
        let half = || Half {
            channel: channel.clone(),
            id,
        };
        Self {
            sender: Sender(half()),
            receiver: Receiver {
                half: half(),
                message: Vec::new(),
                error: EPIPE,
            },
        }
    }
}

struct Half {
    channel: Channel,
    id: u64,
}

impl Half {
    /// Waits until `look` has an answer, or the stream is revoked, or the channel is closed.
    async fn until<T>(
        &self,
        mut look: impl FnMut(&mut State) -> Option<Result<T, Broken>>,
    ) -> Result<T, Broken> {
        poll_fn(|context| {
            let mut state = self.channel.state();
            match (look(&mut state), state.entry(self.id).revoked) {
                (Some(answer), _) => Poll::Ready(answer),
                (None, Some(why)) => Poll::Ready(Err(Broken::Revoked(why))),
                (None, None) if state.is_closed => Poll::Ready(Err(Broken::Closed)),
                (None, None) => {
                    state.entry(self.id).wake_later(context.waker());
                    Poll::Pending
                }
            }
        })
        .await
    }
}

/// Dropping it before its end throws away what has not left, and tells the peer of an error.
pub struct Sender(Half);

impl Sender {
    /// Queues bytes at once. Wait for [`room`](Self::room) first, unless they are few.
    pub fn push(&self, bytes: &[u8]) {
        let mut state = self.0.channel.state();
        let outgoing = &mut state.entry(self.0.id).outgoing;
        if outgoing.end.is_none() && !outgoing.is_over {
            outgoing.queue.extend_from_slice(bytes);
            state.schedule(self.0.id);
        }
    }

    /// Queues a message at once.
    pub fn send(&self, message: &impl Serialize) {
        let mut bytes = vec![0; LENGTH_BYTES];
        postcard::to_io(message, &mut bytes).expect("a Vec takes any message");
        let length = u32::try_from(bytes.len() - LENGTH_BYTES).unwrap_or(u32::MAX);
        bytes[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
        self.push(&bytes);
    }

    /// Waits until little is queued.
    pub async fn room(&self) -> Result<(), Broken> {
        let look = |state: &mut State| {
            let is_closed = state.is_closed || state.entry(self.0.id).revoked.is_some();
            let outgoing = &state.entry(self.0.id).outgoing;
            match outgoing.stopped {
                Some(error) => Some(Err(Broken::Peer(error))),
                None => (outgoing.queue.len() < WINDOW_BYTES && !is_closed).then_some(Ok(())),
            }
        };
        self.0.until(look).await
    }

    /// Ends once the last of the bytes are queued.
    pub async fn write(&self, bytes: &[u8]) -> Result<(), Broken> {
        for piece in bytes.chunks(WINDOW_BYTES) {
            self.room().await?;
            self.push(piece);
        }
        Ok(())
    }

    /// Waits until the peer takes no more, or the channel is closed.
    pub async fn stopped(&self) -> Broken {
        let look = |state: &mut State| state.entry(self.0.id).outgoing.stopped.map(Ok);
        (self.0.until(look).await).map_or_else(|broken| broken, Broken::Peer)
    }

    /// The peer hears of the end after what is queued.
    pub fn end(&self) {
        self.end_with(None);
    }

    /// The peer hears of the error after what is queued.
    pub fn fail(&self, error: Errno) {
        self.end_with(Some(error));
    }

    /// The end leaves together with what `last_words` sends.
    pub fn end_after(&self, last_words: impl FnOnce(&Self)) {
        self.0.channel.together(|| {
            last_words(self);
            self.end();
        });
    }

    fn end_with(&self, error: Option<Errno>) {
        let mut state = self.0.channel.state();
        state.entry(self.0.id).outgoing.end.get_or_insert(error);
        state.schedule(self.0.id);
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let mut state = self.0.channel.state();
        let outgoing = &mut state.entry(self.0.id).outgoing;
        if outgoing.end.is_none() {
            outgoing.queue.clear();
            outgoing.end = Some(Some(ECANCELED));
        }
        outgoing.is_dropped = true;
        state.schedule(self.0.id);
    }
}

/// Dropping it before the end stops the peer's sender.
pub struct Receiver {
    half: Half,
    /// The start of a message, with its length.
    message: Vec<u8>,
    error: Errno,
}

impl Receiver {
    /// Some bytes, or `None` at the end. What has arrived comes before a failure.
    ///
    /// # Cancel safety
    /// Dropping this loses nothing.
    pub async fn read(&self, max_bytes: usize) -> Result<Option<Bytes>, Broken> {
        let id = self.half.id;
        let look = |state: &mut State| {
            let incoming = &state.entry(id).incoming;
            match incoming.end {
                _ if !incoming.queue.is_empty() => Some(Ok(Some(state.read(id, max_bytes)))),
                Some(Some(error)) => Some(Err(Broken::Peer(error))),
                Some(None) => Some(Ok(None)),
                None => None,
            }
        };
        self.half.until(look).await
    }

    /// The next message, or `None` at the end.
    ///
    /// # Cancel safety
    /// Dropping this loses nothing.
    pub async fn receive<T: DeserializeOwned>(
        &mut self,
        max_bytes: usize,
    ) -> Result<Option<T>, Broken> {
        loop {
            let length = self.message.first_chunk().copied();
            let length = length.map(|length| u32::from_le_bytes(length) as usize);
            if length.is_some_and(|length| length > max_bytes) {
                return Err(Broken::Malformed);
            }
            let missing = LENGTH_BYTES + length.unwrap_or(0) - self.message.len();
            if missing == 0 {
                let message = std::mem::take(&mut self.message);
                return match postcard::take_from_bytes(&message[LENGTH_BYTES..]) {
                    Ok((message, [])) => Ok(Some(message)),
                    _ => Err(Broken::Malformed),
                };
            }
            match self.read(missing).await? {
                Some(bytes) => self.message.extend_from_slice(&bytes),
                None if self.message.is_empty() => return Ok(None),
                None => return Err(Broken::Malformed),
            }
        }
    }

    /// Stops the peer's sender with this error, where a drop gives it `EPIPE`.
    pub fn stop(mut self, error: Errno) {
        self.error = error;
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.half.channel.state().stop(self.half.id, self.error);
    }
}
