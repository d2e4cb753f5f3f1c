//! Tasks that belong to a value, and to no call. Only a call that waits for one keeps Node alive.

use tokio_util::sync::{CancellationToken, DropGuard};

/// Dropping it drops the work.
pub(super) struct Task {
    _stop: DropGuard,
}

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(work));
        Self {
            _stop: stop.drop_guard(),
        }
    }
}
