use super::*;
use crate::error::SdkClass;

fn sent_since(rig: &Rig, skipped: usize) -> Vec<Op> {
    let state = rig.backend.state();
    state.requests[skipped..]
        .iter()
        .map(|sent| sent.1)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_that_was_only_seen_or_used_is_left_alone() {
    for rig in Rig::both() {
        rig.stranger();
        let lookup = Lookup::new(Vec::new());
        assert_eq!(rig.runtime.sandboxes.find(&lookup).await.unwrap().len(), 1);
        rig.exec().await.unwrap();
        let before = sent_since(&rig, 0).len();
        assert!(!rig.runtime.sandboxes.start("a").await.unwrap());
        rig.runtime.sandboxes.stop("a").await.unwrap();
        rig.runtime.sandboxes.destroy("a").await.unwrap();
        assert_eq!(sent_since(&rig, before), []);
    }
}

#[tokio::test(start_paused = true)]
async fn ownership_ends_with_a_destroy() {
    for rig in Rig::both() {
        rig.stranger();
        rig.runtime
            .sandboxes
            .get_by_id("a", &States::Any, true)
            .await
            .unwrap();
        rig.runtime.sandboxes.destroy("a").await.unwrap();
        rig.assert_reclaimed(1).await;
        let theirs = rig.stranger();
        rig.runtime.sandboxes.destroy("a").await.unwrap();
        assert!(rig.is_untouched(theirs));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_holder_of_our_name_is_left_alone() {
    let rig = Rig::native();
    rig.launch().await.unwrap();
    let theirs = rig.stranger();
    assert!(
        rig.runtime
            .sandboxes
            .start("a")
            .await
            .unwrap_err()
            .is_gone()
    );
    rig.runtime.sandboxes.stop("a").await.unwrap();
    rig.runtime.sandboxes.destroy("a").await.unwrap();
    assert!(rig.is_untouched(theirs) && rig.runtime.remembered_names().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_name_that_changes_hands_during_a_teardown_ends_it() {
    for op in [Op::Kill, Op::Remove] {
        let rig = Rig::native();
        rig.launch().await.unwrap();
        rig.backend.plan(op, late_arrival(2));
        let (destroyed, theirs) =
            overtake(rig.runtime.sandboxes.destroy("a"), async { rig.stranger() }).await;
        assert!(destroyed.is_ok() && rig.is_untouched(theirs));
    }
}

#[tokio::test(start_paused = true)]
async fn a_teardown_goes_on_only_past_harmless_errors() {
    use Op::{Get, Kill, Remove, Stop};
    let refused = |class: SdkClass, text| Fault::Refused(class.error(text));
    let no_kill = (Kill, refused(SdkClass::UNSUPPORTED, "no"));
    let gone = refused(SdkClass::NOT_FOUND, "gone");
    let stopped = refused(SdkClass::NOT_RUNNING, "halted");
    let by_kill = &[Get, Kill, Remove][..];
    let by_stop = &[Get, Kill, Stop, Remove][..];
    for (faults, sent, succeeds) in [
        (vec![(Kill, gone.clone())], by_kill, true),
        (vec![(Kill, stopped.clone())], by_kill, true),
        (vec![(Remove, gone)], by_kill, true),
        (vec![no_kill.clone()], by_stop, true),
        (
            vec![no_kill.clone(), (Stop, stopped.clone())],
            by_stop,
            true,
        ),
        (vec![no_kill, (Stop, Fault::outage())], &by_stop[..3], false),
        (vec![(Get, Fault::outage())], &[Get], false),
        (vec![(Kill, Fault::outage())], &[Get, Kill], false),
        (vec![(Kill, Fault::misleading())], &[Get, Kill], false),
        (vec![(Remove, stopped)], by_kill, false),
    ] {
        let rig = Rig::native();
        rig.launch().await.unwrap();
        rig.runtime.sandboxes.stop("a").await.unwrap();
        let before = sent_since(&rig, 0).len();
        for (op, fault) in faults {
            rig.backend.plan(op, fault);
        }
        assert_eq!(
            rig.runtime.sandboxes.destroy("a").await.is_ok(),
            succeeds,
            "{sent:?}"
        );
        assert_eq!(sent_since(&rig, before), sent);
        if !succeeds {
            rig.runtime.sandboxes.destroy("a").await.unwrap();
            rig.assert_reclaimed(1).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_destroy_does_not_disown_a_relaunch() {
    for rig in Rig::both() {
        rig.launch().await.unwrap();
        rig.backend.plan(Op::Remove, late_reply(5));
        let (destroyed, launched) =
            overtake(rig.runtime.sandboxes.destroy("a"), rig.launch()).await;
        destroyed.and(launched).unwrap();
        rig.runtime.sandboxes.destroy("a").await.unwrap();
        rig.assert_reclaimed(2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_sandbox_stays_owned() {
    for rig in Rig::both() {
        rig.launch().await.unwrap();
        rig.runtime.sandboxes.stop("a").await.unwrap();
        assert!(rig.exec().await.unwrap_err().is_already_stopped());
        assert!(rig.runtime.sandboxes.start("a").await.unwrap());
        rig.exec().await.unwrap();

        rig.backend.state().remove("a");
        rig.runtime.sandboxes.stop("a").await.unwrap();
        let started = rig.runtime.sandboxes.start("a").await;
        assert!(matches!(started, Err(Error::NoLongerAvailable { .. })));
    }
}
