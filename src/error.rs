//! Every way that a call can fail. `ts/bridge/error-data.ts` gives each variant its JavaScript class.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use crate::data::{Declare, ToJs, Types, Value, declare};

pub type Result<T> = std::result::Result<T, Error>;

/// A variant with a JavaScript class of its own gets its full message from that class.
#[derive(Clone, Debug, thiserror::Error, ToJs)]
pub enum Error {
    /// `TypeError`. The problem never quotes the value, which may be a secret.
    #[error("`{field}` {problem}")]
    InvalidArgument { field: String, problem: String },
    /// `RangeError`.
    #[error("`{field}` is {bytes} bytes, over the limit of {} MiB ({limit_bytes} bytes)", limit_bytes >> 20)]
    TooLarge {
        field: String,
        bytes: usize,
        limit_bytes: usize,
    },

    #[error("the sandbox name is too long")]
    NameTooLong { name: String },
    #[error("the create of sandbox \"{name}\" timed out")]
    CreateTimeout { name: String, timeout_ms: f64 },
    /// Unlike after `CreateTimeout`, the sandbox is left as it is.
    #[error("Sandbox \"{name}\" was not running within {timeout_ms}ms. It may yet start")]
    StartTimeout { name: String, timeout_ms: f64 },
    #[error("timed out {description}")]
    LookupTimeout {
        timeout_ms: f64,
        description: &'static str,
    },
    #[error("the listing failed on page {pages}: {detail}")]
    Pagination { pages: u32, detail: String },
    #[error("the backend gate is busy")]
    BackendBusy { waited_ms: f64 },
    #[error("the backend gate is poisoned: {cause}")]
    BackendPoisoned { cause: Box<Error> },
    #[error("session \"{session_id}\" holds a different command")]
    SessionConflict { session_id: String },
    #[error("run \"{session_id}\" is lost: {reason}")]
    RunLost {
        session_id: String,
        command_id: String,
        reason: &'static str,
    },
    #[error("run \"{session_id}\" has not finished")]
    RunNotFinished {
        session_id: String,
        command_id: String,
    },
    #[error("a command in sandbox \"{name}\" gave no exit code")]
    UnknownOutcome { name: String },
    #[error("the status probe of run \"{session_id}\" failed: {detail}")]
    StatusProbe {
        session_id: String,
        command_id: String,
        reason: ProbeFailure,
        detail: String,
        cause: Option<Box<Error>>,
    },
    #[error("the log of run \"{session_id}\" could not be read: {detail}")]
    LogRead {
        session_id: String,
        path: String,
        detail: String,
        cause: Option<Box<Error>>,
    },
    #[error("a durable run takes no `timeoutMs`")]
    RunTimeoutUnsupported { session_id: String, timeout_ms: f64 },
    #[error("the lease on sandbox \"{name}\" is lost")]
    LeaseLost { name: String, token: u64 },
    /// `feature` is the option or method as the caller wrote it.
    #[error("`{feature}` is not supported: {reason}")]
    Unsupported {
        feature: &'static str,
        reason: &'static str,
    },

    /// A failure that goes by its `code`.
    #[error("{message}")]
    Sdk { class: SdkClass, message: String },
    /// The same, for a file of the guest or of the host.
    #[error("{message}")]
    File {
        class: SdkClass,
        errno: Option<&'static str>,
        message: String,
    },
    /// A download would undo what the host has changed. The paths lead from its `hostDir`.
    #[error("{message}")]
    Conflict { message: String, paths: Vec<String> },
    /// The guest's kernel failed a socket. `code` is its errno's name.
    #[error("{code} on port {port} of the sandbox: {detail}")]
    Socket {
        code: &'static str,
        port: u16,
        detail: String,
    },
    #[error("exec timed out after {timeout_ms}ms")]
    ExecTimeout {
        timeout_ms: f64,
        stdout: String,
        stderr: String,
        truncated: bool,
    },
    /// The agent connection ended under a request, which may or may not have taken effect.
    #[error(
        "runtime error: the connection to sandbox \"{name}\" ended before its reply ({detail}), so the outcome is unknown"
    )]
    ConnectionLost { name: String, detail: String },
    /// We ended the connection, since the agent had stopped answering.
    #[error(
        "runtime error: the connection to sandbox \"{name}\" was given up ({detail}), so the outcome is unknown"
    )]
    ConnectionSilent { name: String, detail: String },
    /// What an injected SDK or a set-up threw. JavaScript gets the very same value back.
    #[error("{}", .0.message)]
    Thrown(Arc<Thrown>),

    #[error("Sandbox \"{name}\" is no longer available")]
    NoLongerAvailable { name: String },
    /// In a status that we do not know, from which it may come back as it was.
    #[error("sandbox '{name}' is not running (status: {status})")]
    Suspended { name: String, status: String },
    /// `limit` is the option that ended it.
    #[error("sandbox '{name}' is not running: its time was up (`{limit}`)")]
    TimeUp { name: String, limit: &'static str },
    /// The run of a server ended while a caller waited for its port.
    #[error("{message}")]
    RunEnded {
        message: String,
        session_id: String,
        exit_code: i64,
        output: String,
    },
    /// `line` is the Dockerfile's, and `output` the end of the build's.
    #[error("{message}")]
    BuildFailed {
        message: String,
        line: Option<u32>,
        exit_code: Option<i64>,
        output: String,
    },
    #[error("This MicrosandboxRuntime is closed")]
    Closed,
    /// JavaScript replaces this with the reason of the caller's signal.
    #[error("The call ended without a result")]
    Aborted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ToJs)]
