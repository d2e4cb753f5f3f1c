//! The edges of names and tails.

use super::{session, tail};

#[test]
fn a_hashed_name_is_a_dot_and_64_lower_case_digits() {
    for (digits, is_hashed) in [
        ("a".repeat(64), true),
        ("a".repeat(63), false),
        ("A".repeat(64), false),
    ] {
        assert_eq!(session::is_hashed(&format!(".{digits}")), is_hashed);
    }
}

#[test]
fn a_cut_drops_at_most_three_replacements_at_its_start() {
    let after = |count| format!("{}abc", "\u{FFFD}".repeat(count));
    assert_eq!(tail::cut(&after(3), 5), "abc");
    assert_eq!(tail::cut(&after(4), 6), after(3));
}

#[test]
fn text_that_may_have_come_from_exactly_the_limit_is_not_judged() {
    assert_eq!(tail::exceeds("\u{FFFD}ab", 3), None);
}

#[test]
fn a_cut_keeps_no_more_than_its_limit() {
    assert_eq!(tail::cut("abcdéf", 4), "déf");
}
