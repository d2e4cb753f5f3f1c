//! The names under which an upload makes things ready. Each says which helper made it, so that a later
//! upload can remove what a dead one left.

use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use guest_records::System;
use rustix::fs::{AtFlags, unlinkat};
use rustix::io::Errno;

use crate::records::disk::Linux;

const PREFIX: &str = ".upload-";
const PID_DIGITS: usize = 8;

static OWN_START: LazyLock<String> = LazyLock::new(|| start_of_names(std::process::id()));
static COUNT: AtomicU32 = AtomicU32::new(0);

/// The prefix, and 24 hex digits that name one process of one boot.
fn start_of_names(pid: u32) -> String {
    let start = Linux.start_of(pid).unwrap_or(u64::MAX) & 0xff_ffff_ffff;
    let boot = Linux.boot_id().get(..6).unwrap_or("000000");
    format!("{PREFIX}{pid:0PID_DIGITS$x}{start:010x}{boot}")
}

fn new_name() -> String {
    format!(
        "{}{:08x}",
        *OWN_START,
        COUNT.fetch_add(1, Ordering::Relaxed)
    )
}

/// `name` is a temporary one.
pub fn remove_if_abandoned(folder: &OwnedFd, name: &[u8]) {
    let name = String::from_utf8_lossy(name);
    let pid =
        (name.strip_prefix(PREFIX)).and_then(|id| u32::from_str_radix(&id[..PID_DIGITS], 16).ok());
    if pid.is_some_and(|pid| !name.starts_with(&start_of_names(pid))) {
        remove(folder, &name);
    }
}

fn remove(folder: &OwnedFd, name: &str) {
    if unlinkat(folder, name, AtFlags::empty()) == Err(Errno::ISDIR) {
        let _ = std::fs::remove_dir_all(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()));
    }
}

/// Dropping it removes whatever has the name, which is nothing once that has been renamed.
pub struct Temporary {
    pub folder: Rc<OwnedFd>,
    pub name: String,
    pub is_gone: bool,
}

impl Temporary {
    pub fn within(folder: Rc<OwnedFd>) -> Self {
        Self {
            folder,
            name: new_name(),
            is_gone: false,
        }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.is_gone {
            remove(&self.folder, &self.name);
        }
    }
}
