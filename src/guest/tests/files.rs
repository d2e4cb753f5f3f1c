//! The scripts of `runtime.fs` and of folder copies.

use super::super::folder::{self, Pruned};
use super::super::fs::{self, Change, Open, Stat};
use super::words;

#[test]
fn each_file_call_gets_its_arguments_in_order() {
    let open = Open {
        create: true,
        exclusive: false,
        append: true,
        truncate: false,
        mode: 0o104_644,
        start: 7,
    };
    let times = Change::Times {
        accessed: 1.5,
        modified: -0.25,
    };
    for (argv, expected) in [
        (fs::stat("/a", true), "stat /a 1"),
        (fs::access("/a", 6), "access /a 6"),
        (fs::read_link("/a"), "readlink /a"),
        (fs::real_path("/a"), "realpath /a"),
        (fs::list("/a", false, true), "/a  1"),
        (fs::read("/a", 7), "/a 7"),
        (fs::write("/a", open, None, None), "/a ca 04644 7  "),
        (
            fs::write("/a", open, Some("/d"), Some((1, 2))),
            "/a cat 04644 7 /d 1:2",
        ),
        (fs::rename("/a", "/b"), "/a /b"),
        (
            fs::change("/a", &times),
            "utimes /a 1.500000 -0.250000 1 -1",
        ),
    ] {
        assert_eq!(words(argv), format!("msb-fs {expected}"));
    }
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
fn a_stat_has_linuxs_device_number_and_a_time_of_birth() {
    let answer = "21a4 1 2 3 4 5 6 7 8 103 1234|10 x|-11 x.000000005|12 x";
    let expected = |born| Stat {
        mode: 0o020_644,
        size: 1,
        uid: 2,
        gid: 3,
        links: 4,
        inode: 5,
        device: 6,
        blocks: 7,
        block_size: 8,
        special_device: 0x0121_0334,
        times: [(10, 0), (-11, 5), (12, 0), (born, 0)],
    };
    for (birth, born) in [("|9 x\n", 9), ("|0 -", 12), ("|W w", 12)] {
        let stat = fs::parse_stat(&format!("{answer}{birth}"));
        assert_eq!(stat, Some(expected(born)));
    }
    assert_eq!(fs::parse_stat(&answer[5..]), None);
}

#[test]
fn the_letters_of_ls_give_types() {
    let folder = Stat {
        inode: 5,
        mode: fs::FOLDER,
        links: 2,
        ..Stat::default()
    };
    assert_eq!(fs::parse_listed(" 5 drwx------ 2 0 0"), Some(folder));
    assert_eq!(fs::parse_listed("5 ?rwx------ 2 0 0"), None);
    assert_eq!(
        fs::parse_list(b"lb\n\0?c\0-a\0"),
        [
            (&b"a"[..], Some(fs::FILE)),
            (b"b\n", Some(fs::LINK)),
            (b"c", None)
        ]
    );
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
