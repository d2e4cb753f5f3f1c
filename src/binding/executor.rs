//! Where calls run.
//!
//! Native calls run on one tokio runtime for the process, which is never shut down, so that what
//! it holds outlives any worker thread. Calls on an injected SDK run on the JavaScript thread, so
//! that they reach the gate in call order and a hop to the SDK costs no thread switch.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

use super::mailbox::Mailbox;

/// The work is nearly all waiting.
const WORKER_THREADS: usize = 2;

pub fn shared() -> std::io::Result<Handle> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    static STARTING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = STARTING.lock();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime.handle().clone());
    }
    let runtime = Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        // The crate's create is a deep future, more so in a debug build.
        .thread_stack_size(8 << 20)
        .thread_name("microsandbox")
        .enable_all()
        .build()?;
    Ok(RUNTIME.get_or_init(|| runtime).handle().clone())
}

/// Polls its tasks, in the order in which they were woken, whenever JavaScript takes events.
pub struct JsThread {
    running: Mutex<FuturesUnordered<BoxFuture<'static, ()>>>,
    spawned: Mutex<Vec<BoxFuture<'static, ()>>>,
    wakeup: Arc<Wakeup>,
}

struct Wakeup {
    is_set: AtomicBool,
    mailbox: Arc<Mailbox>,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, Ordering::SeqCst);
        self.mailbox.notify();
    }
}

impl JsThread {
    pub fn new(mailbox: Arc<Mailbox>) -> Self {
        Self {
            running: Mutex::default(),
            spawned: Mutex::default(),
            wakeup: Arc::new(Wakeup {
                is_set: AtomicBool::new(false),
                mailbox,
            }),
        }
    }

    pub fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.spawned.lock().push(task);
        self.wakeup.clone().wake();
    }

    pub fn has_work(&self) -> bool {
        self.wakeup.is_set.load(Ordering::SeqCst)
    }

    /// Runs until every task is waiting. `timers` serves their sleeps.
    pub fn run(&self, timers: &Handle) {
        let _context = timers.enter();
        let waker = Waker::from(self.wakeup.clone());
        let mut running = self.running.lock();
        while self.wakeup.is_set.swap(false, Ordering::SeqCst) {
            running.extend(std::mem::take(&mut *self.spawned.lock()));
            while let Poll::Ready(Some(())) =
                running.poll_next_unpin(&mut Context::from_waker(&waker))
            {}
        }
    }

    /// Tasks hold the executor, so they must be dropped for it to go.
    pub fn clear(&self) {
        drop(std::mem::take(&mut *self.running.lock()));
        let spawned = std::mem::take(&mut *self.spawned.lock());
        drop(spawned);
    }
}
