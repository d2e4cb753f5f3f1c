//! Durable runs: commands that the guest records, so that any process can find them again.

mod control;
mod output;
mod poll;
mod record;
mod submit;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

pub use control::Outcome;
pub use output::{Chunk, Reading};
pub use record::RunRef;
pub use submit::{Submission, Submitted};

use super::connections::Connections;
use super::context::Context;

pub struct Runs {
    context: Arc<Context>,
    connections: Arc<Connections>,
    /// The runs that are keeping their sandboxes awake.
    awake: Mutex<HashSet<RunRef>>,
}

impl Runs {
    pub(super) fn new(connections: &Arc<Connections>) -> Arc<Self> {
        Arc::new(Self {
            context: connections.context.clone(),
            connections: connections.clone(),
            awake: Mutex::default(),
        })
    }
}
