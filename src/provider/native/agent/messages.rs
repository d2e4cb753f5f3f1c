//! The agent's messages, to and from frames.

use std::io;
use std::ops::Range;

use microsandbox::protocol::codec;
use microsandbox::protocol::message::{Message, MessageType, PROTOCOL_VERSION};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::wire::Incoming;
use crate::error::{Error, Result, protocol_error};

/// The agent takes frames of 4 MiB, but one near that size overflows its buffer and ends the sandbox.
const MAX_FRAME_BYTES: usize = 3 << 20;
/// More than a frame adds to its payload.
const FRAME_OVERHEAD_BYTES: usize = 64;

/// Frames for one request, sent together.
pub struct Frames {
    id: u32,
    pub bytes: Vec<u8>,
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

/// Gives the request ids that the relay offers.
pub async fn read_greeting(incoming: &mut Incoming) -> io::Result<Range<u32>> {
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

pub fn payload<T: DeserializeOwned>(message: &Message) -> Result<T> {
    message.payload().map_err(|_| unexpected(message))
}

pub fn unexpected(message: &Message) -> Error {
    let kind = message.t.as_str();
    protocol_error(format!(
        "the agent answered with an unexpected or malformed {kind}"
    ))
}
