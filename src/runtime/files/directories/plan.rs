//! What a copy will send and remove, found by walking the source and then the destination.

use std::collections::{HashMap, HashSet};

use guest_protocol::tree::Pruned;
use parking_lot::Mutex;

use super::gitignore::{self, Rules};
use super::transfer::{Quota, Transfer, walk};
use super::tree::{Tree, parents};
use crate::error::Result;
use crate::provider::{Node, NodeKind, join};

const MAX_PRUNED: usize = 200;

/// Something of the source's, beneath the top folder.
pub(super) struct Item {
    pub path: String,
    pub node: Node,
    /// What the destination has there, if it was looked at.
    pub old: Option<Node>,
    pub action: Action,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Send,
    /// A folder that is the same in itself, and above something that changes.
    Enter,
    Skip,
}

/// What becomes of an entry that only the destination has, unless it is excluded or ignored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Keep,
    /// It is removed with `delete`.
    AsAsked,
    Remove,
}

impl Fate {
    pub fn keep_if(must_stay: bool) -> Self {
        if must_stay { Self::Keep } else { Self::AsAsked }
    }

    fn stays(self, is_deleting: bool) -> bool {
        self == Self::Keep || (self == Self::AsAsked && !is_deleting)
    }
}

pub(super) struct Removal {
    pub path: String,
    pub is_folder: bool,
}

#[derive(Default)]
pub(super) struct Plan {
    /// By path, so parents come first.
    pub items: Vec<Item>,
    /// Children come first.
    pub removals: Vec<Removal>,
    /// Whether an item needs the place of something that is removed.
    pub has_replacements: bool,
    /// In the source, and not copied.
    pub left_out: HashSet<String>,
    /// In the destination alone, and excluded or ignored.
    pub spared: HashSet<String>,
    rules: HashMap<String, Rules>,
}

impl Item {
    pub fn is_folder(&self) -> bool {
        self.node.kind == NodeKind::Folder
    }
}

fn is_folder(node: &Result<Node>) -> bool {
    node.as_ref()
        .is_ok_and(|node| node.kind == NodeKind::Folder)
}

impl Plan {
    /// To send all of the source. Any part of it that cannot be listed is an error.
    pub async fn scan(
        source: &dyn Tree,
        rules: Rules,
        transfer: &Transfer,
        quota: Option<Quota>,
    ) -> Result<Self> {
        let (plan, options) = (&Mutex::new(Self::default()), &transfer.options);
        let quota = quota.as_ref();
        let visit = move |(folder, outer): (String, Rules)| async move {
            let listing = match source.list(&folder).await {
                Err(error) if !folder.is_empty() => {
                    transfer.unless_vanished::<()>(&folder, Err(error))?;
                    plan.lock().left_out.insert(folder);
                    return Ok(Vec::new());
                }
                listing => listing?,
            };
            let has = |name: &str| listing.iter().any(|(each, _)| each == name);
            let rules = outer.enter(source, &folder, has).await?;
            let (mut plan, mut beneath) = (plan.lock(), Vec::new());
            for (name, node) in listing {
                let path = join(&folder, &name);
                let is_wanted = !options.exclude.matches(&name, &path)
                    && !rules.ignores(&name, &path, is_folder(&node));
                let node = if is_wanted {
                    transfer.unless_vanished(&path, node)?
                } else {
                    None
                };
                let Some(node) = node.filter(|node| node.kind != NodeKind::Special) else {
                    plan.left_out.insert(path);
                    continue;
                };
                quota.map(|quota| quota.take(1)).transpose()?;
                if node.kind == NodeKind::Folder {
                    beneath.push((path.clone(), rules.clone()));
                }
                plan.items.push(Item {
                    path,
                    node,
                    old: None,
                    action: Action::Send,
                });
            }
            plan.rules.insert(folder, rules);
            Ok(beneath)
        };
        walk(vec![(String::new(), rules)], visit).await?;
        let mut plan = std::mem::take(&mut *plan.lock());
        let Self {
            items, left_out, ..
        } = &mut plan;
        items.retain(|item| !item.is_folder() || !left_out.contains(&item.path));
        items.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(plan)
    }

    pub fn index_of(&self, path: &str) -> Option<usize> {
        (self
            .items
            .binary_search_by(|item| item.path.as_str().cmp(path)))
        .ok()
    }

    /// For entries that are not folders.
    pub fn leave_out(&mut self, paths: Vec<String>) {
        if !paths.is_empty() {
            self.left_out.extend(paths);
            (self.items).retain(|item| !self.left_out.contains(&item.path));
        }
    }

    pub fn add_removals(&mut self, removals: impl Iterator<Item = Removal>) {
        self.removals.extend(removals);
        self.removals.sort_unstable_by(|a, b| b.path.cmp(&a.path));
        self.removals.dedup_by(|a, b| a.path == b.path);
    }

