//! Takes the gate through every event in every state that four callers can reach.
//!
//! After each event, the whole of the gate's state must be the model's. Orders that lead to one
//! state therefore share their future, and trying each event once in each state covers them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::model::{Answer, Caller, End, Event, Model};
use super::{Gate, Opener, Permit, ScopeEnd};
use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass};

/// The clock moves only for `Event::Expire`, and by this much.
const TICK_MS: u32 = 10;

#[derive(Default)]
struct Search {
    /// For each state, in how many orders a history can go on from it to its end.
    orders: HashMap<Model, u64>,
    transitions: usize,
    /// Between them, these take every transition.
    paths: Vec<Vec<Event>>,
}

impl Search {
    fn visit(&mut self, model: Model, path: &mut Vec<Event>) -> u64 {
        if let Some(&orders) = self.orders.get(&model) {
            self.paths.push(path.clone());
            return orders;
        }
        let mut orders = 0;
        for event in model.events() {
            let mut next = model.clone();
            next.apply(event);
            self.transitions += 1;
            path.push(event);
            orders += self.visit(next, path);
            path.pop();
        }
        if orders == 0 {
            self.paths.push(path.clone());
            orders = 1;
        }
        self.orders.insert(model, orders);
        orders
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

type Entering = BoxFuture<'static, Result<(Permit, Option<Opener>)>>;

enum Call {
    Waiting(Entering, Arc<Woken>, u64),
    Seated(Permit),
    Leaving(BoxFuture<'static, Result<()>>),
}

#[derive(Default)]
struct Real {
    gate: Arc<Gate>,
    calls: Vec<Call>,
    opener: Option<Opener>,
}

fn failure(end: End) -> Error {
    SdkClass::INTERNAL.error(format!("{end:?}"))
}

fn heard(outcome: Result<()>) -> String {
    outcome.map_or_else(|error| error.to_string(), |()| "Restored".to_owned())
}

impl Real {
    fn poll(&mut self, place: usize, mut entering: Entering) -> Answer {
        let woken = Arc::new(Woken::default());
        let waker = Waker::from(woken.clone());
        let (call, answer) = match entering.poll_unpin(&mut Context::from_waker(&waker)) {
            Poll::Pending => {
                let ticket = self.gate.state.lock().tickets;
                (Call::Waiting(entering, woken, ticket), Answer::Queued)
            }
            Poll::Ready(Ok((permit, None))) => (Call::Seated(permit), Answer::Joined),
            Poll::Ready(Ok((permit, Some(opener)))) => {
                assert!(self.opener.replace(opener).is_none(), "two scopes at once");
                (Call::Seated(permit), Answer::Opened)
            }
            Poll::Ready(Err(Error::BackendBusy { .. })) => return Answer::Busy,
            Poll::Ready(Err(Error::BackendPoisoned { cause })) => {
                assert_eq!(cause.to_string(), "RestoreFailed");
                return Answer::Poisoned;
            }
            Poll::Ready(Err(error)) => panic!("{error}"),
        };
        self.calls.insert(place, call);
        answer
    }

    async fn apply(&mut self, event: Event, budget: Budget) -> Option<Answer> {
        match event {
            Event::Arrive(backend) => {
                let gate = self.gate.clone();
                let entering = async move { gate.enter(backend, budget).await };
                return Some(self.poll(self.calls.len(), entering.boxed()));
            }
            Event::Resume(place) => match self.calls.remove(place) {
                Call::Waiting(entering, ..) => return Some(self.poll(place, entering)),
                _ => panic!("only a waiter resumes"),
            },
            Event::Leave(place) => match self.calls.remove(place) {
                Call::Seated(permit) => {
                    let mut leaving = permit.leave().boxed();
                    assert!((&mut leaving).now_or_never().is_none());
                    self.calls.insert(place, Call::Leaving(leaving));
                }
                _ => panic!("only a participant leaves"),
            },
            Event::Expire(_) => tokio::time::advance(Duration::from_millis(TICK_MS.into())).await,
            Event::Withdraw(place) => drop(self.calls.remove(place)),
            Event::Enter => self.opener.as_ref().unwrap().mark_entered(),
            Event::Close(end) => self.close(end),
        }
        None
    }

    fn close(&mut self, end: End) {
        drop(self.opener.take().unwrap().close(match end {
            End::Restored => ScopeEnd::Restored,
            End::NeverEntered => ScopeEnd::NeverEntered(failure(end)),
            End::RestoreFailed => ScopeEnd::RestoreFailed(failure(end)),
        }));
        self.calls.retain_mut(|call| {
            let Call::Leaving(leaving) = call else {
                return true;
            };
            assert_eq!(leaving.now_or_never().map(heard), Some(format!("{end:?}")));
            false
        });
    }

    fn compare(&mut self, model: &Model) {
        assert_eq!(self.calls.len(), model.callers.len());
        let (mut queue, mut granted) = (Vec::new(), None);
        for (call, &caller) in self.calls.iter_mut().zip(&model.callers) {
            match (call, caller) {
                (Call::Waiting(_, woken, ticket), Caller::Waiting { is_granted, .. }) => {
                    assert_eq!(woken.0.load(Ordering::SeqCst), model.is_due(caller));
                    if is_granted {
                        granted = Some(*ticket);
                    } else if !model.is_poisoned {
                        assert!(!queue.contains(ticket));
                        queue.push(*ticket);
                    }
                }
                (Call::Seated(permit), Caller::Seated) => {
                    let may_call = model.scope.unwrap().is_entered.then_some(true);
                    let entered = permit.entered().now_or_never();
                    assert_eq!(entered.map(|entered| entered.is_ok()), may_call);
                }
                (Call::Seated(permit), Caller::Stranded(end)) => {
                    let entered = permit.entered().now_or_never();
                    assert_eq!(entered.map(heard), Some(format!("{end:?}")));
                }
                (Call::Leaving(leaving), Caller::Leaving) => {
                    assert!(leaving.now_or_never().is_none());
                }
                _ => panic!("a call is not {caller:?}"),
            }
        }
        let is_emptied = |opener: &Opener| opener.emptied().now_or_never().is_some();
        assert_eq!(
            self.opener.as_ref().map(is_emptied),
            model.scope.map(|_| model.permits() == 0)
        );
        assert_eq!(self.gate.waiter_count(), queue.len());

        let state = self.gate.state.lock();
        assert!(state.queue.iter().map(|waiter| waiter.ticket).eq(queue));
        assert_eq!(state.reserved_for, granted);
        assert_eq!(state.poison.is_some(), model.is_poisoned);
        assert_eq!(
            (state.scope.as_ref()).map(|scope| (scope.backend.as_str(), *scope.permits.lock())),
            model.scope.map(|scope| (scope.backend, model.permits()))
        );
    }
}

/// The budget that makes the caller who arrives first in `path` expire where the path says.
fn budget_for(model: &Model, path: &[Event]) -> Budget {
    let (mut model, mut ticks) = (model.clone(), 0);
    let mut place = model.callers.len();
    for &event in path {
        ticks += u32::from(matches!(event, Event::Expire(_)));
        let before = model.callers.clone();
        model.apply(event);
        match event {
            Event::Expire(at) if at == place => {
                return Budget::from_ms((ticks * TICK_MS - 5).into());
            }
            Event::Resume(at) | Event::Withdraw(at) if at == place => break,
            Event::Resume(at) | Event::Withdraw(at) if at < place => {
                place -= before.len() - model.callers.len();
            }
            Event::Close(_) => {
                let ahead = before.iter().take(place);
                place -= ahead.filter(|caller| **caller == Caller::Leaving).count();
            }
            _ => {}
        }
    }
    Budget::from_ms(60_000.0)
}

/// Names the order if a check fails.
struct Replaying<'a>(&'a [Event]);

impl Drop for Replaying<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The gate left the model in the order {:?}", self.0);
        }
    }
}

