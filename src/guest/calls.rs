//! The arguments with which the sandbox's shell runs each script.

use std::time::Duration;

use super::session;

/// `ts/internal.ts` puts the same text together.
pub const ADMIT: &str = concat!(
    "MSB_RUN_WRAPPER='",
    include_str!("scripts/wrapper.sh"),
    "' MSB_RUN_RELAY='",
    include_str!("scripts/relay.sh"),
    "'\n",
    include_str!("scripts/admit.sh")
);
pub const STATUS: &str = include_str!("scripts/status.sh");
pub const LOG: &str = include_str!("scripts/log.sh");
const READ: &str = include_str!("scripts/read.sh");
const DETACH: &str = include_str!("scripts/detach.sh");
const IDS: &str = include_str!("scripts/ids.sh");
const STREAMS: &str = include_str!("scripts/streams.sh");

/// Given more than two arguments, the status script only defines its functions.
macro_rules! with_library {
    ($($file:literal),+) => {
        concat!(
            include_str!("scripts/status.sh"),
            include_str!("scripts/common.sh"),
            $(include_str!($file)),+
        )
    };
}
const WATCH: &str = with_library!("scripts/watch.sh");
const LIST: &str = with_library!("scripts/list.sh");
const KILL: &str = with_library!("scripts/tree.sh", "scripts/kill.sh");
const SWEEP: &str = with_library!("scripts/tree.sh", "scripts/sweep.sh");
const REMOVE: &str = with_library!("scripts/remove.sh");
const LINK: &str = with_library!("scripts/link.sh");
const ADOPT: &str = with_library!("scripts/adopt.sh");
const LEASE: &str = with_library!("scripts/lease.sh");

const PROC: &str = "/proc";
/// A third argument for scripts that have no use for one.
const FILLER: &str = "-";

pub type Argv = Vec<String>;

pub fn argv(script: &str, name: &str, args: &[&str]) -> Argv {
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
pub struct Terms {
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
    terms: Terms,
) -> Argv {
    let dir = run_dir(state_dir, session_id);
    let (text, file) = match command {
        CommandSource::Inline(text) => (text.to_owned(), ""),
        CommandSource::File(file) => (format!(". '{}/cmd'", dir.replace('\'', r"'\''")), file),
    };
    let is_hashed = session::is_hashed(&session::directory_name(session_id));
    let id = if is_hashed {
        session::encode(session_id)
    } else {
        String::new()
    };
    let delay = terms.kill_after.map(centiseconds).unwrap_or_default();
    let [limit, tag] = [terms.max_log_bytes, terms.tag]
        .map(|number| number.map(|number| number.to_string()).unwrap_or_default());
    let is_limited = terms.kill_after.is_some() || terms.max_log_bytes.is_some();
    let killer = if is_limited { KILL } else { "" };
    let adopt_only = if terms.adopt_only { "1" } else { "" };

    // On an injected SDK an ordinary run has none of these, which is what doubles expect.
    let mut extras = vec![id.as_str(), file, &delay, killer, &limit, adopt_only, &tag];
    while extras.pop_if(|extra| extra.is_empty()).is_some() {}
    let args = [
        &[text.as_str(), &dir, state_dir, shell, PROC],
        extras.as_slice(),
    ]
    .concat();
    argv(ADMIT, "msb-admit", &args)
}

pub fn status(run_dir: &str) -> Argv {
    argv(STATUS, "msb-status", &[run_dir, PROC])
}

pub fn log(path: &str, last_bytes: usize) -> Argv {
    argv(LOG, "msb-log", &[path, &last_bytes.to_string()])
}

/// Whether the original has this call too.
pub fn is_original(argv: &Argv) -> bool {
    [ADMIT, STATUS, LOG].contains(&argv[1].as_str())
}

pub fn ids() -> Argv {
    argv(IDS, "msb-ids", &[])
}

pub fn workdir() -> Argv {
    argv("pwd", "msb-workdir", &[])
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
    let call = argv(STREAMS, shell, &[command, stdin, level.unwrap_or_default()]);
    Some(flags.into_iter().chain(call).collect())
}

pub fn read(path: &str, offset: u64, len: u64) -> Argv {
    argv(
        READ,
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
        WATCH,
        "msb-watch",
        &[run_dir, PROC, &centiseconds(watch.hold), &interval, &bytes],
    )
}

pub fn list(state_dir: &str) -> Argv {
    argv(LIST, "msb-list", &[state_dir, PROC, FILLER])
}

/// So that it is carried through whatever becomes of the caller.
fn detached(shell: &str, call: Argv) -> Argv {
    [argv(DETACH, "msb-detach", &[shell]), call].concat()
}

pub fn kill(run_dir: &str, shell: &str, grace: Duration) -> Argv {
    let args = [run_dir, PROC, "killed", &centiseconds(grace)];
    detached(shell, argv(KILL, "msb-kill", &args))
}

pub fn sweep(tag: u64, shell: &str) -> Argv {
    let args = [PROC, &tag.to_string(), FILLER];
    detached(shell, argv(SWEEP, "msb-sweep", &args))
}

pub fn remove(run_dir: &str) -> Argv {
    argv(REMOVE, "msb-remove", &[run_dir, PROC, FILLER])
}

pub fn link(default_dir: &str, fingerprint: &str) -> Argv {
    argv(LINK, "msb-link", &[default_dir, &home(fingerprint), FILLER])
}

pub fn adopt(state_dir: &str, fingerprint: &str) -> Argv {
    argv(ADOPT, "msb-adopt", &[state_dir, fingerprint, FILLER])
}

/// `action` is `acquire`, `renew` or `release`.
pub fn lease(fingerprint: &str, action: &str, holder: &str, ttl: Duration) -> Argv {
    argv(
        LEASE,
        "msb-lease",
        &[&home(fingerprint), action, holder, &centiseconds(ttl)],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinary_run_has_the_arguments_of_the_shared_format() {
        assert_eq!(
            admit(
                CommandSource::Inline(""),
                "/s",
                "a/b",
                "/bin/sh",
                Terms::default()
            ),
            [
                "-c",
                ADMIT,
                "msb-admit",
                "",
                "/s/a%2Fb",
                "/s",
                "/bin/sh",
                "/proc"
            ]
        );
        assert_eq!(
            status("/s/a"),
            ["-c", STATUS, "msb-status", "/s/a", "/proc"]
        );
        assert_eq!(
            log("/s/a/out", 200_001),
            ["-c", LOG, "msb-log", "/s/a/out", "200001"]
        );
    }

    #[test]
    fn further_arguments_keep_their_places() {
        let long = "/".repeat(41);
        assert_eq!(
            admit(
                CommandSource::Inline("x"),
                "/s",
                &long,
                "sh",
                Terms::default()
            )[8..],
            ["%2F".repeat(41)]
        );
        let staged = admit(
            CommandSource::File("/f"),
            "/it's",
            "a",
            "sh",
            Terms {
                kill_after: Some(Duration::from_millis(11)),
                max_log_bytes: Some(9),
                adopt_only: true,
                tag: Some(7),
            },
        );
        assert_eq!(staged[3], r". '/it'\''s/a/cmd'");
        assert_eq!(staged[8..], ["", "/f", "2", KILL, "9", "1", "7"]);
    }
}
