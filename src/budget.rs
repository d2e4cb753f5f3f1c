//! Time budgets, given as JavaScript numbers.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

/// Longer than any process lives, and short enough to add to any instant.
pub const FOR_EVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// A timer this late means that the process was not running.
const LATE: Duration = Duration::from_millis(20);
const SHORTEST_CATCH_UP: Duration = Duration::from_millis(250);
pub const LONGEST_CATCH_UP: Duration = Duration::from_secs(2);

/// Milliseconds as the caller gave them, so that errors and an injected SDK see the same number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    pub ms: f64,
}

impl Budget {
    pub fn from_ms(ms: f64) -> Self {
        Self { ms }
    }

    /// `None` for zero, a negative number or NaN, which all mean "no limit" where this is used.
    pub fn positive(ms: f64) -> Option<Self> {
        (ms > 0.0).then_some(Self { ms })
    }

    pub fn is_spent(self) -> bool {
        self.ms <= 0.0 || self.ms.is_nan()
    }

    pub fn duration(self) -> Duration {
        if self.is_spent() {
            return Duration::ZERO;
        }
        Duration::try_from_secs_f64(self.ms / 1000.0).map_or(FOR_EVER, |time| time.min(FOR_EVER))
    }

    /// [`within`] this budget. A spent one never starts the work.
    pub async fn limit<T>(self, work: impl Future<Output = T>) -> Option<T> {
        if self.is_spent() {
            return None;
        }
        within(self.duration(), work).await
    }
}

impl From<Duration> for Budget {
    fn from(time: Duration) -> Self {
        Self::from_ms(time.as_secs_f64() * 1000.0)
    }
}

/// Waits out a deadline. If it passed while the process was paused, as on a sleeping laptop, the
/// answer may have arrived in time and still be unread, so there is a moment more to read it.
pub async fn expiry(time: Duration) {
    let deadline = Instant::now() + time;
    sleep_until(deadline).await;
    let lateness = deadline.elapsed();
    if lateness >= LATE {
        sleep(lateness.clamp(SHORTEST_CATCH_UP, LONGEST_CATCH_UP)).await;
    }
}

/// Runs `work` until its [`expiry`], then drops it.
pub async fn within<T>(time: Duration, work: impl Future<Output = T>) -> Option<T> {
    first_of(expiry(time), work).await
}

/// The deadline wins a tie, so that work woken late is not begun.
pub async fn first_of<T>(deadline: impl Future, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        _ = deadline => None,
        output = work => Some(output),
    }
}

/// Rounds down, and saturates at both ends. NaN is 0.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
pub fn floor_to_u64(number: f64) -> u64 {
    number as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn huge_budgets_stay_huge() {
        let over_31_bits = Budget::from_ms(2f64.powi(32)).duration();
        assert_eq!(over_31_bits.as_secs(), 4_294_967);
        assert_eq!(Budget::from_ms(f64::INFINITY).duration(), FOR_EVER);
        assert_eq!(Budget::from_ms(1e18).duration(), FOR_EVER);
    }

    #[tokio::test(start_paused = true)]
    async fn a_deadline_that_passed_during_a_pause_leaves_time_to_read() {
        let second = Duration::from_secs(1);
        let work = async |then| {
            tokio::time::advance(4 * second).await;
            sleep(then).await;
        };
        assert_eq!(within(3 * second, work(second / 2)).await, Some(()));
        assert_eq!(within(3 * second, work(2 * second)).await, None);
        assert_eq!(within(second, sleep(second + LATE)).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_spent_budget_never_starts_its_work() {
        for ms in [0.0, -1.0, f64::NAN] {
            assert_eq!(Budget::from_ms(ms).limit(async { 1 }).await, None);
        }
        assert_eq!(Budget::from_ms(0.5).limit(async { 1 }).await, Some(1));
    }
}
