//! A TCP connection inside a guest.

use std::sync::Arc;

use bytes::Bytes;
use guest_protocol::channel::{Broken, Stream};
use guest_protocol::{Failure, Request};

use super::{Helper, MAX_REPLY_BYTES, name_of, promptly};
use crate::error::{Error, Result};
use crate::guest::errno;

const READ_BYTES: usize = 256 * 1024;

/// Dropping it closes it, after what has been written.
pub struct Socket {
    helper: Arc<Helper>,
    stream: Stream,
    port: u16,
}

impl Helper {
    /// To a server on the guest's loopback.
    pub async fn connect(self: Arc<Self>, port: u16) -> Result<Socket> {
        let mut socket = Socket {
            stream: self.call(&Request::Connect { port }, |[stream]| stream),
            helper: self,
            port,
        };
        let replies = &mut socket.stream.receiver;
        match promptly(socket.helper.reply(replies, MAX_REPLY_BYTES)).await? {
            Ok(()) => Ok(socket),
            Err(Failure::Os(number)) => Err(socket.error(Broken::Peer(number))),
            Err(_) => Err(socket.error(Broken::Malformed)),
        }
    }
}

impl Socket {
    /// `None` once the server has ended its side.
    ///
    /// # Cancel safety
    /// Dropping this loses nothing.
    pub async fn read(&self) -> Result<Option<Bytes>> {
        let read = self.stream.receiver.read(READ_BYTES).await;
        read.map_err(|broken| self.error(broken))
    }

    /// Waits while the server is behind.
    pub async fn write(&self, data: &[u8]) -> Result<()> {
        let written = self.stream.sender.write(data).await;
        written.map_err(|broken| self.error(broken))
    }

    pub fn end(&self) {
        self.stream.sender.end();
    }

    fn error(&self, broken: Broken) -> Error {
        match broken {
            Broken::Peer(number) => Error::Socket {
                code: name_of(number),
                port: self.port,
                detail: errno::meaning(name_of(number)).to_owned(),
            },
            broken => self.helper.lost(broken),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.end();
    }
}
