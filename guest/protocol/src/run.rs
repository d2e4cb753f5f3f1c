//! Messages about durable runs.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Errno;
use crate::attach::{Act, Join, Seat};
use crate::process::Size;

/// Where `@agent-relay/sandbox` keeps records, unless it is told otherwise.
pub const DEFAULT_STATE_DIR: &str = "/tmp/microsandbox-run";
/// What the runs of one listing may take.
pub const MAX_LISTING_BYTES: usize = 16 << 20;
/// The most of a log that comes in one answer. With its wrapping, it fits in a stream's first window.
pub const MAX_READ_BYTES: u64 = 248 * 1024;

/// In the record of a run with a terminal, each line of this has an offset into the log and the size from there on.
pub const SIZES_FILE: &str = "sizes";

/// The answer is an [`Answer::Seen`](crate::record::Answer::Seen) unless it says otherwise.
#[derive(Clone, Serialize, Deserialize)]
pub enum Action {
    /// The answer is an [`Admission`].
    Submit(Job),
    Observe(Option<Log>),
    /// Answers once the run is over, another has taken its id, or its log has another length.
    Await {
        known: Stamp,
        log: Option<LogSize>,
    },
    /// Looks at the run, and then reads its log into [`Observation::data`].
    Read {
        log: Log,
        part: Part,
    },
    /// The answer is the command, if there is a record.
    Command,
    /// Leaves alone a later run that has taken the id. The answer is a [`Killed`].
    Kill {
        known: Stamp,
        grace_ms: u64,
    },
    /// The answer is the state of the run that was there. One that is not over is left alone.
    Remove,
    /// The answer is a path at which the run's user can read its log.
    KeepLog {
        removes_record: bool,
    },
    /// With no message, it ends the input. A run younger than `age_ms` is not the one that was meant.
    /// The answer is a [`Written`].
    Write {
        message: Option<Message>,
        age_ms: u64,
    },
    /// The answer is a [`Joined`](crate::attach::Joined), if there is a record.
    Join(Join),
    /// The answer is an [`Acted`](crate::attach::Acted).
    Act(Seat, Act),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Part {
    Range { start: u64, bytes: u64 },
    Last { bytes: u64 },
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Job {
    pub command: String,
    /// The encoded session id, where the record's name is only its hash.
    pub id: Option<String>,
    pub shell: String,
    pub env: Vec<(String, String)>,
    /// Unset, the sandbox's. The same goes for `user`.
    pub cwd: Option<String>,
    pub user: Option<String>,
    pub tag: u64,
    pub kill_after_ms: Option<u64>,
    pub max_log_bytes: Option<u64>,
    pub is_interactive: bool,
    pub separates_stderr: bool,
    pub terminal: Option<Size>,
    /// After this long with no client attached, the run is killed and its record removed.
    pub abandon_after_ms: Option<u64>,
    /// It is run by bash if there is one, and with no working directory if its own has gone.
    pub is_for_model: bool,
    /// With this, a record that has another place is a conflict, as one of another command is.
    pub place: Option<String>,
}

/// A pid is text, since that is how callers get it, and another client may have recorded any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Admission {
    Admitted(String),
    Adopted(String),
    Conflict,
    /// The state folder cannot hold the record.
    Unusable(Errno),
}

/// One of a run's logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Log {
    /// It holds stderr too, unless the run has the other.
    #[default]
    Out,
    Err,
}

impl Log {
    pub fn name(self) -> &'static str {
        match self {
            Self::Out => "out",
            Self::Err => "err",
        }
    }
}

/// A log, and the length that it is known to have.
pub type LogSize = (Log, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Running,
    Exited(i64),
    Lost(Loss),
    /// The guest could not tell.
    Unknown(Doubt),
}

impl Status {
    pub const MISSING: Self = Self::Lost(Loss::Missing);

    /// From the text of an `exit` file, which the shared format reads as JavaScript's `parseInt` does.
    pub fn of_exit(text: &str) -> Self {
        let text = text.trim_start();
        let sign = usize::from(text.starts_with(['+', '-']));
        let digits = text.bytes().skip(sign).take_while(u8::is_ascii_digit);
        let code = text[..sign + digits.count()].parse();
        code.map_or(Self::Lost(Loss::Unreadable), Self::of_code)
    }