pub enum ProbeFailure {
    Transport,
    Unrecognized,
}

/// An error's `name` and `code`, which are the npm SDK's where it has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ToJs)]
pub struct SdkClass {
    pub name: &'static str,
    pub code: &'static str,
}

impl SdkClass {
    pub const IO: Self = Self::new("IoError", "io");
    pub const HTTP: Self = Self::new("HttpError", "http");
    pub const STILL_RUNNING: Self = Self::new("SandboxStillRunningError", "sandboxStillRunning");
    pub const INVALID_CONFIG: Self = Self::new("InvalidConfigError", "invalidConfig");
    pub const RUNTIME: Self = Self::new("RuntimeError", "runtime");
    pub const PROTOCOL: Self = Self::new("ProtocolError", "protocol");
    pub const FS: Self = Self::new("SandboxFsOpsError", "sandboxFsOps");
    pub const ALREADY_EXISTS: Self = Self::new("SandboxAlreadyExistsError", "sandboxAlreadyExists");
    pub const NOT_FOUND: Self = Self::new("SandboxNotFoundError", "sandboxNotFound");
    pub const NOT_RUNNING: Self = Self::new("SandboxNotRunningError", "sandboxNotRunning");
    pub const REPLACED: Self = Self::new("SandboxReplacedError", "sandboxReplaced");
    pub const UNSUPPORTED: Self = Self::new("UnsupportedError", "unsupported");
    /// What the npm SDK gives a failure that it has no class for.
    pub const GENERIC: Self = Self::new("Error", "GenericFailure");

    pub const BUILD_NOT_FOUND: Self = Self::new("Error", "buildNotFound");
    pub const REGISTRY: Self = Self::new("Error", "registryFailed");
    pub const CHECKPOINT_DAMAGED: Self = Self::new("Error", "checkpointDamaged");
    pub const CHECKPOINT_EXISTS: Self = Self::new("Error", "checkpointExists");
    pub const CHECKPOINT_NOT_FOUND: Self = Self::new("Error", "checkpointNotFound");
    pub const CREATE_UNCONFIRMED: Self = Self::new("Error", "createUnconfirmed");
    pub const CWD_NOT_FOUND: Self = Self::new("Error", "cwdNotFound");
    pub const DISK_FULL: Self = Self::new("Error", "diskFull");
    pub const HELPER_FAILED: Self = Self::new("Error", "guestHelperFailed");
    pub const INTERNAL: Self = Self::new("Error", "internal");
    pub const INPUT_CLOSED: Self = Self::new("Error", "inputClosed");
    pub const INPUT_CONFLICT: Self = Self::new("Error", "inputConflict");
    pub const NOT_INTERACTIVE: Self = Self::new("Error", "runNotInteractive");
    pub const KILL_FAILED: Self = Self::new("Error", "killFailed");
    pub const LIMIT_EXCEEDED: Self = Self::new("Error", "limitExceeded");
    pub const NOT_OWNED: Self = Self::new("Error", "sandboxNotOwned");
    pub const LEFT_RUNNING: Self = Self::new("Error", "sandboxLeftRunning");
    pub const POLICY_MISMATCH: Self = Self::new("Error", "policyMismatch");
    pub const POOL_CLOSED: Self = Self::new("Error", "poolClosed");
    pub const POOL_TIMEOUT: Self = Self::new("Error", "poolTimeout");
    pub const PORT_TIMEOUT: Self = Self::new("Error", "portTimeout");
    pub const TAKEN_OVER: Self = Self::new("Error", "runTakenOver");
    pub const TEXT_NOT_FOUND: Self = Self::new("Error", "textNotFound");
    pub const TEXT_NOT_UNIQUE: Self = Self::new("Error", "textNotUnique");
    pub const UNTESTED_MSB: Self = Self::new("Error", "untestedMsb");

