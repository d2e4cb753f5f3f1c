//! A connection to a guest's agent, which both backends use.

mod capture;
mod client;
pub mod dial;
mod exec;
mod file_requests;
mod files;
mod messages;
mod process;
mod splitter;
mod tcp;
#[cfg(test)]
mod tests;
pub mod wire;

use std::sync::{Arc, Once};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use microsandbox::SandboxConfig;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

pub use self::client::Client;

use self::exec::Commands;
use self::files::Files;
use self::tcp::Sockets;
use crate::budget::Budget;
use crate::error::Result;
use crate::provider::{
    Agent, Connection, ExecDefaults, ExecOutput, ExecRequest, FileSystem, Hold, Identity, Socket,
};

pub struct AgentConnection {
    client: Arc<Client>,
    files: Arc<Files>,
    sockets: Sockets,
    commands: Commands,
    identity: Identity,
    agent: Agent,
    streams_linked: Once,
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
        identity: Identity,
        born: Option<DateTime<Utc>>,
        is_local: bool,
    ) -> Self {
        let agent = Agent {
            fingerprint: fingerprint_of(&identity, born),
            workdir: OnceCell::new_with(defaults.workdir.clone()),
            ..Agent::default()
        };
        let commands = Commands::new(client.clone(), defaults, is_local);
        let files = Arc::new(Files::new(client.clone(), commands.clone(), is_local));
        Self {
            sockets: Sockets::new(client.clone(), &files, is_local),
            files,
            commands,
            client,
            identity,
            agent,
            streams_linked: Once::new(),
        }
    }

    /// Does now what the first command would wait for.
    pub async fn warm_up(&self) {
        self.link_streams();
        let _ = self.files.stat("/").await;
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
        self.link_streams();
        self.commands.run(request).await
    }

    fn files(&self) -> &dyn FileSystem {
        &*self.files
    }

    async fn open_socket(&self, port: u16, patience: Budget) -> Result<Arc<dyn Socket>> {
        self.sockets.open(port, patience).await
    }

    async fn check_sockets(&self, patience: Budget) -> Result<()> {
        self.sockets.check(patience).await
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
