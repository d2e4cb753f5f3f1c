//! Guest bytes as text.

/// Decodes without a copy when the bytes are valid.
pub fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|invalid| String::from_utf8_lossy(invalid.as_bytes()).into_owned())
}

/// Keeps at most the last `limit` bytes, starting on a character. Returns whether any were dropped.
pub fn keep_tail(bytes: &mut Vec<u8>, limit: usize) -> bool {
    let excess = bytes.len().saturating_sub(limit);
    if excess > 0 {
        bytes.drain(..excess);
        drop_orphaned_start(bytes);
    }
    excess > 0
}

/// Drops the end of a character whose start has been cut off.
pub fn drop_orphaned_start(bytes: &mut Vec<u8>) {
    let is_continuation = |byte: &&u8| **byte & 0xC0 == 0x80;
    let orphans = bytes.iter().take(3).take_while(is_continuation).count();
    bytes.drain(..orphans);
}

/// Drops the start of a character whose end has been cut off.
pub fn drop_unfinished_end(bytes: &mut Vec<u8>) {
    let unfinished = bytes
        .utf8_chunks()
        .last()
        .map_or(0, |last| last.invalid().len());
    bytes.truncate(bytes.len() - unfinished);
}
