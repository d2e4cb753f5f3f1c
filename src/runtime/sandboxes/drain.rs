//! Reads a paged listing to its end, or fails. A short list would pass for a whole one.

use std::collections::HashSet;

use crate::error::{Error, Result};
use crate::provider::{Cursor, Entry, Page, PageQuery, Pairs, Provider};

pub const MAX_PAGE_SIZE: f64 = 100.0;
const MAX_PAGES: u32 = 1000;

/// Collects the entries that `wanted` accepts, each name once, up to `cap` of them.
///
/// # Cancel safety
/// Dropping this loses only what it has read.
pub async fn drain(
    provider: &dyn Provider,
    labels: &Pairs,
    page_size: f64,
    cap: u64,
    wanted: impl Fn(&Entry) -> bool,
) -> Result<Vec<Entry>> {
    let limit = page_size.clamp(f64::NEG_INFINITY, MAX_PAGE_SIZE);
    let mut found = Vec::new();
    let mut names = HashSet::new();
    let mut cursors_sent = HashSet::new();
    let mut cursor: Option<String> = None;

    for pages in 1..=MAX_PAGES {
        let query = PageQuery {
            labels,
            limit,
            cursor: cursor.as_deref(),
        };
        let (entries, next) = validate(provider.list(query).await?, &cursors_sent)
            .map_err(|detail| Error::Pagination { pages, detail })?;
        for entry in entries {
            if wanted(&entry) && names.insert(entry.name.clone()) {
                found.push(entry);
                if found.len() as u64 >= cap {
                    return Ok(found);
                }
            }
        }
        let Some(next) = next else {
            return Ok(found);
        };
        cursors_sent.insert(next.clone());
        cursor = Some(next);
    }
    Err(Error::Pagination {
        pages: MAX_PAGES,
        detail: format!(
            "the listing went on past the safety bound of {MAX_PAGES} pages, and no partial result is returned"
        ),
    })
}

/// JavaScript counts a byte-order mark as white space too.
fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c.is_whitespace() || c == '\u{FEFF}')
}

/// Judges the whole page before any of it is used.
fn validate(
    page: Page,
    cursors_sent: &HashSet<String>,
) -> std::result::Result<(Vec<Entry>, Option<String>), String> {
    let (entries, next) = match page {
        Page::NotAnObject => return Err("the page is not an object".into()),
        Page::NotAList => return Err("the page's list of sandboxes is unreadable".into()),
        Page::Listed { entries, next } => (entries, next),
    };
    let entries = entries
        .into_iter()
        .enumerate()
        .map(|(index, entry)| match entry {
            None => Err(format!("entry {index} is not a sandbox object")),
            Some(entry) if is_blank(&entry.name) => {
                Err(format!("entry {index} has no usable sandbox name"))
            }
            Some(entry) if is_blank(&entry.status) => {
                Err(format!("entry {index} came without a usable status"))
            }
            Some(entry) => Ok(entry),
        })
        .collect::<std::result::Result<_, _>>()?;
    match next {
        Cursor::NotAString => Err("the next cursor is not a string".into()),
        Cursor::Next(cursor) if cursors_sent.contains(&cursor) => {
            Err("the next cursor was already served, so the listing is cycling".into())
        }
        Cursor::Next(cursor) if !cursor.is_empty() => Ok((entries, Some(cursor))),
        Cursor::Next(_) | Cursor::End => Ok((entries, None)),
    }
}

#[cfg(test)]
mod tests;
