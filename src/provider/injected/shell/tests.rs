//! Each script's arguments.

use std::time::Duration;

use guest_protocol::run::{Job, Log};

use super::calls::{self, Argv, CommandSource};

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
    for (argv, expected) in [
        (calls::status("/s/a"), "msb-status /s/a /proc"),
        (calls::log("/s/a/out", 9), "msb-log /s/a/out 9"),
        (calls::command("/r"), "msb-command /r"),
        (calls::stage(&["/a".into()]), "msb-stage /a"),
        (calls::unstage(&["/a".into()]), "msb-unstage /a"),
        (calls::read("/r/out", 7, 3), "msb-read /r/out 8 3"),
        (
            calls::watch("/r", time, Duration::from_millis(50), Some((Log::Err, 9))),
            "msb-watch /r /proc 151 0.05 9 err",
        ),
        (calls::list("/s", Some("a/b")), "msb-list /s /proc a%2Fb"),
        (
            calls::kill("/r", "sh", time),
            "msb-detach sh -c msb-kill /r /proc killed 151",
        ),
        (calls::remove("/r"), "msb-remove /r /proc"),
    ] {
        assert_eq!(words(argv), expected);
    }
}

#[test]
fn an_admission_has_the_arguments_of_the_shared_format_and_further_ones_keep_their_places() {
    let mut job = Job {
        command: "x".to_owned(),
        shell: "sh".to_owned(),
        ..Job::default()
    };
    let admit = |job: &Job| calls::admit(job, CommandSource::Inline, "/s", "/s/a");
    assert_eq!(words(admit(&job)), "msb-admit x /s/a /s sh /proc");

    let killer = &calls::kill("", "", Duration::ZERO)[5];
    job.kill_after_ms = Some(11);
    assert_eq!(admit(&job)[8..], ["", "", "2", killer]);

    (job.id, job.kill_after_ms) = (Some("id".to_owned()), None);
    (job.max_log_bytes, job.separates_stderr) = (Some(9), true);
    let staged = calls::admit(&job, CommandSource::File("/f"), "/it's", "/it's/a");
    assert_eq!(staged[3], r". '/it'\''s/a/cmd'");
    assert_eq!(staged[8..], ["id", "/f", "", killer, "9", "1"]);
}

#[test]
fn only_some_calls_are_the_originals() {
    assert!(
        calls::is_original(&calls::status("/r")) && !calls::is_original(&calls::list("/s", None))
    );
}
