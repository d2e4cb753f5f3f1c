//! Leases.

use std::time::{Duration, SystemTime};

use super::prelude::*;
use super::sandboxes::RuntimeHandle;
use crate::provider::Pairs;
use crate::provider::native::iso_time;
use crate::runtime::leases::Holder;
use crate::runtime::sandboxes::Lookup;

#[derive(Options)]
struct LeaseOptions {
    #[js(read = positive_time)]
    ttl_ms: Duration,
    _signal: Given,
}

#[derive(ToJs)]
struct Grant {
    handle: RuntimeHandle,
    token: u64,
    expires_at: String,
    holder: String,
    ttl_ms: Duration,
}

#[derive(FromJs)]
struct Held {
    handle: Handle,
    holder: String,
    token: u64,
    ttl_ms: crate::budget::Budget,
}

#[method]
async fn acquire_lease(
    call: Call,
    #[js(read = Input::pairs, ts = STRINGS)] labels: Pairs,
    options: LeaseOptions,
) -> Result<OrNull<Grant>> {
    let lease = call
        .leases
        .acquire(Lookup::new(labels), options.ttl_ms)
        .await?;
    Ok(OrNull(lease.map(|lease| {
        let (leases, holder) = (call.leases.clone(), lease.holder.clone());
        call.acquired(async move { leases.release(&holder).await });
        Grant {
            handle: lease.entry.into(),
            token: lease.holder.token,
            expires_at: iso(lease.expires_at),
            holder: lease.holder.id,
            ttl_ms: options.ttl_ms,
        }
    })))
}

#[method(of = "lease")]
async fn renew(call: Call, #[js(flatten)] held: Held) -> Result<String> {
    let ttl = held.ttl_ms.duration();
    call.leases.renew(&held.into(), ttl).await.map(iso)
}

#[method(of = "lease")]
async fn release(call: Call, #[js(flatten)] held: Held) -> Result<()> {
    call.leases.release(&held.into()).await
}

impl From<Held> for Holder {
    fn from(held: Held) -> Self {
        Self {
            sandbox: held.handle.id,
            id: held.holder,
            token: held.token,
        }
    }
}

fn iso(time: SystemTime) -> String {
    iso_time(time.into())
}
