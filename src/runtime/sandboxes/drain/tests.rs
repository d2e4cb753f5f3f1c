use std::collections::VecDeque;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::*;
use crate::provider::{CreateSpec, Creating, Sandbox};

/// Serves its pages whatever it is asked, then fails.
struct Pages {
    left: Mutex<VecDeque<Page>>,
    asked: Mutex<Vec<(f64, Option<String>)>>,
}

#[async_trait]
impl Provider for Pages {
    async fn prepare_create(&self, _: CreateSpec) -> Result<Creating> {
        unreachable!("a drain only lists")
    }

    async fn get(&self, _: &str) -> Result<Option<Box<dyn Sandbox>>> {
        unreachable!("a drain only lists")
    }

    async fn list(&self, query: PageQuery<'_>) -> Result<Page> {
        let cursor = query.cursor.map(str::to_owned);
        self.asked.lock().push((query.limit, cursor));
        self.left.lock().pop_front().ok_or(Error::Aborted)
    }
}

impl Pages {
    fn new(pages: impl IntoIterator<Item = Page>) -> Self {
        Self {
            left: Mutex::new(pages.into_iter().collect()),
            asked: Mutex::default(),
        }
    }

    /// The names of the running sandboxes.
    async fn drain(&self, page_size: f64, cap: u64) -> Result<String> {
        let is_running = |entry: &Entry| entry.status == "running";
        let found = drain(self, &Vec::new(), page_size, cap, is_running).await?;
        Ok(found.into_iter().map(|entry| entry.name).collect())
    }
}

fn entry(name: &str, status: &str) -> Option<Entry> {
    Some(Entry {
        name: name.to_owned(),
        status: status.to_owned(),
        ..Entry::default()
    })
}

/// Each letter is a sandbox, and a capital one is stopped.
fn page(names: &str, next: Option<&str>) -> Page {
    let status = |name: char| {
        if name.is_lowercase() {
            "running"
        } else {
            "stopped"
        }
    };
    let entries = names
        .chars()
        .map(|name| entry(&name.to_string(), status(name)));
    Page::Listed {
        entries: entries.collect(),
        next: next.map_or(Cursor::End, |next| Cursor::Next(next.to_owned())),
    }
}

#[tokio::test]
async fn it_follows_cursors_through_empty_and_shifted_pages() {
    for end in [None, Some("")] {
        let pages = Pages::new([page("aXb", Some("1")), page("", Some("2")), page("bc", end)]);
        assert_eq!(pages.drain(3.0, u64::MAX).await.unwrap(), "abc");
        let cursors = [None, Some("1".to_owned()), Some("2".to_owned())];
        assert_eq!(*pages.asked.lock(), cursors.map(|cursor| (3.0, cursor)));
    }
}

#[tokio::test]
async fn only_wanted_and_distinct_entries_count_towards_the_cap() {
    let pages = Pages::new([page("aX", Some("1")), page("abc", Some("2"))]);
    assert_eq!(pages.drain(3.0, 2).await.unwrap(), "ab");
}

#[tokio::test]
async fn a_page_size_is_only_ever_lowered() {
    for (configured, sent) in [(101.0, 100.0), (f64::INFINITY, 100.0), (-1.0, -1.0)] {
        let pages = Pages::new([page("", None)]);
        pages.drain(configured, 1).await.unwrap();
        assert_eq!(pages.asked.lock()[0].0, sent);
    }
}

#[tokio::test]
async fn a_failed_page_loses_the_whole_listing() {
    let outcome = Pages::new([page("a", Some("1"))]).drain(1.0, 2).await;
    assert!(matches!(outcome, Err(Error::Aborted)));
}

#[tokio::test]
async fn a_bad_page_fails_even_if_its_first_entry_would_meet_the_cap() {
    let after_a_match = |second, next| Page::Listed {
        entries: vec![entry("a", "running"), second],
        next,
    };
    let bad_entry = |second| after_a_match(second, Cursor::End);
    let bad_cursor = after_a_match(entry("b", "running"), Cursor::NotAString);
    for (bad, words) in [
        (Page::NotAnObject, "not an object"),
        (Page::NotAList, "unreadable"),
        (bad_entry(None), "entry 1 is not a sandbox object"),
        (bad_entry(entry(" \u{FEFF}", "x")), "no usable sandbox name"),
        (bad_entry(entry("b", "\t")), "without a usable status"),
        (bad_cursor, "not a string"),
        (page("a", Some("1")), "already served"),
        (page("a", Some("2")), "already served"),
    ] {
        let pages = Pages::new([page("", Some("1")), page("", Some("2")), bad]);
        let outcome = pages.drain(2.0, 1).await;
        assert!(
            matches!(&outcome, Err(Error::Pagination { pages: 3, detail }) if detail.contains(words)),
            "{words}: {outcome:?}"
        );
    }
}

#[tokio::test]
async fn a_listing_may_have_a_thousand_pages_and_no_more() {
    let listing = |length: u32| {
        let more = (1..length).map(|number| page("", Some(&number.to_string())));
        Pages::new(more.chain([page("z", None)]))
    };
    assert_eq!(listing(1000).drain(1.0, 9).await.unwrap(), "z");

    let too_long = listing(1001);
    let outcome = too_long.drain(1.0, 9).await;
    assert!(matches!(
        outcome,
        Err(Error::Pagination { pages: 1000, .. })
    ));
    assert_eq!(too_long.asked.lock().len(), 1000);
}
