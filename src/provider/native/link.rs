//! One connection to a guest agent, shared by any number of requests.
//!
//! The protocol has no flow control, and a slow client stalls every other. So the link always
//! reads, and hands each frame to a handler that must not wait.
//!
//! The crate's client is not used, since it numbers requests from the start of its id range. A
//! relay gives a closed connection's range to the next one, which would then take the output and
//! exit code of a command that outlived that connection for those of its own.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::SinkExt;
use microsandbox::protocol::codec;
use microsandbox::protocol::fs::{FsOp, FsRequest};
use microsandbox::protocol::message::{Message, MessageType, PROTOCOL_VERSION};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::wire::{Incoming, Wire};
use crate::error::{Error, Result, SdkClass};

/// Short, since a sandbox takes only 128 connections, from all processes together.
const IDLE_AFTER: Duration = Duration::from_secs(15);
const PROBE_AFTER: Duration = Duration::from_secs(10);
const DEAD_AFTER: Duration = Duration::from_secs(45);
const WATCH_EVERY: Duration = Duration::from_secs(1);
/// The agent takes frames of 4 MiB, but one near that size overflows its buffer and ends the sandbox.
const MAX_FRAME_BYTES: usize = 3 << 20;
/// More than a frame adds to its payload.
const FRAME_OVERHEAD_BYTES: usize = 64;
/// Small frames that are ready together go out in one write.
const COALESCE_BYTES: usize = 64 * 1024;

/// Returns whether its request is over.
type Handler = Arc<Mutex<dyn FnMut(Message) -> bool + Send>>;

pub struct Link {
    name: String,
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    state: Mutex<State>,
    closed: CancellationToken,
}

struct State {
    handlers: HashMap<u32, Handler>,
    ids: Range<u32>,
    last_id: u32,
    /// Since when a reply has been owed, with nothing heard.
    silent_since: Instant,
    /// Whether nothing has been heard since the last request, even one that was given up on.
    is_unanswered: bool,
    last_used: Instant,
    holds: usize,
    closed_because: Option<String>,
    was_silent: bool,
}

/// Keeps a link open and its sandbox awake between the requests of one call.
pub struct Hold(Arc<Link>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.state.lock().holds -= 1;
    }
}

/// Frames for one request, sent together.
pub struct Frames {
    id: u32,
    bytes: Vec<u8>,
}

impl Frames {
    pub fn new(id: u32) -> Self {
        Self {
            id,
            bytes: Vec::new(),
        }
    }

    /// A frame that is too large is refused as `request`, which its caller can [`Error::blame`] better.
    pub fn add(mut self, kind: MessageType, payload: &impl Serialize) -> Result<Self> {
        let message = Message::with_payload(kind, self.id, payload).map_err(protocol_error)?;
        let bytes = message.p.len() + FRAME_OVERHEAD_BYTES;
        if bytes > MAX_FRAME_BYTES {
            return Err(Error::TooLarge {
                field: "request".to_owned(),
                bytes,
                limit_bytes: MAX_FRAME_BYTES,
            });
        }
        codec::encode_to_buf(&message, &mut self.bytes).map_err(protocol_error)?;
        Ok(self)
    }
}

/// The answer to a request that has been sent.
pub struct Reply<T> {
    pub id: u32,
    link: Arc<Link>,
    outcome: oneshot::Receiver<Result<T>>,
}

impl<T> Reply<T> {
    pub async fn wait(&mut self) -> Result<T> {
        (&mut self.outcome)
            .await
            .unwrap_or_else(|_| Err(self.link.lost()))
    }
}

impl Link {
    /// Reads the relay's greeting. An error of kind `InvalidData` means that it made no sense.
    pub async fn establish(name: &str, mut wire: Wire) -> io::Result<Arc<Self>> {
        let ids = read_greeting(&mut wire.incoming).await?;
        let (outgoing, queued) = mpsc::unbounded_channel();
        let now = Instant::now();
        let link = Arc::new(Self {
            name: name.to_owned(),
            outgoing,
            state: Mutex::new(State {
                handlers: HashMap::new(),
                last_id: fastrand::u32(ids.clone()),
                ids,
                silent_since: now,
                is_unanswered: false,
                last_used: now,
                holds: 0,
                closed_because: None,
                was_silent: false,
            }),
            closed: CancellationToken::new(),
        });
        tokio::spawn(drive(
            Arc::downgrade(&link),
            link.closed.clone(),
            wire,
            queued,
        ));
        Ok(link)
    }

