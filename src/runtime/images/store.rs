//! What the host keeps of builds: blobs, and the records of images and caches that name them.
//! `docs/architecture.md` has the layout. These calls block.
//!
//! A build works on hard links in a folder of its own. So the store's lock is only ever held briefly, and
//! what no record names can be removed at any time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use super::blobs::Blobs;
use super::oci::Digest;
use crate::error::{Error, Result};
use crate::runtime::state;

/// The number is the version of the format.
const BUILDS: &str = "builds-1";
const BLOBS: &str = "blobs";
const IMAGES: &str = "images";
const CACHES: &str = "caches";
const STAMPS: &str = "stamps";
const TURNS: &str = "turns";
const WORK: &str = "work";
const LOCK: &str = "lock";
/// A cache has what this many of its latest builds have used.
const BUILDS_PER_CACHE: usize = 8;

/// Manifests, by a name.
pub type Tags = BTreeMap<String, Digest>;

#[derive(Clone, Serialize, Deserialize)]
pub struct ImageRecord {
    pub cache_key: String,
    pub created_at: String,
    pub manifest: Digest,
    pub names: BTreeSet<String>,
    pub bases: Tags,
}

#[derive(Default, Serialize, Deserialize)]
pub struct CacheRecord {
    pub cache_key: String,
    pub used_at: String,
    /// Oldest first.
    builds: Vec<Used>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Used {
    pub bases: Tags,
    pub steps: Tags,
}

impl CacheRecord {
    /// What each name meant when it was last used.
    pub fn bases(&self) -> Tags {
        self.builds
            .iter()
            .flat_map(|used| used.bases.clone())
            .collect()
    }

    /// Buildah would take a step that was built on another base, if that has the same layers and history.
    pub fn steps_on(&self, bases: &Tags) -> Tags {
        let is_current = |old: &Digest| bases.values().any(|base| base == old);
        let fitting = self
            .builds
            .iter()
            .filter(|used| used.bases.values().all(is_current));
        fitting.flat_map(|used| used.steps.clone()).collect()
    }

    pub fn manifests(&self) -> impl Iterator<Item = &Digest> {
        (self.builds.iter()).flat_map(|used| used.bases.values().chain(used.steps.values()))
    }
}

/// One build's folder. Dropping it removes that.
pub struct Work {
    pub blobs: Blobs,
    _lock: File,
    pub folder: TempDir,
}

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    pub blobs: Blobs,
}

impl Store {
    pub fn open() -> Result<Self> {
        let root = state::folder(BUILDS.as_ref(), "Builds")?;
        let blobs = Blobs(root.join(BLOBS));
        for folder in [BLOBS, IMAGES, CACHES, STAMPS, TURNS, WORK].map(|name| root.join(name)) {
            fs::create_dir_all(&folder).map_err(|error| Error::host_io(&folder, error))?;
        }
        Ok(Self { root, blobs })
    }

