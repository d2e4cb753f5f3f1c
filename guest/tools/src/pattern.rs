//! Reads a glob as Node does: braces first, and then one step for each name of a path.

use guest_protocol::tools::{Outcome, Refusal};

/// Braces multiply, so a short pattern could otherwise fill the memory.
const MAX_ALTERNATIVES: usize = 4096;
const MAX_PATTERN_BYTES: usize = 4096;

pub enum Step {
    Name(String),
    Wildcard(glob::Pattern),
    /// `**`.
    AnyFolders,
}

pub struct Pattern {
    pub is_absolute: bool,
    pub steps: Vec<Step>,
    /// Whether it ends with a slash.
    pub wants_folder: bool,
}

pub fn parse_all(globs: &[String]) -> Outcome<Vec<Pattern>> {
    let mut patterns = Vec::new();
    for glob in globs.iter().filter(|glob| !glob.is_empty()) {
        let refused = |problem: &str| Refusal::Glob(problem.to_owned());
        if glob.len() > MAX_PATTERN_BYTES {
            return Err(refused("it is over 4,096 bytes"));
        }
        if (["?(", "*(", "+(", "@(", "!(", "[[:"].iter()).any(|start| glob.contains(start)) {
            return Err(refused(
                "forms such as @(a|b) and [[:alpha:]] are not supported. Use {a,b} and [a-z], and [(] for a bracket after a wildcard",
            ));
        }
        let plain = expand(glob).ok_or_else(|| refused("its braces give over 4,096 patterns"))?;
        patterns.extend(plain.iter().map(|glob| Pattern::of(glob)));
    }
    Ok(patterns)
}

impl Pattern {
    fn of(glob: &str) -> Self {
        let names = glob.split('/').filter(|name| !matches!(*name, "" | "."));
        Self {
            is_absolute: glob.starts_with('/'),
            steps: names.map(Step::of).collect(),
            wants_folder: glob.ends_with('/'),
        }
    }
}

impl Step {
    fn of(name: &str) -> Self {
        if name == "**" {
            return Self::AnyFolders;
        }
        let mut letters = Vec::from_iter(name.replace("[^", "[!").chars());
        letters.dedup_by(|one, other| (*one, *other) == ('*', '*'));
        let text = String::from_iter(letters);
        // A bracket that is never closed stands for itself.
        match glob::Pattern::new(&text).or_else(|_| glob::Pattern::new(&text.replace('[', "[[]"))) {
            Ok(pattern) if name.contains(['*', '?', '[']) => Self::Wildcard(pattern),
            _ => Self::Name(name.to_owned()),
        }
    }

    pub fn matches(&self, name: &str, includes_hidden: bool) -> bool {
        let is_visible = includes_hidden || !name.starts_with('.');
        match self {
            Self::Name(wanted) => name == wanted,
            _ if name == ".." => false,
            Self::AnyFolders => is_visible,
            Self::Wildcard(pattern) => {
                (is_visible || pattern.as_str().starts_with('.')) && pattern.matches(name)
            }
        }
    }
}

/// `None` if there are too many.
fn expand(glob: &str) -> Option<Vec<String>> {
    let (mut plain, mut waiting) = (Vec::new(), vec![glob.to_owned()]);
    while let Some(glob) = waiting.pop() {
        let group = |(open, _)| Some((open, choices_at(&glob[open..])?));
        match glob.match_indices('{').find_map(group) {
            Some((open, (choices, length))) => {
                let (before, after) = (&glob[..open], &glob[open + length..]);
                waiting.extend(choices.iter().map(|it| format!("{before}{it}{after}")));
            }
            None => plain.push(glob),
        }
        if plain.len() + waiting.len() > MAX_ALTERNATIVES {
            return None;
        }
    }
    Some(plain)
}

/// The choices of the braces that start `text`, and how long those are. `None` if they are only text.
fn choices_at(text: &str) -> Option<(Vec<String>, usize)> {
    let (mut choices, mut depth, mut start) = (Vec::new(), 0, 1);
    for (index, letter) in text.char_indices() {
        match (letter, depth) {
            ('}', 1) if choices.is_empty() => return Some((range_of(&text[1..index])?, index + 1)),
            (',' | '}', 1) => {
                choices.push(text[start..index].to_owned());
                start = index + 1;
                if letter == '}' {
                    return Some((choices, start));
                }
            }
            ('{', _) => depth += 1,
            ('}', _) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Reads `1..3`, `01..10` or `a..c`.
fn range_of(text: &str) -> Option<Vec<String>> {
    let (first, last) = text.split_once("..")?;
    if let (Ok(from), Ok(to)) = (first.parse::<u32>(), last.parse::<u32>()) {
        let is_padded = |number: &str| number.len() > 1 && number.starts_with('0');
        let width = match is_padded(first) || is_padded(last) {
            true => first.len().max(last.len()),
            false => 0,
        };
        let numbers = (from.min(to)..=from.max(to)).take(MAX_ALTERNATIVES + 1);
        return Some(numbers.map(|number| format!("{number:0width$}")).collect());
    }
    let letter = |text: &str| text.parse().ok().filter(char::is_ascii_alphabetic);
    let (from, to) = (letter(first)?, letter(last)?);
    Some((from.min(to)..=from.max(to)).map(String::from).collect())
}
