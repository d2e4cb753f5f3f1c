//! One sandbox, with a model of the guest scripts that counts what it executes.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::lease::Lease;
use crate::provider::{ExecOutput, Pairs, label};

pub struct Vm {
    /// What it was created as.
    pub name: String,
    pub listed_as: String,
    /// What the backend says of it until it next starts, if that is not `stopped`.
    pub halted_as: Option<&'static str>,
    pub labels: Pairs,
    pub is_running: bool,
    pub is_removed: bool,
    /// Goes up at each halt, which ends every connection.
    pub boot: u32,
    /// Whether its creator was told that the create had failed.
    pub was_disowned: bool,
    /// Every command that has been started, durable or not.
    pub executed: Vec<String>,
    /// Every durable run that has been admitted. The index is its pid.
    pub runs: Vec<Run>,
    pub lease: Lease,
    pub pool_lease: Lease,
    /// Whether it has had a tenant since its processes were last ended.
    pub is_dirty: bool,
    /// It answers no command until then.
    pub hung_until: Option<Instant>,
    /// From a run directory to its pid.
    records: BTreeMap<String, usize>,
}

pub struct Run {
    pub command: String,
    /// `None` if a halt came first.
    ends_at: Option<Instant>,
    /// Whether its record was on the tmpfs when the sandbox halted.
    pub is_wiped: bool,
    /// Whether its supervisor was killed, and another process has its pid.
    pub is_pid_reused: bool,
    /// What has reached its stdin.
    pub input: Vec<String>,
    /// From a message's key to its digest, and the call that wrote it.
    receipts: BTreeMap<String, [String; 2]>,
}

/// The text of a command decides how it ends, so that a test can tell a true result.
pub fn exit_code_of(command: &str) -> i64 {
    command.bytes().map(i64::from).sum::<i64>() % 50
}

pub fn log_of(command: &str) -> String {
    format!("{command} began\n{command} ended\n")
}

impl Run {
    pub fn has_ended(&self) -> bool {
        self.ends_at.is_some_and(|end| end <= Instant::now())
    }
}

impl Vm {
    pub(super) fn new(name: &str, labels: Pairs) -> Self {
        Self {
            name: name.to_owned(),
            listed_as: name.to_owned(),
            halted_as: None,
            labels,
            is_running: true,
            is_removed: false,
            boot: 0,
            was_disowned: false,
            executed: Vec::new(),
            runs: Vec::new(),
            lease: Lease::default(),
            pool_lease: Lease::default(),
            is_dirty: false,
            hung_until: None,
            records: BTreeMap::new(),
        }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        label(&self.labels, key)
    }

    pub fn reuse_pids_of_runs(&mut self) {
        for run in self
            .runs
            .iter_mut()
            .filter(|run| run.ends_at.is_some() && !run.has_ended())
        {
            (run.ends_at, run.is_pid_reused) = (None, true);
        }
    }

    pub fn halt(&mut self) {
        self.halted_as = None;
        self.is_running = false;
        self.boot += 1;
        self.pool_lease.void();
        for run in self.runs.iter_mut().filter(|run| !run.has_ended()) {
            run.ends_at = None;
        }
        self.records.retain(|dir, pid| {
            self.runs[*pid].is_wiped = dir.starts_with("/tmp/");
            !self.runs[*pid].is_wiped
        });
    }

    pub(super) fn shell(&mut self, args: &[String], stdin: &[u8]) -> ExecOutput {
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        let (code, stdout) = match args[1..] {
            [command] => {
                self.executed.push(command.to_owned());
                (exit_code_of(command), log_of(command))
            }
            [_, "msb-link", ..] => (0, "LINKED\n".to_owned()),
            [_, "msb-admit", command, dir, ..] => (0, self.admit(command, dir)),
            [_, "msb-status", dir, ..] => (0, self.status(dir)),
            [_, "msb-write", dir, _, _, key, digest, call, _] => {
                (0, self.write(dir, [key, digest, call], stdin))
            }
            [_, "msb-log", path, ..] => (0, self.log(path.trim_end_matches("/out"))),
            [_, "msb-lease", _, "", action, me, ttl, ref rest @ ..] => {
                (0, self.pool_lease.answer(action, me, ttl, rest))
            }
            [_, "msb-lease", _, _, action, me, ttl, ref rest @ ..] => {
                (0, self.lease.answer(action, me, ttl, rest))
            }
            [_, "msb-pool-clean", ..] => {
                self.is_dirty = false;
                (0, "CLEAN".to_owned())
            }
            _ => panic!("the model has no script {:?}", args.get(2)),
        };
        ExecOutput {
            code: Some(code),
            stdout: stdout.into(),
            ..ExecOutput::default()
        }
    }

    fn admit(&mut self, command: &str, dir: &str) -> String {
        match self.records.get(dir) {
            Some(&pid) if self.runs[pid].command == command => format!("CLAIMED {pid}\n"),
            Some(_) => "CONFLICT\n".to_owned(),
            None => {
                let pid = self.runs.len();
                let lasts = Duration::from_millis(exit_code_of(command).unsigned_abs() * 4);
                self.records.insert(dir.to_owned(), pid);
                self.executed.push(command.to_owned());
                self.runs.push(Run {
                    command: command.to_owned(),
                    ends_at: Some(Instant::now() + lasts),
                    is_wiped: false,
                    is_pid_reused: false,
                    input: Vec::new(),
                    receipts: BTreeMap::new(),
                });
                format!("ADMITTED {pid}\n")
            }
        }
    }

    fn write(&mut self, dir: &str, [key, digest, call]: [&str; 3], data: &[u8]) -> String {
        let status = self.status(dir);
        let Some(run) = self.records.get(dir).map(|&pid| &mut self.runs[pid]) else {
            return status;
        };
        let verdict = match run.receipts.get(key) {
            Some([known, _]) if known != digest => "CONFLICT",
            Some([_, writer]) if writer != call => "DUPLICATE",
            Some(_) => "WRITTEN",
            None if run.has_ended() => "ENDED",
            None if status != "RUNNING\n" => return status,
            None => {
                run.receipts
                    .insert(key.to_owned(), [digest, call].map(str::to_owned));
                run.input.push(String::from_utf8_lossy(data).into_owned());
                "WRITTEN"
            }
        };
        verdict.to_owned()
    }

    fn run_in(&self, dir: &str) -> Option<&Run> {
        self.records.get(dir).map(|&pid| &self.runs[pid])
    }

    fn status(&self, dir: &str) -> String {
        match self.run_in(dir) {
            None => "MISSING\n".to_owned(),
            Some(run) if run.has_ended() => format!("EXIT {}\n", exit_code_of(&run.command)),
            Some(run) if run.is_pid_reused => "LOST pid-reused\n".to_owned(),
            Some(run) if run.ends_at.is_none() => "LOST sandbox-restarted\n".to_owned(),
            Some(_) => "RUNNING\n".to_owned(),
        }
    }

    fn log(&self, dir: &str) -> String {
        match self.run_in(dir) {
            None => String::new(),
            Some(run) if run.has_ended() => log_of(&run.command),
            Some(run) => format!("{} began\n", run.command),
        }
    }
}
