//! Small files in tar archives, since a request for each costs the guest more than its content does.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::time::Duration;

use futures::TryStreamExt;
use tar::{Archive, Builder, EntryType, Header};
use uuid::Uuid;

use super::guest_tree::{GuestTree, unless_failed};
use super::host_tree::{HostTree, read_start};
use super::plan::Item;
use super::work_folder::WorkFolder;
use crate::error::{Error, Result};
use crate::guest::folder;
use crate::provider::{BundleFile, Content, ExecRequest, NodeKind, Owner, blocking};
use crate::runtime::scripts::{file_script, helper_failed};

/// Fewer entries are quicker by request.
pub(super) const MIN_ENTRIES: usize = 16;
pub(super) const BATCHES_AT_ONCE: usize = 8;
const MAX_FILE_BYTES: u64 = 512 * 1024;
const BATCH_BYTES: u64 = 2 << 20;
/// Paths are arguments.
const BATCH_PATH_BYTES: usize = 100_000;
const BATCH_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) fn is_small_file(item: &Item) -> bool {
    item.node.kind == NodeKind::File && item.node.size <= MAX_FILE_BYTES
}

/// At least what the item takes of an archive, with a long name and padding.
fn archived_bytes(item: &Item) -> u64 {
    let content = if item.is_folder() { 0 } else { item.node.size };
    content + item.path.len() as u64 + 2048
}

pub(super) fn batches<'a>(items: impl IntoIterator<Item = &'a Item>) -> Vec<Vec<&'a Item>> {
    let (mut batches, mut bytes, mut path_bytes) = (Vec::<Vec<_>>::new(), 0, 0);
    for item in items {
        bytes += item.node.size.min(MAX_FILE_BYTES) + 512;
        path_bytes += item.path.len();
        match batches.last_mut() {
            Some(batch) if bytes <= BATCH_BYTES && path_bytes <= BATCH_PATH_BYTES => {
                batch.push(item)
            }
            _ => {
                batches.push(vec![item]);
                (bytes, path_bytes) = (item.node.size, item.path.len());
            }
        }
    }
    batches
}

/// Unpacks the items in the work folder, and gives the size of each. One that could not be read, or has grown
/// large, is left for a request.
pub(super) async fn send(
    host: &HostTree,
    guest: &GuestTree,
    work: &WorkFolder<'_>,
    batch: &[&Item],
    owner: Owner,
) -> Result<Vec<Option<u64>>> {
    let entries: Vec<_> = (batch.iter().map(|item| (item.path.clone(), item.node))).collect();
    let (host, room) = (
        host.clone(),
        batch.iter().map(|item| archived_bytes(item)).sum::<u64>(),
    );
    let (archive, sizes) = blocking(move || {
        let mut archive = Builder::new(Vec::with_capacity(
            usize::try_from(room).unwrap_or_default(),
        ));
        let mut sizes = Vec::new();
        let failed = |error| Error::host_io(&host.0, error);
        for (path, node) in entries {
            let (kind, content) = match node.kind {
                NodeKind::Folder => (EntryType::Directory, Some(Vec::new())),
                _ => (
                    EntryType::Regular,
                    read_start(&host.path(&path), node.size, node.size).ok(),
                ),
            };
            let content = content.filter(|content| content.len() as u64 <= node.size);
            sizes.push(content.as_ref().map(|content| content.len() as u64));
            let Some(content) = content else { continue };
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_size(content.len() as u64);
            header.set_mode(node.mode);
            header.set_uid(owner.uid.into());
            header.set_gid(owner.gid.into());
            archive
                .append_data(&mut header, &path, &*content)
                .map_err(failed)?;
        }
        Ok((archive.into_inner().map_err(failed)?, sizes))
    })
    .await?;
    // On its stdin, the agent would serve nobody else while `tar` worked.
    let file = BundleFile {
        content: Content::Bytes(archive.into()),
        destination: format!("{}/{}", work.archives(), Uuid::new_v4().simple()),
        mode: None,
        owner: None,
    };
    let request = ExecRequest {
        script_timeout: Some(BATCH_TIMEOUT),
        ..file_script(
            folder::unpack(&work.unpacked(), &file.destination),
            Some("0".to_owned()),
        )
    };
    guest.files().write_files(&[file]).await?;
    let output = guest.connection.exec(request).await?;
    if output.code != Some(0) {
        return Err(helper_failed("tar failed", &output));
    }
    Ok(sizes)
}

/// An archive, and where in it each item's content is. What it lacks is left for a request.
pub(super) async fn fetch(
    guest: &GuestTree,
    batch: &[&Item],
) -> Result<(Vec<u8>, Vec<Option<Range<usize>>>)> {
    let archive = unless_failed(read_packed(guest, batch).await)?.unwrap_or_default();
    let mut found = contents(&archive).unwrap_or_default();
    let ranges = batch
        .iter()
        .map(|item| found.remove(item.path.as_bytes()))
        .collect();
    Ok((archive, ranges))
}

/// The agent reads a file many times faster than it passes on a command's output.
async fn read_packed(guest: &GuestTree, batch: &[&Item]) -> Result<Vec<u8>> {
    let max_bytes = batch.iter().map(|item| archived_bytes(item)).sum::<u64>() + 64 * 1024;
    let scratch = format!("/dev/shm/.download-{}", Uuid::new_v4().simple());
    let paths = batch.iter().map(|item| item.path.as_str());
    let mut script = guest.script(folder::pack(&guest.top, &scratch, max_bytes, paths));
    let mut archive = Vec::new();
    if let Some(pid) = script.read_pid().await? {
        let path = format!("/proc/{pid}/fd/3");
        let mut chunks = guest.files().read(&path, max_bytes);
        while archive.len() as u64 <= max_bytes
            && let Some(chunk) = chunks.try_next().await?
        {
            archive.extend(chunk);
        }
    }
    Ok(archive)
}

/// The archive's names serve only to look up contents, and never as paths.
fn contents(archive: &[u8]) -> io::Result<HashMap<Vec<u8>, Range<usize>>> {
    let mut found = HashMap::new();
    for entry in Archive::new(io::Cursor::new(archive)).entries_with_seek()? {
        let entry = entry?;
        let [start, len] = [entry.raw_file_position(), entry.size()]
            .map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        let range = start..start.saturating_add(len);
        if entry.header().entry_type() == EntryType::Regular && range.end <= archive.len() {
            let name = entry.path_bytes();
            found.insert(name.strip_prefix(b"./").unwrap_or(&name).to_owned(), range);
        }
    }
    Ok(found)
}
