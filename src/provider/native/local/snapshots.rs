//! Snapshots in the local home.

use async_trait::async_trait;
use microsandbox::{Snapshot, SnapshotHandle};
use tokio::sync::Mutex;

use super::LocalProvider;
use crate::error::Result;
use crate::provider::native::iso_time;
use crate::provider::{SnapshotInfo, Snapshots};

#[async_trait]
impl Snapshots for LocalProvider {
    async fn create(&self, sandbox: &str, name: &str) -> Result<SnapshotInfo> {
        // Two creates of one name would fill the same staging folder, and each would succeed.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
        let _turn = ONE_AT_A_TIME.lock().await;
        let create = async {
            Snapshot::builder(name)
                .from_sandbox(sandbox)
                .create()
                .await?;
            Snapshot::get(name).await
        };
        Ok(info_of(&self.in_scope(create).await?))
    }

    async fn list(&self) -> Result<Vec<SnapshotInfo>> {
        Ok(self
            .in_scope(Snapshot::list())
            .await?
            .iter()
            .map(info_of)
            .collect())
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.in_scope(Snapshot::remove(name, false)).await
    }
}

fn info_of(snapshot: &SnapshotHandle) -> SnapshotInfo {
    SnapshotInfo {
        name: snapshot.name().unwrap_or(snapshot.digest()).to_owned(),
        image: snapshot.image_ref().to_owned(),
        created_at: iso_time(snapshot.created_at().and_utc()),
        size_bytes: snapshot.size_bytes(),
    }
}
