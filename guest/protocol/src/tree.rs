//! Messages about the copy of a folder. Paths lead from its top, which is itself the empty path. No link
//! beneath the top is ever followed.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Errno, Failure, Owner};

/// A file up to this size is fetched together with others.
pub const SMALL_FILE_BYTES: u64 = crate::fs::SMALL_FILE_BYTES;
/// No batch holds more, whether it is compressed or not.
pub const MAX_BATCH_BYTES: usize = 2 << 20;
/// The quickest for source text at 100 Mbit/s: level 1 sends more, and higher ones take longer.
pub const HOST_LEVEL: u8 = 2;
/// The guest's processor is the user's.
pub const GUEST_LEVEL: u8 = 1;

#[derive(Serialize, Deserialize)]
pub enum Call {
    /// The reply is the top's [`Node`] and its [`Identity`], if it is there.
    Top,
    /// The replies are [`Page`]s.
    Survey(Survey),
    /// The reply has, for each file, its SHA-256 and, for each link, its target. It is a `Vec` of
    /// `Option<Bytes>`.
    Digests(Vec<String>),
    /// The reply is a [`Batch`] of [`Content`], one for each path. It ends early once it is full.
    Fetch {
        paths: Vec<String>,
        compresses: bool,
    },
    /// As [`fs::Call::Read`](crate::fs::Call::Read), of a whole regular file.
    Read(String),
    /// [`Batch`]es of [`Step`]s follow. The reply is an [`Uploaded`], which may come before their end.
    Upload(Upload),
}

