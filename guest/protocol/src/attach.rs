//! Messages of a client that is attached to a durable run. Each can be sent again, but for a signal.

use serde::{Deserialize, Serialize};

use crate::Owner;
use crate::process::Size;
use crate::run::{Message, Stamp, State, Written};

/// A late client's screen is worked out in memory, which grows with the number of cells.
pub const MAX_CELLS_ACROSS: u16 = 2000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Join {
    /// Hex digits that name the attachment.
    pub client: String,
    /// Whether the clients that joined earlier lose their say.
    pub takes_over: bool,
    pub size: Option<Size>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    pub state: State,
    /// How many times the run has been taken over.
    pub epoch: u64,
    pub out_bytes: u64,
    /// `None` unless stderr has a log of its own.
    pub err_bytes: Option<u64>,
    pub saved_offset: u64,
    /// Of its terminal.
    pub size: Option<Size>,
    pub abandon_after_ms: Option<u64>,
    pub owner: Owner,
}

/// What a client learnt when it joined.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seat {
    pub run: Stamp,
    pub epoch: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Act {
    /// Says that the client is still there.
    Stay,
    /// With no message, it ends the input.
    Write(Option<Message>),
    Resize(Size),
    SaveOffset(u64),
    /// To the command's process group.
    Signal(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acted {
    Done,
    Written(Written),
    TakenOver,
    /// The record has been removed, and its id may be another run's.
    Missing,
}
