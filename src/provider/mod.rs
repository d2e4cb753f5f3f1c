//! What the runtime needs from a backend. A provider carries calls and decides nothing.

mod address;
mod connection;
mod file_system;
mod folder;
pub mod helper;
pub mod injected;
#[cfg(test)]
pub mod memory;
pub mod native;
mod spec;
mod supervisor;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::future::BoxFuture;

pub use address::*;
pub use connection::*;
pub use file_system::*;
pub use folder::*;
pub use spec::*;
pub use supervisor::*;

use self::native::registries::{Login, Registries};
use crate::budget::Budget;
use crate::data::ToJs;
use crate::egress::Secret;
use crate::error::{Error, Result, SdkClass};

/// String pairs in the caller's order.
pub type Pairs = Vec<(String, String)>;

pub fn label<'a>(labels: &'a Pairs, key: &str) -> Option<&'a str> {
    let found = labels.iter().find(|label| label.0 == key);
    found.map(|label| label.1.as_str())
}

/// Tells one holder of a name from another. An injected SDK gives none.
pub type Identity = Option<String>;

/// Runs work that must go on after its caller has stopped waiting.
pub type Spawner = Arc<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>;

/// A create that has passed its last chance to be withdrawn. It must be polled to its end.
pub type Creating = BoxFuture<'static, std::result::Result<Created, CreateFailure>>;

/// Has no `Debug`, so that the key cannot be printed by mistake.
#[derive(Clone)]
pub enum BackendConfig {
    Local,
    Cloud {
        url: Option<String>,
        api_key: String,
    },
    Profile(String),
}

#[async_trait]
pub trait Provider: Send + Sync {
    /// The one question about what a provider can do. `None` for an injected SDK.
    fn agent_access(&self) -> Option<AgentAccess> {
        Some(AgentAccess(()))
    }

    /// Does all that comes before the create itself, such as refusing and queueing.
    ///
    /// # Cancel safety
    /// Dropping this future, or the unpolled [`Creating`], creates nothing.
    async fn prepare_create(&self, spec: CreateSpec) -> Result<Creating>;

    /// `None` if nothing holds the name.
    async fn get(&self, name: &str) -> Result<Option<Box<dyn Sandbox>>>;

    /// A sandbox that no longer has the name that it had. `None` where names cannot change.
    async fn get_renamed(&self, _identity: &str) -> Result<Option<Box<dyn Sandbox>>> {
        Ok(None)
    }

    /// A sandbox that can be dialled with no lookup, which a busy service may refuse. `None` where a
    /// lookup costs nothing.
    fn last_seen_as(&self, _entry: &Entry) -> Option<Box<dyn Sandbox>> {
        None
    }

    async fn list(&self, query: PageQuery<'_>) -> Result<Page>;

    /// What only the local backend has. A refusal names `feature`, the caller's method or option.
    fn local(&self, feature: &'static str) -> Result<&dyn Snapshots> {
        Err(needs_native(feature))
    }

    /// Checks what a launch needs, and changes nothing.
    async fn diagnose(&self) -> Result<Vec<Diagnosis>> {
        Err(needs_native("diagnose"))
    }

    fn volumes(&self, feature: &'static str) -> Result<&dyn Volumes> {
        Err(needs_native(feature))
    }

    /// `None` where images come only from registries.
    fn loaded_images(&self) -> Option<&dyn LoadedImages> {
        None
    }

    async fn registries(&self, _logins: Vec<Login>) -> Result<Registries> {
        Err(needs_native("buildImage"))
    }
}

impl dyn Provider {
    pub fn require_agent(&self, feature: &'static str) -> Result<AgentAccess> {
        self.agent_access().ok_or_else(|| needs_native(feature))
    }
}

/// Proof that a provider's sandboxes have identities, and that its connections reach their agents.
#[derive(Clone, Copy)]
pub struct AgentAccess(());

impl AgentAccess {
    pub fn to(self, connection: &dyn Connection) -> &Agent {
        connection.agent().expect("the provider has agent access")
    }

    /// Who runs the sandbox's commands.
    pub async fn command_user(self, connection: &dyn Connection) -> Result<Owner> {
        let user = &self.to(connection).user;
        let ids = user.get_or_try_init(|| connection.ids_of(None)).await;
        ids.copied()
    }
}

/// The holder of a name at the time of a `get`. Where it has an identity, every call here
/// reaches that sandbox or none.
#[async_trait]
pub trait Sandbox: Send + Sync {
    fn entry(&self) -> &Entry;

    /// The [`Agent::fingerprint`] of its connections.
    fn fingerprint(&self) -> Option<String> {
        None
    }

    /// `launched_with` is what this runtime's own create learnt, which a backend need not repeat.
    async fn connect(
        &self,
        timeout: Budget,
        launched_with: Option<Arc<ExecDefaults>>,
    ) -> Result<Arc<dyn Connection>>;

    /// Gives a connection if starting makes one.
    async fn start(&self) -> Result<Option<Arc<dyn Connection>>>;
    async fn stop(&self) -> Result<()>;
    /// Halts it as a step to its removal.
    async fn kill(&self) -> Result<()>;
    async fn remove(&self) -> Result<()>;

    async fn labels(&self) -> Result<Pairs> {
        Err(needs_native("getLabels"))
    }

    async fn metrics(&self) -> Result<Metrics> {
        Err(needs_native("getMetrics"))
    }

