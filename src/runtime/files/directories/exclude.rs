//! The `exclude` option.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::error::{Error, Result};

#[derive(Clone, Default)]
pub struct Exclude {
    names: GlobSet,
    paths: GlobSet,
    pub(super) patterns: Vec<String>,
}

impl Exclude {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let (mut names, mut paths) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        for (index, pattern) in patterns.iter().enumerate() {
            let glob = GlobBuilder::new(pattern.trim_start_matches("./").trim_matches('/'))
                .literal_separator(true)
                .backslash_escape(true)
                .build()
                .map_err(|error| {
                    let problem = format!("is not a glob: {}", error.kind());
                    Error::invalid(format!("exclude[{index}]"), problem)
                })?;
            if pattern.contains('/') {
                paths.add(glob);
            } else {
                names.add(glob);
            }
        }
        let too_large = |_| Error::invalid("exclude", "is too large to compile");
        Ok(Self {
            names: names.build().map_err(too_large)?,
            paths: paths.build().map_err(too_large)?,
            patterns: patterns.to_vec(),
        })
    }

    /// `path` leads from the top folder, and ends in `name`.
    pub(super) fn matches(&self, name: &str, path: &str) -> bool {
        self.names.is_match(name) || self.paths.is_match(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slash_ties_a_glob_to_the_top_folder() {
        for (pattern, path, is_excluded) in [
            ("*.log", "a/b/c.log", true),
            ("b", "a/b", true),
            ("b", "a/bb", false),
            ("a/*.log", "a/c.log", true),
            ("a/*.log", "a/b/c.log", false),
            ("a/*.log", "x/a/c.log", false),
            ("a/**/*.log", "a/b/c.log", true),
            ("/b", "b", true),
            ("./b", "b", true),
            ("b/", "b", true),
            ("/b", "a/b", false),
            (r"\*", "a", false),
            (r"\*", "*", true),
        ] {
            let exclude = Exclude::new(&[pattern.to_owned()]).unwrap();
            let name = path.rsplit('/').next().unwrap();
            assert_eq!(exclude.matches(name, path), is_excluded, "{pattern} {path}");
        }
    }
}
