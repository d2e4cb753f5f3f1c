//! Snapshots of owned, stopped sandboxes.

use super::Sandboxes;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{Entry, SnapshotInfo};

impl Sandboxes {
    pub async fn create_snapshot(&self, sandbox: &str, name: &str) -> Result<SnapshotInfo> {
        let snapshots = self.context.provider.local("createSnapshot")?;
        check_name(name)?;
        let Some(source) = self.require_owned(sandbox).await? else {
            return Err(SdkClass::NOT_OWNED.error(format!(
                "Sandbox \"{sandbox}\" is not owned by this runtime, so it cannot be snapshotted. Launch it here, or look it up with `owned: true`"
            )));
        };
        let status = &source.entry().status;
        if !matches!(status.as_str(), "stopped" | "crashed") {
            return Err(SdkClass::STILL_RUNNING.error(format!(
                "Sandbox \"{sandbox}\" is {status}, and only a stopped sandbox can be snapshotted. Call `stop` first"
            )));
        }
        let snapshot = snapshots.create(sandbox, name).await?;

        // The copy goes by name, and nothing holds the sandbox still meanwhile.
        let facts = |entry: &Entry| {
            (
                entry.identity.clone(),
                entry.status.clone(),
                entry.updated_at.clone(),
            )
        };
        let now = self.context.provider.get(sandbox).await?;
        if now.is_some_and(|now| facts(now.entry()) != facts(source.entry())) {
            snapshots.remove(name).await?;
            return Err(SdkClass::STILL_RUNNING.error(format!(
                "Sandbox \"{sandbox}\" was started or replaced while its disk was being copied, so snapshot \"{name}\" was not kept"
            )));
        }
        Ok(snapshot)
    }

    pub async fn list_snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        self.context.provider.local("listSnapshots")?.list().await
    }

    pub async fn remove_snapshot(&self, name: &str) -> Result<()> {
        let snapshots = self.context.provider.local("removeSnapshot")?;
        check_name(name)?;
        snapshots.remove(name).await
    }
}

/// The backend would take a path or a digest for a name, and remove what that points to.
fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.starts_with(['.', '~']) || name.contains(['/', '\\', ':']) {
        return Err(Error::invalid(
            "name",
            "must be a plain name: not empty, not starting with . or ~, and without / \\ or :",
        ));
    }
    Ok(())
}
