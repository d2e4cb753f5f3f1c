//! Removes the records that a sandbox has inherited from the source of its snapshot.

use std::fs;
use std::io;

use guest_records::names::{HOMES, OLD_HOMES, fingerprint_in};
use guest_records::{Folder, System};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2, statfs};

use super::disk::{Dir, Linux};
use super::state_dir::records_in;

/// In a home, a link to a `runStateDir` that was chosen.
pub const CHOSEN_PREFIX: &str = "chosen-";
/// In a chosen folder, the mark of the sandbox whose records it holds.
pub const OWNER_PREFIX: &str = ".owner-";
const OVERLAY_MAGIC: u32 = 0x794c_7630;

/// What cannot be removed now is tried again by the next helper.
pub fn remove(own_fingerprint: &str) {
    for homes in [HOMES, OLD_HOMES] {
        for entry in fs::read_dir(homes).into_iter().flatten().flatten() {
            let name = entry.file_name().into_string().unwrap_or_default();
            let path = format!("{homes}/{name}");
            let Some(source) = fingerprint_in(&name).filter(|it| *it != own_fingerprint) else {
                continue;
            };
            // Any user can make a folder among the old homes, with a link to anywhere.
            if is_own_disk(&path) && (homes != HOMES || clear_chosen(&path, source).is_ok()) {
                let _ = fs::remove_dir_all(path);
            }
        }
    }
}

fn clear_chosen(home: &str, source: &str) -> io::Result<()> {
    let (home, mark) = (Linux.open(home)?, format!("{OWNER_PREFIX}{source}"));
    for link in (home.names()?.iter()).filter(|name| name.starts_with(CHOSEN_PREFIX)) {
        let path = fs::read_link(home.path(link))?;
        let Some(folder) = open_on_own_disk(&path.to_string_lossy()) else {
            continue;
        };
        if folder.has(&mark)? {
            (records_in(&folder)?.iter()).try_for_each(|name| folder.remove(name))?;
            folder.remove(&mark)?;
        }
    }
    Ok(())
}

/// Whether no other sandbox can see this folder. A sandbox's own root is an overlay, and a host-path
/// image or a mount may be shared.
pub fn is_own_disk(path: &str) -> bool {
    open_on_own_disk(path).is_some()
}

fn open_on_own_disk(path: &str) -> Option<Dir> {
    let is_overlay = u32::try_from(statfs("/").ok()?.f_type) == Ok(OVERLAY_MAGIC);
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let opened = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_XDEV);
    Dir::new(opened.ok().filter(|_| is_overlay)?).ok()
}