    pub fn to_send(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.action == Action::Send)
    }

    /// The folders that are sent, or whose entries change.
    pub fn touched_folders(&self) -> impl Iterator<Item = &Item> {
        (self.items.iter()).filter(|item| item.is_folder() && item.action != Action::Skip)
    }

    /// Notes what the destination has in each item's place, and with `delete` what else it has.
    /// It enters no link. `own` are the destination's rules, and `fate` is given a path and
    /// whether it is a folder.
    pub async fn meet(
        &mut self,
        destination: &dyn Tree,
        own: Rules,
        fate: &(dyn Fn(&str, bool) -> Fate + Sync),
        transfer: &Transfer,
    ) -> Result<()> {
        let (plan, options, met) = (&*self, &transfer.options, &Mutex::new(Met::default()));
        let visit = move |(folder, outer, own): (String, Rules, Rules)| async move {
            let rules = match plan.rules.get(&folder) {
                Some(rules) => rules.clone(),
                None => outer.enter(destination, &folder, |_| false).await?,
            };
            let listing = match destination.list(&folder).await {
                Err(error) if error.errno() == Some("ENOENT") => Vec::new(),
                listing => listing?,
            };
            // The source may never have had a file of rules, since one can ignore itself.
            let has = |name: &str| listing.iter().any(|(each, _)| each == name);
            let own = own.enter(destination, &folder, has).await?;
            let (mut met, mut beneath) = (met.lock(), Vec::new());
            for (name, node) in listing {
                let (path, is_folder) = (join(&folder, &name), is_folder(&node));
                let index = plan.index_of(&path);
                let is_match =
                    index.is_some_and(|index| plan.items[index].is_folder() == is_folder);
                // A file that the destination tracks is gone from the source, whatever rule matches it.
                let is_unwanted = || {
                    plan.left_out.contains(&path)
                        || options.exclude.matches(&name, &path)
                        || rules.is_listed(&path, is_folder)
                        || (rules.ignores(&name, &path, is_folder) && !own.tracks(&path))
                        || own.ignores(&name, &path, is_folder)
                };
                if node
                    .as_ref()
                    .is_err_and(|error| error.errno() == Some("ENOENT"))
                {
                    continue;
                }
                if let Some(index) = index.filter(|_| !is_match) {
                    met.in_the_way.push(index);
                }
                match index.filter(|_| is_match) {
                    Some(index) => met.old.push((index, node?)),
                    None if is_unwanted() => {
                        met.spare(&folder);
                        met.unwanted.insert(path);
                        continue;
                    }
                    None if fate(&path, is_folder).stays(options.delete) => {
                        met.spare(&folder);
                        continue;
                    }
                    None => {
                        node?;
                        met.removals.push(Removal {
                            path: path.clone(),
                            is_folder,
                        });
                    }
                }
                if is_folder {
                    beneath.push((path, rules.clone(), own.clone()));
                }
            }
            Ok(beneath)
        };
        walk(vec![(String::new(), Rules::default(), own)], visit).await?;

        let Met {
            old,
            in_the_way,
            mut removals,
            spared,
            unwanted,
        } = std::mem::take(&mut *met.lock());
        // A folder that stays for what it holds keeps its rules, or the next copy would empty it.
        let guards_spared = |path: &str| {
            path.rsplit_once('/').is_some_and(|(folder, name)| {
                options.gitignore.is_some()
                    && name == gitignore::FILE_NAME
                    && spared.contains(folder)
                    && self.index_of(folder).is_none()
            })
        };
        removals.retain(|removal| !spared.contains(&removal.path) && !guards_spared(&removal.path));
        removals.sort_unstable_by(|a, b| b.path.cmp(&a.path));
        for item in in_the_way.iter().map(|&index| &self.items[index]) {
            if removals
                .binary_search_by(|removal| item.path.cmp(&removal.path))
                .is_err()
            {
                return Err(transfer.in_the_way(destination, item));
            }
        }
        for (index, node) in old {
            self.items[index].old = Some(node);
        }
        (self.removals, self.has_replacements) = (removals, !in_the_way.is_empty());
        self.spared = unwanted;
        Ok(())
    }

    /// Adds the parent folders of each changed entry to the plan.
    pub fn open_ways(&mut self) {
        let changed = self.to_send().map(|item| &item.path);
        let changed = changed.chain(self.removals.iter().map(|removal| &removal.path));
        let above: HashSet<_> = changed.flat_map(|path| parents(path)).collect();
        let above: Vec<_> = above
            .into_iter()
            .filter_map(|path| self.index_of(path))
            .collect();
        for index in above {
            let item = &mut self.items[index];
            if item.action == Action::Skip {
                item.action = Action::Enter;
            }
        }
    }
}

#[derive(Default)]
struct Met {
    old: Vec<(usize, Node)>,
    /// Items that are a folder at one end alone.
    in_the_way: Vec<usize>,
    removals: Vec<Removal>,
    /// Folders that hold something which stays.
    spared: HashSet<String>,
    unwanted: HashSet<String>,
}

impl Met {
    fn spare(&mut self, folder: &str) {
        if !self.spared.contains(folder) {
            self.spared
                .extend(parents(folder).chain([folder]).map(str::to_owned));
        }
    }
}

/// The folders that the copy is likely to leave out, as far as plain names tell. A wrong guess costs time alone.
pub(super) async fn likely_left_out(source: &dyn Tree, transfer: &Transfer) -> Pruned {
    let options = &transfer.options;
    let mut lines = String::new();
    if let Some(own) = &options.gitignore {
        let top = gitignore::read(source, gitignore::FILE_NAME).await;
        let top = top.unwrap_or_default();
        lines = format!("{}\n{}", String::from_utf8_lossy(&top), own.text);
    }
    let ignored = lines.lines().filter(|line| !line.starts_with(['#', '!']));
    let ignored = ignored.map(|line| line.trim_end().trim_end_matches('/'));
    let patterns = options
        .exclude
        .patterns
        .iter()
        .map(String::as_str)
        .chain(ignored);
    let mut pruned = Pruned::default();
    let is_plain =
        |pattern: &&str| pattern.len() < 256 && !pattern.contains(['*', '?', '[', '{', '\\']);
    for pattern in patterns.filter(is_plain).take(MAX_PRUNED) {
        let bare = pattern.trim_start_matches("./").trim_matches('/');
        let list = if pattern.contains('/') {
            &mut pruned.paths
        } else {
            &mut pruned.names
        };
        list.extend((!matches!(bare, "" | ".")).then(|| bare.to_owned()));
    }
    pruned
}
