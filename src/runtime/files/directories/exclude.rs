//! The `exclude` option.

use std::path::Path;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::host_tree::path_from;
use crate::error::{Error, Result};

#[derive(Clone, Default)]
pub struct Exclude {
    names: GlobSet,
    paths: GlobSet,
    pub(super) patterns: Vec<String>,
}

impl Exclude {
    /// `folders` are the ways to write the copy's two folders.
    pub fn new(patterns: &[String], folders: &[String]) -> Result<Self> {
        let (mut names, mut paths) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        let mut all = Vec::new();
        for (index, typed) in patterns.iter().enumerate() {
            let field = format!("exclude[{index}]");
            all.extend(
                readings(typed, folders, &field)?
                    .into_iter()
                    .map(|pattern| (field.clone(), pattern)),
            );
        }
        for (field, pattern) in &all {
            let glob = GlobBuilder::new(pattern.trim_start_matches("./").trim_matches('/'))
                .literal_separator(true)
                .backslash_escape(true)
                .build()
                .map_err(|error| {
                    let problem = format!("is not a glob: {}", error.kind());
                    Error::invalid(field, problem)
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
            patterns: all.into_iter().map(|(_, pattern)| pattern).collect(),
        })
    }

    /// `path` leads from the top folder, and ends in `name`.
    pub(super) fn matches(&self, name: &str, path: &str) -> bool {
        self.names.is_match(name) || self.paths.is_match(path)
    }
}

/// All that a pattern may have been meant to match, since to match too little would send it.
fn readings(typed: &str, folders: &[String], field: &str) -> Result<Vec<String>> {
    let trimmed = typed.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
    if trimmed.split('/').any(|name| name == "..") {
        return Err(Error::invalid(
            field,
            "has `..`, and so could match nothing. Give a path from the top folder",
        ));
    }
    let mut readings = vec![typed.to_owned()];
    readings.extend((trimmed != typed && !trimmed.is_empty()).then(|| trimmed.to_owned()));
    for path in from_top_folder(trimmed, folders) {
        // It may be a glob, or the very name of a folder such as `[id]`.
        readings.push(globset::escape(&path.replace('\\', r"\\")));
        readings.extend(GlobBuilder::new(&path).build().is_ok().then_some(path));
    }
    Ok(readings)
}

/// For a path that lies beneath one of `folders`, the way from there, with a `/` before it.
pub(super) fn from_top_folder(path: &str, folders: &[String]) -> Vec<String> {
    let beneath = |folder: &String| {
        let rest = path_from(Path::new(folder), Path::new(path))?;
        (!rest.is_empty()).then(|| format!("/{rest}"))
    };
    folders.iter().filter_map(beneath).collect()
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
            ("/top/a/*.log", "a/c.log", true),
            ("/top//[id]/", "[id]", true),
            ("/top/b", "a/b", false),
            ("/topmost/b", "b", false),
            (" b\r", "a/b", true),
            (r"\*", "a", false),
            (r"\*", "*", true),
        ] {
            let exclude = Exclude::new(&[pattern.to_owned()], &["/top".to_owned()]).unwrap();
            let name = path.rsplit('/').next().unwrap();
            assert_eq!(exclude.matches(name, path), is_excluded, "{pattern} {path}");
        }
    }
}
