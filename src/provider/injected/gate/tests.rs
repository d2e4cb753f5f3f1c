//! What the exploration leaves out: the order of wake-ups, budgets and the reset.

use std::sync::Arc;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, poll};

use super::*;
use crate::error::SdkClass;

const LONG: Budget = Budget { ms: 30_000.0 };

async fn open(gate: &Arc<Gate>) -> (Permit, Opener) {
    let (permit, opener) = gate.enter("a", LONG).await.unwrap();
    (permit, opener.unwrap())
}

fn failed_restore() -> ScopeEnd {
    ScopeEnd::RestoreFailed(SdkClass::INTERNAL.error("stuck".to_owned()))
}

#[tokio::test(start_paused = true)]
async fn participants_enter_and_hear_of_the_close_in_order_of_arrival() {
    let gate = Arc::new(Gate::default());
    let (permit, opener) = open(&gate).await;
    let entered = Mutex::new(Vec::new());
    let call = async |number| {
        let (permit, _) = gate.enter("a", LONG).await.unwrap();
        permit.entered().await.unwrap();
        entered.lock().push(number);
        permit.leave().await.map(|()| number).unwrap()
    };
    let mut calls: FuturesUnordered<_> = (0..20).map(call).collect();
    assert!(poll!(calls.next()).is_pending());
    opener.mark_entered();
    assert!(poll!(calls.next()).is_pending());
    drop(permit);
    assert!(opener.close(ScopeEnd::Restored).is_none());

    let in_order: Vec<_> = (0..20).collect();
    assert_eq!(calls.collect::<Vec<_>>().now_or_never().unwrap(), in_order);
    assert_eq!(*entered.lock(), in_order);
}

#[tokio::test(start_paused = true)]
async fn waiters_are_turned_away_in_order_and_only_when_the_opener_says() {
    let gate = Arc::new(Gate::default());
    let (_seat, opener) = open(&gate).await;
    let wait = |number| gate.enter("b", LONG).map(move |entered| (number, entered));
    let mut waiters: FuturesUnordered<_> = (0..5).map(wait).collect();
    assert!(poll!(waiters.next()).is_pending());
    let turned_away = opener.close(failed_restore());
    assert!(poll!(waiters.next()).is_pending());

    drop(turned_away);
    for expected in 0..5 {
        let (number, entered) = waiters.next().now_or_never().flatten().unwrap();
        assert_eq!(number, expected);
        assert!(matches!(entered, Err(Error::BackendPoisoned { .. })));
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_may_open_or_join_but_not_wait() {
    let gate = Arc::new(Gate::default());
    let enter = |backend| gate.enter(backend, Budget::from_ms(-1.0)).now_or_never();
    let opened = enter("a").unwrap();
    assert!(matches!(opened, Ok((_, Some(_)))));
    assert!(matches!(enter("a"), Some(Ok((_, None)))));
    assert!(matches!(enter("b"), Some(Err(Error::BackendBusy { waited_ms })) if waited_ms == -1.0));
    assert_eq!(gate.waiter_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_reset_forgets_poison() {
    let gate = Arc::new(Gate::default());
    drop(open(&gate).await.1.close(failed_restore()));
    assert!(gate.enter("a", LONG).await.is_err());
    gate.reset();
    open(&gate).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_from_before_a_reset_touches_what_came_after() {
    let gate = Arc::new(Gate::default());
    let (_old_seat, old_opener) = open(&gate).await;
    let mut old_waiter = gate.enter("b", LONG).boxed();
    assert!(poll!(&mut old_waiter).is_pending());
    gate.reset();
    assert_eq!(gate.waiter_count(), 0);
    assert!(poll!(&mut old_waiter).is_pending());

    let (_seat, _opener) = open(&gate).await;
    let mut waiter = gate.enter("b", LONG).boxed();
    assert!(poll!(&mut waiter).is_pending());
    drop(old_waiter);
    assert!(old_opener.close(failed_restore()).is_none());
    assert!(poll!(&mut waiter).is_pending());
    assert_eq!(gate.waiter_count(), 1);
}
