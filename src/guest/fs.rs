//! The scripts of `runtime.fs`: their arguments, and what they answer.

use super::calls::{Argv, argv, flag};
use super::script::script;

/// The user can reach the path, and the image has no tool to say more of it.
pub const NO_TOOL: i64 = 69;

pub const TYPE_BITS: u32 = 0o170_000;
pub const FILE: u32 = 0o100_000;
pub const FOLDER: u32 = 0o040_000;
pub const LINK: u32 = 0o120_000;
/// By the letters of `ls -l`.
const TYPES: [(u8, u32); 7] = [
    (b'-', FILE),
    (b'd', FOLDER),
    (b'l', LINK),
    (b'p', 0o010_000),
    (b'c', 0o020_000),
    (b'b', 0o060_000),
    (b's', 0o140_000),
];

fn look(args: &[&str]) -> Argv {
    argv(script!("fs-look.sh"), "msb-fs", args)
}

/// Five digits, since GNU's `chmod` otherwise leaves a folder its set-id bits.
fn octal(mode: u32) -> String {
    format!("{:05o}", mode & 0o7777)
}

pub fn stat(path: &str, follows_link: bool) -> Argv {
    look(&["stat", path, flag(follows_link)])
}

pub fn access(path: &str, mode: u8) -> Argv {
    look(&["access", path, &mode.to_string()])
}

pub fn read_link(path: &str) -> Argv {
    look(&["readlink", path])
}

pub fn real_path(path: &str) -> Argv {
    look(&["realpath", path])
}

pub fn list(path: &str, with_types: bool, is_recursive: bool) -> Argv {
    let args = [path, flag(with_types), flag(is_recursive)];
    argv(script!("fs-list.sh"), "msb-fs", &args)
}

pub fn read(path: &str, start: u64) -> Argv {
    argv(script!("fs-read.sh"), "msb-fs", &[path, &start.to_string()])
}

#[derive(Clone, Copy)]
pub struct Open {
    pub create: bool,
    pub exclusive: bool,
    pub append: bool,
    pub truncate: bool,
    pub mode: u32,
    pub start: u64,
}

/// `draft` is written in the file's stead. Given an `owner`, it gets that and the exact mode.
pub fn write(path: &str, open: Open, draft: Option<&str>, owner: Option<(u32, u32)>) -> Argv {
    let flags = [
        (open.create, 'c'),
        (open.exclusive, 'x'),
        (open.append, 'a'),
        (open.truncate || draft.is_some(), 't'),
    ];
    let flags = flags.iter().filter(|(is_set, _)| *is_set);
    let flags: String = flags.map(|(_, letter)| letter).collect();
    let owner = owner.map(|(uid, gid)| format!("{uid}:{gid}"));
    let args = [
        path,
        &flags,
        &octal(open.mode),
        &open.start.to_string(),
        draft.unwrap_or_default(),
        &owner.unwrap_or_default(),
    ];
    argv(script!("fs-write.sh"), "msb-fs", &args)
}

pub fn rename(from: &str, to: &str) -> Argv {
    argv(script!("fs-rename.sh"), "msb-fs", &[from, to])
}

pub enum Change<'a> {
    MakeFolder {
        mode: u32,
        is_recursive: bool,
    },
    RemoveFolder,
    Unlink,
    Remove {
        is_recursive: bool,
    },
    Link {
        target: &'a str,
    },
    Mode(u32),
    /// In seconds.
    Times {
        accessed: f64,
        modified: f64,
    },
    Copy {
        source: &'a str,
        mode: u32,
        is_exclusive: bool,
    },
}

