//! A client of a guest's agent: one socket, shared by any number of requests.
//!
//! The protocol has no flow control, and a slow client stalls every other. So this one always
//! reads, and hands each frame to a handler that must not wait.
//!
//! The crate's client is not used, since it numbers requests from the start of its id range. A
//! relay gives a closed connection's range to the next one, which would then take the output and
//! exit code of a command that outlived that connection for those of its own.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use futures::SinkExt;
use microsandbox::protocol::codec;
use microsandbox::protocol::fs::{FsOp, FsRequest};
use microsandbox::protocol::message::{Message, MessageType};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::messages::{Frames, read_greeting};
use super::wire::{Incoming, Wire};
use crate::error::{Error, Result, SdkClass};
use crate::provider::native::time_limit::{is_due, time_up};

/// Short, since a sandbox takes only 128 connections, from all processes together.
pub(super) const IDLE_AFTER: Duration = Duration::from_secs(15);
pub const PROBE_AFTER: Duration = Duration::from_secs(10);
pub const DEAD_AFTER: Duration = Duration::from_secs(45);
pub const WATCH_EVERY: Duration = Duration::from_secs(1);
/// Small frames that are ready together go out in one write.
const COALESCE_BYTES: usize = 64 * 1024;

/// Returns whether its request is over.
type Handler = Arc<Mutex<dyn FnMut(Message) -> bool + Send>>;

pub struct Client {
    pub name: String,
    /// When `maxDurationSeconds` ends the sandbox, which explains a loss at that time.
    pub ends_at: OnceLock<SystemTime>,
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    state: Mutex<State>,
    closed: CancellationToken,
}

struct State {
    handlers: HashMap<u32, Handler>,
    /// The ids of the handlers that are owed nothing.
    listeners: HashSet<u32>,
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

/// Keeps a connection open and its sandbox awake between the requests of one call.
pub struct Hold(Arc<Client>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.state.lock().holds -= 1;
    }
}

/// The answer to a request that has been sent.
pub struct Reply<T> {
    pub id: u32,
    client: Arc<Client>,
    outcome: oneshot::Receiver<Result<T>>,
}

impl<T> Reply<T> {
    pub async fn wait(&mut self) -> Result<T> {
        (&mut self.outcome)
            .await
            .unwrap_or_else(|_| Err(self.client.lost()))
    }
}

impl Client {
    /// Reads the relay's greeting. An error of kind `InvalidData` means that it made no sense.
    pub async fn establish(name: &str, mut wire: Wire) -> io::Result<Arc<Self>> {
        let ids = read_greeting(&mut wire.incoming).await?;
        let (outgoing, queued) = mpsc::unbounded_channel();
        let now = Instant::now();
        let client = Arc::new(Self {
            name: name.to_owned(),
            ends_at: OnceLock::new(),
            outgoing,
            state: Mutex::new(State {
                handlers: HashMap::new(),
                listeners: HashSet::new(),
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
            Arc::downgrade(&client),
            client.closed.clone(),
            wire,
            queued,
        ));
        Ok(client)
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
        let id = self.next_id()?;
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
                if !state.is_owed_a_reply() && !state.is_unanswered {
                    state.silent_since = Instant::now();
                }
                state.is_unanswered = true;
                state.handlers.insert(id, Arc::new(Mutex::new(handler)));
            }
        }
        self.send(frames);
        Ok(Reply {
            id,
            client: self.clone(),
            outcome,
        })
    }

    /// For a request that may stay open and silent. It does not keep the connection from going idle.
    /// `on_message` says whether the request is over, and is dropped when the connection closes.
    pub fn listen(
        &self,
        frames: impl FnOnce(Frames) -> Result<Frames>,
        on_message: impl FnMut(Message) -> bool + Send + 'static,
    ) -> Result<u32> {
        let id = self.next_id()?;
        let frames = frames(Frames::new(id))?;
        let mut state = self.state.lock();
        if state.closed_because.is_some() {
            drop(state);
            return Err(self.lost());
        }
        state.handlers.insert(id, Arc::new(Mutex::new(on_message)));
        state.listeners.insert(id);
        self.send(frames);
        Ok(id)
    }

