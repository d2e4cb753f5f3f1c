//! `skipUnchanged`. Two files are the same if their content is, or was when they had these versions.
//!
//! The guest keeps the pairs of versions that were found or made the same, each as one number. The
//! record only saves work: without it, or with a damaged one, files are compared by content.

use std::collections::HashSet;

use futures::future::try_join;

use super::guest_tree::{GuestTree, unless_failed};
use super::host_tree::{HostTree, mapped_names};
use super::plan::{Action, Item, Plan};
use super::transfer::Transfer;
use super::tree::{Tree, hash, split};
use crate::error::Result;
use crate::provider::{BundleFile, Content, Node, NodeKind, blocking};

const RECORDS: &str = "/var/cache/microsandbox-sync";
/// Pairs of folders share this many files, so that the records cannot pile up.
const RECORD_COUNT: u64 = 64;
const MAX_RECORD_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Up,
    Down,
}

pub(super) struct Matches<'a> {
    host: &'a HostTree,
    guest: &'a GuestTree<'a>,
    direction: Direction,
    path: String,
    recorded: HashSet<u64>,
    current: HashSet<u64>,
    /// The names of the host's files that a mapping could change without moving their versions.
    mapped: HashSet<Vec<u8>>,
}

impl<'a> Matches<'a> {
    /// `None` without `skipUnchanged`.
    pub async fn load(
        host: &'a HostTree,
        guest: &'a GuestTree<'a>,
        direction: Direction,
        transfer: &Transfer,
    ) -> Result<Option<Self>> {
        if !transfer.options.skip_unchanged {
            return Ok(None);
        }
        let pair = hash((&host.0, guest.top.trim_end_matches('/')));
        let path = format!("{RECORDS}/{}", pair % RECORD_COUNT);
        let record = unless_failed(guest.files().read_file(&path, Some(MAX_RECORD_BYTES)).await)?;
        let record = record.unwrap_or_default();
        Ok(Some(Self {
            host,
            guest,
            direction,
            path,
            recorded: record
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_le_bytes)
                .collect(),
            current: HashSet::new(),
            mapped: HashSet::new(),
        }))
    }

    /// Marks the items that need not be sent. `fits` says whether a copy has the access that it should.
    pub async fn skip_unchanged(
        &mut self,
        plan: &mut Plan,
        transfer: &Transfer,
        fits: impl Fn(Node, Node) -> bool,
    ) -> Result<()> {
        let (mut doubtful, mut is_any_new) = (Vec::new(), false);
        for item in (plan.items.iter_mut()).filter(|item| item.action == Action::Send) {
            let new = item.node;
            let is_timed = transfer.options.preserve_timestamps && new.kind != NodeKind::Link;
            let Some(old) = item.old.filter(|old| {
                old.kind == new.kind
                    && (new.kind != NodeKind::File || old.size == new.size)
                    && (!is_timed || microseconds(*old) == microseconds(new))
                    && fits(new, *old)
            }) else {
                is_any_new = true;
                continue;
            };
            let key = self.key(item, old.version);
            if item.is_folder() {
                item.action = Action::Skip;
            } else if key.is_some_and(|key| self.recorded.contains(&key)) {
                item.action = Action::Skip;
                self.current.extend(key);
            } else {
                doubtful.push((item, old.version));
            }
        }
        // After the versions were read and before any content is, so that no write falls between.
        if !doubtful.is_empty() || is_any_new {
            self.mapped = blocking(|| Ok(mapped_names())).await?;
        }
        let entries: Vec<_> = (doubtful
            .iter()
            .map(|(item, _)| (item.path.clone(), item.node)))
        .collect();
        let (here, there) = try_join(
            self.host.digests(entries.clone()),
            self.guest.digests(entries),
        )
        .await?;
        for ((item, version), (here, there)) in
            doubtful.into_iter().zip(here.into_iter().zip(there))
        {
            if here.is_some() && here == there {
                item.action = Action::Skip;
                self.note_copy(item, version);
            }
        }
        plan.open_ways();
        Ok(())
    }

    /// `version` is that of the item's new copy, from before anyone else could reach it.
    pub fn note_copy(&mut self, item: &Item, version: Option<u64>) {
        if !self.mapped.contains(split(&item.path).1.as_bytes()) {
            self.current.extend(self.key(item, version));
        }
    }

    pub async fn save(&mut self) -> Result<()> {
        if self.current.is_subset(&self.recorded) {
            return Ok(());
        }
        self.recorded.clone_from(&self.current);
        let record: Vec<u8> = self
            .current
            .iter()
            .flat_map(|key| key.to_le_bytes())
            .collect();
        let file = BundleFile {
            content: Content::Bytes(record.into()),
            destination: self.path.clone(),
            mode: None,
            owner: None,
        };
        unless_failed(self.guest.files().write_files(&[file]).await).map(drop)
    }

    /// The same in both directions, so that a download knows what an upload found.
    fn key(&self, item: &Item, copy: Option<u64>) -> Option<u64> {
        let (source, copy) = (item.node.version?, copy?);
        let versions = if self.direction == Direction::Up {
            (source, copy)
        } else {
            (copy, source)
        };
        Some(hash((&item.path, versions)))
    }
}

/// A host may keep no finer time.
fn microseconds(node: Node) -> (i64, u32) {
    let (seconds, nanoseconds) = node.times.modified;
    (seconds, nanoseconds / 1000)
}
