//! One file's part of a patch, in the form that `git diff --binary` gives.

use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use guest_protocol::checkpoint::Content;
use guest_protocol::tree::NodeKind;
use sha1::{Digest, Sha1};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

const CONTEXT_LINES: usize = 3;
/// After this long the search for the shortest diff of a file gives a longer one.
const SEARCH_TIME: Duration = Duration::from_secs(2);
const LINK_MODE: &str = "120000";
const BINARY_LINE_BYTES: usize = 52;
const BASE_85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

pub struct Version {
    mode: &'static str,
    bytes: Vec<u8>,
}

impl Version {
    pub fn of(content: Content, bytes: Vec<u8>) -> Self {
        let mode = match content.kind {
            NodeKind::Link => LINK_MODE,
            _ if content.mode & 0o100 != 0 => "100755",
            _ => "100644",
        };
        Self { mode, bytes }
    }

    /// Of git's blob, which a binary patch must name.
    fn id(version: Option<&Self>) -> String {
        version.map_or("0".repeat(40), |Self { bytes, .. }| {
            let header = format!("blob {}\0", bytes.len());
            hex::encode(
                Sha1::new()
                    .chain_update(header)
                    .chain_update(bytes)
                    .finalize(),
            )
        })
    }
}

/// It is empty for a change of a mode that git does not record.
pub fn of_file(path: &[u8], old: Option<Version>, new: Option<Version>) -> Vec<u8> {
    let [a, b] = ["a/", "b/"].map(|side| quoted(side, path));
    let modes = match (&old, &new) {
        (Some(before), Some(after)) if (before.mode == LINK_MODE) != (after.mode == LINK_MODE) => {
            return [of_file(path, old, None), of_file(path, None, new)].concat();
        }
        (Some(old), Some(new)) if old.mode != new.mode => {
            format!("old mode {}\nnew mode {}\n", old.mode, new.mode)
        }
        (Some(old), Some(new)) if old.bytes == new.bytes => return Vec::new(),
        (Some(old), None) => format!("deleted file mode {}\n", old.mode),
        (None, Some(new)) => format!("new file mode {}\n", new.mode),
        _ => String::new(),
    };
    let mut patch = format!("diff --git {a} {b}\n{modes}").into_bytes();
    let (old, new) = (old.as_ref(), new.as_ref());
    let [before, after] = [old, new].map(|version| version.map_or(&[][..], |it| &it.bytes));
    if before != after || old.is_none() || new.is_none() {
        let mode = old
            .filter(|_| modes.is_empty())
            .map_or(String::new(), |it| format!(" {}", it.mode));
        let _ = writeln!(
            patch,
            "index {}..{}{mode}",
            Version::id(old),
            Version::id(new)
        );
    }
    if before == after {
        return patch;
    }
    if before.contains(&0) || after.contains(&0) {
        patch.extend_from_slice(b"GIT binary patch\n");
        // The second lets the patch be applied in reverse.
        add_literal(&mut patch, after);
        add_literal(&mut patch, before);
        return patch;
    }
    let end = if path.contains(&b' ') { "\t" } else { "" };
    let [from, to] = [(old, a), (new, b)]
        .map(|(version, name)| version.map_or("/dev/null".to_owned(), |_| name + end));
    let _ = writeln!(patch, "--- {from}\n+++ {to}");
    add_hunks(&mut patch, before, after);
    patch
}

fn quoted(side: &str, path: &[u8]) -> String {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let escaped = String::from_iter(path.iter().map(escape));
    match escaped.len() == path.len() {
        true => format!("{side}{escaped}"),
        false => format!("\"{side}{escaped}\""),
    }
}

/// Only a line feed ends a line for git, so the library is given the lines and not the text.
fn add_hunks(patch: &mut Vec<u8>, before: &[u8], after: &[u8]) {
    let [old, new] =
        [before, after].map(|text| Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n')));
    let steps = capture_diff_slices_deadline(
        Algorithm::Myers,
        &old,
        &new,
        Some(Instant::now() + SEARCH_TIME),
    );
    // How far the hunks so far have moved the new side's lines.
    let mut shift = 0_isize;
    for hunk in group_diff_ops(steps, CONTEXT_LINES) {
        let mut kept = hunk.iter().filter(|step| step.tag() != DiffTag::Insert);
        let start = kept.next().map_or(0, |step| step.old_range().start);
        let old_lines: usize = hunk.iter().map(|step| step.old_range().len()).sum();
        let new_lines: usize = hunk.iter().map(|step| step.new_range().len()).sum();
        let place =
            |start: usize, lines: usize| format!("{},{lines}", start + usize::from(lines > 0));
        let _ = writeln!(
            patch,
            "@@ -{} +{} @@",
            place(start, old_lines),
            place(start.saturating_add_signed(shift), new_lines)
        );
        shift += new_lines.cast_signed() - old_lines.cast_signed();
        for step in hunk {
            if step.tag() == DiffTag::Equal {
                add_lines(patch, b' ', &old, step.old_range());
            } else {
                add_lines(patch, b'-', &old, step.old_range());
                add_lines(patch, b'+', &new, step.new_range());
            }
        }
    }
}

fn add_lines(patch: &mut Vec<u8>, mark: u8, lines: &[&[u8]], range: Range<usize>) {
    for line in range.map(|index| lines[index]) {
        patch.push(mark);
        patch.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            patch.extend_from_slice(b"\n\\ No newline at end of file\n");
        }
    }
}

/// Each line has a letter for its length, and then that many bytes in git's own base 85.
fn add_literal(patch: &mut Vec<u8>, bytes: &[u8]) {
    let _ = writeln!(patch, "literal {}", bytes.len());
    for line in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1).chunks(BINARY_LINE_BYTES) {
        patch.push(BASE_85[9 + line.len()]);
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let number = u32::from_be_bytes(padded);
            patch.extend(
                (0..5)
                    .rev()
                    .map(|place| BASE_85[(number / 85_u32.pow(place) % 85) as usize]),
            );
        }
        patch.push(b'\n');
    }
    patch.push(b'\n');
}
