//! A build's folder on the host: what of it is sent, and a digest of that. These calls block.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest as _, Sha256};
use tar::{EntryType, Header, HeaderMode};

use super::dockerignore::Dockerignore;
use super::oci::Digest;
use crate::error::{Error, Result};

const DEFAULT_NAMES: [&str; 3] = ["Dockerfile", "dockerfile", "Containerfile"];
const MAX_TEXT_BYTES: u64 = 4 << 20;
/// A file that has changed this lately may change again with no new timestamp.
const SETTLING: Duration = Duration::from_secs(2);

pub struct Context {
    pub folder: PathBuf,
    pub dockerfile: String,
    entries: Vec<Entry>,
    listed_at: SystemTime,
}

struct Entry {
    /// From the folder, with forward slashes.
    name: Vec<u8>,
    path: PathBuf,
    facts: Metadata,
}

impl Context {
    pub fn open(folder: &Path, dockerfile: Option<&Path>) -> Result<Self> {
        let folder = dunce::canonicalize(folder).map_err(|error| Error::host_io(folder, error))?;
        if !folder.is_dir() {
            return Err(Error::invalid(
                "context",
                "must be a folder. Name a file in `dockerfile`",
            ));
        }
        let usual = DEFAULT_NAMES
            .iter()
            .find(|name| folder.join(name).is_file());
        let path = folder.join(dockerfile.unwrap_or(usual.unwrap_or(&DEFAULT_NAMES[0]).as_ref()));
        let ignore_files = [
            path.with_added_extension("dockerignore"),
            folder.join(".dockerignore"),
            folder.join(".containerignore"),
        ];
        let rules = match ignore_files.iter().find(|file| file.exists()) {
            None => Dockerignore::default(),
            Some(file) => Dockerignore::parse(&read_text(&folder, file)?).map_err(|problem| {
                Error::invalid(
                    "context",
                    format!("has a bad {}: {problem}", file.display()),
                )
            })?,
        };
        let mut context = Self {
            dockerfile: read_text(&folder, &path)?,
            folder,
            entries: Vec::new(),
            listed_at: SystemTime::now(),
        };
        context.list(&context.folder.clone(), b"", &rules)?;
        Ok(context)
    }

    /// It follows no link, and passes over sockets, pipes and devices.
    fn list(&mut self, folder: &Path, prefix: &[u8], rules: &Dockerignore) -> Result<()> {
        let children = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut children = children.map_err(|error| Error::host_io(folder, error))?;
        children.sort_by_cached_key(fs::DirEntry::file_name);
        for child in children {
            let (name, path) = (
                [prefix, child.file_name().as_encoded_bytes()].concat(),
                child.path(),
            );
            let is_left_out = rules.leaves_out(&name);
            if is_left_out && !rules.may_reach_into(&name) {
                continue;
            }
            let facts = child
                .metadata()
                .map_err(|error| Error::host_io(&path, error))?;
            let (kind, before) = (facts.file_type(), self.entries.len());
            let beneath = kind
                .is_dir()
                .then(|| (path.clone(), [&name[..], b"/"].concat()));
            if kind.is_dir() || kind.is_file() || kind.is_symlink() {
                self.entries.push(Entry { name, path, facts });
            }
            if let Some((path, prefix)) = beneath {
                match self.list(&path, &prefix, rules) {
                    // Such as a database's folder, which is left out for just that reason.
                    Err(error) if is_left_out && error.errno() == Some("EACCES") => {}
                    listed => listed?,
                }
            }
            if is_left_out && self.entries.len() == before + 1 {
                self.entries.pop();
            }
        }
        Ok(())
    }

    /// While this stays the same, so does the content. `None` if it is too early to tell.
    pub fn stamp(&self) -> Option<Digest> {
        let mut hasher = Sha256::new();
        for Entry { name, facts, .. } in &self.entries {
            let (changed, file_id) = last_change(facts)?;
            if changed + SETTLING > self.listed_at {
                return None;
            }
            let nanos = changed
                .duration_since(SystemTime::UNIX_EPOCH)
                .ok()?
                .as_nanos();
            hasher.update(name);
            hasher.update(format!("\0{nanos} {file_id} {}\0", facts.len()));
        }
        Some(hasher.into())
    }

    /// Of names, modes, links and content. Like Docker's, it leaves times and owners out.
    pub fn digest(&self, is_wanted: &dyn Fn() -> bool) -> Result<Digest> {
        self.write(io::sink(), is_wanted)
    }