/// Its first `known` events have been checked on the way to an earlier path's end.
async fn replay(path: &[Event], known: usize) {
    let _replaying = Replaying(path);
    let (mut model, mut real) = (Model::default(), Real::default());
    for (step, &event) in path.iter().enumerate() {
        let budget = match event {
            Event::Arrive(_) => budget_for(&model, &path[step..]),
            _ => Budget::from_ms(0.0),
        };
        assert_eq!(real.apply(event, budget).await, model.apply(event));
        if step >= known {
            real.compare(&model);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_gate_follows_the_model_in_every_order() {
    let mut search = Search::default();
    let orders = search.visit(Model::default(), &mut Vec::new());
    let races_a_timeout = |caller: &Caller| matches!(caller, Caller::Waiting { is_granted, is_expired, .. } if *is_granted && *is_expired);
    let states = search.orders.keys();
    let races = states.filter(|model| model.callers.iter().any(races_a_timeout));
    let (states, races) = (search.orders.len(), races.count());
    assert!(races > 0);

    let mut last: &[Event] = &[];
    for path in &search.paths {
        let shared = last.iter().zip(path).take_while(|(old, new)| old == new);
        // Polling by hand must not use up the task's budget.
        tokio::task::unconstrained(replay(path, shared.count())).await;
        last = path;
    }
    println!(
        "{orders} orders: {states} states ({races} with a grant that races a timeout), {} transitions",
        search.transitions
    );
}
