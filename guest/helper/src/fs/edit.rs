//! Replaces text in a file. The file is changed in place, so it keeps its owner, mode and links.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use guest_protocol::Reply;
use guest_protocol::fs::{Actor, Edit, Edited, MAX_EDITED_BYTES};
use memchr::memmem;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::place::{Place, Search};
use crate::failure;
use crate::records::disk::{try_lock, wait_for};

/// Another edit takes a moment. A program that keeps the file locked must not hold up the call.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub fn run(actor: &Actor, edit: &Edit) -> Reply<Edited> {
    let place = Place::find(actor, &edit.path, Search::default())?;
    let file = place.open(OFlags::RDWR, Mode::empty())?;
    if !file.metadata()?.is_file() {
        return Err(failure(Errno::INVAL));
    }
    // Each process of the host has its own helper, so the turns are taken on the file.
    let _turn = wait_for(LOCK_TIMEOUT, || try_lock(file.try_clone()?))?;
    let mut content = Vec::new();
    ((&file).take(MAX_EDITED_BYTES as u64 + 1)).read_to_end(&mut content)?;
    if content.len() > MAX_EDITED_BYTES {
        return Err(failure(Errno::FBIG));
    }
    let (edited, new_content) = replace(&content, edit)?;
    if let Some(new_content) = new_content {
        store(&file, &content, &new_content)?;
    }
    Ok(edited)
}

/// What makes the file longer is written first, so that a full disk leaves it as it was.
fn store(file: &File, old: &[u8], new: &[u8]) -> io::Result<()> {
    let (overlap, growth) = new.split_at(old.len().min(new.len()));
    if let Err(error) = file.write_all_at(growth, old.len() as u64) {
        return file.set_len(old.len() as u64).and(Err(error));
    }
    let same = common_length(old.iter(), overlap.iter());
    file.write_all_at(&overlap[same..], same as u64)?;
    file.set_len(new.len() as u64)
}

fn common_length<'a>(
    one: impl Iterator<Item = &'a u8>,
    other: impl Iterator<Item = &'a u8>,
) -> usize {
    one.zip(other)
        .take_while(|(one, other)| one == other)
        .count()
}

/// Text with each CRLF as an LF, and the places of those LFs.
fn with_lf(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut plain, mut places, mut start) = (Vec::with_capacity(text.len()), Vec::new(), 0);
    for found in memmem::find_iter(text, b"\r\n") {
        plain.extend_from_slice(&text[start..found]);
        places.push(plain.len());
        start = found + 1;
    }
    plain.extend_from_slice(&text[start..]);
    (plain, places)
}

/// Old text that has a CR of its own is matched, and replaced, byte for byte.
fn replace(content: &[u8], edit: &Edit) -> Reply<(Edited, Option<Vec<u8>>)> {
    let old = &edit.old[..];
    let adapts = !old.contains(&b'\r') && memmem::find(content, b"\r\n").is_some();
    let adapted = adapts.then(|| (with_lf(content), with_lf(&edit.new).0));
    let (plain, crlfs, new) = match &adapted {
        Some(((plain, crlfs), new)) => (&plain[..], &crlfs[..], &new[..]),
        None => (content, &[][..], &edit.new[..]),
    };
    let Some(first) = memmem::find(plain, old).filter(|_| !old.is_empty()) else {
        return Ok((Edited::Absent, None));
    };
    let count = memmem::find_iter(plain, old).count() as u64;
    // The second place may overlap the first.
    if !edit.replaces_all && memmem::find(&plain[first + 1..], old).is_some() {
        return Ok((Edited::Ambiguous(count.max(2)), None));
    }

    // The lines that are only there for context keep their own ends.
    let head = common_length(old.iter(), new.iter());
    let tail = common_length(old[head..].iter().rev(), new[head..].iter().rev());
    let middle = &new[head..new.len() - tail];
    let middle_with_crlf = Vec::from_iter(middle.split(|byte| *byte == b'\n')).join(&b"\r\n"[..]);
    let in_content = |place: usize| place + crlfs.partition_point(|crlf| *crlf < place);
    let mut line_ends = memchr::memchr_iter(b'\n', plain);
    let mut line_end = line_ends.next();

    let (mut result, mut copied) = (Vec::with_capacity(content.len()), 0);
    for place in memmem::find_iter(plain, old) {
        while line_end.is_some_and(|end| end < place + head)
            && let Some(next) = line_ends.next()
        {
            line_end = Some(next);
        }
        let is_crlf = line_end.is_some_and(|end| crlfs.binary_search(&end).is_ok());
        result.extend_from_slice(&content[copied..in_content(place + head)]);
        result.extend_from_slice(if is_crlf { &middle_with_crlf } else { middle });
        copied = in_content(place + old.len() - tail);
        if result.len() + (content.len() - copied) > MAX_EDITED_BYTES {
            return Err(failure(Errno::FBIG));
        }
    }
    result.extend_from_slice(&content[copied..]);
    Ok((Edited::Replaced(count), Some(result)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(content: &str, old: &str, new: &str, replaces_all: bool) -> Result<String, Edited> {
        let edit = Edit {
            path: String::new(),
            old: old.to_owned().into(),
            new: new.to_owned().into(),
            replaces_all,
        };
        let (outcome, result) = replace(content.as_bytes(), &edit).unwrap();
        result
            .map(|it| String::from_utf8(it).unwrap())
            .ok_or(outcome)
    }

    #[test]
    fn each_line_keeps_its_own_end() {
        for (content, old, new, expected) in [
            ("a\r\nb\r\n", "a\nb", "a\nx\nb", "a\r\nx\r\nb\r\n"),
            ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
            ("a\r\nb\r\nc", "\nb", "", "a\r\nc"),
            ("a\r\nb\r\n", "a\n", "x\r\ny\r\n", "x\r\ny\r\nb\r\n"),
            (
                "a\r\nb\nc\r\n",
                "a\nb\nc\n",
                "a\nx\ny\nc\n",
                "a\r\nx\ny\nc\r\n",
            ),
            ("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n"),
            ("a\nb\n", "a", "x\r\ny", "x\r\ny\nb\n"),
        ] {
            assert_eq!(edited(content, old, new, false).as_deref(), Ok(expected));
        }
        assert_eq!(
            edited("x\nx\r\n", "x", "y\nz", true).as_deref(),
            Ok("y\nz\ny\r\nz\r\n")
        );
    }

    #[test]
    fn places_that_overlap_or_differ_in_line_ends_are_two() {
        assert_eq!(edited("aaa", "aa", "b", false), Err(Edited::Ambiguous(2)));
        assert_eq!(
            edited("a\na\r\n", "a\n", "b", false),
            Err(Edited::Ambiguous(2))
        );
    }
}
