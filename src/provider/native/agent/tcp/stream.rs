//! One TCP session of the agent, as frames. Nothing here paces what is sent.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use microsandbox::protocol::message::{Message, MessageType};
use microsandbox::protocol::tcp::{TcpClose, TcpConnect, TcpData, TcpEof, TcpFailed};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::not_carried;
use super::queues::Family;
use crate::error::{Error, Result, SdkClass, summary};
use crate::guest::errno;
use crate::provider::native::agent::client::{Client, Reply};
use crate::provider::native::agent::file_requests::Answer;
use crate::provider::native::agent::messages::{Frames, payload, unexpected};

/// The agent cannot be told to stop reading a socket, so one whose reader is this far behind is closed.
const MAX_UNREAD_BYTES: usize = 32 << 20;
/// The same for a connection's sockets together. It spares those that are hardly behind.
pub const MAX_UNREAD_BYTES_IN_ALL: usize = 256 << 20;
const HARDLY_BEHIND_BYTES: usize = 1 << 20;
/// What keeping a frame costs, however little it holds.
const FRAME_OVERHEAD_BYTES: usize = 128;

pub enum Event {
    Connected,
    /// With its shares of the limits.
    Data(Vec<u8>, [Option<OwnedSemaphorePermit>; 2]),
    End,
}

/// Dropping it closes the guest's socket, and throws away what the agent has yet to write there.
pub struct Stream {
    pub client: Arc<Client>,
    pub port: u16,
    pub events: tokio::sync::Mutex<mpsc::UnboundedReceiver<Event>>,
    /// It comes after the last event.
    pub failure: Shared<BoxFuture<'static, Error>>,
    unread_room: Arc<Semaphore>,
    id: u32,
}

impl Stream {
    pub async fn dial(
        client: &Arc<Client>,
        family: Family,
        port: u16,
        shared_room: &Arc<Semaphore>,
    ) -> Result<Self> {
        let (sender, events) = mpsc::unbounded_channel();
        let unread_room = Arc::new(Semaphore::new(MAX_UNREAD_BYTES));
        let (rooms, weak) = (
            [unread_room.clone(), shared_room.clone()],
            Arc::downgrade(client),
        );
        let on_message = move |message: Message| {
            let event = event_of(&message, port, &rooms).inspect_err(|_| {
                weak.upgrade().inspect(|client| close(client, message.id));
            })?;
            let _ = sender.send(event);
            Ok(None)
        };
        let mut reply: Reply<Error> = client.request(connect(family, port), on_message)?;
        let stream = Self {
            client: client.clone(),
            port,
            id: reply.id,
            events: events.into(),
            failure: async move { reply.wait().await.unwrap_or_else(|error| error) }
                .boxed()
                .shared(),
            unread_room,
        };
        let first = stream.events.lock().await.recv().await;
        match first {
            Some(Event::Connected) => Ok(stream),
            Some(_) => Err(SdkClass::PROTOCOL
                .error("protocol error: the agent used a socket that it had not connected")),
            None => Err(stream.failure.clone().await),
        }
    }

    pub fn unread_bytes(&self) -> usize {
        MAX_UNREAD_BYTES - self.unread_room.available_permits()
    }

    pub fn send(&self, data: Vec<u8>) -> Result<()> {
        let frames = Frames::new(self.id).add(MessageType::TcpData, &TcpData { data });
        frames.map(|frames| self.client.send(frames))
    }

    pub fn end(&self) -> Result<()> {
        let frames = Frames::new(self.id).add(MessageType::TcpEof, &TcpEof {});
        frames.map(|frames| self.client.send(frames))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.client.forget(self.id);
        close(&self.client, self.id);
    }
}

/// Ends once the agent has written what was sent before it. The agent runs its sessions in order,
/// and this one is refused at once, since nothing listens on port 0.
pub fn barrier(client: &Arc<Client>) -> Answer<()> {
    let on_message = |message: Message| match message.t {
        MessageType::TcpFailed => Ok(Some(())),
        _ => Err(out_of_place(&message)),
    };
    let sent = client.request(connect(Family::V4, 0), on_message);
    let client = client.clone();
    let sent = sent.map(|reply| scopeguard::guard(reply, move |reply| client.forget(reply.id)));
    async move { sent?.wait().await }.boxed()
}

fn connect(family: Family, port: u16) -> impl FnOnce(Frames) -> Result<Frames> {
    let host = family.loopback().to_owned();
    move |frames| frames.add(MessageType::TcpConnect, &TcpConnect { host, port })
}

fn close(client: &Client, id: u32) {
    if let Ok(frames) = Frames::new(id).add(MessageType::TcpClose, &TcpClose {}) {
        client.send(frames);
    }
}

fn event_of(message: &Message, port: u16, [own, shared]: &[Arc<Semaphore>; 2]) -> Result<Event> {
    let broken = |code, problem: &str| Error::Socket {
        code,
        port,
        detail: summary(problem),
    };
    match message.t {
        MessageType::TcpConnected => Ok(Event::Connected),
        MessageType::TcpEof => Ok(Event::End),
        MessageType::TcpData => {
            let TcpData { data } = payload(message)?;
            let cost = u32::try_from(data.len() + FRAME_OVERHEAD_BYTES).unwrap_or(u32::MAX);
            let share = |room: &Arc<Semaphore>| {
                (room.clone().try_acquire_many_owned(cost)).map_err(|_| too_far_behind(port))
            };
            let is_behind = MAX_UNREAD_BYTES - own.available_permits() > HARDLY_BEHIND_BYTES;
            let of_shared = is_behind.then(|| share(shared)).transpose()?;
            Ok(Event::Data(data, [Some(share(own)?), of_shared]))
        }
        MessageType::TcpFailed => {
            let TcpFailed { error } = payload(message)?;
            let otherwise = match error.ends_with("timed out") {
                true => "ETIMEDOUT",
                false => "ECONNRESET",
            };
            Err(broken(errno::ending(&error).unwrap_or(otherwise), &error))
        }
        MessageType::TcpClosed => Err(broken("ECONNRESET", "the agent closed it")),
        _ => Err(out_of_place(message)),
    }
}

fn out_of_place(message: &Message) -> Error {
    match message.t {
        MessageType::CoreError => not_carried(),
        _ => unexpected(message),
    }
}

fn too_far_behind(port: u16) -> Error {
    SdkClass::LIMIT_EXCEEDED.error(format!(
        "The socket to port {port} was closed, since its reader fell too far behind: {} MiB may wait for one socket, and {} MiB for all of a sandbox's",
        MAX_UNREAD_BYTES >> 20,
        MAX_UNREAD_BYTES_IN_ALL >> 20
    ))
}
