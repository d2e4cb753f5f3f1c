//! The scripts of folder copies.

use super::super::folder::{self, Pruned};
use super::words;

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