    fn locked<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        let outcome = File::create(self.root.join(LOCK)).and_then(|lock| {
            lock.lock()?;
            work()
        });
        outcome.map_err(|error| Error::host_io(&self.root, error))
    }

    fn path(&self, kind: &str, name: &Digest) -> PathBuf {
        self.root.join(kind).join(name.hex())
    }

    fn path_for_key(&self, kind: &str, cache_key: &str) -> PathBuf {
        self.path(kind, &Digest::of(cache_key.as_bytes()))
    }

    /// Builds share the files, so that these cannot pile up.
    pub fn turn_of(&self, recipe: &Digest) -> PathBuf {
        self.root.join(TURNS).join(&recipe.hex()[..3])
    }

    /// The digest that the context had when it last had this stamp.
    pub fn content_for(&self, cache_key: &str, stamp: &Digest) -> Option<Digest> {
        let (noted, content): (Digest, _) = read(&self.path_for_key(STAMPS, cache_key))?;
        (noted == *stamp).then_some(content)
    }

    pub fn note_content(&self, cache_key: &str, stamp: &Digest, content: &Digest) -> Result<()> {
        self.locked(|| self.write(&self.path_for_key(STAMPS, cache_key), &(stamp, content)))
    }

    pub fn image(&self, recipe: &Digest) -> Option<ImageRecord> {
        read(&self.path(IMAGES, recipe))
    }

    pub fn images(&self) -> Result<Vec<ImageRecord>> {
        self.locked(|| Ok(self.all(IMAGES)?.into_values().collect()))
    }

    pub fn caches(&self) -> Result<Vec<CacheRecord>> {
        self.locked(|| Ok(self.all(CACHES)?.into_values().collect()))
    }

    fn all<T: DeserializeOwned>(&self, kind: &str) -> io::Result<BTreeMap<PathBuf, T>> {
        let with_record = |path: PathBuf| read(&path).map(|record| (path, record));
        Ok(paths_in(&self.root.join(kind))?
            .into_iter()
            .filter_map(with_record)
            .collect())
    }

    fn write(&self, path: &Path, record: &impl Serialize) -> io::Result<()> {
        let mut draft = NamedTempFile::new_in(&self.blobs.0)?;
        draft.write_all(&serde_json::to_vec(record)?)?;
        draft.persist(path)?;
        Ok(())
    }

    pub fn begin_work(&self) -> Result<Work> {
        self.locked(|| {
            let folder = TempDir::new_in(self.root.join(WORK))?;
            let blobs = Blobs(folder.path().join(BLOBS));
            fs::create_dir(&blobs.0)?;
            let lock = File::create(folder.path().join(LOCK))?;
            lock.lock()?;
            Ok(Work {
                blobs,
                _lock: lock,
                folder,
            })
        })
    }

    /// Gives a build a manifest and all that it names, as far as the store has those.
    pub fn lend(&self, work: &Work, manifest: &Digest) -> Result<()> {
        self.locked(|| link_all(&self.blobs, &work.blobs, [manifest]))
    }

    /// Gives a build all of its cache.
    pub fn lend_cache(&self, work: &Work, cache_key: &str) -> Result<CacheRecord> {
        self.locked(|| {
            let cache: CacheRecord =
                read(&self.path_for_key(CACHES, cache_key)).unwrap_or_default();
            link_all(&self.blobs, &work.blobs, cache.manifests()).map(|()| cache)
        })
    }

    pub fn save_cache(&self, work: &Work, cache_key: &str, used: Used, now: String) -> Result<()> {
        let path = self.path_for_key(CACHES, cache_key);
        let kept = Vec::from_iter(used.bases.values().chain(used.steps.values()).cloned());
        self.keep(work, &kept, || {
            let mut builds = read::<CacheRecord>(&path).unwrap_or_default().builds;
            builds.push(used);
            builds.drain(..builds.len().saturating_sub(BUILDS_PER_CACHE));
            let cache_key = cache_key.to_owned();
            self.write(
                &path,
                &CacheRecord {
                    cache_key,
                    used_at: now,
                    builds,
                },
            )?;
            self.remove_unused()
        })
    }

    pub fn save_image(&self, work: &Work, recipe: &Digest, image: &ImageRecord) -> Result<()> {
        self.keep(work, std::slice::from_ref(&image.manifest), || {
            // An image that this one replaces stays until it is removed.
            if let Some(old) = self
                .image(recipe)
                .filter(|old| old.manifest != image.manifest)
            {
                self.write(&self.path(IMAGES, &old.manifest), &old)?;
            }
            self.write(&self.path(IMAGES, recipe), image)
        })
    }

    fn keep(
        &self,
        work: &Work,
        manifests: &[Digest],
        record: impl FnOnce() -> io::Result<()>,
    ) -> Result<()> {
        // A blob that a power cut has emptied would be taken for whole.
        for part in parts_of_all(&work.blobs, manifests) {
            if self.blobs.size(&part).is_none() {
                let path = work.blobs.path(&part);
                let synced = File::options()
                    .append(true)
                    .open(&path)
                    .and_then(|it| it.sync_data());
                synced.map_err(|error| Error::host_io(&path, error))?;
            }
        }
        self.locked(|| link_all(&work.blobs, &self.blobs, manifests).and_then(|()| record()))
    }

    pub fn remove_image(&self, name: &str) -> Result<()> {
        self.locked(|| {
            for (path, mut image) in self.all::<ImageRecord>(IMAGES)? {
                match image.names.remove(name) {
                    true if image.names.is_empty() => fs::remove_file(path)?,
                    true => self.write(&path, &image)?,
                    false => {}
                }
            }
            self.remove_unused()
        })
    }

    /// Gives whether there was one.
    pub fn remove_cache(&self, cache_key: &str) -> Result<bool> {
        self.locked(|| {
            let _ = fs::remove_file(self.path_for_key(STAMPS, cache_key));
            match fs::remove_file(self.path_for_key(CACHES, cache_key)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
                removed => removed.and_then(|()| self.remove_unused()).map(|()| true),
            }
        })
    }

    pub fn bytes_of<'a>(&self, manifests: impl IntoIterator<Item = &'a Digest>) -> u64 {
        let parts = parts_of_all(&self.blobs, manifests);
        parts.iter().filter_map(|part| self.blobs.size(part)).sum()
    }

    /// Also clears away the folders of builds whose processes have died.
    fn remove_unused(&self) -> io::Result<()> {
        let (images, caches) = (
            self.all::<ImageRecord>(IMAGES)?,
            self.all::<CacheRecord>(CACHES)?,
        );
        let of_images = images.values().map(|image| &image.manifest);
        let of_caches = caches.values().flat_map(CacheRecord::manifests);
        let used = parts_of_all(&self.blobs, of_images.chain(of_caches));
        let used = BTreeSet::from_iter(used.iter().map(|part| self.blobs.path(part)));
        for path in paths_in(&self.blobs.0)?
            .into_iter()
            .filter(|path| !used.contains(path))
        {
            fs::remove_file(path)?;
        }
        for folder in paths_in(&self.root.join(WORK))? {
            if !File::open(folder.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_err()) {
                let _ = fs::remove_dir_all(folder);
            }
        }
        Ok(())
    }
}

fn parts_of_all<'a>(
    blobs: &Blobs,
    manifests: impl IntoIterator<Item = &'a Digest>,
) -> BTreeSet<Digest> {
    let distinct = BTreeSet::from_iter(manifests);
    distinct
        .into_iter()
        .flat_map(|it| blobs.parts_of(it))
        .collect()
}

fn link_all<'a>(
    from: &Blobs,
    to: &Blobs,
    manifests: impl IntoIterator<Item = &'a Digest>,
) -> io::Result<()> {
    parts_of_all(from, manifests)
        .iter()
        .try_for_each(|part| to.link_from(from, part))
}

fn paths_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect()
}

/// A record that is damaged counts as absent, and costs a build.
fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
