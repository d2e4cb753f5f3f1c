//! What one process believes of a pool's slots. A stale belief costs a request, and is never unsafe.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::members::{MAX_SLOTS, State};
use crate::provider::Entry;

/// Orders news, which a clock may not.
pub type Tick = u64;

pub struct Roster {
    pub slots: Vec<Slot>,
    max_size: usize,
    /// A sandbox that has not answered for this long counts as wrecked.
    wrecked_after: Duration,
    now: Tick,
}

#[derive(Clone)]
pub struct Slot {
    pub sandbox: Option<Entry>,
    pub state: State,
    /// When it came into this state.
    pub since: Instant,
    /// When its guest last answered, or failed to.
    pub asked: Option<Instant>,
    pub is_tended: bool,
    /// When a request for its lease began that has not ended.
    pub taking: Option<Instant>,
    /// Whether this process made it or has leased it.
    pub is_ours: bool,
    /// Whether the lease is with a caller in this process.
    pub is_lent: bool,
    /// Whether the last listing was the first to show it empty. Whoever emptied it may be filling it.
    pub is_newly_vacant: bool,
    noted_at: Tick,
}

impl Slot {
    fn vacant() -> Self {
        Self {
            sandbox: None,
            state: State::Vacant,
            since: Instant::now(),
            asked: None,
            is_tended: false,
            taking: None,
            is_ours: false,
            is_lent: false,
            is_newly_vacant: false,
            noted_at: 0,
        }
    }

    pub fn holds(&self, sandbox: &Entry) -> bool {
        (self.sandbox.as_ref()).is_some_and(|known| known.identity == sandbox.identity)
    }

    pub fn may_soon_be_ready(&self) -> bool {
        use State::{Blank, Booting, Ready, Starting, Unknown};
        matches!(self.state, Booting | Unknown | Blank | Starting | Ready)
    }

    pub fn was_asked_within(&self, time: Duration) -> bool {
        self.asked.is_some_and(|asked| asked.elapsed() < time)
    }

    fn set(&mut self, sandbox: Option<Entry>, state: State) {
        if !sandbox.as_ref().is_some_and(|sandbox| self.holds(sandbox)) || state == State::Vacant {
            *self = Self::vacant();
        }
        if self.state != state {
            (self.state, self.since) = (state, Instant::now());
        }
        self.is_lent &= state == State::Leased;
        self.sandbox = sandbox.filter(|_| state != State::Vacant);
    }
}

impl Roster {
    pub fn new(max_size: usize, wrecked_after: Duration) -> Self {
        let slots = vec![Slot::vacant(); max_size];
        Self {
            slots,
            max_size,
            wrecked_after,
            now: 0,
        }
    }

    pub fn tick(&mut self) -> Tick {
        self.now += 1;
        self.now
    }

    /// News that was asked for at `began`. It is dropped if later news has overtaken it.
    pub fn note(&mut self, index: usize, sandbox: Option<Entry>, state: State, began: Tick) {
        let now = self.tick();
        let slot = &mut self.slots[index];
        if slot.noted_at <= began {
            slot.set(sandbox, state);
            (slot.noted_at, slot.asked) = (now, Some(Instant::now()));
        }
    }

    /// News of one sandbox, which means nothing if another has its slot by now.
    pub fn update(&mut self, index: usize, sandbox: &Entry, state: State, began: Tick) {
        if self.slots[index].holds(sandbox) {
            self.note(index, self.slots[index].sandbox.clone(), state, began);
        }
    }

    pub fn merge(&mut self, listed: Vec<(usize, Entry)>, began: Tick) {
        // Another process may allow more.
        let len = (listed.iter().map(|(index, _)| index + 1)).fold(self.slots.len(), usize::max);
        self.slots.resize(len, Slot::vacant());
        let mut holders = vec![None; len];
        for (index, sandbox) in listed {
            holders[index] = Some(sandbox);
        }
        let slots = self.slots.iter_mut().zip(holders);
        for (slot, holder) in slots.filter(|(slot, _)| slot.noted_at <= began) {
            let state = match holder
                .as_ref()
                .map(|holder| (State::listed_as(holder), slot.holds(holder)))
            {
                None if slot.state == State::Foreign => continue,
                None => State::Vacant,
                Some((State::Unknown, true)) if slot.state != State::Booting => slot.state,
                Some((listed, _)) => listed,
            };
            let is_newly_vacant = holder.is_none() && slot.sandbox.is_some();
            slot.set(holder, state);
            slot.is_newly_vacant = is_newly_vacant;
        }
    }

    /// How many sandboxes have one of the pool's names, and do not count towards its size. A wreck may
    /// still have a tenant, and so is not destroyed. Only so many are replaced, in case all are.
    fn set_aside(&self) -> usize {
        let count = |test: &dyn Fn(&&Slot) -> bool| self.slots.iter().filter(test).count();
        let wrecks =
            count(&|slot| slot.state == State::Silent && slot.since.elapsed() > self.wrecked_after);
        count(&|slot| slot.state == State::OtherVersion) + wrecks.min(self.max_size)
    }

    /// The slots that could take a sandbox: first those that this process has just emptied, and
    /// last those that a stranger had. Otherwise the lowest come first, unless `at_random`.
    pub fn vacancies(&mut self, making: &BTreeSet<usize>, at_random: bool) -> Vec<usize> {
        let names = (self.max_size + self.set_aside()).min(MAX_SLOTS);
        (self.slots).resize(self.slots.len().max(names), Slot::vacant());
        let is_taken =
            |index: &usize| self.slots[*index].sandbox.is_some() || making.contains(index);
        let room = names.saturating_sub((0..self.slots.len()).filter(is_taken).count());
        let mut free = Vec::from_iter((0..names).filter(|index| !is_taken(index)));
        if at_random {
            fastrand::shuffle(&mut free);
        }
        free.sort_by_key(|index| {
            let slot = &self.slots[*index];
            (
                slot.state == State::Foreign,
                slot.asked.is_none(),
                slot.is_newly_vacant,
            )
        });
        free.truncate(room);
        free
    }
}
