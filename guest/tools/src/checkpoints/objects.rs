//! The store's content. Each object is a file that is named by its SHA-256, and is never changed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use guest_protocol::checkpoint::{Content, Hash, MAX_DEPTH, Problem};
use guest_protocol::tools::Outcome;
use rustix::fs::{AtFlags, Mode, OFlags, fsync, openat, renameat, statat, syncfs};
use sha2::{Digest, Sha256};

use super::refuse;
use super::tree::{self, Entry, beneath, is_folder};
use crate::at;

/// Up to this much of a file is held in memory, and so is read only once.
pub const PIECE_BYTES: usize = 1 << 20;
const INCOMING_PREFIX: &str = "incoming-";
/// For more new objects than this, one sync of the whole disk is quicker than one for each.
const MAX_SINGLE_SYNCS: usize = 32;

pub fn hash(bytes: &[u8]) -> Hash {
    Sha256::digest(bytes).into()
}

pub struct Objects {
    pub store: PathBuf,
    pub path: PathBuf,
    folder: OwnedFd,
}

impl Objects {
    pub fn open(store: &Path) -> Outcome<Self> {
        let path = store.join("objects");
        fs::create_dir_all(&path).map_err(at(&path))?;
        Ok(Self {
            folder: File::open(&path).map_err(at(&path))?.into(),
            store: store.to_owned(),
            path,
        })
    }

    pub fn has(&self, hash: &Hash) -> bool {
        statat(&self.folder, hex::encode(hash), AtFlags::empty()).is_ok()
    }

    /// Gives `take` the object piece by piece. It fails at the end if that was not what its name says.
    pub fn copy(&self, hash: &Hash, take: impl FnMut(&[u8]) -> Outcome<()>) -> Outcome<()> {
        let (read, _) = read_through(self.file(hash)?, &self.path, take)?;
        match read == *hash {
            true => Ok(()),
            false => refuse(Problem::Damaged),
        }
    }

