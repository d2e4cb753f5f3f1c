//! What a create asks for.

use std::sync::Arc;

use super::Pairs;
use crate::data::ToJs;
use crate::egress::Egress;

/// Marks the sandbox of one create, since a create that fails returns no id.
pub const CREATE_LABEL: &str = "agent-relay.create";
/// Marks a sandbox from `launchDetached`, so that any process restarts it detached.
pub const DETACHED_LABEL: &str = "agent-relay.detached";
/// Holds the digest of the egress policy that a sandbox was launched under.
pub const POLICY_LABEL: &str = "agent-relay.policy";
pub const OWN_LABELS: [&str; 3] = [CREATE_LABEL, DETACHED_LABEL, POLICY_LABEL];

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
    pub on_progress: Option<OnLaunchProgress>,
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
    pub idle_timeout_seconds: Option<u32>,
    pub max_duration_seconds: Option<u32>,
    pub workdir: Option<String>,
    pub user: Option<String>,
    pub registry_auth: Option<RegistryAuth>,
    pub egress: Egress,
}

impl Machine {
    /// Each setting here replaces the default whole.
    pub fn or(self, defaults: &Self) -> Self {
        let defaults = defaults.clone();
        Self {
            cpus: self.cpus.or(defaults.cpus),
            memory_mib: self.memory_mib.or(defaults.memory_mib),
            disk_mib: self.disk_mib.or(defaults.disk_mib),
            idle_timeout_seconds: self.idle_timeout_seconds.or(defaults.idle_timeout_seconds),
            max_duration_seconds: self.max_duration_seconds.or(defaults.max_duration_seconds),
            workdir: self.workdir.or(defaults.workdir),
            user: self.user.or(defaults.user),
            registry_auth: self.registry_auth.or(defaults.registry_auth),
            egress: Egress {
                network: self.egress.network.or(defaults.egress.network),
                secrets: self.egress.secrets.or(defaults.egress.secrets),
            },
        }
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
    pub fn report(&self, stage: LaunchStage) {
        if let Some(on_progress) = &self.on_progress {
            on_progress(stage);
        }
    }
}
