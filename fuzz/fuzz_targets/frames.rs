//! However a stream arrives, it is cut into the same frames, and no byte is lost or invented.
#![no_main]

use bytes::{Bytes, BytesMut};
use relay_fuzz::splitter::take_frame;

/// Small, so that the fuzzer meets it.
const MAX_LENGTH: u32 = 40;

/// The frames, and whether the stream was refused after them.
fn split(stream: &[u8], piece_bytes: usize) -> (Vec<Bytes>, bool) {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for piece in stream.chunks(piece_bytes) {
        buffer.extend_from_slice(piece);
        loop {
            let frame = match take_frame(&mut buffer, MAX_LENGTH) {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(_) => return (frames, true),
            };
            let word = |at: usize| u32::from_be_bytes(frame.bytes[at..at + 4].try_into().unwrap());
            assert_eq!(
                (word(0) as usize + 4, word(4)),
                (frame.bytes.len(), frame.id)
            );
            assert!((5..=MAX_LENGTH).contains(&word(0)));
            frames.push(frame.bytes);
        }
        assert!(
            buffer.len() < MAX_LENGTH as usize + 4,
            "it waits for more than a frame"
        );
    }
    assert_eq!([&frames.concat(), &buffer[..]].concat(), stream);
    (frames, false)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((piece_bytes, stream)) = bytes.split_first() else {
        return;
    };
    let whole = split(stream, usize::MAX);
    assert!(stream.starts_with(&whole.0.concat()));
    assert_eq!(split(stream, usize::from(*piece_bytes) + 1), whole);
});
