//! What the scripts answer. The guest is untrusted: any other text parses to `None`.

use std::collections::HashMap;
use std::time::Duration;

use super::{folder, session};

/// The public `reason` of a lost run. Callers compare these.
pub mod lost {
    pub const UNREADABLE: &str = "its recorded exit code is unreadable";
    pub const MISSING: &str = "its run-state directory is gone";
    pub const RESTARTED: &str = "the sandbox restarted while it was running";
    pub const PID_REUSED: &str =
        "its process is gone and the guest has since reused its pid for something else";
    pub const PROCESS_GONE: &str = "its process is gone and it never recorded an exit code";
}

pub const NOT_PERMITTED: &str = "its record belongs to another guest user";

/// What a script says of a log that lacks some of the run's output.
pub const PARTIAL: &str = "partial";

/// The largest integer that JavaScript holds exactly.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission<'a> {
    Admitted(&'a str),
    Claimed(&'a str),
    Conflict,
    /// The state folder cannot hold the record.
    Unusable,
}

pub fn admission(answer: &str) -> Option<Admission<'_>> {
    match answer.trim() {
        "CONFLICT" => Some(Admission::Conflict),
        "UNUSABLE" => Some(Admission::Unusable),
        line => match line.split_once(' ')? {
            ("ADMITTED", pid) => Some(Admission::Admitted(pid.trim())),
            ("CLAIMED", pid) => Some(Admission::Claimed(pid.trim())),
            _ => None,
        },
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Running,
    Exited(i64),
    /// With one of the reasons in [`lost`].
    Lost(&'static str),
    /// The guest could not tell, for this reason.
    Unknown(&'static str),
}

pub fn status(answer: &str) -> Option<Status> {
    let line = answer.trim();
    if let Some(code) = line.strip_prefix("EXIT ") {
        return Some(leading_integer(code).map_or(Status::Lost(lost::UNREADABLE), Status::Exited));
    }
    if let Some(why) = line.strip_prefix("LOST") {
        return Some(Status::Lost(match why.trim() {
            "sandbox-restarted" => lost::RESTARTED,
            "pid-reused" => lost::PID_REUSED,
            _ => lost::PROCESS_GONE,
        }));
    }
    Some(match line {
        "RUNNING" => Status::Running,
        "MISSING" => Status::Lost(lost::MISSING),
        "UNKNOWN starttime-unreadable" => {
            Status::Unknown("the start time of its process could not be read")
        }
        "UNKNOWN not-permitted" => Status::Unknown(NOT_PERMITTED),
        "UNKNOWN not-admitted" => Status::Unknown("its admission has not finished"),
        _ => return None,
    })
}

/// As JavaScript's `parseInt`, which is how the shared format reads an exit code.
fn leading_integer(text: &str) -> Option<i64> {
    let text = text.trim_start();
    let sign = usize::from(text.starts_with(['+', '-']));
    let digits = text
        .bytes()
        .skip(sign)
        .take_while(u8::is_ascii_digit)
        .count();
    let value: i64 = text[..sign + digits].parse().ok()?;
    (value.unsigned_abs() <= MAX_SAFE_INTEGER).then_some(value)
}

pub(super) fn whole_number(text: &str) -> Option<u64> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse()
        .ok()
        .filter(|number| is_digits && *number <= MAX_SAFE_INTEGER)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunState {
    /// Empty until the run has a process.
    pub command_id: String,
    /// Says nothing unless the run has exited.
    pub ending: Ending,
    pub status: Status,
}

/// `PID ENDING STATUS…`
fn run_state(text: &str) -> Option<RunState> {
    let (pid, rest) = text.split_once(' ')?;
    let (word, rest) = rest.split_once(' ')?;
    Some(RunState {
        command_id: whole_number(pid)
            .map(|_| pid.to_owned())
            .unwrap_or_default(),
        ending: Ending::ALL
            .into_iter()
            .find(|ending| ending.word() == word)?,
        status: status(rest)?,
    })
}

/// Tells a run from a later one under the same session id. The pid alone does not, since each boot
/// hands out the same ones. A part is empty where the record does not have it yet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFile {
    Bytes(u64),
    Irregular,
    /// Of a log that only some runs have.
    Absent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    pub log: LogFile,
    /// Whether some of the output could not be written to the log.
    pub is_log_partial: bool,
    /// What the log has gained, where the guest sent it along.
    pub growth: Option<Vec<u8>>,
    pub stamp: Stamp,
    pub state: RunState,
}

/// `SIZE PID ENDING STATUS…`, then a line each for the record's `start` and `boot`, then perhaps
/// `partial`, and perhaps `growth` with bytes in hex.
pub fn observation(answer: &str) -> Option<Observation> {
    let mut lines = answer.trim().lines().map(str::trim).peekable();
    let (size, rest) = lines.next()?.split_once(' ')?;
    let state = run_state(rest)?;
    let stamp = Stamp {
        pid: state.command_id.clone(),
        start: lines.next().unwrap_or_default().to_owned(),
        boot: lines.next().unwrap_or_default().to_owned(),
    };
    let is_log_partial = lines.next_if_eq(&PARTIAL).is_some();
    let growth = lines.next_if(|line| line.starts_with("growth"));
    if lines.next().is_some() {
        return None;
    }
    Some(Observation {
        is_log_partial,
        growth: growth.and_then(|line| hex_dump(line.strip_prefix("growth")?)),
        log: match size {
            "irregular" => LogFile::Irregular,
            "absent" => LogFile::Absent,
            size => LogFile::Bytes(whole_number(size)?),
        },
        stamp,
        state,
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedRun {
    /// `None` for a hashed id that was not recorded.
    pub session_id: Option<String>,
    /// Since 1970.
    pub started: Option<Duration>,
    pub ended: Option<Duration>,
    pub state: RunState,
}

fn moment(text: &str) -> Option<Duration> {
    let (seconds, nanoseconds) = folder::parse_time(text)?;
    Some(Duration::new(
        u32::try_from(seconds).ok()?.into(),
        nanoseconds,
    ))
}

/// `None` unless the listing is whole.
pub fn listing(answer: &str) -> Option<Vec<ListedRun>> {
    let mut lines = answer.trim().lines();
    lines.next_back().filter(|last| *last == "END")?;
    let times: HashMap<_, _> = (lines.clone())
        .filter_map(|line| line.strip_prefix("./")?.split_once(' '))
        .collect();
    let mut runs = Vec::new();
    for line in lines.filter(|line| !line.starts_with("./")) {
        let (name, rest) = line.split_once(' ')?;
        let (recorded_id, rest) = rest.split_once(' ')?;
        let state = run_state(rest)?;
        let session_id = session::id_of(name, recorded_id);
        let written = |file| moment(times.get(format!("{name}/{file}").as_str())?);
        let is_run = session_id.is_some() || session::is_hashed(name);
        if is_run && state.status != Status::Lost(lost::MISSING) {
            runs.push(ListedRun {
                session_id,
                started: written("pid"),
                ended: (written("exit").or_else(|| written("end")))
                    .filter(|_| matches!(state.status, Status::Exited(_))),
                state,
            });
        }
    }
    Some(runs)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteAnswer {
    Written,
    Duplicate,
    Conflict,
    /// The input has been ended, by this call or an earlier one.
    Closed,
    Ended,
    NotInteractive,
    /// What feeds the command has died.
    Broken,
    Unusable,
    NotRunning(Status),
}

pub fn write(answer: &str) -> Option<WriteAnswer> {
    Some(match answer.trim() {
        "WRITTEN" => WriteAnswer::Written,
        "DUPLICATE" => WriteAnswer::Duplicate,
        "CONFLICT" => WriteAnswer::Conflict,
        "CLOSED" => WriteAnswer::Closed,
        "ENDED" => WriteAnswer::Ended,
        "NOT_INTERACTIVE" => WriteAnswer::NotInteractive,
        "BROKEN" => WriteAnswer::Broken,
        "UNUSABLE" => WriteAnswer::Unusable,
        line => WriteAnswer::NotRunning(status(line)?),
    })
}

pub fn hex_dump(answer: &str) -> Option<Vec<u8>> {
    hex::decode(answer.split_ascii_whitespace().collect::<String>()).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn admissions_match_by_whole_word() {
        assert_eq!(
            admission(" ADMITTED  42 \n"),
            Some(Admission::Admitted("42"))
        );
        assert_eq!(admission("CLAIMED 7"), Some(Admission::Claimed("7")));
        assert_eq!(admission("CONFLICT\n"), Some(Admission::Conflict));
        assert_eq!(admission("UNUSABLE\n"), Some(Admission::Unusable));
        for odd in [
            "",
            "ADMITTED",
            "ADMITTED \n",
            "ADMITTED7",
            "CONFLICT 1",
            "x\nADMITTED 1",
        ] {
            assert_eq!(admission(odd), None, "{odd}");
        }
    }

    #[test]
    fn statuses_are_those_of_the_shared_format() {
        let cases = [
            ("EXIT 0\n", Status::Exited(0)),
            ("EXIT  7x", Status::Exited(7)),
            ("EXIT -1", Status::Exited(-1)),
            ("EXIT x7", Status::Lost(lost::UNREADABLE)),
            ("EXIT -", Status::Lost(lost::UNREADABLE)),
            ("EXIT 9007199254740992", Status::Lost(lost::UNREADABLE)),
            ("RUNNING", Status::Running),
            ("MISSING", Status::Lost(lost::MISSING)),
            ("LOST sandbox-restarted", Status::Lost(lost::RESTARTED)),
            ("LOST pid-reused", Status::Lost(lost::PID_REUSED)),
            ("LOST", Status::Lost(lost::PROCESS_GONE)),
        ];
        for (line, expected) in cases {
            assert_eq!(status(line), Some(expected), "{line}");
        }
        for why in ["starttime-unreadable", "not-permitted", "not-admitted"] {
            assert!(matches!(
                status(&format!("UNKNOWN {why}")),
                Some(Status::Unknown(_))
            ));
        }
        for odd in [
            "",
            "EXIT",
            "EXIT \n",
            "UNKNOWN other",
            "RUNNING 1",
            "running",
        ] {
            assert_eq!(status(odd), None, "{odd}");
        }
    }

    #[test]
    fn an_observation_has_a_size_a_pid_and_an_ending() {
        let state = RunState {
            command_id: "42".to_owned(),
            ending: Ending::TimedOut,
            status: Status::Exited(143),
        };
        assert_eq!(
            observation("9 42 timed-out EXIT 143\n\nb-1\ngrowth 00 ff"),
            Some(Observation {
                log: LogFile::Bytes(9),
                is_log_partial: false,
                growth: Some(vec![0, 255]),
                stamp: Stamp {
                    pid: "42".to_owned(),
                    start: String::new(),
                    boot: "b-1".to_owned(),
                },
                state
            })
        );
        assert_eq!(
            observation("irregular - exited RUNNING").map(|seen| seen.log),
            Some(LogFile::Irregular)
        );
        for odd in [
            "-1 42 exited RUNNING",
            "+1 42 exited RUNNING",
            "9 42 won EXIT 0",
            "9 42 exited",
            "9 42 exited EXIT 0\n1\nb\nmore",
        ] {
            assert_eq!(observation(odd), None, "{odd}");
        }
    }

    #[test]
    fn a_listing_is_whole_or_nothing() {
        let long = "é".repeat(30);
        let (hashed, recorded) = (session::directory_name(&long), session::encode(&long));
        let lines = format!(
            "a%2Fb - 1 exited RUNNING\n{hashed} {recorded} 2 killed EXIT 143\n{hashed} - 3 exited LOST\n\
             %zz - 4 exited RUNNING\nremoved - - exited MISSING\n"
        );
        let ids: Vec<_> = listing(&format!("{lines}END\n"))
            .unwrap()
            .into_iter()
            .map(|run| run.session_id)
            .collect();
        assert_eq!(ids, [Some("a/b".to_owned()), Some(long), None]);
        assert_eq!(listing(&lines), None);
        assert_eq!(listing("a - 1\nEND"), None);
    }

    #[test]
    fn a_run_has_the_times_of_its_files() {
        let lines = "a - 1 exited EXIT 0\nb - 2 exited EXIT 0\nc - 3 exited RUNNING\n\
            ./a/pid 7 00:00:07.250000000 +0000\n./a/exit 8 00:00:08\n\
            ./b/pid 99999999999999999 x\n./b/end 9 x\n./c/end 9 x\nEND";
        let millis = |time: Option<Duration>| time.map(|time| time.as_millis());
        let times: Vec<_> = (listing(lines).unwrap().iter())
            .map(|run| [run.started, run.ended].map(millis))
            .collect();
        assert_eq!(
            times,
            [[Some(7250), Some(8000)], [None, Some(9000)], [None, None]]
        );
    }

    #[test]
    fn dumps_are_strict() {
        assert_eq!(hex_dump(" 00 ff\n 0a\n"), Some(vec![0, 255, 10]));
        assert_eq!(hex_dump("00\n*\n"), None);
    }

    proptest! {
        #[test]
        fn no_answer_panics_or_invents_a_result(
            answer in "(EXIT |LOST|ADMITTED |END|exited |[-+% \n]|[0-9]{1,20}|.){0,12}",
        ) {
            let _ = (admission(&answer), observation(&answer), listing(&answer), hex_dump(&answer));
            if let Some(Status::Exited(code)) = status(&answer) {
                prop_assert!(answer.trim().starts_with("EXIT ") && answer.contains(&code.unsigned_abs().to_string()));
            }
        }
    }
}
