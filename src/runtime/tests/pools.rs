//! A pool's pace. What it must never do is in the simulation.

use futures::future::join_all;

use super::*;
use crate::egress::{Destination, Secret};
use crate::provider::{CREATE_LABEL, SECRETS_LABEL};
use crate::runtime::pools::{Pool, PoolSpec};

fn open(backend: &Arc<Backend>, size: usize, max_size: usize, reuses: bool) -> Pool {
    open_with(backend, (size, max_size), reuses, Launch::default())
}

fn open_with(
    backend: &Arc<Backend>,
    (size, max_size): (usize, usize),
    reuses: bool,
    launch: Launch,
) -> Pool {
    let spawn = Arc::new(|task| drop(tokio::spawn(task)));
    let runtime = Runtime::new(Settings::for_tests(), Arc::new(backend.client(0)), spawn);
    let (ttl, setup) = (seconds(60), None);
    let spec = PoolSpec {
        launch,
        size,
        max_size,
        ttl,
        labels: vec![("pool".to_owned(), "a".to_owned())],
        version: None,
        keep: ttl,
        reuses,
        setup,
    };
    let (pool, keeping) = Pool::open(&runtime, spec).unwrap();
    tokio::spawn(keeping);
    pool
}

/// A request takes 20 ms, and a boot a second.
fn backend() -> Arc<Backend> {
    let backend = Arc::<Backend>::default();
    backend.state().weather = Some(Box::new(|op| Fate {
        there: Duration::from_millis(10),
        back: Duration::from_millis(if op == Op::Create { 990 } else { 10 }),
        fault: None,
    }));
    backend
}

fn size_of(backend: &Backend) -> usize {
    backend.state().holders.len()
}

#[tokio::test(start_paused = true)]
async fn processes_that_start_together_make_one_pool_and_take_from_it_in_one_request() {
    let backend = backend();
    let pools = [(); 8].map(|()| open(&backend, 4, 16, false));
    sleep(seconds(30)).await;
    assert_eq!((size_of(&backend), backend.state().vms.len()), (4, 4));
    let began = Instant::now();
    let _held = pools[7].acquire(None).await.unwrap();
    assert_eq!(began.elapsed(), Duration::from_millis(20));
    sleep(seconds(30)).await;
    assert_eq!(size_of(&backend), 5);
}

#[tokio::test(start_paused = true)]
async fn waiters_in_many_processes_boot_side_by_side() {
    let (backend, began) = (backend(), Instant::now());
    let pools = [(); 8].map(|()| open(&backend, 0, 64, false));
    let held = join_all(pools.iter().map(|pool| pool.acquire(None))).await;
    assert!(held.iter().all(Result::is_ok));
    assert!(began.elapsed() < seconds(5), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_burst_grows_the_pool_which_then_shrinks_to_its_size() {
    let backend = backend();
    let pool = open(&backend, 2, 6, true);
    let work = async |_| {
        let held = pool.acquire(None).await.unwrap();
        sleep(seconds(5)).await;
        held.release().await.unwrap();
    };
    join_all((0..20).map(work)).await;
    assert_eq!((size_of(&backend), backend.state().vms.len()), (6, 6));
    sleep(seconds(120)).await;
    assert_eq!((size_of(&backend), backend.state().vms.len()), (2, 6));
}

#[tokio::test(start_paused = true)]
async fn a_hung_sandbox_holds_a_waiter_up_for_a_second() {
    let backend = backend();
    let pool = open(&backend, 2, 2, true);
    sleep(seconds(3)).await;
    backend.state().vms[0].hung_until = Some(Instant::now() + seconds(600));
    let began = Instant::now();
    for _ in 0..10 {
        pool.acquire(None).await.unwrap().release().await.unwrap();
    }
    assert!(began.elapsed() < seconds(3), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn failing_launches_back_off_and_reach_the_waiters_until_they_work_again() {
    let backend = Arc::<Backend>::default();
    backend.state().weather = Some(Box::new(|op| match op {
        Op::Create => Fault::outage().into(),
        _ => Fate::default(),
    }));
    let pool = open(&backend, 4, 8, false);
    let error = pool.acquire(None).await.err().unwrap();
    assert_eq!(error.to_string(), "the backend is out");
    sleep(seconds(600)).await;
    assert!((40..60).contains(&backend.count(Op::Create)));
    backend.state().weather = None;
    sleep(seconds(16)).await;
    assert_eq!(pool.stats().await.unwrap().ready, 4);
}

#[tokio::test(start_paused = true)]
async fn requests_for_each_acquire_do_not_grow_with_the_pool() {
    let cost = async |workers: usize, reuses| {
        let backend = backend();
        let pools = Vec::from_iter((0..workers).map(|_| open(&backend, workers, workers, reuses)));
        let work = async |pool: &Pool| {
            for _ in 0..10 {
                let held = pool.acquire(None).await.unwrap();
                sleep(seconds(1)).await;
                held.release().await.unwrap();
            }
        };
        sleep(seconds(10)).await;
        backend.state().requests.clear();
        join_all(pools.iter().map(work)).await;
        backend.state().requests.len() / workers
    };
    for reuses in [false, true] {
        let (few, many) = (cost(10, reuses).await, cost(100, reuses).await);
        assert!(many <= few * 2, "{few} and {many}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_sandbox_holds_up_a_release_or_a_destroy_only_for_the_connect_timeout() {
    let backend = backend();
    let pool = open(&backend, 1, 1, true);
    let held = pool.acquire(None).await.unwrap();
    let began = Instant::now();
    backend.state().vms[0].hung_until = Some(began + seconds(600));
    assert!(held.release().await.is_err());
    assert!(pool.destroy().await.is_err());
    assert!(began.elapsed() < seconds(21) && size_of(&backend) == 1);
}

#[tokio::test(start_paused = true)]
async fn no_plain_lease_is_given_on_a_sandbox_that_a_pool_has_yet_to_claim() {
    let (rig, lookup) = (Rig::native(), Lookup::new(Vec::new()));
    rig.backend.plan(Op::Create, late_reply(10));
    let _pool = open(&rig.backend, 1, 1, false);
    sleep(seconds(5)).await;
    assert_eq!(size_of(&rig.backend), 1);
    assert!(
        rig.runtime
            .leases
            .acquire(lookup, seconds(60))
            .await
            .unwrap()
            .is_none()
    );
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_whose_secret_is_rotated_passes_to_the_pool_that_has_the_new_value() {
    let with_secret = |value: &str| {
        let mut launch = Launch::default();
        launch.machine.egress.secrets = Some(vec![Secret {
            env: "KEY".to_owned(),
            value: value.to_owned(),
            hosts: vec![Destination::Domain("a.test".to_owned())],
        }]);
        launch
    };
    let backend = backend();
    let old = open_with(&backend, (1, 1), false, with_secret("old"));
    sleep(seconds(3)).await;
    {
        let vm = &mut backend.state().vms[0];
        let egress = with_secret("new").machine.egress;
        let checksum = egress.checksum_of_values(vm.label(CREATE_LABEL).unwrap());
        vm.labels.retain(|(key, _)| key != SECRETS_LABEL);
        vm.labels
            .push((SECRETS_LABEL.to_owned(), checksum.unwrap()));
    }
    let new = open_with(&backend, (1, 1), false, with_secret("new"));
    for (pool, vm) in [(old, "1"), (new, "0")] {
        let held = pool.acquire(None).await.unwrap();
        assert_eq!(held.grant().holder.sandbox.identity.as_deref(), Some(vm));
    }
}
