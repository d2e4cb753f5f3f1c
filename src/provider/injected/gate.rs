//! Guards an injected SDK's default backend, which is one slot for the whole environment.
//!
//! Fairness: calls on the backend that holds the slot share its scope while nobody waits. Once
//! anyone waits, all who come later queue behind. A scope that closes hands the gate to the oldest
//! waiter alone, who opens a scope of their own.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use crate::budget::{Budget, first_of};
use crate::error::{Error, Result};

#[derive(Default)]
pub struct Gate {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    scope: Option<Arc<Scope>>,
    queue: VecDeque<Waiter>,
    /// The waiter who has been handed the gate and has not yet woken to take it.
    reserved_for: Option<u64>,
    poison: Option<Error>,
    tickets: u64,
}

struct Waiter {
    ticket: u64,
    wake: oneshot::Sender<()>,
}

/// One call of `withDefaultBackend`.
struct Scope {
    backend: String,
    /// Changed only under the gate's lock. A scope that has emptied is closing and takes nobody.
    permits: Mutex<usize>,
    emptied: CancellationToken,
    phase: Mutex<Phase>,
    /// Wakes participants in the order in which they came, which a `watch` channel does not.
    phase_changed: Notify,
}

#[derive(Clone)]
enum Phase {
    Opening,
    Open,
    Closed(Result<()>),
}

/// A place in a scope. Dropping it leaves.
pub struct Permit {
    gate: Arc<Gate>,
    scope: Arc<Scope>,
}

/// The duty to open a new scope, and to report how that goes.
pub struct Opener {
    gate: Arc<Gate>,
    scope: Arc<Scope>,
}

pub enum ScopeEnd {
    Restored,
    /// The slot was never changed, so nothing is in doubt.
    NeverEntered(Error),
    /// The slot now holds an unknown backend.
    RestoreFailed(Error),
}

/// The waiters whom a poisoning turned away. They hear of it, in order, when this is dropped.
#[must_use]
pub struct TurnedAway(#[expect(dead_code, reason = "dropping a waiter wakes it")] VecDeque<Waiter>);

impl Gate {
    /// Takes a permit in a scope for `backend`, waiting at most `budget` for the gate.
    ///
    /// # Cancel safety
    /// A dropped waiter leaves the queue, and passes on the gate if it had been handed it.
    pub async fn enter(
        self: &Arc<Self>,
        backend: &str,
        budget: Budget,
    ) -> Result<(Permit, Option<Opener>)> {
        let (place, woken) = {
            let mut state = self.state.lock();
            state.check_poison()?;
            if state.queue.is_empty() && state.reserved_for.is_none() {
                match &state.scope {
                    None => return Ok(self.open(&mut state, backend)),
                    Some(scope) if scope.backend == backend && !scope.emptied.is_cancelled() => {
                        return Ok((self.permit(scope), None));
                    }
                    Some(_) => {}
                }
            }
            state.tickets += 1;
            let ticket = state.tickets;
            let (wake, woken) = oneshot::channel();
            state.queue.push_back(Waiter { ticket, wake });
            (Place { gate: self, ticket }, woken)
        };

        // No answer is awaited here, so a late timer earns no more time.
        let deadline = tokio::time::sleep(budget.duration());
        let was_woken = !budget.is_spent() && first_of(deadline, woken).await.is_some();
        let mut state = self.state.lock();
        state.check_poison()?;
        if !was_woken || state.reserved_for != Some(place.ticket) {
            return Err(Error::BackendBusy {
                waited_ms: budget.ms,
            });
        }
        state.reserved_for = None;
        Ok(self.open(&mut state, backend))
    }

    /// A waiter who has been handed the gate is not counted.
    pub fn waiter_count(&self) -> usize {
        self.state.lock().queue.len()
    }

    /// For tests of poisoning, which nothing else undoes. Waiters are forgotten, not woken.
    pub fn reset(&self) {
        let mut state = self.state.lock();
        let fresh = State {
            tickets: state.tickets,
            ..State::default()
        };
        // Dropping a waiter would wake it.
        std::mem::forget(std::mem::replace(&mut *state, fresh).queue);
    }

    fn open(self: &Arc<Self>, state: &mut State, backend: &str) -> (Permit, Option<Opener>) {
        let scope = Arc::new(Scope {
            backend: backend.to_owned(),
            permits: Mutex::new(0),
            emptied: CancellationToken::new(),
            phase: Mutex::new(Phase::Opening),
            phase_changed: Notify::new(),
        });
        state.scope = Some(scope.clone());
        let permit = self.permit(&scope);
        let gate = self.clone();
        (permit, Some(Opener { gate, scope }))
    }

    fn permit(self: &Arc<Self>, scope: &Arc<Scope>) -> Permit {
        *scope.permits.lock() += 1;
        Permit {
            gate: self.clone(),
            scope: scope.clone(),
        }
    }
}

impl State {
    fn check_poison(&self) -> Result<()> {
        match &self.poison {
            None => Ok(()),
            Some(cause) => Err(Error::BackendPoisoned {
                cause: Box::new(cause.clone()),
            }),
        }
    }

    fn hand_over(&mut self) {
        let next = self.queue.pop_front();
        self.reserved_for = next.as_ref().map(|waiter| waiter.ticket);
        if let Some(waiter) = next {
            // If the waiter is being dropped, its `Place` passes the gate on.
            let _ = waiter.wake.send(());
        }
    }
}

struct Place<'a> {
    gate: &'a Gate,
    ticket: u64,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.gate.state.lock();
        state.queue.retain(|waiter| waiter.ticket != self.ticket);
        if state.reserved_for == Some(self.ticket) {
            state.hand_over();
        }
    }
}

