//! Retries for reads, which are safe to repeat. Nothing else is ever sent twice.

use std::time::Duration;

use microsandbox::{MicrosandboxError, MicrosandboxResult};

const MAX_ATTEMPTS: u32 = 8;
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

/// # Cancel safety
/// A caller with a deadline drops this, which ends the retries.
pub async fn read<T, Read>(mut attempt: impl FnMut() -> Read) -> MicrosandboxResult<T>
where
    Read: Future<Output = MicrosandboxResult<T>>,
{
    let mut backoff = Backoff::new();
    for _ in 1..MAX_ATTEMPTS {
        match attempt().await {
            Err(error) if is_transient(&error) => {}
            outcome => return outcome,
        }
        tracing::warn!("a read from the backend failed, and will be tried again");
        backoff.pause().await;
    }
    attempt().await
}

pub fn is_transient_status(status: u16) -> bool {
    matches!(status, 429 | 502 | 503 | 504)
}

fn is_transient(error: &MicrosandboxError) -> bool {
    match error {
        MicrosandboxError::CloudHttp { status, .. } => is_transient_status(*status),
        // A request that timed out has had its 30 s already.
        MicrosandboxError::Http(http) => !http.is_timeout() && !http.is_builder(),
        // The crate reports a 502 as the first, and a reply cut off in its body as the second.
        MicrosandboxError::Runtime(message) | MicrosandboxError::Custom(message) => {
            message.starts_with("GET /v1/")
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn attempts_when_failing_with(status: u16) -> u32 {
        let mut attempts = 0;
        let outcome: MicrosandboxResult<()> = read(|| {
            attempts += 1;
            std::future::ready(Err(MicrosandboxError::CloudHttp {
                status,
                code: None,
                message: String::new(),
            }))
        })
        .await;
        assert!(outcome.is_err());
        attempts
    }

    #[tokio::test(start_paused = true)]
    async fn only_transient_failures_are_retried_and_not_for_ever() {
        assert_eq!(attempts_when_failing_with(503).await, MAX_ATTEMPTS);
        assert_eq!(attempts_when_failing_with(500).await, 1);
        assert_eq!(attempts_when_failing_with(401).await, 1);
    }
}
