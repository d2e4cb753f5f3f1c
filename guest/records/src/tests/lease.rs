use guest_protocol::lease::{Action, Answer, Holding, Request, Stage, Tie};
use guest_protocol::run::Ending;
use guest_protocol::{Failure, Reply};

use super::*;
use crate::lease::{RECORD, Site, admit, answer, names_holder};

const HOME: &str = "/var/lib/microsandbox-f";
const OLD_HOME: &str = "/var/tmp/microsandbox-f";
const BUSY: Answer = Answer::Busy {
    stage: Stage::Blank,
    is_held: true,
};

const SITE: Site = Site {
    fingerprint: "f",
    is_trusted: &|uid| uid == 0,
    state_dir: "/runs",
};

fn try_for(guest: &Guest, holder: &str, action: Action, ttl_s: u64) -> Reply<Answer> {
    let (holder, ttl_ms) = (holder.to_owned(), ttl_s * 1000);
    answer(
        guest,
        &SITE,
        &Request {
            holder,
            ttl_ms,
            action,
        },
    )
}

/// For ten seconds.
fn ask(guest: &Guest, holder: &str, action: Action) -> Answer {
    try_for(guest, holder, action, 10).unwrap()
}

fn held(token: u64, holder: &str) -> Answer {
    let holder = holder.to_owned();
    Answer::Held { token, holder }
}

fn tie(keep_s: u64) -> Option<Tie> {
    let (run, keep_ms) = (NAME.to_owned(), keep_s * 1000);
    Some(Tie { run, keep_ms })
}

