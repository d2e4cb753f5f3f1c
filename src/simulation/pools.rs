//! One history of a pool that three processes share, while they, their tenants and the backend fail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::calls::cut_short;
use super::dice::Dice;
use super::logs::{SECRET, check_text};
use super::world::pool_label;
use super::{Journal, Line};
use crate::budget::Budget;
use crate::error::{Error, SdkClass};
use crate::provider::memory::{Backend, Op, pause};
use crate::provider::{Address, Entry, POOL_LABEL, Source};
use crate::runtime::commands::Command;
use crate::runtime::pools::{Pool, PoolSpec, PoolStats};
use crate::runtime::sandboxes::Launch;
use crate::runtime::{Runtime, Settings};

pub const MUST_HAPPEN: [&str; 14] = [
    "A process closed its pool",
    "A process died",
    "A set-up failed",
    "A stranger crashed a sandbox",
    "A stranger hung a sandbox",
    "A stranger took a name",
    "A stale tenant was refused",
    "A stale tenant was refused by a sandbox that had another",
    "A tenant died",
    "A tenant got a reused sandbox",
    "A tenant lost its lease",
    "A waiter got the set-up's error",
    "A waiter timed out",
    "A waiter was dropped",
];

const TTL: Duration = Duration::from_secs(10);
const SETUP_ERROR: SdkClass = SdkClass::new("Error", "setup");

struct Scene {
    dice: Dice,
    backend: Arc<Backend>,
    journal: Journal,
    size: usize,
    max_size: usize,
    reuses: bool,
    setup_fault_percent: Mutex<u32>,
    /// By sandbox: whether its set-up has succeeded.
    setups: Mutex<BTreeMap<usize, bool>>,
    /// By sandbox: until when each tenant had the right to it.
    tenancies: Mutex<BTreeMap<usize, Vec<Option<Instant>>>>,
    /// By sandbox: when a stranger first halted it.
    crashes: Mutex<BTreeMap<usize, Instant>>,
}

fn vm_of(sandbox: &Entry) -> usize {
    sandbox.identity.as_ref().unwrap().parse().unwrap()
}

pub async fn history(seed: u64, is_shown: bool) -> Vec<Line> {
    let dice = Dice::new(seed);
    let size = dice.pick(&[0, 1, 2]);
    let scene = Arc::new(Scene {
        backend: Arc::default(),
        journal: Journal::new(is_shown),
        max_size: size + dice.pick(&[1, 2]),
        reuses: dice.chance(50),
        setup_fault_percent: Mutex::new(dice.pick(&[0, 10, 70])),
        setups: Mutex::default(),
        tenancies: Mutex::default(),
        crashes: Mutex::default(),
        dice: dice.clone(),
        size,
    });
    // Neither is this pool's, though both have its labels.
    scene.backend.state().create("bystander", pool_label());
    let (_, other) = scene.open(9, "another image");
    drop(other.acquire(None).await.unwrap().release().await);
    other.close().await;
    let first_vm = scene.backend.state().vms.len();
    scene.backend.state().effects.clear();

    let fault_percent = dice.pick(&[0, 5, 15]);
    scene.backend.state().weather = Some(Box::new(move |op| dice.fate(op, fault_percent)));
    let processes = join_all((0..3).map(|client| scene.process(client)));
    let played = timeout(Duration::from_secs(86_400), processes);
    let (played, ()) = tokio::join!(biased; played, scene.stranger());
    played.expect("a call never ended");

    scene.recover(first_vm).await;
    scene.check_halts(first_vm);
    scene.journal.take()
}

impl Scene {
    fn open(self: &Arc<Self>, client: usize, image: &str) -> (Arc<Runtime>, Pool) {
        let spawn = Arc::new(|task| drop(tokio::spawn(task)));
        let provider = Arc::new(self.backend.client(client));
        let settings = Settings {
            replace_existing: true,
            ..Settings::for_tests()
        };
        let scene = self.clone();
        let set_up = move |sandbox: Entry, _| scene.clone().set_up(client, vm_of(&sandbox)).boxed();
        let spec = PoolSpec {
            launch: Launch {
                source: Some(Source::Image(image.to_owned())),
                labels: pool_label(),
                env: vec![("TOKEN".to_owned(), SECRET.to_owned())],
                ..Launch::default()
            },
            size: self.size,
            max_size: self.max_size,
            ttl: TTL,
            labels: pool_label(),
            version: None,
            keep: TTL,
            reuses: self.reuses,
            setup: (image == "image").then(|| Arc::new(set_up) as _),
        };
        let runtime = Runtime::new(settings, provider, spawn);
        let (pool, keeping) = Pool::open(&runtime, spec).unwrap();
        tokio::spawn(keeping);
        (runtime, pool)
    }

