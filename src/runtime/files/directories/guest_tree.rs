//! A folder of the guest. One script surveys all of it where it can, and the agent lists the rest.
//! Nothing that either says is trusted.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;
use flate2::read::GzDecoder;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::git::Repository;
use super::transfer::{ENTRIES_AT_ONCE, Quota, guest_error};
use super::tree::{Listing, NOT_UTF8, Tree, is_temporary, version};
use crate::error::{Error, Result, summary};
use crate::guest::folder::Argv;
use crate::guest::folder::{self, Pruned, Surveyed, Time};
use crate::provider::{
    Connection, FileSystem, MAX_FILE_NAME_BYTES, MAX_PATH_BYTES, Node, NodeKind, Owner, Times,
    blocking, join,
};
use crate::runtime::running::Running;
use crate::runtime::scripts::{answer, file_script};

pub(super) const MAX_DEPTH: usize = 128;
/// About 300,000 entries. A larger tree is listed folder by folder.
const MAX_SURVEY_BYTES: u64 = 48 << 20;
/// With the longest paths, still well within what a command may be given.
const PATHS_PER_SCRIPT: usize = 256;

/// Each folder's names and nodes, by its path.
pub(super) type Survey = HashMap<Vec<u8>, Vec<(Vec<u8>, Node)>>;

pub(super) struct GuestTree {
    pub connection: Arc<dyn Connection>,
    pub top: String,
    surveyed: Mutex<Survey>,
    listed: Quota,
    path_bytes: Quota,
}

/// `None` if a shortcut failed, and the way by requests may yet work or give the exact error.
pub(super) fn unless_failed<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_connection_lost() => Err(error),
        outcome => Ok(outcome.ok()),
    }
}

impl GuestTree {
    /// The quotas bound what is held of its listings.
    pub fn new(
        connection: Arc<dyn Connection>,
        top: &str,
        listed: Quota,
        path_bytes: Quota,
    ) -> Self {
        Self {
            connection,
            top: top.to_owned(),
            surveyed: Mutex::default(),
            listed,
            path_bytes,
        }
    }

    pub fn files(&self) -> &dyn FileSystem {
        self.connection.files()
    }

    pub fn path(&self, path: &str) -> String {
        join(if path.starts_with('/') { "" } else { &self.top }, path)
    }

    pub fn script(&self, args: Argv) -> Running {
        Running::new(
            self.connection.clone(),
            file_script(args, Some("0".to_owned())),
        )
    }

    pub async fn list_ahead(&self, pruned: Pruned) -> Result<()> {
        *self.surveyed.lock() = self.survey(&self.top, pruned).await?;
        Ok(())
    }

    /// Empty unless it is whole.
    pub async fn survey(&self, top: &str, pruned: Pruned) -> Result<Survey> {
        let mut script = self.script(folder::survey(top, &pruned));
        script.allow(MAX_SURVEY_BYTES / 4);
        let output = unless_failed(script.finish().await)?;
        let Some(output) = output.filter(|output| output.stderr.is_empty()) else {
            return Ok(Survey::new());
        };
        blocking(move || {
            let mut text = Vec::new();
            let read =
                (GzDecoder::new(&*output.stdout).take(MAX_SURVEY_BYTES)).read_to_end(&mut text);
            let parsed = read.ok().and_then(|_| folder::parse_survey(&text));
            Ok(parsed
                .map(|(now, entries)| by_folder(&entries, now, &pruned))
                .unwrap_or_default())
        })
        .await
    }

