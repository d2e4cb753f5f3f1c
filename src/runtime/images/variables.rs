//! The values of a Dockerfile's `ARG`s, as far as the name of an image can depend on them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::provider::{Pairs, label};

/// No image's name is longer, and an `ARG` that doubles itself stops here.
const MAX_VALUE_CHARS: usize = 1024;
const MAX_NESTING: usize = 8;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)\$(\w+)|\$\{(\w+)(?:(:?)([-+?])((?u:[^${}]*)))?\}";
    Regex::new(pattern).expect("the pattern is valid")
});

pub struct Variables<'a> {
    values: BTreeMap<String, String>,
    /// A stage's variables lie over the global ones.
    outer: Option<&'a Variables<'a>>,
    args: &'a Pairs,
}

impl<'a> Variables<'a> {
    pub fn built_in(args: &'a Pairs, architecture: &str) -> Self {
        let platform = format!("linux/{architecture}");
        let facts = [
            ("PLATFORM", &*platform),
            ("OS", "linux"),
            ("ARCH", architecture),
        ];
        let of_side = |side| facts.map(|(name, value)| (format!("{side}{name}"), value.to_owned()));
        let values = ["BUILD", "TARGET"].into_iter().flat_map(of_side).collect();
        Self {
            values,
            outer: None,
            args,
        }
    }

    pub fn for_stage(&'a self) -> Self {
        Self {
            values: BTreeMap::new(),
            outer: Some(self),
            args: self.args,
        }
    }

    pub fn declare(&mut self, words: &[String]) {
        for word in words {
            let name = word.split('=').next().unwrap_or(word);
            let given = label(self.args, name).map(str::to_owned);
            let default = || Some(self.expand(word.split_once('=')?.1));
            if let Some(value) = given.or_else(default) {
                self.values.insert(name.to_owned(), value);
            }
        }
    }

    /// A form that is not known here stays as it is, and is then no valid name.
    pub fn expand(&self, word: &str) -> String {
        let replace = |found: &Captures| {
            let part = |index| found.get(index).map_or("", |part| part.as_str());
            let name = [part(1), part(2)].concat();
            let value = (self.values.get(&name)).or_else(|| self.outer?.values.get(&name));
            let counted = value.filter(|value| part(3).is_empty() || !value.is_empty());
            match (part(4), counted) {
                ("-", None) | ("+", Some(_)) => part(5).to_owned(),
                (_, counted) => counted.cloned().unwrap_or_default(),
            }
        };
        let mut text = word.replace(['"', '\''], "");
        for _ in 0..MAX_NESTING {
            let start = String::from_iter(text.chars().take(MAX_VALUE_CHARS));
            text = VARIABLE.replace_all(&start, replace).into_owned();
        }
        text
    }
}
