//! One call from JavaScript, from its start until the last task that it spawned has ended.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use napi::ValueType;
use napi::bindgen_prelude::JsObjectValue;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::input::{FromJs, Input};
use super::mailbox::{CallEvent, Envelope, Event, IfLost, Mailbox};
use super::resources::Resources;
use crate::data::{Declare, Types, declare};
use crate::data::{ToJs, Value};
use crate::error::{Error, Result, SdkClass};
use crate::provider::Spawner;
use crate::runtime::Runtime;

tokio::task_local! {
    static CURRENT: Arc<ActiveCall>;
}

thread_local! {
    static LAST_PANIC_AT: Cell<Option<String>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Abortable,
    /// It would leave a sandbox between states, so it finishes even if its thread ends.
    Uninterruptible,
    /// It works on a runtime that is closed, or whose options were refused.
    Closing,
}

pub fn types_of<Args: Declare, Output: Declare, Work: Future<Output = Result<Output>>>(
    _: fn(Call, Args) -> Result<Work>,
    types: &mut Types,
) -> [String; 2] {
    [Args::declare(types), Output::declare(types)]
}

/// What a method works on.
pub struct Call {
    pub runtime: Arc<Runtime>,
    pub resources: Arc<Resources>,
}

impl Deref for Call {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}

impl Call {
    /// Marks the result as something that the caller must get. `undo` runs if its thread ends first.
    pub fn acquired(&self, undo: impl Future<Output = Result<()>> + Send + 'static) {
        let spawn = self.context.spawn.clone();
        // The hook that would hear of a failure has gone with the caller.
        let if_lost = Box::new(move || spawn(undo.map(drop).boxed()));
        CURRENT.with(|call| *call.if_lost.lock() = Some(if_lost));
    }
}

/// Where a call's events go. JavaScript handles them in the caller's async context.
#[derive(Clone)]
pub struct Caller {
    pub id: u32,
    pub mailbox: Arc<Mailbox>,
}

impl Caller {
    fn envelope(&self, event: CallEvent) -> Envelope {
        Event::Call { id: self.id, event }.into()
    }

    pub fn post(&self, event: CallEvent) {
        self.mailbox.post(self.envelope(event));
    }

    pub fn post_error(&self, error: Error, event: impl FnOnce(Box<Error>) -> CallEvent) {
        let mut envelope = self.envelope(event(Box::new(error.clone())));
        envelope.mentions = Some(error);
        self.mailbox.post(envelope);
    }
}

/// A function of the caller's. It stays in JavaScript, which calls it.
pub struct Callback<T>(Caller, u32, PhantomData<fn(T)>);

declare!("((value: {}) => void)": Callback<T>);

impl<T: ToJs> FromJs for Callback<T> {
    fn read(input: &Input) -> Result<Self> {
        let function = input.value.filter(|_| input.kind == ValueType::Function);
        let index = function
            .zip(input.origin.callbacks)
            .and_then(|(function, mut kept)| {
                let index = kept.get_array_length().ok()?;
                kept.set_element(index, function).ok().map(|()| index)
            });
        let index = index.ok_or_else(|| input.invalid("must be a function"))?;
        Ok(Self(input.origin.caller.clone(), index, PhantomData))
    }
}

impl<T: ToJs> Callback<T> {
    /// `backlog` is held until JavaScript has taken the value.
    pub fn post(&self, value: T, backlog: Option<OwnedSemaphorePermit>) {
        let (Self(caller, index, _), value) = (self, value.to_js());
        let envelope = caller.envelope(CallEvent::Callback {
            index: *index,
            value,
        });
        caller.mailbox.post(Envelope {
            backlog,
            ..envelope
        });
    }
}

/// Shared by a call's tasks.
pub struct ActiveCall {
    pub caller: Caller,
    pub has_logger: bool,
    if_lost: Mutex<Option<IfLost>>,
}

impl Drop for ActiveCall {
    fn drop(&mut self) {
        self.caller.post(CallEvent::Finished);
    }
}

impl ActiveCall {
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Runs `work`, and settles the caller's promise with its outcome.
    pub fn run(
        caller: Caller,
        has_logger: bool,
        work: impl Future<Output = Result<Value>> + Send + 'static,
    ) -> BoxFuture<'static, ()> {
        let call = Arc::new(Self {
            caller,
            has_logger,
            if_lost: Mutex::default(),
        });
        let settle = async move |call: Arc<Self>| {
            let started = Instant::now();
            let outcome = AssertUnwindSafe(work).catch_unwind().await;
            let duration_ms = started.elapsed().as_secs_f64() * 1000.0;
            match outcome.unwrap_or_else(|_| Err(panic_error())) {
                Ok(value) => {
                    let sandbox = handle_id(&value);
                    tracing::debug!(duration_ms, sandbox, "the call succeeded");
                    let if_lost = call.if_lost.lock().take();
                    let is_acquired = if_lost.is_some();
                    let envelope = call.caller.envelope(match value {
                        Value::Resource(resource) => CallEvent::Opened { resource },
                        value => CallEvent::Resolved { value, is_acquired },
                    });
                    call.caller.mailbox.queue(Envelope {
                        if_lost,
                        ..envelope
                    });
                }
                Err(error) => {
                    // The error itself may quote the guest, so it goes to the caller alone.
                    tracing::warn!(duration_ms, "the call failed");
                    call.caller
                        .post_error(error, |error| CallEvent::Rejected { error });
                }
            }
        };
        async move {
            CURRENT.scope(call.clone(), settle(call.clone())).await;
            // If no other task has the call, `Finished` follows now, and one wake-up serves both.
            let mailbox = call.caller.mailbox.clone();
            if Arc::into_inner(call).is_none() {
                mailbox.notify();
            }
        }
        .boxed()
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
        match ActiveCall::current() {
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
