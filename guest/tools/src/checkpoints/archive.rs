//! A checkpoint as a tar archive of its files. Its record is the comment of a global pax header, where
//! `git archive` has a commit's id.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use guest_protocol::checkpoint::{Content, New, Problem};
use guest_protocol::tools::{Outcome, Refusal};
use guest_protocol::tree::NodeKind;
use tar::{Archive, Builder, EntryType, Header};

use super::objects::{Incoming, Objects, check_depth, hash};
use super::record::{MARK, Record};
use super::store::Store;
use super::tree::{self, beneath, is_name};
use super::{announce_ready, data_out};
use crate::at;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_HEADER_BYTES: u64 = 4 << 20;
/// The longest target that a header holds by itself.
const SHORT_TARGET_BYTES: usize = 100;

pub fn export(objects: &Objects, record: &Record) -> Outcome<()> {
    let mut archive = Builder::new(data_out());
    let header_of = |kind: EntryType, mode: u32, size: u64| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_mtime(record.created_us / 1_000_000);
        header.set_uid(0);
        header.set_gid(0);
        header
    };
    let comment = pax_comment(&record.to_text());
    let mut header = header_of(EntryType::XGlobalHeader, 0o644, comment.len() as u64);
    (archive.append_data(&mut header, "pax_global_header", comment.as_bytes()))
        .map_err(at(&objects.path))?;

    objects.walk(Path::new(""), record.top, &mut |path, content| {
        let path = if path == Path::new("") {
            Path::new(".")
        } else {
            path
        };
        let added = match content.kind {
            NodeKind::Folder => archive.append_data(
                &mut header_of(EntryType::Directory, content.mode, 0),
                path,
                io::empty(),
            ),
            NodeKind::Link => {
                let (mut header, target) = (
                    header_of(EntryType::Symlink, content.mode, 0),
                    objects.read(&content.hash)?,
                );
                // The library would tidy a short target's `.` and `//` away.
                match target.len() <= SHORT_TARGET_BYTES {
                    true => (header.set_link_name_literal(&target))
                        .and_then(|()| archive.append_data(&mut header, path, io::empty())),
                    false => {
                        archive.append_link(&mut header, path, beneath(Path::new(""), &target))
                    }
                }
            }
            _ => {
                // It is checked first, since what has been sent cannot be taken back.
                objects.copy(&content.hash, |_| Ok(()))?;
                archive.append_data(
                    &mut header_of(EntryType::Regular, content.mode, content.size),
                    path,
                    objects.file(&content.hash)?,
                )
            }
        };
        added.map(|()| true).map_err(at(path))
    })?;
    (archive.into_inner().and_then(|mut out| out.flush())).map_err(at(&objects.path))
}

/// A pax record begins with its own length, those digits included.
fn pax_comment(text: &str) -> String {
    let rest = format!(" comment={text}\n");
    let length = (rest.len()..).find(|length| length.to_string().len() + rest.len() == *length);
    format!("{}{rest}", length.unwrap_or_default())
}

/// Any tar archive serves. One that has a record must match it.
pub fn import(store: &Store, new: &New) -> Outcome<Record> {
    let mut incoming = Incoming::new(&store.objects)?;
    announce_ready()?;
    let mut input = BufReader::with_capacity(128 * 1024, Watched(io::stdin().lock(), false));
    if input.fill_buf().map_err(bad)?.starts_with(&GZIP_MAGIC) {
        return Err(bad(
            "it is compressed, so pass it through `zlib.createGunzip()`",
        ));
    }
    let (mut top, mut stored) = (Draft::default(), None);
    for entry in Archive::new(&mut input).entries().map_err(bad)? {
        let mut entry = entry.map_err(bad)?;
        match entry.header().entry_type() {
            EntryType::XGlobalHeader => stored = record_in(&mut entry)?.or(stored),
            _ => top.add(&mut entry, &mut incoming)?,
        }
    }
    if input.get_ref().1 {
        return Err(bad("it is cut short"));
    }
    io::copy(&mut input, &mut io::sink()).map_err(bad)?;

    let top = top.store(&mut incoming)?;
    let mut record = stored.unwrap_or_else(|| Record::new(new, top, &[]));
    if record.top != top {
        return Err(bad(
            "its files are not those of the checkpoint that it was made from",
        ));
    }
    let turn = store.take_turn()?;
    // Under another name it is another checkpoint.
    if new.name.is_some() && new.name != record.name {
        record = Record::new(new, top, &record.exclude);
    }
    let replaced = store.adopt(&mut incoming, &record, new.replaces)?;
    drop((incoming, turn));
    store.retire(replaced)?;
    Ok(record)
}

