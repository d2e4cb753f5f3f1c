//! Run-directory names and egress rules lead back to what they were made from, and to nothing else.
#![no_main]

use guest_protocol::percent::encode;
use relay_fuzz::egress::Destination;
use relay_fuzz::guest::session::{directory_name, id_of, is_hashed};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let name = directory_name(text);
    assert!(name.len() <= 120 && !name.contains(['/', '\0', ' ']));
    assert_eq!(name.contains('.'), is_hashed(&name));
    assert_eq!(id_of(&name, &encode(text)).as_deref(), Some(text));

    // The same text as a guest's claim about a directory.
    let (listed, recorded) = text.split_once(' ').unwrap_or((text, "-"));
    if let Some(id) = id_of(listed, recorded) {
        assert_eq!(directory_name(&id), listed);
    }

    if let Some(rule) = Destination::parse(text) {
        assert!(text.is_ascii() && !text.contains([' ', '@', '\0']));
        assert_eq!(Destination::parse(&rule.to_string()), Some(rule));
    }
});
