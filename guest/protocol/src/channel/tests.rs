use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::frame::Frame;
use super::*;

fn now<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

struct Ends {
    host: Channel,
    guest: Channel,
}

impl Ends {
    fn new() -> Self {
        Self {
            host: Channel::new(Side::Host),
            guest: Channel::new(Side::Guest),
        }
    }

    /// Carries frames both ways, in pieces that cut them, until neither end has any.
    fn settle(&self) -> Vec<Stream> {
        let (mut opened, mut has_moved) = (Vec::new(), true);
        while std::mem::take(&mut has_moved) {
            for (from, to) in [(&self.host, &self.guest), (&self.guest, &self.host)] {
                let output = now(from.output()).flatten().unwrap_or_default();
                for piece in output.chunks(4093) {
                    opened.extend(to.receive(piece).unwrap().into_iter().flatten());
                    has_moved = true;
                }
            }
        }
        opened
    }

    fn open(&self) -> (Stream, Stream) {
        let ours = self.host.open(|[stream]| stream);
        (ours, self.settle().pop().unwrap())
    }
}

fn drain(receiver: &Receiver) -> Vec<u8> {
    let pieces = std::iter::from_fn(|| now(receiver.read(usize::MAX))?.ok()?);
    pieces.flatten().collect()
}

#[test]
fn a_stream_that_is_not_read_holds_one_window_and_stops_no_other() {
    let ends = Ends::new();
    let ((stuck, stuck_there), (other, other_there)) = (ends.open(), ends.open());
    let content = Vec::from_iter((0..=250).cycle().take(20 << 20));
    stuck.sender.push(&content);
    other.sender.send(&"hello");
    ends.settle();
    let mut receiver = other_there.receiver;
    assert_eq!(
        now(receiver.receive(99)),
        Some(Ok(Some("hello".to_owned())))
    );
    assert!(now(stuck.sender.room()).is_none());

    let mut arrived = drain(&stuck_there.receiver);
    assert_eq!(arrived.len(), WINDOW_BYTES);
    let mut largest = 0;
    while arrived.len() < content.len() {
        ends.settle();
        let more = drain(&stuck_there.receiver);
        largest = largest.max(more.len());
        arrived.extend(more);
    }
    assert_eq!(largest, MAX_WINDOW_BYTES);
    assert!(arrived == content);
}

#[test]
fn a_small_message_passes_bulk_that_waits_for_the_network() {
    let ends = Ends::new();
    let bulk = Vec::from_iter((0..20).map(|_| ends.open()));
    let (small, small_there) = ends.open();
    (bulk.iter()).for_each(|(ours, _)| ours.sender.push(&[0; WINDOW_BYTES]));
    let send_all = || {
        let outputs = std::iter::from_fn(|| now(ends.host.output())?);
        let sent: Vec<u8> = outputs.flatten().collect();
        ends.guest.receive(&sent).unwrap();
        sent.len()
    };
    assert!(send_all() < 2 << 20);
    small.sender.push(b"ping");
    assert!(send_all() < 100);
    assert_eq!(drain(&small_there.receiver), b"ping");
}

#[test]
fn only_an_end_passes_for_a_whole_stream() {
    let ends = Ends::new();
    let outcome = |finish: &dyn Fn(Sender)| {
        let (ours, theirs) = ends.open();
        ours.sender.push(b"start");
        ends.settle();
        finish(ours.sender);
        ends.settle();
        assert_eq!(drain(&theirs.receiver), b"start");
        now(theirs.receiver.read(1)).unwrap()
    };
    assert_eq!(outcome(&|sender| sender.end()), Ok(None));
    assert_eq!(outcome(&|sender| sender.fail(104)), Err(Broken::Peer(104)));
    assert_eq!(outcome(&drop), Err(Broken::Peer(125)));
    ends.settle();
    assert!(!ends.host.has_streams() && !ends.guest.has_streams());
    assert_eq!(outcome(&|_| ends.guest.close()), Err(Broken::Closed));
}

#[test]
fn a_receiver_that_leaves_stops_its_sender() {
    let ends = Ends::new();
    let (ours, theirs) = ends.open();
    assert!(now(ours.sender.stopped()).is_none());
    theirs.receiver.stop(104);
    ends.settle();
    assert_eq!(now(ours.sender.write(b"x")), Some(Err(Broken::Peer(104))));
}

#[test]
fn a_message_must_be_whole_small_and_of_its_type() {
    let ends = Ends::new();
    let cases: [&[u8]; 4] = [
        b"\xff\xff\xff\xff",
        b"\x02\0\0\0\x01",
        b"\x01\0\0\0\x07",
        b"\x02\0\0\0\x01\x01",
    ];
    for bytes in cases {
        let (ours, mut theirs) = ends.open();
        ours.sender.end_after(|sender| sender.push(bytes));
        ends.settle();
        let received = now(theirs.receiver.receive::<bool>(100));
        assert_eq!(received, Some(Err(Broken::Malformed)));
    }
}

#[test]
fn the_host_refuses_what_a_guest_must_not_send() {
    let data = |bytes| Frame::Data { stream: 0, bytes };
    let end = Frame::End {
        stream: 0,
        error: None,
    };
    let open = Frame::Open {
        stream: 1,
        count: 1,
    };
    let cases = [
        Vec::from_iter((0..5).map(|_| data(&[0; 60_000]))),
        vec![data(&[0; 70_000])],
        vec![end, data(b"late")],
        vec![Frame::Arrived { bytes: 1 }],
        vec![open],
    ];
    for frames in cases {
        let ends = Ends::new();
        let _streams = ends.open();
        let mut bytes = Vec::new();
        frames.iter().for_each(|frame| frame.write_to(&mut bytes));
        assert!(ends.host.receive(&bytes).is_err());
    }
}
