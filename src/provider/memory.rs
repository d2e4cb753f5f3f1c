//! A backend in memory, for tests on a paused clock. Each request meets a [`Fate`]: it may be
//! slow, refused, carried out with its reply lost, or answered with nonsense.

mod client;
mod vm;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::BoxFuture;
use guest_protocol::record::{Answer, Call};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

pub use client::{CREATE_WINDOW, Client};
pub use vm::{Run, Vm, exit_code_of, log_of};

use super::{Connection, Pairs};
use crate::error::{Error, Result, SdkClass};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Prepare,
    Create,
    Get,
    List,
    Connect,
    Start,
    Stop,
    Kill,
    Remove,
    Exec,
}

#[derive(Clone, Default)]
pub struct Fate {
    /// How long the request takes to arrive.
    pub there: Duration,
    /// How long its reply takes.
    pub back: Duration,
    pub fault: Option<Fault>,
}

#[derive(Clone)]
pub enum Fault {
    Refused(Error),
    ReplyLost,
    /// A create whose reply is lost, and which takes effect this much later.
    LandsAfter(Duration),
    /// The number picks one of the ways to spoil a page or a command's result, or how many steps the
    /// helper takes before it dies.
    Garbled(u8),
}

impl Fault {
    pub fn outage() -> Self {
        Self::Refused(SdkClass::IO.error("the backend is out"))
    }

    /// An outage whose text could pass for news of the sandbox.
    pub fn misleading() -> Self {
        Self::Refused(
            SdkClass::IO.error("sandbox not found: the backend is not running, or already stopped"),
        )
    }
}

impl From<Fault> for Fate {
    fn from(fault: Fault) -> Self {
        Self {
            fault: Some(fault),
            ..Self::default()
        }
    }
}

/// A request that reached a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effect {
    pub client: usize,
    pub op: Op,
    pub vm: usize,
    pub at: Instant,
}

/// Answers the calls about records, in place of each sandbox's own.
pub type StandIn = Arc<dyn Fn(Call) -> BoxFuture<'static, Result<Answer>> + Send + Sync>;

#[derive(Default)]
pub struct Backend {
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// Every sandbox that there has been. The index is its identity.
    pub vms: Vec<Vm>,
    pub holders: BTreeMap<String, usize>,
    /// Every request, and the client that sent it.
    pub requests: Vec<(usize, Op)>,
    pub effects: Vec<Effect>,
    /// None of their requests arrives any more.
    pub dead_clients: BTreeSet<usize>,
    /// As on the cloud.
    pub lacks_kill: bool,
    /// Decides the fates that have not been planned.
    pub weather: Option<Box<dyn FnMut(Op) -> Fate + Send>>,
    pub stand_in: Option<StandIn>,
    planned: VecDeque<(Op, Fate)>,
    connections: Vec<Weak<dyn Connection>>,
}

impl Backend {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Sets the fate of the next request of this kind that has none yet.
    pub fn plan(&self, op: Op, fate: impl Into<Fate>) {
        self.state().planned.push_back((op, fate.into()));
    }

    pub fn count(&self, op: Op) -> usize {
        let state = self.state();
        state.requests.iter().filter(|sent| sent.1 == op).count()
    }

    pub fn holder(&self, name: &str) -> Option<usize> {
        self.state().holders.get(name).copied()
    }

    /// How many connections somebody still holds.
    pub fn connections_held(&self) -> usize {
        self.state()
            .connections
            .iter()
            .filter_map(Weak::upgrade)
            .count()
    }

    /// A client like the built-in provider, which knows sandboxes by identity.
    pub fn client(self: &Arc<Self>, id: usize) -> Client {
        Client {
            backend: self.clone(),
            id,
            is_native: true,
        }
    }

    fn fate(&self, client: usize, op: Op) -> Fate {
        let mut state = self.state();
        if state.dead_clients.contains(&client) {
            return Fault::outage().into();
        }
        state.requests.push((client, op));
        let place = state.planned.iter().position(|planned| planned.0 == op);
        match place.and_then(|place| state.planned.remove(place)) {
            Some((_, fate)) => fate,
            None => (state.weather.as_mut()).map_or_else(Fate::default, |weather| weather(op)),
        }
    }
}

/// These are also what a stranger can do to the backend.
impl State {
    /// Replaces any holder of the name.
    pub fn create(&mut self, name: &str, labels: Pairs) -> usize {
        self.remove(name);
        self.vms.push(Vm::new(name, labels));
        self.holders.insert(name.to_owned(), self.vms.len() - 1);
        self.vms.len() - 1
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(id) = self.holders.remove(name) {
            self.vms[id].halt();
            self.vms[id].is_removed = true;
        }
    }

    pub fn rename(&mut self, name: &str) {
        if let Some(id) = self.holders.remove(name) {
            self.vms[id].listed_as = format!("{name}-renamed-{id}");
            self.holders.insert(self.vms[id].listed_as.clone(), id);
        }
    }

    pub fn restart(&mut self, name: &str) {
        if let Some(&id) = self.holders.get(name) {
            self.vms[id].halt();
            self.vms[id].is_running = true;
        }
    }
}

/// Always gives way, so that every step is a point at which a call can be dropped or overtaken.
pub async fn pause(time: Duration) {
    if time.is_zero() {
        tokio::task::yield_now().await;
    } else {
        tokio::time::sleep(time).await;
    }
}
