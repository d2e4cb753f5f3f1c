//! The calls of `runtime.fs` that work on a whole tree.

use bytes::Bytes;
use futures::TryStreamExt;
use guest_protocol::tools::{Change, CopyTree, Glob, MAX_FOUND_BYTES};

use super::fs::{FolderEntry, Place};
use super::prelude::*;
use crate::binding::resources::Resource;
use crate::error::SdkClass;

#[derive(FromJs)]
struct CopyFlags {
    recursive: bool,
    dereference: bool,
    force: bool,
    error_on_exist: bool,
    preserve_timestamps: bool,
    verbatim_symlinks: bool,
}

/// One with no path stands for any number that were lost.
#[derive(ToJs)]
struct FileChange {
    #[js(ts = r#""rename" | "change""#)]
    event_type: &'static str,
    path: Option<Bytes>,
}

#[method(of = "fs")]
async fn glob(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    patterns: Vec<String>,
    excluded: Vec<String>,
) -> Result<Vec<FolderEntry>> {
    let glob = Glob {
        patterns,
        excluded,
        path,
        max_matches: u64::MAX,
        ..Glob::default()
    };
    let (_, found) = call.files.glob(&place.view(&call)?, glob).await?;
    if found.is_truncated {
        let problem = format!(
            "The glob matches over {} MiB of paths",
            MAX_FOUND_BYTES >> 20
        );
        return Err(SdkClass::LIMIT_EXCEEDED.error(problem));
    }
    let entries = found.matches.into_iter().map(|found| FolderEntry {
        path: found.path,
        kind: found.kind,
    });
    Ok(entries.collect())
}

#[method(of = "fs")]
async fn cp(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    dest: String,
    skipped: Vec<String>,
    flags: CopyFlags,
) -> Result<()> {
    let copy = CopyTree {
        from: path,
        to: dest,
        skipped,
        is_recursive: flags.recursive,
        follows_links: flags.dereference,
        replaces: flags.force,
        refuses_existing: flags.error_on_exist,
        keeps_times: flags.preserve_timestamps,
        keeps_link_text: flags.verbatim_symlinks,
    };
    call.files.copy_tree(place.view(&call)?, copy).await
}

#[method(of = "fs")]
fn watch(
    call: Call,
    #[js(flatten)] place: Place,
    path: String,
    recursive: bool,
) -> Result<impl Future<Output = Result<Resource<Vec<FileChange>>>>> {
    let beginning = (call.files.clone()).watch(place.view(&call)?, path, recursive);
    Ok(async move {
        let convert = |changes: Vec<Change>| changes.into_iter().map(FileChange::from).collect();
        Ok(call.resources.open(beginning.await?.map_ok(convert), None))
    })
}

impl From<Change> for FileChange {
    fn from(change: Change) -> Self {
        let (event_type, path) = match change {
            Change::Renamed(path) => ("rename", Some(path)),
            Change::Modified(path) => ("change", Some(path)),
            Change::Lost => ("rename", None),
        };
        Self { event_type, path }
    }
}
