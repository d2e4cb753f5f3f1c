//! The channel's frames, which follow each other with nothing between.

use serde::{Deserialize, Serialize};

use super::{Revocation, Violation};
use crate::Errno;

pub const MAX_DATA_BYTES: usize = 64 * 1024;
const MAX_FRAME_BYTES: usize = MAX_DATA_BYTES + 16;

#[derive(Serialize, Deserialize)]
pub enum Frame<'a> {
    /// Opens the streams of one call, which have consecutive ids. Only the host sends it.
    Open {
        stream: u64,
        count: u8,
    },
    Data {
        stream: u64,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// The sender has no more. With an error, what it sent is not whole.
    End {
        stream: u64,
        error: Option<Errno>,
    },
    /// The receiver takes this much more.
    Credit {
        stream: u64,
        bytes: u32,
    },
    /// The receiver takes no more.
    Stop {
        stream: u64,
        error: Errno,
    },
    /// This much more data has crossed the network, whether or not it has been read.
    Arrived {
        bytes: u32,
    },
    Ping,
    Pong,
    /// The stream is over in both directions. Only the guest sends it.
    Revoke {
        stream: u64,
        why: Revocation,
    },
}

impl<'a> Frame<'a> {
    pub fn write_to(&self, output: &mut Vec<u8>) {
        postcard::to_io(self, output).expect("a Vec takes any frame");
    }

    /// Takes the next frame off `input`, if all of it is there.
    pub fn take_from(input: &mut &'a [u8]) -> Result<Option<Self>, Violation> {
        let start = &input[..input.len().min(MAX_FRAME_BYTES)];
        match postcard::take_from_bytes(start) {
            Ok((frame, rest)) => {
                *input = &input[start.len() - rest.len()..];
                Ok(Some(frame))
            }
            Err(postcard::Error::DeserializeUnexpectedEnd) if start.len() < MAX_FRAME_BYTES => {
                Ok(None)
            }
            Err(_) => Err(Violation("a frame that cannot be decoded")),
        }
    }
}
