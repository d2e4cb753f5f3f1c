//! TCP connections to servers in the guest, which its agent dials.

mod queues;
mod socket;
mod stream;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Semaphore;

use self::queues::{Family, SharedQueues};
use self::socket::TcpSocket;
use self::stream::{MAX_UNREAD_BYTES_IN_ALL, Stream, barrier};
use super::client::Client;
use super::file_requests::stat;
use super::files::Files;
use crate::budget::{Budget, within};
use crate::error::{Error, Result};
use crate::provider::Socket;

/// How far a TCP answer may trail that of a file request which was sent after it.
const LAST_CHANCE: Duration = Duration::from_secs(2);

pub struct Sockets {
    client: Arc<Client>,
    queues: [SharedQueues; 2],
    unread_room: Arc<Semaphore>,
    are_carried: AtomicBool,
}

impl Sockets {
    pub fn new(client: Arc<Client>, files: &Arc<Files>, is_local: bool) -> Self {
        Self {
            client,
            queues: [Family::V4, Family::V6].map(|family| SharedQueues::new(files.clone(), family)),
            unread_room: Arc::new(Semaphore::new(MAX_UNREAD_BYTES_IN_ALL)),
            are_carried: is_local.into(),
        }
    }

    pub async fn open(&self, port: u16, patience: Budget) -> Result<Arc<dyn Socket>> {
        let (socket, ()) = tokio::try_join!(biased; self.dial(port), self.check(patience))?;
        Ok(Arc::new(socket))
    }

    /// One family after the other, so that a server which has both sees one connection.
    async fn dial(&self, port: u16) -> Result<TcpSocket> {
        let dial = async |queues: &SharedQueues| {
            let stream = Stream::dial(&self.client, queues.family, port, &self.unread_room).await?;
            Ok::<_, Error>(TcpSocket::new(stream, queues.clone()))
        };
        let [v4, v6] = &self.queues;
        match dial(v4).await {
            Err(refusal) if refusal.is_refused_connection() => match dial(v6).await {
                // Such as a guest that has no IPv6.
                Err(Error::Socket { .. }) => Err(refusal),
                outcome => outcome,
            },
            outcome => outcome,
        }
    }

    /// A service that drops these frames looks like a server that is slow to accept, except
    /// that it does not even refuse a port on which nothing can listen.
    pub async fn check(&self, patience: Budget) -> Result<()> {
        if self.are_carried.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut answer = barrier(&self.client);
        let answer = match patience.limit(&mut answer).await {
            Some(answer) => answer,
            None => {
                stat(&self.client, "/").await?;
                within(LAST_CHANCE, answer).await.ok_or_else(not_carried)?
            }
        };
        answer.map_err(|error| match error {
            Error::ConnectionLost { name, detail } => Error::ConnectionLost {
                name,
                detail: format!("{detail}; if this repeats, the service does not carry TCP"),
            },
            error => error,
        })?;
        self.are_carried.store(true, Ordering::Relaxed);
        Ok(())
    }
}

fn not_carried() -> Error {
    Error::Unsupported {
        feature: "connect",
        reason: "the service does not pass TCP connections on to the sandbox's agent, so its ports cannot be reached",
    }
}
