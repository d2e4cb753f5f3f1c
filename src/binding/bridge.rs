//! What the addon exports: one bridge for each JavaScript environment, and a core for each runtime.

// Only the addon's registration uses these, and a test build has none.
#![cfg_attr(test, allow(dead_code))]

use std::cell::OnceCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once};

use futures::FutureExt;
use futures::future::BoxFuture;
use napi::bindgen_prelude::{Function, Object};
use napi::threadsafe_function::UnknownReturnValue;
use napi::{Env, Unknown, sys};
use napi_derive::napi;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::call::{self, ActiveCall, Call, Caller, Mode};
use super::executor::{self, JsThread};
use super::input::{FromJs, Input, Origin};
use super::logging;
use super::mailbox::{Event, Mailbox};
use super::options::{CONSTRUCTOR, Opening};
use super::resources::Resources;
use super::sdk::{JsSdk, Requests, ThrownValue};
use crate::data::Declare;
use crate::data::{ToJs, Value};
use crate::error::{Error, Result};
use crate::provider::Spawner;
use crate::provider::injected::InjectedProvider;
use crate::provider::injected::gate::Gate;
use crate::runtime::Runtime;

#[napi]
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

type Aborts = Arc<Mutex<HashMap<u32, CancellationToken>>>;

/// The build writes these to `ts/bridge/generated.d.ts`.
#[napi]
pub fn declarations() -> String {
    crate::data::declarations(&[Event::declare, Opening::declare, ThrownValue::declare])
}

#[napi]
pub struct Bridge {
    mailbox: Arc<Mailbox>,
    tokio: Handle,
    js_thread: Arc<JsThread>,
    gate: Arc<Gate>,
    requests: Arc<Requests>,
    aborts: Aborts,
}

#[napi]
pub struct Core {
    /// Bad options reject each call, since the class's constructor must accept them.
    runtime: Result<Arc<Runtime>>,
    spawn: Spawner,
    has_logger: bool,
    resources: Arc<Resources>,
    mailbox: Arc<Mailbox>,
    aborts: Aborts,
    tokio: Handle,
}

#[napi]
impl Bridge {
    #[napi(constructor, catch_unwind)]
    pub fn new(on_events: Function<'_, (), UnknownReturnValue>) -> napi::Result<Self> {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            call::install_panic_hook();
            logging::install();
        });
        let notifier = on_events
            .build_threadsafe_function()
            .weak::<true>()
            .build()?;
        let mailbox = Arc::new(Mailbox::new(notifier));
        Ok(Self {
            tokio: executor::shared()?,
            js_thread: Arc::new(JsThread::new(mailbox.clone())),
            gate: Arc::default(),
            requests: Arc::default(),
            aborts: Arc::default(),
            mailbox,
        })
    }

    #[napi(catch_unwind)]
    pub fn open(&self, opening: Unknown<'_>) -> napi::Result<Core> {
        let opening = Opening::read(&Input::new(&self.origin(), Some(opening), String::new()));
        let opening = opening.map_err(|error| napi::Error::from_reason(error.to_string()))?;
        let spawn: Spawner = if opening.is_injected {
            let js_thread = self.js_thread.clone();
            Arc::new(move |task| js_thread.spawn(task))
        } else {
            let tokio = self.tokio.clone();
            Arc::new(move |task| drop(tokio.spawn(task)))
        };
        let inheriting = call::inheriting(spawn.clone());
        let inject = |queue_budget| InjectedProvider {
            sdk: Arc::new(JsSdk(self.requests.clone())),
            gate: self.gate.clone(),
            queue_budget,
            spawn: inheriting.clone(),
        };
        Ok(Core {
            has_logger: opening.has_logger,
            runtime: opening.runtime(inject, inheriting.clone()),
            resources: Arc::default(),
            mailbox: self.mailbox.clone(),
            aborts: self.aborts.clone(),
            tokio: self.tokio.clone(),
            spawn,
        })
    }

    /// For values that belong to no call.
    fn origin<'js>(&self) -> Origin<'js> {
        let mailbox = self.mailbox.clone();
        Origin {
            caller: Caller { id: 0, mailbox },
            owner: CONSTRUCTOR,
            callbacks: None,
            tenant: OnceCell::new(),
        }
    }

    #[napi(catch_unwind)]
    pub fn abort(&self, id: u32) {
        if let Some(aborted) = self.aborts.lock().get(&id) {
            aborted.cancel();
        }
    }

    /// Answers a request to an injected SDK. JavaScript must take events next.
    #[napi(catch_unwind)]
    pub fn reply(&self, request: u32, succeeded: bool, value: Unknown<'_>) {
        self.mailbox.expect_take();
        let origin = self.origin();
        self.requests.reply(
            request,
            succeeded,
            &Input::new(&origin, Some(value), String::new()),
        );
    }

    #[napi(catch_unwind)]
    pub fn take_events(&self) -> Vec<Value> {
        self.mailbox.expect_take();
        self.js_thread.run(&self.tokio);
        let events = self.mailbox.take();
        // A timer may have fired since the run, when JavaScript was not being told.
        if self.js_thread.has_work() {
            self.mailbox.notify();
        }
        events.into_iter().map(|event| event.value).collect()
    }

    #[napi(catch_unwind)]
    pub fn keep_alive(&self, env: Env, keep: bool) {
        let notifier = &self.mailbox.notifier;
        if notifier.aborted() {
            return;
        }
        // SAFETY: this is the notifier's own thread, and the notifier has not been finalized.
        unsafe {
            if keep {
                sys::napi_ref_threadsafe_function(env.raw(), notifier.raw());
            } else {
                sys::napi_unref_threadsafe_function(env.raw(), notifier.raw());
            }
        }
    }

    #[napi(catch_unwind)]
    pub fn reset_gate(&self) {
        self.gate.reset();
    }

    #[napi(catch_unwind)]
    pub fn gate_waiter_count(&self) -> u32 {
        u32::try_from(self.gate.waiter_count()).unwrap_or(u32::MAX)
    }
}