    pub fn of_code(code: i64) -> Self {
        match code.unsigned_abs() <= crate::record::MAX_SAFE_INTEGER {
            true => Self::Exited(code),
            false => Self::Lost(Loss::Unreadable),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    Unreadable,
    Missing,
    Restarted,
    PidReused,
    ProcessGone,
}

impl Loss {
    /// The public `reason` of a lost run. Callers compare these.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Unreadable => "its recorded exit code is unreadable",
            Self::Missing => "its run-state directory is gone",
            Self::Restarted => "the sandbox restarted while it was running",
            Self::PidReused => {
                "its process is gone and the guest has since reused its pid for something else"
            }
            Self::ProcessGone => "its process is gone and it never recorded an exit code",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doubt {
    StartTime,
    NotPermitted,
    NotAdmitted,
}

impl Doubt {
    pub fn reason(self) -> &'static str {
        match self {
            Self::StartTime => "the start time of its process could not be read",
            Self::NotPermitted => "its record belongs to another guest user",
            Self::NotAdmitted => "its admission has not finished",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited,
    Killed,
    TimedOut,
    LogLimit,
}

impl Ending {
    pub const ALL: [Self; 4] = [Self::Exited, Self::Killed, Self::TimedOut, Self::LogLimit];

    /// The word in the record, which is also the public one.
    pub fn word(self) -> &'static str {
        match self {
            Self::Exited => "exited",
            Self::Killed => "killed",
            Self::TimedOut => "timed-out",
            Self::LogLimit => "log-limit",
        }
    }

    pub fn of(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|ending| ending.word() == word)
    }
}

/// Tells a run from a later one under the same session id. The pid alone does not, since each boot
/// hands out the same ones. A part is empty where the record does not have it yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub pid: String,
    pub start: String,
    pub boot: String,
}

impl Stamp {
    pub fn is_same_run(&self, later: &Self) -> bool {
        let agrees = |known: &str, seen: &str| known.is_empty() || known == seen;
        agrees(&self.pid, &later.pid)
            && agrees(&self.start, &later.start)
            && agrees(&self.boot, &later.boot)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub status: Status,
    /// Says nothing unless the run has exited.
    pub ending: Ending,
    pub stamp: Stamp,
}

impl State {
    pub fn missing() -> Self {
        Self {
            status: Status::MISSING,
            ending: Ending::Exited,
            stamp: Stamp::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogFile {
    Bytes(u64),
    Irregular,
    Absent,
}

/// What a log lacks of the run's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gap {
    /// Some of it could not be written.
    Unwritten,
    /// All that came after the limit on its size.
    PastLimit,
}

/// The log is measured after the state is read, so its size beside a final state covers all output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    pub state: State,
    pub log: LogFile,
    pub gap: Option<Gap>,
    /// What was read of the log. After a wait, that is the start of what the log has gained.
    pub data: Bytes,
}

impl From<State> for Observation {
    fn from(state: State) -> Self {
        Self {
            state,
            log: LogFile::Absent,
            gap: None,
            data: Bytes::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    /// Of its record.
    pub name: String,
    /// As [`Job::id`], or empty.
    pub id: String,
    pub state: State,
    pub started: Option<Moment>,
    pub ended: Option<Moment>,
}

/// Seconds since 1970, and nanoseconds.
pub type Moment = (u32, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Killed {
    Gone,
    /// Some of its processes outlived KILL.
    Survived,
    /// This state kept it from being killed.
    Refused(Status),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Message {
    /// Hex digits.
    pub key: String,
    pub repeat: Repeat,
    pub data: Bytes,
}

/// What the guest keeps under a message's key, to know it again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Repeat {
    /// The key is this message's alone. `call` tells a call's own repeat from another call's.
    Digest { digest: String, call: String },
    /// The key is a writer's, whose messages have rising numbers from 1 on.
    Sequence(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Written {
    New,
    Duplicate,
    Conflict,
    /// The input has been ended, by this call or an earlier one.
    Closed,
    /// The command has ended.
    Ended,
    NotInteractive,
    /// A shell script feeds the run, as it did in an earlier release.
    Unsupervised,
    NotRunning(Status),
}