    fn next_id(&self) -> Result<u32> {
        self.state.lock().next_id().ok_or_else(|| {
            SdkClass::PROTOCOL.error("protocol error: the connection has no request id left")
        })
    }

    pub fn send(&self, frames: Frames) {
        // If the connection has closed, the request's reply says so.
        let _ = self.outgoing.send(frames.bytes);
    }

    /// Ignores the rest of a request's answer.
    pub fn forget(&self, id: u32) {
        let mut state = self.state.lock();
        state.last_used = Instant::now();
        state.listeners.remove(&id);
        let handler = state.handlers.remove(&id);
        // What a handler holds may use the connection as it drops.
        drop(state);
        drop(handler);
    }

    pub fn hold(self: &Arc<Self>) -> Hold {
        self.state.lock().holds += 1;
        Hold(self.clone())
    }

    /// Fails every request. The relay then kills this connection's commands and closes its files.
    pub fn close(&self, reason: impl Into<String>) {
        let mut state = self.state.lock();
        state.closed_because.get_or_insert_with(|| reason.into());
        state.listeners.clear();
        let handlers = std::mem::take(&mut state.handlers);
        drop(state);
        self.closed.cancel();
        drop(handlers);
    }

    /// Closes a connection whose agent has stopped answering.
    pub fn give_up(&self, reason: String) {
        self.state.lock().was_silent = true;
        self.close(reason);
    }

    pub fn lost(&self) -> Error {
        let state = self.state.lock();
        let detail = state.closed_because.clone().unwrap_or_default();
        if state.was_silent {
            let name = self.name.clone();
            return Error::ConnectionSilent { name, detail };
        }
        self.lost_because(detail)
    }

    /// Also for calls that were cut off while the connection itself stayed up.
    pub fn lost_because(&self, detail: String) -> Error {
        let name = self.name.clone();
        match self.ends_at.get() {
            Some(end) if is_due(*end, SystemTime::now()) => time_up(&name),
            _ => Error::ConnectionLost { name, detail },
        }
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

    /// Probes only while a reply is owed or the connection is held, so an idle connection never keeps its sandbox awake.
    fn watch(self: &Arc<Self>, probed_silence: &mut Option<Instant>) {
        let mut state = self.state.lock();
        if !state.is_owed_a_reply() && state.holds > 0 {
            drop(state);
            return self.probe();
        }
        if !state.is_owed_a_reply() {
            // Calls that each give up early would otherwise keep a dead connection in use for ever.
            let is_suspect = state.is_unanswered && state.silent_since.elapsed() >= PROBE_AFTER;
            if is_suspect || state.last_used.elapsed() >= IDLE_AFTER {
                // Marked under the lock, so that `is_open` cannot hand out a connection about to close.
                let reason = if is_suspect { "silent" } else { "idle" };
                state.closed_because = Some(format!("it was {reason}"));
                drop(state);
                self.close(reason);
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
    fn is_owed_a_reply(&self) -> bool {
        self.handlers.len() > self.listeners.len()
    }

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

/// Runs until the connection is closed or dropped. It holds the connection weakly, so as not to keep it.
async fn drive(
    client: Weak<Client>,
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
            if let Some(client) = client.upgrade() {
                client.deliver(&mut incoming)?;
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
            match client.upgrade() {
                // This process was paused, so the silence may be its own.
                Some(client) if asleep_since.elapsed() >= 3 * WATCH_EVERY => {
                    client.state.lock().silent_since = Instant::now();
                }
                Some(client) => client.watch(&mut probed_silence),
                None => break,
            }
        }
    };
    let serve = async {
        tokio::select! {
            ended = read => ended,
            ended = write => ended,
            () = watch => Ok(()),
        }
    };
    // A request that has been failed as lost must not go out after all.
    let ended: io::Result<()> = tokio::select! {
        biased;
        () = closed.cancelled() => Ok(()),
        ended = serve => ended,
    };
    if let (Err(error), Some(client)) = (ended, client.upgrade()) {
        client.close(error.to_string());
    }
}
