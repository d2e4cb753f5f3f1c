use guest_protocol::run::{
    Admission, Ending, Gap, Log, LogFile, Loss, MAX_LISTING_BYTES, MAX_READ_BYTES, Part, Stamp,
    Status,
};

use super::*;
use crate::admission::{NO_PROCESS, adopt};
use crate::names::{fingerprint_in, home, is_record, old_home, pool_home};
use crate::{Stop, list, read, remove};

const GONE: Status = Status::Lost(Loss::ProcessGone);

fn adopting(guest: &Guest, command: &str) -> Option<Admission> {
    adopt(guest, &guest.runs(), NAME, &job(command)).unwrap()
}

fn adopted(pid: u32) -> Option<Admission> {
    Some(Admission::Adopted(pid.to_string()))
}

fn running() -> Guest {
    let guest = Guest::default();
    guest.submit(&job("pay"), PID).unwrap();
    guest
}

fn finish(guest: &Guest) -> bool {
    let record = guest.record();
    (record.folder.replace("out", b"paid"))
        .and_then(|()| record.note_gap(Log::Out, Some(Gap::Unwritten), PID))
        .and_then(|()| record.finish(3, Ending::Exited, &[Log::Out]))
        .is_ok()
}

fn finished() -> Guest {
    let guest = running();
    assert!(finish(&guest));
    guest.kill(PID);
    guest
}

#[test]
fn a_command_that_has_started_is_never_admitted_again() {
    let job = Job {
        id: Some("long".to_owned()),
        ..job("pay")
    };
    let submit = |guest: &Guest| guest.submit(&job, PID).is_some();
    let empty = || {
        let guest = Guest::default();
        guest.runs();
        guest
    };
    each_crash(empty, submit, |guest, has_started, crash| {
        guest.kill(PID);
        let again = adopting(guest, "pay");
        if *has_started {
            let lost = [GONE, Status::Lost(Loss::Restarted)][usize::from(crash.lost_power)];
            assert_eq!(
                (again, guest.state().status),
                (adopted(PID), lost),
                "{crash:?}"
            );
            assert_eq!(list(guest, &guest.runs(), None).unwrap()[0].id, "long");
        } else if again.is_some() {
            assert!(matches!(again, Some(Admission::Adopted(_))), "{crash:?}");
            assert!(matches!(guest.state().status, Status::Lost(_)), "{crash:?}");
        } else {
            // The dead supervisor's draft is in nobody's way, though its pid is given out again.
            assert!(submit(guest), "{crash:?}");
        }
    });
}

#[test]
fn a_result_is_there_with_its_whole_log_or_not_at_all() {
    each_crash(running, finish, |guest, was_recorded, crash| {
        guest.kill(PID);
        let all = Part::Last { bytes: 100 };
        let seen = read(guest, &guest.runs(), NAME, Log::Out, all).unwrap();
        if *was_recorded || !matches!(seen.state.status, Status::Lost(_)) {
            assert_eq!(seen.state.status, Status::Exited(3), "{crash:?}");
            assert_eq!(
                (&seen.data[..], seen.gap),
                (&b"paid"[..], Some(Gap::Unwritten)),
                "{crash:?}"
            );
        }
    });
}

#[test]
fn a_removal_leaves_all_of_the_record_or_none() {
    let removal = |guest: &Guest| remove(guest, &guest.runs(), NAME).is_ok();
    each_crash(finished, removal, |guest, was_removed, crash| {
        let status = guest.state().status;
        assert!(
            status == Status::MISSING || (status == Status::Exited(3) && !was_removed),
            "{crash:?}"
        );
    });
}

#[test]
fn a_removal_spares_a_live_run_and_the_drafts_of_live_supervisors() {
    let guest = running();
    assert_eq!(
        remove(&guest, &guest.runs(), NAME).unwrap().status,
        Status::Running
    );
    finish(&guest);
    guest.start_process(8);
    for draft in ["job.7", "job.8", "job.9", "jobs.9", "job.x"] {
        guest.put(&format!("/runs/{draft}"), &[]);
    }
    assert_eq!(
        remove(&guest, &guest.runs(), NAME).unwrap().status,
        Status::Exited(3)
    );
    assert_eq!(guest.runs().names().unwrap(), ["job.8", "job.x", "jobs.9"]);
    assert_eq!(
        remove(&guest, &guest.runs(), NAME).unwrap(),
        State::missing()
    );
}

