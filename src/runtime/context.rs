//! What every part of a runtime shares.

use std::sync::Arc;

use guest_protocol::run::DEFAULT_STATE_DIR;
use tokio_util::sync::CancellationToken;

use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::provider::{
    AnySupervisor, Connection, Machine, Pairs, Provider, Source, Spawner, Surroundings,
};

pub struct Settings {
    /// Bad launch options fail launches alone, so that a runtime which only looks up still works.
    pub launch_defaults: Result<(Source, Machine)>,
    /// The variables that each launch starts from.
    pub env: Pairs,
    /// The digest of the runtime's `network` and `secrets`, if it has either.
    pub policy: Result<Option<String>>,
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
            env: Pairs::new(),
            policy: Ok(None),
            home_dir: None,
            replace_existing: false,
            name_prefix: String::new(),
            run_state_dir: DEFAULT_STATE_DIR.to_owned(),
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

pub struct Context {
    pub settings: Settings,
    pub provider: Arc<dyn Provider>,
    /// Its tasks belong to the call that spawns them: they report to that call's hooks and, on
    /// the native provider, keep Node alive.
    pub spawn: Spawner,
    pub closed: CancellationToken,
}

impl Context {
    pub fn supervisor(&self, connection: Arc<dyn Connection>) -> AnySupervisor {
        connection.supervisor(Surroundings {
            state_dir: self.settings.run_state_dir.clone(),
            shell: self.settings.shell.clone(),
            spawn: self.spawn.clone(),
        })
    }

    pub fn check_open(&self) -> Result<()> {
        if self.closed.is_cancelled() {
            return Err(Error::Closed);
        }
        Ok(())
    }

    /// For work that only watches, and so might never end by itself.
    pub async fn until_closed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.closed.run_until_cancelled(work).await;
        outcome.unwrap_or(Err(Error::Closed))
    }
}
