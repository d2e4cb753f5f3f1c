//! Which sandboxes a runtime owns, and which it is connected to. It remembers no others.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::provider::{Created, ExecDefaults, Guest, Identity};

const FIRST_SWEEP_AT: usize = 64;

#[derive(Default)]
pub struct Registry {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    names: HashMap<String, Known>,
    launches: u64,
    sweep_at: usize,
}

#[derive(Default)]
struct Known {
    /// More than one only when the name has been reused, and we cannot yet tell which is left.
    claims: Vec<Claim>,
    /// A holder of the name that is not ours, but that a lookup has shown to the caller.
    shown: Identity,
    guest: Option<Arc<dyn Guest>>,
}

#[derive(Clone)]
pub struct Claim {
    pub identity: Identity,
    /// Tells two launches of one name apart where there are no identities. 0 for a lookup's claim.
    launch: u64,
    exec_defaults: Option<Arc<ExecDefaults>>,
}

pub fn identities(claims: &[Claim]) -> Vec<Identity> {
    claims.iter().map(|claim| claim.identity.clone()).collect()
}

/// Whether commands for a name may go to its present holder.
pub enum Reach {
    Allowed(Option<Arc<ExecDefaults>>),
    /// The caller means our sandbox, and another has taken its name.
    Replaced,
}

impl Registry {
    pub fn claim_created(&self, name: &str, created: Created) {
        let mut state = self.state.lock();
        state.launches += 1;
        let claim = Claim {
            identity: created.identity,
            launch: state.launches,
            exec_defaults: created.exec_defaults,
        };
        let known = state.names.entry(name.to_owned()).or_default();
        known.claims.retain(|old| old.identity != claim.identity);
        known.claims.push(claim);
        known.shown = None;
        known.guest = created.guest;
    }

    /// Notes a lookup's result. Ownership is only ever gained here, never lost.
    pub fn observe(&self, name: &str, identity: &Identity, owned: bool) {
        let mut state = self.state.lock();
        if owned {
            state.names.entry(name.to_owned()).or_default();
        }
        state.update(name, |known| {
            known.guest.take_if(|guest| guest.identity() != *identity);
            if known.claims.iter().any(|claim| claim.identity == *identity) {
                return;
            }
            if owned {
                known.claims.push(Claim {
                    identity: identity.clone(),
                    launch: 0,
                    exec_defaults: None,
                });
            } else {
                known.shown.clone_from(identity);
            }
        });
    }

    /// Empty if the name is not owned.
    pub fn claims(&self, name: &str) -> Vec<Claim> {
        let state = self.state.lock();
        let known = state.names.get(name);
        known.map(|known| known.claims.clone()).unwrap_or_default()
    }

    /// Gives up these claims alone, since a relaunch may have made a new one meanwhile.
    pub fn release(&self, name: &str, released: &[Claim]) {
        self.state.lock().update(name, |known| {
            known.claims.retain(|claim| {
                let is_same =
                    |old: &Claim| (old.launch, &old.identity) == (claim.launch, &claim.identity);
                !released.iter().any(is_same)
            });
            if known.claims.is_empty() {
                known.guest = None;
            }
        });
    }

    pub fn reach(&self, name: &str, holder: &Identity) -> Reach {
        let state = self.state.lock();
        let Some(known) = state.names.get(name) else {
            return Reach::Allowed(None);
        };
        match known.claims.iter().find(|claim| claim.identity == *holder) {
            Some(claim) => Reach::Allowed(claim.exec_defaults.clone()),
            None if known.claims.is_empty() || known.shown == *holder => Reach::Allowed(None),
            None => Reach::Replaced,
        }
    }

    /// The cached guest, if its link is still up.
    pub fn guest(&self, name: &str) -> Option<Arc<dyn Guest>> {
        let mut open = None;
        self.state.lock().update(name, |known| {
            known.guest.take_if(|guest| !guest.is_open(true));
            open.clone_from(&known.guest);
        });
        open
    }

    pub fn cache_guest(&self, name: &str, guest: Arc<dyn Guest>) {
        let mut state = self.state.lock();
        // Sweeping when the map has doubled keeps the cost per call constant.
        if state.names.len() >= state.sweep_at.max(FIRST_SWEEP_AT) {
            state.drop_guests(|guest| !guest.is_open(false));
            state.sweep_at = state.names.len() * 2;
        }
        state.names.entry(name.to_owned()).or_default().guest = Some(guest);
    }

    pub fn disconnect(&self, name: &str) {
        self.state.lock().update(name, |known| known.guest = None);
    }

    pub fn disconnect_all(&self) {
        self.state.lock().drop_guests(|_| true);
    }

    #[cfg(test)]
    pub fn names(&self) -> Vec<String> {
        self.state.lock().names.keys().cloned().collect()
    }
}

impl State {
    fn update(&mut self, name: &str, change: impl FnOnce(&mut Known)) {
        if let Some(known) = self.names.get_mut(name) {
            change(known);
            if known.is_empty() {
                self.names.remove(name);
            }
        }
    }

    fn drop_guests(&mut self, should_drop: impl Fn(&dyn Guest) -> bool) {
        self.names.retain(|_, known| {
            known.guest.take_if(|guest| should_drop(guest.as_ref()));
            !known.is_empty()
        });
    }
}

impl Known {
    fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.guest.is_none()
    }
}

#[cfg(test)]
mod tests;