    /// `keep` restarts the idle clock.
    pub fn is_open(&self, keep: bool) -> bool {
        let mut state = self.state.lock();
        if keep {
            state.last_used = Instant::now();
        }
        state.closed_because.is_none()
    }

    /// Sends a request now, so requests reach the agent in the order of these calls. `on_message`
    /// sees each frame of the answer until it returns the outcome, even if the reply is dropped.
    pub fn request<T: Send + 'static>(
        self: &Arc<Self>,
        frames: impl FnOnce(Frames) -> Result<Frames>,
        mut on_message: impl FnMut(Message) -> Result<Option<T>> + Send + 'static,
    ) -> Result<Reply<T>> {
        let id = self.state.lock().next_id().ok_or_else(|| {
            SdkClass::PROTOCOL.error("protocol error: the connection has no request id left")
        })?;
        let frames = frames(Frames::new(id))?;

        let (settle, outcome) = oneshot::channel();
        let mut settle = Some(settle);
        let handler = move |message| {
            let Some(outcome) = on_message(message).transpose() else {
                return false;
            };
            let _ = settle.take().map(|settle| settle.send(outcome));
            true
        };
        {
            let mut state = self.state.lock();
            if state.closed_because.is_none() {
                if state.handlers.is_empty() && !state.is_unanswered {
                    state.silent_since = Instant::now();
                }
                state.is_unanswered = true;
                state.handlers.insert(id, Arc::new(Mutex::new(handler)));
            }
        }
        self.send(frames);
        Ok(Reply {
            id,
            link: self.clone(),
            outcome,
        })
    }

    pub fn send(&self, frames: Frames) {
        // If the link has closed, the request's reply says so.
        let _ = self.outgoing.send(frames.bytes);
    }

    /// Ignores the rest of a request's answer.
    pub fn forget(&self, id: u32) {
        let mut state = self.state.lock();
        state.last_used = Instant::now();
        let handler = state.handlers.remove(&id);
        // What a handler holds may use the link as it drops.
        drop(state);
        drop(handler);
    }

    pub fn hold(self: &Arc<Self>) -> Hold {
        self.state.lock().holds += 1;
        Hold(self.clone())
    }

    /// Fails every request. The relay then kills this link's commands and closes its files.
    pub fn close(&self, reason: impl Into<String>) {
        let mut state = self.state.lock();
        state.closed_because.get_or_insert_with(|| reason.into());
        let handlers = std::mem::take(&mut state.handlers);
        drop(state);
        self.closed.cancel();
        drop(handlers);
    }

    /// Closes a link whose agent has stopped answering.
    pub fn give_up(&self, reason: String) {
        self.state.lock().was_silent = true;
        self.close(reason);
    }

    pub fn lost(&self) -> Error {
        let state = self.state.lock();
        let name = self.name.clone();
        let detail = state.closed_because.clone().unwrap_or_default();
        if state.was_silent {
            return Error::LinkSilent { name, detail };
        }
        Error::LinkLost { name, detail }
    }

    fn deliver(&self, incoming: &mut Incoming) -> io::Result<()> {
        {
            let mut state = self.state.lock();
            state.silent_since = Instant::now();
            state.is_unanswered = false;
        }
        while let Some(frame) = incoming.take_frame()? {
            let Some(handler) = self.state.lock().handlers.get(&frame.id).cloned() else {
                continue;
            };
            let message = codec::decode_message_frame(&frame.bytes)
                .map_err(|_| io::Error::other("the agent sent a frame that cannot be decoded"))?;
            if (handler.lock())(message) {
                self.forget(frame.id);
            }
        }
        Ok(())
    }

    /// Probes only while a reply is owed or the link is held, so an idle link never keeps its sandbox awake.
    fn watch(self: &Arc<Self>, probed_silence: &mut Option<Instant>) {
        let mut state = self.state.lock();
        if state.handlers.is_empty() && state.holds > 0 {
            drop(state);
            return self.probe();
        }
        if state.handlers.is_empty() {
            // Calls that each give up early would otherwise keep a dead link in use for ever.
            let is_suspect = state.is_unanswered && state.silent_since.elapsed() >= PROBE_AFTER;
            if is_suspect || state.last_used.elapsed() >= IDLE_AFTER {
                // Marked under the lock, so that `is_open` cannot hand out a link about to close.
                let reason = if is_suspect { "silent" } else { "idle" };
                state.closed_because = Some(format!("it was {reason}"));
                self.closed.cancel();
            }
            return;
        }
        let silent_since = state.silent_since;
        drop(state);
        if silent_since.elapsed() >= DEAD_AFTER && *probed_silence == Some(silent_since) {
            self.give_up(format!("the agent was silent for {DEAD_AFTER:?}"));
        } else if silent_since.elapsed() >= PROBE_AFTER && *probed_silence != Some(silent_since) {
            *probed_silence = Some(silent_since);
            self.probe();
        }
    }

    /// Not a ping, which the cloud's relay need not pass on.
    fn probe(self: &Arc<Self>) {
        let op = FsOp::Stat {
            path: "/".to_owned(),
            follow_symlink: false,
        };
        let probe = |frames: Frames| frames.add(MessageType::FsRequest, &FsRequest { op });
        let _ = self.request(probe, |_| Ok(Some(())));
    }
}

