//! The arguments with which the sandbox's shell runs each script.

use std::time::Duration;

use super::script::{quote, script};
use super::session;
use super::verdict::Stamp;

pub(super) const PROC: &str = "/proc";

pub type Argv = Vec<String>;

pub(super) fn argv(script: &str, name: &str, args: &[&str]) -> Argv {
    ["-c", script, name]
        .iter()
        .chain(args)
        .map(|&arg| arg.to_owned())
        .collect()
}

/// The unit of the guest's uptime clock. Rounded up, so that no deadline comes early.
pub(super) fn centiseconds(time: Duration) -> String {
    time.as_nanos().div_ceil(10_000_000).to_string()
}

/// A folder that outlasts restarts, and that a copy of the sandbox does not look in.
pub(super) fn home(fingerprint: &str) -> String {
    format!("/var/tmp/microsandbox-{fingerprint}")
}

/// Where [`link`] points the default state folder.
pub fn linked_state_dir(default_dir: &str, fingerprint: &str) -> String {
    let name = default_dir.rsplit('/').next().unwrap_or_default();
    format!("{}/{name}", home(fingerprint))
}

pub fn run_dir(state_dir: &str, session_id: &str) -> String {
    format!("{state_dir}/{}", session::directory_name(session_id))
}

/// One of a run's logs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Log {
    /// It holds stderr too, unless the run has the other.
    #[default]
    Out,
    Err,
}

impl Log {
    fn name(self) -> &'static str {
        match self {
            Self::Out => "out",
            Self::Err => "err",
        }
    }

    pub fn path(self, run_dir: &str) -> String {
        format!("{run_dir}/{}", self.name())
    }
}

pub(super) fn flag(is_set: bool) -> &'static str {
    if is_set { "1" } else { "" }
}

