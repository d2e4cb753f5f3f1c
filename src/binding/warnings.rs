//! Input that is allowed, and is probably not what was meant. Refusing it could break a working program.

use super::input::Input;
use super::mailbox::Event;
use crate::provider::Pairs;

const ODD_SPACES: [char; 3] = ['\u{a0}', '\u{200b}', '\u{feff}'];

fn warn(input: &Input, code: &str, message: String) {
    let code = format!("MICROSANDBOX_{code}");
    input
        .origin
        .caller
        .mailbox
        .post(Event::Warning { code, message });
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(64)]
}

pub fn unknown_option(options: &Input, key: &str, owner: &str) {
    let message = format!(
        "{:?} is not an option of {owner}, and is ignored",
        clip(key)
    );
    warn(options, "UNKNOWN_OPTION", message);
}

pub fn command(input: &Input, command: &str) {
    if command.contains("\r\n") || command.ends_with('\r') {
        invisible(input, "command", '\r');
    }
    // In quotes, an odd space is text that someone meant.
    let mut rest = command;
    while let Some(at) =
        rest.find(|found| matches!(found, '\'' | '"') || ODD_SPACES.contains(&found))
    {
        let (found, after) = rest[at..].split_at(rest[at..].ceil_char_boundary(1));
        if let Some(space) = found.chars().find(|found| ODD_SPACES.contains(found)) {
            return invisible(input, "command", space);
        }
        rest = after.split_once(found).map_or(after, |(_, rest)| rest);
    }
}

pub fn env_for_a_shell(input: &Input, env: &Pairs) {
    let is_plain = |name: &str| {
        let is_word = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        is_word && !name.starts_with(|first: char| first.is_ascii_digit())
    };
    if let Some((name, _)) = env.iter().find(|(name, _)| !is_plain(name)) {
        let message = format!(
            "Most shells drop the variable {:?}, so commands may not see it. Use letters, digits and _, with no digit first",
            clip(name)
        );
        warn(input, "ENV_NAME", message);
    }
}

pub fn env(input: &Input, env: &Pairs) {
    if let Some((name, _)) = env.iter().find(|(_, value)| value.ends_with('\r')) {
        invisible(input, &format!("env.{}", clip(name)), '\r');
    }
}

pub fn path(input: &Input, path: &str) {
    let first = path
        .chars()
        .next()
        .filter(|first| matches!(first, '\u{200b}' | '\u{feff}'));
    let last = path
        .chars()
        .next_back()
        .filter(|last| matches!(last, '\r' | '\n' | '\u{a0}' | '\u{200b}'));
    if let Some(found) = first.or(last) {
        invisible(
            input,
            input.path.rsplit('.').next().unwrap_or_default(),
            found,
        );
    }
}

/// The text itself is never shown, since it may hold a secret.
fn invisible(input: &Input, name: &str, found: char) {
    let what = match found {
        '\r' => r"a carriage return (\r), as in Windows line ends",
        '\n' => r"a line feed (\n)",
        '\u{a0}' => "a no-break space (U+00A0)",
        '\u{200b}' => "a zero-width space (U+200B)",
        _ => "a byte order mark (U+FEFF)",
    };
    let message = format!(
        "`{name}` has {what}. It is passed on unchanged, and becomes part of the word beside it"
    );
    warn(input, "INVISIBLE_CHARACTER", message);
}
