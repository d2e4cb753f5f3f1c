//! What callers do. Each result is checked against the backend as it returns, for promise 2.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use guest_protocol::run::Loss;
use tokio::time::Instant;

use super::logs::{SECRET, check_text};
use super::world::{Host, NAMES, World, pool_label};
use crate::budget::Budget;
use crate::egress::Secret;
use crate::error::{Error, Result, SdkClass};
use crate::provider::memory::{Run, Vm, exit_code_of, log_of, pause};
use crate::provider::{Entry, Pairs, RegistryAuth};
use crate::runtime::commands::Command;
use crate::runtime::runs::{Message, RunRef, Submission};
use crate::runtime::sandboxes::{Launch, Lookup, States};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Launch,
    Exec,
    Submit,
    Write,
    Status,
    Collect,
    Find,
    Get,
    Start,
    Stop,
    Destroy,
    Close,
}

struct Call<'a> {
    world: &'a Arc<World>,
    host: &'a Host,
    action: Action,
    name: &'static str,
    /// Names this call alone.
    tag: String,
}

/// Drops `work` after that many polls: at once, or once it has been woken for the next.
pub async fn cut_short<T>(
    work: impl Future<Output = T>,
    mut polls: u32,
    at_once: bool,
) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|context| {
        if polls == 0 {
            return Poll::Ready(None);
        }
        polls -= 1;
        match work.as_mut().poll(context) {
            Poll::Pending if polls == 0 && at_once => Poll::Ready(None),
            polled => polled.map(Some),
        }
    })
    .await
}

fn secret_env() -> Pairs {
    vec![("TOKEN".to_owned(), SECRET.to_owned())]
}

/// The variant's name.
fn kind_of(error: &Error) -> String {
    let text = format!("{error:?} {error}");
    check_text(&text);
    text.chars().take_while(char::is_ascii_alphabetic).collect()
}

impl World {
    pub async fn caller(self: Arc<Self>, caller: u32) {
        let dice = &self.dice;
        let host = &self.hosts[dice.pick(&[0, 0, 1, 1, 2])];
        let mut name = dice.pick(&NAMES);
        for step in 0..12 {
            pause(dice.delay()).await;
            if host.runtime.context.check_open().is_err() {
                return;
            }
            let action = match dice.below(200) {
                0..40 => Action::Launch,
                40..60 => Action::Exec,
                60..85 => Action::Submit,
                85..100 => Action::Write,
                100..112 => Action::Status,
                112..130 => Action::Collect,
                130..150 => Action::Find,
                150..160 => Action::Get,
                160..170 => Action::Start,
                170..178 => Action::Stop,
                178..199 => Action::Destroy,
                _ => Action::Close,
            };
            if dice.chance(20) {
                name = dice.pick(&NAMES);
            }
            let call = Call {
                tag: format!("call {caller}.{step} for {name} on runtime {}", host.id),
                world: &self,
                host,
                action,
                name,
            };
            let polls = dice.chance(25).then(|| 1 + dice.below(12));
            call.record("began");
            match cut_short(call.make(), polls.unwrap_or(u32::MAX), dice.chance(50)).await {
                None => call.record("was dropped"),
                Some(Ok(())) => call.record("succeeded"),
                Some(Err(error)) => call.record(&format!("failed with {}", kind_of(&error))),
            }
        }
    }
}

