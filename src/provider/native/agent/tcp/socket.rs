//! A socket whose writes wait for the server to read.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::RemoteHandle;
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use super::queues::{Queues, SharedQueues, Table};
use super::stream::{Event, Stream, barrier};
use super::window::{Mark, Window};
use crate::backoff::Backoff;
use crate::error::Result;
use crate::provider::Socket;

const READ_BYTES: usize = 1 << 20;
/// Writes wait while this much is unread, as they would on a server that could not send its answers.
const PAUSE_AT_UNREAD_BYTES: usize = 4 << 20;
const LINGER: Duration = Duration::from_secs(10);

pub struct TcpSocket {
    stream: Arc<Stream>,
    shared_queues: SharedQueues,
    writer: Mutex<Writer>,
    /// Whether the end has been taken from the events, with data that came before it.
    has_ended: Mutex<bool>,
    was_read: Notify,
}

#[derive(Default)]
struct Writer {
    window: Window,
    /// From the first look on.
    queues: Option<Arc<Queues>>,
    look: Option<(Mark, RemoteHandle<Result<Arc<Table>>>)>,
    /// Whether a close could overtake data in the agent.
    is_unflushed: bool,
}

impl TcpSocket {
    pub fn new(stream: Stream, shared_queues: SharedQueues) -> Self {
        Self {
            stream: Arc::new(stream),
            shared_queues,
            writer: Mutex::default(),
            has_ended: Mutex::default(),
            was_read: Notify::new(),
        }
    }

    async fn send(&self, writer: &mut Writer, mut data: Bytes) -> Result<()> {
        let new_backoff = || Backoff::new(Duration::from_millis(1), Duration::from_millis(500));
        let mut backoff = new_backoff();
        while !data.is_empty() {
            while self.stream.unread_bytes() > PAUSE_AT_UNREAD_BYTES {
                self.was_read.notified().await;
            }
            if let Some((mark, mut look)) = writer.look.take() {
                let table = match writer.window.room() {
                    0 => Some((&mut look).await),
                    _ => (&mut look).now_or_never(),
                };
                match table.transpose()? {
                    None => writer.look = Some((mark, look)),
                    Some(table) => {
                        let senders = writer.queues.as_ref().map_or(1, Arc::strong_count);
                        if (writer.window).learn(mark, table.to(self.stream.port), senders) {
                            backoff = new_backoff();
                        } else if writer.window.room() == 0 {
                            backoff.pause().await;
                        }
                    }
                }
            }
            let bytes = writer.window.take(data.len());
            if bytes > 0 {
                writer.is_unflushed = true;
                self.stream.send(data.split_to(bytes).into())?;
            }
            // It goes on beside the next writes, so that small ones never wait for it.
            if writer.look.is_none()
                && let Some(mark) = writer.window.wants_look()
            {
                let queues = (writer.queues).get_or_insert_with(|| self.shared_queues.get());
                let (look, table) = queues.clone().look().remote_handle();
                tokio::spawn(look);
                writer.look = Some((mark, table));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Socket for TcpSocket {
    async fn read(&self) -> Result<Option<Bytes>> {
        let mut has_ended = self.has_ended.lock().await;
        let mut events = self.stream.events.lock().await;
        let mut read = Vec::new();
        while !*has_ended && read.len() < READ_BYTES {
            let event = match events.try_recv() {
                Ok(event) => Some(event),
                Err(_) if !read.is_empty() => break,
                Err(_) => events.recv().await,
            };
            match event {
                Some(Event::Data(data, _shares)) => read.extend(data),
                Some(Event::End) => *has_ended = true,
                Some(Event::Connected) => {}
                None => return Err(self.stream.failure.clone().await),
            }
        }
        self.was_read.notify_one();
        Ok((!read.is_empty()).then(|| read.into()))
    }

    async fn write(&self, data: Bytes) -> Result<()> {
        let mut writer = self.writer.lock().await;
        tokio::select! {
            biased;
            failure = self.stream.failure.clone() => Err(failure),
            sent = self.send(&mut writer, data) => sent,
        }
    }

    async fn end(&self) -> Result<()> {
        let mut writer = self.writer.lock().await;
        self.stream.end()?;
        if std::mem::take(&mut writer.is_unflushed) {
            barrier(&self.stream.client).await?;
        }
        Ok(())
    }
}

impl Drop for TcpSocket {
    fn drop(&mut self) {
        if self.writer.get_mut().is_unflushed {
            let stream = self.stream.clone();
            let flushed = timeout(LINGER, barrier(&stream.client));
            tokio::spawn(flushed.map(|_| drop(stream)));
        }
    }
}
