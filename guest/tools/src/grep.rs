//! Searches files' lines, with ripgrep's libraries and rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use grep_matcher::LineTerminator;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{
    BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkContextKind, SinkMatch,
};
use guest_protocol::tools::{Grep, Grepped, Line, MAX_FOUND_BYTES, Outcome, Refusal};
use ignore::overrides::OverrideBuilder;
use ignore::{DirEntry, WalkBuilder, WalkParallel, WalkState};
use rustix::io::Errno;

use crate::{at, is_of_kernel, text_of};

const MAX_UNREADABLE: usize = 20;
/// What a line takes in memory and in the reply, besides its text.
const LINE_BYTES: usize = 64;

/// Threads finish files in any order. Keeping the first paths, and not the first finds, gives the
/// same answer each time.
#[derive(Default)]
struct Found {
    files: BTreeMap<PathBuf, Vec<Line>>,
    size: Size,
    unreadable: BTreeSet<String>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    matches: u64,
    bytes: usize,
}

struct FileSearch<'a> {
    grep: &'a Grep,
    lines: Vec<Line>,
    size: Size,
}

pub fn run(grep: &Grep) -> Outcome<Grepped> {
    let (top, matcher) = (Path::new(&grep.path), matcher_of(grep)?);
    let about = fs::metadata(top).map_err(at(top))?;
    if !about.is_dir() && !about.is_file() {
        return Err(at(top)(Errno::NXIO));
    }
    File::open(top).map_err(at(top))?;
    let found = Mutex::new(Found::default());
    walk_of(grep)?.run(|| {
        // A file that is named is asked for, whatever it holds.
        let mut searcher = searcher_of(grep, grep.includes_binary || about.is_file());
        let (found, matcher) = (&found, matcher.clone());
        Box::new(move |entry| match entry {
            Ok(entry) => visit(grep, &entry, (&mut searcher, &matcher), found),
            Err(error) => {
                lock(found).note_failure(path_in(&error), error.io_error());
                WalkState::Continue
            }
        })
    });
    Ok(std::mem::take(&mut *lock(&found)).finish(grep))
}

fn matcher_of(grep: &Grep) -> Outcome<RegexMatcher> {
    let matcher = RegexMatcherBuilder::new()
        .fixed_strings(!grep.is_regex)
        .case_insensitive(grep.ignores_case)
        .multi_line(true)
        .crlf(true)
        .build(&grep.pattern);
    matcher.map_err(|error| Refusal::Pattern(error.to_string()))
}

fn searcher_of(grep: &Grep, includes_binary: bool) -> Searcher {
    SearcherBuilder::new()
        .line_terminator(LineTerminator::crlf())
        .binary_detection(match includes_binary {
            true => BinaryDetection::none(),
            false => BinaryDetection::quit(0),
        })
        .before_context(grep.context_lines as usize)
        .after_context(grep.context_lines as usize)
        .build()
}

fn walk_of(grep: &Grep) -> Outcome<WalkParallel> {
    let refused = |error: ignore::Error| Refusal::Glob(error.to_string());
    let mut globs = OverrideBuilder::new(&grep.path);
    for glob in &grep.globs {
        globs.add(glob).map_err(refused)?;
    }
    let mut walk = WalkBuilder::new(&grep.path);
    walk.standard_filters(!grep.includes_ignored)
        .hidden(!grep.includes_hidden)
        .current_dir(&grep.path)
        .overrides(globs.build().map_err(refused)?)
        .filter_entry(|entry| !is_of_kernel(entry.path()));
    if !grep.includes_ignored {
        walk.add_custom_ignore_filename(".rgignore");
    }
    Ok(walk.build_parallel())
}

fn visit(
    grep: &Grep,
    entry: &DirEntry,
    (searcher, matcher): (&mut Searcher, &RegexMatcher),
    found: &Mutex<Found>,
) -> WalkState {
    let path = entry.path();
    if lock(found).is_past_the_end(grep, path) {
        return WalkState::Skip;
    }
    if entry.file_type().is_some_and(|kind| kind.is_file()) {
        let mut search = FileSearch {
            grep,
            lines: Vec::new(),
            size: Size::default(),
        };
        match searcher.search_path(matcher, path, &mut search) {
            Ok(()) if search.lines.is_empty() => {}
            Ok(()) => lock(found).add(grep, path, search.lines),
            Err(error) => lock(found).note_failure(Some(path), Some(&error)),
        }
    }
    WalkState::Continue
}

