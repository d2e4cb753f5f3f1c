//! Walks the entries of git's index, as gitformat-index(5) describes them.

pub const HEADER_BYTES: usize = 12;
/// An entry's times, ids, mode and size.
pub const STAT_BYTES: usize = 40;
/// About two million files.
pub const MAX_BYTES: u64 = 256 << 20;
const MAX_PATH_BYTES: usize = 4095;
const HAS_MORE_FLAGS: u8 = 0x40;

/// Gives each entry's path to `visit`, and then where the entries end. It bounds the paths, which
/// version 4 can make far longer than the file.
pub fn walk(content: &[u8], hash_bytes: usize, mut visit: impl FnMut(&[u8])) -> Option<usize> {
    let (version, count) = (number(content.get(4..)?)?, number(content.get(8..)?)?);
    let (mut at, mut path, mut path_bytes) = (HEADER_BYTES, Vec::new(), 0);
    for _ in 0..count {
        let flags_at = at + STAT_BYTES + hash_bytes;
        let has_more_flags = content.get(flags_at)? & HAS_MORE_FLAGS != 0;
        let mut name = content.get(flags_at + if has_more_flags { 4 } else { 2 }..)?;
        let kept = match version {
            4 => path.len().checked_sub(take_varint(&mut name)?)?,
            _ => 0,
        };
        let added = name.iter().position(|byte| *byte == 0)?;
        path_bytes += (kept + added) as u64;
        if kept + added > MAX_PATH_BYTES || path_bytes > MAX_BYTES {
            return None;
        }
        path.truncate(kept);
        path.extend_from_slice(&name[..added]);
        visit(&path);
        let end = content.len() - name.len() + added + 1;
        at = match version {
            4 => end,
            _ => at + (end - at).next_multiple_of(8),
        };
    }
    Some(at)
}

pub fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_be_bytes)
}

/// In git's own form, where each further byte also adds one.
fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value: usize = 0;
    loop {
        let byte = *bytes.split_off_first()?;
        value = value.checked_add((byte & 0x7f).into())?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
