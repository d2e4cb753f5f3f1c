//! Docker's rules for a `.dockerignore`. Unlike git's, each pattern starts at the top of the context,
//! and an exception can reach into a folder that is left out.

use regex::bytes::{RegexBuilder, RegexSet, RegexSetBuilder};

#[derive(Default)]
pub struct Dockerignore {
    patterns: RegexSet,
    is_exception: Vec<bool>,
    /// What each exception has before its first wildcard.
    exception_starts: Vec<String>,
}

impl Dockerignore {
    /// The error says what is wrong.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut rules, mut patterns) = (Self::default(), Vec::new());
        for (index, line) in text.lines().enumerate() {
            if line.starts_with('#') || line.trim().is_empty() {
                continue;
            }
            let exception = line.trim().strip_prefix('!');
            let pattern = clean(exception.unwrap_or(line).trim());
            let regex = regex_of(&pattern);
            if RegexBuilder::new(&regex).build().is_err() {
                return Err(format!("line {} is not a valid pattern", index + 1));
            }
            if exception.is_some() {
                let start = pattern.split(['*', '?', '[', '\\']).next();
                (rules.exception_starts).push(start.unwrap_or_default().to_owned());
            }
            rules.is_exception.push(exception.is_some());
            patterns.push(regex);
        }
        let set = RegexSetBuilder::new(patterns).size_limit(256 << 20).build();
        rules.patterns = set.map_err(|_| "it has too many patterns")?;
        Ok(rules)
    }

    /// The last pattern that matches the path, or a folder above it, decides.
    pub fn leaves_out(&self, path: &[u8]) -> bool {
        let last = self.patterns.matches(path).into_iter().next_back();
        last.is_some_and(|index| !self.is_exception[index])
    }

    /// Whether an exception might match something beneath this folder.
    pub fn may_reach_into(&self, folder: &[u8]) -> bool {
        let folder = [folder, b"/"].concat();
        let mut starts = self.exception_starts.iter().map(String::as_bytes);
        starts.any(|start| start.starts_with(&folder) || folder.starts_with(start))
    }
}

/// As Go's `path.Clean`, and with no slash at the start.
fn clean(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

fn regex_of(pattern: &str) -> String {
    let (mut regex, mut rest) = ("(?s)^".to_owned(), pattern.chars().peekable());
    let literal = |character: char| regex::escape(&character.to_string());
    let mut is_in_class = false;
    while let Some(character) = rest.next() {
        regex += &match character {
            '\\' => literal(rest.next().unwrap_or('\\')),
            '^' | '-' if is_in_class => character.to_string(),
            ']' if is_in_class => {
                is_in_class = false;
                "]".to_owned()
            }
            _ if is_in_class => literal(character),
            '[' => {
                is_in_class = true;
                "[".to_owned()
            }
            '*' if rest.next_if_eq(&'*').is_some() => {
                rest.next_if_eq(&'/');
                // At the start, and before plain text, Docker compares the ends of paths.
                let is_suffix = pattern.strip_prefix("**").is_some_and(|end| {
                    !end.starts_with('/') && !end.contains(['*', '?', '[', '\\'])
                });
                match rest.peek() {
                    Some(_) if !is_suffix => "(?-u:.*/)?".to_owned(),
                    _ => "(?-u:.*)".to_owned(),
                }
            }
            '*' => "(?-u:[^/]*)".to_owned(),
            '?' => "[^/]".to_owned(),
            _ => literal(character),
        };
    }
    if is_in_class {
        return regex;
    }
    regex + "(?:/|$)"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_dockers_manual_says() {
        let cases = [
            ("*/temp*", "somedir/temporary.txt", true),
            ("*/temp*", "temporary.txt", false),
            ("temp?", "tempa", true),
            ("node_modules", "node_modules/a/b", true),
            ("node_modules", "web/node_modules", false),
            ("*.log", "logs/a.log", false),
            ("**/*.go", "a.go", true),
            ("**/*.go", "a/b/c.go", true),
            ("**.go", "a/b/c.go", true),
            ("a/**", "a", false),
            ("a/**/z", "a/z", true),
            ("  /foo/./bar/  ", "foo/bar", true),
            ("build/", "build", true),
            ("#a", "#a", false),
            (" #a", "#a", true),
            (".", "a", false),
            ("{a,b}", "a", false),
            ("a[^x-z]", "ab", true),
            ("a\\*", "ab", false),
            (
                "*.md\n!README*.md\nREADME-secret.md",
                "README-secret.md",
                true,
            ),
            (
                "*.md\nREADME-secret.md\n! README*.md",
                "README-secret.md",
                false,
            ),
            ("*\n!src/keep", "src/keep/file", false),
        ];
        for (rules, path, expected) in cases {
            let rules_read = Dockerignore::parse(rules).unwrap();
            assert_eq!(
                rules_read.leaves_out(path.as_bytes()),
                expected,
                "{rules} {path}"
            );
        }
        assert!(Dockerignore::parse("a\n[b").is_err_and(|problem| problem.contains("line 2")));
    }
}
