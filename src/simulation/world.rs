//! One history: its backends, its runtimes, and the course that it takes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::dice::Dice;
use super::logs::SECRET;
use super::sdk::{FakeSdk, Slot};
use super::{Journal, Line};
use crate::budget::Budget;
use crate::error::Error;
use crate::provider::injected::InjectedProvider;
use crate::provider::injected::gate::Gate;
use crate::provider::memory::{Backend, State, pause};
use crate::provider::{BackendConfig, Pairs, Provider, Spawner};
use crate::runtime::{Runtime, Settings};

/// Few, so that they are fought over.
pub const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const DEEDS: [&str; 7] = [
    "created",
    "removed",
    "restarted",
    "renamed",
    "reused the pids of runs",
    "left it crashed",
    "left it saving_state",
];
/// Longer than any chain of delays.
const AGES: Duration = Duration::from_secs(24 * 60 * 60);

pub fn pool_label() -> Pairs {
    vec![("pool".to_owned(), "yes".to_owned())]
}

pub struct World {
    pub dice: Dice,
    pub is_native: bool,
    /// The last is the injected SDK's default, which is no runtime's.
    pub backends: [Arc<Backend>; 3],
    pub hosts: Vec<Host>,
    gate: Arc<Gate>,
    slot: Slot,
    scope_fault_percent: Arc<Mutex<u32>>,
    tasks: Arc<Mutex<Vec<JoinHandle<()>>>>,
    pub journal: Journal,
}

pub struct Host {
    pub id: usize,
    pub runtime: Arc<Runtime>,
    pub backend: Arc<Backend>,
    pub ledger: Mutex<Ledger>,
}

/// What a runtime's callers have asked for and been told. Times are of the first occasion.
#[derive(Default)]
pub struct Ledger {
    pub returned: BTreeSet<usize>,
    /// By the label of the launch.
    pub reported: BTreeSet<String>,
    /// The identities that lookups returned.
    pub shown: BTreeSet<usize>,
    /// By identity, or by name where there are no identities.
    pub adopted: BTreeMap<String, Instant>,
    pub asked_to_halt: BTreeMap<String, Instant>,
    /// How many creates had been sent when `close` ended.
    pub creates_at_close: Option<usize>,
}

impl Ledger {
    /// Whether a sandbox was renamed, and its old name has since meant another of this runtime's.
    pub fn is_superseded(&self, state: &State, id: usize) -> bool {
        let name = &state.vms[id].name;
        let is_ours = |other: usize| {
            self.returned.contains(&other) || self.adopted.contains_key(&other.to_string())
        };
        state.vms[id].listed_as != *name
            && (id + 1..state.vms.len())
                .any(|later| state.vms[later].name == *name && is_ours(later))
    }
}

impl World {
    pub fn new(seed: u64, is_shown: bool) -> Arc<Self> {
        let dice = Dice::new(seed);
        let backends: [Arc<Backend>; 3] = Default::default();
        let fault_percent = dice.pick(&[0, 5, 10, 25]);
        for backend in &backends {
            let (mut state, weather) = (backend.state(), dice.clone());
            state.weather = Some(Box::new(move |op| weather.fate(op, fault_percent)));
            state.lacks_kill = dice.chance(50);
            for name in ["a", "b-bystander", "c-bystander", "z-bystander"] {
                state.create(name, pool_label());
            }
        }
        let mut world = Self {
            is_native: dice.chance(60),
            slot: Arc::new(Mutex::new(backends[2].clone())),
            scope_fault_percent: Arc::new(Mutex::new(dice.pick(&[0, 0, 2]))),
            hosts: Vec::new(),
            gate: Arc::default(),
            tasks: Arc::default(),
            journal: Journal::new(is_shown),
            dice,
            backends,
        };
        // Two runtimes share a backend, and a third has its own.
        world.hosts = [(0, 0), (1, 0), (2, 1)].map(|at| world.host(at)).into();
        Arc::new(world)
    }