/// Seconds since 1970, and nanoseconds.
pub type Time = (i64, u32);
/// Tells a folder from a later one at its path. Its inode alone does not, since those are reused.
pub type Identity = (u64, Time);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Times {
    pub accessed: Time,
    pub modified: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub kind: NodeKind,
    /// The permission bits, with setuid, setgid and sticky.
    pub mode: u32,
    pub size: u64,
    pub times: Times,
    pub owner: Owner,
    /// Stays the same for as long as the content does. `None` where that cannot be told.
    pub version: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeKind {
    File,
    Folder,
    Link,
    /// A device, FIFO or socket.
    Special,
}

/// A write moves a file's time of change, which no program can set. But a second write in the same
/// tick of the clock would not, so a file has a version only once the clock has moved on. Another
/// build may give another number, which costs one comparison by content.
pub fn version(inode: u64, size: u64, changed: Time, now: Time) -> Option<u64> {
    // A file system without fractions may count in twos.
    let latest = match changed {
        (seconds, 0) => (seconds.saturating_add(2), 0),
        changed => changed,
    };
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    (latest < now).then(|| hasher.hash_one((inode, size, changed)))
}

/// The names of the files that a process has mapped for sharing, from its `maps` in `/proc`. A write
/// through such a mapping may change a file without moving its times.
pub fn shared_mappings(maps: &[u8]) -> impl Iterator<Item = &[u8]> {
    maps.split(|byte| *byte == b'\n').filter_map(|line| {
        let is_shared = line.split(|byte| *byte == b' ').nth(1)?.ends_with(b"s");
        line.rsplit(|byte| *byte == b'/')
            .next()
            .filter(|_| is_shared)
    })
}

/// Whether a name is that of something which a copy has under way. It is no part of the tree.
pub fn is_temporary(name: &[u8]) -> bool {
    let id = (name.strip_prefix(b".upload-")).or(name.strip_prefix(b".download-"));
    id.is_some_and(|id| id.len() == 32 && id.iter().all(u8::is_ascii_hexdigit))
}

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    pub folder: String,
    /// With this it lists the folders beneath too, but for these and those of other file systems.
    pub pruned: Option<Pruned>,
    pub wants_versions: bool,
    /// Removes what an upload left when its helper died.
    pub tidies: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Pruned {
    pub names: Vec<String>,
    pub paths: Vec<String>,
}

/// Some of one folder's names. Each folder's pages come together.
#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub folder: String,
    pub entries: Vec<(Bytes, Result<Node, Errno>)>,
    pub is_last: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Content {
    File(Bytes),
    Link(Bytes),
    /// It has to be read by itself.
    Large,
    Failed(Errno),
}

#[derive(Serialize, Deserialize)]
pub struct Upload {
    /// Of all that is made.
    pub owner: Owner,
    /// For the top, if it has to be made.
    pub mode: u32,
    /// The steps are taken in a copy of the tree that has this identity, or in a new one. That then takes
    /// the top's place in one step.
    pub replaces: Option<Option<Identity>>,
    pub wants_versions: bool,
}

/// Parents come before what is in them.
#[derive(Serialize, Deserialize)]
pub enum Step {
    /// A folder that is there already is given the mode and the owner.
    Folder {
        path: String,
        mode: u32,
    },
    Link {
        path: String,
        target: String,
    },
    /// Its [`Step::Data`] follows, and any other step shows that to be whole.
    File {
        path: String,
        mode: u32,
        times: Option<Times>,
    },
    Data(Bytes),
    /// New folders appear only now, with all that is in them.
    Publish,
    /// What has appeared in a folder since it was listed stays, with the folder.
    Remove {
        path: String,
        is_folder: bool,
    },
    SetTimes {
        path: String,
        times: Times,
    },
    Finish,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Uploaded {
    Done {
        deleted: u64,
        /// For each file in order, its version from before anyone else could reach it.
        versions: Vec<Option<u64>>,
    },
    Failed {
        path: String,
        failure: Failure,
    },
    /// The tree that was to be replaced could not be copied, or is no longer there.
    NotCopied(Option<Errno>),
}

/// Many small things in one message, which compress better together.
#[derive(Debug, Serialize, Deserialize)]
pub struct Batch {
    is_compressed: bool,
    bytes: Bytes,
}

impl Batch {
    /// With a level it is compressed, if that pays.
    pub fn of(value: &impl Serialize, level: Option<u8>) -> Self {
        let plain = postcard::to_stdvec(value).expect("a Vec takes any message");
        let packed = level.map(|level| miniz_oxide::deflate::compress_to_vec(&plain, level));
        let packed = packed.filter(|packed| packed.len() < plain.len() / 4 * 3);
        Self {
            is_compressed: packed.is_some(),
            bytes: packed.unwrap_or(plain).into(),
        }
    }

    pub fn is_compressed(&self) -> bool {
        self.is_compressed
    }

    pub fn wire_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// `None` if it is malformed, or too large.
    pub fn open<T: DeserializeOwned>(&self) -> Option<T> {
        if !self.is_compressed {
            return postcard::from_bytes(&self.bytes).ok();
        }
        let plain =
            miniz_oxide::inflate::decompress_to_vec_with_limit(&self.bytes, MAX_BATCH_BYTES);
        postcard::from_bytes(&plain.ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_compressed_where_that_pays_and_cannot_grow_past_the_limit() {
        let text = "a line of text\n".repeat(1000);
        let batch = Batch::of(&text, Some(GUEST_LEVEL));
        assert!(batch.wire_bytes() < 1000 && batch.open() == Some(text));
        assert!(!Batch::of(&"short", Some(GUEST_LEVEL)).is_compressed());
        let bomb = Batch::of(&" ".repeat(MAX_BATCH_BYTES), Some(GUEST_LEVEL));
        assert_eq!(bomb.open::<String>(), None);
    }

    #[test]
    fn only_shared_mappings_are_named() {
        let maps = b"1-2 rw-p 0 0:1 5    /lib/libc.so\n3-4 r--s 0 0:1 6    /app/my data.db\n5-6 rw-p 0 0:0 0\n";
        assert!(shared_mappings(maps).eq([b"my data.db"]));
    }
}
