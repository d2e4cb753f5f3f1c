//! What differs between a checkpoint and another, or the folder as it is.

use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use guest_nodes::open_beneath;
use guest_protocol::checkpoint::{Change, Content, Diff, MAX_PATCH_BYTES, Output, Problem};
use guest_protocol::tools::Outcome;
use guest_protocol::tree::NodeKind;
use rustix::fs::{OFlags, readlinkat};

use super::folder::{Folder, open_in};
use super::ignored::{DOT_GIT, Rules, Side};
use super::objects::{Objects, check_depth};
use super::patch::{self, Version};
use super::scan::{Exclusions, Scan};
use super::tree::{self, Entry, beneath, differences, is_folder};
use super::{data_out, refuse};
use crate::{at, send};

const CHANGES_AT_ONCE: usize = 512;

pub struct Comparison<'a> {
    pub objects: &'a Objects,
    pub folder: &'a Folder,
    /// The new side.
    pub scan: &'a Scan,
    pub exclusions: &'a Exclusions,
    pub request: &'a Diff,
}

impl Comparison<'_> {
    pub fn run(&self, old: Content) -> Outcome<()> {
        let (mut changes, around) = (Vec::new(), Rules::around(&self.folder.path));
        self.compare(
            Path::new(""),
            [Some(old), Some(self.scan.top)],
            [&around, &around],
            &mut changes,
        )?;
        if self.request.wants_patch {
            self.write_patch(&changes)?;
        }
        let mut changes = changes.into_iter().peekable();
        while changes.peek().is_some() {
            let some = changes.by_ref().take(CHANGES_AT_ONCE).collect();
            send(&Ok(Output::Changes(some))).map_err(at(&self.folder.path))?;
        }
        Ok(())
    }

    fn compare(
        &self,
        path: &Path,
        folders: [Option<Content>; 2],
        outer: [&Rules; 2],
        changes: &mut Vec<Change>,
    ) -> Outcome<()> {
        check_depth(path)?;
        let entries = [self.entries(folders[0])?, self.entries(folders[1])?];
        let enter = |side: usize| match self.request.includes_ignored {
            true => Ok(Rules::default()),
            false => outer[side].enter(self, path, &entries[side]),
        };
        let rules = [enter(0)?, enter(1)?];
        for (name, old, new) in differences(&entries[0], &entries[1]) {
            let (path, is_folder) = (
                beneath(path, name),
                old.or(new).is_some_and(|it| is_folder(&it)),
            );
            let is_git = name == DOT_GIT;
            // As if the old side had been committed, a path counts unless each side that has it ignores it.
            let counts = |side: usize| {
                [old, new][side].is_some()
                    && !rules[side].ignores(&self.folder.path.join(&path), is_folder)
            };
            let is_wanted = if is_git {
                self.request.includes_git
            } else {
                counts(0) || counts(1)
            };
            if !is_wanted || self.exclusions.has(&path, is_folder) {
                continue;
            }
            if !is_folder || old.is_none() || new.is_none() {
                let path = Bytes::copy_from_slice(path.as_os_str().as_bytes());
                changes.push(Change { path, old, new });
            }
            if is_folder {
                let none = Rules::default();
                self.compare(
                    &path,
                    [old, new],
                    if is_git { [&none; 2] } else { rules.each_ref() },
                    changes,
                )?;
            }
        }
        Ok(())
    }

    fn write_patch(&self, changes: &[Change]) -> Outcome<()> {
        let (mut out, mut room) = (data_out(), MAX_PATCH_BYTES);
        for change in changes.iter().filter(|change| !change.is_folder()) {
            let path = beneath(Path::new(""), &change.path);
            let is_same = change
                .old
                .zip(change.new)
                .is_some_and(|(old, new)| (old.kind, old.hash) == (new.kind, new.hash));
            let version = |content: Option<Content>| match content {
                None => Ok(None),
                Some(content) if is_same => Ok(Some(Version::of(content, Vec::new()))),
                Some(content) if content.size > room => refuse(Problem::PatchTooLarge),
                Some(content) => Ok(Some(Version::of(content, self.read(&path, content)?))),
            };
            let text = patch::of_file(&change.path, version(change.old)?, version(change.new)?);
            room = room
                .checked_sub(text.len() as u64)
                .map_or(refuse(Problem::PatchTooLarge), Ok)?;
            out.write_all(&text).map_err(at(&path))?;
        }
        out.flush().map_err(at(&self.folder.path))
    }
}

impl Side for Comparison<'_> {
    fn top(&self) -> &Path {
        &self.folder.path
    }

    fn entries(&self, folder: Option<Content>) -> Outcome<Vec<Entry>> {
        let unstored = folder.and_then(|folder| self.scan.unstored.as_ref()?.get(&folder.hash));
        match unstored {
            Some(tree) => tree::parse(tree).map_or(refuse(Problem::Damaged), Ok),
            None => self.objects.entries(folder),
        }
    }

    /// What only the folder has is read from there, as far as it went when it was hashed.
    fn read(&self, path: &Path, content: Content) -> Outcome<Vec<u8>> {
        if self.scan.unstored.is_none() || self.objects.has(&content.hash) {
            return self.objects.read(&content.hash);
        }
        let (top, failed) = (
            self.folder.find()?,
            self.folder.at_path::<rustix::io::Errno>(path),
        );
        let parent =
            open_beneath(top, path.parent().unwrap_or(path), OFlags::PATH).map_err(&failed)?;
        let name = path.file_name().unwrap_or_default().as_bytes();
        if content.kind == NodeKind::Link {
            return Ok(readlinkat(parent, name, Vec::new())
                .map_err(failed)?
                .into_bytes());
        }
        let (file, mut bytes) = (
            std::fs::File::from(open_in(&parent, name).map_err(failed)?),
            Vec::new(),
        );
        file.take(content.size)
            .read_to_end(&mut bytes)
            .map_err(self.folder.at_path(path))?;
        Ok(bytes)
    }
}
