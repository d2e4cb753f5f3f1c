//! A workspace's checkpoints.

use std::path::PathBuf;

use bytes::Bytes;
use chrono::DateTime;
use futures::{TryStreamExt, sink};
use guest_protocol::checkpoint::{Action, Change, Diff, Info, New};
use napi::ValueType;

use super::files::{DownloadLimits, host_dir};
use super::prelude::*;
use super::workspaces::Site;
use crate::binding::resources::Resource;
use crate::error::SdkClass;
use crate::provider::native::iso_time;
use crate::runtime::files::directories::Omitted;
use crate::runtime::workspaces::{Piece, new_id};
use crate::text::lossy;

const MAX_NAME_BYTES: usize = 1024;
const MAX_EXCLUDE_BYTES: usize = 256 * 1024;
const CHECKPOINT: &str = "string | { id: string }";

#[derive(Options)]
struct NamingOptions {
    #[js(read = optional(name))]
    name: Option<String>,
    replace: bool,
    _signal: Given,
}

#[derive(Options)]
struct CheckpointOptions {
    #[js(flatten)]
    rest: NamingOptions,
    #[js(read = exclude, ts = "readonly string[] | undefined")]
    exclude: Vec<String>,
}

#[derive(Options)]
struct DiffOptions {
    #[js(read = optional(reference), ts = format!("{CHECKPOINT} | undefined"))]
    to: Option<String>,
    include_ignored: bool,
    include_git: bool,
    changes_only: bool,
    _signal: Given,
}

#[derive(Options)]
struct CopyToOptions {
    #[js(read = optional(reference), ts = format!("{CHECKPOINT} | undefined"))]
    checkpoint: Option<String>,
    _signal: Given,
}

#[derive(Options)]
struct ApplyOptions {
    #[js(read = reference, ts = CHECKPOINT)]
    since: String,
    include_ignored: bool,
    #[js(flatten)]
    limits: DownloadLimits,
    _signal: Given,
}

#[derive(ToJs)]
struct Checkpoint {
    id: String,
    name: OrNull<String>,
    created_at: String,
}

#[derive(ToJs)]
struct PathChange {
    path: String,
    #[js(ts = r#""added" | "modified" | "deleted""#)]
    kind: &'static str,
}

#[derive(ToJs)]
struct DiffResult {
    changes: Vec<PathChange>,
    patch: Bytes,
}

#[derive(ToJs)]
struct ApplyResult {
    changes: Vec<PathChange>,
    omitted: Vec<Omitted>,
}

/// The last has no data.
#[derive(ToJs)]
struct CheckpointPiece {
    data: Option<Bytes>,
    checkpoint: Option<Checkpoint>,
}

#[method(of = "workspace")]
async fn checkpoint(
    call: Call,
    #[js(flatten)] site: Site,
    options: CheckpointOptions,
) -> Result<Checkpoint> {
    let workspace = site.workspace(&call)?;
    let taken = call
        .workspaces
        .checkpoint(&workspace, options.rest.into(), options.exclude);
    taken.await.map(Checkpoint::from)
}

#[method(of = "workspace")]
async fn list_checkpoints(
    call: Call,
    #[js(flatten)] site: Site,
    _options: AbortOptions,
) -> Result<Vec<Checkpoint>> {
    let listed = call
        .workspaces
        .gather(&site.workspace(&call)?, Action::List)
        .await?;
    Ok(listed
        .checkpoints
        .into_iter()
        .map(Checkpoint::from)
        .collect())
}

#[method(of = "workspace")]
async fn remove_checkpoint(
    call: Call,
    #[js(flatten)] site: Site,
    #[js(read = reference, ts = CHECKPOINT)] checkpoint: String,
    _options: AbortOptions,
) -> Result<()> {
    (call
        .workspaces
        .gather(&site.workspace(&call)?, Action::Remove(checkpoint))
        .await)
        .map(drop)
}

#[method(of = "workspace")]
async fn restore(
    call: Call,
    #[js(flatten)] site: Site,
    #[js(read = reference, ts = CHECKPOINT)] checkpoint: String,
    _options: AbortOptions,
) -> Result<Checkpoint> {
    (call
        .workspaces
        .restore(&site.workspace(&call)?, checkpoint)
        .await)
        .map(Checkpoint::from)
}

#[method(of = "workspace")]
async fn diff(
    call: Call,
    #[js(flatten)] site: Site,
    #[js(read = reference, ts = CHECKPOINT)] checkpoint: String,
    options: DiffOptions,
) -> Result<DiffResult> {
    let diff = Action::Diff(Diff {
        from: checkpoint,
        to: options.to,
        includes_ignored: options.include_ignored,
        includes_git: options.include_git,
        wants_patch: !options.changes_only,
    });
    let found = call
        .workspaces
        .gather(&site.workspace(&call)?, diff)
        .await?;
    Ok(DiffResult {
        changes: paths_of(found.changes),
        patch: found.data.into(),
    })
}

