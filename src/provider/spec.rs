//! What a create asks for.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Pairs;
use crate::budget::FOR_EVER;
use crate::data::ToJs;
use crate::egress::Egress;

/// Marks the sandbox of one create, since a create that fails returns no id.
pub const CREATE_LABEL: &str = "agent-relay.create";
/// Marks a sandbox from `launchDetached`, so that any process restarts it detached.
pub const DETACHED_LABEL: &str = "agent-relay.detached";
/// Holds the digest of the egress policy that a sandbox was launched under.
pub const POLICY_LABEL: &str = "agent-relay.policy";
/// Tells whether a caller's secrets have the values that a sandbox was launched with.
pub const SECRETS_LABEL: &str = "agent-relay.secrets";
/// Holds the identity of the pool that made a sandbox.
pub const POOL_LABEL: &str = "agent-relay.pool";
/// Holds that pool's `version`.
pub const POOL_VERSION_LABEL: &str = "agent-relay.pool-version";
/// Holds a launch's `lifetimeMs`, which each later start gives the sandbox again.
pub const LIFETIME_LABEL: &str = "agent-relay.lifetime";
/// Says that the sandbox's pool cleans it for the next tenant, and does not destroy it.
pub const POOL_REUSE_LABEL: &str = "agent-relay.pool-reuse";
pub const OWN_LABELS: [&str; 8] = [
    LIFETIME_LABEL,
    POOL_REUSE_LABEL,
    POOL_VERSION_LABEL,
    CREATE_LABEL,
    DETACHED_LABEL,
    POLICY_LABEL,
    SECRETS_LABEL,
    POOL_LABEL,
];
pub const POOL_IDENTITY_BYTES: usize = 8;
/// What a local sandbox with no `network` and no `secrets` has as its policy.
pub const NO_POLICY: &str = "unset";

#[derive(Clone)]
pub struct CreateSpec {
    pub name: String,
    /// The value of [`CREATE_LABEL`].
    pub create_id: String,
    pub source: Source,
    pub machine: Machine,
    pub env: Pairs,
    pub labels: Pairs,
    pub detached: bool,
    pub replace: bool,
    pub purpose: Purpose,
    pub on_progress: Option<OnLaunchProgress>,
}

/// Whom a sandbox is for.
#[derive(Clone, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Caller,
    /// Whoever asks for its name, and so may have it before its create has ended.
    Shared,
    /// One build. It gets none of the runtime's variables, and the backend removes it when it stops.
    Builder,
    /// With the values of [`POOL_LABEL`] and [`POOL_VERSION_LABEL`].
    Pool {
        identity: String,
        version: Option<String>,
        reuses: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Image(String),
    Snapshot(String),
}

/// The settings that both a runtime and a launch may give.
#[derive(Clone, Default)]
pub struct Machine {
    pub cpus: Option<u8>,
    pub memory_mib: Option<u32>,
    pub disk_mib: Option<u32>,
    pub idle_timeout_seconds: Option<u64>,
    pub max_duration_seconds: Option<u64>,
    pub lifetime: Option<Duration>,
    pub workdir: Option<String>,
    pub user: Option<String>,
    pub registry_auth: Option<RegistryAuth>,
    pub egress: Egress,
    pub mounts: Option<Vec<Mount>>,
}

#[derive(Clone)]
pub struct Mount {
    pub guest_path: String,
    pub source: MountSource,
    pub is_read_only: bool,
}

#[derive(Clone)]
pub enum MountSource {
    Host(PathBuf),
    Volume(String),
}

impl Machine {
    /// Each setting here replaces the default whole. A limit that is never reached is left out.
    pub fn or(self, defaults: &Self) -> Self {
        let defaults = defaults.clone();
        let finite = |seconds: Option<u64>| seconds.filter(|seconds| *seconds < u64::MAX);
        Self {
            cpus: self.cpus.or(defaults.cpus),
            memory_mib: self.memory_mib.or(defaults.memory_mib),
            disk_mib: self.disk_mib.or(defaults.disk_mib),
            idle_timeout_seconds: finite(
                self.idle_timeout_seconds.or(defaults.idle_timeout_seconds),
            ),
            max_duration_seconds: finite(
                self.max_duration_seconds.or(defaults.max_duration_seconds),
            ),
            lifetime: (self.lifetime.or(defaults.lifetime)).filter(|time| *time < FOR_EVER),
            workdir: self.workdir.or(defaults.workdir),
            user: self.user.or(defaults.user),
            registry_auth: self.registry_auth.or(defaults.registry_auth),
            egress: Egress {
                network: self.egress.network.or(defaults.egress.network),
                secrets: self.egress.secrets.or(defaults.egress.secrets),
            },
            mounts: self.mounts.or(defaults.mounts),
        }
    }

    pub fn mounts(&self) -> &[Mount] {
        self.mounts.as_deref().unwrap_or_default()
    }

    pub fn volumes(&self) -> impl Iterator<Item = &str> {
        self.mounts()
            .iter()
            .filter_map(|mount| match &mount.source {
                MountSource::Volume(name) => Some(name.as_str()),
                MountSource::Host(_) => None,
            })
    }
}

#[derive(Clone)]
pub struct RegistryAuth {
    pub username: String,
    pub password: String,
    /// Set on a runtime's credentials: what that runtime boots. A launch that names an image on
    /// another registry must not send them there.
    pub given_for: Option<Source>,
}

pub type OnLaunchProgress = Arc<dyn Fn(LaunchStage) + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ToJs)]
#[js(tag = "stage")]
pub enum LaunchStage {
    Resolving,
    Pulling {
        downloaded_bytes: u64,
        total_bytes: Option<u64>,
    },
    Unpacking,
    Booting,
    Ready,
}

impl CreateSpec {
    /// The labels that this package keeps.
    pub fn own_labels(&self) -> Pairs {
        let egress = &self.machine.egress;
        let (pool, version, reuses) = match self.purpose.clone() {
            Purpose::Pool {
                identity,
                version,
                reuses,
            } => (Some(identity), version, reuses),
            Purpose::Caller | Purpose::Shared | Purpose::Builder => (None, None, false),
        };
        let lifetime_ms = (self.machine.lifetime).map(|time| time.as_millis().to_string());
        let labels = [
            (CREATE_LABEL, Some(self.create_id.clone())),
            (DETACHED_LABEL, self.detached.then(|| "true".to_owned())),
            (POLICY_LABEL, egress.digest()),
            (SECRETS_LABEL, egress.checksum_of_values(&self.create_id)),
            (POOL_LABEL, pool),
            (POOL_VERSION_LABEL, version),
            (POOL_REUSE_LABEL, reuses.then(|| "true".to_owned())),
            (LIFETIME_LABEL, lifetime_ms),
        ];
        Vec::from_iter(
            (labels.into_iter()).filter_map(|(key, value)| Some((key.to_owned(), value?))),
        )
    }

    pub fn report(&self, stage: LaunchStage) {
        if let Some(on_progress) = &self.on_progress {
            on_progress(stage);
        }
    }
}

pub fn pool_member_name(identity: &str, slot: usize) -> String {
    format!("pool-{identity}-{slot}")
}

/// A listing gives no labels, and such a name is not one that anyone would choose.
pub fn is_pool_member_name(name: &str) -> bool {
    let parts = name
        .strip_prefix("pool-")
        .and_then(|rest| rest.split_once('-'));
    parts.is_some_and(|(identity, slot)| {
        hex::decode(identity).is_ok_and(|bytes| bytes.len() == POOL_IDENTITY_BYTES)
            && slot.parse::<usize>().is_ok()
    })
}