    /// Writes a tar archive, and gives the [`digest`](Self::digest) of what went into it.
    pub fn pack(&self, to: &Path, is_wanted: &dyn Fn() -> bool) -> Result<Digest> {
        let file = File::create(to).map_err(|error| Error::host_io(to, error))?;
        self.write(BufWriter::with_capacity(1 << 18, file), is_wanted)
    }

    fn write(&self, to: impl Write, is_wanted: &dyn Fn() -> bool) -> Result<Digest> {
        let (mut archive, mut hasher) = (tar::Builder::new(to), Sha256::new());
        for entry in &self.entries {
            if !is_wanted() {
                return Err(Error::Aborted);
            }
            let appended = entry.append_to(&mut archive, &mut hasher);
            appended.map_err(|error| Error::host_io(&entry.path, error))?;
        }
        let finished = archive.into_inner().and_then(|mut to| to.flush());
        finished.map_err(|error| Error::host_io(&self.folder, error))?;
        Ok(hasher.into())
    }
}

impl Entry {
    fn append_to(
        &self,
        archive: &mut tar::Builder<impl Write>,
        hasher: &mut Sha256,
    ) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_metadata_in_mode(&self.facts, HeaderMode::Complete);
        header.set_uid(0);
        header.set_gid(0);
        if cfg!(windows) {
            // Windows has no mode, and Docker gives this one.
            header.set_mode(0o755);
        }
        let name = tar_path(&self.name);
        hasher.update(&self.name);
        hasher.update(format!(
            "\0{:?} {} {}\0",
            header.entry_type(),
            header.mode()?,
            header.size()?
        ));
        match header.entry_type() {
            EntryType::Directory => archive.append_data(&mut header, name, io::empty()),
            EntryType::Symlink => {
                let target = fs::read_link(&self.path)?;
                hasher.update([target.as_os_str().as_encoded_bytes(), b"\0"].concat());
                archive.append_link(&mut header, name, target)
            }
            _ => {
                let file = File::open(&self.path)?;
                // The name may lead somewhere else by now.
                let is_same = last_change(&file.metadata()?) == last_change(&self.facts);
                let mut content = Hashing(file.take(self.facts.len()), hasher);
                archive.append_data(&mut header, name, &mut content)?;
                if is_same && content.0.limit() == 0 {
                    return Ok(());
                }
                Err(io::Error::other(
                    "it changed while the build was reading it. List it in .dockerignore, or try again",
                ))
            }
        }
    }
}

struct Hashing<'a>(io::Take<File>, &'a mut Sha256);

impl Read for Hashing<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.update(&buffer[..count]);
        Ok(count)
    }
}

/// As an editor may save it. A file in the context must not lead out of it, since errors quote it.
fn read_text(context: &Path, path: &Path) -> Result<String> {
    let read = || {
        let real = dunce::canonicalize(path)?;
        let is_inside = path
            .strip_prefix(context)
            .is_ok_and(|rest| !rest.starts_with(".."));
        let problem = match fs::metadata(&real)? {
            _ if is_inside && !real.starts_with(context) => "it is a link out of the context",
            facts if !facts.is_file() => "it is not a file",
            facts if facts.len() > MAX_TEXT_BYTES => "it is over 4 MiB",
            _ => return fs::read(real),
        };
        Err(io::Error::new(ErrorKind::InvalidInput, problem))
    };
    let bytes = read().map_err(|error| Error::host_io(path, error))?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    Ok(text.replace(line_end, "\n"))
}

#[cfg(unix)]
fn last_change(facts: &Metadata) -> Option<(SystemTime, u64)> {
    use std::os::unix::fs::MetadataExt;
    let since = Duration::new(
        facts.ctime().try_into().ok()?,
        facts.ctime_nsec().try_into().ok()?,
    );
    Some((SystemTime::UNIX_EPOCH + since, facts.ino()))
}

/// Any program can set the times that Windows gives, so the content is always read there.
#[cfg(windows)]
fn last_change(_: &Metadata) -> Option<(SystemTime, u64)> {
    None
}

#[cfg(unix)]
fn tar_path(name: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name).into()
}

#[cfg(windows)]
fn tar_path(name: &[u8]) -> PathBuf {
    String::from_utf8_lossy(name).as_ref().into()
}