    pub fn read(&self, hash: &Hash) -> Outcome<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy(hash, |piece| {
            bytes.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(bytes)
    }

    pub fn file(&self, hash: &Hash) -> Outcome<File> {
        match openat(
            &self.folder,
            hex::encode(hash),
            OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            Err(rustix::io::Errno::NOENT) => refuse(Problem::Damaged),
            opened => opened.map(File::from).map_err(at(&self.path)),
        }
    }

    /// Of a folder. One that is absent has none.
    pub fn entries(&self, folder: Option<Content>) -> Outcome<Vec<Entry>> {
        let bytes = folder.map(|folder| self.read(&folder.hash)).transpose()?;
        tree::parse(&bytes.unwrap_or_default()).map_or(refuse(Problem::Damaged), Ok)
    }

    /// Visits `top` and all beneath it, parents first. A folder is entered if `visit` says so.
    pub fn walk(
        &self,
        path: &Path,
        top: Content,
        visit: &mut impl FnMut(&Path, Content) -> Outcome<bool>,
    ) -> Outcome<()> {
        if visit(path, top)? && is_folder(&top) {
            check_depth(path)?;
            for entry in self.entries(Some(top))? {
                self.walk(&beneath(path, &entry.name), entry.content, visit)?;
            }
        }
        Ok(())
    }

    pub fn remove_all_but(&self, kept: &HashSet<Hash>) -> io::Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let (entry, mut hash) = (entry?, Hash::default());
            let is_object =
                hex::decode_to_slice(entry.file_name().as_encoded_bytes(), &mut hash).is_ok();
            if !is_object || !kept.contains(&hash) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// Removes what calls that were killed have left.
    pub fn tidy(&self) {
        for entry in fs::read_dir(&self.store).into_iter().flatten().flatten() {
            if entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(INCOMING_PREFIX.as_bytes())
                && let Ok(folder) = File::open(entry.path())
                && folder.try_lock().is_ok()
            {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}

pub fn check_depth(path: &Path) -> Outcome<()> {
    match path.components().count() > MAX_DEPTH {
        true => refuse(Problem::TooDeep),
        false => Ok(()),
    }
}

/// Gives the hash and the size of what it has read. `path` is what a failure is about.
pub fn read_through(
    mut source: impl Read,
    path: &Path,
    mut take: impl FnMut(&[u8]) -> Outcome<()>,
) -> Outcome<(Hash, u64)> {
    let (mut digest, mut size, mut piece) = (Sha256::new(), 0, Vec::with_capacity(64 * 1024));
    loop {
        piece.clear();
        let read = (&mut source)
            .take(PIECE_BYTES as u64)
            .read_to_end(&mut piece);
        size += read.map_err(at(path))? as u64;
        digest.update(&piece);
        take(&piece)?;
        if piece.len() < PIECE_BYTES {
            return Ok((digest.finalize().into(), size));
        }
    }
}

/// A whole piece of zeros becomes a hole, so that a sparse file does not fill the disk.
pub fn write_sparsely(file: &mut File, piece: &[u8]) -> io::Result<()> {
    if piece.len() < PIECE_BYTES || piece.iter().any(|byte| *byte != 0) {
        return file.write_all(piece);
    }
    let end = file.stream_position()? + piece.len() as u64;
    file.set_len(end)?;
    file.seek(SeekFrom::Start(end)).map(drop)
}

/// One call's new objects. They join the others only once they are on the disk, so that a crash cannot
/// leave a torn one for a later checkpoint to rely on. Dropping it removes what has not.
pub struct Incoming<'a> {
    pub objects: &'a Objects,
    pub path: PathBuf,
    /// It is locked for as long as the call lives.
    folder: File,
    added: HashSet<Hash>,
}

impl<'a> Incoming<'a> {
    pub fn new(objects: &'a Objects) -> Outcome<Self> {
        let path = (objects.store).join(format!("{INCOMING_PREFIX}{}", std::process::id()));
        loop {
            fs::create_dir_all(&path).map_err(at(&objects.store))?;
            // Another call may take it for abandoned until it is locked.
            if let Ok(folder) = File::open(&path) {
                folder.lock().map_err(at(&path))?;
                if path.exists() {
                    let added = HashSet::new();
                    return Ok(Self {
                        objects,
                        path,
                        folder,
                        added,
                    });
                }
            }
        }
    }

    pub fn has(&self, hash: &Hash) -> bool {
        self.added.contains(hash) || self.objects.has(hash)
    }

    pub fn add(&mut self, hash: Hash, bytes: &[u8]) -> Outcome<()> {
        if !self.has(&hash) {
            let mut file = self.create(&hex::encode(hash))?;
            file.write_all(bytes).map_err(at(&self.objects.store))?;
            self.added.insert(hash);
        }
        Ok(())
    }

    /// `path` is what a failure to read is about.
    pub fn add_from(&mut self, mut source: impl Read, path: &Path) -> Outcome<(Hash, u64)> {
        let mut start = Vec::with_capacity(64 * 1024);
        let read = (&mut source)
            .take(PIECE_BYTES as u64)
            .read_to_end(&mut start);
        if read.map_err(at(path))? < PIECE_BYTES {
            let hash = hash(&start);
            return self.add(hash, &start).map(|()| (hash, start.len() as u64));
        }
        let (mut file, store) = (self.create("large")?, &self.objects.store);
        let write = |piece: &[u8]| write_sparsely(&mut file, piece).map_err(at(store));
        let (hash, size) = read_through(start.chain(source), path, write)?;
        if !self.has(&hash) {
            renameat(&self.folder, "large", &self.folder, hex::encode(hash)).map_err(at(store))?;
            self.added.insert(hash);
        }
        Ok((hash, size))
    }

    pub fn create(&self, name: &str) -> Outcome<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        let file = openat(&self.folder, name, flags, Mode::RUSR | Mode::WUSR);
        file.map(File::from).map_err(at(&self.objects.store))
    }

    pub fn commit(&mut self) -> Outcome<()> {
        let names = Vec::from_iter(self.added.drain().map(hex::encode));
        let (from, to) = (&self.folder, &self.objects.folder);
        let sync = |name: &String| fsync(openat(from, name, OFlags::CLOEXEC, Mode::empty())?);
        let steps = || {
            match names.len() {
                0 => return Ok(()),
                1..=MAX_SINGLE_SYNCS => names.iter().try_for_each(sync)?,
                _ => syncfs(from)?,
            }
            (names.iter()).try_for_each(|name| renameat(from, name, to, name))?;
            fsync(to)
        };
        steps().map_err(at(&self.objects.store))
    }
}

impl Drop for Incoming<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}
