//! The copy of a folder, through the helper.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};
use guest_protocol::tree::{
    Batch, Call, Content, Identity, MAX_BATCH_BYTES, Node, Page, Survey, Upload,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Files;
use crate::error::Result;
use crate::provider::helper::{Folder, unfitting};
use crate::provider::{GuestFolder, MAX_PATH_BYTES, Uploaded, blocking};

/// About 200 Mbit/s, past which compression does not keep up.
const SLOW_BYTES_PER_S: f64 = 25e6;
/// A transfer takes some round trips to get up to speed.
const START_UP: Duration = Duration::from_millis(200);
/// The guest reads a file at no less than this pace.
const SLOWEST_BYTES_PER_S: u64 = 4 << 20;

pub(super) struct RemoteFolder<'a> {
    files: &'a Files,
    top: String,
    /// When the first batch set out, and how many bytes have crossed since.
    moved: Mutex<Option<(Instant, usize)>>,
    is_slow: AtomicBool,
}

impl<'a> RemoteFolder<'a> {
    pub fn new(files: &'a Files, top: &str) -> Self {
        Self {
            files,
            top: top.to_owned(),
            moved: Mutex::default(),
            is_slow: AtomicBool::default(),
        }
    }

    async fn folder(&self) -> Result<Folder> {
        self.files.helper().await?.folder(&self.top)
    }

    fn note_moved(&self, bytes: usize) {
        let mut moved = self.moved.lock();
        let (began, total) = moved.get_or_insert_with(|| (Instant::now(), 0));
        *total += bytes;
        let allowed = START_UP + Duration::from_secs_f64(*total as f64 / SLOW_BYTES_PER_S);
        if !self.files.is_local && began.elapsed() > allowed {
            self.is_slow.store(true, Ordering::Relaxed);
        }
    }
}

#[async_trait]
impl GuestFolder for RemoteFolder<'_> {
    async fn top(&self) -> Result<Option<(Node, Identity)>> {
        self.folder().await?.ask(Call::Top, 0, Duration::ZERO).await
    }

    fn survey(&self, survey: Survey) -> BoxStream<'_, Result<Page>> {
        let pages = self.folder().map_ok(|folder| folder.survey(survey));
        pages.try_flatten_stream().boxed()
    }

    async fn digests(&self, paths: Vec<String>, bytes: u64) -> Result<Vec<Option<Bytes>>> {
        let max_bytes = paths.len() * (MAX_PATH_BYTES + 8);
        let (count, hold) = (
            paths.len(),
            Duration::from_secs(bytes / SLOWEST_BYTES_PER_S),
        );
        let digests: Vec<_> = (self
            .folder()
            .await?
            .ask(Call::Digests(paths), max_bytes, hold))
        .await?;
        (digests.len() == count)
            .then_some(digests)
            .ok_or_else(unfitting)
    }

    async fn fetch(&self, paths: Vec<String>) -> Result<Vec<Content>> {
        let (count, compresses) = (paths.len(), self.is_slow());
        let (folder, call) = (self.folder().await?, Call::Fetch { paths, compresses });
        self.note_moved(0);
        let batch: Batch = folder.ask(call, MAX_BATCH_BYTES, Duration::ZERO).await?;
        self.note_moved(batch.wire_bytes());
        let contents = match batch.is_compressed() {
            true => blocking(move || Ok(batch.open::<Vec<Content>>())).await?,
            false => batch.open(),
        };
        (contents.filter(|contents| (1..=count).contains(&contents.len()))).ok_or_else(unfitting)
    }

    fn read(&self, path: &str) -> BoxStream<'_, Result<Vec<u8>>> {
        let path = path.to_owned();
        let chunks = async move {
            let opened = self.folder().await?.open_reader(path).await?;
            let download = self.files.download_from(opened, u64::MAX).await?;
            Ok(stream::try_unfold(download, |mut download| async {
                Ok(download.next_chunk().await?.map(|chunk| (chunk, download)))
            }))
        };
        chunks.try_flatten_stream().boxed()
    }

    fn is_slow(&self) -> bool {
        self.is_slow.load(Ordering::Relaxed)
    }

    async fn upload(
        &self,
        upload: Upload,
        entries: usize,
        batches: BoxStream<'_, Result<Batch>>,
    ) -> Result<Uploaded> {
        // The next batch is taken only once the last has left, so the pace is the link's.
        let batches =
            batches.inspect(|batch| self.note_moved(batch.as_ref().map_or(0, Batch::wire_bytes)));
        self.folder()
            .await?
            .upload(upload, entries, batches.boxed())
            .await
    }
}
