//! Cutting a log into text without splitting a character.

use std::char::REPLACEMENT_CHARACTER as REPLACED;

/// The most raw bytes of a log that the polling methods return.
pub const TAIL_BYTES: usize = 200_000;

/// The length of `bytes` without a last character that later bytes could complete.
pub fn whole_characters(bytes: &[u8]) -> usize {
    let is_unfinished = |start: &usize| {
        std::str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len())
        .find(is_unfinished)
        .unwrap_or(bytes.len())
}

/// Whether text that was decoded lossily came from more than `limit` bytes. `None` if that cannot
/// be told, since each U+FFFD stands for one to three.
pub fn exceeds(decoded: &str, limit: usize) -> Option<bool> {
    if decoded.len() <= limit {
        return Some(false);
    }
    (decoded.chars().map(least_bytes).sum::<usize>() > limit).then_some(true)
}

/// The last `limit` raw bytes of lossily decoded text that is known to exceed them.
pub fn cut(decoded: &str, limit: usize) -> &str {
    let mut start = decoded.len();
    let mut kept = 0;
    for (index, character) in decoded.char_indices().rev() {
        kept += least_bytes(character);
        if kept > limit || index == 0 {
            break;
        }
        start = index;
    }
    // Up to three replacements at the very start are the rest of a character that the guest cut.
    let orphans = decoded.len() - decoded.trim_start_matches(REPLACED).len();
    if orphans <= 3 * REPLACED.len_utf8() {
        start = start.max(orphans);
    }
    &decoded[start..]
}

fn least_bytes(character: char) -> usize {
    if character == REPLACED {
        1
    } else {
        character.len_utf8()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What an injected SDK makes of the log script's answer.
    fn received(log: &[u8], limit: usize) -> String {
        String::from_utf8_lossy(&log[log.len().saturating_sub(limit + 1)..]).into_owned()
    }

    fn almost_text() -> impl Strategy<Value = Vec<u8>> {
        let bytes = vec![b'a', 0x80, 0x82, 0x9F, 0xAC, 0xC3, 0xE2, 0xED, 0xF0, 0xFF];
        prop::collection::vec(prop::sample::select(bytes), 0..40)
    }

    #[test]
    fn invalid_bytes_are_counted_once() {
        assert_eq!(exceeds(&received(&[0xFF; 7], 20), 20), None);
        let decoded = received(&[0xFF; 30], 20);
        assert_eq!(exceeds(&decoded, 20), Some(true));
        assert_eq!(cut(&decoded, 20).chars().count(), 20);
    }

    proptest! {
        #[test]
        fn a_tail_is_the_longest_suffix_that_fits(log in "[aé€😀]{0,30}", limit in 4..60usize) {
            let decoded = received(log.as_bytes(), limit);
            prop_assert_eq!(exceeds(&decoded, limit), Some(log.len() > limit));
            if log.len() > limit {
                prop_assert_eq!(cut(&decoded, limit), &log[log.ceil_char_boundary(log.len() - limit)..]);
            }
        }

        #[test]
        fn a_cut_is_never_misjudged(log in almost_text(), limit in 4..40usize) {
            prop_assert_ne!(exceeds(&received(&log, limit), limit), Some(log.len() <= limit));
        }

        #[test]
        fn pieces_decode_as_the_whole_does(log in almost_text(), end in 0..40usize) {
            let end = end.min(log.len());
            let (first, rest) = log.split_at(whole_characters(&log[..end]));
            prop_assert!(end - first.len() <= 3);
            prop_assert_eq!(String::from_utf8_lossy(first) + String::from_utf8_lossy(rest), String::from_utf8_lossy(&log));
        }

        #[test]
        fn whole_text_is_not_held_back(text in ".{0,8}") {
            prop_assert_eq!(whole_characters(text.as_bytes()), text.len());
        }
    }
}
