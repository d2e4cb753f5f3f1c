//! A folder of the guest. Nothing that the guest says of it is trusted.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use guest_protocol::Errno;
use guest_protocol::tree::{Page, Pruned, Survey, is_temporary};
use parking_lot::Mutex;

use super::git::Repository;
use super::transfer::{Quota, guest_error};
use super::tree::{Listing, NOT_UTF8, Tree};
use crate::error::{Error, Result, summary};
use crate::guest::errno;
use crate::provider::{
    FileSystem, GuestFolder, MAX_FILE_NAME_BYTES, MAX_PATH_BYTES, Node, NodeKind, join,
};
use crate::text::lossy;

pub(super) const MAX_DEPTH: usize = 128;
/// About 300,000 entries. The rest of a larger tree is listed folder by folder.
const MAX_SURVEY_BYTES: usize = 48 << 20;
/// What an entry takes of the host's memory beside its name.
const ENTRY_BYTES: usize = 150;
const PATHS_PER_CALL: usize = 256;

pub(super) struct GuestTree<'a> {
    files: &'a dyn FileSystem,
    pub folder: Box<dyn GuestFolder + 'a>,
    pub top: String,
    pub wants_versions: bool,
    /// Whether its listings remove what a cut upload left.
    pub tidies: bool,
    /// The pages of each folder that has been listed ahead, by its path.
    surveyed: Mutex<HashMap<String, Vec<Page>>>,
    listed: Quota,
    path_bytes: Quota,
}

/// `None` if a shortcut failed, and the longer way may yet work or give the exact error.
pub(super) fn unless_failed<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_connection_lost() => Err(error),
        outcome => Ok(outcome.ok()),
    }
}

fn is_file_name(name: &str, max_bytes: usize) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0']) && name.len() <= max_bytes
}

impl<'a> GuestTree<'a> {
    /// The quotas bound what is held of its listings.
    pub fn new(
        files: &'a dyn FileSystem,
        top: &str,
        listed: Quota,
        path_bytes: Quota,
    ) -> Result<Self> {
        Ok(Self {
            files,
            folder: files.folder(top)?,
            top: top.to_owned(),
            wants_versions: false,
            tidies: false,
            surveyed: Mutex::default(),
            listed,
            path_bytes,
        })
    }

    pub fn files(&self) -> &dyn FileSystem {
        self.files
    }

    pub fn path(&self, path: &str) -> String {
        join(if path.starts_with('/') { "" } else { &self.top }, path)
    }

    fn survey_of(&self, folder: &str, pruned: Option<Pruned>) -> Survey {
        Survey {
            folder: folder.to_owned(),
            pruned,
            wants_versions: self.wants_versions,
            tidies: self.tidies,
        }
    }

    /// Lists the whole tree in one call, which saves a round trip for each level of it.
    pub async fn list_ahead(&self, pruned: Pruned) -> Result<()> {
        let mut pages = self.folder.survey(self.survey_of("", Some(pruned)));
        let (mut unfinished, mut bytes) = (Vec::new(), 0);
        while bytes <= MAX_SURVEY_BYTES
            && let Some(page) = unless_failed(pages.try_next().await)?.flatten()
        {
            let names = page.entries.iter().map(|(name, _)| name.len());
            bytes += names
                .chain([page.folder.len()])
                .map(|len| len + ENTRY_BYTES)
                .sum::<usize>();
            let finished = page.is_last.then(|| page.folder.clone());
            unfinished.push(page);
            if let Some(folder) = finished {
                self.surveyed
                    .lock()
                    .insert(folder, std::mem::take(&mut unfinished));
            }
        }
        Ok(())
    }

    /// For an entry that the guest could not read.
    pub fn failed(&self, path: &str, number: Errno) -> Error {
        let name = errno::name(number.into()).unwrap_or("EIO");
        let problem = format!(
            "it was listed, but cannot be read: {}",
            errno::meaning(name)
        );
        self.error(path, &problem).with_errno(name)
    }

    /// For a path that has come in no listing.
    pub fn check_path(&self, path: &str) -> Result<()> {
        let names = Vec::from_iter(path.split('/'));
        let is_name =
            |name: &&str| is_file_name(name, MAX_FILE_NAME_BYTES) && !is_temporary(name.as_bytes());
        match names.iter().all(is_name) && names.len() <= MAX_DEPTH && path.len() <= MAX_PATH_BYTES
        {
            true => self.path_bytes.take(path.len() as u64),
            false => Err(self.error(
                "",
                &format!(
                    "{:?} is not a path within it, or is too long or too deep",
                    summary(path)
                ),
            )),
        }
    }

