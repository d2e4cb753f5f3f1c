//! Events on their way to one JavaScript environment, in the order in which they happened.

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
}

pub struct Event {
    pub value: Value,
    /// An error whose JavaScript values the event refers to. They are released after it.
    pub mentions: Option<Error>,
    pub backlog: Option<Backlog>,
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
        if std::mem::replace(&mut self.state.lock().is_drain_due, true) {
            return;
        }
        if self.bell.call((), ThreadsafeFunctionCallMode::NonBlocking) != Status::Ok {
            // The environment has gone. Dropping an event may post another, so not under the lock.
            drop(self.take());
        }
    }

    /// JavaScript is about to drain by itself.
    pub fn expect_drain(&self) {
        self.state.lock().is_drain_due = true;
    }

    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut *self.state.lock()).events
    }
}