    /// Checks a name, and counts it.
    fn admit(&self, folder: &str, name: &str, names: &mut HashSet<String>) -> Result<()> {
        let len = folder.len() + name.len() + usize::from(!folder.is_empty());
        self.listed.take(1)?;
        self.path_bytes.take(len as u64)?;
        // Each byte that is not UTF-8 has become three, and two names may have become one.
        let is_damaged = name.contains(char::REPLACEMENT_CHARACTER);
        let max_bytes = MAX_FILE_NAME_BYTES * if is_damaged { 3 } else { 1 };
        let problem = if matches!(name, "" | "." | "..")
            || name.contains(['/', '\0'])
            || name.len() > max_bytes
        {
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

    /// What to make of an entry that the agent has listed.
    async fn confirm(&self, path: &str, node: Node) -> Result<Node> {
        let is_suspect = path
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains(char::REPLACEMENT_CHARACTER));
        if !is_suspect && node.kind != NodeKind::Unknown {
            return Ok(node);
        }
        let found = self.files().stat_link(&self.path(path)).await?;
        match found.filter(|found| found.kind != NodeKind::Unknown) {
            Some(found) => Ok(found),
            // Such a name is listed with U+FFFD in it, and is not to be found under that.
            None if is_suspect => Err(self.error(path, NOT_UTF8)),
            None => {
                let (path, problem) = (self.path(path), "it was listed, but cannot be read");
                Err(Error::guest_file(
                    format_args!("{path:?}"),
                    Some("ENOENT"),
                    problem,
                ))
            }
        }
    }

    async fn digests_of_some(&self, entries: &[(String, Node)]) -> Result<Vec<Option<String>>> {
        let is_for_tool =
            |(path, node): &&(String, Node)| node.kind == NodeKind::File && folder::is_plain(path);
        let paths = entries
            .iter()
            .filter(is_for_tool)
            .map(|(path, _)| path.as_str());
        let mut script = self.script(folder::digest(&self.top, paths));
        script.allow((entries.len() * (MAX_PATH_BYTES + 70)) as u64);
        let mut output = None;
        if entries.iter().any(|entry| is_for_tool(&entry)) {
            output = unless_failed(script.finish().await)?;
        }
        let output = output.unwrap_or_default();
        let text = answer(&output);
        let told = folder::parse_digests(&text);
        let digests: Vec<_> = (entries.iter())
            .map(async |(path, node)| match told.get(path.as_str()) {
                Some(digest) => Ok(Some((*digest).to_owned())),
                None => unless_failed(self.digest_by_request(path, *node).await),
            })
            .collect();
        stream::iter(digests)
            .buffered(ENTRIES_AT_ONCE / 4)
            .try_collect()
            .await
    }

    async fn digest_by_request(&self, path: &str, node: Node) -> Result<String> {
        let source = self.path(path);
        if node.kind == NodeKind::Link {
            return self.files().read_link(&source).await;
        }
        let (mut chunks, mut digest, mut len) = (self.files().read(&source, 1), Sha256::new(), 0);
        while len <= node.size
            && let Some(chunk) = chunks.try_next().await?
        {
            len += chunk.len() as u64;
            digest.update(chunk);
        }
        Ok(hex::encode(digest.finalize()))
    }
}

#[async_trait]
impl Tree for GuestTree {
    async fn list(&self, folder: &str) -> Result<Listing> {
        if folder.split('/').count() > MAX_DEPTH {
            let problem = format!("it is more than {MAX_DEPTH} folders deep, the depth limit");
            return Err(self.error(folder, &problem));
        }
        let (mut listing, mut names) = (Listing::new(), HashSet::new());
        let surveyed = self.surveyed.lock().remove(folder.as_bytes());
        if let Some(entries) = surveyed {
            for (raw_name, node) in entries {
                let name = String::from_utf8_lossy(&raw_name).into_owned();
                self.admit(folder, &name, &mut names)?;
                let node = if name.as_bytes() == raw_name {
                    Ok(node)
                } else {
                    Err(self.error(&join(folder, &name), NOT_UTF8))
                };
                listing.push((name, node));
            }
        } else {
            let source = self.path(folder);
            let mut pages = self.files().list(&source);
            while let Some(page) = pages.try_next().await? {
                for (name, node) in page {
                    self.admit(folder, &name, &mut names)?;
                    let node = self.confirm(&join(folder, &name), node).await;
                    listing.push((name, node));
                }
            }
        }
        listing.retain(|(name, _)| !is_temporary(name));
        Ok(listing)
    }

    async fn read_start(&self, path: &str, max_bytes: u64) -> Result<Vec<u8>> {
        let (source, mut content) = (self.path(path), Vec::new());
        let found = self.files().stat_link(&source).await?;
        if let Some(file) = found.filter(|found| found.kind == NodeKind::File) {
            let mut chunks = self.files().read(&source, file.size.min(max_bytes));
            while content.len() as u64 <= max_bytes
                && let Some(chunk) = chunks.try_next().await?
            {
                content.extend(chunk);
            }
        }
        Ok(content)
    }

    async fn digests(&self, entries: Vec<(String, Node)>) -> Result<Vec<Option<String>>> {
        let batches: Vec<_> = (entries
            .chunks(PATHS_PER_SCRIPT)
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

/// A folder that `find` did not enter has no entry, and so is listed by the agent if it is wanted.
fn by_folder(entries: &[Surveyed], now: Time, pruned: &Pruned) -> Survey {
    let mut survey = Survey::new();
    for entry in entries {
        let (folder, name) = match entry.path.iter().rposition(|byte| *byte == b'/') {
            Some(slash) => (&entry.path[..slash], &entry.path[slash + 1..]),
            None => (&[][..], entry.path),
        };
        let node = node_of(entry, now);
        if let Some(siblings) = survey.get_mut(folder) {
            siblings.push((name.to_owned(), node));
        }
        let is_among = |list: &[String], bytes| list.iter().any(|each| each.as_bytes() == bytes);
        if node.kind == NodeKind::Folder
            && entry.device == entries[0].device
            && !is_among(&pruned.names, name)
            && !is_among(&pruned.paths, entry.path)
        {
            survey.insert(entry.path.to_owned(), Vec::new());
        }
    }
    survey
}

fn node_of(entry: &Surveyed, now: Time) -> Node {
    Node {
        kind: match entry.mode & folder::TYPE_BITS {
            folder::FILE => NodeKind::File,
            folder::FOLDER => NodeKind::Folder,
            folder::LINK => NodeKind::Link,
            _ => NodeKind::Special,
        },
        mode: entry.mode & 0o7777,
        size: entry.size,
        times: Times {
            accessed: entry.accessed,
            modified: entry.modified,
        },
        owner: Owner {
            uid: entry.uid,
            gid: entry.gid,
        },
        version: version(entry.inode, entry.size, entry.changed, now),
    }
}