fn left_ms(guest: &Guest) -> Option<Option<u64>> {
    match ask(guest, "nobody", Action::Show) {
        Answer::Seen(_, seen) => seen.map(|Holding { left_ms, .. }| left_ms),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_lease_has_one_holder_and_its_token_rises_with_each() {
    use Action::{Acquire, Release, Renew, Resume};
    let guest = Guest::default();
    for (holder, action, answer) in [
        ("a", Resume(0), Answer::Lost),
        ("a", Acquire, held(1, "a")),
        ("a", Acquire, held(1, "a")),
        ("b", Acquire, BUSY),
        ("b", Renew(None), Answer::Lost),
        ("b", Resume(2), Answer::Lost),
        ("b", Resume(1), held(1, "a")),
        ("a", Renew(None), held(1, "a")),
        ("a", Release(Some(Stage::Ready)), Answer::Released),
        ("a", Renew(None), Answer::Lost),
        ("a", Resume(1), Answer::Lost),
        ("b", Acquire, held(2, "b")),
        ("a", Release(None), Answer::Lost),
        ("c", Acquire, BUSY),
    ] {
        assert_eq!(
            ask(&guest, holder, action.clone()),
            answer,
            "{holder} {action:?}"
        );
    }
}

#[test]
fn a_lease_lasts_its_time_and_a_second_process_cannot_cut_that_short() {
    let guest = Guest::default();
    guest.wait(5);
    ask(&guest, "a", Action::Acquire);
    try_for(&guest, "b", Action::Resume(1), 1).unwrap();
    guest.wait(10);
    assert_eq!(
        (left_ms(&guest), ask(&guest, "b", Action::Acquire)),
        (Some(Some(10)), BUSY)
    );
    guest.wait(1);
    assert_eq!(
        (left_ms(&guest), ask(&guest, "a", Action::Renew(None))),
        (None, held(1, "a"))
    );
    assert_eq!(left_ms(&guest), Some(Some(10_010)));
    guest.wait(11);
    assert_eq!(ask(&guest, "b", Action::Acquire), held(2, "b"));
}

#[test]
fn after_a_restart_the_wall_clock_decides() {
    let mut guest = Guest::default();
    guest.wait(100);
    ask(&guest, "a", Action::Acquire);
    guest.lose_power(|_| false);
    guest.wait(11);
    assert_eq!(left_ms(&guest), Some(Some(1000)));
    guest.wait(1);
    assert_eq!(ask(&guest, "b", Action::Acquire), held(2, "b"));
}

#[test]
fn no_crash_hands_out_a_token_twice_or_frees_a_lease_that_was_granted() {
    let used = || {
        let guest = Guest::default();
        ask(&guest, "a", Action::Acquire);
        ask(&guest, "a", Action::Release(None));
        guest
    };
    let of_version_1 = || {
        let mut guest = Guest::default();
        guest.put(OLD_HOME, &[("lease", "1 - boot-0 0 0\n")]);
        guest.lose_power(|_| true);
        guest
    };
    let starts: [(&dyn Fn() -> Guest, u64); 3] =
        [(&Guest::default, 0), (&used, 1), (&of_version_1, 1)];
    for (prepare, last_token) in starts {
        let acquire = |guest: &Guest| try_for(guest, "b", Action::Acquire, 10).is_ok();
        each_crash(prepare, acquire, |guest, was_granted, crash| {
            if *was_granted {
                assert_eq!(ask(guest, "c", Action::Acquire), BUSY, "{crash:?}");
            }
            guest.wait(20);
            let Answer::Held { token, .. } = ask(guest, "c", Action::Acquire) else {
                panic!("{crash:?}");
            };
            assert!(token > last_token + u64::from(*was_granted), "{crash:?}");
        });
    }
}

#[test]
fn a_full_disk_does_not_hold_up_a_lease_that_has_been_taken_before() {
    let guest = Guest::default();
    ask(&guest, "a", Action::Acquire);
    guest.machine().is_full = true;
    assert_eq!(ask(&guest, "a", Action::Release(None)), Answer::Released);
    assert_eq!(ask(&guest, "b", Action::Acquire), held(2, "b"));
}

fn tied() -> Guest {
    let guest = Guest::default();
    guest.submit(&job("work"), PID).unwrap();
    ask(&guest, "a", Action::Acquire);
    ask(&guest, "a", Action::Renew(tie(10)));
    guest.wait(100);
    assert_eq!(
        (left_ms(&guest), ask(&guest, "b", Action::Acquire)),
        (Some(None), BUSY)
    );
    guest
}

#[test]
fn a_tied_lease_holds_while_its_run_lives_and_for_its_time_after() {
    fn finish(guest: &Guest) {
        guest.record().note_number("ended", guest.uptime()).unwrap();
        guest.record().finish(0, Ending::Exited, &[]).unwrap();
    }
    let ends: [fn(&Guest); 2] = [finish, |guest| guest.runs().remove(NAME).unwrap()];
    for end in ends {
        let guest = tied();
        end(&guest);
        guest.wait(4);
        assert_eq!(
            (left_ms(&guest), ask(&guest, "b", Action::Acquire)),
            (Some(Some(6000)), BUSY)
        );
        guest.wait(7);
        assert_eq!(ask(&guest, "b", Action::Acquire), held(2, "b"));
    }
}

#[test]
fn a_renewal_does_not_change_how_long_a_tied_lease_is_kept() {
    let guest = tied();
    ask(&guest, "a", Action::Renew(tie(900)));
    try_for(&guest, "b", Action::Resume(1), 1).unwrap();
    guest.record().note_number("ended", guest.uptime()).unwrap();
    guest.record().finish(0, Ending::Exited, &[]).unwrap();
    guest.wait(899);
    assert_eq!(ask(&guest, "b", Action::Acquire), BUSY);
    guest.wait(2);
    assert_eq!(ask(&guest, "b", Action::Acquire), held(2, "b"));
}

#[test]
fn only_the_holder_is_let_in_and_that_until_another_takes_the_lease() {
    let guest = Guest::default();
    let lets_in = |holder: &str| {
        let record = admit(&guest, &SITE, holder, |folder| folder.line(RECORD)).unwrap();
        record.is_some_and(|line| names_holder(&line, holder) && !names_holder(&line, "c"))
    };
    assert!(!lets_in("a") && !lets_in("-"));
    ask(&guest, "a", Action::Acquire);
    guest.wait(100);
    assert!(lets_in("a") && !lets_in("b"));
    ask(&guest, "b", Action::Acquire);
    assert!(lets_in("b") && !lets_in("a"));
    ask(&guest, "b", Action::Release(None));
    assert!(!lets_in("b"));
}

#[test]
fn a_pool_can_retire_a_sandbox_whose_record_is_damaged() {
    let guest = Guest::default();
    ask(&guest, "a", Action::claim(&[Stage::Blank], Stage::Used));
    guest.put(&format!("{HOME}-pool"), &[("lease", "nonsense\n")]);
    assert_eq!(ask(&guest, "a", Action::Renew(None)), Answer::Lost);
    assert_eq!(
        ask(&guest, "b", Action::Show),
        Answer::Seen(Stage::Dead, None)
    );
}

#[test]
fn an_end_whose_time_is_unknown_counts_from_the_first_attempt_to_take_the_lease() {
    let mut guest = tied();
    guest.record().note_number("ended", 0).unwrap();
    guest.lose_power(|_| true);
    for _ in 0..2 {
        guest.wait(50);
        assert_eq!(left_ms(&guest), Some(Some(10_000)));
    }
    assert_eq!(ask(&guest, "b", Action::Acquire), BUSY);
    guest.wait(11);
    assert_eq!(ask(&guest, "b", Action::Acquire), held(2, "b"));
}

#[test]
fn a_tie_outlasts_a_run_that_ends_early_and_does_not_pass_to_the_next_holder() {
    let guest = tied();
    guest.runs().remove(NAME).unwrap();
    ask(&guest, "a", Action::Renew(None));
    assert_eq!(ask(&guest, "b", Action::Acquire), BUSY);
    guest.submit(&job("again"), 8).unwrap();
    assert_eq!(left_ms(&guest), Some(None));

    guest.runs().remove(NAME).unwrap();
    guest.wait(20);
    ask(&guest, "b", Action::Acquire);
    guest.submit(&job("again"), 9).unwrap();
    assert_eq!(left_ms(&guest), Some(Some(10_010)));
}

#[test]
fn a_tie_follows_a_run_that_has_moved_from_the_old_home() {
    let guest = Guest::default();
    let run = guest_protocol::percent::encode(&format!("{OLD_HOME}/microsandbox-run/job"));
    guest.put(
        HOME,
        &[("lease", &format!("4 n-a boot-0 0 0 - 1000 {run}\n"))],
    );
    guest.wait(100);
    assert_eq!(left_ms(&guest), None);
    guest.start_process(PID);
    guest.put(&format!("{HOME}/microsandbox-run/job"), &[("pid", "7")]);
    assert_eq!(left_ms(&guest), Some(None));
}

#[test]
fn a_pool_moves_its_sandbox_through_the_stages_and_nobody_else_gets_it() {
    use Stage::{Blank, Dead, New, Ready, Used};
    let busy = |stage, is_held| Answer::Busy { stage, is_held };
    let first = Action::Claim {
        from: vec![Blank],
        to: New,
        least_token: 50,
    };
    let mut guest = Guest::default();
    for (holder, action, answer) in [
        ("a", Action::claim(&[], Blank), busy(Blank, false)),
        ("z", Action::Acquire, held(1, "z")),
        ("a", first.clone(), BUSY),
        ("z", Action::Release(None), Answer::Released),
        ("a", first, held(50, "a")),
        ("b", Action::claim(&[Ready], Used), busy(New, true)),
        ("a", Action::Release(Some(Ready)), Answer::Released),
        ("z", Action::Acquire, busy(Ready, false)),
        ("b", Action::claim(&[Ready], Used), held(51, "b")),
        ("c", Action::Resume(51), held(51, "b")),
        ("b", Action::Release(None), Answer::Released),
        ("c", Action::claim(&[Ready], Used), busy(Used, false)),
        ("c", Action::claim(&[Used], New), held(52, "c")),
    ] {
        assert_eq!(
            ask(&guest, holder, action.clone()),
            answer,
            "{holder} {action:?}"
        );
    }
    guest.lose_power(|_| true);
    assert_eq!(
        ask(&guest, "d", Action::claim(&[Ready], Used)),
        busy(Dead, false)
    );
}

#[test]
fn version_1_is_taken_in_once() {
    let (lasting, over) = ("boot-0 99999 0", "boot-0 0 0");
    let v2 = |token, holder, time| format!("{token} {holder} {time} - 100 -");
    // What each version's record holds, and who then holds which token.
    for (newer, older, expected) in [
        (String::new(), format!("3 old {lasting}"), held(3, "old")),
        (String::new(), format!("3 n-a {lasting}"), held(3, "n-a")),
        (String::new(), format!("3 - {over}"), held(4, "me")),
        (v2(3, "-", over), format!("4 old {lasting}"), held(4, "old")),
        (
            v2(3, "n-a", lasting),
            format!("4 old {lasting}"),
            held(4, "old"),
        ),
        (
            v2(3, "n-a", over),
            format!("1 old {lasting}"),
            held(3, "old"),
        ),
        (
            v2(3, "n-a", lasting),
            format!("3 old {lasting}"),
            held(3, "n-a"),
        ),
        (
            v2(3, "n-a", lasting),
            format!("1 old {over}"),
            held(3, "n-a"),
        ),
        (v2(3, "-", over), format!("3 n-a {lasting}"), held(4, "me")),
        (v2(3, "n-a", lasting), "damaged".to_owned(), held(3, "n-a")),
        (
            v2(1, "n-pool", lasting),
            format!("1 n-pool {lasting}"),
            held(2, "me"),
        ),
    ] {
        // A full disk made the line a file's name.
        for files in [
            [("lease", &*older), ("leases", "")],
            [("lease", ""), (&format!("lease {older}"), "")],
        ] {
            let guest = Guest::default();
            guest.wait(1);
            guest.put(HOME, &[("lease", &newer)]);
            guest.put(OLD_HOME, &files);
            ask(&guest, "me", Action::Acquire);
            let Answer::Held { token, .. } = expected else {
                unreachable!()
            };
            assert_eq!(
                ask(&guest, "other", Action::Resume(token)),
                expected,
                "{newer} and {older}"
            );
            assert!(
                guest
                    .open(OLD_HOME)
                    .unwrap()
                    .names()
                    .unwrap()
                    .iter()
                    .all(|name| name == "leases")
            );
        }
    }
}

#[test]
fn a_record_that_a_stranger_made_counts_for_nothing_and_a_damaged_one_is_an_error() {
    let guest = Guest::default();
    let stranger = Owner { uid: 5, gid: 5 };
    let planted = guest
        .make("/var/tmp")
        .unwrap()
        .make("microsandbox-f", stranger)
        .unwrap();
    planted.replace("lease", b"9 x boot-0 99999 0").unwrap();
    assert_eq!(ask(&guest, "a", Action::Acquire), held(1, "a"));

    for (home, line) in [
        (OLD_HOME, "damaged"),
        (HOME, "1 a b 0 0 new 0"),
        (HOME, "1 a b 0 0 old 0 -"),
        (HOME, "1 a b 0 0 - 0 /run"),
        (HOME, "9007199254740991 a b 0 0 - 0 -"),
    ] {
        let guest = Guest::default();
        guest.put(home, &[("lease", line)]);
        assert_eq!(
            try_for(&guest, "a", Action::Acquire, 1),
            Err(Failure::DamagedLease),
            "{line}"
        );
    }
}

#[test]
fn a_refusal_writes_nothing_and_a_look_does_not_revive_a_tie_that_is_over() {
    let untied = Guest::default();
    ask(&untied, "a", Action::Acquire);
    let over = tied();
    over.runs().remove(NAME).unwrap();
    over.wait(11);
    for guest in [&untied, &tied(), &over] {
        guest.machine().steps.clear();
        ask(guest, "b", Action::claim(&[], Stage::Blank));
        assert!(!(guest.machine().steps.iter()).any(|step| step == "write lease"));
    }
    assert_eq!(left_ms(&over), None);
}

#[test]
fn a_run_that_is_removed_during_a_look_counts_from_the_last_change_of_its_folder() {
    let guest = tied();
    guest.record().note_number("ended", 0).unwrap();
    guest.remove_meanwhile();
    assert_eq!(left_ms(&guest), Some(Some(10_000)));
}

#[test]
fn a_tie_to_a_run_with_the_longest_path_is_kept() {
    let (guest, state_dir) = (Guest::default(), "/ü".repeat(1300));
    guest.start_process(PID);
    guest.put(&format!("{state_dir}/job"), &[("pid", "7")]);
    let run = guest_protocol::percent::encode(&format!("{state_dir}/job"));
    guest.put(HOME, &[("lease", &format!("4 n-a boot-0 0 0 - 0 {run}\n"))]);
    guest.wait(1);
    assert_eq!(left_ms(&guest), Some(None));
}

#[test]
fn a_pool_whose_first_claim_was_cut_short_has_not_taken_the_sandbox() {
    let guest = Guest::default();
    guest.put(&format!("{HOME}-pool"), &[("lease", "")]);
    assert_eq!(ask(&guest, "a", Action::Acquire), held(1, "a"));
}

#[test]
fn a_change_of_holder_waits_for_the_calls_of_the_last_and_no_tenant_gets_past_a_stuck_one() {
    use Stage::{Blank, Dead, Used};
    let guest = Guest::default();
    guest.machine().has_stuck_call = true;
    for (action, waits, succeeds) in [
        (Action::Acquire, true, false),
        (Action::Renew(None), false, true),
        (Action::Release(None), true, true),
        (Action::claim(&[Blank], Used), true, false),
        (Action::Release(None), true, true),
        (Action::claim(&[Used], Dead), false, true),
    ] {
        let answer = try_for(&guest, "a", action.clone(), 10);
        let has_waited = std::mem::take(&mut guest.machine().evictions) > 0;
        assert_eq!(
            (has_waited, answer.is_ok()),
            (waits, succeeds),
            "{action:?}"
        );
    }
}
