//! Time budgets, given as JavaScript numbers.

use std::time::Duration;

/// Longer than any process lives, and short enough to add to any instant.
const FOR_EVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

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

    /// Runs `work` until the budget ends, then drops it. A spent budget never starts it, and
    /// the deadline wins a tie, so that work woken late is not begun.
    pub async fn limit<T>(self, work: impl Future<Output = T>) -> Option<T> {
        if self.is_spent() {
            return None;
        }
        tokio::select! {
            biased;
            () = tokio::time::sleep(self.duration()) => None,
            output = work => Some(output),
        }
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
    async fn a_spent_budget_never_starts_its_work() {
        for ms in [0.0, -1.0, f64::NAN] {
            assert_eq!(Budget::from_ms(ms).limit(async { 1 }).await, None);
        }
        assert_eq!(Budget::from_ms(0.5).limit(async { 1 }).await, Some(1));
    }
}
