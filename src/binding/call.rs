//! One call from JavaScript, from its start until the last task that it spawned has ended.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::error::describe;
use super::mailbox::{Event, Mailbox};
use super::value::{Value, object};
use crate::error::{Error, Result, SdkClass};
use crate::provider::Spawner;

tokio::task_local! {
    static CURRENT: Arc<Call>;
}

thread_local! {
    static LAST_PANIC_AT: Cell<Option<String>> = const { Cell::new(None) };
}

/// Where a call's events go. JavaScript handles them in the caller's async context.
#[derive(Clone)]
pub struct Caller {
    pub id: u32,
    pub mailbox: Arc<Mailbox>,
}

impl Caller {
    pub fn event(&self, kind: &'static str, value: impl Into<Value>) -> Event {
        object! { "type": kind, "call": self.id, "value": value }.into()
    }

    pub fn post(&self, kind: &'static str, value: impl Into<Value>) {
        self.mailbox.post(self.event(kind, value));
    }

    /// `wrap` puts the error's description into the event's value.
    pub fn post_error(&self, kind: &'static str, error: Error, wrap: impl FnOnce(Value) -> Value) {
        let mut event = self.event(kind, wrap(describe(&error)));
        event.mentions = Some(error);
        self.mailbox.post(event);
    }
}

pub struct Call {
    pub caller: Caller,
    pub operation: &'static str,
    pub sandbox: Option<String>,
    pub has_logger: bool,
    /// For a launch, what to do with its sandbox if the caller is gone before it gets the handle.
    pub discard_launched: Option<DiscardSandbox>,
}

pub type DiscardSandbox = Box<dyn FnOnce(String) + Send + Sync>;

impl Drop for Call {
    fn drop(&mut self) {
        self.caller.post("finished", ());
    }
}

impl Call {
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Runs `work`, and settles the caller's promise with its outcome.
    pub fn run(
        mut self,
        work: impl Future<Output = Result<Value>> + Send + 'static,
    ) -> BoxFuture<'static, ()> {
        let caller = self.caller.clone();
        let discard = self.discard_launched.take();
        let settle = async move {
            let started = Instant::now();
            let outcome = AssertUnwindSafe(work).catch_unwind().await;
            let duration_ms = started.elapsed().as_secs_f64() * 1000.0;
            match outcome.unwrap_or_else(|_| Err(panic_error())) {
                Ok(value) => {
                    let sandbox = handle_id(&value).map(str::to_owned);
                    tracing::debug!(duration_ms, sandbox, "the call succeeded");
                    let mut event = caller.event("resolved", value);
                    if let Some((discard, name)) = discard.zip(sandbox) {
                        event.if_lost = Some(Box::new(|| discard(name)));
                    }
                    caller.mailbox.post(event);
                }
                Err(error) => {
                    // The error itself may quote the guest, so it goes to the caller alone.
                    tracing::warn!(duration_ms, "the call failed");
                    caller.post_error("rejected", error, |error| error);
                }
            }
        };
        CURRENT.scope(Arc::new(self), settle).boxed()
    }
}

/// The sandbox's name, if `value` is a handle.
fn handle_id(value: &Value) -> Option<&str> {
    let Value::Object(fields) = value else {
        return None;
    };
    fields.iter().find_map(|field| match field {
        ("id", Value::String(name)) => Some(name.as_str()),
        _ => None,
    })
}

/// Makes each task that `spawn` runs a part of the call that spawned it.
pub fn inheriting(spawn: Spawner) -> Spawner {
    Arc::new(move |task| {
        // Whoever waits for the task learns of a panic when its channel closes.
        let task = AssertUnwindSafe(task).catch_unwind().map(drop);
        match Call::current() {
            Some(call) => spawn(CURRENT.scope(call, task).boxed()),
            None => spawn(task.boxed()),
        }
    })
}

/// The hook is this library's alone. It keeps the place and drops the message, which could quote
/// a secret, and it prints nothing.
pub fn install_panic_hook() {
    // The test harness shares the hook, and needs the message.
    if !cfg!(test) {
        std::panic::set_hook(Box::new(|panic| {
            let place = panic.location().map(ToString::to_string);
            let _ = LAST_PANIC_AT.try_with(|last| last.set(place));
        }));
    }
}

pub fn panic_error() -> Error {
    let place = LAST_PANIC_AT.take().unwrap_or_default();
    SdkClass::INTERNAL.error(format!(
        "The native core of @agent-relay/microsandbox panicked at {place}. This is a bug in the package, and the call's outcome is unknown"
    ))
}
