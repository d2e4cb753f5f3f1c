//! A process from its start on: its signals and its exit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::{OptionFuture, pending};
use tokio::sync::{Mutex, SetOnce, mpsc, watch};
use tokio::time::{Instant, timeout};

use super::output::Buffer;
use crate::budget::expiry;
use crate::data::{OrNull, ToJs};
use crate::error::{Error, Result};
use crate::guest::{calls, verdict};
use crate::provider::signal::{CONT, INT, KILL, QUIT, STOP, TERM};
use crate::provider::{Connection, ExecOutput, ExecRequest, Input, Terminal};
use crate::runtime::connections::{Connections, Retry, is_out_of_reach};
use crate::runtime::scripts::answer;

/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);
/// The signals that do not end a process by default: CHLD to TTOU, URG and WINCH.
const HARMLESS: [u8; 8] = [17, 18, 19, 20, 21, 22, 23, 28];

#[derive(Clone, Copy, ToJs)]
pub struct Exit {
    /// `None` after a death by signal.
    pub code: OrNull<i64>,
    /// The agent does not say which it was, so this is set only for one of ours that cannot have been survived.
    pub signal: OrNull<u8>,
    #[js(ts = "boolean")]
    pub has_timed_out: bool,
}

pub struct Child {
    pub pid: u32,
    connections: Arc<Connections>,
    sandbox: String,
    tag: u64,
    control: mpsc::UnboundedSender<Input>,
    /// Held while a signal is on its way, so that signals keep their order and the exit waits for them.
    signals: Mutex<Signals>,
    has_timed_out: AtomicBool,
    /// From the agent's report on. The pid may then be another's.
    has_exited: AtomicBool,
    /// Each pump of its output holds a receiver.
    pub(super) pumps: watch::Sender<()>,
    failure: SetOnce<Error>,
    outcome: SetOnce<Result<Exit>>,
}

#[derive(Default)]
struct Signals {
    fatal: Option<u8>,
    /// Whether one was sent that the process may have died of, by way of a handler.
    may_be_fatal: bool,
    /// Whether the tree was told to end, and has not been swept since.
    owes_sweep: bool,
}

impl Child {
    pub(super) fn new(
        connections: &Arc<Connections>,
        sandbox: &str,
        tag: u64,
        pid: u32,
        control: mpsc::UnboundedSender<Input>,
    ) -> Arc<Self> {
        Arc::new(Self {
            pid,
            connections: connections.clone(),
            sandbox: sandbox.to_owned(),
            tag,
            control,
            signals: Mutex::default(),
            has_timed_out: AtomicBool::new(false),
            has_exited: AtomicBool::new(false),
            pumps: watch::Sender::default(),
            failure: SetOnce::new(),
            outcome: SetOnce::new(),
        })
    }

    pub async fn exit(&self) -> Result<Exit> {
        self.outcome.wait().await.clone()
    }

    pub fn resize(&self, size: Terminal) {
        self.send(Input::Resize(size));
    }

    /// A signal that stops, continues or is meant to end goes to the whole tree, and any other to the
    /// process. Once one has ended the process, the rest of the tree is killed after the grace.
    pub async fn kill(&self, signal: u8) -> Result<()> {
        let mut signals = self.signals.lock().await;
        let pid = (!self.has_exited.load(Ordering::SeqCst)).then_some(self.pid);
        let to_tree = [INT, QUIT, KILL, TERM, CONT, STOP].contains(&signal);
        let request = ExecRequest {
            is_urgent: true,
            ..ExecRequest::as_root(calls::signal(self.tag, pid, signal, to_tree))
        };
        let sent = async {
            self.connections
                .connect(&self.sandbox)
                .await?
                .exec(request)
                .await
        };
        let is_fatal = match sent.await {
            Ok(output) if output.code == Some(0) => {
                !HARMLESS.contains(&signal)
                    && verdict::takes_default_action(&answer(&output), signal)
            }
            // A guest with no process to spare can still signal the group.
            _ => {
                self.send(Input::Signal(signal));
                signal == KILL
            }
        };
        signals.may_be_fatal |= !HARMLESS.contains(&signal);
        signals.fatal = signals.fatal.or(is_fatal.then_some(signal));
        signals.owes_sweep |= is_fatal || [KILL, TERM].contains(&signal);
        if is_fatal || pid.is_none() {
            self.sweep(&mut signals).await?;
        }
        Ok(())
    }

