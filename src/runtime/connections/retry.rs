//! Sends an idempotent request again when its connection drops.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Connections;
use crate::backoff::Backoff;
use crate::budget::{Budget, LONGEST_CATCH_UP};
use crate::error::{Error, Result};
use crate::provider::{Address, Connection};
use crate::runtime::ownership::replaced;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A request that was held this long before its connection dropped did reach the guest.
const HELD: Duration = Duration::from_millis(250);
/// A request that was held this long before a silence had its connection's probes answered.
const HELD_PAST_A_SILENCE: Duration = Duration::from_secs(150);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// For a question that the caller can as well ask again.
    Briefly,
    /// For a wait or a stream: any number of drops, and about 30 s of failures in a row.
    Persistently,
    /// The same, for a later request of a stream that has reached the sandbox before.
    Midway,
}

/// Whether the sandbox is stopped or gone, or the lease on it is lost, so that asking again cannot help.
pub fn is_out_of_reach(error: &Error) -> bool {
    let error = cause_of(error);
    has_gone(error) || error.is_already_stopped() || error.is_revocation()
}

pub fn has_gone(error: &Error) -> bool {
    error.is_gone() || matches!(error, Error::NoLongerAvailable { .. })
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

impl Connections {
    /// Every attempt goes to the sandbox that the first one reached.
    pub async fn retrying<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        sandbox: &Address,
        retry: Retry,
        request: impl Fn(Arc<dyn Connection>) -> F,
    ) -> Result<T> {
        Self::retrying_over(sandbox, || self.reach(sandbox), retry, request).await
    }

    pub async fn retrying_over<T, C, F>(
        Address { name, pass }: &Address,
        connect: impl Fn() -> C,
        retry: Retry,
        request: impl Fn(Arc<dyn Connection>) -> F,
    ) -> Result<T>
    where
        C: Future<Output = Result<Arc<dyn Connection>>>,
        F: Future<Output = Result<T>>,
    {
        let is_persistent = retry != Retry::Briefly;
        let mut max_retries = if is_persistent { 20 } else { 2 };
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        let mut reached = None;
        let mut was_silent = false;
        loop {
            let (error, is_passing) = match connect().await {
                Ok(connection) => {
                    if *reached.get_or_insert_with(|| connection.identity())
                        != connection.identity()
                    {
                        return Err(pass
                            .as_ref()
                            .map_or_else(|| replaced(name), |pass| pass.lost(name)));
                    }
                    let sent = Instant::now();
                    let error = match request(connection).await {
                        Ok(answer) => return Ok(answer),
                        Err(error) => error,
                    };
                    // What an injected SDK throws does not say whether the connection dropped.
                    let is_unexplained = matches!(cause_of(&error), Error::Thrown(_));
                    if is_unexplained {
                        max_retries = if is_persistent { 2 } else { 0 };
                    } else if is_persistent && sent.elapsed() >= HELD {
                        backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
                    }
                    // One silence may be the network's. Two in a row are a frozen guest's.
                    let is_silent = matches!(cause_of(&error), Error::ConnectionSilent { .. });
                    if is_silent && was_silent && sent.elapsed() < HELD_PAST_A_SILENCE {
                        return Err(error);
                    }
                    was_silent = is_silent;
                    let is_passing = cause_of(&error).is_connection_lost()
                        || timed_out_in_a_pause(&error, sent)
                        || is_unexplained;
                    (error, is_passing)
                }
                Err(error) => {
                    let is_passing =
                        reached.is_some() || retry == Retry::Midway || error.is_connection_lost();
                    (error, is_passing)
                }
            };
            if !is_passing || is_out_of_reach(&error) || backoff.pauses >= max_retries {
                return Err(error);
            }
            backoff.pause().await;
        }
    }
}