fn bad(problem: impl ToString) -> Refusal {
    Refusal::Checkpoint(Problem::BadArchive(problem.to_string()))
}

fn record_in(header: &mut impl Read) -> Outcome<Option<Record>> {
    let mut bytes = Vec::new();
    header
        .take(MAX_HEADER_BYTES)
        .read_to_end(&mut bytes)
        .map_err(bad)?;
    let text = String::from_utf8_lossy(&bytes);
    let record = text
        .split_once(" comment=")
        .map(|(_, rest)| rest)
        .filter(|rest| rest.starts_with(MARK));
    match record.map(Record::parse).transpose() {
        Err(Refusal::Checkpoint(Problem::Damaged)) => Err(bad("its header is damaged")),
        parsed => parsed,
    }
}

/// Notes whether its end was reached. An archive has a mark before that, so one that was cut shows.
struct Watched<R>(R, bool);

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|bytes| self.1 |= *bytes == 0)
    }
}

/// A folder while its entries arrive, in any order.
#[derive(Default)]
struct Draft {
    mode: Option<u32>,
    folders: BTreeMap<Vec<u8>, Draft>,
    files: BTreeMap<Vec<u8>, Content>,
}

impl Draft {
    fn add(&mut self, entry: &mut tar::Entry<impl Read>, incoming: &mut Incoming) -> Outcome<()> {
        let mut extensions = entry.pax_extensions().map_err(bad)?.into_iter().flatten();
        if extensions.any(|it| it.is_ok_and(|it| it.key_bytes().starts_with(b"GNU.sparse."))) {
            return Err(bad(
                "it has a sparse file in pax's format, so make it with `--format=gnu`",
            ));
        }
        let path = entry.path().map_err(bad)?.into_owned();
        let (names, mode) = (
            names_in(&path)?,
            entry.header().mode().map_err(bad)? & 0o7777,
        );
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let content = |kind, mode, (hash, size)| Content {
            kind,
            mode,
            size,
            hash,
        };
        let content = match entry.header().entry_type() {
            EntryType::Directory => {
                return self
                    .folder(&names, &path)
                    .map(|folder| folder.mode = Some(mode));
            }
            EntryType::Symlink => content(
                NodeKind::Link,
                0o777,
                incoming.add_from(&target[..], &path)?,
            ),
            EntryType::Link => self.file(&beneath(Path::new(""), &target))?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                content(NodeKind::File, mode, incoming.add_from(entry, &path)?)
            }
            _ => return Ok(()),
        };
        let (name, above) = names
            .split_last()
            .ok_or_else(|| bad("a file in it has no name"))?;
        let folder = self.folder(above, &path)?;
        if folder.folders.contains_key(*name) {
            return Err(bad(format!("{path:?} is both a file and a folder in it")));
        }
        folder.files.insert(name.to_vec(), content);
        Ok(())
    }

    fn folder(&mut self, names: &[&[u8]], path: &Path) -> Outcome<&mut Self> {
        names.iter().try_fold(self, |folder, name| {
            match folder.files.contains_key(*name) {
                true => Err(bad(format!("{path:?} lies beneath a file or a link in it"))),
                false => Ok(folder.folders.entry(name.to_vec()).or_default()),
            }
        })
    }

    fn file(&mut self, path: &Path) -> Outcome<Content> {
        let names = names_in(path)?;
        let missing = || bad(format!("it has a hard link to {path:?}, and not that file"));
        let (name, above) = names.split_last().ok_or_else(missing)?;
        self.folder(above, path)?
            .files
            .get(*name)
            .copied()
            .ok_or_else(missing)
    }

    fn store(mut self, incoming: &mut Incoming) -> Outcome<Content> {
        for (name, folder) in self.folders {
            self.files.insert(name, folder.store(incoming)?);
        }
        let mut tree = Vec::new();
        for (name, content) in &self.files {
            tree::add(&mut tree, name, content);
        }
        let hash = hash(&tree);
        incoming.add(hash, &tree)?;
        Ok(Content {
            kind: NodeKind::Folder,
            mode: self.mode.unwrap_or(0o755),
            size: 0,
            hash,
        })
    }
}

fn names_in(path: &Path) -> Outcome<Vec<&[u8]>> {
    check_depth(path.parent().unwrap_or(path))?;
    let name_of = |part| match part {
        Component::Normal(name) if is_name(name.as_bytes()) => Ok(name.as_bytes()),
        _ => Err(bad(format!(
            "the path {path:?} does not lead to a place in the folder"
        ))),
    };
    path.components()
        .filter(|part| *part != Component::CurDir)
        .map(name_of)
        .collect()
}
