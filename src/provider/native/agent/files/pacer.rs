//! Paces the chunks of a connection's transfers, so that other calls get through beside them.

use std::sync::Arc;
use std::time::Duration;

use guest_protocol::in_flight::{Departure, InFlight};
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, watch};
use tokio::time::{Instant, sleep};

const BURST: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(10);

/// To be held until its chunk has been answered.
#[derive(Default)]
pub(super) struct Permit {
    _burst: Option<OwnedRwLockReadGuard<()>>,
    share: Option<(watch::Sender<InFlight>, u64, Departure)>,
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((in_flight, bytes, departure)) = &self.share {
            let now = Instant::now().into_std();
            in_flight.send_modify(|in_flight| in_flight.arrive(*bytes, *departure, now));
        }
    }
}

/// Limits what is on the network in one direction. A local backend has no network, and no limit.
#[derive(Clone)]
pub(super) struct Lane(Option<watch::Sender<InFlight>>);

impl Lane {
    pub fn new(is_local: bool) -> Self {
        Self((!is_local).then(watch::Sender::default))
    }

    pub fn try_permit(&self, bytes: u64) -> Option<Permit> {
        let mut permit = Permit::default();
        if let Some(lane) = &self.0 {
            lane.send_if_modified(|in_flight| {
                let now = Instant::now().into_std();
                let departure = in_flight.has_room(0).then(|| in_flight.depart(bytes, now));
                permit.share = departure.map(|departure| (lane.clone(), bytes, departure));
                false
            });
            permit.share.as_ref()?;
        }
        Some(permit)
    }

    pub async fn permit(&self, bytes: u64) -> Permit {
        loop {
            if let Some(permit) = self.try_permit(bytes) {
                return permit;
            }
            if let Some(lane) = &self.0 {
                let _ = (lane.subscribe().wait_for(|lane| lane.has_room(0))).await;
            }
        }
    }
}

/// The agent passes on no output and no exit code until it finds nothing more to read. Writes that
/// always keep it busy would hold up every command in the sandbox, so now and then they all pause.
pub(super) struct Pacer {
    lane: Lane,
    in_flight: Arc<RwLock<()>>,
    busy_since: Mutex<Option<Instant>>,
}

impl Pacer {
    pub fn new(is_local: bool) -> Self {
        Self {
            lane: Lane::new(is_local),
            in_flight: Arc::default(),
            busy_since: Mutex::default(),
        }
    }

    pub async fn permit(&self, bytes: u64) -> Permit {
        let is_due = |since: &mut Instant| since.elapsed() >= BURST;
        // With nothing in flight, the agent has just had its pause.
        if self.busy_since.lock().take_if(is_due).is_some() && self.in_flight.try_write().is_err() {
            let _all_answered = self.in_flight.write().await;
            sleep(PAUSE).await;
        }
        let burst = self.in_flight.clone().read_owned().await;
        let mut permit = self.lane.permit(bytes).await;
        permit._burst = Some(burst);
        self.busy_since.lock().get_or_insert_with(Instant::now);
        permit
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn after_a_burst_no_write_goes_until_all_are_answered() {
        let pacer = Pacer::new(true);
        let early = [pacer.permit(1).await, pacer.permit(1).await];
        sleep(BURST).await;
        let mut late = Box::pin(futures::future::join(pacer.permit(1), pacer.permit(1)));
        assert!((&mut late).now_or_never().is_none());
        drop(early);
        let answered = Instant::now();
        late.await;
        assert!(answered.elapsed() >= PAUSE);
    }
}
