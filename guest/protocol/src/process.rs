//! Messages about processes.

use serde::{Deserialize, Serialize};

/// A tag marks the processes of one command. It is their soft limit on real-time processor time, in
/// microseconds, which is far too large to have an effect. A process keeps it whatever becomes of its
/// session, its streams and its parent.
pub const TAGS: std::ops::Range<u64> = 1 << 52..1 << 53;

/// The kernel's limit on one argument.
pub const MAX_ARGUMENT_BYTES: usize = 131_071;

/// Ctrl-D. A terminal's input has no end, so it gets the key that means one.
const END_OF_FILE: u8 = 4;

/// The keys that end a terminal's input, after this last byte. Within a line, one only ends the line.
pub fn end_of_file_after(last: Option<u8>) -> &'static [u8] {
    match last {
        None | Some(b'\n' | b'\r' | END_OF_FILE) => &[END_OF_FILE],
        Some(_) => &[END_OF_FILE; 2],
    }
}

/// Where a process finds its [`Spawn::script`]. The folder is in memory, and only root can write to it.
pub fn script_path(tag: u64) -> String {
    format!("/dev/.msb-script-{tag}")
}

#[derive(Serialize, Deserialize)]
pub struct Spawn {
    /// A name without a slash is looked for in the process's own `PATH`.
    pub program: String,
    pub args: Vec<String>,
    /// These go over the helper's own, and of two values for one name the later wins.
    pub env: Vec<(String, String)>,
    pub cwd: String,
    pub user: String,
    pub tag: u64,
    pub stdio: Stdio,
    /// A command that is too long for an argument. Until the call ends, the user can read it in a file.
    pub script: Option<String>,
    /// Whether bash takes the place of `program`, if there is one.
    pub prefers_bash: bool,
    /// Whether to send [`Event::Started`], which costs a short command a frame.
    pub reports_start: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stdio {
    /// Says which of stdin, stdout and stderr are pipes. The others are `/dev/null`.
    Pipes([bool; 3]),
    Terminal(Size),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub cols: u16,
    pub rows: u16,
}

/// The replies end once the process has exited and its outputs have ended.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Started { pid: u32 },
    Exited(Status),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Code(u8),
    Signal(u8),
}

#[derive(Serialize, Deserialize)]
pub struct Signal {
    pub tag: u64,
    pub number: u8,
    /// Otherwise it goes only to the process that was spawned, if that still lives.
    pub to_tree: bool,
}

/// Linux's numbers, whatever the host's are.
pub mod signal {
    pub const INT: u8 = 2;
    pub const QUIT: u8 = 3;
    pub const KILL: u8 = 9;
    pub const TERM: u8 = 15;
    pub const CONT: u8 = 18;
    pub const STOP: u8 = 19;
}
