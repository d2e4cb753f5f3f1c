//! Builds images from Dockerfiles, and keeps them.

mod as_docker;
mod blobs;
mod build;
mod builder;
mod context;
mod dockerfile;
mod dockerignore;
mod kept;
mod log;
mod oci;
mod request;
mod secrets;
mod server;
mod store;
mod syntax;
mod transfers;
mod variables;

use std::sync::Arc;
use std::time::SystemTime;

use futures::future::OptionFuture;
use tokio_util::sync::CancellationToken;

pub use self::kept::{BuildCacheInfo, BuiltImageInfo};
pub use self::request::{BuiltImage, Request};

use self::build::Build;
use self::builder::Builder;
use self::oci::Digest;
use self::store::{ImageRecord, Store, Work};
use super::connections::Connections;
use super::ports::Ports;
use super::sandboxes::{Launcher, Sandboxes};
use super::{Context, state};
use crate::error::{Error, Result};
use crate::provider::native::iso_time;
use crate::provider::native::registries::{Login, Registries, registry_of};
use crate::provider::{Source, blocking};

/// The usual prefix of an image that no registry has.
const LOCAL_REGISTRY: &str = "localhost";
const HOST_ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};

pub struct Images {
    pub(super) context: Arc<Context>,
    pub(super) connections: Arc<Connections>,
    pub(super) sandboxes: Arc<Sandboxes>,
    pub(super) launcher: Arc<Launcher>,
    pub(super) ports: Ports,
}

impl Images {
    /// # Cancel safety
    /// Dropping this destroys the builder, and leaves the store as it was.
    pub async fn build(self: &Arc<Self>, mut request: Request) -> Result<BuiltImage> {
        let provider = &self.context.provider;
        provider.require_agent("buildImage")?;
        let is_local = provider.loaded_images().is_some();
        if request.push.is_none() && !is_local {
            return Err(Error::invalid(
                "push",
                "is required on the cloud, which boots images only from a registry",
            ));
        }
        request.logins.extend(self.runtime_login()?);
        let registries = provider.registries(request.logins.clone()).await?;
        let dropped = CancellationToken::new();
        let _guard = dropped.clone().drop_guard();
        let survey = Arc::new(request.survey(dropped).await?);
        let (store, mut recipe) = (
            &survey.store,
            request.recipe(&survey, &survey.content, is_local),
        );

        if let Some(record) = store
            .image(&recipe)
            .filter(|_| !request.no_cache && !request.pull)
            && self.is_in_place(&request, &record, &registries).await?
        {
            return Ok(request.built(&record, true));
        }

        // Of those that race for one build, the first makes it and the others find it.
        let _turn = state::lock(&store.turn_of(&recipe)).await?;
        let (work, earlier) = begin_work(store.clone(), recipe.clone()).await?;
        let build = Build {
            request: &request,
            cache_key: &survey.cache_key,
            dockerfile: &survey.context.dockerfile,
            registries: &registries,
            store,
            work: &work,
        };
        let (mut record, builder) = match earlier {
            Some(record) if !request.wants_rebuild(&record, &registries).await? => (record, None),
            _ => {
                build.check()?;
                let (packed, work) = (survey.clone(), work.clone());
                let content = blocking(move || packed.pack(work.folder.path())).await?;
                recipe = request.recipe(&survey, &content, is_local);
                let builder = Builder::launch(self, &request).await?;
                match build.run(&builder).await {
                    Ok(record) => (record, Some(builder)),
                    Err(error) => {
                        builder.destroy().await;
                        return Err(error);
                    }
                }
            }
        };

        let built = request.built(&record, builder.is_none());
        record.names.insert(built.image.clone());
        let destroyed = OptionFuture::from(builder.map(Builder::destroy));
        let (delivered, _) = tokio::join!(
            self.deliver(&build, recipe, record, &built.image),
            destroyed
        );
        delivered.map(|()| built)
    }

    /// It is recorded first, so that a push that fails costs no second build.
    async fn deliver(
        &self,
        build: &Build<'_>,
        recipe: Digest,
        record: ImageRecord,
        name: &str,
    ) -> Result<()> {
        let (store, work, manifest) = (
            build.store.clone(),
            build.work.clone(),
            record.manifest.clone(),
        );
        blocking(move || store.save_image(&work, &recipe, &record)).await?;
        if let Some(to) = &build.request.push {
            build.transfers().push(&manifest, to).await?;
        }
        let Some(home) = self.context.provider.loaded_images() else {
            return Ok(());
        };
        if home.has(name).await? {
            return Ok(());
        }
        let (work, archive) = (
            build.work.clone(),
            build.work.folder.path().join("image.tar"),
        );
        let to = archive.clone();
        blocking(move || {
            (work.blobs.archive(&manifest, &to)).map_err(|error| Error::host_io(&to, error))
        })
        .await?;
        home.load(archive, name).await
    }

    async fn is_in_place(
        &self,
        request: &Request,
        record: &ImageRecord,
        registries: &Registries,
    ) -> Result<bool> {
        let BuiltImage { image, digest, .. } = request.built(record, true);
        if !record.names.contains(&image) {
            return Ok(false);
        }
        if let Some(home) = self.context.provider.loaded_images()
            && !home.has(&image).await?
        {
            return Ok(false);
        }
        Ok(match &request.push {
            Some(to) => registries
                .digest(to)
                .await
                .is_ok_and(|there| there == digest),
            None => true,
        })
    }

    /// A runtime's login is for the registry of its own image.
    fn runtime_login(&self) -> Result<Option<Login>> {
        let (source, machine) = self.context.settings.launch_defaults.clone()?;
        let (Source::Image(image), Some(auth)) = (source, machine.registry_auth) else {
            return Ok(None);
        };
        Ok(registry_of(&image).map(|registry| Login {
            registry,
            username: auth.username,
            password: auth.password,
        }))
    }
}

/// Also gives the image that this recipe has made before, if all of that is still there.
async fn begin_work(store: Store, recipe: Digest) -> Result<(Arc<Work>, Option<ImageRecord>)> {
    blocking(move || {
        let (work, earlier) = (store.begin_work()?, store.image(&recipe));
        earlier
            .iter()
            .try_for_each(|it| store.lend(&work, &it.manifest))?;
        let earlier = earlier.filter(|it| work.blobs.is_whole(&it.manifest));
        Ok((Arc::new(work), earlier))
    })
    .await
}

fn now() -> String {
    iso_time(SystemTime::now().into())
}
