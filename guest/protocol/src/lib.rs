//! What the host and the helper in a guest say to each other. Both ends compile this crate, and a
//! helper is named by its content's hash, so nothing here has a version. Nothing here does I/O.
//!
//! The host writes a [`Token`] to the helper's stdin, and the helper writes a [`Greeting`] to its
//! stdout. From then on those two pipes carry a [`channel`], on which each call opens with a
//! [`Pass`], if it has one, and a [`Request`].

pub mod attach;
pub mod channel;
pub mod checkpoint;
pub mod fs;
pub mod git_index;
pub mod in_flight;
pub mod lease;
pub mod percent;
pub mod process;
pub mod record;
pub mod run;
pub mod tools;
pub mod tree;

use serde::{Deserialize, Serialize};

/// The host proves itself with this on the TCP port of the [`Greeting`]. The helper then writes the
/// rest of the channel there, after a little-endian `u64` that says how much of it went to stdout.
pub type Token = [u8; 16];

// The helper's arguments are no words, which a `pkill -f` in the guest might be given.

/// With this and the sandbox's fingerprint, the helper serves a channel. It must run as root.
pub const SERVE: &str = "-s";
/// With this it prints `UID:GID`, a line break and its working directory.
pub const DESCRIBE: &str = "-d";

/// The helper has read no request before it writes this.
pub struct Greeting {
    /// On the guest's loopback. 0 if it could not listen.
    pub port: u16,
}

impl Greeting {
    const MAGIC: [u8; 6] = *b"helper";
    pub const BYTES: usize = Self::MAGIC.len() + 2;

    pub fn to_bytes(&self) -> Vec<u8> {
        [&Self::MAGIC[..], &self.port.to_le_bytes()].concat()
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let port = bytes.strip_prefix(&Self::MAGIC)?.try_into().ok()?;
        Some(Self {
            port: u16::from_le_bytes(port),
        })
    }
}

/// The holder of the lease that a call is made under, or else the fingerprint of the one sandbox that
/// it may reach. The helper revokes the call if that does not fit, or once it no longer does.
pub type Pass = String;

/// The first message on a call's first stream has this. Each answer to it is a [`Reply`].
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The replies are [`process::Event`]s, and the host may send [`process::Size`]s. A second stream
    /// is stdin and stdout, and a third is stderr. If the host stops reading the replies before they
    /// end, the process's tree is killed.
    Spawn(process::Spawn),
    /// The reply is `()`.
    Signal(process::Signal),
    /// Kills what has this tag and outlasts the grace. The reply is `()`, once nothing has it.
    Sweep {
        tag: u64,
        grace_ms: u32,
    },
    /// To a server on the guest's loopback. After a reply of `()`, the stream is the socket.
    Connect {
        port: u16,
    },
    /// On the guest's loopback, until the host stops reading. Port 0 is any. The reply is a [`Listening`].
    Listen {
        port: u16,
        /// A listener that was cut off from the host, and may not know it.
        replaces: Option<Listening>,
    },
    /// Waits for a client of this helper's listener. After a reply of `()`, the stream is the socket.
    Accept {
        port: u16,
    },
    /// The reply is the [`Owner`] that a name, a uid or `uid:gid` means.
    Identify {
        user: String,
    },
    File {
        actor: fs::Actor,
        call: fs::Call,
    },
    Tree {
        top: String,
        call: tree::Call,
    },
    Record {
        defaults: record::Defaults,
        call: record::Call,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Listening {
    pub port: u16,
    /// The process that ends the listener's helper if it is killed, and when that started.
    pub anchor: (u32, u64),
}

pub type Reply<T> = Result<T, Failure>;

/// One of Linux's error numbers, whatever the host is.
pub type Errno = u16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    Os(Errno),
    UnknownUser,
    UnknownGroup,
    /// A process could not enter its working directory.
    Cwd(Errno),
    /// A run's shell could not be started.
    Shell(Errno),
    /// The record of the lease is in no form that a release has written.
    DamagedLease,
    /// The file is a FIFO, and opening it would wait for a peer.
    Fifo,
    /// A link of this user leads to a place which that user could not reach.
    PlantedLink {
        uid: u32,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

/// Linux's `EIO` stands for an error that has no number.
pub fn errno_of(error: &std::io::Error) -> Errno {
    let number = error.raw_os_error().and_then(|code| code.try_into().ok());
    number.unwrap_or(5)
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Os(errno_of(&error))
    }
}