    /// Checks a name, and counts it.
    fn admit(&self, folder: &str, name: &str, names: &mut HashSet<String>) -> Result<()> {
        let len = folder.len() + name.len() + usize::from(!folder.is_empty());
        self.listed.take(1)?;
        self.path_bytes.take(len as u64)?;
        // Each byte that is not UTF-8 has become three, and two names may have become one.
        let is_damaged = name.contains(char::REPLACEMENT_CHARACTER);
        let max_bytes = MAX_FILE_NAME_BYTES * if is_damaged { 3 } else { 1 };
        let problem = if !is_file_name(name, max_bytes) {
            "is not a file name"
        } else if len > MAX_PATH_BYTES {
            "makes too long a path"
        } else if !is_damaged && !names.insert(name.to_owned()) {
            "is listed twice"
        } else {
            return Ok(());
        };
        Err(self.error(folder, &format!("the name {:?} {problem}", summary(name))))
    }

    async fn digests_of_some(&self, entries: &[(String, Node)]) -> Result<Vec<Option<String>>> {
        let paths = entries.iter().map(|(path, _)| path.clone()).collect();
        let bytes = (entries.iter()).fold(0, |sum, (_, node)| node.size.saturating_add(sum));
        let digests = self
            .folder
            .digests(paths, bytes)
            .await?
            .into_iter()
            .zip(entries);
        let as_text = |digest: bytes::Bytes, node: &Node| match node.kind {
            NodeKind::Link => lossy(digest.into()),
            _ => hex::encode(digest),
        };
        Ok(Vec::from_iter(
            digests.map(|(digest, (_, node))| Some(as_text(digest?, node))),
        ))
    }
}

#[async_trait]
impl Tree for GuestTree<'_> {
    async fn list(&self, folder: &str) -> Result<Listing> {
        if folder.split('/').count() > MAX_DEPTH {
            let problem = format!("it is more than {MAX_DEPTH} folders deep, the depth limit");
            return Err(self.error(folder, &problem));
        }
        let (mut listing, mut names) = (Listing::new(), HashSet::new());
        let surveyed = self.surveyed.lock().remove(folder);
        let mut pages = match surveyed {
            Some(pages) => stream::iter(pages).map(Ok).boxed(),
            None => self.folder.survey(self.survey_of(folder, None)),
        };
        while let Some(page) = pages.try_next().await? {
            // An endless row of empty pages must meet a limit too.
            self.listed
                .take(u64::from(page.entries.is_empty() && !page.is_last))?;
            for (raw_name, node) in page.entries {
                let name = String::from_utf8_lossy(&raw_name).into_owned();
                self.admit(folder, &name, &mut names)?;
                let node = match node {
                    _ if name.as_bytes() != raw_name => {
                        Err(self.error(&join(folder, &name), NOT_UTF8))
                    }
                    node => node.map_err(|number| self.failed(&join(folder, &name), number)),
                };
                listing.push((name, node));
            }
            if page.is_last {
                return Ok(listing);
            }
        }
        Err(self.error(folder, "its listing was cut short"))
    }

    async fn read_start(&self, path: &str, max_bytes: u64) -> Result<Vec<u8>> {
        let source = self.path(path);
        let is_file = async || {
            let found = self.files.stat_link(&source).await?;
            Ok::<_, Error>(found.is_some_and(|found| found.kind == NodeKind::File))
        };
        // Both are asked at once, and the content counts only if it is a regular file's.
        let (is_file, content) =
            tokio::join!(is_file(), self.files.read_start(&source, max_bytes + 1));
        if is_file? { content } else { Ok(Vec::new()) }
    }

    async fn digests(&self, entries: Vec<(String, Node)>) -> Result<Vec<Option<String>>> {
        let batches: Vec<_> = (entries
            .chunks(PATHS_PER_CALL)
            .map(|some| self.digests_of_some(some)))
        .collect();
        stream::iter(batches).buffered(4).try_concat().await
    }

    async fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.files().stat(&self.path(path)).await?.is_some())
    }

    async fn names_to_top(&self) -> Result<Vec<String>> {
        let real = self.files().real_path(&self.top).await?;
        let names = real.rsplit('/').filter(|name| !name.is_empty());
        let mut names: Vec<_> = names.take(MAX_DEPTH).map(str::to_owned).collect();
        names.reverse();
        Ok(names)
    }

    async fn repository(&self, folder: &str) -> Result<Option<Repository>> {
        Repository::of_guest(self, folder).await
    }

    fn error(&self, path: &str, problem: &str) -> Error {
        guest_error(&self.path(path), problem)
    }
}
