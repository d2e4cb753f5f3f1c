//! Lists and hashes the folder as it is, and may store what is new.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use guest_nodes::{Clock, changed, has_versions, node_of};
use guest_protocol::checkpoint::{Content, Hash, Problem};
use guest_protocol::tools::{Outcome, Refusal};
use guest_protocol::tree::{Node, NodeKind, is_temporary};
use guest_records::names::{HOMES, fingerprint_in};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::fs::{AtFlags, RawDir, fstat, readlinkat, statat};
use rustix::io::Errno;

use super::folder::{Folder, Opened, find_in, open_in};
use super::objects::{Incoming, PIECE_BYTES, check_depth, hash, read_through};
use super::seen::{Seen, key_of};
use super::store::Store;
use super::tree::{self, beneath};
use crate::{at, is_of_kernel};

/// A file that changes while it is read is read again, up to this many times in all.
const MAX_READINGS: u32 = 3;
/// The agent's folder, which belongs to the host.
const AGENT_FOLDER: &str = "/.msb";

/// What a checkpoint leaves out, in the syntax of `.gitignore`.
pub struct Exclusions(Gitignore);

impl Exclusions {
    pub fn new(lines: &[String]) -> Outcome<Self> {
        let refused =
            |error: ignore::Error| Refusal::Checkpoint(Problem::BadExclude(error.to_string()));
        let mut builder = GitignoreBuilder::new(".");
        for line in lines {
            builder.add_line(None, line).map_err(refused)?;
        }
        builder.build().map(Self).map_err(refused)
    }

    pub fn has(&self, path: &Path, is_folder: bool) -> bool {
        !self.0.is_empty() && self.0.matched(path, is_folder).is_ignore()
    }
}

pub struct Scan {
    pub top: Content,
    /// The folders' lists, if nothing was stored. The files' content is then in the folder alone.
    pub unstored: Option<HashMap<Hash, Vec<u8>>>,
    /// Unless it is what the store has already.
    pub seen: Option<Seen>,
}

struct Scanner<'a, 'b> {
    folder: &'a Folder,
    exclusions: &'a Exclusions,
    incoming: Option<&'a mut Incoming<'b>>,
    clock: Clock,
    /// The last file system, and whether its files have versions.
    device: Option<(u64, bool)>,
    earlier: Seen,
    seen: Seen,
    unstored: HashMap<Hash, Vec<u8>>,
    buffer: Vec<MaybeUninit<u8>>,
}

impl Scan {
    pub fn stored(top: Content) -> Self {
        Self {
            top,
            unstored: None,
            seen: None,
        }
    }

    pub fn of(
        store: &Store,
        folder: &Folder,
        exclusions: &Exclusions,
        incoming: Option<&mut Incoming>,
    ) -> Outcome<Self> {
        let is_stored = incoming.is_some();
        let mut scanner = Scanner {
            folder,
            exclusions,
            incoming,
            clock: Clock::read(),
            device: None,
            earlier: Seen::load(&store.seen),
            seen: Seen::default(),
            unstored: HashMap::new(),
            buffer: vec![MaybeUninit::uninit(); 32 * 1024],
        };
        let found = folder.find()?;
        let mode = fstat(&found).map_err(at(&folder.path))?.st_mode & 0o7777;
        let top = Opened::with(found, 0o500).map_err(at(&folder.path))?;
        let opened = open_in(&top.found, b".").map_err(at(&folder.path))?;
        let hash = scanner.scan_folder(&opened, &mut PathBuf::new())?;
        scanner.seen.sort();
        Ok(Self {
            top: Content {
                kind: NodeKind::Folder,
                mode,
                size: 0,
                hash,
            },
            unstored: (!is_stored).then_some(scanner.unstored),
            seen: (scanner.seen != scanner.earlier).then_some(scanner.seen),
        })
    }
}

impl Scanner<'_, '_> {
    fn scan_folder(&mut self, opened: &OwnedFd, path: &mut PathBuf) -> Outcome<Hash> {
        check_depth(path)?;
        let (names, has_versions) = self.list(opened).map_err(self.folder.at_path(path))?;
        let (mut tree, folder_key) = (Vec::with_capacity(names.len() * 64), key_of(&*path));
        for name in &names {
            path.push(beneath(Path::new(""), name));
            match self.scan_entry(opened, name, path, has_versions.then_some(folder_key)) {
                Ok(Some(content)) => tree::add(&mut tree, name, &content),
                // It was removed after it had been listed.
                Err(Refusal::Os { errno, .. })
                    if i32::from(errno) == Errno::NOENT.raw_os_error() => {}
                other => drop(other?),
            }
            path.pop();
        }
        let hash = hash(&tree);
        let key = key_of(hash);
        match &mut self.incoming {
            Some(_) if self.earlier.get(key) == Some(hash) => {}
            Some(incoming) => incoming.add(hash, &tree)?,
            None => drop(self.unstored.insert(hash, tree)),
        }
        self.seen.add(key, &hash);
        Ok(hash)
    }