    /// Node's own codes, for a process or a file.
    pub const EACCES: Self = Self::new("Error", "EACCES");
    pub const ENOENT: Self = Self::new("Error", "ENOENT");
    pub const EPIPE: Self = Self::new("Error", "EPIPE");
    pub const TOO_LARGE_TO_READ: Self = Self::new("RangeError", "ERR_FS_FILE_TOO_LARGE");

    pub const fn new(name: &'static str, code: &'static str) -> Self {
        Self { name, code }
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        Error::Sdk {
            class: self,
            message: message.into(),
        }
    }
}

/// A JavaScript value that stays in JavaScript, which keeps it until this is dropped.
pub trait Foreign: Send + Sync {
    fn id(&self) -> u32;
}

impl std::fmt::Debug for dyn Foreign {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "JavaScript value {}", self.id())
    }
}

#[derive(Debug)]
pub struct Thrown {
    pub value: Box<dyn Foreign>,
    /// A thrown string or `null` matches no class, whatever it says.
    pub is_object: bool,
    pub code: Option<String>,
    pub name: Option<String>,
    pub message: String,
}

declare!("number": Arc<Thrown>);

impl ToJs for Arc<Thrown> {
    fn to_js(self) -> Value {
        self.value.id().to_js()
    }
}

#[derive(ToJs)]
struct ErrorData {
    message: String,
    detail: Error,
}

impl Declare for Box<Error> {
    fn declare(types: &mut Types) -> String {
        ErrorData::declare(types)
    }
}

impl ToJs for Box<Error> {
    fn to_js(self) -> Value {
        let (message, detail) = (self.to_string(), *self);
        ErrorData { message, detail }.to_js()
    }
}

impl Error {
    /// Whether the guest could not start the program, so that nothing ran.
    pub fn never_started(&self) -> bool {
        matches!(self, Self::Sdk { class, .. } if [SdkClass::GENERIC, SdkClass::CWD_NOT_FOUND].contains(class))
    }

    pub fn invalid(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::InvalidArgument {
            field: field.into(),
            problem: problem.into(),
        }
    }

    pub fn host_io(path: &std::path::Path, error: io::Error) -> Self {
        // By kind, since the numbers differ from host to host.
        let errno = match error.kind() {
            ErrorKind::NotFound => Some("ENOENT"),
            ErrorKind::NotADirectory => Some("ENOTDIR"),
            ErrorKind::IsADirectory => Some("EISDIR"),
            ErrorKind::PermissionDenied => Some("EACCES"),
            ErrorKind::StorageFull => Some("ENOSPC"),
            ErrorKind::ReadOnlyFilesystem => Some("EROFS"),
            _ => None,
        };
        Self::File {
            class: SdkClass::IO,
            errno,
            message: format!("io error: {}: {error}", path.display()),
        }
    }

    pub fn guest_file(path: impl Display, errno: Option<&'static str>, problem: &str) -> Self {
        Self::File {
            class: SdkClass::FS,
            errno,
            message: format!("sandbox fs error: {path}: {problem}"),
        }
    }

    /// Names the argument that made a request too large.
    pub fn blame(mut self, argument: &str) -> Self {
        if let Self::TooLarge { field, .. } = &mut self {
            argument.clone_into(field);
        }
        self
    }

    pub fn with_errno(mut self, name: &'static str) -> Self {
        if let Self::File { errno, .. } = &mut self {
            *errno = Some(name);
        }
        self
    }

