use super::*;

fn id(identity: &str) -> Identity {
    Some(identity.to_owned())
}

fn owned(ownership: &Ownership) -> Vec<Identity> {
    let claims = ownership.claims("a").into_iter();
    claims.map(|claim| claim.identity).collect()
}

#[test]
fn a_lookup_gains_ownership_only_when_asked_and_never_loses_it() {
    let ownership = Ownership::default();
    ownership.observe("a", &id("1"), false);
    assert!(ownership.names().is_empty());
    for is_owned in [true, true, false] {
        ownership.observe("a", &id("1"), is_owned);
        assert_eq!(owned(&ownership), [id("1")]);
    }
    ownership.observe("a", &id("2"), false);
    assert_eq!(owned(&ownership), [id("1")]);
    assert!(!ownership.release("a", &ownership.claims("a")));
    assert!(ownership.names().is_empty());
}

#[test]
fn a_release_spares_a_relaunch_with_or_without_identities() {
    for (first, second) in [(id("1"), id("2")), (None, None)] {
        let ownership = Ownership::default();
        ownership.claim_created("a", first, None);
        let being_destroyed = ownership.claims("a");
        ownership.claim_created("a", second.clone(), None);
        assert!(ownership.release("a", &being_destroyed));
        assert_eq!(owned(&ownership), [second]);
    }
}

#[test]
fn a_launch_takes_over_a_claim_on_the_same_sandbox_alone() {
    let ownership = Ownership::default();
    ownership.observe("a", &id("1"), true);
    ownership.observe("a", &id("2"), true);
    ownership.claim_created("a", id("1"), None);
    assert_eq!(owned(&ownership), [id("2"), id("1")]);
}

#[test]
fn a_new_holder_of_our_name_is_out_of_reach_until_a_lookup_shows_it() {
    let ownership = Ownership::default();
    let allows = |holder| ownership.allows("a", &id(holder));
    assert!(allows("1"));
    ownership.claim_created("a", id("1"), Some(Arc::default()));
    assert_eq!(["1", "2"].map(allows), [true, false]);
    ownership.observe("a", &id("2"), false);
    assert_eq!(["2", "3"].map(allows), [true, false]);
    let has_defaults = |holder| ownership.exec_defaults("a", &id(holder)).is_some();
    assert_eq!(["1", "2"].map(has_defaults), [true, false]);
    ownership.claim_created("a", id("4"), None);
    assert!(!allows("2"));
}
