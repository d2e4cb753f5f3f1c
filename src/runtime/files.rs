//! Moving files in and out of a sandbox.

use std::path::Path;
use std::sync::Arc;

use super::Runtime;
use crate::error::Result;
use crate::provider::BundleFile;

impl Runtime {
    /// Writes the files in order, and stops at the first that fails.
    pub async fn upload(self: &Arc<Self>, name: &str, files: &[BundleFile]) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        self.connect(name).await?.write_files(files).await
    }

    pub async fn read_file(self: &Arc<Self>, name: &str, source: &str) -> Result<Vec<u8>> {
        self.connect(name).await?.read_file(source).await
    }

    pub async fn download_file(
        self: &Arc<Self>,
        name: &str,
        source: &str,
        destination: &Path,
    ) -> Result<()> {
        let guest = self.connect(name).await?;
        guest.download_file(source, destination).await
    }
}