    async fn set_up(self: Arc<Self>, client: usize, vm: usize) -> Result<(), Error> {
        let earlier = self.setups.lock().insert(vm, false);
        assert_eq!(earlier, None, "sandbox {vm} was set up twice");
        // A slow set-up could outlast the time that a recovery is given.
        if self.backend.state().weather.is_some() {
            pause(self.dice.delay()).await;
        }
        let percent = *self.setup_fault_percent.lock();
        if self.dice.chance(percent) || self.backend.state().dead_clients.contains(&client) {
            self.journal
                .record(&format!("sandbox {vm}"), "A set-up failed");
            return Err(SETUP_ERROR.error("the set-up failed"));
        }
        self.setups.lock().insert(vm, true);
        Ok(())
    }

    async fn process(self: &Arc<Self>, client: usize) {
        let ((runtime, pool), subject) = (self.open(client, "image"), format!("process {client}"));
        let tenants = join_all((0..1 + self.dice.below(3)).map(async |_| {
            for _ in 0..4 {
                pause(self.dice.delay()).await;
                self.tenant(&runtime, &pool, &subject).await;
            }
        }));
        let fate = async {
            sleep(Duration::from_millis(
                self.dice.pick(&[20, 200, 2000, 30_000]),
            ))
            .await;
            match self.dice.below(4) {
                0 => {
                    self.backend.state().dead_clients.insert(client);
                    self.journal.record(&subject, "A process died");
                }
                1 => self.journal.record(&subject, "A process closed its pool"),
                _ => return,
            }
            pool.close().await;
        };
        tokio::join!(biased; tenants, fate);
        pool.close().await;
    }

    async fn tenant(&self, runtime: &Runtime, pool: &Pool, subject: &str) {
        let record = |event| self.journal.record(subject, event);
        let limit = Budget::from_ms(self.dice.pick(&[30.0, 5000.0, 120_000.0]));
        let polls = if self.dice.chance(15) { 1 } else { u32::MAX };
        let held = match cut_short(pool.acquire(Some(limit)), polls, self.dice.chance(50)).await {
            Some(Ok(held)) => held,
            Some(Err(error)) if error.is(SETUP_ERROR) => {
                return record("A waiter got the set-up's error");
            }
            Some(Err(error)) if error.is(SdkClass::POOL_TIMEOUT) => {
                return record("A waiter timed out");
            }
            Some(Err(error)) => return check_text(&error.to_string()),
            None => return record("A waiter was dropped"),
        };
        let vm = vm_of(&held.grant().holder.sandbox);
        let turn = self.move_in(vm, subject);
        let handle = Address {
            name: held.grant().holder.sandbox.name.clone(),
            pass: Some(held.grant().pass()),
        };
        let stay = self.dice.delay() + TTL * self.dice.pick(&[0, 0, 0, 2]);
        tokio::select! {
            biased;
            _ = held.until_lost() => record("A tenant lost its lease"),
            () = pause(stay) => {}
        }
        self.tenancies.lock().get_mut(&vm).unwrap()[turn] = Some(Instant::now());
        if self.dice.chance(15) {
            record("A tenant died");
            // It wakes from a pause, perhaps after its lease has passed on.
            drop(held);
            sleep(TTL * self.dice.pick(&[0, 1, 3])).await;
        } else {
            let _ = held.release().await;
        }
        pause(self.dice.delay()).await;
        self.trespass(runtime, &handle, (vm, turn), subject).await;
    }

    /// Runs a command with the handle of a tenancy that is over, which must reach no later tenant.
    async fn trespass(
        &self,
        runtime: &Runtime,
        handle: &Address,
        (vm, turn): (usize, usize),
        subject: &str,
    ) {
        let has_successor = self.tenancies.lock()[&vm].len() > turn + 1;
        let text = format!("exec stale {vm} {turn}");
        let command = Command {
            text: text.clone(),
            ..Command::default()
        };
        let outcome = runtime.commands.exec(handle, command).await;
        for (index, sandbox) in self.backend.state().vms.iter().enumerate() {
            let is_others = index != vm || has_successor;
            assert!(
                !is_others || !sandbox.executed.contains(&text),
                "promise 7: tenant {turn} of sandbox {vm} reached a later one in sandbox {index}"
            );
        }
        if let Err(Error::LeaseLost { .. }) = outcome {
            let event = match has_successor {
                true => "A stale tenant was refused by a sandbox that had another",
                false => "A stale tenant was refused",
            };
            self.journal.record(subject, event);
        }
    }