impl Permit {
    /// Waits until the SDK has switched to this permit's backend. Only then may a call be made.
    pub async fn entered(&self) -> Result<()> {
        let phase = self.scope.reach(|phase| !matches!(phase, Phase::Opening));
        match phase.await {
            Phase::Closed(outcome) => outcome,
            _ => Ok(()),
        }
    }

    /// Leaves, then waits for the scope to close, so that every participant hears of a failed restore.
    pub async fn leave(self) -> Result<()> {
        let scope = self.scope.clone();
        drop(self);
        match scope.reach(|phase| matches!(phase, Phase::Closed(_))).await {
            Phase::Closed(outcome) => outcome,
            _ => Ok(()),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let _state = self.gate.state.lock();
        let mut permits = self.scope.permits.lock();
        *permits -= 1;
        if *permits == 0 {
            self.scope.emptied.cancel();
        }
    }
}

impl Scope {
    async fn reach(&self, is_reached: impl Fn(&Phase) -> bool) -> Phase {
        loop {
            let changed = self.phase_changed.notified();
            let phase = self.phase.lock().clone();
            if is_reached(&phase) {
                return phase;
            }
            changed.await;
        }
    }

    fn advance(&self, phase: Phase) {
        *self.phase.lock() = phase;
        self.phase_changed.notify_waiters();
    }
}

impl Opener {
    pub fn mark_entered(&self) {
        self.scope.advance(Phase::Open);
    }

    /// Waits until the last participant has left.
    pub async fn emptied(&self) {
        self.scope.emptied.cancelled().await;
    }

    pub fn close(self, end: ScopeEnd) -> Option<TurnedAway> {
        let (outcome, poison) = match end {
            ScopeEnd::Restored => (Ok(()), None),
            ScopeEnd::NeverEntered(error) => (Err(error), None),
            ScopeEnd::RestoreFailed(error) => (Err(error.clone()), Some(error)),
        };
        self.scope.advance(Phase::Closed(outcome));

        let mut state = self.gate.state.lock();
        // After a reset, the gate is no longer this scope's to free.
        state
            .scope
            .take_if(|scope| Arc::ptr_eq(scope, &self.scope))?;
        if poison.is_none() {
            state.hand_over();
            return None;
        }
        state.poison = poison;
        Some(TurnedAway(std::mem::take(&mut state.queue)))
    }
}

#[cfg(test)]
mod exploration;
#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;
