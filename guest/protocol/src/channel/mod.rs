//! Many streams over one pair of byte pipes. Each direction of a stream sends only what its receiver
//! has given credit for, so either end can always read all that arrives.
//!
//! Ready-made multiplexers such as yamux give each stream its credit too. They do not limit what all
//! streams have on the network together, which is what keeps a small call quick beside a transfer.

mod frame;
mod state;
mod stream;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use serde::{Deserialize, Serialize};

pub use self::state::{MAX_WINDOW_BYTES, WINDOW_BYTES};
pub use self::stream::{Receiver, Sender, Stream};

use self::state::State;
use crate::Errno;

/// Says what the peer sent that it must not. The channel is of no use afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Violation(pub &'static str);

/// Why a stream cannot be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    /// The peer gave it up.
    Peer(Errno),
    /// The channel was closed.
    Closed,
    /// A message was too large, cut short, or not of the type that was due.
    Malformed,
    Revoked(Revocation),
}

/// Why the guest takes no more part in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Revocation {
    LeaseLost,
    TimeUp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Guest,
}

#[derive(Clone)]
pub struct Channel(Arc<Mutex<State>>);

impl Channel {
    pub fn new(side: Side) -> Self {
        Self(Arc::new(Mutex::new(State::new(side))))
    }

    /// Opens the streams of a call. What `prepare` sends on them leaves together with the opening.
    pub fn open<const COUNT: usize, T>(&self, prepare: impl FnOnce([Stream; COUNT]) -> T) -> T {
        self.together(|| {
            let count = COUNT.try_into().expect("a call has few streams");
            let mut ids = self.state().open(count);
            prepare([(); COUNT].map(|()| Stream::new(self, ids.next().unwrap_or_default())))
        })
    }

    /// Holds the output back during `work`, since each piece of it costs the guest's agent a frame.
    fn together<T>(&self, work: impl FnOnce() -> T) -> T {
        self.state().corks += 1;
        let result = work();
        let mut state = self.state();
        state.corks -= 1;
        state.wake_writer();
        result
    }

    /// Takes bytes from the peer, and gives the streams of each call that they open.
    pub fn receive(&self, bytes: &[u8]) -> Result<Vec<Vec<Stream>>, Violation> {
        let calls = self.state().receive(bytes)?;
        let streams = |ids: std::ops::Range<u64>| ids.map(|id| Stream::new(self, id)).collect();
        Ok(calls.into_iter().map(streams).collect())
    }

    /// Waits for bytes to send to the peer. `None` once the channel is closed.
    ///
    /// # Cancel safety
    /// Dropping this loses nothing.
    pub async fn output(&self) -> Option<Vec<u8>> {
        poll_fn(|context| {
            let mut state = self.state();
            if state.is_closed {
                return Poll::Ready(None);
            }
            let output = state.take_output();
            if output.is_empty() {
                state.writer = Some(context.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(Some(output))
        })
        .await
    }

    /// Breaks these streams at both ends. What they have brought and is still unread is thrown away.
    pub fn revoke(&self, streams: &[u64], why: Revocation) {
        let mut state = self.state();
        for stream in streams {
            state.revoke(*stream, why);
        }
    }

    /// Makes the peer send something.
    pub fn ping(&self) {
        self.state().send(&frame::Frame::Ping);
    }

    pub fn has_streams(&self) -> bool {
        self.state().has_streams()
    }

    /// Breaks every stream. What has arrived can still be read.
    pub fn close(&self) {
        self.state().close();
    }

    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