impl Call<'_> {
    fn record(&self, what: &str) {
        let event = format!("{:?} {what}", self.action);
        self.world.journal.record(&self.tag, event);
    }

    async fn make(&self) -> Result<()> {
        let (runtime, dice) = (&self.host.runtime, &self.world.dice);
        if matches!(self.action, Action::Stop | Action::Destroy) {
            let asked = &mut self.host.ledger.lock().asked_to_halt;
            asked.entry(self.name.to_owned()).or_insert(Instant::now());
        }
        match self.action {
            Action::Launch => self.launch().await,
            Action::Exec => self.exec().await,
            Action::Submit => self.submit().await,
            Action::Write => self.write().await,
            Action::Status | Action::Collect => self.poll_run().await,
            Action::Find => self.find().await,
            Action::Get => {
                let owned = dice.chance(30);
                let found = runtime
                    .sandboxes
                    .get_by_id(self.name, &States::Any, owned)
                    .await?;
                found.iter().for_each(|entry| self.note_shown(entry, owned));
                Ok(())
            }
            Action::Start => runtime.sandboxes.start(self.name).await.map(drop),
            Action::Stop => runtime.sandboxes.stop(self.name).await,
            Action::Destroy => {
                let ours = self.returned();
                runtime.sandboxes.destroy(self.name).await?;
                let (state, ledger) = (self.host.backend.state(), self.host.ledger.lock());
                let is_left =
                    |&id: &usize| !state.vms[id].is_removed && !ledger.is_superseded(&state, id);
                assert!(
                    !ours.iter().any(is_left),
                    "promise 2: a destroy left its sandbox"
                );
                Ok(())
            }
            Action::Close => {
                runtime.clone().close().await;
                let creates = self.host.creates_sent();
                (self.host.ledger.lock().creates_at_close).get_or_insert(creates);
                self.world.check_no_sandbox_is_lost(self.host);
                Ok(())
            }
        }
    }

    /// The sandboxes that have had this call's name and pass the test.
    fn vms(&self, test: impl Fn(usize, &Vm) -> bool) -> Vec<usize> {
        let vms = &self.host.backend.state().vms;
        let passes = |id: &usize| vms[*id].name == self.name && test(*id, &vms[*id]);
        (0..vms.len()).filter(passes).collect()
    }

    fn returned(&self) -> Vec<usize> {
        self.vms(|id, _| self.host.ledger.lock().returned.contains(&id))
    }

    async fn launch(&self) -> Result<()> {
        let dice = &self.world.dice;
        let (world, host, tag) = (self.world.clone(), self.host.id, self.tag.clone());
        let mut launch = Launch {
            name: Some(self.name.to_owned()),
            env: secret_env(),
            labels: [pool_label(), vec![("call".to_owned(), tag.clone())]].concat(),
            timeout: (dice.pick(&[None, None, Some(10.0), Some(50.0), Some(1000.0)]))
                .map(Budget::from_ms),
            on_reclaim_failure: Some(Arc::new(move |_, error| {
                kind_of(&error);
                world.journal.record(&tag, "Launch was reported".to_owned());
                let reported = &mut world.hosts[host].ledger.lock().reported;
                assert!(reported.insert(tag.clone()), "{tag} was reported twice");
            })),
            ..Launch::default()
        };
        if self.world.is_native {
            launch.machine.registry_auth = Some(RegistryAuth {
                username: "user".to_owned(),
                password: SECRET.to_owned(),
                given_for: None,
            });
            launch.machine.egress.secrets = Some(vec![Secret {
                env: "KEY".to_owned(),
                value: SECRET.to_owned(),
                hosts: Vec::new(),
            }]);
        }
        let launching = self.host.runtime.launcher.launch(launch);
        // The addon hands the work to another thread, which may be busy.
        pause(dice.delay()).await;
        launching.await?;
        let made = self.vms(|_, vm| vm.label("call") == Some(&self.tag));
        assert_eq!(made.len(), 1, "promise 2: a launch made {made:?}");
        self.host.ledger.lock().returned.extend(made);
        Ok(())
    }

    async fn exec(&self) -> Result<()> {
        let text = format!("exec {}", self.tag);
        let command = Command {
            text: text.clone(),
            env: secret_env(),
            ..Command::default()
        };
        let means_ours = self.world.is_native && !self.returned().is_empty();
        let (exit_code, result) = self
            .host
            .runtime
            .commands
            .exec(&self.name.into(), command)
            .await?;
        let ran_in = self.vms(|_, vm| vm.executed.contains(&text));
        assert_eq!(
            (ran_in.len(), exit_code, result.stdout),
            (1, exit_code_of(&text), log_of(&text)),
            "promise 2"
        );
        let (ledger, vm) = (self.host.ledger.lock(), &ran_in[0]);
        if means_ours && !ledger.asked_to_halt.contains_key(self.name) {
            let is_known = ledger.returned.contains(vm) || ledger.shown.contains(vm);
            assert!(is_known, "{text} ran in a stranger's sandbox");
        }
        Ok(())
    }

    fn session(&self) -> String {
        self.world.dice.pick(&["s/1", "s/1", "s_1"]).to_owned()
    }

    async fn submit(&self) -> Result<()> {
        let session = self.session();
        let command = format!("{session} {}", self.world.dice.pick(&["x", "x", "x", "y"]));
        let submission = Submission {
            command: command.clone(),
            session_id: Some(session.clone()),
            env: secret_env(),
            ..Submission::default()
        };
        let before = self.vms(|_, vm| vm.executed.contains(&command) && self.world.is_native);
        let outcome = self
            .host
            .runtime
            .runs
            .submit(&self.name.into(), submission)
            .await;
        let is_ours = |run: &Run| run.command.starts_with(&session);
        // A crash may leave a claim with nothing in it, which the next submission completes as lost.
        let is_cut = |run: &Run| is_ours(run) && !run.was_started;
        let is_true = |id, vm: &Vm| match &outcome {
            Ok(submitted) => {
                let is_it = |run: &Run| run.pid.to_string() == submitted.command_id;
                (vm.runs.iter()).any(|run| (is_it(run) && run.command == command) || is_cut(run))
                    && (submitted.reconciled.0 || !before.contains(&id))
            }
            _ => {
                (vm.runs.iter()).any(|run| (is_ours(run) && run.command != command) || is_cut(run))
            }
        };
        if matches!(outcome, Ok(_) | Err(Error::SessionConflict { .. })) {
            assert!(!self.vms(is_true).is_empty(), "promise 2: {outcome:?}");
        }
        if outcome?.reconciled.0 {
            self.record("was reconciled");
        }
        Ok(())
    }

    /// A message's first word stands for its key.
    async fn write(&self) -> Result<()> {
        let dice = &self.world.dice;
        let session = self.session();
        let submission = Submission {
            command: format!("{session} x"),
            session_id: Some(session.clone()),
            interactive: true,
            ..Submission::default()
        };
        self.host
            .runtime
            .runs
            .submit(&self.name.into(), submission)
            .await?;
        let run = RunRef {
            sandbox: self.name.into(),
            session_id: session,
            command_id: String::new(),
        };
        let write = |text: &str, key: Option<&str>| {
            let message = Message {
                data: text.to_owned().into(),
                key: key.map(str::to_owned),
            };
            self.host.runtime.runs.clone().write(run.clone(), message)
        };
        let holders = |text: &String| {
            let count = std::cell::Cell::new(0);
            self.vms(|_, vm| {
                count.set(
                    count.get()
                        + vm.runs
                            .iter()
                            .filter(|run| run.input.contains(text))
                            .count(),
                );
                false
            });
            count.get()
        };

        let key = dice.pick(&["k1", "k2"]);
        let keyed = format!("{key} {}", dice.pick(&["x", "x", "y"]));
        let [first, second] = [1, 2].map(|place| format!("{}#{place}", self.tag.replace(' ', "_")));
        let held_before = holders(&keyed);
        // They are polled in another order than they were called in.
        let calls = (
            write(&first, None),
            write(&second, None),
            write(&keyed, Some(key)),
        );
        let (third, later, earlier) = futures::join!(calls.2, calls.1, calls.0);

        for (outcome, text) in [(&earlier, &first), (&later, &second)] {
            if let Ok(duplicate) = outcome {
                assert!(
                    !duplicate && holders(text) > 0,
                    "promise 6: {text} was not written"
                );
            }
        }
        let is_reversed = |input: &[String]| {
            input
                .iter()
                .skip_while(|text| **text != second)
                .any(|text| *text == first)
        };
        let reversed = self.vms(|_, vm| vm.runs.iter().any(|run| is_reversed(&run.input)));
        assert!(
            earlier.is_err() || reversed.is_empty(),
            "promise 6: {second} came first"
        );
        match &third {
            Ok(true) => {
                assert!(holders(&keyed) > 0, "promise 6: {keyed} is no duplicate");
                self.record("was a duplicate");
            }
            Ok(false) => assert!(
                holders(&keyed) > held_before,
                "promise 6: {keyed} is not new"
            ),
            Err(Error::Sdk {
                class: SdkClass::INPUT_CONFLICT,
                ..
            }) => {
                let other = format!("{key} {}", if keyed.ends_with('x') { "y" } else { "x" });
                assert!(holders(&other) > 0, "promise 6: {keyed} has no rival");
                self.record("met a conflict");
            }
            Err(_) => {}
        }
        earlier.and(later).and(third).map(drop)
    }

    async fn poll_run(&self) -> Result<()> {
        let runtime = &self.host.runtime;
        let run = RunRef {
            sandbox: self.name.into(),
            session_id: self.session(),
            command_id: String::new(),
        };
        let is_ours = |command: &str| command.starts_with(&run.session_id);
        // A call may reach the name's present holder or a later one.
        let earlier = self.vms(|_, vm| vm.is_removed);
        let recorded =
            self.vms(|_, vm| (vm.runs.iter()).any(|run| run.was_started && is_ours(&run.command)));
        let outcome = if self.action == Action::Status {
            runtime.runs.status(&run).await.map(|code| (code, None))
        } else {
            let result = runtime.runs.result(&run).await;
            result.map(|(code, log)| (Some(code), Some(log.text)))
        };
        let is_true = |id, vm: &Vm| {
            let mut runs = vm.runs.iter().filter(|run| is_ours(&run.command));
            match &outcome {
                Ok((None, _)) => runs.next().is_some(),
                Ok((Some(code), log)) => runs.any(|run| {
                    let is_whole = log.as_ref().is_none_or(|log| *log == log_of(&run.command));
                    run.has_ended() && *code == exit_code_of(&run.command) && is_whole
                }),
                Err(Error::RunLost { reason, .. }) if *reason == Loss::Missing.reason() => {
                    !recorded.contains(&id) || runs.any(|run| run.is_wiped)
                }
                Err(Error::RunLost { .. }) => runs.any(|run| {
                    run.is_pid_reused || !run.was_started || (vm.boot > 0 && !run.has_ended())
                }),
                Err(_) => true,
            }
        };
        if matches!(outcome, Ok(_) | Err(Error::RunLost { .. })) {
            let witnesses = self.vms(|id, vm| !earlier.contains(&id) && is_true(id, vm));
            assert!(!witnesses.is_empty(), "promise 2: {outcome:?}");
        }
        outcome.map(drop)
    }

    async fn find(&self) -> Result<()> {
        let dice = &self.world.dice;
        let lookup = Lookup {
            states: States::Any,
            cap: dice.pick(&[1, 3, u64::MAX, u64::MAX]),
            page_size: Some(dice.pick(&[1.0, 2.0, 3.0, 100.0])),
            timeout_ms: dice.pick(&[None, None, Some(50.0)]),
            owned: dice.chance(15),
            ..Lookup::new(pool_label())
        };
        let before = self.host.backend.state().holders.clone();
        let found = self.host.runtime.sandboxes.find(&lookup).await?;
        for entry in &found {
            self.note_shown(entry, lookup.owned);
        }
        let names: BTreeSet<_> = found.iter().map(|entry| &entry.name).collect();
        assert!(names.len() == found.len() && found.len() as u64 <= lookup.cap);
        for (name, vm) in before {
            let was_there_throughout = self.host.backend.holder(&name) == Some(vm);
            assert!(
                !was_there_throughout || names.contains(&name) || found.len() as u64 == lookup.cap,
                "promise 2: a listing left out {name}"
            );
        }
        Ok(())
    }

    fn note_shown(&self, entry: &Entry, owned: bool) {
        let state = self.host.backend.state();
        let is_real = state
            .vms
            .iter()
            .any(|vm| entry.name.split("-renamed").next() == Some(&vm.name));
        assert!(is_real, "promise 2: a lookup invented {entry:?}");
        let mut ledger = self.host.ledger.lock();
        let identity = entry.identity.as_ref();
        (ledger.shown).extend(identity.map(|id| id.parse::<usize>().unwrap()));
        if owned {
            let key = identity.unwrap_or(&entry.name).clone();
            ledger.adopted.entry(key).or_insert(Instant::now());
        }
    }
}
