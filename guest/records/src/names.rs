//! Where a sandbox's records are. A fingerprint names one sandbox through its restarts, and no copy
//! of it.

/// Out of reach of whatever clears temporary folders.
pub const HOMES: &str = "/var/lib";
/// Earlier releases kept runs, and version 1 of the lease, under this folder.
pub const OLD_HOMES: &str = "/var/tmp";
/// The state folder within a home.
pub const RUNS: &str = "microsandbox-run";
/// Within a home, the name of a user's store of checkpoints is this and their uid.
pub const STORE_PREFIX: &str = "checkpoints-";
const PREFIX: &str = "microsandbox-";
const POOL_SUFFIX: &str = "-pool";

pub fn home(fingerprint: &str) -> String {
    format!("{HOMES}/{PREFIX}{fingerprint}")
}

pub fn store_of(fingerprint: &str, uid: u32) -> String {
    format!("{}/{STORE_PREFIX}{uid}", home(fingerprint))
}

pub fn old_home(fingerprint: &str) -> String {
    format!("{OLD_HOMES}/{PREFIX}{fingerprint}")
}

/// It has always belonged to root, so that no tenant can pass its sandbox off as ready.
pub fn pool_home(fingerprint: &str) -> String {
    home(fingerprint) + POOL_SUFFIX
}

/// The fingerprint in the name of any of those three folders.
pub fn fingerprint_in(name: &str) -> Option<&str> {
    let rest = name.strip_prefix(PREFIX)?;
    Some(rest.strip_suffix(POOL_SUFFIX).unwrap_or(rest)).filter(|digits| is_hex(digits, 32))
}

/// Whether a name in a state folder can be a run's. Drafts and marks have a dot elsewhere.
pub fn is_record(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-%".contains(&byte);
    match name.strip_prefix('.') {
        Some(hash) => is_hex(hash, 64),
        None => name.bytes().all(is_plain),
    }
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && (text.bytes()).all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
