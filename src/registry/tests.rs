use super::*;
use crate::budget::Budget;
use crate::provider::Provider;
use crate::provider::memory::Backend;

fn id(identity: &str) -> Identity {
    Some(identity.to_owned())
}

fn created(identity: Identity) -> Created {
    Created {
        exec_defaults: Some(Arc::default()),
        identity,
        guest: None,
    }
}

fn owned(registry: &Registry) -> Vec<Identity> {
    let claims = registry.claims("a").into_iter();
    claims.map(|claim| claim.identity).collect()
}

/// Connects to a new sandbox. The first one's identity is "0".
async fn guest(backend: &Arc<Backend>, name: &str) -> Arc<dyn Guest> {
    backend.state().create(name, Vec::new());
    let sandbox = backend.client(0).get(name).await.unwrap().unwrap();
    sandbox.connect(Budget::from_ms(1.0), None).await.unwrap()
}

#[test]
fn a_lookup_gains_ownership_only_when_asked_and_never_loses_it() {
    let registry = Registry::default();
    registry.observe("a", &id("1"), false);
    assert!(registry.names().is_empty());
    for is_owned in [true, true, false] {
        registry.observe("a", &id("1"), is_owned);
        assert_eq!(owned(&registry), [id("1")]);
    }
    registry.observe("a", &id("2"), false);
    assert_eq!(owned(&registry), [id("1")]);
    registry.release("a", &registry.claims("a"));
    assert!(registry.names().is_empty());
}

#[test]
fn a_release_spares_a_relaunch_with_or_without_identities() {
    for (first, second) in [(id("1"), id("2")), (None, None)] {
        let registry = Registry::default();
        registry.claim_created("a", created(first));
        let being_destroyed = registry.claims("a");
        registry.claim_created("a", created(second.clone()));
        registry.release("a", &being_destroyed);
        assert_eq!(owned(&registry), [second]);
    }
}

#[test]
fn a_launch_takes_over_a_claim_on_the_same_sandbox_alone() {
    let registry = Registry::default();
    registry.observe("a", &id("1"), true);
    registry.observe("a", &id("2"), true);
    registry.claim_created("a", created(id("1")));
    assert_eq!(owned(&registry), [id("2"), id("1")]);
}

#[test]
fn a_new_holder_of_our_name_is_out_of_reach_until_a_lookup_shows_it() {
    let registry = Registry::default();
    let reach = |holder| registry.reach("a", &id(holder));
    assert!(matches!(reach("1"), Reach::Allowed(None)));
    registry.claim_created("a", created(id("1")));
    assert!(matches!(reach("1"), Reach::Allowed(Some(_))));
    assert!(matches!(reach("2"), Reach::Replaced));
    registry.observe("a", &id("2"), false);
    assert!(matches!(reach("2"), Reach::Allowed(None)));
    assert!(matches!(reach("3"), Reach::Replaced));
    registry.claim_created("a", created(id("4")));
    assert!(matches!(reach("2"), Reach::Replaced));
}

#[tokio::test]
async fn a_connection_is_no_claim_and_is_forgotten_with_its_link() {
    let (registry, backend) = (Registry::default(), Arc::default());
    registry.cache_guest("a", guest(&backend, "a").await);
    assert!(registry.guest("a").is_some() && owned(&registry).is_empty());
    assert!(matches!(
        registry.reach("a", &id("9")),
        Reach::Allowed(None)
    ));
    backend.state().restart("a");
    assert!(registry.guest("a").is_none() && registry.names().is_empty());
}

#[tokio::test]
async fn a_lookup_that_shows_another_holder_leaves_no_trace_of_the_last() {
    let (registry, backend) = (Registry::default(), Arc::default());
    registry.cache_guest("a", guest(&backend, "a").await);
    registry.observe("a", &id("0"), false);
    assert_eq!(backend.links_held(), 1);
    registry.observe("a", &id("1"), false);
    assert_eq!((backend.links_held(), registry.names().len()), (0, 0));
}

#[tokio::test]
async fn a_connection_goes_with_the_last_claim() {
    let (registry, backend) = (Registry::default(), Arc::default());
    registry.observe("a", &id("9"), true);
    let stale = registry.claims("a");
    registry.observe("a", &id("0"), true);
    registry.cache_guest("a", guest(&backend, "a").await);
    registry.release("a", &stale);
    assert_eq!(backend.links_held(), 1);
    registry.release("a", &registry.claims("a"));
    assert_eq!(backend.links_held(), 0);
}

#[tokio::test]
async fn disconnecting_keeps_claims() {
    let (registry, backend) = (Registry::default(), Arc::default());
    registry.observe("a", &id("0"), true);
    for name in ["a", "b", "c"] {
        registry.cache_guest(name, guest(&backend, name).await);
    }
    registry.disconnect("b");
    assert_eq!((backend.links_held(), registry.names().len()), (2, 2));
    registry.disconnect_all();
    assert_eq!(backend.links_held(), 0);
    assert_eq!(registry.names(), ["a"]);
}

#[tokio::test]
async fn dead_links_are_swept_each_time_that_the_map_has_doubled() {
    let (registry, backend) = (Registry::default(), Arc::<Backend>::default());
    let mut sizes = Vec::new();
    for number in 0..500 {
        let name = number.to_string();
        registry.cache_guest(&name, guest(&backend, &name).await);
        if number >= 50 {
            backend.state().remove(&name);
        }
        sizes.push(registry.names().len());
    }
    assert_eq!(sizes.iter().max(), Some(&100));
    assert!((0..50).all(|number| registry.guest(&number.to_string()).is_some()));
}
