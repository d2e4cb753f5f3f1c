//! `setLifetime` and `getLifetime`.

use std::time::Duration;

use guest_protocol::record::Lifetime;

use super::prelude::*;
use crate::provider::native::iso_time;
use crate::runtime::lifetimes::lasting;

#[derive(ToJs)]
struct SandboxLifetime {
    ends_at: OrNull<String>,
}

#[method]
async fn set_lifetime(
    call: Call,
    handle: Handle,
    #[js(read = positive_time)] lifetime_ms: Duration,
    _options: AbortOptions,
) -> Result<SandboxLifetime> {
    change(&call, &handle, lasting(lifetime_ms)).await
}

#[method]
async fn get_lifetime(
    call: Call,
    handle: Handle,
    _options: AbortOptions,
) -> Result<SandboxLifetime> {
    change(&call, &handle, Lifetime::Unchanged).await
}

async fn change(call: &Call, handle: &Handle, change: Lifetime) -> Result<SandboxLifetime> {
    let end = call.lifetimes.change(&handle.sandbox, change).await?;
    let ends_at = OrNull(end.map(|end| iso_time(end.into())));
    Ok(SandboxLifetime { ends_at })
}
