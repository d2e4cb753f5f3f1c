//! Which sandboxes a runtime owns, and so which one it means by a name. It remembers no others.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{Error, Result, SdkClass};
use crate::provider::{ExecDefaults, Identity, Provider, Sandbox};

#[derive(Default)]
pub struct Ownership {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    names: HashMap<String, Owned>,
    launches: u64,
}

#[derive(Default)]
struct Owned {
    /// More than one only when the name has been reused, and we cannot yet tell which is left.
    claims: Vec<Claim>,
    /// A holder of the name that is not ours, but that a lookup has shown to the caller.
    shown: Identity,
}

#[derive(Clone, Default)]
pub struct Claim {
    pub identity: Identity,
    /// Tells two launches of one name apart where there are no identities. 0 for a lookup's claim.
    launch: u64,
    exec_defaults: Option<Arc<ExecDefaults>>,
}

pub fn identities(claims: &[Claim]) -> Vec<Identity> {
    claims.iter().map(|claim| claim.identity.clone()).collect()
}

impl Ownership {
    pub fn claim_created(
        &self,
        name: &str,
        identity: Identity,
        exec_defaults: Option<Arc<ExecDefaults>>,
    ) {
        let mut state = self.state.lock();
        state.launches += 1;
        let launch = state.launches;
        let owned = state.names.entry(name.to_owned()).or_default();
        owned.claims.retain(|old| old.identity != identity);
        owned.claims.push(Claim {
            identity,
            launch,
            exec_defaults,
        });
        owned.shown = None;
    }

    /// Notes a lookup's result. Ownership is only ever gained here, never lost.
    pub fn observe(&self, name: &str, identity: &Identity, should_claim: bool) {
        let names = &mut self.state.lock().names;
        if !should_claim && !names.contains_key(name) {
            return;
        }
        let (owned, identity) = (names.entry(name.to_owned()).or_default(), identity.clone());
        if owned.claims.iter().any(|claim| claim.identity == identity) {
            return;
        }
        if should_claim {
            owned.claims.push(Claim {
                identity,
                ..Claim::default()
            });
        } else {
            owned.shown = identity;
        }
    }

    /// Empty if the name is not owned.
    pub fn claims(&self, name: &str) -> Vec<Claim> {
        let state = self.state.lock();
        let owned = state.names.get(name);
        owned.map(|owned| owned.claims.clone()).unwrap_or_default()
    }

    /// Gives up these claims alone, since a relaunch may have made a new one meanwhile. Says
    /// whether the name is still owned.
    pub fn release(&self, name: &str, released: &[Claim]) -> bool {
        let names = &mut self.state.lock().names;
        let Some(owned) = names.get_mut(name) else {
            return false;
        };
        owned.claims.retain(|claim| {
            let is_same =
                |old: &Claim| (old.launch, &old.identity) == (claim.launch, &claim.identity);
            !released.iter().any(is_same)
        });
        if owned.claims.is_empty() {
            names.remove(name);
        }
        names.contains_key(name)
    }

    /// Whether calls for a name may go to this holder of it. Not if the caller means our sandbox,
    /// and another has taken its name.
    fn allows(&self, name: &str, holder: &Identity) -> bool {
        self.state.lock().names.get(name).is_none_or(|owned| {
            owned.shown == *holder || owned.claims.iter().any(|claim| claim.identity == *holder)
        })
    }

    /// What this runtime's launch of the sandbox learnt.
    pub fn exec_defaults(&self, name: &str, identity: &Identity) -> Option<Arc<ExecDefaults>> {
        let mut claims = self.claims(name).into_iter();
        claims
            .find(|claim| claim.identity == *identity)?
            .exec_defaults
    }

    /// The sandbox that a caller means by `name`, whether or not it is ours.
    pub async fn meant_by(&self, provider: &dyn Provider, name: &str) -> Result<Box<dyn Sandbox>> {
        let ours = identities(&self.claims(name));
        let located = locate(provider, name, &ours, |holder| self.allows(name, holder));
        located.await?.newest(name)
    }

    #[cfg(test)]
    pub fn names(&self) -> Vec<String> {
        self.state.lock().names.keys().cloned().collect()
    }
}

#[derive(Default)]
pub struct Located {
    /// More than one only if each has been renamed.
    pub found: Vec<Box<dyn Sandbox>>,
    pub is_name_held: bool,
}

/// The name's holder if `is_meant` takes it. Otherwise, those of `ours` that live on under another name.
pub async fn locate(
    provider: &dyn Provider,
    name: &str,
    ours: &[Identity],
    is_meant: impl Fn(&Identity) -> bool,
) -> Result<Located> {
    let holder = provider.get(name).await?;
    let is_name_held = holder.is_some();
    let mut found = Vec::from_iter(holder.filter(|holder| is_meant(&holder.entry().identity)));
    if found.is_empty() {
        for identity in ours.iter().flatten() {
            found.extend(provider.get_renamed(identity).await?);
        }
    }
    Ok(Located {
        found,
        is_name_held,
    })
}

impl Located {
    pub fn newest(mut self, name: &str) -> Result<Box<dyn Sandbox>> {
        match self.found.pop() {
            Some(sandbox) => Ok(sandbox),
            None if self.is_name_held => Err(replaced(name)),
            None => Err(Error::NoLongerAvailable {
                name: name.to_owned(),
            }),
        }
    }
}

pub fn replaced(name: &str) -> Error {
    SdkClass::REPLACED.error(format!(
        "Sandbox \"{name}\" is no longer available: it was removed, and another sandbox now has its name. Look the name up again to use that one"
    ))
}

#[cfg(test)]
mod tests;
