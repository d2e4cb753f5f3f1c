use futures::FutureExt;
use futures::future::join_all;

use super::*;
use crate::runtime::leases::Grant;

fn fleet(size: usize) -> Rig {
    let rig = Rig::native();
    for index in 0..size {
        rig.backend.state().create(&format!("s{index}"), Vec::new());
    }
    rig
}

async fn acquire(rig: &Rig) -> Result<Option<Grant>> {
    (rig.runtime
        .leases
        .acquire(Lookup::new(Vec::new()), seconds(60)))
    .await
}

fn held(rig: &Rig) -> Vec<bool> {
    Vec::from_iter(rig.backend.state().vms.iter_mut().map(|vm| vm.is_leased()))
}

#[tokio::test(start_paused = true)]
async fn sixty_callers_on_forty_sandboxes_ask_each_about_once() {
    let rig = fleet(40);
    let grants = join_all((0..60).map(|_| acquire(&rig))).await;
    assert_eq!(grants.into_iter().flat_map(Result::unwrap).count(), 40);
    assert!(rig.backend.count(Op::Exec) <= 80);
}

#[tokio::test(start_paused = true)]
async fn a_hung_sandbox_costs_one_short_wait_and_keeps_no_lease() {
    let (rig, began) = (fleet(2), Instant::now());
    // The sandbox that was last seen free is asked first.
    let leases = &rig.runtime.leases;
    let first = leases.acquire_named("s0", seconds(60)).await.unwrap();
    leases.release(&first.unwrap().holder, None).await.unwrap();
    rig.backend.state().vms[0].hung_until = Some(began + seconds(4));
    for _ in 0..30 {
        let grant = acquire(&rig).await.unwrap().unwrap();
        assert_eq!(grant.holder.sandbox.name, "s1");
        rig.runtime
            .leases
            .release(&grant.holder, None)
            .await
            .unwrap();
    }
    assert_eq!(began.elapsed(), seconds(1));
    sleep(seconds(10)).await;
    assert_eq!(held(&rig), [false, false]);
}

#[tokio::test(start_paused = true)]
async fn none_means_that_every_sandbox_answered() {
    let rig = fleet(2);
    acquire(&rig).await.unwrap().unwrap();
    acquire(&rig).await.unwrap().unwrap();
    assert!(acquire(&rig).await.unwrap().is_none());
    rig.backend.plan(Op::Exec, Fault::outage());
    assert!(acquire(&rig).await.is_err());
    assert_eq!(held(&rig), [true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_lease_renews_itself_and_gives_notice_before_it_expires() {
    let rig = fleet(1);
    let lease = (rig.runtime.leases).hold(acquire(&rig).await.unwrap().unwrap(), true, None);
    rig.backend.plan(Op::Exec, Fault::outage());
    sleep(seconds(3600)).await;
    assert!(lease.until_lost().now_or_never().is_none());
    assert!(rig.backend.count(Op::Exec) < 200);

    rig.backend.state().vms[0].hung_until = Some(Instant::now() + seconds(600));
    assert!(matches!(
        lease.until_lost().await,
        Error::LeaseLost { token: 1, .. }
    ));
    sleep(seconds(4)).await;
    assert_eq!(held(&rig), [true]);
    sleep(seconds(2)).await;
    assert_eq!(held(&rig), [false]);
}
