//! The script that helps to copy a folder: its arguments, and what it answers.

use std::collections::HashMap;

pub type Argv = Vec<String>;

fn argv(script: &str, name: &str, args: &[&str]) -> Argv {
    (["-c", script, name].iter().chain(args))
        .map(|&arg| arg.to_owned())
        .collect()
}

/// Prints the path of the agent's one descriptor of this file.
pub fn find_open_file(path: &str) -> Argv {
    argv(include_str!("scripts/chunk.sh"), "msb-chunk", &[path])
}

/// Reads or writes, in gzip's format, the chunk with this index.
pub fn chunk(path: &str, descriptor: &str, is_write: bool, chunk_bytes: usize, index: u64) -> Argv {
    let action = if is_write { "write" } else { "read" };
    let args = [
        path,
        descriptor,
        action,
        &chunk_bytes.to_string(),
        &index.to_string(),
    ];
    argv(include_str!("scripts/chunk.sh"), "msb-chunk", &args)
}

pub const TYPE_BITS: u32 = 0o170_000;
pub const FILE: u32 = 0o100_000;
pub const FOLDER: u32 = 0o040_000;
pub const LINK: u32 = 0o120_000;

/// Seconds since 1970, and nanoseconds.
pub type Time = (i64, u32);

/// `SECONDS DATE TIME.NANOSECONDS ZONE`. busybox prints a time before 1970 without its sign.
fn parse_time(text: &str) -> Option<Time> {
    let (seconds, date) = text.split_once(' ')?;
    let unsigned = || seconds.parse().map(u64::cast_signed);
    let nanoseconds = date.split_once('.').and_then(|(_, rest)| rest.get(..9));
    Some((
        seconds.parse().or_else(|_| unsigned()).ok()?,
        nanoseconds.map_or(Ok(0), str::parse).ok()?,
    ))
}

fn call(name: &str, folder: &str, rest: impl IntoIterator<Item = String>) -> Argv {
    let mut call = argv(
        include_str!("scripts/folder.sh"),
        "msb-folder",
        &[name, folder],
    );
    call.extend(rest);
    call
}

fn beneath(path: &str) -> String {
    format!("./{path}")
}

/// Folders that a survey does not enter. None has a character that `find` reads as a pattern.
#[derive(Default)]
pub struct Pruned {
    pub names: Vec<String>,
    pub paths: Vec<String>,
}

pub fn survey(folder: &str, pruned: &Pruned) -> Argv {
    let names = pruned.names.iter().map(|name| ("-name", name.clone()));
    let paths = pruned.paths.iter().map(|path| ("-path", beneath(path)));
    let mut tests = Vec::new();
    for (test, pattern) in names.chain(paths) {
        let before = if tests.is_empty() { "(" } else { "-o" };
        tests.extend([before.to_owned(), test.to_owned(), pattern]);
    }
    if !tests.is_empty() {
        tests.extend([")", "-prune"].map(str::to_owned));
    }
    call("survey", folder, tests)
}

/// Tools escape other names, each in its own way.
pub fn is_plain(path: &str) -> bool {
    !path.contains(['\\', '\n', '\r'])
}

pub fn digest<'a>(folder: &str, paths: impl Iterator<Item = &'a str>) -> Argv {
    call("digest", folder, paths.map(beneath))
}

pub fn unpack(folder: &str, archive: &str) -> Argv {
    call("unpack", folder, [archive.to_owned()])
}

pub fn pack<'a>(
    folder: &str,
    scratch: &str,
    max_bytes: u64,
    paths: impl Iterator<Item = &'a str>,
) -> Argv {
    let first = [scratch.to_owned(), max_bytes.div_ceil(512).to_string()];
    call("pack", folder, first.into_iter().chain(paths.map(beneath)))
}

pub fn hold() -> Argv {
    call("hold", "", [])
}

pub fn guard(work: &str, holder: u32, destination: &str) -> Argv {
    call("guard", work, [holder.to_string(), destination.to_owned()])
}

/// It prints something if the guest has `tar`.
pub fn make(work: &str) -> Argv {
    call("make", work, [])
}

pub fn identify(folder: &str) -> Argv {
    call("identify", folder, [])
}

/// It fails if the destination is no longer the folder with this inode.
pub fn clone(work: &str, destination: &str, inode: u64) -> Argv {
    call("clone", work, [destination.to_owned(), inode.to_string()])
}

/// Where [`make`] has made a folder for archives.
pub fn archives(work: &str) -> String {
    format!("/dev/shm/{}", work.rsplit('/').next().unwrap_or_default())
}

pub fn settle(work: &str, destination: &str) -> Argv {
    call("settle", work, [destination.to_owned()])
}

pub struct Surveyed<'a> {
    /// Empty for the top folder, which comes first.
    pub path: &'a [u8],
    /// With the type's bits.
    pub mode: u32,
    pub size: u64,
    pub uid: u32,
    pub gid: u32,
    pub accessed: i64,
    pub modified: i64,
    pub device: u64,
    pub inode: u64,
    pub changed: Time,
}

/// The time at which it began, and its entries. `None` unless all of it is there.
pub fn parse_survey(answer: &[u8]) -> Option<(Time, Vec<Surveyed<'_>>)> {
    const END: &[u8] = b"//\n";
    let (now, rest) = answer.split_at(answer.iter().position(|byte| *byte == b'\n')?);
    let (mut rest, mut entries) = (&rest[1..], Vec::new());
    while rest != b"end\n" {
        let len = rest.windows(END.len()).position(|bytes| bytes == END)?;
        entries.push(parse_entry(&rest[..len])?);
        rest = &rest[len + END.len()..];
    }
    Some((parse_time(str::from_utf8(now).ok()?)?, entries))
}

fn parse_entry(entry: &[u8]) -> Option<Surveyed<'_>> {
    let mut parts = entry.splitn(3, |byte| *byte == b'|');
    let mut text = || str::from_utf8(parts.next()?).ok();
    let (mut words, changed) = (text()?.split(' '), parse_time(text()?)?);
    let path = parts.next()?.strip_prefix(b".")?;
    let seconds = |word: &str| {
        word.parse()
            .or_else(|_| word.parse().map(u64::cast_signed))
            .ok()
    };
    Some(Surveyed {
        path: if path.is_empty() {
            path
        } else {
            path.strip_prefix(b"/")?
        },
        mode: u32::from_str_radix(words.next()?, 16).ok()?,
        size: words.next()?.parse().ok()?,
        uid: words.next()?.parse().ok()?,
        gid: words.next()?.parse().ok()?,
        accessed: seconds(words.next()?)?,
        modified: seconds(words.next()?)?,
        device: words.next()?.parse().ok()?,
        inode: words.next()?.parse().ok()?,
        changed,
    })
}

/// Hex digits, by path.
pub fn parse_digests(answer: &str) -> HashMap<&str, &str> {
    let lines = answer.lines().filter_map(|line| line.split_once("  ./"));
    lines.map(|(digest, path)| (path, digest)).collect()
}
