//! However a log is cut, the pieces agree with the file.
#![no_main]

use relay_fuzz::guest::tail::{cut, exceeds, whole_characters};
use relay_fuzz::text::{keep_tail, lossy};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((limit, log)) = bytes.split_first() else {
        return;
    };
    let limit = usize::from(*limit) + 4;
    let is_over = log.len() > limit;
    let decode = String::from_utf8_lossy;

    // The built-in provider has the raw bytes.
    let mut raw = log.to_vec();
    assert_eq!(keep_tail(&mut raw, limit), is_over);
    assert!(log.ends_with(&raw) && raw.len() <= limit && raw.len() + 3 >= log.len().min(limit));

    // An injected SDK has decoded the last `limit + 1` of them.
    let decoded = decode(&log[log.len().saturating_sub(limit + 1)..]);
    assert_ne!(exceeds(&decoded, limit), Some(!is_over));
    if is_over {
        let tail = cut(&decoded, limit);
        assert!(decoded.ends_with(tail) && tail.chars().count() <= limit);
        if str::from_utf8(log).is_ok_and(|text| !text.contains(char::REPLACEMENT_CHARACTER)) {
            assert_eq!(tail, lossy(raw));
        }
    }

    let end = limit.min(log.len());
    let (first, rest) = log.split_at(whole_characters(&log[..end]));
    assert!(end - first.len() <= 3);
    assert_eq!(decode(first) + decode(rest), decode(log));
});