#[method(of = "workspace")]
async fn apply_to(
    call: Call,
    #[js(flatten)] site: Site,
    #[js(read = host_dir)] host_dir: PathBuf,
    options: ApplyOptions,
) -> Result<ApplyResult> {
    let diff = Diff {
        from: options.since,
        includes_ignored: options.include_ignored,
        ..Diff::default()
    };
    let workspace = site.workspace(&call)?;
    let (changes, omitted) = call
        .workspaces
        .apply_to(&workspace, diff, &host_dir, options.limits.into())
        .await?;
    let changes = paths_of(changes);
    Ok(ApplyResult { changes, omitted })
}

#[method(of = "workspace")]
async fn export_checkpoint(
    call: Call,
    #[js(flatten)] site: Site,
    #[js(read = reference, ts = CHECKPOINT)] checkpoint: String,
    _options: AbortOptions,
) -> Result<Resource<CheckpointPiece>> {
    open(call, site, Action::Export(checkpoint)).await
}

#[method(of = "workspace")]
async fn import_checkpoint(
    call: Call,
    #[js(flatten)] site: Site,
    options: NamingOptions,
) -> Result<Resource<CheckpointPiece>> {
    open(call, site, Action::Import(options.into())).await
}

/// The sender's half. The other workspace may belong to another runtime, so JavaScript joins the two.
#[method(of = "workspace")]
async fn copy_to(
    call: Call,
    #[js(flatten)] site: Site,
    options: CopyToOptions,
) -> Result<Resource<CheckpointPiece>> {
    let workspace = site.workspace(&call)?;
    let checkpoint = match options.checkpoint {
        Some(checkpoint) => checkpoint,
        None => {
            let unnamed = New {
                id: new_id(),
                name: None,
                replaces: false,
            };
            call.workspaces
                .checkpoint(&workspace, unnamed, Vec::new())
                .await?
                .id
        }
    };
    open(call, site, Action::Send(checkpoint)).await
}

#[method(of = "workspace")]
async fn receive_copy(
    call: Call,
    #[js(flatten)] site: Site,
    _options: AbortOptions,
) -> Result<Resource<CheckpointPiece>> {
    let present_id = new_id();
    open(call, site, Action::Receive { present_id }).await
}

async fn open(call: Call, site: Site, action: Action) -> Result<Resource<CheckpointPiece>> {
    let exchange = call
        .workspaces
        .begin(&site.workspace(&call)?, action)
        .await?;
    let input = sink::unfold(exchange.input(), async |input, data: Option<Bytes>| {
        match data {
            // A call that has stopped reading says why in its last piece.
            Some(data) => match input.write(&data).await {
                Err(error) if !error.is(SdkClass::EPIPE) => return Err(error),
                _ => {}
            },
            None => input.end(),
        }
        Ok(input)
    });
    let pieces = exchange.pieces().map_ok(|piece| match piece {
        Piece::Data(data) => CheckpointPiece {
            data: Some(data),
            checkpoint: None,
        },
        Piece::Done(made) => CheckpointPiece {
            data: None,
            checkpoint: made.map(Checkpoint::from),
        },
    });
    Ok(call.resources.open(pieces, Some(Box::pin(input))))
}

impl From<NamingOptions> for New {
    fn from(options: NamingOptions) -> Self {
        Self {
            id: new_id(),
            name: options.name,
            replaces: options.replace,
        }
    }
}

impl From<Info> for Checkpoint {
    fn from(info: Info) -> Self {
        let created = info
            .created_us
            .try_into()
            .ok()
            .and_then(DateTime::from_timestamp_micros);
        Self {
            id: info.id,
            name: OrNull(info.name),
            created_at: iso_time(created.unwrap_or_default()),
        }
    }
}

/// As in git, folders are not listed.
fn paths_of(changes: Vec<Change>) -> Vec<PathChange> {
    let path_change = |change: Change| PathChange {
        kind: match (change.old, change.new) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        },
        path: lossy(change.path.into()),
    };
    let mut paths = Vec::from_iter(
        changes
            .into_iter()
            .filter(|it| !it.is_folder())
            .map(path_change),
    );
    paths.sort_by(|a, b| a.path.cmp(&b.path));
    paths
}

fn reference(checkpoint: &Input) -> Result<String> {
    match checkpoint.kind {
        ValueType::Object => checkpoint.field("id", name),
        ValueType::String => name(checkpoint),
        _ => Err(checkpoint.invalid("must be a checkpoint, its id or its name")),
    }
}

fn name(name: &Input) -> Result<String> {
    let text = Some(name.filled_string()?).filter(|text| text.len() <= MAX_NAME_BYTES);
    text.ok_or_else(|| name.invalid(format!("must be at most {MAX_NAME_BYTES} bytes")))
}

/// An item may be the whole text of a `.gitignore`.
fn exclude(option: &Input) -> Result<Vec<String>> {
    let texts = optional(|texts| texts.list(Input::string))(option)?.unwrap_or_default();
    if texts.iter().map(String::len).sum::<usize>() > MAX_EXCLUDE_BYTES {
        return Err(option.invalid(format!("must be at most {MAX_EXCLUDE_BYTES} bytes in all")));
    }
    let lines = texts
        .iter()
        .flat_map(|text| text.trim_start_matches('\u{feff}').lines());
    // In a `.gitignore`, `./build` would match nothing.
    Ok(lines
        .map(|line| {
            line.strip_prefix('.')
                .filter(|rest| rest.starts_with('/'))
                .unwrap_or(line)
                .to_owned()
        })
        .collect())
}
