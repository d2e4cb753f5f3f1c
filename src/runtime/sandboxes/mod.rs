//! A runtime's sandboxes: launching, finding, stopping and saving them.

mod drain;
mod get_or_launch;
mod launch;
mod lifecycle;
mod lookup;
mod mount_parents;
mod reclaim;
mod snapshots;
mod volumes;

use std::sync::Arc;

pub use get_or_launch::Contest;
pub use launch::{Launch, Launched, Launcher};
pub use lookup::{Lookup, States};
pub use reclaim::{OnReclaimFailure, UnderWay};

use super::connections::Connections;
use super::context::Context;
use super::ownership::Ownership;

pub struct Sandboxes {
    context: Arc<Context>,
    pub(super) ownership: Arc<Ownership>,
    connections: Arc<Connections>,
}

impl Sandboxes {
    pub(super) fn new(connections: &Arc<Connections>, ownership: &Arc<Ownership>) -> Arc<Self> {
        Arc::new(Self {
            context: connections.context.clone(),
            ownership: ownership.clone(),
            connections: connections.clone(),
        })
    }
}
