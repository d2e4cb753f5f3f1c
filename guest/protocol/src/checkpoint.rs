//! Messages about a folder's checkpoints, which the [tools](crate::tools) keep. Each outcome of a
//! call is an [`Output`]. Paths lead from the folder.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::tree::NodeKind;

/// A patch is held in memory at both ends.
pub const MAX_PATCH_BYTES: u64 = 128 << 20;
/// Each level of a tree holds a descriptor open.
pub const MAX_DEPTH: usize = 256;

pub type Hash = [u8; 32];

#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub fingerprint: String,
    pub folder: String,
    pub action: Action,
}

/// A checkpoint that is there already goes by its id or its name. The host chooses the id of a new one, so
/// that a call which is sent again makes no second.
#[derive(Clone, Serialize, Deserialize)]
pub enum Action {
    Take {
        new: New,
        exclude: Vec<String>,
    },
    List,
    Remove(String),
    /// It gives the checkpoint that it takes first.
    Restore {
        checkpoint: String,
        present_id: String,
    },
    Diff(Diff),
    /// Its data is a tar archive.
    Export(String),
    /// The archive follows on stdin.
    Import(New),
    /// Its data is for the stdin of a [`Receive`](Self::Receive), and that one's for its own.
    Send(String),
    Receive {
        present_id: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct New {
    pub id: String,
    pub name: Option<String>,
    /// Whether the name's holder is removed, rather than make the call fail.
    pub replaces: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Diff {
    pub from: String,
    /// Unset, the folder as it is.
    pub to: Option<String>,
    pub includes_ignored: bool,
    pub includes_git: bool,
    /// Whether its data is a patch. Otherwise it has none.
    pub wants_patch: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Output {
    /// The first output of a call that has input. Until then it can be started again.
    Ready,
    Data(Bytes),
    /// Some of a diff's, in the order of a walk.
    Changes(Vec<Change>),
    /// The last output, with the checkpoints that the call has made or listed.
    Done(Vec<Info>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Info {
    pub id: String,
    pub name: Option<String>,
    /// Since 1970.
    pub created_us: u64,
}

/// Either both sides are folders or neither is, unless one is absent.
#[derive(Serialize, Deserialize)]
pub struct Change {
    pub path: Bytes,
    pub old: Option<Content>,
    pub new: Option<Content>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub kind: NodeKind,
    pub mode: u32,
    pub size: u64,
    /// The SHA-256 of a file's bytes, of a link's target, or of a folder's list of entries.
    pub hash: Hash,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Problem {
    /// The user has no store yet, and nothing has been done.
    NoStore,
    /// The user cannot make the folder, and nothing has been done.
    NoFolder,
    NotFound,
    NameTaken(String),
    /// The store lacks something, or has it with other bytes.
    Damaged,
    NewerFormat,
    /// The text says what is wrong with it.
    BadArchive(String),
    BadExclude(String),
    /// A restore has done all but this path, where something is that it must leave alone.
    InTheWay(String),
    PatchTooLarge,
    TooDeep,
}

impl Change {
    pub fn is_folder(&self) -> bool {
        (self.old.or(self.new)).is_some_and(|it| it.kind == NodeKind::Folder)
    }
}
