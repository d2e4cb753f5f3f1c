//! Copies a file or a tree, as Node's `cp` does.

use std::collections::HashSet;
use std::fs::{self, File, FileTimes, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};

use guest_protocol::tools::{CopyTree, Obstacle, Outcome, Refusal};

use crate::{at, text_of};

struct Copier<'a> {
    options: &'a CopyTree,
    skipped: HashSet<PathBuf>,
    /// The folders that are being written to, by device and inode.
    destinations: HashSet<(u64, u64)>,
}

pub fn run(options: &CopyTree) -> Outcome<()> {
    let (from, to) = (Path::new(&options.from), Path::new(&options.to));
    let mut copier = Copier {
        options,
        skipped: options.skipped.iter().map(|path| from.join(path)).collect(),
        destinations: HashSet::new(),
    };
    let source = copier.about(from).map_err(at(from))?;
    let is_source = |path: &Path| fs::metadata(path).is_ok_and(|it| id_of(&it) == id_of(&source));
    if source.is_dir() && simplified(to).ancestors().skip(1).any(is_source) {
        return Err(refusal(Obstacle::IntoItself, to));
    }
    if let Some(parent) = to.parent() {
        fs::create_dir_all(parent).map_err(at(parent))?;
    }
    copier.copy(from, to)
}

impl Copier<'_> {
    fn about(&self, path: &Path) -> io::Result<Metadata> {
        match self.options.follows_links {
            true => fs::metadata(path),
            false => fs::symlink_metadata(path),
        }
    }

    /// The limit on a path's length bounds the depth.
    fn copy(&mut self, from: &Path, to: &Path) -> Outcome<()> {
        let source = self.about(from).map_err(at(from))?;
        let existing = match self.about(to) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            about => Some(about.map_err(at(to))?),
        };
        if let Some(obstacle) = self.obstacle(&source, existing.as_ref()) {
            let is_sources = matches!(obstacle, Obstacle::NotRecursive);
            return Err(refusal(obstacle, if is_sources { from } else { to }));
        }
        if source.is_dir() {
            self.copy_folder(from, to, &source, existing.is_none())
        } else if source.is_symlink() {
            self.copy_link(from, to, existing.is_some_and(|it| it.is_symlink()))
        } else if existing.is_none() || self.options.replaces {
            self.copy_file(from, to, &source, existing.is_some())
        } else if self.options.refuses_existing {
            Err(refusal(Obstacle::Exists, to))
        } else {
            Ok(())
        }
    }

    fn obstacle(&self, source: &Metadata, existing: Option<&Metadata>) -> Option<Obstacle> {
        Some(match existing {
            Some(existing) if id_of(existing) == id_of(source) => Obstacle::IntoItself,
            Some(existing) if source.is_dir() && !existing.is_dir() => Obstacle::FolderOverFile,
            Some(existing) if !source.is_dir() && existing.is_dir() => Obstacle::FileOverFolder,
            // A link has led into the copy, which would then never end.
            _ if self.destinations.contains(&id_of(source)) => Obstacle::IntoItself,
            _ if source.is_dir() && !self.options.is_recursive => Obstacle::NotRecursive,
            _ if source.file_type().is_socket() => Obstacle::Socket,
            _ if source.file_type().is_fifo() => Obstacle::Fifo,
            _ => return None,
        })
    }

    fn copy_folder(
        &mut self,
        from: &Path,
        to: &Path,
        source: &Metadata,
        is_new: bool,
    ) -> Outcome<()> {
        let names = fs::read_dir(from).and_then(|entries| {
            let names = entries.map(|entry| Ok(entry?.file_name()));
            names.collect::<io::Result<Vec<_>>>()
        });
        let names = names.map_err(at(from))?;
        if is_new {
            fs::create_dir(to).map_err(at(to))?;
        }
        let id = id_of(&fs::metadata(to).map_err(at(to))?);
        self.destinations.insert(id);
        for name in names {
            let child = from.join(&name);
            if !self.skipped.contains(&child) {
                self.copy(&child, &to.join(name))?;
            }
        }
        self.destinations.remove(&id);
        match is_new {
            true => fs::set_permissions(to, source.permissions()).map_err(at(to)),
            false => Ok(()),
        }
    }

    fn copy_link(&self, from: &Path, to: &Path, replaces: bool) -> Outcome<()> {
        let mut target = fs::read_link(from).map_err(at(from))?;
        if !self.options.keeps_link_text && target.is_relative() {
            target = simplified(&from.with_file_name(target));
        }
        if replaces {
            fs::remove_file(to).map_err(at(to))?;
        }
        symlink(target, to).map_err(at(to))
    }

    fn copy_file(&self, from: &Path, to: &Path, source: &Metadata, replaces: bool) -> Outcome<()> {
        // The old file stays if the new one cannot be read.
        File::open(from).map_err(at(from))?;
        if replaces {
            fs::remove_file(to).map_err(at(to))?;
        }
        fs::copy(from, to).map_err(at(to))?;
        let keep_times = || {
            let times = FileTimes::new().set_accessed(source.accessed()?);
            File::open(to)?.set_times(times.set_modified(source.modified()?))
        };
        match self.options.keeps_times {
            true => keep_times().map_err(at(to)),
            false => Ok(()),
        }
    }
}

fn id_of(about: &Metadata) -> (u64, u64) {
    (about.dev(), about.ino())
}

fn refusal(obstacle: Obstacle, path: &Path) -> Refusal {
    let path = text_of(path);
    Refusal::Copy { obstacle, path }
}

/// Resolves `..` by the text alone, as Node's `path.resolve` does.
fn simplified(path: &Path) -> PathBuf {
    let mut simple = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(simple.pop()),
            part => simple.push(part),
        }
    }
    simple
}
