//! Images that are put in the home from an archive.

use std::path::PathBuf;

use async_trait::async_trait;
use microsandbox::{Image, MicrosandboxError};
use microsandbox_image::{
    GlobalCache, ImageLoadOptions, PullOptions, Reference, Registry, load_archive,
};

use super::LocalProvider;
use crate::error::{Error, Result};
use crate::provider::native::errors::convert;
use crate::provider::{LoadedImages, blocking};

fn explain(error: impl Into<MicrosandboxError>) -> Error {
    convert(&error.into(), &[])
}

#[async_trait]
impl LoadedImages for LocalProvider {
    async fn has(&self, image: &str) -> Result<bool> {
        let (folder, reference) = (
            self.home().await?.backend.cache_dir(),
            image.parse::<Reference>(),
        );
        blocking(move || {
            let cache = GlobalCache::new(&folder).map_err(explain)?;
            let is_cached = |it| {
                Registry::pull_cached(&cache, &it, &PullOptions::default())
                    .is_ok_and(|it| it.is_some())
            };
            Ok(reference.is_ok_and(is_cached))
        })
        .await
    }

    async fn load(&self, archive: PathBuf, image: &str) -> Result<()> {
        let backend = &self.home().await?.backend;
        let options = ImageLoadOptions {
            tags: vec![image.to_owned()],
            progress: None,
        };
        let folder = backend.cache_dir();
        // An executor of its own keeps the unpacking off the threads that serve commands.
        let load = move || {
            let executor = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            let loading = load_archive(&folder, &archive, options);
            executor
                .map_err(explain)?
                .block_on(loading)
                .map_err(explain)
        };
        for loaded in blocking(load).await? {
            (Image::persist(backend, &loaded.reference, loaded.metadata).await).map_err(explain)?;
        }
        Ok(())
    }

    async fn remove(&self, image: &str) -> Result<()> {
        match Image::remove_local(&self.home().await?.backend, image, false).await {
            Ok(()) | Err(MicrosandboxError::ImageNotFound(_)) => Ok(()),
            Err(error) => Err(explain(error)),
        }
    }
}
