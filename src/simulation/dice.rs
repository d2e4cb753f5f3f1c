//! A history's one source of chance.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::provider::memory::{Fate, Fault, Op};

#[derive(Clone)]
pub struct Dice(Arc<Mutex<fastrand::Rng>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))))
    }

    /// Drawn as a `u32`, so that a seed means the same on every platform.
    pub fn below(&self, bound: u32) -> u32 {
        self.0.lock().u32(..bound)
    }

    pub fn chance(&self, percent: u32) -> bool {
        self.below(100) < percent
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len().try_into().unwrap()) as usize].clone()
    }

    /// Mostly a few round numbers, so that events often tie.
    pub fn delay(&self) -> Duration {
        Duration::from_millis(match self.below(100) {
            0..50 => 0,
            50..96 => self.pick(&[1, 10, 10, 20, 50]),
            _ => self.pick(&[300, 2000, 20_000]),
        })
    }

    pub fn fate(&self, op: Op, fault_percent: u32) -> Fate {
        let is_create = op == Op::Create;
        let is_faulty = self.chance(fault_percent * if is_create { 2 } else { 1 });
        let fault = is_faulty.then(|| match self.below(if is_create { 4 } else { 3 }) {
            0 => self.pick(&[Fault::outage(), Fault::misleading()]),
            1 => Fault::ReplyLost,
            2 => Fault::Garbled(self.below(36).try_into().unwrap()),
            _ => Fault::LandsAfter(Duration::from_millis(
                self.pick(&[5, 400, 30_000, 94_999, 120_000]),
            )),
        });
        Fate {
            there: self.delay(),
            back: self.delay(),
            fault,
        }
    }
}
