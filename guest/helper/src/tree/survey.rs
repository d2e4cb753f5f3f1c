//! Lists a folder, or a whole tree, at the host's pace.

use std::os::fd::OwnedFd;

use bytes::Bytes;
use guest_nodes::{Clock, has_versions, node_of};
use guest_protocol::channel::Sender;
use guest_protocol::tree::{NodeKind, Page, Survey, is_temporary};
use guest_protocol::{Reply, errno_of};
use rustix::fs::{AtFlags, Dir, fstat, statat};
use rustix::io::Errno;

use super::{FOLDER, open_beneath, temporary};
use crate::fs::wait;
use crate::{OrFailure, failure};

const PAGE_ENTRIES: usize = 512;
/// The host refuses a deeper tree, and does not need it listed to find that out.
const MAX_DEPTH: usize = 128;

pub fn run(top: &OwnedFd, survey: &Survey, sender: &Sender) -> Reply<()> {
    let first = open_beneath(top, &survey.folder, FOLDER).or_failure()?;
    let device = fstat(&first).or_failure()?.st_dev;
    let clock = (survey.wants_versions && has_versions(&first)).then(Clock::read);
    let mut waiting = list(first, &survey.folder, survey, clock.as_ref(), sender)?;
    while let Some(path) = waiting.pop() {
        // The host asks by itself for a folder that is left out here, and so learns what is wrong with it.
        if let Ok(folder) = open_beneath(top, &path, FOLDER)
            && fstat(&folder).is_ok_and(|stat| stat.st_dev == device)
        {
            waiting.extend(list(folder, &path, survey, clock.as_ref(), sender)?);
        }
    }
    Ok(())
}

/// Gives the folders beneath that are to be listed too.
fn list(
    folder: OwnedFd,
    path: &str,
    survey: &Survey,
    clock: Option<&Clock>,
    sender: &Sender,
) -> Reply<Vec<String>> {
    let send = |entries, is_last| {
        wait(sender.room()).map_err(|_| failure(Errno::CANCELED))?;
        let folder = path.to_owned();
        sender.send(&Reply::Ok(Page {
            folder,
            entries,
            is_last,
        }));
        Reply::Ok(())
    };
    let (mut entries, mut beneath) = (Vec::new(), Vec::new());
    for entry in Dir::read_from(&folder).or_failure()? {
        let entry = entry.or_failure()?;
        let name = entry.file_name().to_bytes();
        if is_temporary(name) && survey.tidies {
            temporary::remove_if_abandoned(&folder, name);
        }
        if matches!(name, b"." | b"..") || is_temporary(name) {
            continue;
        }
        let now = clock.and_then(|clock| clock.now_for(name));
        let node = statat(&folder, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW);
        let node = node.map(|stat| node_of(&stat, now));
        if let (Ok(NodeKind::Folder), Some(pruned), Ok(name)) = (
            node.map(|node| node.kind),
            &survey.pruned,
            str::from_utf8(name),
        ) {
            let inner = if path.is_empty() {
                name.to_owned()
            } else {
                format!("{path}/{name}")
            };
            let is_pruned =
                pruned.names.iter().any(|it| it == name) || pruned.paths.contains(&inner);
            beneath.extend((!is_pruned && inner.split('/').count() <= MAX_DEPTH).then_some(inner));
        }
        entries.push((
            Bytes::copy_from_slice(name),
            node.map_err(|error| errno_of(&error.into())),
        ));
        if entries.len() == PAGE_ENTRIES {
            send(std::mem::take(&mut entries), false)?;
        }
    }
    send(entries, true).map(|()| beneath)
}
