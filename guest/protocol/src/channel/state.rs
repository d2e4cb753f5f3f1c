//! What one end knows of every stream, and which frames it owes the other.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::task::Waker;
use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};

use super::frame::{Frame, MAX_DATA_BYTES};
use super::{Revocation, Side, Violation};
use crate::Errno;
use crate::in_flight::{Departure, InFlight};

/// The credit that each direction of a stream starts with.
pub const WINDOW_BYTES: usize = 256 * 1024;
/// A window grows up to this while its reader keeps up.
pub const MAX_WINDOW_BYTES: usize = 4 << 20;
/// What all windows together may grow by.
const GROWTH_BYTES: usize = 32 << 20;
/// Less than this is not reported as arrived, so a small call costs no further frame.
const REPORT_BYTES: u32 = 32 * 1024;
/// A stream with this little to send does not wait behind bulk.
const SMALL_BYTES: usize = 4096;
/// How far such streams may pass the limit on what is in flight.
const SMALL_EXTRA_BYTES: u64 = 128 * 1024;
const OUTPUT_BYTES: usize = 512 * 1024;

pub struct State {
    side: Side,
    streams: BTreeMap<u64, Entry>,
    next_id: u64,
    /// The start of a frame whose end has not arrived.
    partial: Vec<u8>,
    /// Frames that need no credit.
    control: Vec<u8>,
    /// The streams that may have something to send, in turn.
    turns: VecDeque<u64>,
    in_flight: InFlight,
    departures: VecDeque<(u64, Departure)>,
    unreported_bytes: u32,
    owes_pong: bool,
    growth_left_bytes: usize,
    pub corks: usize,
    pub writer: Option<Waker>,
    pub is_closed: bool,
}

#[derive(Default)]
pub struct Entry {
    pub outgoing: Outgoing,
    pub incoming: Incoming,
    pub revoked: Option<Revocation>,
    wakers: Vec<Waker>,
}

#[derive(Default)]
pub struct Outgoing {
    pub queue: BytesMut,
    credit_bytes: usize,
    /// It is sent after the queue.
    pub end: Option<Option<Errno>>,
    /// Whether the peer needs nothing more.
    pub is_over: bool,
    pub stopped: Option<Errno>,
    has_turn: bool,
    pub is_dropped: bool,
}

#[derive(Default)]
pub struct Incoming {
    pub queue: BytesMut,
    pub end: Option<Option<Errno>>,
    credit_bytes: usize,
    window_bytes: usize,
    is_dropped: bool,
}

impl Entry {
    fn new() -> Self {
        let mut entry = Self::default();
        entry.outgoing.credit_bytes = WINDOW_BYTES;
        entry.incoming.credit_bytes = WINDOW_BYTES;
        entry.incoming.window_bytes = WINDOW_BYTES;
        entry
    }

    pub fn wake_later(&mut self, waker: &Waker) {
        if !self.wakers.iter().any(|known| known.will_wake(waker)) {
            self.wakers.push(waker.clone());
        }
    }

    fn revoke(&mut self, why: Revocation) {
        self.revoked = Some(why);
        self.outgoing.is_over = true;
        self.outgoing.queue = BytesMut::new();
    }

    fn wake(&mut self) {
        self.wakers.drain(..).for_each(Waker::wake);
    }
}

impl State {
    pub fn new(side: Side) -> Self {
        Self {
            side,
            streams: BTreeMap::new(),
            next_id: 0,
            partial: Vec::new(),
            control: Vec::new(),
            turns: VecDeque::new(),
            in_flight: InFlight::default(),
            departures: VecDeque::new(),
            unreported_bytes: 0,
            owes_pong: false,
            growth_left_bytes: GROWTH_BYTES,
            corks: 0,
            writer: None,
            is_closed: false,
        }
    }

    pub fn has_streams(&self) -> bool {
        !self.streams.is_empty()
    }

    pub fn entry(&mut self, id: u64) -> &mut Entry {
        (self.streams.get_mut(&id)).expect("a stream is kept until both of its halves are dropped")
    }

    pub fn open(&mut self, count: u8) -> Range<u64> {
        let stream = self.next_id;
        self.send(&Frame::Open { stream, count });
        self.add_streams(count)
    }

    fn add_streams(&mut self, count: u8) -> Range<u64> {
        let ids = self.next_id..self.next_id + u64::from(count);
        self.next_id = ids.end;
        self.streams
            .extend(ids.clone().map(|id| (id, Entry::new())));
        ids
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        self.streams.values_mut().for_each(Entry::wake);
        self.wake_writer();
    }

