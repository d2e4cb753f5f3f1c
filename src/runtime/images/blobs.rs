//! A folder of files that are named by their digests.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};
use tempfile::{NamedTempFile, TempPath};
use tokio::io::AsyncWriteExt;

use super::oci::{Digest, MANIFEST, MAX_MANIFEST_BYTES, Manifest};

/// Its calls that are not async block.
#[derive(Clone)]
pub struct Blobs(pub PathBuf);

impl Blobs {
    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.0.join(digest.hex())
    }

    pub fn size(&self, digest: &Digest) -> Option<u64> {
        fs::metadata(self.path(digest)).ok().map(|it| it.len())
    }

    pub fn put(&self, bytes: &[u8]) -> io::Result<Digest> {
        let (mut draft, digest) = (NamedTempFile::new_in(&self.0)?, Digest::of(bytes));
        draft.write_all(bytes)?;
        draft.persist(self.path(&digest))?;
        Ok(digest)
    }

    pub fn manifest(&self, digest: &Digest) -> io::Result<Manifest> {
        let mut bytes = Vec::new();
        let file = File::open(self.path(digest))?;
        file.take(MAX_MANIFEST_BYTES as u64)
            .read_to_end(&mut bytes)?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    /// A manifest and all that it names, as far as those are here. Of an index, few platforms are.
    pub fn parts_of(&self, digest: &Digest) -> BTreeSet<Digest> {
        let Ok(top) = self.manifest(digest) else {
            return BTreeSet::new();
        };
        let children = Vec::from_iter(top.manifests.iter().map(|it| it.digest.clone()));
        let images = children.iter().filter_map(|it| self.manifest(it).ok());
        let mut parts = BTreeSet::from([digest.clone()]);
        for image in images.chain([top]) {
            parts.extend(image.blobs().map(|blob| blob.digest.clone()));
        }
        parts.extend(children);
        parts.retain(|part| self.size(part).is_some());
        parts
    }

    /// Whether this is an image's manifest, and all its blobs are here.
    pub fn is_whole(&self, digest: &Digest) -> bool {
        self.manifest(digest).is_ok_and(|image| {
            image.is_image() && (image.blobs()).all(|it| self.size(&it.digest) == Some(it.size))
        })
    }

    pub fn link_from(&self, source: &Self, digest: &Digest) -> io::Result<()> {
        match fs::hard_link(source.path(digest), self.path(digest)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    /// Writes an image as an archive of OCI's layout.
    pub fn archive(&self, digest: &Digest, to: &Path) -> io::Result<()> {
        let image = serde_json::json!({ "mediaType": MANIFEST, "digest": digest, "size": self.size(digest) });
        let index = serde_json::json!({ "schemaVersion": 2, "manifests": [image] }).to_string();
        let mut archive = tar::Builder::new(io::BufWriter::new(File::create(to)?));
        archive.sparse(false);
        for (name, text) in [
            ("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#),
            ("index.json", &index),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            archive.append_data(&mut header, name, text.as_bytes())?;
        }
        for part in self.parts_of(digest) {
            archive
                .append_path_with_name(self.path(&part), format!("blobs/sha256/{}", part.hex()))?;
        }
        archive.into_inner()?.flush()
    }

    pub fn receive(&self) -> io::Result<Incoming> {
        let (file, path) = NamedTempFile::new_in(&self.0)?.into_parts();
        Ok(Incoming {
            file: file.into(),
            path,
            hasher: Sha256::new(),
            bytes: 0,
        })
    }
}

/// A blob on its way in. Dropping it removes what has come.
pub struct Incoming {
    file: tokio::fs::File,
    path: TempPath,
    hasher: Sha256,
    pub bytes: u64,
}

impl Incoming {
    pub async fn write(&mut self, data: &[u8]) -> io::Result<()> {
        self.hasher.update(data);
        self.bytes += data.len() as u64;
        self.file.write_all(data).await
    }

    pub async fn finish(mut self, blobs: &Blobs, expected: &Digest) -> io::Result<()> {
        self.file.flush().await?;
        if Digest::from(self.hasher) != *expected {
            let problem = format!("the content of {expected} has another digest");
            return Err(io::Error::new(ErrorKind::InvalidData, problem));
        }
        Ok(self.path.persist(blobs.path(expected))?)
    }
}
