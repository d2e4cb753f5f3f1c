//! The builder's output: what the caller is shown, and which step it has come to.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::secrets::Redactor;
use crate::error::Error;
use crate::text::{keep_tail, lossy};

const KEPT_BYTES: usize = 64 << 10;
const QUOTED_BYTES: usize = 2000;
const LINE_START_BYTES: usize = 64;
/// Buildah's lines about the host's own server, which would mean nothing to a reader.
const NOISE: [&[u8]; 2] = [b"--> Pushing cache ", b"--> Cache pulled from remote "];

/// Such as `[2/3] STEP 4/7: RUN make`. A build of one stage has no brackets.
static STEP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)^(?:\[(\d+)/\d+\] )?STEP (\d+)/(\d+): ").expect("the pattern is valid")
});

pub struct Log {
    redactor: Redactor,
    tail: Vec<u8>,
    line_start: Vec<u8>,
    /// The stage, the step and the stage's number of steps, counted from 1.
    step: Option<[usize; 3]>,
}

impl Log {
    pub fn new(redactor: Redactor) -> Self {
        Self {
            redactor,
            tail: Vec::new(),
            line_start: Vec::new(),
            step: None,
        }
    }

    /// Gives what may be shown.
    pub fn take(&mut self, data: &[u8]) -> Vec<u8> {
        let mut shown = Vec::new();
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            let held = if may_be_noise(&self.line_start) {
                self.line_start.clone()
            } else {
                Vec::new()
            };
            let room = LINE_START_BYTES - self.line_start.len();
            self.line_start.extend(piece.iter().take(room));
            if !may_be_noise(&self.line_start) {
                shown.extend([&held, piece].concat());
            }
            if piece.ends_with(b"\n") {
                self.step = step_of(&self.line_start).or(self.step);
                self.line_start.clear();
            }
        }
        // This comes last, since a short secret may also be a part of Buildah's own lines.
        let shown = self.redactor.pass(&shown);
        self.tail.extend(&shown);
        if self.tail.len() > 2 * KEPT_BYTES {
            keep_tail(&mut self.tail, KEPT_BYTES);
        }
        shown
    }

    /// `lines` are those of each stage's steps.
    pub fn failure(&self, lines: &[Vec<u32>], exit_code: Option<i64>) -> Error {
        let line = self.step.and_then(|[stage, step, steps]| {
            let lines = lines.get(stage.checked_sub(1)?)?;
            // A base's ONBUILD adds steps after FROM, which are then taken for that.
            let from_end = steps.checked_sub(step)?;
            lines.iter().rev().nth(from_end).or(lines.first()).copied()
        });
        let end = |bytes| {
            let mut tail = self.tail.trim_ascii_end().to_vec();
            keep_tail(&mut tail, bytes);
            lossy(tail)
        };
        let code = exit_code.map_or_else(String::new, |code| format!(", with exit code {code}"));
        Error::BuildFailed {
            message: format!(
                "{}{code}. Its output ends with:\n{}",
                failed_at(line),
                end(QUOTED_BYTES)
            ),
            line,
            exit_code,
            output: end(KEPT_BYTES),
        }
    }
}

/// For a fault that the host has found.
pub fn failure(line: Option<u32>, problem: &str) -> Error {
    Error::BuildFailed {
        message: format!("{}: {problem}", failed_at(line)),
        line,
        exit_code: None,
        output: String::new(),
    }
}

fn failed_at(line: Option<u32>) -> String {
    match line {
        Some(line) => format!("The build failed at line {line} of the Dockerfile"),
        None => "The build failed".to_owned(),
    }
}

fn may_be_noise(line_start: &[u8]) -> bool {
    (NOISE.iter()).any(|noise| noise.starts_with(line_start) || line_start.starts_with(noise))
}

fn step_of(line: &[u8]) -> Option<[usize; 3]> {
    let found = STEP.captures(line)?;
    let number = |index| {
        str::from_utf8(found.get(index)?.as_bytes())
            .ok()?
            .parse()
            .ok()
    };
    Some([number(1).unwrap_or(1), number(2)?, number(3)?])
}
