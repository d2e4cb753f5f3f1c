//! A process from its start on: its signals and its exit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::pending;
use guest_protocol::process::Status;
use guest_protocol::process::signal::{CONT, INT, KILL, QUIT, STOP, TERM};
use tokio::sync::{Mutex, SetOnce};
use tokio::time::{Instant, timeout};

use crate::budget::expiry;
use crate::data::{OrNull, ToJs};
use crate::error::Result;
use crate::provider::Connection;
use crate::provider::helper::Events;
use crate::runtime::connections::{Connections, Retry, is_out_of_reach};

/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);
/// The signals that do not end a process by default: CHLD to TTOU, URG and WINCH.
const HARMLESS: [u8; 8] = [17, 18, 19, 20, 21, 22, 23, 28];

/// It has either a code or a signal.
#[derive(Clone, Copy, ToJs)]
pub struct Exit {
    pub code: OrNull<u8>,
    pub signal: OrNull<u8>,
    #[js(ts = "boolean")]
    pub has_timed_out: bool,
}

pub struct Child {
    pub pid: u32,
    connections: Arc<Connections>,
    sandbox: String,
    tag: u64,
    kill_signal: u8,
    /// Held while a signal is on its way, so that signals keep their order and the exit waits for them.
    signals: Mutex<Signals>,
    has_timed_out: AtomicBool,
    has_exited: AtomicBool,
    outcome: SetOnce<Result<Exit>>,
}

#[derive(Default)]
struct Signals {
    /// Whether one was sent that the process may die of, if only by way of a handler.
    may_be_fatal: bool,
    /// Set when the tree is told to end, until it is swept: how long it has to follow its process.
    grace: Option<Duration>,
}

impl Child {
    pub(super) fn new(
        connections: &Arc<Connections>,
        sandbox: &str,
        tag: u64,
        pid: u32,
        kill_signal: u8,
    ) -> Arc<Self> {
        Arc::new(Self {
            pid,
            connections: connections.clone(),
            sandbox: sandbox.to_owned(),
            tag,
            kill_signal,
            signals: Mutex::default(),
            has_timed_out: AtomicBool::new(false),
            has_exited: AtomicBool::new(false),
            outcome: SetOnce::new(),
        })
    }

    pub async fn exit(&self) -> Result<Exit> {
        self.outcome.wait().await.clone()
    }

    /// A signal that stops, continues or is meant to end goes to the whole tree, and any other to the
    /// process. Once one has ended the process, the rest of the tree is killed after the grace.
    pub async fn kill(&self, signal: u8) -> Result<()> {
        self.send(signal, [KILL, TERM].contains(&signal)).await
    }

    /// Ends the tree, or what is left of it, with the process's kill signal and then KILL.
    pub async fn stop(&self) -> Result<()> {
        self.send(self.kill_signal, true).await?;
        if timeout(GRACE, self.outcome.wait()).await.is_err() {
            self.kill(KILL).await?;
        }
        Ok(())
    }

    async fn send(&self, signal: u8, ends_tree: bool) -> Result<()> {
        let mut signals = self.signals.lock().await;
        signals.may_be_fatal |= !HARMLESS.contains(&signal);
        if signal == KILL {
            signals.grace = Some(Duration::ZERO);
        } else if ends_tree {
            signals.grace.get_or_insert(GRACE);
        }
        let to_tree = ends_tree || [INT, QUIT, CONT, STOP].contains(&signal);
        let sent = async {
            let connection = self.connections.connect(&self.sandbox).await?;
            (connection.helper().await?.signal(self.tag, signal, to_tree)).await
        };
        match sent.await {
            // The process's own events report a loss, and a sweep follows it.
            Err(error) if !error.is_connection_lost() && !is_out_of_reach(&error) => Err(error),
            _ if self.has_exited.load(Ordering::SeqCst) => self.sweep(&mut signals).await,
            _ => Ok(()),
        }
    }

    /// # Cancel safety
    /// Dropping it drops `events`, which kills the tree.
    pub(super) async fn supervise(self: Arc<Self>, mut events: Events, deadline: Option<Instant>) {
        let finish = async {
            let status = events.exited().await;
            self.has_exited.store(true, Ordering::SeqCst);
            let _ = self.outcome.set(self.settle(status.clone()).await);
            // The deadline still holds for a child that keeps the output open.
            let ended = match status {
                Ok(_) => events.end().await,
                Err(error) => Err(error),
            };
            if let Err(error) = ended {
                (self.connections).sweep_after(&error, &self.sandbox, self.tag);
            }
            // A sweep that is under way is seen through.
            drop(self.signals.lock().await);
        };
        let time_out = async {
            if let Some(deadline) = deadline {
                expiry(deadline.saturating_duration_since(Instant::now())).await;
                let is_running = !self.has_exited.load(Ordering::SeqCst);
                self.has_timed_out.store(is_running, Ordering::SeqCst);
                if let Err(error) = self.stop().await {
                    let _ = self.outcome.set(Err(error));
                    return;
                }
            }
            pending().await
        };
        tokio::select! {
            () = finish => {}
            () = time_out => {}
        }
    }

    async fn settle(&self, status: Result<Status>) -> Result<Exit> {
        let (code, signal) = match status? {
            Status::Code(code) => (Some(code), None),
            Status::Signal(signal) => (None, Some(signal)),
        };
        let mut signals = self.signals.lock().await;
        if signal.is_some() && signals.may_be_fatal {
            signals.grace.get_or_insert(GRACE);
        }
        self.sweep(&mut signals).await?;
        Ok(Exit {
            code: OrNull(code),
            signal: OrNull(signal),
            has_timed_out: self.has_timed_out.load(Ordering::SeqCst),
        })
    }

    async fn sweep(&self, signals: &mut Signals) -> Result<()> {
        let Some(grace) = signals.grace else {
            return Ok(());
        };
        let sweep = |connection: Arc<dyn Connection>| async move {
            connection.helper().await?.sweep(self.tag, grace).await
        };
        // The tag is this process's alone, so this needs no lease.
        let sandbox = self.sandbox.as_str().into();
        let swept = (self.connections).retrying(&sandbox, Retry::Briefly, sweep);
        match swept.await {
            Err(error) if !is_out_of_reach(&error) => return Err(error),
            _ => signals.grace = None,
        }
        Ok(())
    }
}
