//! Seeded histories of many callers on several runtimes, over faulty backends, on a paused clock.
//!
//! `SIM_SEEDS=100000` runs that many. `SIM_SEED=7` replays one, and with `--nocapture` shows it.

mod calls;
mod dice;
mod logs;
mod promises;
mod sdk;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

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

fn history(seed: u64, is_shown: bool) -> Vec<Line> {
    let run = || {
        let mut tokio = tokio::runtime::Builder::new_current_thread();
        let tokio = tokio.enable_time().start_paused(true).build().unwrap();
        logs::check_during(|| tokio.block_on(async { World::new(seed, is_shown).run().await }))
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

#[test]
fn the_six_promises_hold_in_every_history() {
    if let Some(seed) = number_in("SIM_SEED") {
        history(seed, true);
        return;
    }
    let seeds = number_in("SIM_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let mut tally = BTreeMap::<String, u64>::new();
    for line in (0..seeds).flat_map(|seed| history(seed, false)) {
        *tally.entry(line.event).or_default() += 1;
    }
    println!("{seeds} seeds: {tally:#?}");
    for event in MUST_HAPPEN.iter().filter(|_| seeds >= DEFAULT_SEEDS) {
        assert!(tally.contains_key(*event), "in no history: {event}");
    }
}

#[test]
fn a_seed_replays_its_history() {
    for seed in 0..50 {
        assert_eq!(history(seed, false), history(seed, false), "seed {seed}");
    }
}
