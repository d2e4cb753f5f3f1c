//! Lists and removes what builds have left on the host.

use std::collections::BTreeMap;

use super::Images;
use super::store::Store;
use crate::data::ToJs;
use crate::error::{Result, SdkClass};
use crate::provider::blocking;

#[derive(ToJs)]
pub struct BuiltImageInfo {
    image: String,
    cache_key: String,
    created_at: String,
    size_bytes: u64,
}

#[derive(ToJs)]
pub struct BuildCacheInfo {
    cache_key: String,
    used_at: String,
    size_bytes: u64,
}

impl Images {
    async fn in_store<T: Send + 'static>(
        &self,
        feature: &'static str,
        work: impl FnOnce(Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.context.provider.require_agent(feature)?;
        blocking(move || work(Store::open()?)).await
    }

    /// Newest first.
    pub async fn list(&self) -> Result<Vec<BuiltImageInfo>> {
        self.in_store("listBuiltImages", |store| {
            let mut by_name = BTreeMap::new();
            for record in store.images()? {
                for image in &record.names {
                    let info = BuiltImageInfo {
                        image: image.clone(),
                        cache_key: record.cache_key.clone(),
                        created_at: record.created_at.clone(),
                        size_bytes: store.bytes_of([&record.manifest]),
                    };
                    by_name.insert(image.clone(), info);
                }
            }
            let mut images = Vec::from_iter(by_name.into_values());
            images.sort_by(|one, other| other.created_at.cmp(&one.created_at));
            Ok(images)
        })
        .await
    }

    /// A registry keeps its copy.
    pub async fn remove(&self, image: String) -> Result<()> {
        let records = self
            .in_store("removeBuiltImage", |store| store.images())
            .await?;
        if !records.iter().any(|record| record.names.contains(&image)) {
            let problem = format!("No image \"{image}\" has been built on this machine");
            return Err(SdkClass::BUILD_NOT_FOUND.error(problem));
        }
        if let Some(home) = self.context.provider.loaded_images() {
            home.remove(&image).await?;
        }
        blocking(move || Store::open()?.remove_image(&image)).await
    }

    /// The latest used first.
    pub async fn list_caches(&self) -> Result<Vec<BuildCacheInfo>> {
        self.in_store("listBuildCaches", |store| {
            let mut caches =
                Vec::from_iter(store.caches()?.into_iter().map(|record| BuildCacheInfo {
                    size_bytes: store.bytes_of(record.manifests()),
                    cache_key: record.cache_key,
                    used_at: record.used_at,
                }));
            caches.sort_by(|one, other| other.used_at.cmp(&one.used_at));
            Ok(caches)
        })
        .await
    }

    pub async fn remove_cache(&self, cache_key: String) -> Result<()> {
        self.in_store("removeBuildCache", move |store| {
            match store.remove_cache(&cache_key)? {
                true => Ok(()),
                false => Err(SdkClass::BUILD_NOT_FOUND.error(format!(
                    "There is no build cache \"{cache_key}\". `listBuildCaches` gives the keys"
                ))),
            }
        })
        .await
    }
}
