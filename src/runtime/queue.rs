//! First come, first served, for each key.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) struct Queue<Key>(Arc<Mutex<Lines<Key>>>);

struct Lines<Key> {
    issued: u64,
    waiters: HashMap<Key, BTreeMap<u64, Arc<Notify>>>,
}

/// A place in the line of each of its keys, which is given up when this is dropped.
pub(super) struct Ticket<Key: Eq + Hash> {
    lines: Arc<Mutex<Lines<Key>>>,
    number: u64,
    keys: Vec<Key>,
    moved_up: Arc<Notify>,
}

impl<Key> Default for Queue<Key> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Lines {
            issued: 0,
            waiters: HashMap::new(),
        })))
    }
}

impl<Key: Clone + Eq + Hash> Queue<Key> {
    /// Joins all of the lines at one moment, so that no two tickets wait for each other.
    pub fn join(&self, keys: Vec<Key>) -> Ticket<Key> {
        let mut lines = self.0.lock();
        lines.issued += 1;
        let (number, moved_up) = (lines.issued, Arc::new(Notify::new()));
        for key in &keys {
            let line = lines.waiters.entry(key.clone()).or_default();
            line.insert(number, moved_up.clone());
        }
        Ticket {
            lines: self.0.clone(),
            number,
            keys,
            moved_up,
        }
    }
}

impl<Key: Eq + Hash> Ticket<Key> {
    /// Waits until every earlier ticket that shares a key has been dropped.
    pub async fn turn(&self) {
        for key in &self.keys {
            while !self.is_first_for(key) {
                self.moved_up.notified().await;
            }
        }
    }

    fn is_first_for(&self, key: &Key) -> bool {
        self.lines.lock().waiters[key].keys().next() == Some(&self.number)
    }
}

impl<Key: Eq + Hash> Drop for Ticket<Key> {
    fn drop(&mut self) {
        let waiters = &mut self.lines.lock().waiters;
        for key in &self.keys {
            let Some(line) = waiters.get_mut(key) else {
                continue;
            };
            line.remove(&self.number);
            match line.values().next() {
                Some(first) => first.notify_one(),
                None => drop(waiters.remove(key)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_ticket_waits_for_all_before_it_though_one_between_leaves() {
        let queue = Queue::default();
        let has_turn = |ticket: &Ticket<&str>| ticket.turn().now_or_never().is_some();
        let first = queue.join(vec!["a", "a"]);
        let leaver = queue.join(vec!["a", "b"]);
        let last = queue.join(vec!["b", "a"]);
        assert!(has_turn(&first) && has_turn(&queue.join(vec!["c"])));
        drop(leaver);
        assert!(!has_turn(&last));
        drop(first);
        assert!(has_turn(&last));
        drop(last);
        assert!(queue.0.lock().waiters.is_empty());
    }
}
