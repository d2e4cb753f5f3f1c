//! The built-in providers. Each holds a backend of its own, and never reads the crate's ambient one.

mod agent;
mod capture;
mod cloud;
mod config;
mod errors;
mod helper;
mod local;
pub mod registries;
mod time_limit;

use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};

pub use local::MsbLocation;

use super::{BackendConfig, PageQuery, Provider, local_only};
use crate::budget::floor_to_u64;
use crate::error::{Error, Result};

/// A bad `backend` option fails the first call that needs a backend.
pub fn provider(
    backend: Result<BackendConfig>,
    msb: MsbLocation,
    home: Option<PathBuf>,
) -> Result<Arc<dyn Provider>> {
    Ok(match backend {
        Ok(BackendConfig::Local) => Arc::new(local::LocalProvider::new(msb, home)),
        Ok(_) if home.is_some() => return Err(local_only("home")),
        cloud => Arc::new(cloud::CloudProvider::new(cloud)),
    })
}

/// Of a sandbox or a volume.
pub fn is_valid_name(name: &str) -> bool {
    microsandbox::validate_sandbox_name(name).is_ok()
}

fn page_size(query: PageQuery) -> Result<u32> {
    let limit = u32::try_from(floor_to_u64(query.limit)).ok();
    limit
        .filter(|limit| *limit > 0)
        .ok_or_else(|| Error::invalid("listPageSize", "must be 1 or more"))
}

/// As JavaScript's `toISOString` writes it.
pub fn iso_time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}
