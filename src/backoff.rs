//! Pauses between attempts. Whoever tries again decides when to stop.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Doubles its pause each time.
pub struct Backoff {
    next: Duration,
    longest: Duration,
    /// The share of a pause that may be cut off at random.
    jitter: f64,
    began: Instant,
    pub pauses: u32,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self {
            next: first,
            longest,
            jitter: 0.0,
            began: Instant::now(),
            pauses: 0,
        }
    }

    /// For what many clients ask at once. Jitter keeps them from coming back together.
    pub fn jittered() -> Self {
        Self {
            jitter: 0.5,
            ..Self::new(Duration::from_millis(50), Duration::from_secs(2))
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub async fn pause(&mut self) {
        let pause = self.next.mul_f64(1.0 - self.jitter * fastrand::f64());
        self.next = (self.next * 2).min(self.longest);
        self.pauses += 1;
        sleep(pause).await;
    }
}
