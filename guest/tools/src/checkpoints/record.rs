//! What makes a tree a checkpoint: a small file of text, in a folder for each workspace.

use std::fmt::Write;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use guest_protocol::checkpoint::{Content, Hash, New, Problem};
use guest_protocol::percent;
use guest_protocol::tools::Outcome;
use guest_protocol::tree::NodeKind;

use super::objects::hash;
use super::refuse;
use crate::at;

/// The first line has this, and the version of the format.
pub const MARK: &str = "relay-checkpoint ";
const VERSION: &str = "1";

#[derive(Clone)]
pub struct Record {
    pub id: String,
    pub name: Option<String>,
    pub created_us: u64,
    pub top: Content,
    pub exclude: Vec<String>,
}

impl Record {
    pub fn new(new: &New, top: Content, exclude: &[String]) -> Self {
        Self {
            name: new.name.clone(),
            ..Self::unnamed(&new.id, top, exclude)
        }
    }

    pub fn unnamed(id: &str, top: Content, exclude: &[String]) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            id: id.to_owned(),
            name: None,
            created_us: now.as_micros().try_into().unwrap_or(0),
            top,
            exclude: exclude.to_vec(),
        }
    }

    pub fn to_text(&self) -> String {
        let (id, created, tree) = (&self.id, self.created_us, hex::encode(self.top.hash));
        let mut text = format!(
            "{MARK}{VERSION}\nid {id}\ncreated {created}\ntree {tree}\nmode {:o}\n",
            self.top.mode
        );
        let names = self.name.iter().map(|name| ("name", name));
        for (key, value) in names.chain(self.exclude.iter().map(|line| ("exclude", line))) {
            let _ = writeln!(text, "{key} {}", percent::encode(value));
        }
        text
    }

    pub fn parse(text: &str) -> Outcome<Self> {
        match text.lines().next().and_then(|line| line.strip_prefix(MARK)) {
            Some(VERSION) => Self::parse_fields(text).map_or(refuse(Problem::Damaged), Ok),
            Some(_) => refuse(Problem::NewerFormat),
            None => refuse(Problem::Damaged),
        }
    }

    fn parse_fields(text: &str) -> Option<Self> {
        let all = |key: &'static str| {
            let fields = text.lines().filter_map(|line| line.split_once(' '));
            fields
                .filter(move |field| field.0 == key)
                .map(|field| field.1)
        };
        let mut hash = Hash::default();
        hex::decode_to_slice(all("tree").next()?, &mut hash).ok()?;
        Some(Self {
            id: all("id").next().filter(|id| is_id(id))?.to_owned(),
            name: all("name").next().and_then(percent::decode),
            created_us: all("created").next()?.parse().ok()?,
            top: Content {
                kind: NodeKind::Folder,
                mode: u32::from_str_radix(all("mode").next()?, 8).ok()? & 0o7777,
                size: 0,
                hash,
            },
            exclude: all("exclude").map(percent::decode).collect::<Option<_>>()?,
        })
    }

    /// Its name shows in that of its file, so that finding one reads no other.
    pub fn file_name(&self) -> String {
        format!(
            "{}.{}",
            self.id,
            self.name.as_deref().map(key_of).unwrap_or_default()
        )
    }
}

fn is_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn key_of(text: impl AsRef<[u8]>) -> String {
    hex::encode(&hash(text.as_ref())[..16])
}

/// The records of one workspace.
pub struct Records(pub PathBuf);

impl Records {
    pub fn paths(&self) -> Outcome<Vec<PathBuf>> {
        match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            listing => (listing.and_then(|all| all.map(|entry| Ok(entry?.path())).collect()))
                .map_err(at(&self.0)),
        }
    }

    /// Oldest first.
    fn matching(&self, is_wanted: impl Fn(&str) -> bool) -> Outcome<Vec<Record>> {
        let has_wanted_name =
            |path: &&PathBuf| is_wanted(&path.file_name().unwrap_or_default().to_string_lossy());
        let mut records = Vec::new();
        for path in self.paths()?.iter().filter(has_wanted_name) {
            records.extend(read(path)?);
        }
        records.sort_by_key(|record| record.created_us);
        Ok(records)
    }

    pub fn all(&self) -> Outcome<Vec<Record>> {
        self.matching(|_| true)
    }

    pub fn by_id(&self, id: &str) -> Outcome<Option<Record>> {
        Ok(self
            .matching(|file| file.split('.').next() == Some(id))?
            .pop())
    }

    /// A call that was killed as it replaced one can leave two.
    fn by_name(&self, name: &str) -> Outcome<Vec<Record>> {
        let key = key_of(name);
        self.matching(|file| file.ends_with(&key))
    }

    pub fn find(&self, id_or_name: &str) -> Outcome<Record> {
        match self.by_id(id_or_name)? {
            Some(record) => Ok(record),
            None => self
                .by_name(id_or_name)?
                .pop()
                .map_or(refuse(Problem::NotFound), Ok),
        }
    }

    /// Gives the checkpoints that the new one replaces.
    pub fn check_name(&self, id: &str, name: Option<&str>, replaces: bool) -> Outcome<Vec<Record>> {
        let Some(name) = name else {
            return Ok(Vec::new());
        };
        let mut holders = self.by_name(name)?;
        holders.retain(|holder| holder.id != id);
        match holders.is_empty() || replaces {
            true => Ok(holders),
            false => refuse(Problem::NameTaken(name.to_owned())),
        }
    }
}

/// `None` if it has been removed since it was listed.
fn read(path: &Path) -> Outcome<Option<Record>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => Record::parse(&String::from_utf8_lossy(&bytes.map_err(at(path))?)).map(Some),
    }
}
