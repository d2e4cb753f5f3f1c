//! A connection to a guest's agent, which both backends use.

mod client;
pub mod dial;
mod exec;
mod file_requests;
mod files;
mod messages;
mod process;
mod splitter;
#[cfg(test)]
mod tests;
pub mod wire;

use std::sync::{Arc, Once};
use std::time::SystemTime;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use microsandbox::SandboxConfig;
use sha2::{Digest, Sha256};

pub(super) use self::client::{Client, DEAD_AFTER, PROBE_AFTER, WATCH_EVERY};
pub(super) use self::exec::Commands;
pub(super) use self::files::Files;
pub(super) use self::messages::{Frames, payload, unexpected};

use super::helper::Helpers;
use crate::budget::within;
use crate::error::Result;
use crate::provider::helper::{Helper, HelperSupervisor};
use crate::provider::{
    Agent, AnySupervisor, Connection, Entry, ExecDefaults, ExecOutput, ExecRequest, FileSystem,
    Hold, Identity, Pass, Surroundings,
};

#[derive(Clone)]
pub struct AgentConnection {
    client: Arc<Client>,
    helpers: Arc<Helpers>,
    /// They have the pass of this connection's calls.
    files: Files,
    identity: Identity,
    agent: Arc<Agent>,
    streams_linked: Arc<Once>,
}

/// A local id is only a row number, which another home would use too.
pub fn fingerprint_of(identity: &Identity, born: Option<DateTime<Utc>>) -> String {
    let origin = format!("{} {born:?}", identity.as_deref().unwrap_or_default());
    hex::encode(&Sha256::digest(origin)[..16])
}

impl AgentConnection {
    pub fn new(
        client: Arc<Client>,
        defaults: Arc<ExecDefaults>,
        sandbox: &Entry,
        born: Option<DateTime<Utc>>,
        is_local: bool,
    ) -> Self {
        let identity = sandbox.identity.clone();
        let _ = sandbox.ends_at.map(|end| client.ends_at.set(end));
        let agent = Agent {
            fingerprint: fingerprint_of(&identity, born),
            ..Agent::default()
        };
        let commands = Commands::new(client.clone(), defaults);
        let helpers = Arc::new_cyclic(|helpers| {
            let files = Files::new(client.clone(), helpers.clone(), is_local);
            let fingerprint = agent.fingerprint.clone();
            Helpers::new(client.clone(), commands, files, fingerprint, is_local)
        });
        Self {
            files: helpers.files().clone(),
            helpers,
            client,
            identity,
            agent: Arc::new(agent),
            streams_linked: Arc::new(Once::new()),
        }
    }

    /// Does now, in a guest that has just booted, what its first command would wait for. If that fails
    /// or is slow, the command is left to find out.
    pub async fn warmed_up(self) -> Arc<dyn Connection> {
        self.link_streams();
        let _ = within(dial::FIRST_CONNECTION_TIMEOUT, self.helpers.install()).await;
        Arc::new(self)
    }

    fn link_streams(&self) {
        (self.streams_linked).call_once(|| file_requests::link_standard_streams(&self.client));
    }
}

pub fn exec_defaults_of(config: &SandboxConfig) -> ExecDefaults {
    let spec = &config.spec;
    ExecDefaults {
        env: (spec.env.iter())
            .map(|var| (var.key.clone(), var.value.clone()))
            .collect(),
        workdir: spec.runtime.workdir.clone(),
        user: spec.runtime.user.clone(),
    }
}

#[async_trait]
impl Connection for AgentConnection {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput> {
        super::helper::run(self.helper(), request).await
    }

    fn files(&self) -> &dyn FileSystem {
        &self.files
    }

    fn under(&self, pass: &Pass) -> Result<Arc<dyn Connection>> {
        let mut connection = self.clone();
        connection.files.pass = Some(pass.clone());
        Ok(Arc::new(connection))
    }

    fn ends_at(&self) -> Option<SystemTime> {
        self.client.ends_at.get().copied()
    }

    fn supervisor(self: Arc<Self>, surroundings: Surroundings) -> AnySupervisor {
        Arc::new(HelperSupervisor {
            connection: self,
            surroundings,
        })
    }

    async fn helper(&self) -> Result<Arc<Helper>> {
        self.link_streams();
        self.files.helper().await
    }

    fn agent(&self) -> Option<&Agent> {
        Some(&self.agent)
    }

    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn is_open(&self, keep: bool) -> bool {
        self.client.is_open(keep)
    }

    fn hold(&self) -> Option<Hold> {
        Some(Box::new(self.client.hold()))
    }
}