    /// Ends the tree, or what is left of it, with TERM and then KILL.
    pub async fn stop(&self) -> Result<()> {
        self.kill(TERM).await?;
        if timeout(GRACE, self.outcome.wait()).await.is_err() {
            self.kill(KILL).await?;
        }
        Ok(())
    }

    pub(super) fn send(&self, input: Input) {
        let _ = self.control.send(input);
    }

    /// Kills the process, whose streams can no longer be trusted.
    pub(super) fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
    }

    /// # Cancel safety
    /// Dropping it drops `running`, which kills the tree.
    pub(super) async fn supervise(
        self: Arc<Self>,
        running: impl Future<Output = Result<ExecOutput>>,
        deadline: Option<Instant>,
        screen: Option<Arc<Buffer>>,
    ) {
        let screen = scopeguard::guard(screen, |screen| {
            screen
                .into_iter()
                .for_each(|screen| screen.end(Err(Error::Closed)))
        });
        let exited = async {
            let ended = tokio::select! {
                // A lost connection fails the pumps too, and only `running` then sweeps.
                biased;
                ended = running => ended,
                failure = self.failure.wait() => Err(failure.clone()),
            };
            self.has_exited.store(true, Ordering::SeqCst);
            if let Some(screen) = &*screen {
                screen.end(ended.clone().map(drop));
            }
            let output = ended?;
            let mut signals = self.signals.lock().await;
            signals.owes_sweep |=
                output.was_signalled && signals.may_be_fatal && signals.fatal.is_none();
            self.sweep(&mut signals).await?;
            Ok(Exit {
                code: OrNull(output.code.filter(|_| !output.was_signalled)),
                signal: OrNull(signals.fatal.filter(|_| output.was_signalled)),
                has_timed_out: self.has_timed_out.load(Ordering::SeqCst),
            })
        };
        let time_out = async {
            let left = deadline?.saturating_duration_since(Instant::now());
            expiry(left).await;
            self.has_timed_out
                .store(!self.has_exited.load(Ordering::SeqCst), Ordering::SeqCst);
            self.stop().await.map_err(|error| self.fail(error)).ok()
        };
        let hold_back = OptionFuture::from(screen.as_deref().map(|screen| self.hold_back(screen)));
        let finish = async {
            let _ = self.outcome.set(exited.await);
            // The deadline still holds for a child that keeps the output open.
            self.pumps.closed().await;
            // A sweep that is under way is seen through.
            drop(self.signals.lock().await);
        };
        let beside = async {
            tokio::join!(time_out, hold_back);
            pending().await
        };
        tokio::select! {
            () = finish => {}
            () = beside => {}
        }
    }

    /// A terminal's output comes from the agent itself, so only stopping the processes slows it.
    async fn hold_back(&self, screen: &Buffer) {
        loop {
            screen.flood().await;
            // The script's answer queues behind whatever has piled up in the guest.
            while self.kill(STOP).await.is_ok() && !screen.catch_up().await {}
            let _ = self.kill(CONT).await;
        }
    }

    async fn sweep(&self, signals: &mut Signals) -> Result<()> {
        if !signals.owes_sweep {
            return Ok(());
        }
        let grace = if signals.fatal == Some(KILL) {
            Duration::ZERO
        } else {
            GRACE
        };
        let sweep = |connection: Arc<dyn Connection>| async move {
            connection.exec(ExecRequest::sweep(self.tag, grace)).await
        };
        match self
            .connections
            .retrying(&self.sandbox, Retry::Briefly, sweep)
            .await
        {
            Err(error) if !is_out_of_reach(&error) => return Err(error),
            _ => signals.owes_sweep = false,
        }
        Ok(())
    }
}
