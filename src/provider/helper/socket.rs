//! TCP connections inside a guest, and a port that takes them.

use std::sync::Arc;

use bytes::Bytes;
use guest_protocol::channel::{Broken, Receiver, Stream};
use guest_protocol::{Failure, Listening, Reply, Request};

use super::{Helper, MAX_REPLY_BYTES, name_of, promptly};
use crate::error::{Error, Result};
use crate::guest::errno;

const READ_BYTES: usize = 256 * 1024;

pub struct Socket {
    helper: Arc<Helper>,
    stream: Stream,
    port: u16,
    /// Whether dropping it closes it after what has been written. Otherwise that resets it, unless it
    /// has been ended.
    ends_when_dropped: bool,
}

/// Dropping it closes the port.
pub struct Listener {
    helper: Arc<Helper>,
    replies: Receiver,
    listening: Listening,
}

impl Helper {
    /// To a server on the guest's loopback.
    pub async fn connect(self: Arc<Self>, port: u16) -> Result<Socket> {
        promptly(self.socket(&Request::Connect { port }, port)).await
    }

    /// On the guest's loopback. `replaces` has been lost, though the guest may still have it.
    pub async fn listen(
        self: Arc<Self>,
        port: u16,
        replaces: Option<&Listener>,
    ) -> Result<Listener> {
        let replaces = replaces.map(|lost| lost.listening);
        let mut replies = self.request(&Request::Listen { port, replaces });
        let reply = promptly(self.reply(&mut replies, MAX_REPLY_BYTES)).await?;
        let listening: Listening = self.or_socket_error(reply, port)?;
        if port != 0 && listening.port != port {
            return Err(self.lost(Broken::Malformed));
        }
        Ok(Listener {
            helper: self,
            replies,
            listening,
        })
    }

    async fn socket(self: Arc<Self>, request: &Request, port: u16) -> Result<Socket> {
        let mut stream = self.call(request, |[stream]| stream);
        let reply = self.reply(&mut stream.receiver, MAX_REPLY_BYTES).await?;
        self.or_socket_error::<()>(reply, port)?;
        Ok(Socket {
            helper: self,
            stream,
            port,
            ends_when_dropped: matches!(request, Request::Connect { .. }),
        })
    }

    fn or_socket_error<T>(&self, reply: Reply<T>, port: u16) -> Result<T> {
        reply.map_err(|failure| match failure {
            Failure::Os(number) => self.socket_error(Broken::Peer(number), port),
            _ => self.lost(Broken::Malformed),
        })
    }

    fn socket_error(&self, broken: Broken, port: u16) -> Error {
        match broken {
            Broken::Peer(number) => Error::Socket {
                code: name_of(number),
                port,
                detail: errno::meaning(name_of(number)).to_owned(),
            },
            broken => self.lost(broken),
        }
    }
}

impl Listener {
    pub fn port(&self) -> u16 {
        self.listening.port
    }

    pub fn check_open(&self) -> Result<()> {
        self.helper.check_open(&self.replies)
    }

    /// Waits for a client.
    pub async fn accept(&self) -> Result<Socket> {
        let port = self.port();
        (self.helper.clone().socket(&Request::Accept { port }, port)).await
    }
}

impl Socket {
    /// `None` once the peer has ended its side.
    ///
    /// # Cancel safety
    /// Dropping this loses nothing.
    pub async fn read(&self) -> Result<Option<Bytes>> {
        let read = self.stream.receiver.read(READ_BYTES).await;
        read.map_err(|broken| self.error(broken))
    }

    /// Waits while the peer is behind.
    pub async fn write(&self, data: &[u8]) -> Result<()> {
        let written = self.stream.sender.write(data).await;
        written.map_err(|broken| self.error(broken))
    }

    pub fn end(&self) {
        self.stream.sender.end();
    }

    fn error(&self, broken: Broken) -> Error {
        self.helper.socket_error(broken, self.port)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.ends_when_dropped {
            self.end();
        }
    }
}
