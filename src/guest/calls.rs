//! The arguments with which the sandbox's shell runs each script.

use std::time::Duration;

use super::script::{quote, script};
use super::session;

const PROC: &str = "/proc";

pub type Argv = Vec<String>;

fn argv(script: &str, name: &str, args: &[&str]) -> Argv {
    ["-c", script, name]
        .iter()
        .chain(args)
        .map(|&arg| arg.to_owned())
        .collect()
}

/// The unit of the guest's uptime clock. Rounded up, so that no deadline comes early.
fn centiseconds(time: Duration) -> String {
    time.as_nanos().div_ceil(10_000_000).to_string()
}

/// A folder that outlasts restarts, and that a copy of the sandbox does not look in.
fn home(fingerprint: &str) -> String {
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

pub fn log_path(run_dir: &str) -> String {
    format!("{run_dir}/out")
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
    let adopt_only = if options.adopt_only { "1" } else { "" };

    // On an injected SDK an ordinary run has none of these, which is what doubles expect.
    let mut extras = vec![id.as_str(), file, &delay, killer, &limit, adopt_only, &tag];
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

pub fn ids() -> Argv {
    argv(script!("ids.sh"), "msb-ids", &[])
}

pub fn workdir() -> Argv {
    argv(script!("workdir.sh"), "msb-workdir", &[])
}

pub fn bundle() -> Argv {
    argv(script!("bundle.sh"), "msb-bundle", &[])
}

pub fn stage(folders: &[String]) -> Argv {
    [&argv(script!("stage.sh"), "msb-stage", &[]), folders].concat()
}

pub fn unstage(folders: &[String]) -> Argv {
    [&argv(script!("unstage.sh"), "msb-unstage", &[]), folders].concat()
}

/// Runs a command on pipes of the user's own. `None` for a shell that may not speak our language.
pub fn with_own_streams(
    shell: &str,
    command: &str,
    has_stdin: bool,
    env: &[String],
) -> Option<Argv> {
    let flags = match shell.rsplit('/').next()? {
        "sh" | "ash" | "dash" => None,
        // So that the file in BASH_ENV is read once, by the command's shell.
        "bash" => Some("--posix".to_owned()),
        _ => return None,
    };
    let level = env.iter().find_map(|pair| pair.strip_prefix("SHLVL="));
    let stdin = if has_stdin { "1" } else { "" };
    let call = argv(
        script!("streams.sh"),
        shell,
        &[command, stdin, level.unwrap_or_default()],
    );
    Some(flags.into_iter().chain(call).collect())
}

pub fn read(path: &str, offset: u64, len: u64) -> Argv {
    argv(
        script!("read.sh"),
        "msb-read",
        &[path, &(offset + 1).to_string(), &len.to_string()],
    )
}

/// What a watch waits for, besides the end of the run.
#[derive(Clone, Copy)]
pub struct Watch {
    /// When to answer anyway.
    pub hold: Duration,
    pub interval: Duration,
    /// Measures the log, and answers once it is not this long.
    pub log_bytes: Option<u64>,
}

pub fn watch(run_dir: &str, watch: Watch) -> Argv {
    let interval = watch.interval.as_secs_f64().to_string();
    let bytes = watch
        .log_bytes
        .map(|bytes| bytes.to_string())
        .unwrap_or_default();
    argv(
        script!("watch.sh"),
        "msb-watch",
        &[run_dir, PROC, &centiseconds(watch.hold), &interval, &bytes],
    )
}

pub fn list(state_dir: &str) -> Argv {
    argv(script!("list.sh"), "msb-list", &[state_dir, PROC])
}

/// So that it is carried through whatever becomes of the caller.
fn detached(shell: &str, call: Argv) -> Argv {
    [argv(script!("detach.sh"), "msb-detach", &[shell]), call].concat()
}

pub fn kill(run_dir: &str, shell: &str, grace: Duration) -> Argv {
    let args = [run_dir, PROC, "killed", &centiseconds(grace)];
    detached(shell, argv(script!("kill.sh"), "msb-kill", &args))
}

pub fn sweep(tag: u64, shell: &str) -> Argv {
    let args = [PROC, &tag.to_string()];
    detached(shell, argv(script!("sweep.sh"), "msb-sweep", &args))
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

/// `action` is `acquire`, `renew` or `release`.
pub fn lease(fingerprint: &str, action: &str, holder: &str, ttl: Duration) -> Argv {
    argv(
        script!("lease.sh"),
        "msb-lease",
        &[&home(fingerprint), action, holder, &centiseconds(ttl)],
    )
}