    pub fn errno(&self) -> Option<&'static str> {
        match self {
            Self::File { errno, .. } => *errno,
            _ => None,
        }
    }

    pub fn is(&self, wanted: SdkClass) -> bool {
        matches!(self, Self::Sdk { class, .. } if *class == wanted)
    }

    /// Whether the guest has ended the call for good. That is told as it is, and never as a cause.
    pub fn is_revocation(&self) -> bool {
        matches!(self, Self::LeaseLost { .. } | Self::TimeUp { .. })
    }

    pub fn is_refused_connection(&self) -> bool {
        matches!(self, Self::Socket { code, .. } if *code == "ECONNREFUSED")
    }

    /// Whether an idempotent request may be sent again, on a new connection.
    pub fn is_connection_lost(&self) -> bool {
        matches!(
            self,
            Self::ConnectionLost { .. } | Self::ConnectionSilent { .. }
        )
    }

    pub fn is_not_found(&self) -> bool {
        self.traits().is_some_and(|traits| match traits.code {
            Some(code) => code == SdkClass::NOT_FOUND.code,
            None => {
                traits.name == Some(SdkClass::NOT_FOUND.name)
                    || mentions(traits.message, "sandbox not found")
            }
        })
    }

    /// Whether the sandbox that was meant has gone, though its name may have a new holder.
    pub fn is_gone(&self) -> bool {
        self.is_not_found() || self.is(SdkClass::REPLACED)
    }

    /// An injected SDK need have no code for this, so there alone the message decides.
    pub fn is_already_stopped(&self) -> bool {
        match self {
            Self::Sdk { class, .. } => *class == SdkClass::NOT_RUNNING,
            Self::TimeUp { .. } => true,
            _ => self.traits().is_some_and(|traits| {
                mentions(traits.message, "already stopped")
                    || mentions(traits.message, "not running")
            }),
        }
    }

    pub fn is_unsupported(&self) -> bool {
        self.traits().is_some_and(|traits| match traits.code {
            Some(code) => matches!(code, "unsupported" | "unsupportedOperation"),
            None => matches!(
                traits.name,
                Some("UnsupportedError" | "UnsupportedOperationError")
            ),
        })
    }

    fn traits(&self) -> Option<Traits<'_>> {
        match self {
            Self::Sdk { class, message } => Some(Traits {
                code: Some(class.code),
                name: Some(class.name),
                message,
            }),
            Self::Thrown(thrown) if thrown.is_object => Some(Traits {
                code: thrown.code.as_deref(),
                name: thrown.name.as_deref(),
                message: &thrown.message,
            }),
            _ => None,
        }
    }
}

struct Traits<'a> {
    code: Option<&'a str>,
    name: Option<&'a str>,
    message: &'a str,
}

/// Finds a lower-case phrase, whatever the message's case and spacing.
fn mentions(message: &str, phrase: &str) -> bool {
    let words: Vec<&str> = message.split_whitespace().collect();
    words.join(" ").to_ascii_lowercase().contains(phrase)
}

pub fn protocol_error(detail: impl Display) -> Error {
    SdkClass::PROTOCOL.error(format!("protocol error: {detail}"))
}

/// Guest output as an error quotes it: trimmed, and cut to 200 UTF-16 units.
pub fn summary(text: &str) -> String {
    const MAX_UNITS: usize = 200;
    let text = text.trim();
    if text.is_empty() {
        return "(no output)".to_owned();
    }
    let mut units = 0;
    for (index, character) in text.char_indices() {
        units += character.len_utf16();
        if units > MAX_UNITS {
            return format!("{}…", &text[..index]);
        }
    }
    text.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_decides_not_found_alone() {
        assert!(SdkClass::NOT_FOUND.error("gone").is_not_found());
        assert!(!SdkClass::IO.error("sandbox not found").is_not_found());
    }

    #[test]
    fn a_code_decides_already_stopped_alone() {
        assert!(SdkClass::NOT_RUNNING.error("halted").is_already_stopped());
        assert!(!SdkClass::IO.error("is not running").is_already_stopped());
    }

    #[test]
    fn a_phrase_is_found_whatever_its_case_and_spacing() {
        assert!(mentions("is NOT\n running", "not running"));
        assert!(!mentions("still running", "not running"));
    }

    #[test]
    fn a_summary_is_cut_on_a_character() {
        assert_eq!(summary(" \n"), "(no output)");
        assert_eq!(summary(&"x".repeat(200)), "x".repeat(200));
        assert_eq!(summary(&"😀".repeat(101)), format!("{}…", "😀".repeat(100)));
    }
}
