//! One process's part in a pool: it serves its waiters in order, and fills, tends and trims.
//! A round costs the same however large the pool is, since every process makes its own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use guest_protocol::lease::Stage;
use scopeguard::ScopeGuard;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::members::{Claim, Members, State};
use super::roster::{Roster, Slot, Tick};
use crate::error::{Error, Result, SdkClass};
use crate::provider::Entry;
use crate::runtime::leases::{Grant, MOVE_ON_AFTER};

const ROUND: Duration = Duration::from_secs(5);
/// While a waiter has no sandbox in sight.
const QUICK_ROUND: Duration = Duration::from_millis(500);
/// Besides one for each waiter.
const LOOKS_PER_ROUND: usize = 2;
/// A sandbox that comes back this soon needs no other in its place.
const REFILL_AFTER: Duration = Duration::from_millis(500);
const TRIM_AFTER: Duration = Duration::from_secs(60);
const LONGEST_BOOT: Duration = Duration::from_secs(240);
/// A sandbox that has not answered for this many times `ttlMs` gives up its place.
const WRECKED_AFTER_TTLS: u32 = 5;
/// Between searches for what other versions have left.
const CLEAR_UP_EVERY: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// After this many failures in a row, the waiters hear of it.
const PATIENCE: u32 = 3;

type Waiter = oneshot::Sender<Result<Offer>>;

pub enum Message {
    Wait(Waiter),
    Returned(Entry, State),
}

/// A lease on its way to a waiter. Dropped, it makes its sandbox ready again.
pub struct Offer(ScopeGuard<Grant, Box<dyn FnOnce(Grant) + Send>>);

impl Offer {
    pub fn accept(self) -> Grant {
        ScopeGuard::into_inner(self.0)
    }
}

enum Event {
    Listed(Tick, Result<Vec<(usize, Entry)>>),
    Made(usize, Result<(Entry, State)>),
    Took(usize, Tick, Entry, Result<Claim>),
    Tended(usize, Tick, Entry, Result<State>),
    ClearedUp,
}

/// Failures in a row of one kind of work.
struct Trouble {
    error: Error,
    count: u32,
    retry_at: Instant,
}

impl Trouble {
    /// Of work that was begun together, the first to fail counts.
    fn note(trouble: &mut Option<Self>, error: Error) {
        let earlier = match trouble {
            Some(trouble) if trouble.is_pausing() => return,
            _ => trouble.as_ref().map_or(0, |trouble| trouble.count),
        };
        let is_final = matches!(
            error,
            Error::InvalidArgument { .. } | Error::Unsupported { .. }
        );
        let count = (earlier + 1).max(if is_final { PATIENCE } else { 1 });
        let retry_at = Instant::now() + (FIRST_PAUSE * (1 << count.min(10)) / 2).min(LONGEST_PAUSE);
        *trouble = Some(Self {
            error,
            count,
            retry_at,
        });
    }

    fn is_pausing(&self) -> bool {
        Instant::now() < self.retry_at
    }
}

pub struct Keeper {
    members: Arc<Members>,
    own_inbox: mpsc::UnboundedSender<Message>,
    roster: Roster,
    waiters: VecDeque<Waiter>,
    work: FuturesUnordered<BoxFuture<'static, Event>>,
    /// When the last listing ended. Nothing is made before one has succeeded.
    listed: Option<Instant>,
    is_listing: bool,
    list_trouble: Option<Trouble>,
    make_trouble: Option<Trouble>,
    refill_at: Option<Instant>,
    surplus_since: Option<Instant>,
    /// `None` while that is under way.
    clear_up_at: Option<Instant>,
    /// How many more sandboxes that were never asked may be tried for a waiter in this round.
    /// In a busy pool most of them are taken.
    guesses: usize,
    /// Whether another process got to the last slot that this one tried.
    has_collided: bool,
}

