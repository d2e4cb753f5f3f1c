//! Splits a Dockerfile into its instructions, by Docker's rules for comments, continued lines and heredocs.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::log::failure;
use crate::error::{Error, Result, summary};

const KEYWORDS: &str = "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER ONBUILD RUN SHELL STOPSIGNAL USER VOLUME WORKDIR";
const WITH_HEREDOCS: [&str; 4] = ["ADD", "COPY", "ONBUILD", "RUN"];

static HEREDOC: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[0-9]*<<(-?)([^<]+)$").expect("the pattern is valid"));

#[derive(Clone, PartialEq)]
pub struct Instruction {
    pub line: u32,
    /// In upper case.
    pub keyword: String,
    /// With their quotes.
    pub words: Vec<String>,
    pub heredocs: Vec<Heredoc>,
    /// All of its lines, as they were written.
    pub source: String,
}

#[derive(Clone, PartialEq)]
pub struct Heredoc {
    pub name: String,
    pub is_quoted: bool,
    pub body: String,
}

pub struct Dockerfile {
    /// The character that continues a line.
    pub escape: char,
    pub instructions: Vec<Instruction>,
}

impl Instruction {
    /// How many of its words are options, such as `--from=build`.
    pub fn flag_count(&self) -> usize {
        self.words
            .iter()
            .take_while(|word| word.starts_with("--"))
            .count()
    }

    /// From its words, and no longer from its source.
    pub fn rewritten(&self) -> String {
        let mut text = format!("{} {}\n", self.keyword, self.words.join(" "));
        text.extend(
            self.heredocs
                .iter()
                .map(|it| format!("{}{}\n", it.body, it.name)),
        );
        text
    }
}

pub fn parse(text: &str) -> Result<Dockerfile> {
    let lines = Vec::from_iter(text.lines());
    let last_places =
        HashMap::<_, _>::from_iter((lines.iter().map(|it| it.trim_start_matches('\t'))).zip(0..));
    let is_skipped = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let (escape, mut instructions, mut next) = (escape_of(&lines), Vec::new(), 0);
    while let Some(first) = (next..lines.len()).find(|at| !is_skipped(lines[*at])) {
        let mut joined = String::new();
        for at in (first..lines.len()).filter(|at| !is_skipped(lines[*at])) {
            let continued = lines[at].trim_end().strip_suffix(escape);
            joined += continued.unwrap_or(lines[at]);
            next = at + 1;
            if continued.is_none() {
                break;
            }
        }
        let line = u32::try_from(first + 1).unwrap_or(u32::MAX);
        let mut words = words_of(&joined, escape).into_iter();
        let keyword = words.next().unwrap_or_default().to_uppercase();
        if !KEYWORDS.split(' ').any(|known| known == keyword) {
            return Err(failure(
                Some(line),
                &format!("{:?} is not an instruction", summary(&keyword)),
            ));
        }
        let (words, mut heredocs) = (Vec::from_iter(words), Vec::new());
        let has_arithmetic = joined.contains("((");
        for opener in words.iter().filter(|_| WITH_HEREDOCS.contains(&&*keyword)) {
            let Some(found) = HEREDOC.captures(opener) else {
                continue;
            };
            let (allows_tabs, name) = (
                &found[1] == "-",
                found[2].replace(['"', '\''], "").trim().to_owned(),
            );
            // It may be a shift in the shell's arithmetic.
            if has_arithmetic && last_places.get(&*name).is_none_or(|last| *last < next) {
                continue;
            }
            let is_end = |line: &&str| {
                *line == name || (allows_tabs && line.trim_start_matches('\t') == name)
            };
            let length = lines[next..].iter().position(is_end);
            let end = next + length.ok_or_else(|| unended(line, &name))?;
            heredocs.push(Heredoc {
                is_quoted: found[2].contains(['"', '\'']),
                body: text_of(&lines[next..end]),
                name,
            });
            next = end + 1;
        }
        let source = text_of(&lines[first..next]);
        instructions.push(Instruction {
            line,
            keyword,
            words,
            heredocs,
            source,
        });
    }
    Ok(Dockerfile {
        escape,
        instructions,
    })
}

fn unended(line: u32, name: &str) -> Error {
    let name = summary(name);
    let advice = format!("A line must hold only {name:?}, with no space before or after it");
    failure(Some(line), &format!("its heredoc has no end. {advice}"))
}

fn text_of(lines: &[&str]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

/// Directives such as `# escape=` count only at the very top.
fn escape_of(lines: &[&str]) -> char {
    let mut directives = lines
        .iter()
        .map_while(|line| line.strip_prefix('#')?.split_once('='));
    match directives
        .any(|(name, value)| name.trim().eq_ignore_ascii_case("escape") && value.trim() == "`")
    {
        true => '`',
        false => '\\',
    }
}

/// Quoted spaces stay within their words, and so does one after `<<`.
fn words_of(line: &str, escape: char) -> Vec<String> {
    let (mut words, mut quote, mut is_escaped) = (vec![String::new()], None, false);
    for character in line.chars() {
        let word = words.last_mut().expect("there is a word");
        let goes_on = quote.is_some() || is_escaped || word == "<<" || word == "<<-";
        if character.is_whitespace() && !goes_on {
            words.push(String::new());
            continue;
        }
        word.push(character);
        match quote {
            _ if is_escaped => is_escaped = false,
            Some(open) if open == character => quote = None,
            None if character == '"' || character == '\'' => quote = Some(character),
            _ => is_escaped = character == escape && quote != Some('\''),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}