#[test]
fn a_name_that_is_taken_is_adopted_for_the_same_command_alone() {
    let guest = running();
    assert!(guest.submit(&job("pay"), 8).is_none());
    assert_eq!(guest.runs().names().unwrap(), [NAME]);
    assert_eq!(adopting(&guest, "pay"), adopted(PID));
    for other in ["pa", "pay\n", ""] {
        assert_eq!(adopting(&guest, other), Some(Admission::Conflict));
    }
    guest.put("/runs/job", &[("cmd", "")]);
    assert_eq!(adopting(&guest, "pay"), Some(Admission::Conflict));
}

#[test]
fn a_full_disk_takes_no_claim_and_still_takes_a_result() {
    let guest = Guest::default();
    guest.machine().is_full = true;
    guest.start_process(PID);
    assert!(
        claim(
            &guest,
            &guest.runs(),
            NAME,
            &job("pay"),
            (PID, Owner::default())
        )
        .is_err()
    );
    assert!(guest.runs().names().unwrap().is_empty());

    guest.machine().is_full = false;
    let job = Job {
        separates_stderr: true,
        ..job("pay")
    };
    let record = guest.submit(&job, PID).unwrap();
    guest.machine().is_full = true;
    let (reason, killer) = (Ending::LogLimit, 9);
    record.note_number("group", 8).unwrap();
    record
        .note_gap(Log::Err, Some(Gap::PastLimit), PID)
        .unwrap();
    record.note_stop(Stop { reason, killer }).unwrap();
    record.finish(0, reason, &[]).unwrap();
    assert_eq!(record.stop().unwrap(), Some(Stop { reason, killer }));
    assert_eq!(
        (
            record.number("group").unwrap(),
            record.gap(Log::Err).unwrap()
        ),
        (Some(8), Some(Gap::PastLimit))
    );
    assert_eq!(
        (guest.state().status, guest.state().ending),
        (Status::Exited(143), reason)
    );
}

#[test]
fn a_claim_that_nobody_fills_in_is_recorded_as_lost_after_three_seconds() {
    for (recorded, verdict) in [
        ("", adopted(NO_PROCESS)),
        ("pay", adopted(NO_PROCESS)),
        ("other", Some(Admission::Conflict)),
    ] {
        let guest = Guest::default();
        guest.put("/runs/job", &[("cmd", recorded)]);
        assert_eq!(adopting(&guest, "pay"), verdict);
        assert_eq!(guest.uptime(), 300);
        assert_eq!(adopting(&guest, "pay"), verdict);
        assert_eq!(guest.state().status == GONE, recorded != "other");
    }
}

#[test]
fn each_state_of_a_record_is_read() {
    use Ending::{Exited, Killed, TimedOut};
    let lost = Status::Lost;
    type Files = &'static [(&'static str, &'static str)];
    let cases: [(Files, Status, Ending); 15] = [
        (
            &[("pid", "7"), ("start", "0"), ("boot", "boot-0\n")],
            Status::Running,
            Exited,
        ),
        (&[("pid", "7")], Status::Running, Exited),
        (&[("pid", "7"), ("exit", "")], Status::Running, Exited),
        (
            &[("pid", "7"), ("start", "5")],
            lost(Loss::PidReused),
            Exited,
        ),
        (
            &[("pid", "7"), ("boot", "earlier")],
            lost(Loss::Restarted),
            Exited,
        ),
        (&[("boot", "earlier")], lost(Loss::Restarted), Exited),
        (&[("pid", "8")], GONE, Exited),
        (&[("pid", "seven")], GONE, Exited),
        (
            &[("pid", "8"), ("exit", "")],
            lost(Loss::Unreadable),
            Exited,
        ),
        (
            &[("pid", "7"), ("exit", "banana")],
            lost(Loss::Unreadable),
            Exited,
        ),
        (
            &[("pid", "8"), ("end", "4 timed-out\n")],
            Status::Exited(4),
            TimedOut,
        ),
        (
            &[("exit", "0"), ("end", "0 exited\n"), ("stop", "killed 0\n")],
            Status::Exited(0),
            Exited,
        ),
        (
            &[("exit", "0"), ("stop", "killed 0\n")],
            Status::Exited(143),
            Killed,
        ),
        (
            &[("exit", "2"), ("stop", "killed\n")],
            Status::Exited(2),
            Killed,
        ),
        (
            &[("exit", " 0x"), ("stop", "\n")],
            Status::Exited(0),
            Exited,
        ),
    ];
    for (files, status, ending) in cases {
        let guest = Guest::default();
        guest.start_process(PID);
        guest.put("/runs/job", files);
        assert_eq!(
            (guest.state().status, guest.state().ending),
            (status, ending),
            "{files:?}"
        );
    }
    let guest = Guest::default();
    guest.put("/runs/job", &[("pid", "seven"), ("boot", &"b".repeat(99))]);
    assert_eq!(
        (&*guest.state().stamp.pid, guest.state().stamp.boot.len()),
        ("0", 64)
    );
}