    /// Says which of the sandbox's tenants this is.
    fn move_in(&self, vm: usize, subject: &str) -> usize {
        assert_eq!(
            self.setups.lock().get(&vm),
            Some(&true),
            "sandbox {vm} was not set up"
        );
        let (mut state, mut tenancies) = (self.backend.state(), self.tenancies.lock());
        let was_dirty = std::mem::replace(&mut state.vms[vm].is_dirty, true);
        assert!(!was_dirty, "sandbox {vm} has its last tenant's processes");
        let identity = state.vms[vm].label(POOL_LABEL);
        let members = (state.vms.iter())
            .filter(|other| !other.is_removed && other.label(POOL_LABEL) == identity);
        assert!(members.count() <= self.max_size, "the pool is too large");

        let earlier = tenancies.entry(vm).or_default();
        assert!(self.reuses || earlier.is_empty(), "sandbox {vm} was reused");
        assert!(
            earlier.iter().all(Option::is_some),
            "sandbox {vm} has two tenants"
        );
        let event = if earlier.is_empty() {
            "A tenant got a new sandbox"
        } else {
            "A tenant got a reused sandbox"
        };
        self.journal
            .record(&format!("{subject}, sandbox {vm}"), event);
        earlier.push(None);
        earlier.len() - 1
    }

    async fn stranger(&self) {
        for _ in 0..self.dice.below(5) {
            pause(self.dice.delay() * 8).await;
            let mut state = self.backend.state();
            let vm = state.vms.len() - 1;
            if !self.setups.lock().contains_key(&vm) {
                continue;
            }
            let name = state.vms[vm].name.clone();
            let deed = match self.dice.below(3) {
                0 => {
                    state.vms[vm].hung_until = Some(Instant::now() + TTL * 3);
                    "A stranger hung a sandbox"
                }
                1 => {
                    self.crashes.lock().entry(vm).or_insert(Instant::now());
                    state.vms[vm].halt();
                    "A stranger crashed a sandbox"
                }
                _ if state.holders.contains_key(&name) => continue,
                _ => {
                    state.create(&name, pool_label());
                    "A stranger took a name"
                }
            };
            self.journal.record(&name, deed);
        }
    }

    /// In fair weather a new process mends whatever was left, and can then remove all of it.
    async fn recover(self: &Arc<Self>, first_vm: usize) {
        self.backend.state().weather = None;
        *self.setup_fault_percent.lock() = 0;
        sleep(Duration::from_secs(600)).await;
        let count = |is_member: bool| {
            let vms = &self.backend.state().vms[first_vm..];
            let left = vms.iter().filter(|vm| !vm.is_removed);
            left.filter(|vm| vm.label(POOL_LABEL).is_some() == is_member)
                .count()
        };
        let (_, pool) = self.open(3, "image");
        sleep(TTL * 4).await;
        let ready = count(true);
        assert_eq!(
            pool.stats().await.unwrap(),
            PoolStats {
                ready,
                ..PoolStats::default()
            }
        );
        assert!(
            ready >= self.size.min(self.max_size - count(false)),
            "the pool was not refilled"
        );
        pool.destroy().await.unwrap();
        assert_eq!(count(true), 0, "promise 3: a sandbox is left");
    }

    fn check_halts(&self, first_vm: usize) {
        let (state, tenancies) = (self.backend.state(), self.tenancies.lock());
        let halts = state
            .effects
            .iter()
            .filter(|done| matches!(done.op, Op::Stop | Op::Kill | Op::Remove));
        for halt in halts {
            let is_member = halt.vm >= first_vm && state.vms[halt.vm].label(POOL_LABEL).is_some();
            assert!(is_member, "promise 4: {halt:?}");
            let had_crashed = self
                .crashes
                .lock()
                .get(&halt.vm)
                .is_some_and(|at| *at <= halt.at);
            let mut turns = tenancies.get(&halt.vm).into_iter().flatten();
            let is_early = turns.any(|until| Some(halt.at) < *until);
            assert!(
                had_crashed || !is_early,
                "promise 4: a tenant had the right to {halt:?}"
            );
        }
    }
}
