//! From a session id to the name of its run directory, and back.

use guest_protocol::percent::{decode, encode};
use sha2::{Digest, Sha256};

const MAX_PLAIN_BYTES: usize = 120;

/// Encoded, this much still fits in one argument of the admit script.
pub const MAX_ID_BYTES: usize = 40_000;

pub fn directory_name(id: &str) -> String {
    let encoded = encode(id);
    if encoded.len() <= MAX_PLAIN_BYTES {
        return encoded;
    }
    format!(".{}", hex::encode(Sha256::digest(id)))
}

pub fn is_hashed(directory_name: &str) -> bool {
    directory_name.strip_prefix('.').is_some_and(|digits| {
        digits.len() == 64
            && digits
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    })
}

/// The id that leads to this directory. A hashed name needs the encoded id that was `recorded`.
pub fn id_of(name: &str, recorded: &str) -> Option<String> {
    let encoded = if is_hashed(name) { recorded } else { name };
    decode(encoded).filter(|id| directory_name(id) == name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_are_those_of_the_shared_format() {
        let cases = [
            ("sess-1_A".to_owned(), "sess-1_A".to_owned()),
            ("a%2Fb/..".to_owned(), "a%252Fb%2F%2E%2E".to_owned()),
            ("é ~😀".to_owned(), "%C3%A9%20%7E%F0%9F%98%80".to_owned()),
            ("x".repeat(120), "x".repeat(120)),
            ("/".repeat(40), "%2F".repeat(40)),
            (
                "x".repeat(121),
                ".79072a47bfaa54e6057a9ee21e0dea64b9edbfd160c4ccadbb657e64b6d22ee4".to_owned(),
            ),
            (
                "/".repeat(41),
                ".bb432be69e6fe66042488d3161e20c6404e398defd27456fc456009e88788064".to_owned(),
            ),
        ];
        for (id, name) in cases {
            assert_eq!(directory_name(&id), name);
        }
    }

    #[test]
    fn a_name_that_no_id_leads_to_has_none() {
        for name in [
            "%41",
            "%2f",
            "%2",
            "%+1",
            "%FF",
            "%é",
            "a.b",
            ".ab",
            &"x".repeat(121),
        ] {
            assert_eq!(id_of(name, "-"), None, "{name}");
        }
        assert_eq!(
            id_of(&directory_name(&"x".repeat(121)), &"y".repeat(121)),
            None
        );
    }

    proptest! {
        /// A function with an inverse gives distinct ids distinct directories.
        #[test]
        fn a_directory_leads_back_to_its_id(id in "(?s).{1,60}|[%2Fa./]{1,130}") {
            let name = directory_name(&id);
            prop_assert!(name.len() <= MAX_PLAIN_BYTES && !name.contains('/'));
            prop_assert_eq!(name.contains('.'), is_hashed(&name));
            prop_assert_eq!(id_of(&name, &encode(&id)), Some(id));
        }
    }
}