fn lock(found: &Mutex<Found>) -> MutexGuard<'_, Found> {
    found.lock().unwrap_or_else(PoisonError::into_inner)
}

fn path_in(error: &ignore::Error) -> Option<&Path> {
    match error {
        ignore::Error::WithPath { path, .. } => Some(path),
        ignore::Error::WithDepth { err, .. } => path_in(err),
        _ => None,
    }
}

impl Size {
    fn with(self, line: &Line) -> Self {
        Self {
            matches: self.matches + u64::from(line.is_match),
            bytes: self.bytes + line.text.len() + LINE_BYTES,
        }
    }

    fn of(path: &Path, lines: &[Line]) -> Self {
        let bytes = path.as_os_str().len();
        lines.iter().fold(Self { matches: 0, bytes }, Self::with)
    }

    fn is_over(self, grep: &Grep) -> bool {
        self.matches > grep.max_matches || self.bytes > MAX_FOUND_BYTES
    }
}

impl Found {
    fn is_past_the_end(&self, grep: &Grep, path: &Path) -> bool {
        let last = self.files.last_key_value();
        self.size.is_over(grep) && last.is_some_and(|(last, _)| path > last.as_path())
    }

    /// It keeps a little over the limit, which shows that there was more.
    fn add(&mut self, grep: &Grep, path: &Path, lines: Vec<Line>) {
        let added = Size::of(path, &lines);
        self.size.matches += added.matches;
        self.size.bytes += added.bytes;
        self.files.insert(path.to_owned(), lines);
        while let Some(last) = self.files.last_entry().filter(|_| self.size.is_over(grep)) {
            let spare = Size::of(last.key(), last.get());
            let rest = Size {
                matches: self.size.matches - spare.matches,
                bytes: self.size.bytes - spare.bytes,
            };
            if !rest.is_over(grep) {
                break;
            }
            last.remove();
            self.size = rest;
        }
    }

    /// A file that has gone meanwhile, or a bad line in an ignore file, hides nothing.
    fn note_failure(&mut self, path: Option<&Path>, cause: Option<&io::Error>) {
        if cause.is_some_and(|cause| cause.kind() != io::ErrorKind::NotFound) {
            self.unreadable.extend(path.map(text_of));
        }
        if self.unreadable.len() > MAX_UNREADABLE {
            self.unreadable.pop_last();
        }
    }

    fn finish(self, grep: &Grep) -> Grepped {
        let mut size = Size::default();
        let mut fitting = |(path, lines): (PathBuf, Vec<Line>)| {
            size.bytes += path.as_os_str().len();
            let fits = |line: &Line| {
                size = size.with(line);
                !size.is_over(grep)
            };
            let lines = Vec::from_iter(lines.into_iter().take_while(fits));
            (text_of(&path), lines)
        };
        Grepped {
            files: self.files.into_iter().map(&mut fitting).collect(),
            is_truncated: self.size.is_over(grep),
            unreadable: self.unreadable.into_iter().collect(),
        }
    }
}

impl FileSearch<'_> {
    fn is_full(&self) -> bool {
        self.size.matches >= self.grep.max_matches_per_file
    }

    /// Says whether to go on.
    fn push(&mut self, number: Option<u64>, bytes: &[u8], is_match: bool) -> bool {
        let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        let line = Line {
            number: number.unwrap_or_default(),
            text: String::from_utf8_lossy(bytes).into_owned(),
            is_match,
        };
        self.size = self.size.with(&line);
        self.lines.push(line);
        !self.size.is_over(self.grep)
    }
}

impl Sink for FileSearch<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch) -> io::Result<bool> {
        Ok(!self.is_full() && self.push(line.line_number(), line.bytes(), true))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        let is_needless = self.is_full() && *line.kind() == SinkContextKind::Before;
        Ok(!is_needless && self.push(line.line_number(), line.bytes(), false))
    }
}