pub fn change(path: &str, change: &Change) -> Argv {
    let call = |name, rest: &[&str]| {
        let args = [&[name, path], rest].concat();
        argv(script!("fs-change.sh"), "msb-fs", &args)
    };
    match *change {
        Change::MakeFolder { mode, is_recursive } => {
            call("mkdir", &[&octal(mode), flag(is_recursive)])
        }
        Change::RemoveFolder => call("rmdir", &[]),
        Change::Unlink => call("unlink", &[]),
        Change::Remove { is_recursive } => call("rm", &[flag(is_recursive)]),
        Change::Link { target } => call("symlink", &[target]),
        Change::Mode(mode) => call("chmod", &[&octal(mode)]),
        Change::Times { accessed, modified } => {
            let [a, m] = [accessed, modified].map(|time| format!("{time:.6}"));
            let [whole_a, whole_m] = [accessed, modified].map(|time| time.floor().to_string());
            call("utimes", &[&a, &m, &whole_a, &whole_m])
        }
        Change::Copy {
            source,
            mode,
            is_exclusive,
        } => call("copy", &[source, &octal(mode), flag(is_exclusive)]),
    }
}

/// Seconds since 1970, and nanoseconds.
pub type Time = (i64, u32);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Stat {
    /// With the type's bits.
    pub mode: u32,
    pub size: u64,
    pub uid: u32,
    pub gid: u32,
    pub links: u64,
    pub inode: u64,
    pub device: u64,
    pub blocks: u64,
    pub block_size: u64,
    pub special_device: u64,
    /// Of access, of modification, of change, and of birth.
    pub times: [Time; 4],
}

pub fn parse_stat(answer: &str) -> Option<Stat> {
    let mut parts = answer.trim_end().split('|');
    let words: Vec<_> = parts.next()?.split(' ').collect();
    let [
        mode,
        size,
        uid,
        gid,
        links,
        inode,
        device,
        blocks,
        block_size,
        major,
        minor,
    ] = words[..]
    else {
        return None;
    };
    let [major, minor] = [major, minor].map(|hex| u32::from_str_radix(hex, 16).ok().map(u64::from));
    let (major, minor) = (major?, minor?);
    let mut time = || parts.next().and_then(parse_time);
    let (accessed, modified, changed) = (time()?, time()?, time()?);
    // Where there is none, Node gives the time of change too.
    let born = time().filter(|(seconds, _)| *seconds != 0);
    Some(Stat {
        mode: u32::from_str_radix(mode, 16).ok()?,
        size: size.parse().ok()?,
        uid: uid.parse().ok()?,
        gid: gid.parse().ok()?,
        links: links.parse().ok()?,
        inode: inode.parse().ok()?,
        device: device.parse().ok()?,
        blocks: blocks.parse().ok()?,
        block_size: block_size.parse().ok()?,
        special_device: minor % 256 + (major << 8) + ((minor / 256) << 20),
        times: [accessed, modified, changed, born.unwrap_or(changed)],
    })
}

/// `SECONDS DATE TIME.NANOSECONDS ZONE`. busybox prints a time before 1970 without its sign.
pub(super) fn parse_time(text: &str) -> Option<Time> {
    let (seconds, date) = text.split_once(' ')?;
    let unsigned = || seconds.parse().map(u64::cast_signed);
    let nanoseconds = date.split_once('.').and_then(|(_, rest)| rest.get(..9));
    Some((
        seconds.parse().or_else(|_| unsigned()).ok()?,
        nanoseconds.map_or(Ok(0), str::parse).ok()?,
    ))
}

/// What `ls -dni` says that the agent does not: the type, the inode and the links.
pub fn parse_listed(answer: &str) -> Option<Stat> {
    let mut words = answer.split_whitespace();
    Some(Stat {
        inode: words.next()?.parse().ok()?,
        mode: type_of(words.next()?.bytes().next()?)?,
        links: words.next()?.parse().ok()?,
        ..Stat::default()
    })
}

fn type_of(letter: u8) -> Option<u32> {
    let found = TYPES.iter().find(|(each, _)| *each == letter);
    found.map(|(_, bits)| *bits)
}

/// Each path in order, with its type's bits if those are known.
pub fn parse_list(answer: &[u8]) -> Vec<(&[u8], Option<u32>)> {
    let entries = answer
        .split(|byte| *byte == 0)
        .filter_map(<[u8]>::split_first);
    let mut entries: Vec<_> = entries
        .map(|(letter, path)| (path, type_of(*letter)))
        .collect();
    entries.sort_unstable();
    entries
}
