//! What the host must know of a Dockerfile before any of it runs: which images it starts from, and on
//! which line each step is. The builder does all the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use parse_dockerfile::{Dockerfile, Flag, Instruction, Stage};
use regex::{Captures, Regex};

use super::log::failure;
use crate::error::{Error, Result};
use crate::provider::Pairs;

/// No image's name is longer, and an `ARG` that doubles itself stops here.
const MAX_VALUE_CHARS: usize = 1024;
const MAX_NESTING: usize = 8;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)\$(\w+)|\$\{(\w+)(?:(:?)([-+?])((?u:[^${}]*)))?\}";
    Regex::new(pattern).expect("the pattern is valid")
});

pub struct Outline {
    pub bases: BTreeSet<Base>,
    /// For each stage, the lines of its steps.
    pub lines: Vec<Vec<u32>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Base {
    pub name: String,
    pub architecture: String,
    pub line: u32,
}

impl Outline {
    /// `architecture` is the builder's.
    pub fn of(text: &str, args: &Pairs, target: Option<&str>, architecture: &str) -> Result<Self> {
        let file = parse_dockerfile::parse(text).map_err(|error| {
            let line = u32::try_from(error.line()).ok().filter(|line| *line > 0);
            failure(line, &error.to_string())
        })?;
        let stages = Vec::from_iter(file.stages());
        let line_ends = Vec::from_iter(text.match_indices('\n').map(|(at, _)| at));
        let line_of = |offset: usize| line_ends.partition_point(|end| *end < offset) as u32 + 1;
        let globals = Variables::global(&file, args, architecture);

        let mut needed = BTreeSet::from([index_of_target(&stages, target)?]);
        let mut bases = BTreeSet::new();
        while let Some(index) = needed.pop_last() {
            let stage = &stages[index];
            let platform = value_of(&stage.from.options, "platform").next();
            let platform = platform.map(|platform| globals.expand(platform));
            let own = platform.as_ref().and_then(|it| it.split('/').nth(1));
            for (position, (name, offset)) in
                sources_of(stage, globals.clone()).into_iter().enumerate()
            {
                let by_number = name.parse().ok().filter(|at| position > 0 && *at < index);
                let by_name = (stages[..index].iter()).rposition(|it| is_named(it, &name));
                match by_number.or(by_name) {
                    Some(earlier) => drop(needed.insert(earlier)),
                    None if name == "scratch" => {}
                    None => drop(bases.insert(Base {
                        name,
                        architecture: own.unwrap_or(architecture).to_owned(),
                        line: line_of(offset),
                    })),
                }
            }
        }
        let lines_of = |stage: &Stage| {
            let starts = stage.instructions.iter().map(start_of);
            ([stage.from.from.span.start].into_iter().chain(starts))
                .map(line_of)
                .collect()
        };
        let lines = stages.iter().map(lines_of).collect();
        Ok(Self { bases, lines })
    }
}

fn name_of<'a>(stage: &'a Stage) -> Option<&'a str> {
    stage.from.as_.as_ref().map(|(_, name)| &*name.value)
}

fn is_named(stage: &Stage, name: &str) -> bool {
    name_of(stage).is_some_and(|own| own.eq_ignore_ascii_case(name))
}

fn index_of_target(stages: &[Stage], target: Option<&str>) -> Result<usize> {
    let Some(target) = target else {
        return Ok(stages.len() - 1);
    };
    let found = stages.iter().position(|stage| is_named(stage, target));
    found.ok_or_else(|| {
        let names = Vec::from_iter(stages.iter().filter_map(name_of)).join(", ");
        let known = if names.is_empty() { "none" } else { &names };
        Error::invalid(
            "target",
            format!("is not a stage of the Dockerfile, which names {known}"),
        )
    })
}

fn value_of<'a>(flags: &'a [Flag], name: &'a str) -> impl Iterator<Item = &'a str> {
    let named = flags.iter().filter(move |flag| flag.name.value == name);
    named.filter_map(|flag| Some(&*flag.value.as_ref()?.value))
}

