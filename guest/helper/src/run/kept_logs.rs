//! Lets a run's user read all of its log by a path, also once its record has gone.

use std::{fs, io};

use guest_records::{Folder, found};

use crate::records::state_dir::StateDir;

/// A record with this before its name is no run's any more.
pub const KEPT_PREFIX: &str = "output.";
const MAX_KEPT: usize = 20;
/// For all but the latest.
const MAX_KEPT_BYTES: u64 = 256 << 20;

/// Gives the log's path.
pub fn keep(state: &StateDir, name: &str, removes_record: bool) -> io::Result<String> {
    state.let_through()?;
    if !removes_record {
        return Ok(format!("{}/{name}/out", state.path));
    }
    let (folder, new_name) = (&state.folder, format!("{KEPT_PREFIX}{name}"));
    let mut earlier = folder.names()?;
    earlier.retain(|name| name.starts_with(KEPT_PREFIX) && *name != new_name);
    earlier.sort_by_cached_key(|name| {
        fs::symlink_metadata(folder.path(name))
            .and_then(|it| it.modified())
            .ok()
    });
    let mut bytes = 0;
    for (index, name) in earlier.iter().rev().enumerate() {
        bytes += fs::symlink_metadata(folder.path(name).join("out")).map_or(0, |log| log.len());
        if index + 1 >= MAX_KEPT || bytes > MAX_KEPT_BYTES {
            found(folder.remove(name))?;
        }
    }
    // A request that is sent again finds the record gone.
    found(folder.publish(name, &new_name))?;
    Ok(format!("{}/{new_name}/out", state.path))
}
