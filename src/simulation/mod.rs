//! Seeded histories of many callers on several runtimes, over faulty backends, on a paused clock.
//!
//! `SIM_SEEDS=100000` runs that many. `SIM_SEED=7` replays one, and with `--nocapture` shows it.

mod calls;
mod dice;
mod logs;
mod pools;
mod promises;
mod sdk;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use futures::future::LocalBoxFuture;
use tokio::time::Instant;
use world::World;

const DEFAULT_SEEDS: u64 = 1000;

/// A run that met none of these would prove little about them.
const MUST_HAPPEN: [&str; 23] = [
    "A stranger left it saving_state",
    "A stranger renamed",
    "A stranger reused the pids of runs",
    "Destroy failed with Sdk",
    "Exec failed with ConnectionLost",
    "Exec failed with UnknownOutcome",
    "Find failed with BackendBusy",
    "Find failed with BackendPoisoned",
    "Find failed with LookupTimeout",
    "Find failed with Pagination",
    "Launch failed with CreateTimeout",
    "Launch was dropped",
    "Launch was reported",
    "Collect succeeded",
    "Status failed with RunLost",
    "Submit failed with SessionConflict",
    "Submit was dropped",
    "Submit was reconciled",
    "Write met a conflict",
    "Write succeeded",
    "Write was a duplicate",
    "Write was dropped",
    "Close succeeded",
];

/// What happened in a history, in order.
#[derive(Debug, PartialEq, Eq)]
struct Line {
    /// When, and to which call.
    context: String,
    event: String,
}

struct Journal {
    began: Instant,
    lines: parking_lot::Mutex<Vec<Line>>,
    is_shown: bool,
}

impl Journal {
    fn new(is_shown: bool) -> Self {
        let (began, lines) = (Instant::now(), Default::default());
        Self {
            began,
            lines,
            is_shown,
        }
    }

    fn record(&self, subject: &str, event: impl Into<String>) {
        let (context, event) = (
            format!("{:?} {subject}", self.began.elapsed()),
            event.into(),
        );
        if self.is_shown {
            println!("{context}: {event}");
        }
        self.lines.lock().push(Line { context, event });
    }

    fn take(&self) -> Vec<Line> {
        std::mem::take(&mut self.lines.lock())
    }
}

type History = fn(u64, bool) -> LocalBoxFuture<'static, Vec<Line>>;

const CALLS: History =
    |seed, is_shown| Box::pin(async move { World::new(seed, is_shown).run().await });
const POOLS: History = |seed, is_shown| Box::pin(pools::history(seed, is_shown));

fn play(history: History, seed: u64, is_shown: bool) -> Vec<Line> {
    let run = || {
        fastrand::seed(seed);
        let mut tokio = tokio::runtime::Builder::new_current_thread();
        let tokio = tokio.enable_time().start_paused(true).build().unwrap();
        logs::check_during(|| tokio.block_on(history(seed, is_shown)))
    };
    catch_unwind(run).unwrap_or_else(|_| {
        panic!("Replay this with: SIM_SEED={seed} cargo test promises_hold -- --nocapture")
    })
}

fn number_in(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    let number = text.parse();
    Some(number.unwrap_or_else(|_| panic!("{variable} must be a whole number")))
}

/// `cost` is how many plain histories one of these is worth.
fn explore(history: History, cost: u64, must_happen: &[&str]) {
    if let Some(seed) = number_in("SIM_SEED") {
        play(history, seed, true);
        return;
    }
    let seeds = number_in("SIM_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let mut tally = BTreeMap::<String, u64>::new();
    for line in (0..seeds / cost).flat_map(|seed| play(history, seed, false)) {
        *tally.entry(line.event).or_default() += 1;
    }
    println!("{} seeds: {tally:#?}", seeds / cost);
    for event in must_happen.iter().filter(|_| seeds >= DEFAULT_SEEDS) {
        assert!(tally.contains_key(*event), "in no history: {event}");
    }
}

#[test]
fn the_promises_hold_in_every_history() {
    explore(CALLS, 1, &MUST_HAPPEN);
}

#[test]
fn in_pools_the_promises_hold_in_every_history() {
    explore(POOLS, 5, &pools::MUST_HAPPEN);
}

#[test]
fn a_seed_replays_its_history() {
    for (history, seeds) in [(CALLS, 50), (POOLS, 10)] {
        for seed in 0..seeds {
            let [first, second] = [(); 2].map(|()| play(history, seed, false));
            assert_eq!(first, second, "seed {seed}");
        }
    }
}
