//! What the host must know of a Dockerfile before any of it runs: which images it starts from, and on
//! which line each step is. The builder carries it out.

use std::collections::{BTreeSet, HashMap};

use super::as_docker::{MAKE_WORKDIR, leaves_workdir_unmade, mend_heredocs};
use super::log::failure;
use super::syntax::{Instruction, parse};
use super::variables::Variables;
use crate::error::{Error, Result};
use crate::provider::Pairs;

pub struct Outline {
    pub bases: BTreeSet<Base>,
    /// For each stage, the lines of its steps.
    pub lines: Vec<Vec<u32>>,
    /// What the builder is given.
    pub text: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Base {
    pub name: String,
    pub architecture: String,
    pub line: u32,
}

#[derive(Default)]
struct Stage {
    /// The earlier stages that it reads.
    needs: Vec<usize>,
    bases: Vec<Base>,
    lines: Vec<u32>,
}

/// Goes through the stages in their order.
struct Reader<'a> {
    globals: &'a Variables<'a>,
    architecture: &'a str,
    /// In lower case, since Docker takes them in any and Buildah does not.
    names: HashMap<String, usize>,
    stages: Vec<Stage>,
    text: String,
}

impl Outline {
    /// `architecture` is the builder's.
    pub fn of(text: &str, args: &Pairs, target: Option<&str>, architecture: &str) -> Result<Self> {
        let file = parse(text)?;
        let (head, body) = file.instructions.split_at(
            file.instructions
                .iter()
                .take_while(|it| it.keyword == "ARG")
                .count(),
        );
        if body.first().is_none_or(|first| first.keyword != "FROM") {
            return Err(failure(
                body.first().map(|it| it.line),
                "a Dockerfile must begin with FROM",
            ));
        }
        let (mut globals, mut text) = (
            Variables::built_in(args, architecture),
            format!("# escape={}\n", file.escape),
        );
        for arg in head {
            globals.declare(&arg.words);
            text += &arg.source;
        }
        let mut reader = Reader {
            globals: &globals,
            architecture,
            names: HashMap::new(),
            stages: Vec::new(),
            text,
        };
        for stage in body.chunk_by(|_, next| next.keyword != "FROM") {
            reader.read(stage);
        }

        let (mut needed, mut bases) = (BTreeSet::from([reader.index_of(target)?]), BTreeSet::new());
        while let Some(index) = needed.pop_last() {
            needed.extend(&reader.stages[index].needs);
            bases.extend(reader.stages[index].bases.drain(..));
        }
        let lines = reader.stages.into_iter().map(|stage| stage.lines).collect();
        Ok(Self {
            bases,
            lines,
            text: reader.text,
        })
    }
}

impl Reader<'_> {
    fn read(&mut self, instructions: &[Instruction]) {
        let (mut stage, mut variables, mut name) =
            (Stage::default(), self.globals.for_stage(), None);
        for (index, written) in instructions.iter().enumerate() {
            let (mut step, flags) = (written.clone(), written.flag_count());
            let platform =
                (written.words[..flags].iter()).find_map(|flag| flag.strip_prefix("--platform="));
            let platform = variables.expand(platform.unwrap_or_default());
            let architecture = platform.split('/').nth(1).unwrap_or(self.architecture);
            let mut source =
                |word: &str| self.resolve(&mut stage, (word, &variables), architecture, written);
            match (written.keyword.as_str(), &mut step.words[flags..]) {
                ("ARG", _) => variables.declare(&written.words),
                ("FROM", [image, rest @ ..]) => {
                    *image = source(image);
                    if let [_, own] = rest {
                        own.make_ascii_lowercase();
                        name = Some(own.clone());
                    }
                }
                _ => (step.words[..flags].iter_mut())
                    .for_each(|flag| *flag = with_sources(flag, &mut source)),
            }
            mend_heredocs(&mut step);
            self.text += &if step == *written {
                step.source
            } else {
                step.rewritten()
            };
            stage.lines.push(written.line);
            if leaves_workdir_unmade(&instructions[index..]) {
                self.text += MAKE_WORKDIR;
                stage.lines.push(written.line);
            }
        }
        self.names
            .extend(name.map(|name| (name, self.stages.len())));
        self.stages.push(stage);
    }

    /// Notes the stage or the image that a word names, and gives the word as the builder should have it.
    fn resolve(
        &self,
        stage: &mut Stage,
        (word, variables): (&str, &Variables),
        architecture: &str,
        step: &Instruction,
    ) -> String {
        let name = variables.expand(word);
        let by_number = name
            .parse()
            .ok()
            .filter(|at| step.keyword != "FROM" && *at < self.stages.len());
        if let Some(earlier) = by_number.or(self.names.get(&name.to_ascii_lowercase()).copied()) {
            stage.needs.push(earlier);
            return name.to_ascii_lowercase();
        }
        if name != "scratch" {
            stage.bases.push(Base {
                name: if name.is_empty() {
                    word.to_owned()
                } else {
                    name
                },
                architecture: architecture.to_owned(),
                line: step.line,
            });
        }
        word.to_owned()
    }

    fn index_of(&self, target: Option<&str>) -> Result<usize> {
        let Some(target) = target else {
            return Ok(self.stages.len() - 1);
        };
        self.names.get(target).copied().ok_or_else(|| {
            let names = Vec::from_iter(BTreeSet::from_iter(self.names.keys().cloned())).join(", ");
            let known = if names.is_empty() { "none" } else { &names };
            Error::invalid(
                "target",
                format!("is not a stage of the Dockerfile, which names {known}"),
            )
        })
    }
}

/// Passes what `--from=`, or the `from=` of a mount, names through `source`.
fn with_sources(flag: &str, source: &mut impl FnMut(&str) -> String) -> String {
    let mut field = |field: &str| match field.strip_prefix("from=") {
        Some(word) => format!("from={}", source(word)),
        None => field.to_owned(),
    };
    match flag.strip_prefix("--mount=") {
        Some(fields) => format!(
            "--mount={}",
            Vec::from_iter(fields.split(',').map(field)).join(",")
        ),
        None => format!("--{}", field(&flag["--".len()..])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_images_that_the_target_needs_are_named() {
        let text = r#"
ARG REGISTRY=example.test VERSION="3" NOTE="not REGISTRY= this"
ARG TOOLS=${REGISTRY}/tools:${TAG:-v$VERSION} FLAVOUR
FROM unused AS spare
FROM --platform=linux/riscv64 data${FLAVOUR:+-$FLAVOUR}
from $TOOLS as Tools-arm64
FROM tools-$TARGETARCH AS final
COPY \
  # a comment

  --from=1 a a
RUN --mount=type=bind,from=mounted,target=/m echo $((1 << 2)) "<<NO" && cat <<-'END' >a
FROM not-an-instruction
	END
USER 1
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
                "mounted arm64 12"
            ]
        );
        assert_eq!(outline.lines[3], [7, 8, 12, 15]);
    }
}
