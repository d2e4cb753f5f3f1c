//! Leases. One is a resource that gives its grant, then each new expiry, and ends with the lease.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::{StreamExt, stream};

use super::prelude::*;
use super::sandboxes::RuntimeHandle;
use crate::binding::resources::Resource;
use crate::budget::Budget;
use crate::provider::Address;
use crate::provider::Pairs;
use crate::provider::native::iso_time;
use crate::runtime::leases::{Expiry, Grant, Held, PoolMember};
use crate::runtime::sandboxes::Lookup;

#[derive(Options)]
struct LeaseOptions {
    #[js(read = positive_time)]
    ttl_ms: Duration,
    auto_renew: bool,
    _signal: Given,
}

#[derive(Options)]
struct TieOptions {
    #[js(read = optional(keep_time))]
    keep_ms: Option<Duration>,
}

#[derive(FromJs)]
struct LeasedHandle {
    #[js(flatten)]
    sandbox: Address,
    created_at: Option<String>,
}

#[derive(ToJs)]
pub struct LeaseState {
    handle: RuntimeHandle,
    token: u64,
    expires_at: String,
}

#[derive(ToJs)]
struct LeaseInfo {
    token: u64,
    expires_at: OrNull<String>,
}

#[method]
async fn get_lease(
    call: Call,
    handle: Handle,
    _options: AbortOptions,
) -> Result<OrNull<LeaseInfo>> {
    let holding = call.leases.inspect(&handle.sandbox.name).await?;
    Ok(OrNull(holding.map(|holding| LeaseInfo {
        token: holding.token,
        expires_at: OrNull(holding.left.map(|left| iso(SystemTime::now() + left))),
    })))
}

#[method]
async fn get_pool_member(
    call: Call,
    handle: Handle,
    _options: AbortOptions,
) -> Result<OrNull<PoolMember>> {
    call.leases.member(&handle.sandbox.name).await.map(OrNull)
}

#[method]
async fn acquire_lease(
    call: Call,
    #[js(read = Input::pairs, ts = STRINGS)] labels: Pairs,
    options: LeaseOptions,
) -> Result<OrNull<Resource<LeaseState>>> {
    let acquiring = call.leases.acquire(Lookup::new(labels), options.ttl_ms);
    let grant = call.context.until_closed(acquiring).await?;
    Ok(OrNull(grant.map(|grant| hand_over(&call, grant, &options))))
}

#[method]
async fn acquire_lease_by_id(
    call: Call,
    id: String,
    options: LeaseOptions,
) -> Result<OrNull<Resource<LeaseState>>> {
    let acquiring = call.leases.acquire_named(&id, options.ttl_ms);
    let grant = call.context.until_closed(acquiring).await?;
    Ok(OrNull(grant.map(|grant| hand_over(&call, grant, &options))))
}

/// One that no caller receives is not released, since it was not this call's to begin with.
#[method]
async fn resume_lease(
    call: Call,
    handle: LeasedHandle,
    token: u64,
    options: LeaseOptions,
) -> Result<Resource<LeaseState>> {
    let Address { name, pass } = &handle.sandbox;
    // An earlier tenant's handle must not lead into this one's lease.
    if let Some(pass) = pass.as_ref().filter(|pass| pass.token != token) {
        return Err(pass.lost(name));
    }
    let resuming = (call.leases).resume(name, handle.created_at, token, options.ttl_ms);
    let grant = call.context.until_closed(resuming).await?;
    let handle = grant.holder.sandbox.clone().into();
    let held = call.leases.hold_resumed(grant, options.auto_renew).await?;
    Ok(open(&call, Arc::new(held), handle))
}

#[method(of = "lease")]
async fn renew(call: Call, resource: u32, _id: Given) -> Result<String> {
    let held = call.resources.state::<Held>(resource)?;
    held.renew()
        .await
        .map(|time| expires_at(held.grant().expiry, time))
}

#[method(of = "lease")]
async fn tie_to_run(
    call: Call,
    resource: u32,
    #[js(read = Input::loose_string)] session_id: String,
    options: TieOptions,
    _id: Given,
) -> Result<String> {
    let held = call.resources.state::<Held>(resource)?;
    let expiry = held.tie(&session_id, options.keep_ms).await?;
    Ok(expires_at(held.grant().expiry, expiry))
}

/// The lease is taken now, so that a `close` which follows does not cost the release.
#[method(of = "lease", mode = Uninterruptible)]
fn release(call: Call, resource: u32, _id: Given) -> Result<impl Future<Output = Result<()>>> {
    let held = call.resources.state::<Held>(resource)?;
    Ok(async move { held.release().await })
}

fn hand_over(call: &Call, grant: Grant, options: &LeaseOptions) -> Resource<LeaseState> {
    let handle = grant.holder.sandbox.clone().into();
    acquired(
        call,
        call.leases.hold(grant, options.auto_renew, None),
        handle,
    )
}

/// It is released if the caller's thread ends before it arrives.
pub fn acquired(call: &Call, held: Held, handle: RuntimeHandle) -> Resource<LeaseState> {
    let held = Arc::new(held);
    let unseen = held.clone();
    call.acquired(async move { unseen.release().await });
    open(call, held, handle)
}

fn open(call: &Call, held: Arc<Held>, mut handle: RuntimeHandle) -> Resource<LeaseState> {
    handle.lease_key = Some(held.grant().pass().to_string());
    let Grant { token, expiry, .. } = *held.grant();
    let expiries = stream::iter([expiry.time]).chain(held.expiries());
    let states = expiries.map(move |time| LeaseState {
        handle: handle.clone(),
        token,
        expires_at: expires_at(expiry, time),
    });
    call.resources.open_with(held, states.map(Ok), None)
}

pub fn keep_time(ms: &Input) -> Result<Duration> {
    let ms = Some(ms.number()?)
        .filter(|ms| *ms >= 0.0)
        .ok_or_else(|| ms.invalid("must be 0 or more"))?;
    Ok(Budget::from_ms(ms).duration())
}

/// No lease outlasts its sandbox.
fn expires_at(first: Expiry, latest: SystemTime) -> String {
    iso(first.sandbox_end.map_or(latest, |end| end.min(latest)))
}

fn iso(time: SystemTime) -> String {
    iso_time(time.into())
}
