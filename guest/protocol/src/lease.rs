//! Messages about a sandbox's lease.

use serde::{Deserialize, Serialize};

/// Where a sandbox is in its life in a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// No pool has claimed it.
    #[default]
    Blank,
    /// It is being set up or cleaned. If its lease ends here, that was not finished.
    New,
    Ready,
    Used,
    Dead,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Blank, Self::New, Self::Ready, Self::Used, Self::Dead];
}

/// Each can be sent again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// Who asks. It is unique, and has no space.
    pub holder: String,
    pub ttl_ms: u64,
    pub action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Takes the free lease of a sandbox that is in no pool.
    Acquire,
    /// Takes a free lease in one of these stages for a pool, and moves it to the next. With none, it
    /// only looks.
    Claim {
        from: Vec<Stage>,
        to: Stage,
        least_token: u64,
    },
    Renew(Option<Tie>),
    /// Joins the holder of this token.
    Resume(u64),
    Release(Option<Stage>),
    /// Changes nothing.
    Show,
}

/// From now on the lease also holds while a run lives, and for a time after.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tie {
    /// The name of the run's record.
    pub run: String,
    pub keep_ms: u64,
}

impl Action {
    pub fn claim(from: &[Stage], to: Stage) -> Self {
        Self::Claim {
            from: from.to_vec(),
            to,
            least_token: 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Held {
        token: u64,
        holder: String,
    },
    Busy {
        stage: Stage,
        is_held: bool,
    },
    /// It has no holding if the sandbox is free.
    Seen(Stage, Option<Holding>),
    Lost,
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub token: u64,
    /// `None` while the run that it is tied to lives.
    pub left_ms: Option<u64>,
}
