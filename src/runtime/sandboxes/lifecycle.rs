//! Start, stop and destroy, which touch only the sandboxes that this runtime owns.

use super::Sandboxes;
use crate::error::{Error, Result};
use crate::provider::{Identity, Sandbox};
use crate::runtime::files::directories::forget_copies;
use crate::runtime::lifetimes::{Lifetimes, given_at_launch};
use crate::runtime::ownership::{Claim, Located, identities, locate};

impl Sandboxes {
    /// Whether the sandbox is owned, and so was started.
    pub async fn start(&self, name: &str) -> Result<bool> {
        let Some(sandbox) = self.require_owned(name).await? else {
            return Ok(false);
        };
        self.boot(name, &*sandbox).await.map(|()| true)
    }

    /// Each boot has the lifetime that the launch gave, as it has its `maxDurationSeconds`.
    pub(super) async fn boot(&self, name: &str, sandbox: &dyn Sandbox) -> Result<()> {
        self.connections.booted(name, sandbox.start().await?);
        let Some(lifetime) = given_at_launch(sandbox).await else {
            return Ok(());
        };
        let lifetimes = Lifetimes(self.connections.clone());
        lifetimes.change(&name.into(), lifetime).await.map(drop)
    }

    pub async fn stop(&self, name: &str) -> Result<()> {
        let ours = identities(&self.claims(name));
        for sandbox in self.find_ours(name, &ours).await?.found {
            // Dropping an injected SDK's object early could let it shut the sandbox down itself.
            let _until_stopped = self.connections.disconnect(name);
            sandbox.stop().await?;
        }
        Ok(())
    }

    /// Keeps its claims if it fails, so that it can be tried again.
    pub async fn destroy(&self, name: &str) -> Result<()> {
        let claims = self.claims(name);
        self.connections.disconnect(name);
        self.tear_down(name, &identities(&claims)).await?;
        if !self.ownership.release(name, &claims) {
            self.connections.disconnect(name);
        }
        Ok(())
    }

    pub fn disown(&self, name: &str) {
        self.ownership.release(name, &self.ownership.claims(name));
    }

    /// Stops and removes the sandbox that has or had `name`, if it is one of `ours`.
    pub async fn tear_down(&self, name: &str, ours: &[Identity]) -> Result<()> {
        let is_halted = |error: &Error| error.is_gone() || error.is_already_stopped();
        for sandbox in self.find_ours(name, ours).await?.found {
            let halted = match sandbox.kill().await {
                Err(error) if !is_halted(&error) && error.is_unsupported() => sandbox.stop().await,
                killed => killed,
            };
            unless(halted, is_halted)?;
            unless(sandbox.remove().await, Error::is_gone)?;
            if let Some(fingerprint) = sandbox.fingerprint() {
                forget_copies(fingerprint).await;
            }
        }
        Ok(())
    }

    /// `None` if the name is not owned; an error if it is, but our sandbox has gone.
    pub async fn require_owned(&self, name: &str) -> Result<Option<Box<dyn Sandbox>>> {
        let owned = identities(&self.claims(name));
        if owned.is_empty() {
            return Ok(None);
        }
        self.find_ours(name, &owned).await?.newest(name).map(Some)
    }

    fn claims(&self, name: &str) -> Vec<Claim> {
        let claims = self.ownership.claims(name);
        if claims.is_empty() {
            tracing::warn!(
                "this runtime does not own the sandbox, and so left it alone. To claim it, look it up with `owned: true`"
            );
        }
        claims
    }

    /// The name means its holder, if that is ours. Otherwise ours may live on under another name.
    async fn find_ours(&self, name: &str, ours: &[Identity]) -> Result<Located> {
        if ours.is_empty() {
            return Ok(Located::default());
        }
        let is_ours = |holder: &Identity| ours.contains(holder);
        let located = locate(&*self.context.provider, name, ours, is_ours).await?;
        if located.found.is_empty() && located.is_name_held {
            tracing::warn!(
                "the sandbox that this runtime owned is gone, and the one that has its name was left alone. To claim that, look it up with `owned: true`"
            );
        }
        Ok(located)
    }
}

fn unless(outcome: Result<()>, is_harmless: impl Fn(&Error) -> bool) -> Result<()> {
    match outcome {
        Err(error) if is_harmless(&error) => Ok(()),
        outcome => outcome,
    }
}
