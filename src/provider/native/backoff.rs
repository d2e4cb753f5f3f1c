//! Pauses between attempts.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Doubles its pause each time. Jitter keeps many clients from coming back at once.
pub struct Backoff {
    ceiling: Duration,
}

impl Backoff {
    pub fn new() -> Self {
        Self {
            ceiling: FIRST_PAUSE,
        }
    }

    pub async fn pause(&mut self) {
        let pause = self.ceiling.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.ceiling = (self.ceiling * 2).min(LONGEST_PAUSE);
        tokio::time::sleep(pause).await;
    }
}
