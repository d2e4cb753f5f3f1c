//! Messages about files. A relative path starts at `/`.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::tree::Batch;
use crate::{Failure, Owner};

/// What the names of one listing may take.
pub const MAX_LISTING_BYTES: usize = 64 << 20;
/// The helper moves a file up to this size itself. It may lend a larger one to the agent.
pub const SMALL_FILE_BYTES: u64 = 512 * 1024;
/// An edit holds the file in memory, before and after.
pub const MAX_EDITED_BYTES: usize = 64 << 20;

/// Whose permissions decide a call.
#[derive(Clone, Serialize, Deserialize)]
pub enum Actor {
    /// A name, a uid or `uid:gid`.
    User(String),
    /// Root's, until the path leads through a link of another user. From there on, that user's.
    Transfer,
}

/// The reply is `()` unless it says otherwise.
#[derive(Serialize, Deserialize)]
pub enum Call {
    /// The reply is [`Opened`]. Unless the file is lent, its content follows.
    Read(Read),
    /// [`Step`]s follow, and the replies are [`Written`]. Any number of files are written in order.
    Write,
    /// The reply is a [`Stat`].
    Stat {
        path: String,
        follows_link: bool,
    },
    Access {
        path: String,
        mode: u8,
    },
    /// The reply is `Bytes`.
    ReadLink {
        path: String,
    },
    /// The reply is `Bytes`.
    RealPath {
        path: String,
    },
    /// The reply is a `Vec` of [`Entry`], or `E2BIG` past [`MAX_LISTING_BYTES`].
    List {
        path: String,
        is_recursive: bool,
        enters_links: bool,
    },
    /// The reply is an `Option<String>`: with `is_recursive`, the first folder that was made.
    MakeFolder {
        path: String,
        mode: u32,
        is_recursive: bool,
    },
    /// Makes the folder for this owner, with those above it that are missing. One that exists is left.
    MakeFolderFor {
        path: String,
        owner: Owner,
    },
    /// The reply is [`Edited`].
    Edit(Edit),
    RemoveFolder {
        path: String,
    },
    Unlink {
        path: String,
    },
    /// As Node's `rm`.
    Remove {
        path: String,
        is_recursive: bool,
    },
    Rename {
        from: String,
        to: String,
    },
    Copy {
        from: String,
        to: String,
        is_exclusive: bool,
    },
    Symlink {
        target: String,
        path: String,
    },
    SetMode {
        path: String,
        mode: u32,
    },
    /// In seconds since 1970.
    SetTimes {
        path: String,
        accessed: f64,
        modified: f64,
    },
    /// The reply is a [`Batch`] that holds these `Bytes` of a file that is lent.
    ReadLent {
        loan: u64,
        start: u64,
        bytes: u32,
    },
    WriteLent {
        loan: u64,
        start: u64,
        chunk: Batch,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub path: String,
    pub old: Bytes,
    pub new: Bytes,
    pub replaces_all: bool,
}

/// The numbers count the places that have the old text.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edited {
    Replaced(u64),
    Absent,
    Ambiguous(u64),
}

#[derive(Serialize, Deserialize)]
pub struct Read {
    pub path: String,
    pub follows_link: bool,
    pub extent: Extent,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Extent {
    /// As far as the file reached when it was opened, so that a growing file cannot go on for ever.
    Whole,
    Range {
        start: u64,
        bytes: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    /// Whether the file is to be read by the agent, whose requests are quicker for bulk.
    pub loan: Option<Loan>,
}

/// A file that the helper holds open, until the host stops the stream or takes the next step.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Loan {
    pub id: u64,
    pub pid: u32,
    pub descriptor: u32,
}

impl Loan {
    pub fn path(self) -> String {
        format!("/proc/{}/fd/{}", self.pid, self.descriptor)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    Open(Destination),
    Data(Bytes),
    /// Asks for [`Written::Lent`], before any data.
    Borrow,
    /// Asks for [`Written::Confirmed`].
    Confirm,
    /// Says that the content is whole.
    Close,
}

#[derive(Serialize, Deserialize)]
pub struct Destination {
    pub path: String,
    pub opening: Opening,
    /// Makes the missing folders of the path. It and the fields below are for a transfer.
    pub makes_folders: bool,
    /// Set whether or not the file is new.
    pub exact_mode: Option<u32>,
    pub owner: Option<FileOwner>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Opening {
    pub create: bool,
    pub exclusive: bool,
    pub append: bool,
    pub truncate: bool,
    pub follows_link: bool,
    /// Syncs the file before the reply.
    pub flush: bool,
    /// Syncs it after each write.
    pub sync: bool,
    /// Of a new file, before the umask.
    pub mode: u32,
    pub start: u64,
    pub delivery: Delivery,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    /// Each piece is written as it comes.
    Streamed,
    /// The file is written in place, once all of the content is in the guest.
    Whole,
    /// A new file is synced, and then takes the old one's name.
    Atomic,
}

/// Who gets a file, and the folders that are made for it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileOwner {
    /// A file that exists keeps its owner.
    IfNew(Owner),
    Always(Owner),
}

impl FileOwner {
    pub fn ids(self) -> Owner {
        let (Self::IfNew(ids) | Self::Always(ids)) = self;
        ids
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Written {
    /// Every step so far has been carried out. It is also the reply to the end of the steps.
    Confirmed,
    /// The agent may write the content there. `None` if it has to come as data, as for a device.
    Lent(Option<Loan>),
    /// No later step is carried out. `file` counts from 0.
    Failed { file: u32, failure: Failure },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stat {
    pub device: u64,
    pub inode: u64,
    pub mode: u32,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub special_device: u64,
    pub size: u64,
    pub block_size: u32,
    pub blocks: u64,
    /// Of access, of modification, of change, and of birth, each in seconds and nanoseconds.
    pub times: [(i64, u32); 4],
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// From the folder that was listed.
    pub path: Bytes,
    /// The type's bits of its mode, or 0.
    pub kind: u32,
}
