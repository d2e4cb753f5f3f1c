//! Calls about what a guest keeps for us: its durable runs, its lease and its lifetime.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{attach, lease, run};

/// The largest integer that JavaScript holds exactly.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// The reply is an [`Answer`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    /// The runtime's `runStateDir`, without a final slash.
    pub state_dir: String,
    pub action: Action,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Action {
    /// About the record that has this name.
    Run(String, run::Action),
    /// Every run, or the one whose record has this name. It fails with `E2BIG` past
    /// [`run::MAX_LISTING_BYTES`].
    List(Option<String>),
    Lease(lease::Request),
    /// Notes which processes and runs of a pool's sandbox belong to its set-up.
    EndSetUp,
    /// Ends the other processes, and removes the other runs. It fails with `ESRCH` if a server of the
    /// set-up has gone.
    Clean,
    Lifetime(Lifetime),
    /// Makes this user's store of checkpoints, which the user has no right to.
    MakeStore(String),
}

/// A change to the time at which the guest stops itself. Times are in milliseconds from now.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Lifetime {
    Unchanged,
    Unlimited,
    Exactly(u64),
    /// A later end stays, and so does having none.
    AtLeast(u64),
    /// It changes nothing if a lifetime has been set or lifted in this boot.
    UnlessSet(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Admission(run::Admission),
    Seen(run::Observation),
    Command(Option<Bytes>),
    Path(String),
    Killed(run::Killed),
    Removed(run::State),
    Written(run::Written),
    Joined(Option<attach::Joined>),
    Acted(attach::Acted),
    Listing(Vec<run::Listed>),
    Lease(lease::Answer),
    /// The milliseconds that are left.
    Lifetime(Option<u64>),
    Done,
}

/// What only the host knows of a sandbox.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Defaults {
    pub user: String,
    pub workdir: String,
    /// The sandbox's `HOME`, which goes before a user's own.
    pub home: Option<String>,
}
