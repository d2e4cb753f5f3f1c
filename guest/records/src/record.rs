//! One run's record, and what its supervisor and its killers write there.

use std::io;

use guest_protocol::run::{Ending, Gap, Log, Stamp};

use crate::system::{Folder, System, found};

/// What a run that was ended has in place of an exit code of 0, as after TERM.
pub(crate) const ENDED_CODE: i64 = 143;

pub struct Record<'a, S: System> {
    pub system: &'a S,
    pub folder: S::Folder,
}

/// A request that a run end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stop {
    pub reason: Ending,
    /// The process that is carrying it out. 0 once it is done.
    pub killer: u32,
}

impl<'a, S: System> Record<'a, S> {
    pub fn open(system: &'a S, state: &S::Folder, name: &str) -> io::Result<Option<Self>> {
        Ok(found(state.open(name))?.map(|folder| Self { system, folder }))
    }

    /// The pid comes last in a record that is written in place, so with it the rest are there.
    pub fn stamp(&self) -> io::Result<Stamp> {
        let pid = self.folder.line("pid")?;
        let is_number = pid.len() <= 16 && pid.bytes().all(|byte| byte.is_ascii_digit());
        let short = |text: String| text.chars().take(64).collect();
        Ok(Stamp {
            pid: if is_number { pid } else { "0".to_owned() },
            start: short(self.folder.line("start")?),
            boot: short(self.folder.line("boot")?),
        })
    }

    pub fn is_of_this_boot(&self, stamp: &Stamp) -> bool {
        let now = self.system.boot_id();
        stamp.boot.is_empty() || now.is_empty() || stamp.boot == now
    }

    /// The pid of its supervisor, while that lives. Ours outlives the run, if the run's children do.
    pub fn supervisor(&self, stamp: &Stamp) -> Option<u32> {
        let pid = stamp.pid.parse().ok()?;
        let start = self.system.start_of(pid)?.to_string();
        let is_it = stamp.start.is_empty() || stamp.start == start;
        (is_it && self.is_of_this_boot(stamp)).then_some(pid)
    }

    /// Whether the helper supervises it, and no script. The helper copies the log itself.
    pub fn is_ours(&self, stamp: &Stamp) -> io::Result<bool> {
        Ok(self
            .copier()?
            .is_some_and(|pid| pid.to_string() == stamp.pid))
    }

    /// The process that holds the reading end of the command's stdout.
    pub fn copier(&self) -> io::Result<Option<u32>> {
        let report = self.folder.line(report_of(Log::Out))?;
        Ok(report.split(' ').nth(2).and_then(|pid| pid.parse().ok()))
    }

    pub fn gap(&self, log: Log) -> io::Result<Option<Gap>> {
        Ok(match self.folder.line(report_of(log))?.split(' ').nth(1) {
            Some("partial") => Some(Gap::Unwritten),
            Some("log-limit") => Some(Gap::PastLimit),
            _ => None,
        })
    }

    pub fn note_gap(&self, log: Log, gap: Option<Gap>, supervisor: u32) -> io::Result<()> {
        let word = match gap {
            None => "whole",
            Some(Gap::Unwritten) => "partial",
            Some(Gap::PastLimit) => "log-limit",
        };
        let report = format!("0 {word} {supervisor}\n");
        self.folder.overwrite(report_of(log), report.as_bytes())
    }

    pub fn stop(&self) -> io::Result<Option<Stop>> {
        let line = self.folder.line("stop")?;
        let (word, killer) = line.split_once(' ').unwrap_or((&line, ""));
        let killer = killer.parse().unwrap_or(0);
        Ok(Ending::of(word).map(|reason| Stop { reason, killer }))
    }

    pub fn note_stop(&self, Stop { reason, killer }: Stop) -> io::Result<()> {
        let line = format!("{} {killer}\n", reason.word());
        self.folder.overwrite("stop", line.as_bytes())
    }

    /// The number in one of its files, such as `group`, `tag` or `ended`.
    pub fn number<T: std::str::FromStr>(&self, name: &str) -> io::Result<Option<T>> {
        Ok(self.folder.line(name)?.parse().ok())
    }

    pub fn note_number(&self, name: &str, number: u64) -> io::Result<()> {
        (self.folder).overwrite(name, format!("{number}\n").as_bytes())
    }

    /// Records the result. `logs` are those that have been written to, which must reach the disk first.
    pub fn finish(&self, code: i64, ending: Ending, logs: &[Log]) -> io::Result<()> {
        let mut earlier = Vec::new();
        for &log in logs {
            earlier.push(log.name());
            earlier.extend(self.gap(log)?.map(|_| report_of(log)));
        }
        // The command may have removed its log, and its result still counts.
        found(self.folder.sync(&earlier))?;
        let code = match code {
            0 if ending != Ending::Exited => ENDED_CODE,
            code => code,
        };
        let result = format!("{code} {}\n", ending.word());
        self.folder.overwrite("end", result.as_bytes())?;
        (self.folder).overwrite(".exit", code.to_string().as_bytes())?;
        // `end` stands in for `exit` if a crash undoes the rename.
        self.folder.sync(&["end", ".exit"])?;
        self.folder.rename(".exit", "exit")
    }
}

/// The file that says whether a log is whole.
fn report_of(log: Log) -> &'static str {
    match log {
        Log::Out => "relay",
        Log::Err => "err-relay",
    }
}
