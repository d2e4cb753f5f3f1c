//! Durable runs: commands that the guest records, so that any process can find them again.

mod control;
mod events;
mod input;
mod output;
mod poll;
mod record;
mod submit;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use control::Outcome;
pub use input::Message;
pub use output::{Chunk, Reading};
pub use record::RunRef;
pub(super) use record::{check_session_id, run_dir, state_dir};
pub use submit::{Submission, Submitted};

use self::events::Events;
use super::connections::Connections;
use super::context::Context;
use super::queue::Queue;

/// A quarter of the files that a connection may have open.
const MAX_LOGS_HELD_OPEN: usize = 32;

pub struct Runs {
    context: Arc<Context>,
    connections: Arc<Connections>,
    /// The runs that are keeping their sandboxes awake.
    awake: Mutex<HashSet<RunRef>>,
    events: Events,
    writes: Queue<RunRef>,
    /// Followers that wait with the log open, which saves a round trip once it grows.
    open_logs: Semaphore,
}

impl Runs {
    pub(super) fn new(connections: &Arc<Connections>) -> Arc<Self> {
        Arc::new(Self {
            context: connections.context.clone(),
            connections: connections.clone(),
            awake: Mutex::default(),
            events: Events::default(),
            writes: Queue::default(),
            open_logs: Semaphore::new(MAX_LOGS_HELD_OPEN),
        })
    }
}