#[test]
fn a_claim_with_no_pid_lives_while_a_script_drafts_it_or_for_a_minute() {
    let guest = Guest::default();
    guest.put("/runs/job", &[]);
    guest.put("/runs/job.6/job", &[]);
    guest.wait(60);
    assert_eq!(guest.state().status, Status::Running);
    guest.wait(1);
    assert_eq!(guest.state().status, GONE);

    guest.start_process(PID);
    guest.put("/runs/job.7/job", &[("pid", "7")]);
    assert_eq!(guest.state().status, Status::Running);
    guest.put("/runs/job", &[("cmd", "pay")]);
    guest.kill(PID);
    assert_eq!(guest.state().status, GONE);
}

#[test]
fn a_record_that_has_been_replaced_is_missing_to_whoever_had_it_open() {
    let guest = finished();
    let earlier = guest.record();
    remove(&guest, &guest.runs(), NAME).unwrap();
    guest.submit(&job("pay"), 8).unwrap();
    assert_eq!(
        earlier.state(&guest.runs(), NAME).unwrap(),
        State::missing()
    );
}

#[test]
fn a_read_gives_the_part_that_is_there_and_no_more_than_one_answer_holds() {
    let guest = running();
    let part = |log, part| read(&guest, &guest.runs(), NAME, log, part).unwrap();
    let range = |start, bytes| part(Log::Out, Part::Range { start, bytes }).data;
    guest.put("/runs/job", &[("out", "abcde")]);
    assert_eq!([range(1, 2), range(3, 9), range(9, 1)], ["bc", "de", ""]);
    assert_eq!(part(Log::Out, Part::Last { bytes: 2 }).data, "de");
    let measured = observe(&guest, &guest.runs(), NAME, Some(Log::Out)).unwrap();
    assert_eq!(
        (measured.log, measured.data.len(), measured.gap),
        (LogFile::Bytes(5), 0, None)
    );
    guest.put("/runs/job", &[("out", &"x".repeat(300_000))]);
    assert_eq!(range(0, 300_000).len() as u64, MAX_READ_BYTES);

    assert_eq!(part(Log::Err, Part::Last { bytes: 1 }).log, LogFile::Absent);
    guest.put("/runs/job/err", &[]);
    assert_eq!(
        part(Log::Err, Part::Last { bytes: 1 }).log,
        LogFile::Irregular
    );
}

#[test]
fn a_listing_has_each_record_with_its_times_and_nothing_else() {
    let guest = running();
    guest.wait(5);
    finish(&guest);
    let hashed = format!(".{}", "a".repeat(64));
    for name in [&hashed, "a%2F_-", "job.8", "a b", ".owner-1"] {
        guest.put(&format!("/runs/{name}"), &[("cmd", "")]);
    }
    guest.put("/runs/notes", &[]);
    let runs = list(&guest, &guest.runs(), None).unwrap();
    assert!(
        runs.iter()
            .map(|run| &run.name)
            .eq([&hashed, "a%2F_-", NAME])
    );
    assert_eq!(runs[2].ended.unwrap().0 - runs[2].started.unwrap().0, 5);
    assert_eq!(list(&guest, &guest.runs(), Some(NAME)).unwrap(), runs[2..]);

    let id = "x".repeat(100_000);
    let add = |count| {
        (0..count).for_each(|n| guest.put(&format!("/runs/{n}"), &[("cmd", ""), ("id", &id)]))
    };
    add(167);
    assert_eq!(list(&guest, &guest.runs(), None).unwrap()[1].id, id);
    add(168);
    assert!(list(&guest, &guest.runs(), None).is_err());
}

