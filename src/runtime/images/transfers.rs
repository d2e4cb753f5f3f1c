//! Moves images between real registries and a build's folder. No pull happens once a step has run, so
//! no step can cause a request.

use futures::{StreamExt, TryStreamExt, stream};

use super::dockerfile::Base;
use super::oci::{Descriptor, Digest, MANIFEST, Manifest};
use super::store::{Store, Work};
use crate::error::{Error, Result, SdkClass};
use crate::provider::native::registries::{Reference, Registries};

const BLOBS_AT_ONCE: usize = 3;
/// An index may have several images for one architecture, and Buildah chooses among them.
const MAX_VARIANTS: usize = 8;

pub struct Transfers<'a> {
    pub registries: &'a Registries,
    pub store: &'a Store,
    pub work: &'a Work,
    pub max_bytes: u64,
}

impl Transfers<'_> {
    /// Gives the digest of what `reference` names, which may be an index. `known` spares the question.
    pub async fn pull(
        &self,
        base: &Base,
        reference: &Reference,
        known: Option<Digest>,
    ) -> Result<Digest> {
        let (top_digest, top) = self.manifest(reference, known).await?;
        let fits = |child: &&Descriptor| {
            (child.platform.as_ref())
                .is_some_and(|it| it.os == "linux" && it.architecture == base.architecture)
        };
        let mut images = Vec::new();
        for child in Vec::from_iter(top.manifests.iter().filter(fits).take(MAX_VARIANTS)) {
            images.push(
                self.manifest(reference, Some(child.digest.clone()))
                    .await?
                    .1,
            );
        }
        images.push(top);
        images.retain(Manifest::is_image);
        if images.is_empty() {
            return Err(SdkClass::REGISTRY.error(format!(
                "The image \"{}\" has nothing for linux/{}",
                base.name, base.architecture
            )));
        }
        let blobs = Vec::from_iter(images.iter().flat_map(Manifest::blobs).cloned());
        if blobs
            .iter()
            .fold(0, |sum: u64, it| sum.saturating_add(it.size))
            > self.max_bytes
        {
            let problem = format!(
                "The image \"{}\" is over `maxBytes` ({})",
                base.name, self.max_bytes
            );
            return Err(SdkClass::LIMIT_EXCEEDED.error(problem));
        }
        let pull = |blob| self.pull_blob(reference, blob);
        (stream::iter(blobs)
            .map(Ok)
            .try_for_each_concurrent(BLOBS_AT_ONCE, pull))
        .await?;
        Ok(top_digest)
    }

    async fn manifest(
        &self,
        reference: &Reference,
        known: Option<Digest>,
    ) -> Result<(Digest, Manifest)> {
        let blobs = &self.work.blobs;
        let digest = match known {
            Some(digest) if blobs.size(&digest).is_some() => digest,
            _ => {
                let exact = known.map(|digest| reference.clone_with_digest(digest.to_string()));
                let bytes = self
                    .registries
                    .manifest(exact.as_ref().unwrap_or(reference))
                    .await?;
                blobs.put(&bytes).map_err(|error| self.on_host(error))?
            }
        };
        let manifest = blobs.manifest(&digest).map_err(|error| {
            SdkClass::REGISTRY.error(format!(
                "The manifest of \"{reference}\" cannot be read: {error}"
            ))
        })?;
        Ok((digest, manifest))
    }

    async fn pull_blob(&self, reference: &Reference, blob: Descriptor) -> Result<()> {
        let blobs = &self.work.blobs;
        if blobs.size(&blob.digest).is_some()
            || blobs.link_from(&self.store.blobs, &blob.digest).is_ok()
        {
            return Ok(());
        }
        let mut incoming = blobs.receive().map_err(|error| self.on_host(error))?;
        let mut pieces = self
            .registries
            .blob(reference, &blob.digest.to_string())
            .await?;
        // One that goes on past its size fails by its digest.
        while incoming.bytes <= blob.size
            && let Some(piece) = pieces.try_next().await?
        {
            incoming
                .write(&piece)
                .await
                .map_err(|error| self.on_host(error))?;
        }
        (incoming.finish(blobs, &blob.digest).await).map_err(|error| self.on_host(error))
    }

    /// The manifest goes last, so the tag never names a part of an image.
    pub async fn push(&self, image: &Digest, to: &Reference) -> Result<()> {
        let blobs = &self.work.blobs;
        let manifest = blobs.manifest(image).map_err(|error| self.on_host(error))?;
        let parts = Vec::from_iter(manifest.blobs().map(|blob| blob.digest.clone()));
        let push = |part: Digest| async move {
            (self
                .registries
                .push_blob(to, &part.to_string(), &blobs.path(&part)))
            .await
        };
        (stream::iter(parts)
            .map(Ok)
            .try_for_each_concurrent(BLOBS_AT_ONCE, push))
        .await?;
        let bytes = std::fs::read(blobs.path(image)).map_err(|error| self.on_host(error))?;
        self.registries.push_manifest(to, bytes, MANIFEST).await
    }

    fn on_host(&self, error: std::io::Error) -> Error {
        Error::host_io(&self.work.blobs.0, error)
    }
}