impl Keeper {
    pub fn new(members: Arc<Members>, own_inbox: mpsc::UnboundedSender<Message>) -> Self {
        Self {
            roster: Roster::new(members.spec.max_size, members.spec.ttl * WRECKED_AFTER_TTLS),
            waiters: VecDeque::new(),
            work: FuturesUnordered::new(),
            listed: None,
            is_listing: false,
            list_trouble: None,
            make_trouble: None,
            refill_at: Some(Instant::now()),
            surplus_since: None,
            clear_up_at: Some(Instant::now()),
            guesses: 0,
            has_collided: false,
            members,
            own_inbox,
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        let closed = self.members.closed.clone();
        while !closed.is_cancelled() {
            self.waiters.retain(|waiter| !waiter.is_closed());
            self.take_for_waiters();
            self.fill();
            self.turn_away();
            if !self.is_listing && self.next_round() <= Instant::now() {
                self.list();
            }
            let wake_at = self.wake_at();
            let mut messages = Vec::new();
            tokio::select! {
                biased;
                () = closed.cancelled() => {}
                _ = inbox.recv_many(&mut messages, usize::MAX) => {}
                Some(event) = self.work.next() => self.handle(event),
                () = sleep_until(wake_at) => {}
            }
            messages
                .into_iter()
                .for_each(|message| self.receive(message));
        }
        drop(inbox);
        self.waiters.clear();
        while let Some(event) = self.work.next().await {
            if !matches!(event, Event::Listed(..)) {
                self.handle(event);
            }
        }
    }

    fn start<Work: Future<Output = Event> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Members>) -> Work,
    ) {
        self.work.push(work(self.members.clone()).boxed());
    }

    fn count(&self, test: impl Fn(&Slot) -> bool) -> usize {
        self.roster.slots.iter().filter(|slot| test(slot)).count()
    }

    /// How many sandboxes a waiter may have without a launch.
    fn in_sight(&self) -> usize {
        let is_free = |slot: &Slot, state| slot.taking.is_none() && slot.state == state;
        let unknown = self.count(|slot| is_free(slot, State::Unknown));
        self.count(|slot| is_free(slot, State::Ready) || is_prompt(slot))
            + unknown.min(self.guesses)
    }

    /// How many waiters have no sandbox in sight, and none being made.
    fn unserved(&self) -> usize {
        let making = self.members.making.lock().len();
        self.waiters.len().saturating_sub(self.in_sight() + making)
    }

    fn next_round(&self) -> Instant {
        let pause = match self.unserved() {
            0 => ROUND.min(self.members.spec.ttl / 2),
            _ => QUICK_ROUND,
        };
        match (&self.list_trouble, self.listed) {
            (Some(trouble), _) => trouble.retry_at,
            (None, Some(listed)) => listed + pause,
            (None, None) => Instant::now(),
        }
    }

    fn wake_at(&self) -> Instant {
        let (now, takes) = (
            Instant::now(),
            self.roster.slots.iter().flat_map(|slot| slot.taking),
        );
        let retry_at = self.make_trouble.as_ref().map(|trouble| trouble.retry_at);
        let deadlines = (takes.map(|began| began + MOVE_ON_AFTER))
            .chain(self.refill_at)
            .chain(retry_at);
        let round = if self.is_listing {
            now + ROUND
        } else {
            self.next_round()
        };
        deadlines.filter(|at| *at > now).fold(round, Instant::min)
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Wait(waiter) => {
                self.waiters.push_back(waiter);
                self.guesses += 1;
            }
            Message::Returned(sandbox, state) => {
                if let Some(index) = self.members.slot_of(&sandbox) {
                    self.roster.update(index, &sandbox, state, Tick::MAX);
                }
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Listed(began, listed) => {
                self.is_listing = false;
                match listed {
                    Ok(mut listed) => {
                        listed.retain(|(index, _)| !self.members.making.lock().contains(index));
                        (self.listed, self.list_trouble) = (Some(Instant::now()), None);
                        self.roster.merge(listed, began);
                        self.guesses = LOOKS_PER_ROUND + self.unserved();
                        self.take_for_waiters();
                        self.tend();
                        self.trim();
                        self.clear_up();
                    }
                    Err(error) => {
                        tracing::warn!("could not list the sandboxes of a pool");
                        Trouble::note(&mut self.list_trouble, error);
                    }
                }
            }
            Event::ClearedUp => self.clear_up_at = Some(Instant::now() + CLEAR_UP_EVERY),
            Event::Made(index, made) => self.made(index, made),
            Event::Took(index, began, sandbox, claim) => {
                if self.roster.slots[index].holds(&sandbox) {
                    self.roster.slots[index].taking = None;
                }
                match claim.unwrap_or(Err(State::Silent)) {
                    Ok(grant) => self.hand_over(index, grant),
                    Err(state) => self.roster.update(index, &sandbox, state, began),
                }
            }
            Event::Tended(index, began, sandbox, state) => {
                if self.roster.slots[index].holds(&sandbox) {
                    self.roster.slots[index].is_tended = false;
                }
                (self.roster).update(index, &sandbox, state.unwrap_or(State::Silent), began);
            }
        }
    }

    fn list(&mut self) {
        let began = self.roster.tick();
        self.is_listing = true;
        self.start(async move |members| {
            Event::Listed(began, members.until_closed(members.list()).await)
        });
    }

    fn clear_up(&mut self) {
        if self
            .clear_up_at
            .take_if(|at| *at <= Instant::now())
            .is_some()
        {
            self.start(async move |members| {
                let _ = (members.until_closed(members.remove_stopped_of_other_versions())).await;
                Event::ClearedUp
            });
        }
    }

    fn take_for_waiters(&mut self) {
        let asking = self.count(is_prompt);
        for _ in asking..self.waiters.len() {
            let began = self.roster.tick();
            let free = self.roster.slots.iter().enumerate().filter(|(_, slot)| {
                let is_guess = slot.state == State::Unknown && self.guesses > 0;
                (slot.state == State::Ready || is_guess) && slot.taking.is_none()
            });
            let free = free.filter_map(|(index, slot)| Some((slot.sandbox.as_ref()?, index)));
            let Some(index) = self.members.leases.choose(free) else {
                return;
            };
            let slot = &mut self.roster.slots[index];
            slot.taking = Some(Instant::now());
            self.guesses -= usize::from(slot.state == State::Unknown);
            let sandbox = slot.sandbox.clone().unwrap_or_default();
            self.start(async move |members| {
                let claim = members.until_closed(members.take(&sandbox)).await;
                Event::Took(index, began, sandbox, claim)
            });
        }
    }

    fn hand_over(&mut self, index: usize, grant: Grant) {
        let sandbox = &grant.holder.sandbox;
        self.roster.update(index, sandbox, State::Leased, Tick::MAX);
        let slot = &mut self.roster.slots[index];
        if slot.holds(sandbox) {
            (slot.is_ours, slot.is_lent) = (true, true);
        }
        // An answer this late leaves no time to renew.
        let is_stale = grant.expiry.instant < Instant::now() + grant.holder.ttl / 3;
        let (members, keeper) = (self.members.clone(), self.own_inbox.clone());
        let give_back = move |Grant { holder, .. }| {
            (members.context.spawn.clone())(Box::pin(async move {
                let state = members.offer(&holder).await;
                let _ = keeper.send(Message::Returned(holder.sandbox, state));
            }))
        };
        let offer = Offer(scopeguard::guard(grant, Box::new(give_back)));
        self.waiters.retain(|waiter| !waiter.is_closed());
        if !is_stale && let Some(waiter) = self.waiters.pop_front() {
            let _ = waiter.send(Ok(offer));
        }
    }

    /// What other processes are making counts towards the size, but may be for their own waiters.
    fn fill(&mut self) {
        if self.listed.is_none() {
            return;
        }
        let making = self.members.making.lock().clone();
        let for_waiters = self.unserved();
        let is_supply =
            |slot: &Slot| slot.may_soon_be_ready() && (slot.taking.is_none() || is_prompt(slot));
        let wanted = self.members.spec.size + self.waiters.len();
        let short = wanted.saturating_sub(self.count(is_supply) + making.len());

        let now = Instant::now();
        self.refill_at = (short > 0).then(|| self.refill_at.unwrap_or(now + REFILL_AFTER));
        let is_due = self.refill_at.is_some_and(|at| at <= now);
        let count = for_waiters.max(if is_due { short } else { 0 });
        let count = match &self.make_trouble {
            None => count,
            Some(trouble) => count.min(usize::from(making.is_empty() && !trouble.is_pausing())),
        };
        // Processes that fill the same gap should meet at one name, and those with waiters should not.
        let vacancies = (self.roster).vacancies(&making, self.has_collided && for_waiters > 0);
        for (nth, index) in vacancies.into_iter().take(count).enumerate() {
            if nth >= for_waiters && self.roster.slots[index].is_newly_vacant {
                continue;
            }
            self.members.making.lock().insert(index);
            self.start(async move |members| Event::Made(index, members.make(index).await));
        }
    }

    fn made(&mut self, index: usize, made: Result<(Entry, State)>) {
        self.members.making.lock().remove(&index);
        match made {
            Ok((sandbox, state)) => {
                self.roster.note(index, Some(sandbox), state, Tick::MAX);
                self.has_collided = state != State::Ready;
                if state == State::Ready {
                    (self.roster.slots[index].is_ours, self.make_trouble) = (true, None);
                }
            }
            Err(_) if self.members.closed.is_cancelled() => {}
            Err(error) => {
                tracing::warn!("could not launch or set up a sandbox of a pool");
                let is_taken = error.is(SdkClass::ALREADY_EXISTS);
                let state = if is_taken {
                    State::Foreign
                } else {
                    State::Vacant
                };
                self.roster.note(index, None, state, Tick::MAX);
                Trouble::note(&mut self.make_trouble, error);
            }
        }
    }

    /// Those whom nothing ready or on its way can serve. Once a pause is over they get a new attempt.
    fn turn_away(&mut self) {
        let mut troubles = [&self.make_trouble, &self.list_trouble]
            .into_iter()
            .flatten();
        let Some(trouble) =
            troubles.find(|trouble| trouble.count >= PATIENCE && trouble.is_pausing())
        else {
            return;
        };
        for waiter in self.waiters.drain(self.waiters.len() - self.unserved()..) {
            let _ = waiter.send(Err(trouble.error.clone()));
        }
    }

    /// Whatever has halted or is overdue, the sandbox that is next to go, and a few others in turn.
    fn tend(&mut self) {
        let ttl = self.members.spec.ttl;
        let overdue_as = |slot: &Slot| match (slot.state, slot.since.elapsed()) {
            (State::Booting, time) if time > LONGEST_BOOT => Some(State::Booting),
            (State::Blank, time) if time > ttl => Some(State::Blank),
            _ => None,
        };
        let slots = self.roster.slots.iter().enumerate();
        let mut idle = Vec::from_iter(slots.filter(|(_, slot)| {
            let is_busy = slot.is_tended || slot.taking.is_some();
            slot.sandbox.is_some() && !is_busy && !(slot.is_lent && slot.was_asked_within(ttl))
        }));
        fastrand::shuffle(&mut idle);
        idle.sort_by_key(|(_, slot)| slot.asked);
        let next_to_go = idle.iter().rfind(|(_, slot)| slot.state == State::Ready);
        let next_to_go = next_to_go.filter(|(_, slot)| !slot.was_asked_within(ROUND));
        let next_to_go = next_to_go.map(|(index, _)| *index);
        let mut looks = LOOKS_PER_ROUND + self.unserved();
        idle.retain(|(index, slot)| match slot.state {
            State::Halted | State::Spent | State::Abandoned(_)
                if !slot.was_asked_within(QUICK_ROUND) =>
            {
                true
            }
            _ if overdue_as(slot).is_some() || next_to_go == Some(*index) => true,
            State::Booting => false,
            _ => looks.checked_sub(1).map(|left| looks = left).is_some(),
        });
        let chosen = Vec::from_iter(idle.iter().map(|(index, slot)| (*index, overdue_as(slot))));
        for (index, overdue_as) in chosen {
            let (began, sandbox) = self.begin_tending(index);
            self.start(async move |members| {
                let state = members.tend(&sandbox, overdue_as).await;
                Event::Tended(index, began, sandbox, state)
            });
        }
    }

    /// Only what this process added or used, since another may want more to be ready.
    fn trim(&mut self) {
        let is_ready = |slot: &Slot| slot.state == State::Ready && slot.taking.is_none();
        let has_surplus = self.count(is_ready) > self.members.spec.size;
        self.surplus_since = has_surplus.then(|| self.surplus_since.unwrap_or_else(Instant::now));
        let is_spare = |slot: &Slot| is_ready(slot) && slot.is_ours;
        if self
            .surplus_since
            .is_some_and(|since| since.elapsed() > TRIM_AFTER)
            && let Some(index) = self.roster.slots.iter().rposition(is_spare)
        {
            let sandbox = self.roster.slots[index].sandbox.clone().unwrap_or_default();
            self.roster
                .update(index, &sandbox, State::Leaving, Tick::MAX);
            let (began, sandbox) = self.begin_tending(index);
            self.start(async move |members| {
                let state = members.retire(&sandbox, &[Stage::Ready]).await;
                Event::Tended(index, began, sandbox, state)
            });
        }
    }

    fn begin_tending(&mut self, index: usize) -> (Tick, Entry) {
        let began = self.roster.tick();
        let slot = &mut self.roster.slots[index];
        slot.is_tended = true;
        (began, slot.sandbox.clone().unwrap_or_default())
    }
}

/// Once a request for a lease is slow, another sandbox is asked as well. A spare lease is given back.
fn is_prompt(slot: &Slot) -> bool {
    slot.taking
        .is_some_and(|began| began.elapsed() < MOVE_ON_AFTER)
}
