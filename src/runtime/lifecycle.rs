//! Start, stop and destroy, which touch only the sandboxes that this runtime owns.

use super::Runtime;
use super::connect::gone;
use crate::error::{Error, Result};
use crate::provider::{Identity, Sandbox};
use crate::registry::{Claim, identities};

/// What has become of our sandboxes of one name.
struct Ours {
    /// More than one only if each has been renamed.
    found: Vec<Box<dyn Sandbox>>,
    is_name_held: bool,
}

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
        for sandbox in self
            .find_ours(name, &identities(&self.claims(name)))
            .await?
            .found
        {
            // Dropping an injected SDK's object early could let it shut the sandbox down itself.
            let _until_stopped = self.registry.guest(name);
            self.registry.disconnect(name);
            sandbox.stop().await?;
        }
        Ok(())
    }

    /// Keeps its claims if it fails, so that it can be tried again.
    pub async fn destroy(&self, name: &str) -> Result<()> {
        let claims = self.claims(name);
        self.registry.disconnect(name);
        self.tear_down(name, &identities(&claims)).await?;
        self.registry.release(name, &claims);
        Ok(())
    }

    /// Stops and removes the sandbox that has or had `name`, if it is one of `ours`.
    pub(super) async fn tear_down(&self, name: &str, ours: &[Identity]) -> Result<()> {
        let is_halted = |error: &Error| error.is_gone() || error.is_already_stopped();
        for sandbox in self.find_ours(name, ours).await?.found {
            let halted = match sandbox.kill().await {
                Err(error) if !is_halted(&error) && error.is_unsupported() => sandbox.stop().await,
                killed => killed,
            };
            unless(halted, is_halted)?;
            unless(sandbox.remove().await, Error::is_gone)?;
        }
        Ok(())
    }

    /// `None` if the name is not owned; an error if it is, but our sandbox has gone.
    pub(super) async fn require_owned(&self, name: &str) -> Result<Option<Box<dyn Sandbox>>> {
        let owned = identities(&self.claims(name));
        if owned.is_empty() {
            return Ok(None);
        }
        let mut ours = self.find_ours(name, &owned).await?;
        let sandbox = ours.found.pop();
        sandbox
            .map(Some)
            .ok_or_else(|| gone(name, ours.is_name_held))
    }

    fn claims(&self, name: &str) -> Vec<Claim> {
        let claims = self.registry.claims(name);
        if claims.is_empty() {
            tracing::warn!(
                "this runtime does not own the sandbox, and so left it alone. To claim it, look it up with `owned: true`"
            );
        }
        claims
    }

    /// The name means its holder, if that is ours. Otherwise ours may live on under another name.
    async fn find_ours(&self, name: &str, ours: &[Identity]) -> Result<Ours> {
        let holder = match ours {
            [] => None,
            _ => self.provider.get(name).await?,
        };
        let is_name_held = holder.is_some();
        let mut found =
            Vec::from_iter(holder.filter(|holder| ours.contains(&holder.entry().identity)));
        if found.is_empty() {
            found = self.renamed(ours).await?;
        }
        if found.is_empty() && is_name_held {
            tracing::warn!(
                "the sandbox that this runtime owned is gone, and the one that has its name was left alone. To claim that, look it up with `owned: true`"
            );
        }
        Ok(Ours {
            found,
            is_name_held,
        })
    }
}

fn unless(outcome: Result<()>, is_harmless: impl Fn(&Error) -> bool) -> Result<()> {
    outcome.or_else(|error| {
        if is_harmless(&error) {
            Ok(())
        } else {
            Err(error)
        }
    })
}
