//! Whatever a guest sends on the helper's channel, and however it is cut into pieces, the host holds
//! no more than it gave credit for, and decodes each kind of reply without a panic.

#![no_main]

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use guest_protocol::channel::{Channel, Receiver, Side, Stream, WINDOW_BYTES};
use guest_protocol::fs::{Entry, Opened, Stat, Written};
use guest_protocol::process::Event;
use guest_protocol::{Greeting, Owner, Reply};
use libfuzzer_sys::fuzz_target;

const MAX_MESSAGE_BYTES: usize = 8192;

fn now<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

/// Says whether there was a message.
fn take_reply(stream: usize, replies: &mut Receiver) -> bool {
    macro_rules! take {
        ($kind:ty) => {
            matches!(
                now(replies.receive::<Reply<$kind>>(MAX_MESSAGE_BYTES)),
                Some(Ok(Some(_)))
            )
        };
    }
    match stream {
        0 => take!(Event),
        1 => take!(Written),
        2 => take!(Opened),
        3 => take!(Stat),
        4 => take!(Vec<Entry>),
        5 => take!(Bytes),
        6 => take!(Option<String>),
        _ => take!(Owner),
    }
}

fuzz_target!(|input: (u8, u16, &[u8])| {
    let (piece_bytes, repeats, bytes) = input;
    Greeting::parse(bytes);
    let host = Channel::new(Side::Host);
    let [unread, mut streams @ ..]: [Stream; 9] = host.open(|streams| streams);
    unread.sender.push(&[0; 40_000]);
    // Repeats let a short input use up a stream's credit.
    let repeats = if repeats > 65_000 { 2000 } else { 1 };
    let pieces = (0..repeats).flat_map(|_| bytes.chunks(usize::from(piece_bytes) + 1));
    for piece in pieces {
        let Ok(opened) = host.receive(piece) else {
            break;
        };
        assert!(opened.is_empty());
        for (index, stream) in streams.iter_mut().enumerate() {
            while take_reply(index, &mut stream.receiver) {}
        }
        // A guest must not be able to make the host talk without end.
        assert!((0..4).any(|_| now(host.output()).is_none()));
    }
    if let Some(Ok(Some(held))) = now(unread.receiver.read(usize::MAX)) {
        assert!(held.len() <= WINDOW_BYTES);
    }
});
