use futures::future::try_join_all;
use tokio::time::timeout;

use super::*;

#[tokio::test(start_paused = true)]
async fn calls_share_one_dial_and_keep_its_connection() {
    let rig = Rig::native();
    rig.stranger();
    try_join_all((0..20).map(|_| rig.exec())).await.unwrap();
    rig.exec().await.unwrap();
    assert_eq!(
        [Op::Get, Op::Connect].map(|op| rig.backend.count(op)),
        [1, 1]
    );
    assert!(rig.runtime.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_dial_lasts_as_long_as_anyone_waits_for_it() {
    let rig = Rig::native();
    rig.stranger();
    rig.backend.plan(Op::Connect, late_reply(5));
    assert!(timeout(seconds(2), rig.exec()).await.is_err());
    assert!(rig.runtime.is_idle() && rig.backend.connections_held() == 0);

    rig.backend.plan(Op::Connect, late_reply(5));
    let (first, second) = overtake(timeout(seconds(2), rig.exec()), rig.exec()).await;
    assert!(first.is_err() && second.is_ok());
    assert_eq!(rig.backend.count(Op::Connect), 2);
}

#[tokio::test(start_paused = true)]
async fn neither_a_failed_dial_nor_a_dead_connection_is_kept() {
    let rig = Rig::native();
    let missing = rig.exec().await;
    assert!(matches!(missing, Err(Error::NoLongerAvailable { .. })));
    rig.launch().await.unwrap();
    rig.backend.plan(Op::Connect, Fault::outage());
    assert!(rig.exec().await.is_err());
    rig.exec().await.unwrap();
    rig.backend.state().restart("a");
    rig.exec().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_command_whose_reply_is_lost_is_not_sent_again() {
    let rig = Rig::native();
    rig.stranger();
    rig.backend.plan(Op::Exec, Fault::ReplyLost);
    assert!(rig.exec().await.unwrap_err().is_connection_lost());
    assert_eq!(rig.backend.state().vms[0].executed, ["true"]);
}

#[tokio::test(start_paused = true)]
async fn a_command_for_our_sandbox_does_not_run_in_its_successor() {
    let rig = Rig::native();
    rig.launch().await.unwrap();
    let theirs = rig.stranger();
    assert!(rig.exec().await.unwrap_err().is_gone());
    assert!(rig.backend.state().vms[theirs].executed.is_empty());
    rig.runtime
        .sandboxes
        .get_by_id("a", &States::Any, false)
        .await
        .unwrap();
    rig.exec().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_call_after_a_launch_does_not_share_a_dial_from_before_it() {
    let rig = Rig::native();
    let mut fails_late = late_reply(5);
    fails_late.fault = Some(Fault::outage());
    rig.backend.plan(Op::Get, fails_late);
    let (early, late) = overtake(rig.exec(), async {
        rig.launch().await?;
        rig.exec().await
    })
    .await;
    assert!(early.is_err());
    late.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_call_after_a_start_does_not_share_a_dial_from_before_it() {
    let rig = Rig::native();
    rig.launch().await.unwrap();
    rig.runtime.sandboxes.stop("a").await.unwrap();
    rig.backend.plan(Op::Connect, late_reply(5));
    let (early, late) = overtake(rig.exec(), async {
        rig.runtime.sandboxes.start("a").await?;
        rig.exec().await
    })
    .await;
    assert!(early.is_err());
    late.unwrap();
}

/// An injected SDK stops a sandbox once the object that its create returned is collected.
#[tokio::test(start_paused = true)]
async fn a_slow_dial_does_not_displace_the_connection_of_a_launch() {
    let rig = Rig::by_name();
    rig.backend.plan(Op::Create, late_reply(2));
    rig.backend.plan(Op::Connect, late_reply(5));
    let launch = async {
        rig.launch().await.unwrap();
        Arc::downgrade(&rig.runtime.connections.connect("a").await.unwrap())
    };
    let (created, ran) = overtake(launch, rig.exec()).await;
    assert!(ran.is_ok() && created.upgrade().is_some());
}

#[tokio::test(start_paused = true)]
async fn close_lets_calls_finish_and_keeps_no_connection() {
    for slow in [Op::Connect, Op::Exec] {
        let rig = Rig::native();
        rig.launch().await.unwrap();
        rig.backend.plan(slow, late_reply(5));
        let (ran, ()) = overtake(rig.exec(), async { rig.runtime.clone().close().await }).await;
        assert!(ran.is_ok() && rig.is_untouched(0));
        assert_eq!(rig.backend.connections_held(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn close_ends_a_watch_and_may_be_repeated() {
    let rig = Rig::native();
    let watch = rig
        .runtime
        .context
        .until_closed(std::future::pending::<Result<()>>());
    let (watched, ()) = overtake(watch, async { rig.runtime.clone().close().await }).await;
    assert!(matches!(watched, Err(Error::Closed)));
    assert!(
        timeout(seconds(1), rig.runtime.clone().close())
            .await
            .is_ok()
    );
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_shows_another_holder_leaves_no_trace_of_the_last() {
    let rig = Rig::native();
    let look = || rig.runtime.sandboxes.get_by_id("a", &States::Any, false);
    rig.stranger();
    rig.exec().await.unwrap();
    look().await.unwrap();
    assert_eq!(rig.backend.connections_held(), 1);
    rig.stranger();
    look().await.unwrap();
    assert!(rig.backend.connections_held() == 0 && rig.runtime.remembered_names().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_connection_made_during_a_destroy_goes_with_the_last_claim() {
    let rig = Rig::native();
    rig.launch().await.unwrap();
    rig.backend.plan(Op::Kill, late_arrival(5));
    let (destroyed, ran) = overtake(rig.runtime.sandboxes.destroy("a"), rig.exec()).await;
    assert!(destroyed.is_ok() && ran.is_ok() && rig.backend.connections_held() == 0);
}

#[tokio::test(start_paused = true)]
async fn dead_connections_are_swept_each_time_that_the_map_has_doubled() {
    let (rig, mut most) = (Rig::native(), 0);
    let connect = async |name: &str| drop(rig.runtime.connections.connect(name).await.unwrap());
    for name in (0..500).map(|number| format!("{number:03}")) {
        rig.backend.state().create(&name, Vec::new());
        connect(&name).await;
        if name.as_str() >= "050" {
            rig.backend.state().remove(&name);
        }
        most = most.max(rig.backend.connections_held());
    }
    connect("000").await;
    assert_eq!((most, rig.backend.count(Op::Connect)), (100, 500));
}
