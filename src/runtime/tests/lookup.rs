use super::*;

/// With this many sandboxes of other people's, named by number.
fn crowded(count: usize) -> Rig {
    let rig = Rig::native();
    for number in 0..count {
        rig.backend.state().create(&number.to_string(), Vec::new());
    }
    rig
}

fn owning() -> Lookup {
    Lookup {
        owned: true,
        page_size: Some(2.0),
        ..Lookup::new(Vec::new())
    }
}

#[tokio::test(start_paused = true)]
async fn after_listing_100_000_only_what_is_owned_or_connected_is_remembered() {
    let rig = crowded(99_999);
    rig.launch().await.unwrap();
    rig.runtime.connections.connect("7").await.unwrap();
    let found = rig
        .runtime
        .sandboxes
        .find(&Lookup::new(Vec::new()))
        .await
        .unwrap();
    assert_eq!(found.len(), 100_000);
    let mut remembered = rig.runtime.remembered_names();
    remembered.sort();
    assert_eq!(remembered, ["7", "a"]);
}

#[tokio::test(start_paused = true)]
async fn only_what_a_lookup_returns_is_owned() {
    let rig = crowded(5);
    rig.backend.state().vms[0].is_running = false;
    assert_eq!(rig.runtime.sandboxes.count(&owning()).await.unwrap(), 4);
    let started = States::started();
    assert_eq!(
        rig.runtime
            .sandboxes
            .get_by_id("0", &started, true)
            .await
            .unwrap(),
        None
    );
    let lookup = Lookup {
        cap: 1,
        exclude: ["1".to_owned()].into(),
        ..owning()
    };
    assert_eq!(
        rig.runtime.sandboxes.find(&lookup).await.unwrap()[0].name,
        "2"
    );
    assert_eq!(rig.runtime.remembered_names(), ["2"]);
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_fails_owns_nothing() {
    for second_page in [
        Fault::outage().into(),
        Fault::Garbled(1).into(),
        late_reply(11),
    ] {
        let rig = crowded(5);
        rig.backend.plan(Op::List, Fate::default());
        rig.backend.plan(Op::List, second_page);
        assert!(rig.runtime.sandboxes.find(&owning()).await.is_err());
        assert!(rig.runtime.remembered_names().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_every_page() {
    for (asked, applied) in [
        (None, 10_000.0),
        (Some(f64::NAN), 10_000.0),
        (Some(0.1), 1.0),
    ] {
        let rig = crowded(6);
        (0..3).for_each(|_| rig.backend.plan(Op::List, late_reply(4)));
        let lookup = Lookup {
            timeout_ms: asked,
            ..owning()
        };
        let outcome = rig.runtime.sandboxes.count(&lookup).await;
        assert!(
            matches!(outcome, Err(Error::LookupTimeout { timeout_ms, .. }) if timeout_ms == applied)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_of_zero_asks_nothing() {
    let rig = crowded(1);
    let lookup = Lookup { cap: 0, ..owning() };
    assert_eq!(rig.runtime.sandboxes.find(&lookup).await.unwrap(), []);
    assert_eq!(rig.backend.count(Op::List), 0);
}
