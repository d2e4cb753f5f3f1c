//! The policy of `MicrosandboxRuntime`, written once for every provider. Each part owns its state,
//! and uses only the parts that are made before it in [`Runtime::new`].

pub mod commands;
mod connections;
mod context;
pub mod files;
pub mod images;
pub mod leases;
pub mod lifetimes;
mod ownership;
pub mod pools;
pub mod ports;
pub mod processes;
mod queue;
pub mod runs;
pub mod sandboxes;
mod state;
mod task;
#[cfg(test)]
mod tests;
pub mod workspaces;

use std::sync::Arc;

pub use context::{Context, Settings};

use self::commands::Commands;
use self::connections::Connections;
use self::files::Files;
use self::images::Images;
use self::leases::Leases;
use self::lifetimes::Lifetimes;
use self::ownership::Ownership;
use self::ports::Ports;
use self::processes::Processes;
use self::runs::Runs;
use self::sandboxes::{Launcher, Sandboxes};
use self::workspaces::Workspaces;
use crate::provider::{Provider, Spawner};

pub struct Runtime {
    pub context: Arc<Context>,
    connections: Arc<Connections>,
    pub sandboxes: Arc<Sandboxes>,
    pub launcher: Arc<Launcher>,
    pub commands: Commands,
    pub processes: Processes,
    pub ports: Ports,
    pub files: Arc<Files>,
    pub runs: Arc<Runs>,
    pub workspaces: Workspaces,
    pub leases: Arc<Leases>,
    pub lifetimes: Lifetimes,
    pub images: Arc<Images>,
}

impl Runtime {
    pub fn new(settings: Settings, provider: Arc<dyn Provider>, spawn: Spawner) -> Arc<Self> {
        let closed = Default::default();
        let context = Arc::new(Context {
            settings,
            provider,
            spawn,
            closed,
        });
        let ownership = Arc::<Ownership>::default();
        let connections = Connections::new(&context, &ownership);
        let sandboxes = Sandboxes::new(&connections, &ownership);
        let (files, runs) = (Files::new(&connections), Runs::new(&connections));
        let launcher = Launcher::new(&sandboxes);
        Arc::new(Self {
            images: Arc::new(Images {
                context: context.clone(),
                connections: connections.clone(),
                sandboxes: sandboxes.clone(),
                launcher: launcher.clone(),
                ports: Ports(connections.clone()),
            }),
            launcher,
            commands: Commands(connections.clone()),
            processes: Processes(connections.clone()),
            ports: Ports(connections.clone()),
            lifetimes: Lifetimes(connections.clone()),
            workspaces: Workspaces {
                connections: connections.clone(),
                files: files.clone(),
                runs: runs.clone(),
            },
            files,
            runs,
            leases: Leases::new(&connections, &sandboxes),
            context,
            connections,
            sandboxes,
        })
    }

    /// Refuses new calls from now on. The future waits for creates and their reclamations, then
    /// lets go of every connection; one that a call still uses closes when that call ends.
    pub fn close(self: Arc<Self>) -> impl Future<Output = ()> {
        self.context.closed.cancel();
        async move {
            self.launcher.creates.all_settled().await;
            self.connections.disconnect_all();
        }
    }
}
