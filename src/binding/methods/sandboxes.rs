//! Lookups, the lifecycle, snapshots, volumes, and the facts of a sandbox.

use napi::ValueType;

use super::prelude::*;
use crate::binding::arguments::Home;
use crate::binding::options::{self, SecretOptions, volume_name};
use crate::budget::floor_to_u64;
use crate::provider::{Diagnosis, Entry, Metrics, Pairs, SnapshotInfo, VolumeInfo};
use crate::runtime::sandboxes::{Lookup, States};

const STATES: &str = "Array<string> | null | undefined";

#[derive(FromJs)]
struct Labels {
    #[js(read = Input::pairs, ts = STRINGS)]
    labels: Pairs,
}

#[derive(FromJs)]
struct ListOptions {
    #[js(read = states, ts = STATES)]
    states: Option<States>,
    #[js(read = cap)]
    limit: Option<f64>,
    page_size: Option<f64>,
    timeout_ms: Option<f64>,
    _signal: Given,
}

#[derive(Options)]
struct FindOptions {
    #[js(flatten)]
    list: ListOptions,
    #[js(read = optional(|ids| ids.list(Input::loose_string)))]
    exclude_ids: Option<Vec<String>>,
    owned: bool,
}

#[derive(Options)]
struct CountOptions {
    #[js(flatten)]
    list: ListOptions,
    #[js(read = cap)]
    max_count: Option<f64>,
}

#[derive(Options)]
struct GetByIdOptions {
    #[js(read = states, ts = STATES)]
    states: Option<States>,
    owned: bool,
    home_dir: Option<String>,
    #[js(read = optional(path))]
    workdir: Option<String>,
    _signal: Given,
}

#[derive(Clone, Default, ToJs)]
pub struct RuntimeHandle {
    pub id: String,
    pub state: &'static str,
    pub created_at: Option<String>,
    pub updated_at: Option<String>,
    pub home_dir: Option<String>,
    pub workdir: Option<String>,
    pub lease_key: Option<String>,
}

#[method]
async fn find_by_labels(
    call: Call,
    #[js(flatten)] labels: Labels,
    options: FindOptions,
) -> Result<OrNull<RuntimeHandle>> {
    let mut lookup = options.lookup(labels);
    lookup.cap = 1;
    let mut found = call.sandboxes.find_under_policy(lookup).await?;
    Ok(OrNull(found.pop().map(Into::into)))
}

#[method]
async fn find_all_by_labels(
    call: Call,
    #[js(flatten)] labels: Labels,
    options: FindOptions,
) -> Result<Vec<RuntimeHandle>> {
    let found = call.sandboxes.find(&options.lookup(labels)).await?;
    Ok(found.into_iter().map(Into::into).collect())
}

#[method]
async fn count_by_labels(
    call: Call,
    #[js(flatten)] labels: Labels,
    options: CountOptions,
) -> Result<usize> {
    call.sandboxes
        .count(&options.list.lookup(labels, options.max_count))
        .await
}

#[method]
async fn get_by_id(
    call: Call,
    id: String,
    options: GetByIdOptions,
) -> Result<OrNull<RuntimeHandle>> {
    let states = options.states.unwrap_or(States::Any);
    let entry = call
        .sandboxes
        .get_by_id(&id, &states, options.owned)
        .await?;
    Ok(OrNull(entry.map(|entry| RuntimeHandle {
        home_dir: options.home_dir,
        workdir: options.workdir,
        ..entry.into()
    })))
}

#[method]
async fn get_home_dir(call: Call, handle: Home) -> Result<Option<String>> {
    handle.path(&call)
}

#[method]
async fn get_labels(call: Call, handle: Handle) -> Result<Pairs> {
    call.sandboxes
        .labels(handle.checked_name(&call).await?)
        .await
}

#[method]
async fn get_metrics(call: Call, handle: Handle) -> Result<Metrics> {
    call.sandboxes
        .metrics(handle.checked_name(&call).await?)
        .await
}

#[method(mode = Uninterruptible)]
async fn start(call: Call, handle: Handle) -> Result<bool> {
    call.sandboxes
        .start(handle.unleased_name(&call).await?)
        .await
}

