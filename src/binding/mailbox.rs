//! Events on their way to one JavaScript environment, in the order in which they happened.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use napi::Status;
use napi::threadsafe_function::{
    ThreadsafeFunction, ThreadsafeFunctionCallMode, UnknownReturnValue,
};
use parking_lot::Mutex;

use super::value::Value;
use crate::error::Error;

/// Asks JavaScript to drain. It keeps the event loop alive only while the port says so.
pub type Bell = ThreadsafeFunction<(), UnknownReturnValue, (), Status, false, true>;

pub struct Mailbox {
    state: Mutex<State>,
    pub bell: Bell,
}

#[derive(Default)]
struct State {
    events: Vec<Event>,
    /// A drain is due or under way, so the bell need not ring again.
    is_drain_due: bool,
    /// The environment has ended, so nothing will be drained again.
    is_closed: bool,
}

pub struct Event {
    pub value: Value,
    /// An error whose JavaScript values the event refers to. They are released after it.
    pub mentions: Option<Error>,
    pub backlog: Option<Backlog>,
    /// Runs if the environment ends without taking the event.
    pub if_lost: Option<Box<dyn FnOnce() + Send>>,
}

/// Counts bytes as undelivered until it is dropped.
pub struct Backlog {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl Backlog {
    /// `None` if more than `limit` bytes are waiting already.
    pub fn add(total: &Arc<AtomicUsize>, bytes: usize, limit: usize) -> Option<Self> {
        let waiting = total.fetch_add(bytes, Ordering::Relaxed);
        let total = total.clone();
        Some(Self { total, bytes }).filter(|_| waiting <= limit)
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl From<Value> for Event {
    fn from(value: Value) -> Self {
        Self {
            value,
            mentions: None,
            backlog: None,
            if_lost: None,
        }
    }
}

impl Mailbox {
    pub fn new(bell: Bell) -> Self {
        Self {
            state: Mutex::default(),
            bell,
        }
    }

    pub fn post(&self, event: impl Into<Event>) {
        self.state.lock().events.push(event.into());
        self.ring();
    }

    pub fn ring(&self) {
        let (is_closed, is_drain_due) = {
            let mut state = self.state.lock();
            (state.is_closed, mem::replace(&mut state.is_drain_due, true))
        };
        let ring = || self.bell.call((), ThreadsafeFunctionCallMode::NonBlocking);
        if is_closed || (!is_drain_due && ring() != Status::Ok) {
            self.close();
        }
    }

    /// Gives up on the events that are waiting, and on all later ones.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        // Dropping an event may post another, so not under the lock.
        for if_lost in self.take().into_iter().filter_map(|event| event.if_lost) {
            if_lost();
        }
    }

    /// JavaScript is about to drain by itself.
    pub fn expect_drain(&self) {
        self.state.lock().is_drain_due = true;
    }

    pub fn take(&self) -> Vec<Event> {
        let mut state = self.state.lock();
        state.is_drain_due = false;
        mem::take(&mut state.events)
    }
}
