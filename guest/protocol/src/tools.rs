//! Messages of the tools: a second program, which works on whole trees. It is apart from the helper so
//! that a launch does not pay for its size. It runs as the caller's user, once for each call.
//!
//! Its stdin begins with one [`Request`], and its stdout gives [`Outcome`]s. Each comes after its length
//! as a little-endian `u32`. Paths are absolute unless they say otherwise.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::process::Size;
use crate::{Errno, checkpoint};

/// A search stops, and says so, once what it has found takes this much.
pub const MAX_FOUND_BYTES: usize = 64 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    /// The outcome is [`Grepped`].
    Grep(Grep),
    /// The outcome is [`Globbed`].
    Glob(Glob),
    /// The outcome is `()`.
    Copy(CopyTree),
    /// Each outcome is a `Vec` of [`Change`]. The first says that the watch has begun.
    Watch {
        path: String,
        is_recursive: bool,
    },
    /// The outcome is a [`Drawing`].
    Screen(Screen),
    Checkpoints(checkpoint::Call),
}

/// The screen of a run's terminal, once it has shown the log up to `end`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Screen {
    pub record: String,
    pub end: u64,
    pub size: Size,
}

#[derive(Serialize, Deserialize)]
pub struct Drawing {
    /// What makes a terminal show that screen.
    pub text: String,
    /// Where the log goes on. It is short of the end that was asked for if that cuts a character.
    pub end: u64,
}

pub type Outcome<T> = Result<T, Refusal>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    Os {
        errno: Errno,
        path: String,
    },
    /// The text says what is wrong with the pattern of a grep.
    Pattern(String),
    /// The text says what is wrong with a glob.
    Glob(String),
    Checkpoint(checkpoint::Problem),
    Copy {
        obstacle: Obstacle,
        path: String,
    },
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Grep {
    pub pattern: String,
    pub path: String,
    /// They start at `path`.
    pub globs: Vec<String>,
    pub is_regex: bool,
    pub ignores_case: bool,
    pub includes_hidden: bool,
    pub includes_ignored: bool,
    pub includes_binary: bool,
    pub context_lines: u32,
    pub max_matches: u64,
    pub max_matches_per_file: u64,
}

/// The files are in the order of their paths.
#[derive(Default, Serialize, Deserialize)]
pub struct Grepped {
    pub files: Vec<(String, Vec<Line>)>,
    pub is_truncated: bool,
    /// The first few of the paths that could not be searched.
    pub unreadable: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Line {
    pub number: u64,
    pub text: String,
    /// Otherwise it is context.
    pub is_match: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Glob {
    pub patterns: Vec<String>,
    /// What matches one of these is left out, with all that is in it.
    pub excluded: Vec<String>,
    /// Where relative patterns start.
    pub path: String,
    /// Whether a wildcard matches a dot at the start of a name.
    pub includes_hidden: bool,
    /// Asks for each match's [`Target`], and makes a `path` that cannot be listed a refusal.
    pub is_detailed: bool,
    pub max_matches: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Globbed {
    pub matches: Vec<GlobMatch>,
    pub is_truncated: bool,
}

#[derive(Serialize, Deserialize)]
pub struct GlobMatch {
    /// It is relative if its pattern was.
    pub path: Bytes,
    /// The type's bits of its own mode.
    pub kind: u32,
    pub target: Option<Target>,
}

/// What a path leads to. For a broken link, that is the link.
#[derive(Default, Serialize, Deserialize)]
pub struct Target {
    pub kind: u32,
    pub bytes: u64,
    /// Since 1970.
    pub modified_ms: i64,
}

/// The options are those of Node's `cp`.
#[derive(Clone, Serialize, Deserialize)]
pub struct CopyTree {
    pub from: String,
    pub to: String,
    /// Paths from `from` that are not to be copied.
    pub skipped: Vec<String>,
    pub is_recursive: bool,
    pub follows_links: bool,
    pub replaces: bool,
    pub refuses_existing: bool,
    pub keeps_times: bool,
    pub keeps_link_text: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Obstacle {
    IntoItself,
    FolderOverFile,
    FileOverFolder,
    NotRecursive,
    Exists,
    Socket,
    Fifo,
}

/// A path leads from the watched folder.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// It has appeared or gone.
    Renamed(Bytes),
    Modified(Bytes),
    /// Anything may have changed unseen.
    Lost,
}

/// With its length.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).expect("a Vec takes any message");
    let length = u32::try_from(bytes.len() - 4).unwrap_or(u32::MAX);
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}
