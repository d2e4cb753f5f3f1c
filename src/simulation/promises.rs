//! The promises that a whole history is held to. Promise 2 is checked as each call returns.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::world::{Host, World};
use crate::provider::memory::{Effect, Op, State};

impl Host {
    pub fn creates_sent(&self) -> usize {
        let state = self.backend.state();
        let is_create = |sent: &&(usize, Op)| **sent == (self.id, Op::Create);
        state.requests.iter().filter(is_create).count()
    }

    pub fn creates<'a>(&self, state: &'a State) -> impl Iterator<Item = &'a Effect> {
        let is_ours = |effect: &&Effect| (effect.client, effect.op) == (self.id, Op::Create);
        state.effects.iter().filter(is_ours)
    }
}

fn check_input_arrived_once(host: &Host) {
    for run in host.backend.state().vms.iter().flat_map(|vm| &vm.runs) {
        let keys: BTreeSet<_> = run
            .input
            .iter()
            .map(|text| text.split(' ').next())
            .collect();
        assert_eq!(keys.len(), run.input.len(), "promise 6: {:?}", run.input);
    }
}

impl World {
    pub fn check_history(&self, host: &Host) {
        self.check_commands_ran_at_most_once(host);
        self.check_no_sandbox_is_lost(host);
        self.check_only_owned_sandboxes_were_halted(host);
        self.check_routing(host);
        check_input_arrived_once(host);
    }

    fn check_commands_ran_at_most_once(&self, host: &Host) {
        let mut plain = BTreeSet::new();
        for vm in &host.backend.state().vms {
            let mut sessions = BTreeSet::new();
            for run in vm.runs.iter().filter(|run| run.was_started) {
                let session = run.command.split(' ').next();
                assert!(sessions.insert(session), "promise 1: {session:?} ran twice");
                // An injected SDK keeps its records on the tmpfs, which a restart empties.
                if run.is_wiped && !self.is_native {
                    sessions.remove(&session);
                }
            }
            for command in vm.executed.iter().filter(|text| text.starts_with("exec")) {
                assert!(plain.insert(command.clone()), "{command} ran twice");
            }
        }
    }

    /// Holds from the moment that `close` ends.
    pub fn check_no_sandbox_is_lost(&self, host: &Host) {
        let ledger = host.ledger.lock();
        if let Some(creates) = ledger.creates_at_close {
            let sent = host.creates_sent();
            assert_eq!(sent, creates, "promise 3: a create came after the close");
        }
        let state = host.backend.state();
        for &Effect { vm: id, .. } in host.creates(&state) {
            let vm = &state.vms[id];
            // An injected SDK has no way to tell what a failed create has left.
            let is_untraceable = vm.was_disowned && !self.is_native;
            assert!(
                ledger.returned.contains(&id)
                    || vm.is_removed
                    || ledger.reported.contains(vm.label("call").unwrap())
                    || is_untraceable,
                "promise 3: sandbox {id} of {:?} is lost",
                vm.label("call")
            );
        }
    }

    fn check_only_owned_sandboxes_were_halted(&self, host: &Host) {
        let (ledger, state) = (host.ledger.lock(), host.backend.state());
        // An injected SDK knows a sandbox only by its name.
        let key = |vm: usize| match self.is_native {
            true => vm.to_string(),
            false => state.vms[vm].name.clone(),
        };
        for effect in state.effects.iter().filter(|done| done.client == host.id) {
            if !matches!(effect.op, Op::Start | Op::Stop | Op::Kill | Op::Remove) {
                continue;
            }
            let is_before = |time: &Instant| *time <= effect.at;
            let is_its_create = |create: &&Effect| {
                is_before(&create.at)
                    && key(create.vm) == key(effect.vm)
                    && (self.is_native || !state.vms[create.vm].was_disowned)
            };
            let creates: Vec<_> = host.creates(&state).filter(is_its_create).collect();
            let is_adopted = ledger.adopted.get(&key(effect.vm)).is_some_and(is_before);
            assert!(is_adopted || !creates.is_empty(), "promise 4: {effect:?}");

            let is_stray = |create: &&Effect| !ledger.returned.contains(&create.vm);
            let asked = ledger.asked_to_halt.get(&state.vms[effect.vm].name);
            assert!(
                effect.op == Op::Start
                    || asked.is_some_and(is_before)
                    || creates.iter().any(is_stray),
                "promise 4: nobody asked for {effect:?}"
            );
        }
    }

    fn check_routing(&self, host: &Host) {
        let is_foreign = |backend: &&Arc<_>| !Arc::ptr_eq(backend, &host.backend);
        for backend in self.backends.iter().filter(is_foreign) {
            let state = backend.state();
            let stray = state.requests.iter().find(|sent| sent.0 == host.id);
            assert_eq!(stray, None, "promise 5: a call reached the wrong backend");
        }
    }
}
