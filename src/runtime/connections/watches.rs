//! A watch of Node's has begun when its call returns, so a change that the caller makes next is seen.
//! Ours takes a while to begin, so calls that may change files wait for it.

use std::sync::Arc;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::Connections;
use crate::error::Result;
use crate::provider::{Address, Connection};

impl Connections {
    /// Drop the guard once the watch has begun, or has failed to.
    pub fn begin_watch(&self, name: &str) -> DropGuard {
        let begun = CancellationToken::new();
        (self.beginning_watches.lock()).push((name.to_owned(), begun.clone()));
        begun.drop_guard()
    }

    /// For a command or a file call.
    pub async fn reach_after_watches(
        self: &Arc<Self>,
        sandbox: &Address,
    ) -> Result<Arc<dyn Connection>> {
        let awaited = {
            let mut watches = self.beginning_watches.lock();
            watches.retain(|(_, begun)| !begun.is_cancelled());
            let in_sandbox = watches.iter().filter(|(name, _)| *name == sandbox.name);
            Vec::from_iter(in_sandbox.map(|(_, begun)| begun.clone()))
        };
        for begun in awaited {
            begun.cancelled().await;
        }
        self.reach(sandbox).await
    }
}