#[derive(Clone, Copy)]
pub enum CommandSource<'a> {
    Inline(&'a str),
    /// The path of a guest file that holds a command too long for an argument.
    File(&'a str),
}

/// What an admission may be told beyond the command.
#[derive(Clone, Copy, Default)]
pub struct AdmitOptions {
    pub kill_after: Option<Duration>,
    pub max_log_bytes: Option<u64>,
    /// Adopts a run that is there, and starts none.
    pub adopt_only: bool,
    /// The tag that the admission's own process is given.
    pub tag: Option<u64>,
    pub interactive: bool,
    pub separate_stderr: bool,
}

pub fn admit(
    command: CommandSource,
    state_dir: &str,
    session_id: &str,
    shell: &str,
    options: AdmitOptions,
) -> Argv {
    let dir = run_dir(state_dir, session_id);
    let (text, file) = match command {
        CommandSource::Inline(text) => (text.to_owned(), ""),
        CommandSource::File(file) => (format!(". {}", quote(&format!("{dir}/cmd"))), file),
    };
    let is_hashed = session::is_hashed(&session::directory_name(session_id));
    let id = if is_hashed {
        session::encode(session_id)
    } else {
        String::new()
    };
    let delay = options.kill_after.map(centiseconds).unwrap_or_default();
    let [limit, tag] = [options.max_log_bytes, options.tag]
        .map(|number| number.map(|number| number.to_string()).unwrap_or_default());
    let is_limited = options.kill_after.is_some() || options.max_log_bytes.is_some();
    let killer = if is_limited { script!("kill.sh") } else { "" };
    let feeder = options.interactive.then(|| script!("feeder.sh"));

    // On an injected SDK an ordinary run has none of these, which is what doubles expect.
    let mut extras = vec![
        id.as_str(),
        file,
        &delay,
        killer,
        &limit,
        flag(options.adopt_only),
        &tag,
        feeder.unwrap_or_default(),
        flag(options.separate_stderr),
    ];
    while extras.pop_if(|extra| extra.is_empty()).is_some() {}
    let args = [
        &[text.as_str(), &dir, state_dir, shell, PROC],
        extras.as_slice(),
    ]
    .concat();
    argv(script!("admit.sh"), "msb-admit", &args)
}

pub fn status(run_dir: &str) -> Argv {
    argv(script!("status.sh"), "msb-status", &[run_dir, PROC])
}

pub fn command(run_dir: &str) -> Argv {
    argv(script!("command.sh"), "msb-command", &[run_dir])
}

pub fn log(path: &str, last_bytes: usize) -> Argv {
    argv(
        script!("log.sh"),
        "msb-log",
        &[path, &last_bytes.to_string()],
    )
}

/// Whether the original has this call too.
pub fn is_original(argv: &Argv) -> bool {
    matches!(argv[2].as_str(), "msb-admit" | "msb-status" | "msb-log")
}

/// Prints the path of the agent's one descriptor of this file.
pub fn find_open_file(path: &str) -> Argv {
    argv(script!("chunk.sh"), "msb-chunk", &[path])
}

/// Reads or writes, in gzip's format, the chunk with this index.
pub fn chunk(path: &str, descriptor: &str, is_write: bool, chunk_bytes: usize, index: u64) -> Argv {
    let action = if is_write { "write" } else { "read" };
    let args = [
        path,
        descriptor,
        action,
        &chunk_bytes.to_string(),
        &index.to_string(),
    ];
    argv(script!("chunk.sh"), "msb-chunk", &args)
}

pub fn stage(folders: &[String]) -> Argv {
    [&argv(script!("stage.sh"), "msb-stage", &[]), folders].concat()
}

pub fn unstage(folders: &[String]) -> Argv {
    [&argv(script!("unstage.sh"), "msb-unstage", &[]), folders].concat()
}

pub fn read(path: &str, offset: u64, len: u64) -> Argv {
    argv(
        script!("read.sh"),
        "msb-read",
        &[path, &(offset + 1).to_string(), &len.to_string()],
    )
}

/// A log, and the length that it is known to have.
pub type LogSize = (Log, u64);

/// Polls until the run is over, the log has another length, or `hold` has passed.
pub fn watch(run_dir: &str, hold: Duration, interval: Duration, log: Option<LogSize>) -> Argv {
    let (hold, interval) = (centiseconds(hold), interval.as_secs_f64().to_string());
    let (name, bytes) = log
        .map(|(log, bytes)| (log.name(), bytes.to_string()))
        .unwrap_or_default();
    argv(
        script!("watch.sh"),
        "msb-watch",
        &[run_dir, PROC, &hold, &interval, &bytes, name],
    )
}

pub fn events(state_dir: &str) -> Argv {
    argv(script!("events.sh"), "msb-events", &[state_dir, PROC])
}

/// What [`events`] is sent after a request's id. The stamp came from the guest, so only digits go back.
pub fn event_request(session_id: &str, known: &Stamp, log: Option<LogSize>) -> String {
    let [pid, start] = [&known.pid, &known.start].map(|word| {
        word.parse::<u64>()
            .map_or("-".to_owned(), |number| number.to_string())
    });
    let log = log.map(|(log, bytes)| format!(" {} {bytes}", log.name()));
    let name = session::directory_name(session_id);
    format!("{name} {pid} {start}{}", log.unwrap_or_default())
}

/// Every run, or the one with this session id.
pub fn list(state_dir: &str, session_id: Option<&str>) -> Argv {
    let name = session_id.map(session::directory_name).unwrap_or_default();
    argv(script!("list.sh"), "msb-list", &[state_dir, PROC, &name])
}

pub fn share(state_dir: &str, fingerprint: &str) -> Argv {
    let home = Some(home(fingerprint)).filter(|home| state_dir.starts_with(home));
    argv(
        script!("share.sh"),
        "msb-share",
        &[state_dir, &home.unwrap_or_default()],
    )
}

/// What the guest keeps of a message, to know it again. Each word is hex digits.
pub struct Receipt {
    pub key: String,
    pub digest: String,
    /// Tells a call's own repeat from another call's.
    pub call: String,
    pub bytes: usize,
}

/// With no message, it ends the input. `age` is how long the run is known to have been there.
pub fn write(run_dir: &str, age: Duration, message: Option<&Receipt>) -> Argv {
    let mut call = argv(
        script!("write.sh"),
        "msb-write",
        &[run_dir, PROC, &centiseconds(age)],
    );
    if let Some(Receipt {
        key,
        digest,
        call: id,
        bytes,
    }) = message
    {
        call.extend([key.clone(), digest.clone(), id.clone(), bytes.to_string()]);
    }
    call
}

/// So that it is carried through whatever becomes of the caller.
fn detached(shell: &str, call: Argv) -> Argv {
    [argv(script!("detach.sh"), "msb-detach", &[shell]), call].concat()
}

pub fn kill(run_dir: &str, shell: &str, grace: Duration) -> Argv {
    let args = [run_dir, PROC, "killed", &centiseconds(grace)];
    detached(shell, argv(script!("kill.sh"), "msb-kill", &args))
}

pub fn remove(run_dir: &str) -> Argv {
    argv(script!("remove.sh"), "msb-remove", &[run_dir, PROC])
}

pub fn link(default_dir: &str, fingerprint: &str) -> Argv {
    argv(
        script!("link.sh"),
        "msb-link",
        &[default_dir, &home(fingerprint)],
    )
}

pub fn adopt(state_dir: &str, fingerprint: &str) -> Argv {
    argv(script!("adopt.sh"), "msb-adopt", &[state_dir, fingerprint])
}
