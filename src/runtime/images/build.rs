//! One build, from its context to a manifest in its folder.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::builder::{Builder, mirror_of};
use super::dockerfile::{Base, Outline};
use super::log::{Log, failure};
use super::oci::Digest;
use super::secrets::{Redactor, Scanner};
use super::server::{DOCKERFILE, Received, Server};
use super::store::{ImageRecord, Store, Tags, Used, Work};
use super::transfers::Transfers;
use super::{HOST_ARCHITECTURE, LOCAL_REGISTRY, Request, now};
use crate::error::{Error, Result};
use crate::provider::native::registries::{Reference, Registries};
use crate::provider::{Stream, blocking};

pub struct Build<'a> {
    pub request: &'a Request,
    pub cache_key: &'a str,
    pub dockerfile: &'a str,
    pub registries: &'a Registries,
    pub store: &'a Store,
    pub work: &'a Arc<Work>,
}

/// The images that a build starts from.
#[derive(Default)]
struct Bases {
    /// By their full names.
    pinned: Tags,
    /// By the names under which the builder asks for them.
    served: Tags,
    registries: BTreeSet<String>,
}

impl Build<'_> {
    pub fn transfers(&self) -> Transfers<'_> {
        Transfers {
            registries: self.registries,
            store: self.store,
            work: self.work,
            max_bytes: self.request.max_bytes,
        }
    }

    /// Finds what it can that is wrong with the Dockerfile, before anything boots.
    pub fn check(&self) -> Result<()> {
        let bases = self.outline(HOST_ARCHITECTURE)?.bases;
        bases
            .iter()
            .try_for_each(|base| reference_of(base).map(drop))
    }

    fn outline(&self, architecture: &str) -> Result<Outline> {
        let Request { args, target, .. } = self.request;
        Outline::of(self.dockerfile, args, target.as_deref(), architecture)
    }

    /// The steps that have succeeded are cached even if a later one fails.
    pub async fn run(&self, builder: &Builder) -> Result<ImageRecord> {
        let _awake = builder.keep_awake().await?;
        let (store, work, key) = (
            self.store.clone(),
            self.work.clone(),
            self.cache_key.to_owned(),
        );
        let cache = blocking(move || store.lend_cache(&work, &key)).await?;
        let outline = self.outline(builder.architecture().await?)?;
        let dockerfile = self.work.folder.path().join(DOCKERFILE);
        std::fs::write(&dockerfile, &outline.text)
            .map_err(|error| Error::host_io(&dockerfile, error))?;
        let bases = self.gather(&outline, &cache.bases()).await?;
        let cached = match self.request.no_cache {
            true => Tags::new(),
            false => cache.steps_on(&bases.pinned),
        };

        let (secrets, max_bytes) = (&self.request.secrets, self.request.max_bytes);
        let server = Server::new(self.work.clone(), bases.served, cached, max_bytes);
        let log = Arc::new(Mutex::new(Log::new(Redactor::new(secrets)?)));
        let ended = builder
            .run(self.request, (&server, &bases.registries), &log)
            .await;
        let mut received = std::mem::take(&mut *server.received.lock());
        let leak = self.save_cache(&mut received, &bases.pinned).await?;

        let exit_code = received.failure.map_or(ended, Err)?;
        let Some(result) = received.result.filter(|_| exit_code == Some(0)) else {
            return Err(log.lock().failure(&outline.lines, exit_code));
        };
        if let Some(id) = leak {
            return Err(failure(
                None,
                &format!(
                    "the image would hold the value of the secret \"{id}\". Remove the file that has it in the same RUN step that writes it"
                ),
            ));
        }
        let blobs = &self.work.blobs;
        let converted = blobs
            .manifest(&result)
            .and_then(|it| blobs.put(&it.as_oci().unwrap_or_default()));
        Ok(ImageRecord {
            cache_key: self.cache_key.to_owned(),
            created_at: now(),
            manifest: converted.map_err(|error| Error::host_io(&blobs.0, error))?,
            names: BTreeSet::new(),
            bases: bases.pinned,
        })
    }

    async fn gather(&self, outline: &Outline, known: &Tags) -> Result<Bases> {
        let mut bases = Bases::default();
        for base in &outline.bases {
            let reference = reference_of(base)?;
            let name = reference.whole();
            let digest = match self.built_as(&reference).await? {
                Some(digest) => digest,
                None => {
                    let earlier = known.get(&name).filter(|_| !self.request.pull);
                    let known = bases.pinned.get(&name).or(earlier).cloned();
                    if let (None, Some(show)) = (&known, &self.request.on_output) {
                        show(Stream::Stdout, format!("Pulling {name}\n").as_bytes())?;
                    }
                    self.transfers().pull(base, &reference, known).await?
                }
            };
            let (registry, tag) = (reference.registry(), reference.tag().unwrap_or("latest"));
            if reference.digest().is_none() {
                let served_as = format!("{}/{}:{tag}", mirror_of(registry), reference.repository());
                bases.served.insert(served_as, digest.clone());
            }
            bases.registries.insert(registry.to_owned());
            bases.pinned.insert(name, digest);
        }
        Ok(bases)
    }

    /// An image that was built here, and that no registry has.
    async fn built_as(&self, reference: &Reference) -> Result<Option<Digest>> {
        if reference.registry() != LOCAL_REGISTRY {
            return Ok(None);
        }
        let (store, work, name) = (self.store.clone(), self.work.clone(), reference.whole());
        blocking(move || {
            let found = store
                .images()?
                .into_iter()
                .find(|image| image.names.contains(&name));
            let lend =
                |image: ImageRecord| store.lend(&work, &image.manifest).map(|()| image.manifest);
            found.map(lend).transpose()
        })
        .await
    }

    /// Leaves out each step that holds a secret. Gives the id of one that the result holds.
    async fn save_cache(&self, received: &mut Received, bases: &Tags) -> Result<Option<String>> {
        let (store, work, key) = (
            self.store.clone(),
            self.work.clone(),
            self.cache_key.to_owned(),
        );
        let (scanner, max_bytes) = (Scanner::new(&self.request.secrets)?, self.request.max_bytes);
        let (new_blobs, result) = (std::mem::take(&mut received.blobs), received.result.clone());
        let mut used = Used {
            bases: bases.clone(),
            steps: std::mem::take(&mut received.steps),
        };
        blocking(move || {
            let mut leaks = BTreeMap::new();
            for blob in new_blobs {
                let path = work.blobs.path(&blob);
                let found = scanner.find_in(&path, max_bytes.saturating_mul(4));
                leaks.extend(
                    found
                        .map_err(|error| Error::host_io(&path, error))?
                        .map(|id| (blob, id)),
                );
            }
            let leak_in = |manifest: &Digest| {
                let parts = work.blobs.parts_of(manifest);
                parts
                    .iter()
                    .find_map(|part| leaks.get(part))
                    .map(|id| (*id).to_owned())
            };
            used.steps.retain(|_, manifest| leak_in(manifest).is_none());
            store.save_cache(&work, &key, used, now())?;
            Ok(result.as_ref().and_then(leak_in))
        })
        .await
    }
}

fn reference_of(base: &Base) -> Result<Reference> {
    base.name.parse().map_err(|_| {
        let problem = format!(
            "\"{}\" is neither an earlier stage nor the name of an image. Check the `args` that it is made of",
            base.name
        );
        failure(Some(base.line), &problem)
    })
}
