//! A folder of the guest that is being copied. Paths lead from its top. What comes back is the guest's
//! word, and none of it has been checked.

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use guest_protocol::tree::{Batch, Content, Identity, Node, Page, Survey, Upload};

use crate::error::Result;

#[async_trait]
pub trait GuestFolder: Send + Sync {
    /// `None` if nothing is there.
    async fn top(&self) -> Result<Option<(Node, Identity)>>;

    fn survey(&self, survey: Survey) -> BoxStream<'_, Result<Page>>;

    /// For each file its SHA-256, and for each link its target. `bytes` is what the files hold together.
    async fn digests(&self, paths: Vec<String>, bytes: u64) -> Result<Vec<Option<Bytes>>>;

    /// Small files and links. The answer may be for the first few alone.
    async fn fetch(&self, paths: Vec<String>) -> Result<Vec<Content>>;

    /// A regular file's chunks.
    fn read(&self, path: &str) -> BoxStream<'_, Result<Vec<u8>>>;

    /// Whether the link has proved slow enough for batches to be worth compressing.
    fn is_slow(&self) -> bool;

    /// `entries` is how many the guest may have to go through between two batches.
    ///
    /// # Cancel safety
    /// If this is dropped, or `batches` fails, the guest removes what it has not put in place.
    async fn upload(
        &self,
        upload: Upload,
        entries: usize,
        batches: BoxStream<'_, Result<Batch>>,
    ) -> Result<Uploaded>;
}

pub struct Uploaded {
    pub deleted: u64,
    /// For each file in order, its version from before anyone else could reach it.
    pub versions: Vec<Option<u64>>,
}
