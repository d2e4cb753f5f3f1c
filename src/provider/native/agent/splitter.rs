//! Cuts a stream of bytes into frames. It names nothing else in the crate, so that it can be fuzzed.

use std::io;

use bytes::{Buf, Bytes, BytesMut};

/// A frame's length prefix, id and flags.
const HEADER_BYTES: usize = 9;

pub struct Frame {
    pub id: u32,
    /// Header included.
    pub bytes: Bytes,
}

/// Takes the next frame, if all of it has arrived.
pub fn take_frame(buffer: &mut BytesMut, max_length: u32) -> io::Result<Option<Frame>> {
    let Some(mut header) = buffer.get(..HEADER_BYTES) else {
        return Ok(None);
    };
    let (length, id) = (header.get_u32(), header.get_u32());
    let total = length as usize + 4;
    if length > max_length || total < HEADER_BYTES {
        return Err(io::Error::other(
            "the agent sent a frame of an impossible length",
        ));
    }
    Ok((buffer.len() >= total).then(|| Frame {
        id,
        bytes: buffer.split_to(total).freeze(),
    }))
}