#[method(mode = Uninterruptible)]
async fn stop(call: Call, handle: Handle) -> Result<()> {
    call.sandboxes
        .stop(handle.unleased_name(&call).await?)
        .await
}

#[method(mode = Uninterruptible)]
async fn destroy(call: Call, handle: Handle) -> Result<()> {
    call.sandboxes
        .destroy(handle.unleased_name(&call).await?)
        .await
}

#[method(mode = Uninterruptible)]
async fn destroy_unless_leased(call: Call, handle: Handle) -> Result<bool> {
    (call
        .leases
        .destroy_unless_leased(handle.unleased_name(&call).await?))
    .await
}

#[method(mode = Uninterruptible)]
async fn update_secrets(
    call: Call,
    handle: Handle,
    #[js(read = options::secrets)] secrets: Vec<SecretOptions>,
) -> Result<()> {
    let secrets = secrets.into_iter().map(Into::into).collect();
    (call
        .sandboxes
        .update_secrets(handle.checked_name(&call).await?, secrets))
    .await
}

#[method(mode = Uninterruptible)]
async fn create_snapshot(call: Call, handle: Handle, name: String) -> Result<SnapshotInfo> {
    call.sandboxes
        .create_snapshot(handle.unleased_name(&call).await?, &name)
        .await
}

#[method]
async fn list_snapshots(call: Call) -> Result<Vec<SnapshotInfo>> {
    call.sandboxes.list_snapshots().await
}

#[method(mode = Uninterruptible)]
async fn remove_snapshot(call: Call, name: String) -> Result<()> {
    call.sandboxes.remove_snapshot(&name).await
}

#[method]
async fn diagnose(call: Call, _options: AbortOptions) -> Result<Vec<Diagnosis>> {
    call.context.provider.diagnose().await
}

#[method]
async fn list_volumes(call: Call) -> Result<Vec<VolumeInfo>> {
    call.context.provider.volumes("listVolumes")?.list().await
}

#[method(mode = Uninterruptible)]
async fn remove_volume(call: Call, #[js(read = volume_name)] name: String) -> Result<()> {
    call.sandboxes.remove_volume(&name).await
}

impl ListOptions {
    fn lookup(self, Labels { labels }: Labels, cap: Option<f64>) -> Lookup {
        Lookup {
            states: self.states.unwrap_or_else(States::started),
            cap: cap.map_or(u64::MAX, floor_to_u64),
            page_size: self
                .limit
                .filter(|limit| *limit != NULL_CAP)
                .or(self.page_size),
            timeout_ms: self.timeout_ms,
            ..Lookup::new(labels)
        }
    }
}

impl FindOptions {
    fn lookup(self, labels: Labels) -> Lookup {
        let limit = self.list.limit;
        Lookup {
            exclude: self.exclude_ids.into_iter().flatten().collect(),
            owned: self.owned,
            ..self.list.lookup(labels, limit)
        }
    }
}

/// As a cap, `null` is 0. As a page size, it is not given.
const NULL_CAP: f64 = f64::MIN;

fn cap(cap: &Input) -> Result<Option<f64>> {
    Ok(Option::read(cap)?.or((cap.kind == ValueType::Null).then_some(NULL_CAP)))
}

fn states(states: &Input) -> Result<Option<States>> {
    Ok(match states.kind {
        ValueType::Undefined => None,
        ValueType::Null => Some(States::Any),
        _ => Some(States::Only(states.list(state)?)),
    })
}

fn state(input: &Input) -> Result<&'static str> {
    match input.loose_string()?.trim().to_ascii_uppercase().as_str() {
        // The second is the backend's own word.
        "STARTED" | "RUNNING" => Ok("STARTED"),
        "STOPPED" => Ok("STOPPED"),
        _ => {
            Err(input
                .invalid(r#"must be "STARTED" or "STOPPED", since no sandbox has another state"#))
        }
    }
}

impl From<Entry> for RuntimeHandle {
    fn from(entry: Entry) -> Self {
        Self {
            state: entry.state(),
            id: entry.name,
            created_at: entry.created_at,
            updated_at: entry.updated_at,
            ..Self::default()
        }
    }
}
