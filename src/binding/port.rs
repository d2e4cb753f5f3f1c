//! What the addon exports: one port for each JavaScript environment, and a core for each runtime.

// Only the addon's registration uses these, and a test build has none.
#![cfg_attr(test, allow(dead_code))]

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once};

use futures::FutureExt;
use napi::bindgen_prelude::Function;
use napi::threadsafe_function::UnknownReturnValue;
use napi::{Env, Unknown, sys};
use napi_derive::napi;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::call::{self, Call, Caller, DiscardSandbox};
use super::executor::{self, JsThread};
use super::input::Input;
use super::mailbox::Mailbox;
use super::sdk::{JsSdk, Requests};
use super::value::Value;
use super::{logging, methods, options};
use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::provider::injected::InjectedProvider;
use crate::provider::{Provider, Spawner, native, needs_native};
use crate::runtime::Runtime;

#[napi]
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[napi]
pub struct Port {
    mailbox: Arc<Mailbox>,
    tokio: Handle,
    js_thread: Arc<JsThread>,
    gate: Arc<Gate>,
    requests: Arc<Requests>,
    aborts: Arc<Mutex<HashMap<u32, CancellationToken>>>,
}

#[napi]
pub struct Core {
    /// Bad options reject each call, since the class's constructor must accept them.
    runtime: Result<Arc<Runtime>>,
    spawn: Spawner,
    has_logger: bool,
    is_injected: bool,
    tokio: Handle,
}

#[napi]
impl Port {
    #[napi(constructor, catch_unwind)]
    pub fn new(on_events: Function<'_, (), UnknownReturnValue>) -> napi::Result<Self> {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            call::install_panic_hook();
            logging::install();
        });
        let bell = on_events
            .build_threadsafe_function()
            .weak::<true>()
            .build()?;
        let mailbox = Arc::new(Mailbox::new(bell));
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
    pub fn open(&self, options: Unknown<'_>, msb: Unknown<'_>) -> Core {
        let options = Input::new(options);
        let is_given = |key| options.get(key).is_ok_and(|value| value.is_truthy());
        let is_injected = is_given("sdk");
        let spawn: Spawner = if is_injected {
            let js_thread = self.js_thread.clone();
            Arc::new(move |task| js_thread.spawn(task))
        } else {
            let tokio = self.tokio.clone();
            Arc::new(move |task| drop(tokio.spawn(task)))
        };
        let open = || {
            let spawn = call::inheriting(spawn.clone());
            let home = options.get("home")?.optional(options::home)?;
            let provider: Arc<dyn Provider> = if is_injected {
                if home.is_some() {
                    return Err(needs_native("home"));
                }
                Arc::new(InjectedProvider {
                    sdk: Arc::new(JsSdk(self.requests.clone())),
                    gate: self.gate.clone(),
                    queue_budget: options::queue_budget(&options)?,
                    spawn: spawn.clone(),
                })
            } else {
                let backend = options::backend(&options.get("backend")?);
                native::provider(backend, options::msb(&Input::new(msb))?, home)?
            };
            Ok(Runtime::new(options::settings(&options)?, provider, spawn))
        };
        Core {
            runtime: open(),
            has_logger: is_given("logger"),
            is_injected,
            tokio: self.tokio.clone(),
            spawn,
        }
    }

    /// Reads the arguments now, and starts the call. JavaScript must drain the port next.
    #[napi(catch_unwind)]
    pub fn call(&self, core: &Core, id: u32, name: String, args: Unknown<'_>) -> napi::Result<()> {
        let method =
            methods::find(&name).ok_or_else(|| napi::Error::from_reason("no such method"))?;
        let args = Input::new(args);
        let caller = Caller {
            id,
            mailbox: self.mailbox.clone(),
        };
        let start = || method.start(core.runtime.clone(), &args, &caller);
        let work =
            catch_unwind(AssertUnwindSafe(start)).unwrap_or_else(|_| Err(call::panic_error()));

        let aborted = CancellationToken::new();
        if method.can_be_cut_short() {
            self.aborts.lock().insert(id, aborted.clone());
        }
        let aborts = self.aborts.clone();
        let work = async move {
            // A finished call wins over an abort, so that no sandbox or lease is dropped unseen.
            let outcome = aborted.run_until_cancelled(work?).await;
            outcome.unwrap_or(Err(Error::Aborted))
        };
        let is_launch = matches!(method.name, "launch" | "launchDetached");
        let sandbox = || sandbox_named_in(&args, is_launch).ok();
        let call = Call {
            caller,
            operation: method.name,
            sandbox: core.has_logger.then(sandbox).flatten(),
            discard_launched: is_launch.then(|| core.discard_sandbox()).flatten(),
            has_logger: core.has_logger,
        };
        (core.spawn)(
            call.run(work)
                .map(move |()| drop(aborts.lock().remove(&id)))
                .boxed(),
        );
        Ok(())
    }

    #[napi(catch_unwind)]
    pub fn abort(&self, id: u32) {
        if let Some(aborted) = self.aborts.lock().get(&id) {
            aborted.cancel();
        }
    }

    /// Answers a request to an injected SDK. JavaScript must drain the port next.
    #[napi(catch_unwind)]
    pub fn reply(&self, request: u32, succeeded: bool, value: Unknown<'_>) {
        self.mailbox.expect_drain();
        self.requests.reply(request, succeeded, &Input::new(value));
    }

    #[napi(catch_unwind)]
    pub fn drain(&self) -> Vec<Value> {
        self.mailbox.expect_drain();
        self.js_thread.run(&self.tokio);
        let events = self.mailbox.take();
        // A timer may have fired since the run, when the bell was still muted.
        if self.js_thread.has_work() {
            self.mailbox.ring();
        }
        events.into_iter().map(|event| event.value).collect()
    }

    #[napi(catch_unwind)]
    pub fn keep_alive(&self, env: Env, keep: bool) {
        let bell = &self.mailbox.bell;
        if bell.aborted() {
            return;
        }
        // SAFETY: this is the bell's own thread, and the bell has not been finalized.
        unsafe {
            if keep {
                sys::napi_ref_threadsafe_function(env.raw(), bell.raw());
            } else {
                sys::napi_unref_threadsafe_function(env.raw(), bell.raw());
            }
        }
    }

    /// The one of `known` that `word` is most likely a slip for, if any is like it.
    #[napi(catch_unwind)]
    pub fn nearest(&self, word: String, known: Vec<String>) -> Option<String> {
        let word = word.to_lowercase();
        let likeness = |name: &String| strsim::jaro_winkler(&word, &name.to_lowercase());
        let close = known.into_iter().filter(|name| likeness(name) >= 0.6);
        close.max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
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

fn sandbox_named_in(args: &Input, is_launch: bool) -> Result<String> {
    if is_launch {
        return args.options()?.get("name")?.string();
    }
    args.sandbox().or_else(|_| args.get("id")?.string())
}

impl Core {
    /// `None` with an injected SDK, which ends with its environment.
    fn discard_sandbox(&self) -> Option<DiscardSandbox> {
        let runtime = self.runtime.clone().ok().filter(|_| !self.is_injected)?;
        let tokio = self.tokio.clone();
        // The hook that would hear of a failure has gone with the caller.
        Some(Box::new(move |name| {
            tokio.spawn(async move { runtime.destroy(&name).await });
        }))
    }
}

impl Drop for Port {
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
        self.runtime = Err(Error::Closed);
    }
}
