//! Each script's arguments, and the edges of the parsers.

mod files;

use std::time::Duration;

use super::calls::{self, AdmitOptions, Argv, CommandSource, Log, Receipt};
use super::verdict::{self, Stamp, Status};
use super::{lease, session, tail};

/// `$0` and the arguments, with each script left out.
fn words(argv: Argv) -> String {
    assert_eq!(argv[0], "-c");
    let names_a_file = |word: &String| word.contains("\n. ./") || word.contains("$(cat ./");
    assert!(!argv.iter().any(names_a_file));
    let words = argv[1..].iter().filter(|word| !word.contains('\n'));
    words.map(String::as_str).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_script_gets_its_arguments_in_order() {
    let time = Duration::from_millis(1501);
    let receipt = Receipt {
        key: "a1".to_owned(),
        digest: "b2".to_owned(),
        call: "c3".to_owned(),
        bytes: 4,
    };
    let home = "/var/tmp/microsandbox-f1";
    for (argv, expected) in [
        (calls::status("/s/a"), "msb-status /s/a /proc"),
        (calls::log("/s/a/out", 9), "msb-log /s/a/out 9"),
        (calls::command("/r"), "msb-command /r"),
        (calls::find_open_file("/a"), "msb-chunk /a"),
        (
            calls::chunk("/a", "/d", true, 8, 2),
            "msb-chunk /a /d write 8 2",
        ),
        (lease::tied_run("/r"), "msb-lease-run /r /proc"),
        (
            lease::clean("f1", "/s", true),
            "msb-pool-clean /var/lib/microsandbox-f1-pool /proc /s mark",
        ),
        (calls::stage(&["/a".into()]), "msb-stage /a"),
        (calls::unstage(&["/a".into()]), "msb-unstage /a"),
        (calls::read("/r/out", 7, 3), "msb-read /r/out 8 3"),
        (
            calls::watch("/r", time, Duration::from_millis(50), Some((Log::Err, 9))),
            "msb-watch /r /proc 151 0.05 9 err",
        ),
        (calls::events("/s"), "msb-events /s /proc"),
        (calls::share("/s", "f1"), "msb-share /s "),
        (
            calls::share(&format!("{home}/s"), "f1"),
            &format!("msb-share {home}/s {home}"),
        ),
        (calls::write("/r", time, None), "msb-write /r /proc 151"),
        (
            calls::write("/r", time, Some(&receipt)),
            "msb-write /r /proc 151 a1 b2 c3 4",
        ),
        (calls::list("/s", Some("a/b")), "msb-list /s /proc a%2Fb"),
        (
            calls::kill("/r", "sh", time),
            "msb-detach sh -c msb-kill /r /proc killed 151",
        ),
        (calls::remove("/r"), "msb-remove /r /proc"),
        (calls::link("/s", "f1"), &format!("msb-link /s {home}")),
        (calls::adopt("/s", "f1"), "msb-adopt /s f1"),
    ] {
        assert_eq!(words(argv), expected);
    }
    assert_eq!(calls::linked_state_dir("/a/b", "f1"), format!("{home}/b"));
    assert_eq!(Log::Out.path("/r"), "/r/out");
    let known = Stamp {
        pid: "7".to_owned(),
        start: "8 9".to_owned(),
        ..Stamp::default()
    };
    assert_eq!(
        calls::event_request("a b", &known, Some((Log::Out, 3))),
        "a%20b 7 - out 3"
    );
}

#[test]
fn an_admission_has_the_arguments_of_the_shared_format_and_further_ones_keep_their_places() {
    let admit = |id: &str| {
        calls::admit(
            CommandSource::Inline("x"),
            "/s",
            id,
            "sh",
            AdmitOptions::default(),
        )
    };
    assert_eq!(words(admit("a/b")), "msb-admit x /s/a%2Fb /s sh /proc");
    assert_eq!(admit(&"/".repeat(41))[8..], ["%2F".repeat(41)]);

    let options = AdmitOptions {
        kill_after: Some(Duration::from_millis(11)),
        max_log_bytes: Some(9),
        adopt_only: true,
        tag: Some(7),
        interactive: false,
        separate_stderr: true,
    };
    let staged = calls::admit(CommandSource::File("/f"), "/it's", "a", "sh", options);
    let killer = &calls::kill("", "", Duration::ZERO)[5];
    assert_eq!(staged[3], r". '/it'\''s/a/cmd'");
    assert_eq!(staged[8..], ["", "/f", "2", killer, "9", "1", "7", "", "1"]);

    let only_a_deadline = AdmitOptions {
        kill_after: options.kill_after,
        ..AdmitOptions::default()
    };
    let limited = calls::admit(CommandSource::Inline("x"), "/s", "a", "sh", only_a_deadline);
    assert_eq!(limited[8..], ["", "", "2", killer]);
}

#[test]
fn only_some_calls_are_the_originals() {
    assert!(
        calls::is_original(&calls::status("/r")) && !calls::is_original(&calls::list("/s", None))
    );
}

#[test]
fn a_hashed_name_is_a_dot_and_64_lower_case_digits() {
    for (digits, is_hashed) in [
        ("a".repeat(64), true),
        ("a".repeat(63), false),
        ("A".repeat(64), false),
    ] {
        assert_eq!(session::is_hashed(&format!(".{digits}")), is_hashed);
    }
}

#[test]
fn the_largest_safe_integer_is_a_number() {
    let largest = 9_007_199_254_740_991;
    let exited = verdict::status(&format!("EXIT {largest}"));
    assert_eq!(exited, Some(Status::Exited(largest)));
}

#[test]
fn a_run_is_the_same_unless_a_known_part_of_its_stamp_differs() {
    let stamp = |[pid, start, boot]: [&str; 3]| Stamp {
        pid: pid.to_owned(),
        start: start.to_owned(),
        boot: boot.to_owned(),
    };
    for (known, is_same) in [
        (["1", "2", "b"], true),
        (["", "", ""], true),
        (["9", "2", "b"], false),
        (["1", "9", "b"], false),
        (["1", "2", "c"], false),
    ] {
        assert_eq!(stamp(known).is_same_run(&stamp(["1", "2", "b"])), is_same);
    }
}

#[test]
fn a_cut_drops_at_most_three_replacements_at_its_start() {
    let after = |count| format!("{}abc", "\u{FFFD}".repeat(count));
    assert_eq!(tail::cut(&after(3), 5), "abc");
    assert_eq!(tail::cut(&after(4), 6), after(3));
}

#[test]
fn text_that_may_have_come_from_exactly_the_limit_is_not_judged() {
    assert_eq!(tail::exceeds("\u{FFFD}ab", 3), None);
}

#[test]
fn a_cut_keeps_no_more_than_its_limit() {
    assert_eq!(tail::cut("abcdéf", 4), "déf");
}

#[test]
fn a_write_is_answered_by_a_word_or_by_the_runs_status() {
    use verdict::WriteAnswer::{NotRunning, Written};
    let answers = ["WRITTEN\n", "EXIT 3", "WRITTEN 1"].map(verdict::write);
    assert_eq!(
        answers,
        [Some(Written), Some(NotRunning(Status::Exited(3))), None]
    );
}