/// The stages and images that a stage reads, its base first, each with its offset in the file.
fn sources_of(stage: &Stage, mut variables: Variables) -> Vec<(String, usize)> {
    let mut sources = vec![(
        variables.expand(&stage.from.image.value),
        stage.from.from.span.start,
    )];
    for instruction in stage.instructions {
        let names = match instruction {
            Instruction::Arg(arg) => {
                variables.declare(&arg.arguments.value);
                continue;
            }
            Instruction::Copy(copy) => Vec::from_iter(value_of(&copy.options, "from")),
            Instruction::Run(run) => value_of(&run.options, "mount")
                .flat_map(|mount| mount.split(','))
                .filter_map(|field| field.strip_prefix("from="))
                .collect(),
            _ => continue,
        };
        let at = start_of(instruction);
        sources.extend(names.into_iter().map(|name| (variables.expand(name), at)));
    }
    sources
}

fn start_of(instruction: &Instruction) -> usize {
    let keyword = match instruction {
        Instruction::Add(it) => &it.add,
        Instruction::Arg(it) => &it.arg,
        Instruction::Cmd(it) => &it.cmd,
        Instruction::Copy(it) => &it.copy,
        Instruction::Entrypoint(it) => &it.entrypoint,
        Instruction::Env(it) => &it.env,
        Instruction::Expose(it) => &it.expose,
        Instruction::From(it) => &it.from,
        Instruction::Healthcheck(it) => &it.healthcheck,
        Instruction::Label(it) => &it.label,
        Instruction::Maintainer(it) => &it.maintainer,
        Instruction::Onbuild(it) => &it.onbuild,
        Instruction::Run(it) => &it.run,
        Instruction::Shell(it) => &it.shell,
        Instruction::Stopsignal(it) => &it.stopsignal,
        Instruction::User(it) => &it.user,
        Instruction::Volume(it) => &it.volume,
        Instruction::Workdir(it) => &it.workdir,
        _ => return 0,
    };
    keyword.span.start
}

/// The values of `ARG`s, as far as the name of an image can depend on them.
#[derive(Clone)]
struct Variables<'a> {
    values: BTreeMap<String, String>,
    args: &'a Pairs,
}

impl<'a> Variables<'a> {
    fn global(file: &Dockerfile, args: &'a Pairs, architecture: &str) -> Self {
        let platform = format!("linux/{architecture}");
        let facts = [
            ("PLATFORM", &*platform),
            ("OS", "linux"),
            ("ARCH", architecture),
        ];
        let built_in = ["BUILD", "TARGET"].into_iter().flat_map(|side| {
            facts.map(|(name, value)| (format!("{side}{name}"), value.to_owned()))
        });
        let values = built_in.collect();
        let mut variables = Self { values, args };
        for arg in file.global_args() {
            variables.declare(&arg.arguments.value);
        }
        variables
    }

    fn declare(&mut self, arguments: &str) {
        for word in arguments.split_whitespace() {
            let name = word.split('=').next().unwrap_or(word);
            let given = crate::provider::label(self.args, name).map(str::to_owned);
            let default = || Some(self.expand(word.split_once('=')?.1));
            if let Some(value) = given.or_else(default) {
                self.values.insert(name.to_owned(), value);
            }
        }
    }

    /// A form that is not known here stays as it is, and is then no valid name.
    fn expand(&self, word: &str) -> String {
        let replace = |found: &Captures| {
            let part = |index| found.get(index).map_or("", |part| part.as_str());
            let value = self.values.get(&[part(1), part(2)].concat());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_images_that_the_target_needs_are_named() {
        let text = r#"
ARG REGISTRY=example.test VERSION="3"
ARG TOOLS=${REGISTRY}/tools:${TAG:-v$VERSION} FLAVOUR
FROM unused AS spare
FROM --platform=linux/riscv64 data${FLAVOUR:+-$FLAVOUR}
FROM $TOOLS AS tools-arm64
FROM tools-$TARGETARCH AS final
COPY --from=1 a a
RUN --mount=type=bind,from=mounted,target=/m <<EOF
FROM not-an-instruction
EOF
FROM later
"#;
        let args = [("VERSION", "4"), ("FLAVOUR", "slim"), ("TAG", "undeclared")];
        let args = args
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into();
        let outline = Outline::of(text, &args, Some("final"), "arm64").unwrap();
        let bases = outline
            .bases
            .iter()
            .map(|it| format!("{} {} {}", it.name, it.architecture, it.line));
        assert_eq!(
            Vec::from_iter(bases),
            [
                "data-slim riscv64 5",
                "example.test/tools:v4 arm64 6",
                "mounted arm64 9"
            ]
        );
        assert_eq!(outline.lines[3], [7, 8, 9]);
    }
}
