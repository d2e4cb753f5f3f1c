//! The agent passes on no output and no exit code until it finds nothing more to read. Writes that
//! always keep it busy would hold up every command in the sandbox, so now and then they all pause.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio::time::{Instant, sleep};

const BURST: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(10);

/// To be held until its write has been answered.
pub(super) type Permit = OwnedRwLockReadGuard<()>;

#[derive(Default)]
pub(super) struct Pacer {
    in_flight: Arc<RwLock<()>>,
    busy_since: Mutex<Option<Instant>>,
}

impl Pacer {
    pub async fn permit(&self) -> Permit {
        let is_due = |since: &mut Instant| since.elapsed() >= BURST;
        // With nothing in flight, the agent has just had its pause.
        if self.busy_since.lock().take_if(is_due).is_some() && self.in_flight.try_write().is_err() {
            let _all_answered = self.in_flight.write().await;
            sleep(PAUSE).await;
        }
        let permit = self.in_flight.clone().read_owned().await;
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
        let pacer = Pacer::default();
        let early = [pacer.permit().await, pacer.permit().await];
        sleep(BURST).await;
        let mut late = Box::pin(futures::future::join(pacer.permit(), pacer.permit()));
        assert!((&mut late).now_or_never().is_none());
        drop(early);
        let answered = Instant::now();
        late.await;
        assert!(answered.elapsed() >= PAUSE);
    }
}