    fn host(&self, (id, backend_number): (usize, usize)) -> Host {
        let backend = self.backends[backend_number].clone();
        let tasks = self.tasks.clone();
        let spawn: Spawner = Arc::new(move |task| tasks.lock().push(tokio::spawn(task)));
        let provider: Arc<dyn Provider> = if self.is_native {
            Arc::new(backend.client(id))
        } else {
            let sdk = FakeSdk {
                slot: self.slot.clone(),
                host: id,
                // Only the key tells the backends apart.
                config: BackendConfig::Cloud {
                    url: Some("http://127.0.0.1".to_owned()),
                    api_key: format!("{SECRET}-{backend_number}"),
                },
                backend: backend.clone(),
                dice: self.dice.clone(),
                scope_fault_percent: self.scope_fault_percent.clone(),
            };
            Arc::new(InjectedProvider {
                sdk: Arc::new(sdk),
                gate: self.gate.clone(),
                queue_budget: Budget::from_ms(self.dice.pick(&[50.0, 30_000.0, 30_000.0])),
                spawn: spawn.clone(),
            })
        };
        let settings = Settings {
            replace_existing: self.dice.chance(25),
            ..Settings::for_tests()
        };
        Host {
            id,
            runtime: Runtime::new(settings, provider, spawn),
            backend,
            ledger: Mutex::default(),
        }
    }

    pub async fn run(self: Arc<Self>) -> Vec<Line> {
        let callers = 0..3 + self.dice.below(6);
        let callers = callers.map(|caller| tokio::spawn(self.clone().caller(caller)));
        let callers = futures::future::try_join_all(callers);
        let (called, ()) = tokio::join!(biased; timeout(AGES, callers), self.stranger());
        called.expect("a call never ended").unwrap();

        sleep(AGES).await;
        self.check_nothing_is_under_way();
        for host in &self.hosts {
            self.check_history(host);
        }
        self.destroy_everything().await;
        self.journal.take()
    }

    /// Changes sandboxes behind the runtimes' backs.
    async fn stranger(&self) {
        for _ in 0..self.dice.below(12) {
            pause(self.dice.delay() * 4).await;
            let (backend, name) = (self.dice.pick(&[0, 0, 1]), self.dice.pick(&NAMES));
            let deed = self.dice.pick(&DEEDS);
            let mut state = self.backends[backend].state();
            match (deed, state.holders.get(name).copied()) {
                ("created", _) => drop(state.create(name, pool_label())),
                (_, None) => continue,
                ("removed", _) => state.remove(name),
                ("restarted", _) => state.restart(name),
                // A name is all that an injected SDK knows, or the search for a lost create.
                ("renamed", Some(vm)) if !self.is_native || state.vms[vm].was_disowned => continue,
                ("renamed", _) => state.rename(name),
                ("reused the pids of runs", Some(vm)) => state.vms[vm].reuse_pids_of_runs(),
                (_, Some(vm)) => {
                    state.vms[vm].halt();
                    state.vms[vm].halted_as = deed.strip_prefix("left it ");
                }
            }
            let subject = format!("{name} on backend {backend}");
            self.journal.record(&subject, format!("A stranger {deed}"));
        }
    }

    fn check_nothing_is_under_way(&self) {
        for task in self.tasks.lock().drain(..) {
            let ended = tokio::task::unconstrained(task).now_or_never();
            ended.expect("a task is left").unwrap();
        }
        for host in &self.hosts {
            assert!(host.runtime.is_idle(), "a create or a dial is left");
        }
        assert_eq!(self.gate.waiter_count(), 0, "a waiter is left");
        match self.gate.enter("", Budget::from_ms(0.0)).now_or_never() {
            Some(Ok(_)) => assert!(Arc::ptr_eq(&self.slot.lock(), &self.backends[2])),
            Some(Err(Error::BackendPoisoned { .. })) => {}
            _ => panic!("the gate is still held"),
        }
        self.gate.reset();
    }

    /// In fair weather, each runtime must be able to destroy all that it returned.
    async fn destroy_everything(&self) {
        *self.scope_fault_percent.lock() = 0;
        for host in &self.hosts {
            host.backend.state().weather = None;
            for name in host.runtime.remembered_names() {
                host.runtime.sandboxes.destroy(&name).await.unwrap();
            }
            assert_eq!(host.runtime.remembered_names(), [""; 0]);
            let (state, ledger) = (host.backend.state(), host.ledger.lock());
            for &vm in &ledger.returned {
                let is_dealt_with = state.vms[vm].is_removed || ledger.is_superseded(&state, vm);
                assert!(
                    is_dealt_with,
                    "promise 3: sandbox {vm} was returned unowned"
                );
            }
        }
        for backend in &self.backends {
            assert_eq!(backend.connections_held(), 0, "a connection is left");
        }
    }
}