impl State {
    fn next_id(&mut self) -> Option<u32> {
        for _ in 0..=self.handlers.len() {
            let next = self.last_id + 1;
            self.last_id = if next < self.ids.end {
                next
            } else {
                self.ids.start
            };
            if !self.handlers.contains_key(&self.last_id) {
                return Some(self.last_id);
            }
        }
        None
    }
}

async fn read_greeting(incoming: &mut Incoming) -> io::Result<Range<u32>> {
    let nonsense = |problem: &str| io::Error::new(io::ErrorKind::InvalidData, problem.to_owned());
    let ids = incoming.read_u32().await?.max(1)..incoming.read_u32().await?;
    if ids.is_empty() {
        return Err(nonsense("the relay offered no request ids"));
    }
    let ready = loop {
        match incoming
            .take_frame()
            .map_err(|error| nonsense(&error.to_string()))?
        {
            Some(frame) => break codec::decode_message_frame(&frame.bytes),
            None => incoming.fill().await?,
        }
    };
    match ready {
        Ok(ready) if ready.t == MessageType::Ready => {
            let version = ready.v.min(PROTOCOL_VERSION);
            let is_usable = MessageType::FsRequest.is_available_at(version);
            is_usable
                .then_some(ids)
                .ok_or_else(|| nonsense("the agent is too old; restart the sandbox"))
        }
        _ => Err(nonsense("the relay did not open with core.ready")),
    }
}

/// Runs until the link is closed or dropped. It holds the link weakly, so as not to keep it.
async fn drive(
    link: Weak<Link>,
    closed: CancellationToken,
    wire: Wire,
    mut queued: mpsc::UnboundedReceiver<Vec<u8>>,
) {
    let Wire {
        mut incoming,
        mut outgoing,
    } = wire;
    let read = async {
        loop {
            incoming.fill().await?;
            if let Some(link) = link.upgrade() {
                link.deliver(&mut incoming)?;
            }
        }
    };
    let write = async {
        while let Some(mut bytes) = queued.recv().await {
            while bytes.len() < COALESCE_BYTES
                && let Ok(more) = queued.try_recv()
            {
                bytes.extend(more);
            }
            outgoing.send(bytes.into()).await?;
        }
        Ok(())
    };
    let watch = async {
        let mut probed_silence = None;
        loop {
            let asleep_since = Instant::now();
            tokio::time::sleep(WATCH_EVERY).await;
            match link.upgrade() {
                // This process was paused, so the silence may be its own.
                Some(link) if asleep_since.elapsed() >= 3 * WATCH_EVERY => {
                    link.state.lock().silent_since = Instant::now();
                }
                Some(link) => link.watch(&mut probed_silence),
                None => break,
            }
        }
    };
    let ended: io::Result<()> = tokio::select! {
        ended = read => ended,
        ended = write => ended,
        () = watch => Ok(()),
        () = closed.cancelled() => Ok(()),
    };
    if let (Err(error), Some(link)) = (ended, link.upgrade()) {
        link.close(error.to_string());
    }
}

pub fn payload<T: DeserializeOwned>(message: &Message) -> Result<T> {
    message.payload().map_err(|_| unexpected(message))
}

pub fn unexpected(message: &Message) -> Error {
    let kind = message.t.as_str();
    protocol_error(format!(
        "the agent answered with an unexpected or malformed {kind}"
    ))
}

pub fn protocol_error(detail: impl std::fmt::Display) -> Error {
    SdkClass::PROTOCOL.error(format!("protocol error: {detail}"))
}

#[cfg(test)]
mod tests;
