//! Events on their way to one JavaScript environment, in the order in which they happened.

use std::mem;

use napi::Status;
use napi::threadsafe_function::{
    ThreadsafeFunction, ThreadsafeFunctionCallMode, UnknownReturnValue,
};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::data::{ToJs, Value};
use crate::error::Error;

#[derive(ToJs)]
pub enum Event {
    /// Rust has let go of a value that JavaScript keeps for it.
    Release {
        kept: u32,
    },
    Warning {
        code: String,
        message: String,
    },
    Call {
        id: u32,
        event: CallEvent,
    },
}

#[derive(ToJs)]
pub enum CallEvent {
    /// What is acquired must reach the caller even if it has just aborted, or it would leak.
    Resolved {
        value: Value,
        is_acquired: bool,
    },
    /// In place of `Resolved`, for a live resource.
    Opened {
        resource: u32,
    },
    Rejected {
        error: Box<Error>,
    },
    /// A call's last event. A reclamation can put it long after the call has settled.
    Finished,
    /// To an injected SDK.
    Request {
        id: u32,
        op: &'static str,
        args: Value,
    },
    /// A Buffer is a piece of text, which may end inside a character.
    Callback {
        index: u32,
        value: Value,
    },
    ReclaimFailed {
        name: String,
        error: Box<Error>,
    },
    Log {
        #[js(ts = r#""trace" | "debug" | "info" | "warn" | "error""#)]
        level: String,
        message: String,
        sandbox: Option<String>,
        duration_ms: Option<f64>,
    },
}

/// Tells JavaScript that there are events. It keeps the event loop alive only while the bridge says so.
pub type Notifier = ThreadsafeFunction<(), UnknownReturnValue, (), Status, false, true>;

pub struct Mailbox {
    state: Mutex<State>,
    pub notifier: Notifier,
}

#[derive(Default)]
struct State {
    events: Vec<Envelope>,
    /// A take is due or under way, so JavaScript need not be told again.
    is_take_due: bool,
    /// The environment has ended, so nothing will be taken again.
    is_closed: bool,
}

pub struct Envelope {
    pub value: Value,
    /// An error whose JavaScript values the event refers to. They are released after it.
    pub mentions: Option<Error>,
    pub backlog: Option<OwnedSemaphorePermit>,
    /// Runs if the environment ends without taking the event.
    pub if_lost: Option<IfLost>,
}

pub type IfLost = Box<dyn FnOnce() + Send>;

impl From<Event> for Envelope {
    fn from(event: Event) -> Self {
        Self {
            value: event.to_js(),
            mentions: None,
            backlog: None,
            if_lost: None,
        }
    }
}

impl Mailbox {
    pub fn new(notifier: Notifier) -> Self {
        Self {
            state: Mutex::default(),
            notifier,
        }
    }

    pub fn post(&self, event: impl Into<Envelope>) {
        self.queue(event.into());
        self.notify();
    }

    /// JavaScript hears of it with the next event.
    pub fn queue(&self, event: Envelope) {
        self.state.lock().events.push(event);
    }

    pub fn notify(&self) {
        let (is_closed, is_take_due) = {
            let mut state = self.state.lock();
            (state.is_closed, mem::replace(&mut state.is_take_due, true))
        };
        let notify = || {
            self.notifier
                .call((), ThreadsafeFunctionCallMode::NonBlocking)
        };
        if is_closed || (!is_take_due && notify() != Status::Ok) {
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

    /// JavaScript is about to take events by itself.
    pub fn expect_take(&self) {
        self.state.lock().is_take_due = true;
    }

    pub fn take(&self) -> Vec<Envelope> {
        let mut state = self.state.lock();
        state.is_take_due = false;
        mem::take(&mut state.events)
    }
}