    fn list(&mut self, opened: &OwnedFd) -> rustix::io::Result<(Vec<Vec<u8>>, bool)> {
        let (mut entries, mut names) = (RawDir::new(opened, &mut self.buffer), Vec::new());
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if !matches!(name, b"." | b"..") && !is_temporary(name) {
                names.push(name.to_vec());
            }
        }
        names.sort_unstable();
        names.dedup();
        let device = fstat(opened)?.st_dev;
        self.device.take_if(|known| known.0 != device);
        let known = self
            .device
            .get_or_insert_with(|| (device, has_versions(opened)));
        Ok((names, known.1))
    }

    /// `None` for what is left out. A file goes by its version only with a `folder_key`.
    fn scan_entry(
        &mut self,
        parent: &OwnedFd,
        name: &[u8],
        path: &mut PathBuf,
        folder_key: Option<[u8; 8]>,
    ) -> Outcome<Option<Content>> {
        let folder = self.folder;
        let stat = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).map_err(folder.at_path(path))?;
        let node = node_of(&stat, folder_key.and(self.clock.now_for(name)));
        let is_folder = node.kind == NodeKind::Folder;
        if node.kind == NodeKind::Special || self.exclusions.has(path, is_folder) {
            return Ok(None);
        }
        let (hash, size) = match node.kind {
            NodeKind::Folder if is_not_the_users(&folder.path, path) => return Ok(None),
            NodeKind::Folder => {
                let open_up = || Opened::with(find_in(parent, name)?, 0o500);
                let _opened_up = (node.mode & 0o500 != 0o500)
                    .then(open_up)
                    .transpose()
                    .map_err(folder.at_path(path))?;
                let opened = open_in(parent, name).map_err(folder.at_path(path))?;
                (self.scan_folder(&opened, path)?, 0)
            }
            _ => {
                let key = node
                    .version
                    .map(|version| key_of((folder_key, name, version)));
                let (hash, size) = match key.and_then(|key| self.earlier.get(key)) {
                    Some(hash) => (hash, node.size),
                    None => self.read(parent, name, path, &node)?,
                };
                // A write since the listing has ended that version, so its key is never asked for again.
                key.inspect(|key| self.seen.add(*key, &hash));
                (hash, size)
            }
        };
        let (kind, mode) = (node.kind, node.mode);
        Ok(Some(Content {
            kind,
            mode,
            size,
            hash,
        }))
    }

    fn read(
        &mut self,
        parent: &OwnedFd,
        name: &[u8],
        path: &Path,
        node: &Node,
    ) -> Outcome<(Hash, u64)> {
        let path = self.folder.path.join(path);
        if node.kind == NodeKind::Link {
            let target = readlinkat(parent, name, Vec::new()).map_err(at(&path))?;
            return self.take(target.as_bytes(), &path);
        }
        let file = File::from(open_in(parent, name).map_err(at(&path))?);
        let mut readings = 1;
        loop {
            let before = fstat(&file).map_err(at(&path))?;
            // A file that goes on growing is taken as far as it went.
            let size = before.st_size.unsigned_abs();
            let read = self.read_once(&file, size, &path)?;
            let after = fstat(&file).map_err(at(&path))?;
            if changed(&after) == changed(&before)
                || after.st_size > before.st_size
                || readings == MAX_READINGS
            {
                return Ok(read);
            }
            readings += 1;
            (&file).rewind().map_err(at(&path))?;
        }
    }

    /// A large file is hashed first, since the store may have it and have no room for a second copy.
    fn read_once(&mut self, mut file: &File, size: u64, path: &Path) -> Outcome<(Hash, u64)> {
        if let Some(incoming) = self
            .incoming
            .as_ref()
            .filter(|_| size >= PIECE_BYTES as u64)
        {
            let read = read_through(file.take(size), path, |_| Ok(()))?;
            if incoming.has(&read.0) {
                return Ok(read);
            }
            file.rewind().map_err(at(path))?;
        }
        self.take(file.take(size), path)
    }

    fn take(&mut self, source: impl io::Read, path: &Path) -> Outcome<(Hash, u64)> {
        match &mut self.incoming {
            Some(incoming) => incoming.add_from(source, path),
            None => read_through(source, path, |_| Ok(())),
        }
    }
}

/// A workspace may be the root. It then has neither the kernel's files, nor this package's records and stores.
fn is_not_the_users(top: &Path, path: &Path) -> bool {
    if !Path::new(HOMES).starts_with(top) {
        return false;
    }
    let whole = top.join(path);
    let name = whole.strip_prefix(HOMES).ok().and_then(Path::to_str);
    is_of_kernel(&whole)
        || whole == Path::new(AGENT_FOLDER)
        || name.and_then(fingerprint_in).is_some()
}
