//! Finds the paths that match globs. It follows all of them in one walk, and lists only the folders in
//! which a wildcard has to be matched.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use guest_protocol::tools::{Glob, GlobMatch, Globbed, MAX_FOUND_BYTES, Outcome, Target};
use rustix::fs::{Dir, FileType, Mode, OFlags};

use crate::pattern::{Pattern, Step, parse_all};
use crate::{at, is_of_kernel};

/// What a match takes in the reply, besides its path.
const MATCH_BYTES: usize = 32;

/// Each is a pattern's index, and how many of its steps the path so far has used up.
type Progress = BTreeSet<(usize, usize)>;

struct Walk<'a> {
    glob: &'a Glob,
    wanted: Vec<Pattern>,
    excluded: Vec<Pattern>,
    found: Globbed,
    bytes: usize,
}

pub fn run(glob: &Glob) -> Outcome<Globbed> {
    let mut walk = Walk {
        glob,
        wanted: parse_all(&glob.patterns)?,
        excluded: parse_all(&glob.excluded)?,
        found: Globbed::default(),
        bytes: 0,
    };
    let top = Path::new(&glob.path);
    if glob.is_detailed && walk.wanted.iter().any(|pattern| !pattern.is_absolute) {
        fs::read_dir(top).map_err(at(top))?;
    }
    // An exclusion holds whichever way it and a pattern spell the path.
    let mut in_top = start(&walk.excluded, true);
    for name in top.iter().skip(1) {
        in_top = advance(
            &walk.excluded,
            &in_top,
            &name.to_string_lossy(),
            (true, true),
        );
    }
    in_top.extend(start(&walk.excluded, false));
    for (root, is_absolute, excluded) in [
        ("", false, in_top),
        ("/", true, start(&walk.excluded, true)),
    ] {
        let wanted = start(&walk.wanted, is_absolute);
        if !wanted.is_empty() && top.join(root).is_dir() {
            walk.visit(Path::new(root), FileType::Directory, &wanted, &excluded);
        }
    }
    Ok(walk.found)
}

impl Walk<'_> {
    /// The limit on a path's length bounds the depth.
    fn visit(&mut self, path: &Path, kind: FileType, wanted: &Progress, excluded: &Progress) {
        let whole = Path::new(&self.glob.path).join(path);
        let is_folder =
            kind == FileType::Directory || (kind == FileType::Symlink && whole.is_dir());
        if is_done(&self.excluded, excluded, is_folder) {
            return;
        }
        if is_done(&self.wanted, wanted, is_folder) {
            self.add(path, &whole, kind);
        }
        if !is_folder {
            return;
        }
        for (name, kind) in self.candidates(&whole, wanted) {
            let text = name.to_string_lossy();
            let is_entered = kind != FileType::Symlink && !is_of_kernel(&whole.join(&name));
            let next = advance(
                &self.wanted,
                wanted,
                &text,
                (self.glob.includes_hidden, is_entered),
            );
            if !next.is_empty() && !self.found.is_truncated {
                let excluded = advance(&self.excluded, excluded, &text, (true, true));
                self.visit(&path.join(&name), kind, &next, &excluded);
            }
        }
    }

    /// As in Node, a folder that cannot be listed has no matches.
    fn candidates(&self, folder: &Path, wanted: &Progress) -> BTreeMap<OsString, FileType> {
        let kind_of = |name: &OsString| {
            let about = fs::symlink_metadata(folder.join(name)).ok()?;
            Some(FileType::from_raw_mode(about.mode()))
        };
        let (mut names, mut needs_listing) = (BTreeMap::new(), false);
        for step in (wanted.iter()).filter_map(|&(index, used)| self.wanted[index].steps.get(used))
        {
            match step {
                Step::Name(name) => names.extend(kind_of(&name.into()).map(|it| (name.into(), it))),
                _ => needs_listing = true,
            }
        }
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let list = || Dir::new(rustix::fs::open(folder, flags, Mode::empty()).ok()?).ok();
        for entry in needs_listing
            .then(list)
            .flatten()
            .into_iter()
            .flatten()
            .flatten()
        {
            let name = std::ffi::OsStr::from_bytes(entry.file_name().to_bytes()).to_owned();
            let kind = Some(entry.file_type()).filter(|kind| *kind != FileType::Unknown);
            if let (false, Some(kind)) =
                (name == "." || name == "..", kind.or_else(|| kind_of(&name)))
            {
                names.insert(name, kind);
            }
        }
        names
    }

    fn add(&mut self, path: &Path, whole: &Path, kind: FileType) {
        self.bytes += path.as_os_str().len() + MATCH_BYTES;
        if self.found.matches.len() as u64 >= self.glob.max_matches || self.bytes > MAX_FOUND_BYTES
        {
            self.found.is_truncated = true;
            return;
        }
        let target = || {
            let about = fs::metadata(whole)
                .or_else(|_| fs::symlink_metadata(whole))
                .ok()?;
            Some(Target {
                kind: FileType::from_raw_mode(about.mode()).as_raw_mode(),
                bytes: about.len(),
                modified_ms: (about.mtime().saturating_mul(1000))
                    .saturating_add((about.mtime_nsec() + 500_000) / 1_000_000),
            })
        };
        self.found.matches.push(GlobMatch {
            path: path.as_os_str().as_bytes().to_vec().into(),
            kind: kind.as_raw_mode(),
            target: self.glob.is_detailed.then(target).flatten(),
        });
    }
}

fn start(patterns: &[Pattern], is_absolute: bool) -> Progress {
    let chosen = (0..patterns.len()).filter(|index| patterns[*index].is_absolute == is_absolute);
    chosen
        .flat_map(|index| with_skips(patterns, index, 0))
        .collect()
}

/// `**` may stand for no folder at all.
fn with_skips(
    patterns: &[Pattern],
    index: usize,
    used: usize,
) -> impl Iterator<Item = (usize, usize)> {
    let rest = patterns[index].steps[used..].iter();
    let skips = rest
        .take_while(|step| matches!(step, Step::AnyFolders))
        .count();
    (used..=used + skips).map(move |used| (index, used))
}

/// `**` matches a link, and does not go through it.
fn advance(
    patterns: &[Pattern],
    progress: &Progress,
    name: &str,
    (includes_hidden, is_entered): (bool, bool),
) -> Progress {
    let mut next = Progress::new();
    for &(index, used) in progress {
        let steps = &patterns[index].steps;
        match steps
            .get(used)
            .filter(|step| step.matches(name, includes_hidden))
        {
            Some(Step::AnyFolders) if is_entered => next.extend(with_skips(patterns, index, used)),
            Some(Step::AnyFolders) if used + 1 < steps.len() => {}
            Some(_) => next.extend(with_skips(patterns, index, used + 1)),
            None => {}
        }
    }
    next
}

fn is_done(patterns: &[Pattern], progress: &Progress, is_folder: bool) -> bool {
    progress.iter().any(|&(index, used)| {
        used == patterns[index].steps.len() && (is_folder || !patterns[index].wants_folder)
    })
}
