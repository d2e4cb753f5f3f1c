//! The policy of `MicrosandboxRuntime`, written once for every provider.

mod connect;
pub mod directories;
mod exec;
mod files;
mod launch;
mod lease;
mod lifecycle;
mod lookup;
mod queue;
mod reclaim;
mod retry;
pub mod runs;
mod scripts;
mod snapshots;
mod staging;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use exec::{Command, MAX_OUTPUT_BYTES, MAX_STDIN_BYTES};
pub use files::{Target, Upload};
pub use launch::Launch;
pub use lease::Holder;
pub use lookup::{Lookup, States};
pub use reclaim::OnReclaimFailure;

use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::provider::{Machine, Provider, Source, Spawner};
use crate::registry::Registry;

pub const DEFAULT_RUN_STATE_DIR: &str = "/tmp/microsandbox-run";

pub struct Settings {
    /// Bad launch options fail launches alone, so that a runtime which only looks up still works.
    pub launch_defaults: Result<(Source, Machine)>,
    pub home_dir: Option<String>,
    pub replace_existing: bool,
    pub name_prefix: String,
    /// Without trailing slashes.
    pub run_state_dir: String,
    pub shell: String,
    pub connect_timeout: Budget,
    pub lookup_timeout: Budget,
    pub list_page_size: f64,
    pub max_output_bytes: Option<usize>,
    pub max_log_bytes: Option<u64>,
    pub files_as_user: bool,
}

impl Settings {
    pub fn new(launch_defaults: Result<(Source, Machine)>) -> Self {
        Self {
            launch_defaults,
            home_dir: None,
            replace_existing: false,
            name_prefix: String::new(),
            run_state_dir: DEFAULT_RUN_STATE_DIR.to_owned(),
            shell: "/bin/sh".to_owned(),
            connect_timeout: Budget::from_ms(10_000.0),
            lookup_timeout: Budget::from_ms(10_000.0),
            list_page_size: 100.0,
            max_output_bytes: None,
            max_log_bytes: None,
            files_as_user: false,
        }
    }
}

pub struct Runtime {
    pub settings: Settings,
    provider: Arc<dyn Provider>,
    /// Its tasks belong to the call that spawns them: they report to that call's hooks and, on
    /// the native provider, keep Node alive.
    spawn: Spawner,
    registry: Registry,
    connecting: Mutex<HashMap<String, connect::Connecting>>,
    creates: reclaim::Creates,
    awake: runs::Awake,
    uploads: files::Uploads,
    closed: CancellationToken,
}

impl Runtime {
    pub fn new(settings: Settings, provider: Arc<dyn Provider>, spawn: Spawner) -> Arc<Self> {
        Arc::new(Self {
            settings,
            provider,
            spawn,
            registry: Registry::default(),
            connecting: Mutex::default(),
            creates: reclaim::Creates::default(),
            awake: runs::Awake::default(),
            uploads: files::Uploads::default(),
            closed: CancellationToken::new(),
        })
    }

    pub fn check_open(&self) -> Result<()> {
        if self.closed.is_cancelled() {
            return Err(Error::Closed);
        }
        Ok(())
    }

    /// Refuses new calls from now on. The future waits for creates and their reclamations, then
    /// lets go of every connection; one that a call still uses closes when that call ends.
    pub fn close(self: Arc<Self>) -> impl Future<Output = ()> {
        self.closed.cancel();
        async move {
            self.creates.all_settled().await;
            self.registry.disconnect_all();
        }
    }

    /// For work that only watches, and so might never end by itself.
    pub async fn until_closed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.closed.run_until_cancelled(work).await;
        outcome.unwrap_or(Err(Error::Closed))
    }
}
