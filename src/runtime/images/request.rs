//! What a caller asks of a build, and the names that follow from it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::oci::Digest;
use super::store::{ImageRecord, Store};
use super::{LOCAL_REGISTRY, server};
use crate::data::ToJs;
use crate::error::Result;
use crate::provider::native::registries::{Login, Reference, Registries, registry_of};
use crate::provider::{Machine, OnOutput, Pairs, RegistryAuth, blocking};
use crate::runtime::sandboxes::OnReclaimFailure;

/// Enough of a digest that nobody can find another image for it.
const TAG_DIGITS: usize = 24;

pub struct Request {
    pub context: PathBuf,
    /// From the context.
    pub dockerfile: Option<PathBuf>,
    pub args: Pairs,
    pub target: Option<String>,
    pub secrets: Pairs,
    pub push: Option<Reference>,
    pub logins: Vec<Login>,
    pub pull: bool,
    pub no_cache: bool,
    pub cache_key: Option<String>,
    pub builder_image: Option<String>,
    pub machine: Machine,
    pub max_bytes: u64,
    pub on_output: Option<OnOutput>,
    pub on_reclaim_failure: OnReclaimFailure,
}

#[derive(ToJs)]
pub struct BuiltImage {
    pub image: String,
    pub digest: String,
    #[js(ts = "boolean")]
    cached: bool,
}

/// A context as it was found.
pub struct Survey {
    pub store: Store,
    pub context: Context,
    pub cache_key: String,
    pub content: Digest,
    /// Fires when the caller has gone.
    dropped: CancellationToken,
}

impl Request {
    pub(super) async fn survey(&self, dropped: CancellationToken) -> Result<Survey> {
        let (folder, dockerfile, cache_key) = (
            self.context.clone(),
            self.dockerfile.clone(),
            self.cache_key.clone(),
        );
        blocking(move || {
            let (store, context) = (
                Store::open()?,
                Context::open(&folder, dockerfile.as_deref())?,
            );
            let cache_key = cache_key.unwrap_or_else(|| context.folder.display().to_string());
            let stamp = context.stamp();
            let content = match stamp
                .as_ref()
                .and_then(|it| store.content_for(&cache_key, it))
            {
                Some(content) => content,
                None => {
                    let content = context.digest(&|| !dropped.is_cancelled())?;
                    stamp
                        .iter()
                        .try_for_each(|it| store.note_content(&cache_key, it, &content))?;
                    content
                }
            };
            Ok(Survey {
                store,
                context,
                cache_key,
                content,
                dropped,
            })
        })
        .await
    }

    /// All that decides which image a build gives. As in Docker, the values of secrets do not.
    /// `is_local` keeps a cloud's images, which may be for another processor, apart from this machine's.
    pub(super) fn recipe(&self, survey: &Survey, content: &Digest, is_local: bool) -> Digest {
        let args = BTreeMap::from_iter(self.args.iter().cloned());
        let parts = serde_json::json!([
            survey.cache_key,
            content,
            survey.context.dockerfile,
            args,
            self.target,
            is_local
        ]);
        Digest::of(parts.to_string().as_bytes())
    }

    pub(super) async fn wants_rebuild(
        &self,
        record: &ImageRecord,
        registries: &Registries,
    ) -> Result<bool> {
        if self.no_cache || !self.pull {
            return Ok(self.no_cache);
        }
        for (name, digest) in &record.bases {
            let can_move =
                |it: &Reference| it.digest().is_none() && it.registry() != LOCAL_REGISTRY;
            if let Some(reference) = name.parse().ok().filter(can_move)
                && registries.digest(&reference).await? != digest.to_string()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A name means one image for good, so a pool or a home never takes an old one for it.
    pub(super) fn built(&self, record: &ImageRecord, cached: bool) -> BuiltImage {
        let digest = &record.manifest;
        let image = match &self.push {
            Some(to) => format!("{}/{}@{digest}", to.registry(), to.repository()),
            None => format!(
                "{LOCAL_REGISTRY}/{}:{}",
                repository_for(&record.cache_key),
                &digest.hex()[..TAG_DIGITS]
            ),
        };
        BuiltImage {
            image,
            digest: digest.to_string(),
            cached,
        }
    }

    pub(super) fn login_for(&self, image: &str) -> Option<RegistryAuth> {
        let registry = registry_of(image)?;
        let login = self
            .logins
            .iter()
            .find(|it| it.registry == registry)?
            .clone();
        Some(RegistryAuth {
            username: login.username,
            password: login.password,
            given_for: None,
        })
    }
}

impl Survey {
    /// Gives the digest of what it has packed. This blocks.
    pub fn pack(&self, into: &Path) -> Result<Digest> {
        (self.context).pack(&into.join(server::CONTEXT), &|| {
            !self.dropped.is_cancelled()
        })
    }
}

/// The last part of the key, in the letters that a repository's name can have.
fn repository_for(cache_key: &str) -> String {
    let last = cache_key.rsplit(['/', '\\']).next().unwrap_or_default();
    let last = String::from_iter(last.to_ascii_lowercase().chars().take(64));
    let words = last.split(|it: char| !it.is_ascii_alphanumeric());
    match Vec::from_iter(words.filter(|word| !word.is_empty())).join("-") {
        name if name.is_empty() => "image".to_owned(),
        name => name,
    }
}
