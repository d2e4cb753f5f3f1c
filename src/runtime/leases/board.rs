//! What one runtime's calls have lately learnt of each sandbox's lease, so that they spread out
//! and do not ask what another has just asked.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::provider::{Entry, Identity};

const FORGET_AFTER: Duration = Duration::from_secs(600);
const SWEEP_EVERY: Tick = 1024;

/// Orders events, which a clock may not.
pub type Tick = u64;

#[derive(Default)]
pub struct Board(watch::Sender<State>);

#[derive(Default)]
struct State {
    now: Tick,
    notes: HashMap<Identity, Note>,
}

struct Note {
    /// When each attempt began that may still take the lease, or give it back.
    attempts: Vec<Tick>,
    /// It was leased at this time or later.
    busy_at: Tick,
    freed_at: Tick,
    is_silent: bool,
    touched: Instant,
}

impl Note {
    fn is_busy_since(&self, since: Tick) -> bool {
        self.busy_at > since.max(self.freed_at)
    }
}

impl Board {
    pub fn now(&self) -> Tick {
        self.0.borrow().now
    }

    fn update(&self, sandbox: &Entry, change: impl FnOnce(&mut Note, Tick)) -> Tick {
        let mut now = 0;
        self.0.send_modify(|state| {
            state.now += 1;
            now = state.now;
            if now % SWEEP_EVERY == 0 {
                let is_recent = |note: &Note| note.touched.elapsed() < FORGET_AFTER;
                (state.notes).retain(|_, note| is_recent(note) || !note.attempts.is_empty());
            }
            let note = state.notes.entry(sandbox.identity.clone());
            let note = note.or_insert_with(|| Note {
                attempts: Vec::new(),
                busy_at: 0,
                freed_at: 0,
                is_silent: false,
                touched: Instant::now(),
            });
            note.touched = Instant::now();
            change(note, now);
        });
        now
    }

    pub fn begin_attempt(&self, sandbox: &Entry) -> Tick {
        self.update(sandbox, |note, now| note.attempts.push(now))
    }

    pub fn end_attempt(&self, sandbox: &Entry, began: Tick) {
        self.update(sandbox, |note, _| note.attempts.retain(|at| *at != began));
    }

    /// `None` is now.
    pub fn note_busy(&self, sandbox: &Entry, at: Option<Tick>) {
        self.update(sandbox, |note, now| {
            note.busy_at = note.busy_at.max(at.unwrap_or(now))
        });
    }

    pub fn note_free(&self, sandbox: &Entry) {
        self.update(sandbox, |note, now| note.freed_at = now);
    }

    pub fn note_silent(&self, sandbox: &Entry, is_silent: bool) {
        self.update(sandbox, |note, _| note.is_silent = is_silent);
    }

    pub fn is_busy_since(&self, sandbox: &Entry, since: Tick) -> bool {
        let state = self.0.borrow();
        (state.notes.get(&sandbox.identity)).is_some_and(|note| note.is_busy_since(since))
    }

    /// The likeliest to answer and be free. The one that was last seen free also has a connection.
    /// Equals are picked at random, so that processes spread out.
    pub fn best<'a, T>(&self, among: impl Iterator<Item = (&'a Entry, T)>) -> Option<T> {
        let state = self.0.borrow();
        let rank = |note: &Note| {
            let doubts = (note.is_silent, note.attempts.len(), note.is_busy_since(0));
            (doubts, Reverse(note.freed_at))
        };
        let best = among.min_by_key(|(sandbox, _)| {
            let note = state.notes.get(&sandbox.identity);
            (note.map(rank).unwrap_or_default(), fastrand::u32(..))
        });
        best.map(|(_, chosen)| chosen)
    }

    /// Waits out the attempts on these sandboxes that are under way now.
    pub async fn settled(&self, sandboxes: &[&Entry]) {
        let now = self.now();
        let is_settled = |state: &State| {
            let notes = sandboxes
                .iter()
                .flat_map(|at| state.notes.get(&at.identity));
            notes.flat_map(|note| &note.attempts).all(|at| *at > now)
        };
        let _ = self.0.subscribe().wait_for(is_settled).await;
    }
}
