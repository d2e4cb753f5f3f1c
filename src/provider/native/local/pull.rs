//! Pulls a local sandbox's image before its create. The crate's own pull reports progress only on
//! the ambient backend, cannot be stopped, and waits for ever on a registry that has gone quiet.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use microsandbox::{LocalBackend, MicrosandboxError, MicrosandboxResult};
use microsandbox_image::{
    GlobalCache, Platform, PullOptions, PullPolicy, PullProgress, Reference, Registry,
    progress_channel,
};
use tokio::sync::{mpsc, oneshot};

use super::private_images::Login;
use crate::budget::expiry;
use crate::error::{Error, Result};
use crate::provider::native::config::registry_auth;
use crate::provider::{CreateSpec, LaunchStage};

const REGISTRY_TIMEOUT: Duration = Duration::from_secs(90);
/// For the silent steps that need no peer: writing an image out, or waiting for another pull of it.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(3600);

/// # Cancel safety
/// Dropping this stops the download. What is in the cache by then serves the next pull.
pub async fn pull(
    local: &LocalBackend,
    image: &str,
    spec: &CreateSpec,
    explain: impl Fn(&MicrosandboxError) -> Error,
) -> Result<()> {
    let fail = |error: MicrosandboxError| explain(&error);
    let reference: Reference = image.parse().map_err(|error| {
        fail(MicrosandboxError::InvalidConfig(format!(
            "invalid image reference: {error}"
        )))
    })?;
    let auth = registry_auth(spec);
    let login = Login::new(local, &reference, auth.as_ref());
    let cache = GlobalCache::new_async(&local.cache_dir()).await;
    let cache = cache.map_err(|error| fail(error.into()))?;
    let cached = Registry::pull_cached(&cache, &reference, &PullOptions::default());
    if cached.map_err(|error| fail(error.into()))?.is_some() && login.may_use_cache() {
        return Ok(());
    }

    spec.report(LaunchStage::Resolving);
    login.mark_repository()?;
    let pulling = async {
        let config = local.config();
        let auth = auth.map_or_else(|| config.resolve_registry_auth(reference.registry()), Ok)?;
        let pull = Pull {
            work_folder: cache.tmp_dir().to_owned(),
            registry: Registry::builder(Platform::host_linux(), cache)
                .auth(auth)
                .extra_ca_certs(config.resolve_ca_certs().await?)
                .add_insecure_registries(config.insecure_registries())
                .build()?,
            reference,
            registry_timeout: REGISTRY_TIMEOUT,
        };
        pull.run(|stage| spec.report(stage)).await
    };
    pulling.await.map_err(fail)?;
    login.note_accepted()
}

struct Pull {
    registry: Registry,
    reference: Reference,
    /// Where every pull of this home keeps its unfinished files.
    work_folder: PathBuf,
    registry_timeout: Duration,
}

impl Pull {
    /// The crate spawns a task for each layer, which holds that layer's lock and which only the end
    /// of its executor stops. So a pull gets an executor of its own, which also keeps the unpacking
    /// off the threads that serve commands.
    async fn run(self, report: impl Fn(LaunchStage)) -> MicrosandboxResult<()> {
        let (stages, mut reported) = mpsc::unbounded_channel();
        let (finish, finished) = oneshot::channel();
        let work = move || {
            let executor = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            let outcome = executor.block_on(self.watch(&stages));
            executor.shutdown_background();
            outcome
        };
        std::thread::Builder::new()
            .name("microsandbox-pull".to_owned())
            .spawn(move || drop(finish.send(work())))?;
        while let Some(stage) = reported.recv().await {
            report(stage);
        }
        finished.await.unwrap_or_else(|_| Err(panicked()))
    }

    async fn watch(&self, stages: &mpsc::UnboundedSender<LaunchStage>) -> MicrosandboxResult<()> {
        let (mut events, sender) = progress_channel();
        // The registry has its say even if the image is cached by now. No layer is fetched twice.
        let options = PullOptions {
            pull_policy: PullPolicy::Always,
            ..PullOptions::default()
        };
        let pulling = (self.registry).pull_with_sender(&self.reference, &options, sender);
        let mut progress = Progress::default();
        loop {
            let needs_registry = progress.has_begun && !progress.is_writing();
            let timeout = if needs_registry {
                self.registry_timeout
            } else {
                LOCAL_TIMEOUT
            };
            tokio::select! {
                biased;
                event = events.recv() => match event {
                    Some(event) => drop(progress.advance(&event).map(|stage| stages.send(stage))),
                    None => break,
                },
                // A write would go on without its lock, so it is left to finish.
                () = stages.closed(), if !progress.is_writing() => return Ok(()),
                () = expiry(timeout) => {
                    // The pull of another image may be fetching a layer that this one shares.
                    if !has_changed_within(&self.work_folder, timeout) {
                        return Err(MicrosandboxError::Runtime(format!(
                            "the pull of image {} made no progress for {timeout:?}",
                            self.reference
                        )));
                    }
                }
            }
        }
        pulling.await.map_err(|_| panicked())??;
        Ok(())
    }
}

