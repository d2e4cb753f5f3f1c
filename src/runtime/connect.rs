//! From a sandbox's name to a connected guest.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, WeakShared};

use super::Runtime;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{ExecDefaults, Guest, Identity, Sandbox};
use crate::registry::{Reach, identities};

/// A dial that several calls share. It ends when the last of them stops waiting.
pub(super) type Connecting = WeakShared<BoxFuture<'static, Result<Arc<dyn Guest>>>>;

impl Runtime {
    /// The cached guest while its link is up, else a new one, found as a fresh process would find it.
    pub(super) async fn connect(self: &Arc<Self>, name: &str) -> Result<Arc<dyn Guest>> {
        if let Some(guest) = self.registry.guest(name) {
            return Ok(guest);
        }
        // An injected SDK sees one lookup for each call, as its users' tests expect.
        if !self.provider.is_native() {
            return self.dial(name).await;
        }
        let shared = {
            let mut connecting = self.connecting.lock();
            let under_way = connecting.get(name).and_then(WeakShared::upgrade);
            under_way.unwrap_or_else(|| {
                let dial = SharedDial {
                    runtime: self.clone(),
                    name: name.to_owned(),
                };
                let shared = dial.run().boxed().shared();
                connecting.extend(shared.downgrade().map(|weak| (name.to_owned(), weak)));
                shared
            })
        };
        shared.await
    }

    async fn dial(&self, name: &str) -> Result<Arc<dyn Guest>> {
        let (sandbox, launched_with) = self.require(name).await?;
        let timeout = self.settings.connect_timeout;
        let guest = sandbox.connect(timeout, launched_with).await?;
        // What a launch or a start has cached meanwhile may be all that keeps its sandbox running.
        if self.registry.guest(name).is_none() {
            self.cache(name, guest.clone());
        }
        Ok(guest)
    }

    /// For a sandbox that has just booted: later calls must not share a dial that began before.
    pub(super) fn forget_dial(&self, name: &str) {
        self.connecting.lock().remove(name);
    }

    pub(super) fn cache(&self, name: &str, guest: Arc<dyn Guest>) {
        if self.check_open().is_ok() {
            self.registry.cache_guest(name, guest);
        }
    }

    /// The sandbox that the caller means by `name`, with what its launch here learnt.
    pub(super) async fn require(
        &self,
        name: &str,
    ) -> Result<(Box<dyn Sandbox>, Option<Arc<ExecDefaults>>)> {
        let allowed = |sandbox: Box<dyn Sandbox>| match self
            .registry
            .reach(name, &sandbox.entry().identity)
        {
            Reach::Allowed(launched_with) => Some((sandbox, launched_with)),
            Reach::Replaced => None,
        };
        let holder = self.provider.get(name).await?;
        let is_name_held = holder.is_some();
        if let Some(found) = holder.and_then(allowed) {
            return Ok(found);
        }
        let ours = identities(&self.registry.claims(name));
        let newest = self.renamed(&ours).await?.pop();
        newest
            .and_then(allowed)
            .ok_or_else(|| gone(name, is_name_held))
    }

    /// Those of these sandboxes that live on under another name.
    pub(super) async fn renamed(&self, ours: &[Identity]) -> Result<Vec<Box<dyn Sandbox>>> {
        let mut found = Vec::new();
        for identity in ours.iter().flatten() {
            found.extend(self.provider.get_renamed(identity).await?);
        }
        Ok(found)
    }
}

pub(super) fn gone(name: &str, is_name_held: bool) -> Error {
    if is_name_held {
        return replaced(name);
    }
    Error::NoLongerAvailable {
        name: name.to_owned(),
    }
}

pub(super) fn replaced(name: &str) -> Error {
    SdkClass::REPLACED.error(format!(
        "Sandbox \"{name}\" is no longer available: it was removed, and another sandbox now has its name. Look the name up again to use that one"
    ))
}

struct SharedDial {
    runtime: Arc<Runtime>,
    name: String,
}

impl SharedDial {
    async fn run(self) -> Result<Arc<dyn Guest>> {
        // Another dial may have finished since the caller looked.
        match self.runtime.registry.guest(&self.name) {
            Some(guest) => Ok(guest),
            None => self.runtime.dial(&self.name).await,
        }
    }
}

impl Drop for SharedDial {
    fn drop(&mut self) {
        self.runtime.forget_dial(&self.name);
    }
}