#[napi]
impl Core {
    #[napi(catch_unwind)]
    pub fn close_resource(&self, id: u32) {
        let _context = self.tokio.enter();
        self.resources.close(id);
    }
}

impl Core {
    /// Reads the arguments now, and starts the call. JavaScript must take events next.
    pub fn start<Args: FromJs, Work: Future<Output = Result<impl ToJs>> + Send + 'static>(
        &self,
        (of, name, mode): (&'static str, &'static str, Mode),
        id: u32,
        args: Unknown<'_>,
        callbacks: Object<'_>,
        begin: fn(Call, Args) -> Result<Work>,
    ) {
        let mailbox = self.mailbox.clone();
        let origin = Origin {
            caller: Caller { id, mailbox },
            owner: (of, name),
            callbacks: Some(callbacks),
            tenant: OnceCell::new(),
        };
        let read = || {
            let runtime = match self.runtime.clone() {
                Err(_) if mode == Mode::Closing => {
                    return Ok(async { Ok(Value::Undefined) }.boxed());
                }
                runtime => runtime?,
            };
            if mode != Mode::Closing {
                runtime.context.check_open()?;
            }
            let args = Args::read(&Input::new(&origin, Some(args), String::new()))?;
            let resources = self.resources.clone();
            let tenant = (origin.tenant.get().cloned()).map(|sandbox| (sandbox, runtime.clone()));
            let work = begin(Call { runtime, resources }, args)?;
            let work = work.map(|outcome| outcome.map(ToJs::to_js)).boxed();
            Ok(match tenant {
                Some((sandbox, runtime)) => {
                    async move { runtime.leases.as_tenant(&sandbox, work).await }.boxed()
                }
                None => work,
            })
        };
        let work =
            catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(call::panic_error()));
        self.run(origin.caller.clone(), mode, work);
    }

    fn run(&self, caller: Caller, mode: Mode, work: Result<BoxFuture<'static, Result<Value>>>) {
        let (id, aborts, aborted) = (caller.id, self.aborts.clone(), CancellationToken::new());
        if mode != Mode::Uninterruptible {
            aborts.lock().insert(id, aborted.clone());
        }
        let work = async move {
            scopeguard::defer! { aborts.lock().remove(&id); }
            // A finished call wins over an abort, so that no sandbox or lease is dropped unseen.
            let outcome = aborted.run_until_cancelled(work?).await;
            outcome.unwrap_or(Err(Error::Aborted))
        };
        (self.spawn)(ActiveCall::run(caller, self.has_logger, work));
    }
}

impl Drop for Bridge {
    /// The environment is ending, so nobody can take a result: commands are killed, and launches
    /// are reclaimed.
    fn drop(&mut self) {
        self.mailbox.close();
        self.aborts
            .lock()
            .values()
            .for_each(CancellationToken::cancel);
        self.js_thread.clear();
        self.requests.clear();
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        // A database pool spawns a task as it closes.
        let _context = self.tokio.enter();
        self.resources.close_all();
        self.runtime = Err(Error::Closed);
    }
}