    /// Those that are left out are removed.
    async fn update_secrets(&self, _secrets: Vec<Secret>) -> Result<()> {
        Err(needs_native("updateSecrets"))
    }
}

#[async_trait]
pub trait Snapshots: Send + Sync {
    async fn create(&self, sandbox: &str, name: &str) -> Result<SnapshotInfo>;
    async fn list(&self) -> Result<Vec<SnapshotInfo>>;
    async fn remove(&self, name: &str) -> Result<()>;
}

#[async_trait]
pub trait LoadedImages: Send + Sync {
    async fn has(&self, image: &str) -> Result<bool>;
    async fn load(&self, archive: PathBuf, image: &str) -> Result<()>;
    /// One that a sandbox uses is refused. One that is absent is no error.
    async fn remove(&self, image: &str) -> Result<()>;
}

#[async_trait]
pub trait Volumes: Send + Sync {
    async fn list(&self) -> Result<Vec<VolumeInfo>>;
    async fn remove(&self, name: &str) -> Result<()>;
    /// Whether `remove` itself refuses a volume that a running sandbox mounts.
    fn guards_those_in_use(&self) -> bool;
}

pub fn local_only(feature: &'static str) -> Error {
    Error::Unsupported {
        feature,
        reason: "only the local backend has it",
    }
}

pub fn needs_native(feature: &'static str) -> Error {
    Error::Unsupported {
        feature,
        reason: "an injected `sdk` has no call for it; leave `sdk` out to use the built-in provider",
    }
}

/// For work that blocks its thread, such as reading the host's files.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|_| SdkClass::INTERNAL.error("Work on the host's files ended unexpectedly"))?
}

pub struct Created {
    pub identity: Identity,
    pub connection: Option<Arc<dyn Connection>>,
    pub exec_defaults: Option<Arc<ExecDefaults>>,
}

pub struct CreateFailure {
    pub error: Error,
    pub leftover: Leftover,
}

/// What a failed create may have left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leftover {
    Nothing,
    /// Perhaps a sandbox with the create's label. It may appear as late as `may_land_for` on.
    Labelled {
        may_land_for: Duration,
        /// Whether to report it if none appears. Not if the backend said no, or has had its last word.
        is_in_doubt: bool,
    },
    /// A sandbox that no further call can reach.
    Stranded,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub identity: Identity,
    /// The backend's own word. Empty if it gave none.
    pub status: String,
    /// ISO 8601, as are all times here.
    pub created_at: Option<String>,
    pub updated_at: Option<String>,
    /// The volumes that it mounts, if the backend has said.
    pub volumes: Option<Vec<String>>,
    /// When `maxDurationSeconds` ends this boot, or did so, if the backend has said.
    pub ends_at: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// On the cloud, a step of a create, or where one that starts nothing ends.
    Created,
    Starting,
    Running,
    Stopping,
    Halted,
    Unknown,
}

impl Phase {
    pub fn of(status: &str) -> Self {
        match status {
            "created" => Self::Created,
            "starting" => Self::Starting,
            "running" => Self::Running,
            "draining" | "stopping" => Self::Stopping,
            "stopped" | "crashed" | "failed" => Self::Halted,
            _ => Self::Unknown,
        }
    }
}

impl Entry {
    pub fn state(&self) -> &'static str {
        if self.status == "running" {
            "STARTED"
        } else {
            "STOPPED"
        }
    }
}

#[derive(Clone, Copy)]
pub struct PageQuery<'a> {
    pub labels: &'a Pairs,
    /// At most 100. Otherwise as configured, so perhaps not a usable number.
    pub limit: f64,
    pub cursor: Option<&'a str>,
}

/// A page as it arrived. The drain judges it.
#[derive(Clone, Debug)]
pub enum Page {
    NotAnObject,
    NotAList,
    /// An entry that is not an object is `None`.
    Listed {
        entries: Vec<Option<Entry>>,
        next: Cursor,
    },
}

#[derive(Clone, Debug)]
pub enum Cursor {
    End,
    Next(String),
    NotAString,
}

#[derive(ToJs)]
pub struct Metrics {
    pub sampled_at: String,
    pub uptime_ms: Duration,
    pub cpu_percent: f64,
    pub cpu_time_ms: Duration,
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
    pub disk_read_bytes: u64,
    pub disk_write_bytes: u64,
    pub disk_used_bytes: Option<u64>,
    pub disk_free_bytes: Option<u64>,
    pub network_received_bytes: u64,
    pub network_sent_bytes: u64,
}

#[derive(ToJs)]
pub struct SnapshotInfo {
    pub name: String,
    pub image: String,
    pub created_at: String,
    pub size_bytes: Option<u64>,
}

#[derive(ToJs)]
pub struct VolumeInfo {
    pub name: String,
    pub created_at: Option<String>,
}

#[derive(ToJs)]
pub struct Diagnosis {
    check: Check,
    #[js(ts = "boolean")]
    ok: bool,
    message: String,
}

#[derive(ToJs)]
pub enum Check {
    Msb,
    Virtualization,
    Home,
    Credentials,
}

impl Check {
    pub fn found(self, finding: Result<String>) -> Diagnosis {
        Diagnosis {
            check: self,
            ok: finding.is_ok(),
            message: finding.unwrap_or_else(|error| error.to_string()),
        }
    }
}
