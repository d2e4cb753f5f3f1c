//! A page of sandboxes in two queries. The crate's own listing makes one more for each that runs.

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
use microsandbox::MicrosandboxError;
use microsandbox::sandbox::SandboxStatus;

use super::home::Home;
use super::liveness;
use crate::error::Result;
use crate::provider::native::errors::convert;
use crate::provider::native::{iso_time, page_size};
use crate::provider::{Cursor, Entry, Page, PageQuery};

type Time = Option<NaiveDateTime>;
type Row = (i32, String, SandboxStatus, Time, Time);

pub async fn page(home: &Home, query: PageQuery<'_>) -> Result<Page> {
    let limit = page_size(query)?;
    let mut rows = rows(home, query, limit + 1).await?;
    let next = (rows.len() > limit as usize).then(|| rows.pop()).flatten();

    let mut locked = Vec::new();
    for (id, name, status, ..) in &rows {
        if status.has_active_runtime_state() && liveness::is_locked(home, name)? {
            locked.push(*id);
        }
    }
    let alive = liveness::with_a_pid(home, &locked).await?;

    let mut entries = Vec::new();
    for (id, name, status, created_at, updated_at) in rows {
        let identity = Some(format!("local:{id}"));
        if !status.has_active_runtime_state() || alive.contains(&id) {
            entries.push(Some(Entry {
                name,
                identity,
                status: liveness::word_for(status),
                created_at: created_at.map(|time| iso_time(time.and_utc())),
                updated_at: updated_at.map(|time| iso_time(time.and_utc())),
                ..Entry::default()
            }));
            continue;
        }
        // It is booting or dead. The crate's lookup mends the record of a dead one.
        match home.record(&name).await {
            Ok(handle) if Some(handle.id().to_string()) == identity => {
                entries.push(Some(liveness::entry_of(home, &handle).await?));
            }
            Ok(_) | Err(MicrosandboxError::SandboxNotFound(_)) => {}
            Err(error) => return Err(convert(&error, &[])),
        }
    }
    let next = next.map_or(Cursor::End, |(id, ..)| Cursor::Next(id.to_string()));
    Ok(Page::Listed { entries, next })
}

/// Newest first. The cursor is the id to go on from.
async fn rows(home: &Home, query: PageQuery<'_>, limit: u32) -> Result<Vec<Row>> {
    const HAS_LABEL: &str = "EXISTS (SELECT 1 FROM sandbox_labels WHERE sandbox_id = id AND key = ? AND value = ?) AND ";
    let labels: BTreeMap<_, _> = query.labels.iter().cloned().collect();
    let page = format!(
        "SELECT id, name, status, created_at, updated_at FROM sandbox WHERE {} id <= ? ORDER BY id DESC LIMIT {limit}",
        HAS_LABEL.repeat(labels.len())
    );
    let from = query.cursor.and_then(|id| id.parse().ok());
    let values = (labels.into_iter())
        .flat_map(|(key, value)| [key.into(), value.into()])
        .chain([from.unwrap_or(i32::MAX).into()]);
    home.query(page, values).await
}
