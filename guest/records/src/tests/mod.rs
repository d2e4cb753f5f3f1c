//! The records on a guest in memory. [`each_crash`] ends an action before each of its steps in turn.

mod input;
mod lease;
mod runs;

use std::time::Duration;

use guest_protocol::Owner;
use guest_protocol::run::{Job, State};

use crate::admission::claim;
use crate::memory::{Guest, Handle};
use crate::{Folder, Record, System, observe};

const NAME: &str = "job";
const PID: u32 = 7;

fn job(command: &str) -> Job {
    Job {
        command: command.to_owned(),
        is_interactive: true,
        ..Job::default()
    }
}

impl Guest {
    fn runs(&self) -> Handle {
        self.make("/runs").unwrap()
    }

    fn submit(&self, job: &Job, pid: u32) -> Option<Record<'_, Self>> {
        self.start_process(pid);
        claim(self, &self.runs(), NAME, job, (pid, Owner::default())).ok()?
    }

    fn record(&self) -> Record<'_, Self> {
        Record::open(self, &self.runs(), NAME).unwrap().unwrap()
    }

    fn state(&self) -> State {
        observe(self, &self.runs(), NAME, None).unwrap().state
    }

    /// Writes files by hand, as another client would.
    fn put(&self, folder: &str, files: &[(&str, &str)]) {
        let folder = self.make(folder).unwrap();
        for (name, content) in files {
            folder.replace(name, content.as_bytes()).unwrap();
        }
    }

    /// Another process removes the run's record while this one is reading its state.
    fn remove_meanwhile(&self) {
        let runs = self.runs();
        let remove = move || runs.remove(NAME).unwrap();
        self.machine().meanwhile = Some(("exit", Box::new(remove)));
    }

    fn kill(&self, pid: u32) {
        self.machine().processes.remove(&pid);
    }

    fn wait(&self, seconds: u64) {
        self.pause(Duration::from_secs(seconds));
    }
}

/// How an action was cut short.
#[derive(Debug)]
struct Crash {
    /// The name of the step that it did not take. `None` if it took them all.
    #[expect(dead_code, reason = "a failure prints it")]
    before: Option<String>,
    /// If so, each inode may or may not have what was not synced. If not, only the process died.
    lost_power: bool,
}

/// How many outcomes of a loss of power are tried at each step, beside those in which all or none of
/// what was not synced is lost.
const LOSSES: u64 = 40;

fn each_crash<T>(
    prepare: impl Fn() -> Guest,
    action: impl Fn(&Guest) -> T,
    check: impl Fn(&Guest, &T, &Crash),
) {
    let whole = prepare();
    whole.machine().steps.clear();
    action(&whole);
    let steps = whole.machine().steps.clone();
    assert!(!steps.is_empty());
    let mixes = (1..=LOSSES).map(|seed| seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 17);
    let disks = Vec::from_iter(mixes.chain([0, u64::MAX]).map(Some).chain([None]));
    for count in 0..=steps.len() {
        for written in &disks {
            let mut guest = prepare();
            guest.machine().steps_left = Some(count);
            let outcome = action(&guest);
            guest.machine().steps_left = None;
            if let Some(written) = written {
                guest.lose_power(|inode| written >> (inode % 47) & 1 == 1);
            }
            let crash = Crash {
                before: steps.get(count).cloned(),
                lost_power: written.is_some(),
            };
            check(&guest, &outcome, &crash);
        }
    }
}
