use super::*;
use crate::provider::LaunchStage;

#[tokio::test(start_paused = true)]
async fn a_name_is_generated_under_the_prefix_and_limited_in_bytes() {
    let settings = Settings {
        name_prefix: "job-".to_owned(),
        ..Settings::for_tests()
    };
    let rig = Rig::new(true, settings);
    let launch = |name| {
        rig.runtime.launcher.launch(Launch {
            name,
            ..Launch::default()
        })
    };
    let outcome = launch(Some("é".repeat(64) + "x")).await;
    assert!(matches!(outcome, Err(Error::NameTooLong { .. })));
    assert!(rig.backend.state().requests.is_empty());

    let longest = "é".repeat(64);
    assert_eq!(launch(Some(longest.clone())).await.unwrap().name, longest);
    let generated = launch(None).await.unwrap().name;
    assert!(generated.starts_with("job-") && generated.len() == 40);
    assert!(rig.backend.holder(&generated).is_some());
}

#[tokio::test(start_paused = true)]
async fn a_label_wins_over_the_map_unless_it_is_empty() {
    for (label, kept) in [("own", "own"), ("", "mapped")] {
        let rig = Rig::by_name();
        let launch = Launch {
            label: Some(label.to_owned()),
            labels: vec![("label".to_owned(), "mapped".to_owned())],
            ..rig.options(None)
        };
        rig.runtime.launcher.launch(launch).await.unwrap();
        let labels = [("label".to_owned(), kept.to_owned())];
        assert_eq!(rig.backend.state().vms[0].labels, labels);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_launch_that_returns_is_ready() {
    use LaunchStage::{Booting, Ready};
    for (boot, expected) in [(1, &[Booting, Ready][..]), (3, &[Booting])] {
        let (rig, stages) = (Rig::native(), Arc::new(Mutex::new(Vec::new())));
        rig.backend.plan(Op::Create, late_reply(boot));
        let seen = stages.clone();
        let launch = Launch {
            on_progress: Some(Arc::new(move |stage| seen.lock().push(stage))),
            ..rig.options(Some(2000.0))
        };
        drop(rig.runtime.launcher.launch(launch).await);
        rig.settle().await;
        assert_eq!(*stages.lock(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_taken_name_is_replaced_only_with_consent() {
    for replace_existing in [false, true] {
        let settings = Settings {
            replace_existing,
            ..Settings::for_tests()
        };
        let rig = Rig::new(true, settings);
        let theirs = rig.stranger();
        assert_eq!(rig.launch().await.is_ok(), replace_existing);
        rig.runtime.sandboxes.destroy("a").await.unwrap();
        assert!(rig.settle().await.is_empty());
        assert_eq!(rig.is_untouched(theirs), !replace_existing);
    }
}

#[tokio::test(start_paused = true)]
async fn relaunches_of_one_name_do_not_pile_up_claims() {
    let rig = Rig::native();
    for _ in 0..10 {
        rig.launch().await.unwrap();
        rig.backend.state().remove("a");
    }
    assert_eq!(rig.runtime.sandboxes.ownership.claims("a").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_does_not_cost_a_later_launch_its_claim() {
    let rig = Rig::native();
    rig.backend.plan(Op::Create, late_reply(5));
    let (first, second) = overtake(rig.launch(), async {
        rig.backend.state().remove("a");
        rig.launch().await
    })
    .await;
    first.and(second).unwrap();
    rig.runtime.sandboxes.destroy("a").await.unwrap();
    rig.assert_reclaimed(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_deadline_before_the_create_creates_nothing() {
    let rig = Rig::native();
    rig.backend.plan(Op::Prepare, late_reply(2));
    rig.launch_and_time_out().await;
    rig.assert_reclaimed(0).await;
}

#[tokio::test(start_paused = true)]
async fn close_waits_for_a_launch_that_was_called_before_it() {
    let rig = Rig::native();
    rig.backend.plan(Op::Create, late_arrival(5));
    // On a runtime with several threads, either may be polled first.
    let launching = rig.runtime.launcher.launch(rig.options(None));
    let closing = rig.runtime.clone().close();
    assert!(matches!(
        rig.runtime.context.check_open(),
        Err(Error::Closed)
    ));
    let closed = async {
        closing.await;
        rig.backend.holder("a")
    };
    let (holder_at_close, launched) = overtake(closed, launching).await;
    assert!(launched.is_ok());
    assert_eq!(holder_at_close, Some(0));
}
