//! The arguments with which the sandbox's shell runs each script.

use std::time::Duration;

use guest_protocol::run::{Job, LogSize};

use super::script::{quote, script};
use crate::guest::session::directory_name;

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

#[derive(Clone, Copy)]
pub enum CommandSource<'a> {
    Inline,
    /// The path of a guest file that holds a command too long for an argument.
    File(&'a str),
}

pub fn admit(job: &Job, source: CommandSource, state_dir: &str, dir: &str) -> Argv {
    let (text, file) = match source {
        CommandSource::Inline => (job.command.clone(), ""),
        CommandSource::File(file) => (format!(". {}", quote(&format!("{dir}/cmd"))), file),
    };
    let delay = (job.kill_after_ms).map(|ms| centiseconds(Duration::from_millis(ms)));
    let limit = job.max_log_bytes.map(|bytes| bytes.to_string());
    let is_limited = delay.is_some() || limit.is_some();

    // An ordinary run has none of these, which is what doubles expect.
    let mut extras = vec![
        job.id.as_deref().unwrap_or_default(),
        file,
        delay.as_deref().unwrap_or_default(),
        if is_limited { script!("kill.sh") } else { "" },
        limit.as_deref().unwrap_or_default(),
        if job.separates_stderr { "1" } else { "" },
    ];
    while extras.pop_if(|extra| extra.is_empty()).is_some() {}
    let args = [&[&text, dir, state_dir, &job.shell, PROC], &extras[..]].concat();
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

pub fn stage(folders: &[String]) -> Argv {
    [&argv(script!("stage.sh"), "msb-stage", &[]), folders].concat()
}

pub fn unstage(folders: &[String]) -> Argv {
    [&argv(script!("unstage.sh"), "msb-unstage", &[]), folders].concat()
}

pub fn read(path: &str, offset: u64, len: u64) -> Argv {
    let args = [path, &(offset + 1).to_string(), &len.to_string()];
    argv(script!("read.sh"), "msb-read", &args)
}

/// Polls until the run is over, the log has another length, or `hold` has passed.
pub fn watch(run_dir: &str, hold: Duration, interval: Duration, log: Option<LogSize>) -> Argv {
    let (hold, interval) = (centiseconds(hold), interval.as_secs_f64().to_string());
    let (name, bytes) =
        (log.map(|(log, bytes)| (log.name(), bytes.to_string()))).unwrap_or_default();
    let args = [run_dir, PROC, &hold, &interval, &bytes, name];
    argv(script!("watch.sh"), "msb-watch", &args)
}

/// Every run, or the one with this session id.
pub fn list(state_dir: &str, session_id: Option<&str>) -> Argv {
    let name = session_id.map(directory_name).unwrap_or_default();
    argv(script!("list.sh"), "msb-list", &[state_dir, PROC, &name])
}

/// It is detached, so that it is carried through whatever becomes of the caller.
pub fn kill(run_dir: &str, shell: &str, grace: Duration) -> Argv {
    let args = [run_dir, PROC, "killed", &centiseconds(grace)];
    let kill = argv(script!("kill.sh"), "msb-kill", &args);
    [argv(script!("detach.sh"), "msb-detach", &[shell]), kill].concat()
}

pub fn remove(run_dir: &str) -> Argv {
    argv(script!("remove.sh"), "msb-remove", &[run_dir, PROC])
}
