use futures::poll;

use super::*;
use crate::provider::CREATE_LABEL;
use crate::provider::memory::CREATE_WINDOW;

const BOOT_FAILS: Fault = Fault::Garbled(0);
const BOOT_FAILS_AND_LEAVES_A_RECORD: Fault = Fault::Garbled(1);

#[tokio::test(start_paused = true)]
async fn a_create_that_outlasts_its_deadline_is_destroyed_before_close_ends() {
    for rig in Rig::both() {
        rig.backend.plan(Op::Create, late_arrival(30));
        let began = Instant::now();
        rig.launch_and_time_out().await;
        assert_eq!(began.elapsed(), seconds(1));
        rig.runtime.clone().close().await;
        assert!(rig.backend.state().vms[0].is_removed);
        rig.assert_reclaimed(1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_launch_dropped_at_any_point_leaves_nothing() {
    let mut made = Vec::new();
    for turns in 0.. {
        let rig = Rig::native();
        let mut launching = Box::pin(rig.launch());
        let mut is_pending = true;
        for _ in 0..turns {
            is_pending = is_pending && poll!(&mut launching).is_pending();
            tokio::task::yield_now().await;
        }
        if !is_pending {
            break;
        }
        drop(launching);
        made.push(usize::from(turns > 2));
        rig.assert_reclaimed(made[turns]).await;
    }
    assert!(made.contains(&1));
}

#[tokio::test(start_paused = true)]
async fn a_late_failure_is_silent_and_touches_nothing() {
    for rig in Rig::both() {
        let theirs = rig.stranger();
        rig.backend.plan(Op::Create, late_arrival(2));
        rig.launch_and_time_out().await;
        assert!(rig.settle().await.is_empty() && rig.is_untouched(theirs));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reclamation_that_keeps_failing_is_reported_once() {
    for op in [Op::Get, Op::Kill, Op::Remove] {
        for (rig, attempts) in Rig::both().into_iter().zip([4, 1]) {
            rig.backend.plan(Op::Create, late_reply(2));
            (0..attempts).for_each(|_| rig.backend.plan(op, Fault::outage()));
            rig.launch_and_time_out().await;
            rig.assert_reported("the backend is out").await;
            assert_eq!(rig.backend.count(op), attempts);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_removal_whose_reply_is_lost_is_not_reported() {
    for create in [late_reply(2), Fault::ReplyLost.into()] {
        let rig = Rig::native();
        rig.backend.plan(Op::Create, create);
        rig.backend.plan(Op::Remove, Fault::ReplyLost);
        assert!(
            rig.runtime
                .launcher
                .launch(rig.options(Some(1000.0)))
                .await
                .is_err()
        );
        rig.assert_reclaimed(1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_relaunch_waits_for_the_reclamation_of_its_name_within_its_own_deadline() {
    let rig = Rig::by_name();
    rig.backend.plan(Op::Create, late_reply(5));
    rig.launch_and_time_out().await;
    rig.launch_and_time_out().await;
    assert_eq!(rig.backend.count(Op::Create), 1);
    rig.launch().await.unwrap();
    assert!(rig.settle().await.is_empty());
    assert_eq!(rig.backend.holder("a"), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_reclamation_spares_a_stranger_who_has_taken_the_name() {
    for fault in [None, Some(Fault::ReplyLost)] {
        let rig = Rig::native();
        let fate = Fate {
            fault,
            ..late_reply(5)
        };
        rig.backend.plan(Op::Create, fate);
        rig.launch_and_time_out().await;
        let theirs = rig.stranger();
        rig.settle().await;
        assert!(rig.is_untouched(theirs));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_create_frees_its_name_before_the_caller_hears() {
    for fault in [Fault::ReplyLost, BOOT_FAILS_AND_LEAVES_A_RECORD] {
        let rig = Rig::native();
        rig.backend.plan(Op::Create, fault);
        assert!(rig.launch().await.is_err());
        assert_eq!(rig.backend.holder("a"), None);
        rig.assert_reclaimed(1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_clean_up_holds_back_the_error_for_fifteen_seconds_at_most() {
    let rig = Rig::native();
    rig.backend.plan(Op::Create, Fault::ReplyLost);
    rig.backend.plan(Op::List, late_reply(60));
    let began = Instant::now();
    assert!(rig.launch().await.unwrap_err().is_connection_lost());
    assert_eq!(began.elapsed(), seconds(15));
    rig.assert_reclaimed(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_create_that_lands_within_the_window_is_found() {
    for delay in [seconds(1), seconds(40), CREATE_WINDOW] {
        let rig = Rig::native();
        rig.backend.plan(Op::Create, Fault::LandsAfter(delay));
        assert!(rig.launch().await.is_err());
        rig.assert_reclaimed(1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_that_is_never_found_is_reported_with_its_label() {
    let rig = Rig::native();
    rig.backend
        .plan(Op::Create, Fault::LandsAfter(seconds(200)));
    let began = Instant::now();
    assert!(rig.launch().await.is_err());
    rig.runtime.clone().close().await;
    assert!((CREATE_WINDOW..CREATE_WINDOW + seconds(6)).contains(&began.elapsed()));
    assert!(rig.backend.count(Op::List) < 30);

    rig.settle().await;
    let label = rig.backend.state().vms[0]
        .label(CREATE_LABEL)
        .map(str::to_owned);
    let words = format!("{CREATE_LABEL}={}", label.unwrap());
    rig.assert_reported(&words).await;
}

#[tokio::test(start_paused = true)]
async fn the_search_neither_delays_nor_hits_a_relaunch() {
    let rig = Rig::native();
    rig.backend.plan(Op::Create, Fault::LandsAfter(seconds(9)));
    assert!(rig.launch().await.is_err());
    rig.runtime
        .launcher
        .launch(rig.options(Some(1.0)))
        .await
        .unwrap();
    rig.settle().await;
    assert!(rig.is_untouched(0));
}

#[tokio::test(start_paused = true)]
async fn the_search_outlasts_failures() {
    let rig = Rig::native();
    rig.backend.plan(Op::Create, Fault::ReplyLost);
    for op in [Op::List, Op::Get, Op::Kill, Op::Remove] {
        rig.backend.plan(op, Fault::outage());
    }
    assert!(rig.launch().await.is_err());
    rig.assert_reclaimed(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_search_that_cannot_list_reports_why() {
    let rig = Rig::native();
    rig.backend.plan(Op::Create, BOOT_FAILS_AND_LEAVES_A_RECORD);
    rig.backend.plan(Op::List, Fault::outage());
    rig.backend.plan(Op::List, Fault::outage());
    assert!(rig.launch().await.is_err());
    rig.assert_reported("the backend is out").await;
}

#[tokio::test(start_paused = true)]
async fn an_empty_listing_settles_a_create_that_cannot_land_late() {
    for failed_looks in [0, 1] {
        let rig = Rig::native();
        rig.backend.plan(Op::Create, BOOT_FAILS);
        (0..failed_looks).for_each(|_| rig.backend.plan(Op::List, Fault::outage()));
        assert!(rig.launch().await.is_err());
        rig.assert_reclaimed(0).await;
        assert_eq!(rig.backend.count(Op::List), failed_looks + 1);
    }
}
