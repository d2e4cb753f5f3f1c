//! Start, stop and destroy, which touch only the sandboxes that this runtime owns.

use super::Runtime;
use super::connect::replaced;
use crate::error::{Error, Result};
use crate::provider::{Identity, Sandbox};
use crate::registry::Claim;

impl Runtime {
    /// Whether the sandbox is owned, and so was started.
    pub async fn start(&self, name: &str) -> Result<bool> {
        let Some(sandbox) = self.require_owned(name).await? else {
            return Ok(false);
        };
        if let Some(guest) = sandbox.start().await? {
            self.cache(name, guest);
        }
        self.forget_dial(name);
        Ok(true)
    }

    pub async fn stop(&self, name: &str) -> Result<()> {
        let owned = identities(&self.registry.claims(name));
        if let Some(sandbox) = self.get_if_among(name, &owned).await? {
            // Dropping an injected SDK's object early could let it shut the sandbox down itself.
            let _until_stopped = self.registry.guest(name);
            self.registry.disconnect(name);
            sandbox.stop().await?;
        }
        Ok(())
    }

    /// Keeps its claims if it fails, so that it can be tried again.
    pub async fn destroy(&self, name: &str) -> Result<()> {
        let claims = self.registry.claims(name);
        self.registry.disconnect(name);
        self.tear_down(name, &identities(&claims)).await?;
        self.registry.release(name, &claims);
        Ok(())
    }

    /// Stops and removes the holder of `name`, if it is one of `ours`.
    pub(super) async fn tear_down(&self, name: &str, ours: &[Identity]) -> Result<()> {
        let Some(sandbox) = self.get_if_among(name, ours).await? else {
            return Ok(());
        };
        let is_halted = |error: &Error| error.is_gone() || error.is_already_stopped();
        let halted = match sandbox.kill().await {
            Err(error) if !is_halted(&error) && error.is_unsupported() => sandbox.stop().await,
            killed => killed,
        };
        halted.or_else(|error| {
            if is_halted(&error) {
                Ok(())
            } else {
                Err(error)
            }
        })?;
        match sandbox.remove().await {
            Err(error) if error.is_gone() => self.provider.vouch_for_absence().await,
            removed => removed,
        }
    }

    /// `None` if the name is not owned; an error if it is, but our sandbox has gone.
    pub(super) async fn require_owned(&self, name: &str) -> Result<Option<Box<dyn Sandbox>>> {
        let owned = identities(&self.registry.claims(name));
        if owned.is_empty() {
            return Ok(None);
        }
        let sandbox = self.require(name).await?;
        if !owned.contains(&sandbox.entry().identity) {
            return Err(replaced(name));
        }
        Ok(Some(sandbox))
    }

    async fn get_if_among(
        &self,
        name: &str,
        ours: &[Identity],
    ) -> Result<Option<Box<dyn Sandbox>>> {
        if ours.is_empty() {
            return Ok(None);
        }
        let holder = self.provider.get(name).await?;
        if holder.is_none() {
            self.provider.vouch_for_absence().await?;
        }
        Ok(holder.filter(|sandbox| ours.contains(&sandbox.entry().identity)))
    }
}

fn identities(claims: &[Claim]) -> Vec<Identity> {
    claims.iter().map(|claim| claim.identity.clone()).collect()
}