    pub fn send(&mut self, frame: &Frame) {
        if !self.is_closed {
            frame.write_to(&mut self.control);
            self.wake_writer();
        }
    }

    pub fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take_if(|_| self.corks == 0) {
            writer.wake();
        }
    }

    /// To be called after a change to what a stream has to send, or may send.
    pub fn schedule(&mut self, id: u64) {
        let outgoing = &mut self.entry(id).outgoing;
        let can_send = if outgoing.queue.is_empty() {
            outgoing.end.is_some()
        } else {
            outgoing.credit_bytes > 0
        };
        if can_send && !outgoing.is_over && !outgoing.has_turn {
            outgoing.has_turn = true;
            self.turns.push_back(id);
            self.wake_writer();
        }
        self.forget_if_done(id);
    }

    fn forget_if_done(&mut self, id: u64) {
        let is_closed = self.is_closed;
        let Entry {
            outgoing, incoming, ..
        } = self.entry(id);
        if outgoing.is_dropped && incoming.is_dropped && (outgoing.is_over || is_closed) {
            self.growth_left_bytes += incoming.window_bytes - WINDOW_BYTES;
            self.streams.remove(&id);
        }
    }

    /// Takes bytes that have arrived, and gives the peer credit for more.
    pub fn read(&mut self, id: u64, max_bytes: usize) -> Bytes {
        let growth_left_bytes = self.growth_left_bytes;
        let incoming = &mut self.entry(id).incoming;
        let taken = incoming.queue.split_to(max_bytes.min(incoming.queue.len()));
        let free_bytes = incoming.window_bytes - incoming.credit_bytes - incoming.queue.len();
        if incoming.end.is_none() && free_bytes >= incoming.window_bytes / 4 {
            let wanted = (incoming.window_bytes * 4).min(MAX_WINDOW_BYTES) - incoming.window_bytes;
            let keeps_up = incoming.queue.is_empty();
            let growth = wanted.min(growth_left_bytes) * usize::from(keeps_up);
            incoming.window_bytes += growth;
            incoming.credit_bytes += free_bytes + growth;
            self.growth_left_bytes -= growth;
            let bytes = u32::try_from(free_bytes + growth).expect("a window is small");
            self.send(&Frame::Credit { stream: id, bytes });
        }
        taken.freeze()
    }

    pub fn stop(&mut self, id: u64, error: Errno) {
        let Entry {
            outgoing, incoming, ..
        } = self.entry(id);
        incoming.is_dropped = true;
        incoming.queue = BytesMut::new();
        // A peer that has ended needs no word, unless it must learn that nobody waits for our last bytes.
        if incoming.end.is_none() || !outgoing.queue.is_empty() {
            self.send(&Frame::Stop { stream: id, error });
        }
        self.forget_if_done(id);
    }

    pub fn revoke(&mut self, stream: u64, why: Revocation) {
        self.change(stream, |entry| {
            entry.revoke(why);
            // An end that has arrived would pass what was cut for whole.
            (entry.incoming.queue, entry.incoming.end) = (BytesMut::new(), None);
        });
        self.send(&Frame::Revoke { stream, why });
    }

    /// Gives the ids of each call that was opened.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<Vec<Range<u64>>, Violation> {
        let mut calls = Vec::new();
        if self.is_closed {
            return Ok(calls);
        }
        let mut buffer = std::mem::take(&mut self.partial);
        buffer.extend_from_slice(bytes);
        let mut rest = &buffer[..];
        while let Some(frame) = Frame::take_from(&mut rest)? {
            calls.extend(self.apply(frame)?);
        }
        buffer.drain(..buffer.len() - rest.len());
        self.partial = buffer;
        Ok(calls)
    }

    fn apply(&mut self, frame: Frame) -> Result<Option<Range<u64>>, Violation> {
        match frame {
            Frame::Open { stream, count } if self.side == Side::Guest && stream == self.next_id => {
                return Ok(Some(self.add_streams(count)));
            }
            Frame::Open { .. } => return Err(Violation("an opening of a stream out of turn")),
            Frame::Data { stream, bytes } => self.take_data(stream, bytes)?,
            Frame::End { stream, error } => self.change(stream, |entry| {
                entry.incoming.end.get_or_insert(error);
            }),
            Frame::Credit { stream, bytes } => self.change(stream, |Entry { outgoing, .. }| {
                outgoing.credit_bytes = outgoing.credit_bytes.saturating_add(bytes as usize);
            }),
            Frame::Stop { stream, error } => self.change(stream, |Entry { outgoing, .. }| {
                outgoing.stopped = Some(error);
                outgoing.is_over = true;
                outgoing.queue = BytesMut::new();
            }),
            Frame::Arrived { bytes } => self.note_arrival(bytes.into())?,
            Frame::Ping => {
                self.owes_pong = true;
                self.wake_writer();
            }
            Frame::Pong => {}
            Frame::Revoke { stream, why } => self.change(stream, |entry| entry.revoke(why)),
        }
        Ok(None)
    }

    /// A frame may cross its stream's end on the way, so one for an unknown stream is no fault.
    fn change(&mut self, id: u64, change: impl FnOnce(&mut Entry)) {
        if let Some(entry) = self.unrevoked(id) {
            change(entry);
            entry.wake();
            self.schedule(id);
        }
    }

    fn unrevoked(&mut self, id: u64) -> Option<&mut Entry> {
        (self.streams.get_mut(&id)).filter(|entry| entry.revoked.is_none())
    }

    fn take_data(&mut self, id: u64, bytes: &[u8]) -> Result<(), Violation> {
        let length = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        self.unreported_bytes = self.unreported_bytes.saturating_add(length);
        if self.unreported_bytes >= REPORT_BYTES {
            self.wake_writer();
        }
        let Some(entry) = self.unrevoked(id) else {
            return Ok(());
        };
        let incoming = &mut entry.incoming;
        if incoming.end.is_some() || bytes.len() > incoming.credit_bytes {
            return Err(Violation("more data than it had credit for"));
        }
        incoming.credit_bytes -= bytes.len();
        if !incoming.is_dropped {
            incoming.queue.extend_from_slice(bytes);
            entry.wake();
        }
        Ok(())
    }

    fn note_arrival(&mut self, mut bytes: u64) -> Result<(), Violation> {
        let (arrived_bytes, mut last) = (bytes, None);
        while bytes > 0 {
            let (left, departure) = (self.departures.front_mut())
                .ok_or(Violation("a receipt for data that was not sent"))?;
            let share = bytes.min(*left);
            (bytes, *left, last) = (bytes - share, *left - share, Some(*departure));
            if *left == 0 {
                self.departures.pop_front();
            }
        }
        if let Some(departure) = last {
            (self.in_flight).arrive(arrived_bytes, departure, Instant::now());
            self.wake_writer();
        }
        Ok(())
    }

    /// The frames that may leave now. Streams take turns, a frame at a time.
    pub fn take_output(&mut self) -> Vec<u8> {
        if self.corks > 0 {
            return Vec::new();
        }
        let mut output = std::mem::take(&mut self.control);
        if std::mem::take(&mut self.owes_pong) {
            Frame::Pong.write_to(&mut output);
        }
        if self.unreported_bytes >= REPORT_BYTES {
            let bytes = std::mem::take(&mut self.unreported_bytes);
            Frame::Arrived { bytes }.write_to(&mut output);
        }
        let mut held_back = VecDeque::new();
        while output.len() < OUTPUT_BYTES
            && let Some(id) = self.turns.pop_front()
        {
            if !self.take_turn(id, &mut output) {
                held_back.push_back(id);
            }
        }
        held_back.append(&mut self.turns);
        self.turns = held_back;
        output
    }

    /// False if the stream has to wait for room on the network.
    fn take_turn(&mut self, id: u64, output: &mut Vec<u8>) -> bool {
        let Some(entry) = self.streams.get_mut(&id) else {
            return true;
        };
        let outgoing = &mut entry.outgoing;
        let length = (outgoing.queue.len().min(outgoing.credit_bytes)).min(MAX_DATA_BYTES);
        if length > 0 {
            let is_small = outgoing.queue.len() <= SMALL_BYTES;
            if !(self.in_flight).has_room(SMALL_EXTRA_BYTES * u64::from(is_small)) {
                return false;
            }
            let bytes = &outgoing.queue[..length];
            Frame::Data { stream: id, bytes }.write_to(output);
            outgoing.queue.advance(length);
            outgoing.credit_bytes -= length;
            let departure = self.in_flight.depart(length as u64, Instant::now());
            self.departures.push_back((length as u64, departure));
        }
        if let Some(error) = outgoing.end
            && outgoing.queue.is_empty()
            && !outgoing.is_over
        {
            Frame::End { stream: id, error }.write_to(output);
            outgoing.is_over = true;
        }
        outgoing.has_turn = false;
        entry.wake();
        self.schedule(id);
        true
    }
}
