//! Pulls a local sandbox's image before its create. The crate's own pull reports progress only on
//! the ambient backend, and waits for ever on a registry that has gone quiet.

use std::collections::HashMap;
use std::time::Duration;

use microsandbox::{LocalBackend, MicrosandboxError, MicrosandboxResult, RegistryAuth};
use microsandbox_image::{
    GlobalCache, Platform, PullOptions, PullProgress, Reference, Registry, progress_channel,
};

use crate::provider::{CreateSpec, LaunchStage};

const REGISTRY_PATIENCE: Duration = Duration::from_secs(90);
/// Writing a large image out is silent, and needs no peer.
const UNPACK_PATIENCE: Duration = Duration::from_secs(3600);

pub async fn pull(
    local: &LocalBackend,
    image: &str,
    auth: Option<RegistryAuth>,
    spec: &CreateSpec,
) -> MicrosandboxResult<()> {
    let reference: Reference = image.parse().map_err(|error| {
        MicrosandboxError::InvalidConfig(format!("invalid image reference: {error}"))
    })?;
    let cache = GlobalCache::new_async(&local.cache_dir()).await?;
    let options = PullOptions::default();
    if Registry::pull_cached(&cache, &reference, &options)?.is_some() {
        return Ok(());
    }

    spec.report(LaunchStage::Resolving);
    let config = local.config();
    let auth = auth.map_or_else(|| config.resolve_registry_auth(reference.registry()), Ok)?;
    let registry = Registry::builder(Platform::host_linux(), cache)
        .auth(auth)
        .extra_ca_certs(config.resolve_ca_certs().await?)
        .add_insecure_registries(config.insecure_registries())
        .build()?;
    let (mut events, sender) = progress_channel();
    let pulling = registry.pull_with_sender(&reference, &options, sender);

    let mut progress = Progress::default();
    let mut patience = REGISTRY_PATIENCE;
    loop {
        let Ok(event) = tokio::time::timeout(patience, events.recv()).await else {
            pulling.abort();
            return Err(MicrosandboxError::Runtime(format!(
                "the pull of image {image} made no progress for {patience:?}"
            )));
        };
        let Some(event) = event else { break };
        patience = patience_after(&event);
        if let Some(stage) = progress.advance(&event) {
            spec.report(stage);
        }
    }
    let pulled = pulling.await;
    pulled
        .map_err(|_| MicrosandboxError::Custom(format!("the pull of image {image} panicked")))??;
    Ok(())
}

fn patience_after(event: &PullProgress) -> Duration {
    match event {
        PullProgress::LayerMaterializeWriting { .. }
        | PullProgress::StitchMergingTrees { .. }
        | PullProgress::StitchWritingFsmeta => UNPACK_PATIENCE,
        _ => REGISTRY_PATIENCE,
    }
}

#[derive(Default)]
struct Progress {
    total_bytes: Option<u64>,
    downloaded_by_layer: HashMap<usize, u64>,
}

impl Progress {
    /// Layers unpack while others download, so "unpacking" is the step that joins them all.
    fn advance(&mut self, event: &PullProgress) -> Option<LaunchStage> {
        match *event {
            PullProgress::Resolved {
                total_download_bytes,
                ..
            } => self.total_bytes = total_download_bytes,
            PullProgress::LayerDownloadProgress {
                layer_index,
                downloaded_bytes,
                ..
            }
            | PullProgress::LayerDownloadComplete {
                layer_index,
                downloaded_bytes,
                ..
            } => drop(
                self.downloaded_by_layer
                    .insert(layer_index, downloaded_bytes),
            ),
            PullProgress::StitchMergingTrees { .. } => return Some(LaunchStage::Unpacking),
            _ => return None,
        }
        Some(LaunchStage::Pulling {
            downloaded_bytes: self.downloaded_by_layer.values().sum(),
            total_bytes: self.total_bytes,
        })
    }
}
