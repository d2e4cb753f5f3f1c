//! Sends an idempotent request again when its connection drops.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Runtime;
use super::connect::replaced;
use crate::budget::{Budget, LONGEST_CATCH_UP};
use crate::error::{Error, Result};
use crate::provider::Guest;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A request that was held this long before its link dropped did reach the guest.
const HELD: Duration = Duration::from_millis(250);
/// A request that was held this long before a silence had its link's probes answered.
const HELD_PAST_A_SILENCE: Duration = Duration::from_secs(150);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Retry {
    /// For a question that the caller can as well ask again.
    Briefly,
    /// For a wait or a stream: any number of drops, and about 30 s of failures in a row.
    Persistently,
}

/// Whether the sandbox is stopped or gone, so that asking again cannot help.
pub(super) fn is_out_of_reach(error: &Error) -> bool {
    let error = cause_of(error);
    matches!(error, Error::NoLongerAvailable { .. })
        || error.is_gone()
        || error.is_already_stopped()
}

/// A timeout that came this late says that this process was paused, and nothing about the guest.
fn timed_out_in_a_pause(error: &Error, sent: Instant) -> bool {
    matches!(cause_of(error), Error::ExecTimeout { timeout_ms, .. }
        if sent.elapsed() >= Budget::from_ms(*timeout_ms).duration() + LONGEST_CATCH_UP)
}

fn cause_of(error: &Error) -> &Error {
    match error {
        Error::StatusProbe {
            cause: Some(cause), ..
        }
        | Error::LogRead {
            cause: Some(cause), ..
        } => cause,
        other => other,
    }
}

impl Runtime {
    /// Every attempt goes to the sandbox that the first one reached.
    pub(super) async fn retrying<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        name: &str,
        retry: Retry,
        request: impl Fn(Arc<dyn Guest>) -> F,
    ) -> Result<T> {
        let is_native = self.provider.is_native();
        let allowed_failures = match (retry, is_native) {
            (Retry::Briefly, false) => 0,
            (Retry::Briefly, true) | (Retry::Persistently, false) => 2,
            (Retry::Persistently, true) => 20,
        };
        let mut reached = None;
        let mut failures = 0;
        let mut was_silent = false;
        loop {
            let (error, is_passing) = match self.connect(name).await {
                Ok(guest) => {
                    if *reached.get_or_insert_with(|| guest.identity()) != guest.identity() {
                        return Err(replaced(name));
                    }
                    let sent = Instant::now();
                    let error = match request(guest).await {
                        Ok(answer) => return Ok(answer),
                        Err(error) => error,
                    };
                    if retry == Retry::Persistently && is_native && sent.elapsed() >= HELD {
                        failures = 0;
                    }
                    // One silence may be the network's. Two in a row are a frozen guest's.
                    let is_silent = matches!(cause_of(&error), Error::LinkSilent { .. });
                    if is_silent && was_silent && sent.elapsed() < HELD_PAST_A_SILENCE {
                        return Err(error);
                    }
                    was_silent = is_silent;
                    // An injected SDK has no way to say that it was the link.
                    let is_passing = cause_of(&error).is_link_lost()
                        || timed_out_in_a_pause(&error, sent)
                        || matches!(cause_of(&error), Error::Thrown(_));
                    (error, is_passing)
                }
                Err(error) => {
                    let is_passing = reached.is_some() || error.is_link_lost();
                    (error, is_passing)
                }
            };
            if !is_passing || is_out_of_reach(&error) || failures >= allowed_failures {
                return Err(error);
            }
            sleep((FIRST_PAUSE * (1 << failures)).min(LONGEST_PAUSE)).await;
            failures += 1;
        }
    }
}
