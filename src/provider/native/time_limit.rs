//! When `maxDurationSeconds` ends a sandbox. A backend just cuts its connections then, and says nothing.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, Utc};

use crate::error::Error;

/// A backend's timer may start before the time that it records, by as long as a boot takes.
const EARLY_BY: Duration = Duration::from_secs(5);

/// The [`ends_at`](crate::provider::Entry::ends_at) of a boot.
pub fn end_of(
    started: DateTime<Utc>,
    max_seconds: u64,
    stopped: Option<DateTime<Utc>>,
) -> Option<SystemTime> {
    let end = SystemTime::from(started).checked_add(Duration::from_secs(max_seconds))?;
    let has_ended_otherwise = stopped.is_some_and(|stopped| !is_due(end, stopped.into()));
    (max_seconds > 0 && !has_ended_otherwise).then_some(end)
}

pub fn is_due(end: SystemTime, now: SystemTime) -> bool {
    now + EARLY_BY >= end
}

pub fn time_up(name: &str) -> Error {
    let (name, limit) = (name.to_owned(), "maxDurationSeconds");
    Error::TimeUp { name, limit }
}