fn panicked() -> MicrosandboxError {
    MicrosandboxError::Custom("the pull of the image panicked".to_owned())
}

fn has_changed_within(folder: &Path, period: Duration) -> bool {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    files
        .filter_map(|file| file.metadata().ok().filter(|facts| facts.len() > 0))
        .filter_map(|facts| facts.modified().ok()?.elapsed().ok())
        .any(|age| age < period)
}

#[derive(Default)]
struct Progress {
    /// The first event comes once this pull has the image's lock.
    has_begun: bool,
    total_bytes: Option<u64>,
    downloaded_by_layer: HashMap<usize, u64>,
    layers_being_written: HashSet<usize>,
    is_joining_layers: bool,
}

impl Progress {
    fn is_writing(&self) -> bool {
        self.is_joining_layers || !self.layers_being_written.is_empty()
    }

    /// Layers unpack while others download, so "unpacking" is the step that joins them all.
    fn advance(&mut self, event: &PullProgress) -> Option<LaunchStage> {
        self.has_begun = true;
        match *event {
            PullProgress::Resolved {
                total_download_bytes,
                ..
            } => {
                self.total_bytes = total_download_bytes;
                return Some(self.pulling());
            }
            PullProgress::LayerDownloadProgress {
                layer_index,
                downloaded_bytes,
                ..
            }
            | PullProgress::LayerDownloadComplete {
                layer_index,
                downloaded_bytes,
                ..
            } => {
                self.downloaded_by_layer
                    .insert(layer_index, downloaded_bytes);
                return Some(self.pulling());
            }
            PullProgress::StitchMergingTrees { .. } => {
                self.is_joining_layers = true;
                return Some(LaunchStage::Unpacking);
            }
            PullProgress::LayerMaterializeWriting { layer_index } => {
                self.layers_being_written.insert(layer_index);
            }
            PullProgress::LayerMaterializeComplete { layer_index, .. } => {
                self.layers_being_written.remove(&layer_index);
            }
            _ => {}
        }
        None
    }

    fn pulling(&self) -> LaunchStage {
        LaunchStage::Pulling {
            downloaded_bytes: self.downloaded_by_layer.values().sum(),
            total_bytes: self.total_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::net::TcpListener;

    use tokio::time::timeout;

    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(200);

    /// A pull from a registry that takes the connection and never answers, and the image's lock.
    fn silent_pull(home: &Path, server: &TcpListener) -> (Pull, File) {
        let host = server.local_addr().unwrap().to_string();
        let reference: Reference = format!("{host}/image:1").parse().unwrap();
        let cache = GlobalCache::new(home).unwrap();
        let lock = File::create(cache.image_lock_path(&reference)).unwrap();
        let pull = Pull {
            work_folder: cache.tmp_dir().to_owned(),
            registry: Registry::builder(Platform::host_linux(), cache)
                .add_insecure_registries(vec![host])
                .build()
                .unwrap(),
            reference,
            registry_timeout: TIMEOUT,
        };
        (pull, lock)
    }

    #[tokio::test]
    async fn a_silent_registry_is_a_stall_and_a_wait_for_another_pull_is_not() {
        let (home, server) = (
            tempfile::tempdir().unwrap(),
            TcpListener::bind("127.0.0.1:0").unwrap(),
        );
        let (pull, lock) = silent_pull(home.path(), &server);
        lock.lock().unwrap();
        let mut pulling = std::pin::pin!(pull.run(|_| {}));
        assert!(timeout(TIMEOUT * 5, &mut pulling).await.is_err());

        lock.unlock().unwrap();
        let error = pulling.await.unwrap_err().to_string();
        assert!(error.contains("made no progress"), "{error}");
        assert!(lock.try_lock().is_ok());
    }

    #[test]
    fn only_a_file_with_new_content_counts_as_another_pull_at_work() {
        let (folder, minute) = (tempfile::tempdir().unwrap(), Duration::from_secs(60));
        let part = File::create(folder.path().join("layer.part")).unwrap();
        assert!(!has_changed_within(folder.path(), minute));
        part.set_len(1).unwrap();
        assert!(has_changed_within(folder.path(), minute));
        part.set_modified(std::time::SystemTime::now() - minute * 2)
            .unwrap();
        assert!(!has_changed_within(folder.path(), minute));
    }
}
