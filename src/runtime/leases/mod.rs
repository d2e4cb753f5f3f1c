//! Leases. The guest keeps each sandbox's lease, so clients need nothing else in common.

mod acquire;
mod board;
mod held;
mod inspect;
mod requests;

use std::sync::Arc;

pub use acquire::{Attempt, MOVE_ON_AFTER};
pub use held::{DEFAULT_KEEP, Held};
pub use inspect::{PoolMember, no_answer};
pub use requests::{Expiry, Grant, Holder};

use self::board::Board;
use super::connections::Connections;
use super::sandboxes::Sandboxes;

pub struct Leases {
    connections: Arc<Connections>,
    sandboxes: Arc<Sandboxes>,
    board: Board,
}

impl Leases {
    pub(super) fn new(connections: &Arc<Connections>, sandboxes: &Arc<Sandboxes>) -> Arc<Self> {
        Arc::new(Self {
            connections: connections.clone(),
            sandboxes: sandboxes.clone(),
            board: Board::default(),
        })
    }
}
