//! The scripts of folder copies.

use super::folder::{self, Argv, Pruned};
use super::{session, tail};

fn words(argv: Argv) -> String {
    argv[2..].join(" ")
}

#[test]
fn each_folder_call_gets_its_arguments_in_order() {
    let pruned = Pruned {
        names: vec![".git".into()],
        paths: vec!["a/b".into()],
    };
    for (argv, expected) in [
        (folder::survey("/t", &Pruned::default()), "survey /t"),
        (
            folder::survey("/t", &pruned),
            "survey /t ( -name .git -o -path ./a/b ) -prune",
        ),
        (folder::digest("/t", ["-a"].into_iter()), "digest /t ./-a"),
        (folder::unpack("/t", "/x"), "unpack /t /x"),
        (
            folder::pack("/t", "/x", 513, ["a"].into_iter()),
            "pack /t /x 2 ./a",
        ),
        (folder::hold(), "hold "),
        (folder::guard("/w", 7, "/t"), "guard /w 7 /t"),
        (folder::make("/w"), "make /w"),
        (folder::identify("/t"), "identify /t"),
        (folder::clone("/w", "/t", 9), "clone /w /t 9"),
        (folder::settle("/w", "/t"), "settle /w /t"),
    ] {
        assert_eq!(words(argv), format!("msb-folder {expected}"));
    }
    assert_eq!(folder::archives("/t/.w"), "/dev/shm/.w");
    assert_eq!(["a b", "a\\b"].map(folder::is_plain), [true, false]);
}

#[test]
fn a_survey_is_whole_or_nothing() {
    let answer = b"9 x\n41ed 0 0 0 1 2 3 4|5 x|.//\n81a4 6 0 0 1 2 3 7|8 x|./a|b\n//\nend\n";
    let (began, entries) = folder::parse_survey(answer).unwrap();
    let seen: Vec<_> = (entries.iter())
        .map(|entry| (entry.path, entry.size, entry.changed.0))
        .collect();
    assert_eq!(began, (9, 0));
    assert_eq!(seen, [(&b""[..], 0, 5), (b"a|b\n", 6, 8)]);
    assert!((0..answer.len()).all(|len| folder::parse_survey(&answer[..len]).is_none()));
}

#[test]
fn digests_go_by_path() {
    let digests = folder::parse_digests("ab  ./a  ./b\nsha256sum: c: gone\n");
    assert_eq!(digests, [("a  ./b", "ab")].into());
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
