//! What the scripts answer. The guest is untrusted: any other text parses to `None`.

use std::collections::HashMap;

use guest_protocol::record::MAX_SAFE_INTEGER;
use guest_protocol::run::{
    Admission, Doubt, Ending, Gap, Listed, LogFile, Loss, Moment, Observation, Stamp, State, Status,
};

/// What a script says of a log that lacks some of the run's output.
pub const PARTIAL: &str = "partial";
/// What it says of the log of a run that has no record.
pub const MISSING: &[u8] = b"missing";

/// A script gives no error number with its refusal.
pub fn admission(answer: &str) -> Option<Admission> {
    match answer.trim() {
        "CONFLICT" => Some(Admission::Conflict),
        "UNUSABLE" => Some(Admission::Unusable(0)),
        line => match line.split_once(' ')? {
            ("ADMITTED", pid) => Some(Admission::Admitted(pid.trim().to_owned())),
            ("CLAIMED", pid) => Some(Admission::Adopted(pid.trim().to_owned())),
            _ => None,
        },
    }
}

pub fn status(answer: &str) -> Option<Status> {
    let line = answer.trim();
    if let Some(code) = line.strip_prefix("EXIT ") {
        return Some(Status::of_exit(code));
    }
    if let Some(why) = line.strip_prefix("LOST") {
        return Some(Status::Lost(match why.trim() {
            "sandbox-restarted" => Loss::Restarted,
            "pid-reused" => Loss::PidReused,
            _ => Loss::ProcessGone,
        }));
    }
    Some(match line {
        "RUNNING" => Status::Running,
        "MISSING" => Status::MISSING,
        "UNKNOWN starttime-unreadable" => Status::Unknown(Doubt::StartTime),
        "UNKNOWN not-permitted" => Status::Unknown(Doubt::NotPermitted),
        "UNKNOWN not-admitted" => Status::Unknown(Doubt::NotAdmitted),
        _ => return None,
    })
}

fn whole_number(text: &str) -> Option<u64> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse()
        .ok()
        .filter(|number| is_digits && *number <= MAX_SAFE_INTEGER)
}

/// `PID ENDING STATUS…`
fn state(text: &str) -> Option<State> {
    let (pid, rest) = text.split_once(' ')?;
    let (word, rest) = rest.split_once(' ')?;
    let pid = whole_number(pid).map(|_| pid.to_owned());
    Some(State {
        status: status(rest)?,
        ending: Ending::of(word)?,
        stamp: Stamp {
            pid: pid.unwrap_or_default(),
            ..Stamp::default()
        },
    })
}

/// `SIZE PID ENDING STATUS…`, then a line each for the record's `start` and `boot`, then perhaps
/// `partial`.
pub fn observation(answer: &str) -> Option<Observation> {
    let mut lines = answer.trim().lines().map(str::trim).peekable();
    let (size, rest) = lines.next()?.split_once(' ')?;
    let mut seen = Observation::from(state(rest)?);
    for part in [&mut seen.state.stamp.start, &mut seen.state.stamp.boot] {
        lines.next().unwrap_or_default().clone_into(part);
    }
    seen.gap = lines.next_if_eq(&PARTIAL).map(|_| Gap::Unwritten);
    seen.log = match size {
        "irregular" => LogFile::Irregular,
        "absent" => LogFile::Absent,
        size => LogFile::Bytes(whole_number(size)?),
    };
    lines.next().is_none().then_some(seen)
}

/// `SECONDS DATE TIME.NANOSECONDS ZONE`
fn moment(text: &str) -> Option<Moment> {
    let (seconds, date) = text.split_once(' ')?;
    let nanoseconds = date.split_once('.').and_then(|(_, rest)| rest.get(..9));
    Some((
        seconds.parse().ok()?,
        nanoseconds.map_or(Ok(0), str::parse).ok()?,
    ))
}

/// `None` unless the listing is whole.
pub fn listing(answer: &str) -> Option<Vec<Listed>> {
    let mut lines = answer.trim().lines();
    lines.next_back().filter(|last| *last == "END")?;
    let times: HashMap<_, _> = (lines.clone())
        .filter_map(|line| line.strip_prefix("./")?.split_once(' '))
        .collect();
    let listed = |line: &str| {
        let (name, rest) = line.split_once(' ')?;
        let (id, rest) = rest.split_once(' ')?;
        let written = |file| moment(times.get(format!("{name}/{file}").as_str())?);
        Some(Listed {
            name: name.to_owned(),
            id: id.to_owned(),
            state: state(rest)?,
            started: written("pid"),
            ended: written("exit").or_else(|| written("end")),
        })
    };
    lines
        .filter(|line| !line.starts_with("./"))
        .map(listed)
        .collect()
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
            Some(Admission::Admitted("42".into()))
        );
        assert_eq!(admission("CLAIMED 7"), Some(Admission::Adopted("7".into())));
        assert_eq!(admission("CONFLICT\n"), Some(Admission::Conflict));
        assert_eq!(admission("UNUSABLE\n"), Some(Admission::Unusable(0)));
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
            ("EXIT x7", Status::Lost(Loss::Unreadable)),
            ("EXIT -", Status::Lost(Loss::Unreadable)),
            ("EXIT 9007199254740992", Status::Lost(Loss::Unreadable)),
            ("EXIT 9007199254740991", Status::Exited((1 << 53) - 1)),
            ("RUNNING", Status::Running),
            ("MISSING", Status::Lost(Loss::Missing)),
            ("LOST sandbox-restarted", Status::Lost(Loss::Restarted)),
            ("LOST pid-reused", Status::Lost(Loss::PidReused)),
            ("LOST", Status::Lost(Loss::ProcessGone)),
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
        let seen = observation("9 42 timed-out EXIT 143\n\nb-1\npartial").unwrap();
        let State {
            status,
            ending,
            stamp,
        } = seen.state;
        assert_eq!(
            (seen.log, seen.gap),
            (LogFile::Bytes(9), Some(Gap::Unwritten))
        );
        assert_eq!((status, ending), (Status::Exited(143), Ending::TimedOut));
        assert_eq!([stamp.pid, stamp.start, stamp.boot], ["42", "", "b-1"]);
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
        let lines = "a%2Fb - 1 exited RUNNING\n.0f long 2 killed EXIT 143\n";
        let runs = listing(&format!("{lines}END\n")).unwrap();
        let names = Vec::from_iter(runs.iter().map(|run| [&run.name, &run.id]));
        assert_eq!(names, [["a%2Fb", "-"], [".0f", "long"]]);
        assert_eq!(listing(lines), None);
        assert_eq!(listing("a - 1\nEND"), None);
    }

    #[test]
    fn a_run_has_the_times_of_its_files() {
        let lines = "a - 1 exited EXIT 0\nb - 2 exited EXIT 0\nc - 3 exited RUNNING\n\
            ./a/pid 7 00:00:07.250000000 +0000\n./a/exit 8 00:00:08\n\
            ./b/pid 99999999999999999 x\n./b/end 9 x\n./c/end 9 x\nEND";
        let millis = |time: Option<Moment>| time.map(|time| time.0 * 1000 + time.1 / 1_000_000);
        let times: Vec<_> = (listing(lines).unwrap().iter())
            .map(|run| [run.started, run.ended].map(millis))
            .collect();
        assert_eq!(
            times,
            [
                [Some(7250), Some(8000)],
                [None, Some(9000)],
                [None, Some(9000)]
            ]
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
