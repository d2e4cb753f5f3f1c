//! Options that a call does not have. A slip is refused, since the caller counts on its effect.
//! Anything else may be the caller's own data, and draws a warning.

use napi::ValueType;

use super::input::Input;
use super::warnings;
use crate::error::Result;

/// The original's port spreads these over its lookups, so one object may serve them all.
const PORT_LOOKUP_OPTIONS: [&str; 9] = [
    "excludeIds",
    "homeDir",
    "limit",
    "maxCount",
    "owned",
    "pageSize",
    "states",
    "timeoutMs",
    "workdir",
];
/// The same for its ways of running a command.
const PORT_COMMAND_OPTIONS: [&str; 3] = ["command", "sessionId", "suppressInputEcho"];

/// What other calls and other tools name an option, in lower case, and what it is here.
const SYNONYMS: [(&str, &str); 19] = [
    ("abortsignal", "signal"),
    ("baseurl", "url"),
    ("buildargs", "args"),
    ("cwd", "workdir"),
    ("environment", "env"),
    ("envs", "env"),
    ("envvars", "env"),
    ("ignore", "exclude"),
    ("net", "network"),
    ("networking", "network"),
    ("networkmode", "network"),
    ("networkpolicy", "network"),
    ("secrets", "buildSecrets"),
    ("tag", "push"),
    ("timeoutms", "createTimeoutSeconds"),
    ("uid", "user"),
    ("volumes", "mounts"),
    ("workdir", "cwd"),
    ("workingdir", "workdir"),
];

/// A longer one comes before any that it ends with.
const UNITS: [&str; 9] = [
    "seconds", "secs", "sec", "ms", "bytes", "mib", "mb", "gib", "gb",
];

/// The options of a method, or of the constructor.
pub struct OptionsOf {
    pub owner: (&'static str, &'static str),
    pub keys: fn() -> Vec<&'static str>,
}

inventory::collect!(OptionsOf);

pub fn check(options: &Input, known: &[&'static str]) -> Result<()> {
    // An object that cannot be listed may still have its fields read.
    let given = options.leniently(Input::keys).unwrap_or_default();
    for key in given.iter().filter(|key| !known.contains(&key.as_str())) {
        let kind = options.leniently(|options| options.get(key).map(|field| field.kind));
        if matches!(kind, Ok(ValueType::Undefined | ValueType::Null) | Err(_)) {
            continue;
        }
        let owner = match options.path.split('[').next() {
            Some("") | None => name_of(options.origin.owner),
            Some(path) => format!("`{path}`"),
        };
        match advice_on(options, key, known) {
            Some(advice) => {
                let problem = format!("is not an option of {owner}. {advice}");
                return Err(options.get(key)?.invalid(problem));
            }
            None => warnings::unknown_option(options, key, &owner),
        }
    }
    Ok(())
}

/// What to do about a key that is a slip. `None` if it may not be one.
fn advice_on(options: &Input, key: &str, known: &[&'static str]) -> Option<String> {
    if is_in_the_port(options.origin.owner, key) {
        return None;
    }
    if let Some(meant) = nearest(key, known) {
        return Some(format!("Did you mean `{meant}`?"));
    }
    // An item of a list is the caller's own record, which may well have a `name` or a `label`.
    if options.path.ends_with(']') {
        return None;
    }
    let mut owners: Vec<_> = inventory::iter::<OptionsOf>()
        .filter(|other| (other.keys)().iter().any(|name| is_same_word(key, name)))
        .map(|other| name_of(other.owner))
        .collect();
    owners.sort();
    (!owners.is_empty()).then(|| format!("It belongs to {}", owners.join(", ")))
}

fn is_in_the_port((object, method): (&str, &str), key: &str) -> bool {
    let shared: &[&str] = match method {
        "findByLabels" | "findAllByLabels" | "countByLabels" | "getById" => &PORT_LOOKUP_OPTIONS,
        "exec" | "runScript" | "startExec" | "startScript" => &PORT_COMMAND_OPTIONS,
        _ => &[],
    };
    object == "runtime" && shared.contains(&key)
}

fn name_of((object, method): (&str, &str)) -> String {
    match object {
        "runtime" => method.to_owned(),
        _ => format!("{object}.{method}"),
    }
}

fn nearest(key: &str, known: &[&'static str]) -> Option<&'static str> {
    let typed = fold(key);
    let is_synonym = |name: &&str| SYNONYMS.contains(&(typed.as_str(), name));
    let names = || known.iter().copied();
    (names().find(|name| is_same_word(key, name)))
        .or_else(|| names().find(is_synonym))
        .or_else(|| names().find(|name| is_misspelling(&typed, &fold(name))))
}

/// Whether two names differ in nothing but letter case, separators and a unit.
fn is_same_word(one: &str, other: &str) -> bool {
    without_unit(&fold(one)) == without_unit(&fold(other))
}

fn is_misspelling(typed: &str, name: &str) -> bool {
    // Among short words, one edit often leads to another real word.
    let allowed_edits = match name.len() {
        ..=3 => 0,
        4..=7 => 1,
        _ => 2,
    };
    let is_near = |one: &str, other: &str| {
        one.len().abs_diff(other.len()) <= allowed_edits
            && strsim::damerau_levenshtein(one, other) <= allowed_edits
    };
    let is_shuffled = || sorted(typed) == sorted(name);
    is_near(typed, name)
        || is_near(without_unit(typed), without_unit(name))
        || (allowed_edits == 0 && is_shuffled())
}

fn fold(name: &str) -> String {
    let letters = name.chars().filter(|letter| letter.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

fn without_unit(name: &str) -> &str {
    let stem = UNITS.iter().find_map(|unit| name.strip_suffix(unit));
    stem.filter(|stem| stem.len() > 2).unwrap_or(name)
}

fn sorted(name: &str) -> Vec<char> {
    let mut letters: Vec<_> = name.chars().collect();
    letters.sort_unstable();
    letters
}