#[test]
fn a_run_is_the_same_unless_a_known_part_of_its_stamp_differs() {
    let stamp = |[pid, start, boot]: [&str; 3]| Stamp {
        pid: pid.to_owned(),
        start: start.to_owned(),
        boot: boot.to_owned(),
    };
    let seen = running().state().stamp;
    assert!(
        stamp(["7", "0", "boot-0"]).is_same_run(&seen) && stamp(["", "", ""]).is_same_run(&seen)
    );
    for other in [
        ["8", "0", "boot-0"],
        ["7", "1", "boot-0"],
        ["7", "0", "boot-1"],
    ] {
        assert!(!stamp(other).is_same_run(&seen));
    }
}

#[test]
fn only_a_home_has_a_fingerprint_in_its_name() {
    let own = "0a".repeat(16);
    for path in [home(&own), old_home(&own), pool_home(&own)] {
        assert_eq!(
            fingerprint_in(path.rsplit('/').next().unwrap()),
            Some(&*own)
        );
    }
    for name in [
        "microsandbox-run",
        &own,
        &format!("microsandbox-{own}0"),
        &format!("microsandbox-{}", "G".repeat(32)),
    ] {
        assert_eq!(fingerprint_in(name), None);
    }
    assert!(!is_record(".abc"));
}

#[test]
fn a_claim_that_loses_is_no_failure_and_leaves_no_draft() {
    let guest = running();
    guest.start_process(8);
    let runs = guest.runs();
    let claimed = claim(&guest, &runs, NAME, &job("pay"), (8, Owner::default()));
    assert!(claimed.unwrap().is_none());
    assert_eq!(runs.names().unwrap(), [NAME]);
}

#[test]
fn an_exit_code_of_0_is_kept_unless_the_run_was_ended() {
    for (ending, code) in [(Ending::Exited, 0), (Ending::Killed, 143)] {
        let guest = running();
        guest.record().finish(0, ending, &[]).unwrap();
        assert_eq!(guest.state().status, Status::Exited(code));
    }
}

#[test]
fn a_file_that_cannot_be_read_does_not_pass_for_an_absent_one() {
    let refused: std::io::Result<()> = Err(std::io::ErrorKind::PermissionDenied.into());
    assert!(crate::found(refused).is_err());
}

#[test]
fn an_abandoned_claim_stays_lost_whichever_processes_start() {
    let guest = Guest::default();
    guest.put("/runs/job", &[("boot", "boot-0\n")]);
    let Some(Admission::Adopted(pid)) = adopting(&guest, "pay") else {
        panic!("it was not adopted");
    };
    // Linux's PID_MAX_LIMIT.
    assert!(pid.parse::<u32>().unwrap() >= 4_194_304);
}

#[test]
fn a_claim_that_cannot_make_its_draft_gives_that_error() {
    let guest = Guest::default();
    let runs = guest.runs();
    guest.machine().steps_left = Some(0);
    let claimed = claim(&guest, &runs, NAME, &job("pay"), (PID, Owner::default()));
    assert_eq!(claimed.err().unwrap().to_string(), "the process has died");
}

#[test]
fn a_look_at_the_size_of_a_log_does_not_read_it() {
    let guest = running();
    guest.machine().meanwhile = Some(("out", Box::new(|| panic!("it was read"))));
    let seen = observe(&guest, &guest.runs(), NAME, Some(Log::Out)).unwrap();
    assert_eq!(seen.log, LogFile::Bytes(0));
}

#[test]
fn a_listing_may_reach_its_limit_and_not_pass_it() {
    const RUN_BYTES: usize = 64 * 1024;
    let (guest, count) = (Guest::default(), MAX_LISTING_BYTES / RUN_BYTES);
    let put = |index: usize, id_bytes: usize| {
        let id = "i".repeat(id_bytes);
        guest.put(&format!("/runs/{index:04}"), &[("cmd", ""), ("id", &id)]);
    };
    // Each counts as its id, its name of four bytes, and 96 more.
    (0..count).for_each(|index| put(index, RUN_BYTES - 100));
    assert_eq!(list(&guest, &guest.runs(), None).unwrap().len(), count);
    put(0, RUN_BYTES - 99);
    assert!(list(&guest, &guest.runs(), None).is_err());
}
