//! The provider's traits over a [`Backend`].

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use guest_protocol::Reply;
use guest_protocol::record::{Answer, Call};
use tokio::time::Instant;

use super::{Backend, Effect, Fault, Op, StandIn, State, Vm, pause};
use crate::budget::{Budget, floor_to_u64};
use crate::error::{Error, Result, SdkClass};
use crate::provider::helper::HelperSupervisor;
use crate::provider::injected::shell::ShellSupervisor;
use crate::provider::{
    Agent, AgentAccess, AnySupervisor, Connection, CreateFailure, CreateSpec, Created, Creating,
    Cursor, Entry, ExecDefaults, ExecOutput, ExecRequest, FileSystem, Identity, Leftover, Page,
    PageQuery, Pairs, Pass, Provider, Sandbox, Surroundings,
};

/// How late a create may land after its reply was lost.
pub const CREATE_WINDOW: Duration = Duration::from_secs(95);

#[derive(Clone)]
pub struct Client {
    pub backend: Arc<Backend>,
    pub id: usize,
    /// If not, it has no identities and acts on whatever holds a name, as an injected SDK may.
    pub is_native: bool,
}

fn reply_lost(name: &str) -> Error {
    Error::ConnectionLost {
        name: name.to_owned(),
        detail: "cut".to_owned(),
    }
}

fn not_running() -> Error {
    SdkClass::NOT_RUNNING.error("the sandbox is not running")
}

impl Client {
    /// `serve` also gets the way in which to garble its answer.
    async fn request<T>(
        &self,
        op: Op,
        serve: impl FnOnce(&mut State, Option<u8>) -> Result<T>,
    ) -> Result<T> {
        let fate = self.backend.fate(self.id, op);
        pause(fate.there).await;
        let outcome = match fate.fault {
            None => serve(&mut self.backend.state(), None),
            Some(Fault::Garbled(how)) => serve(&mut self.backend.state(), Some(how)),
            Some(Fault::Refused(error)) => Err(error),
            Some(Fault::ReplyLost | Fault::LandsAfter(_)) => {
                serve(&mut self.backend.state(), None).and(Err(reply_lost("any")))
            }
        };
        pause(fate.back).await;
        outcome
    }

    fn note(&self, state: &mut State, op: Op, vm: usize) {
        let (client, at) = (self.id, Instant::now());
        state.effects.push(Effect { client, op, vm, at });
    }

    fn identity(&self, vm: usize) -> Identity {
        self.is_native.then(|| vm.to_string())
    }

    fn entry(&self, state: &State, id: usize) -> Entry {
        let vm = &state.vms[id];
        Entry {
            name: vm.listed_as.clone(),
            identity: self.identity(id),
            status: if vm.is_running {
                "running"
            } else {
                vm.halted_as.unwrap_or("stopped")
            }
            .to_owned(),
            ..Entry::default()
        }
    }

    fn handle(&self, state: &State, vm: usize) -> Box<dyn Sandbox> {
        let (client, entry) = (self.clone(), self.entry(state, vm));
        Box::new(Handle { client, vm, entry })
    }

    fn connect_to(&self, state: &mut State, vm: usize) -> Arc<dyn Connection> {
        let connection: Arc<dyn Connection> = Arc::new(FakeConnection {
            client: self.clone(),
            vm,
            boot: state.vms[vm].boot,
            agent: Arc::new(Agent {
                fingerprint: format!("{vm:x}"),
                ..Agent::default()
            }),
            pass: None,
            is_cut: Arc::default(),
            stand_in: state.stand_in.clone(),
        });
        state.connections.push(Arc::downgrade(&connection));
        connection
    }

    /// An injected SDK's create and start also connect.
    fn connect_if_injected(&self, state: &mut State, vm: usize) -> Option<Arc<dyn Connection>> {
        (!self.is_native).then(|| self.connect_to(state, vm))
    }

    fn land(&self, spec: &CreateSpec, was_disowned: bool) -> Result<Created> {
        let state = &mut *self.backend.state();
        if !spec.replace && state.holders.contains_key(&spec.name) {
            return Err(SdkClass::ALREADY_EXISTS.error("the name is taken"));
        }
        let mut labels = spec.labels.clone();
        if self.is_native {
            labels.extend(spec.own_labels());
        }
        let vm = state.create(&spec.name, labels);
        state.vms[vm].was_disowned = was_disowned;
        self.note(state, Op::Create, vm);
        Ok(Created {
            identity: self.identity(vm),
            connection: self.connect_if_injected(state, vm),
            exec_defaults: None,
        })
    }

    pub async fn create(self, spec: CreateSpec) -> std::result::Result<Created, CreateFailure> {
        let fate = self.backend.fate(self.id, Op::Create);
        let lost = (
            reply_lost(&spec.name),
            Leftover::Labelled {
                may_land_for: CREATE_WINDOW,
                is_in_doubt: true,
            },
        );
        pause(fate.there).await;
        let outcome = match fate.fault {
            None => (self.land(&spec, false)).map_err(|error| (error, Leftover::Nothing)),
            Some(Fault::Refused(error)) => Err((error, Leftover::Nothing)),
            Some(Fault::ReplyLost) => {
                drop(self.land(&spec, true));
                Err(lost)
            }
            Some(Fault::LandsAfter(time)) => {
                tokio::spawn(pause(time).map(move |()| drop(self.land(&spec, true))));
                Err(lost)
            }
            // A local boot that fails, with or without leaving its record.
            Some(Fault::Garbled(how)) => {
                if how % 2 == 1 {
                    drop(self.land(&spec, true));
                }
                let may_land_for = Duration::ZERO;
                let error = SdkClass::RUNTIME.error("the boot failed");
                Err((
                    error,
                    Leftover::Labelled {
                        may_land_for,
                        is_in_doubt: false,
                    },
                ))
            }
        };
        pause(fate.back).await;
        outcome.map_err(|(error, leftover)| CreateFailure { error, leftover })
    }

    /// A cursor is the last name served.
    fn page(&self, state: &State, query: PageQuery, garbled: Option<u8>) -> Page {
        let how = garbled.map(|how| how % 6);
        let start = match query.cursor {
            None => Bound::Unbounded,
            // The listing has shifted, so that an entry comes twice.
            Some(cursor) if how == Some(0) && query.limit > 1.0 => Bound::Included(cursor),
            Some(cursor) => Bound::Excluded(cursor),
        };
        let has_labels =
            |id: &usize| (query.labels.iter()).all(|label| state.vms[*id].labels.contains(label));
        let holders = state.holders.range::<str, _>((start, Bound::Unbounded));
        let mut matches = holders.map(|(_, id)| *id).filter(has_labels);
        let limit = usize::try_from(floor_to_u64(query.limit)).unwrap();
        let served = matches.by_ref().take(limit);
        let mut entries: Vec<_> = served.map(|id| Some(self.entry(state, id))).collect();
        let mut next = match (entries.last(), matches.next()) {
            (Some(Some(last)), Some(_)) => Cursor::Next(last.name.clone()),
            _ => Cursor::End,
        };
        match (how, entries.last_mut(), query.cursor) {
            (Some(1), ..) => return Page::NotAList,
            (Some(2), Some(last), _) => *last = None,
            (Some(3), Some(Some(last)), _) => last.name.clear(),
            (Some(4), ..) => next = Cursor::NotAString,
            (Some(5), _, Some(cursor)) => next = Cursor::Next(cursor.to_owned()),
            _ => {}
        }
        Page::Listed { entries, next }
    }
}

#[async_trait]
impl Provider for Client {
    fn agent_access(&self) -> Option<AgentAccess> {
        self.is_native.then_some(AgentAccess(()))
    }

    async fn prepare_create(&self, spec: CreateSpec) -> Result<Creating> {
        self.request(Op::Prepare, |_, _| Ok(())).await?;
        Ok(self.clone().create(spec).boxed())
    }

    async fn get(&self, name: &str) -> Result<Option<Box<dyn Sandbox>>> {
        self.request(Op::Get, |state, _| {
            Ok(state.holders.get(name).map(|&vm| self.handle(state, vm)))
        })
        .await
    }

    async fn get_renamed(&self, identity: &str) -> Result<Option<Box<dyn Sandbox>>> {
        let vm: usize = identity.parse().unwrap();
        self.request(Op::Get, |state, _| {
            Ok((!state.vms[vm].is_removed).then(|| self.handle(state, vm)))
        })
        .await
    }

    async fn list(&self, query: PageQuery<'_>) -> Result<Page> {
        let serve = |state: &mut State, garbled| Ok(self.page(state, query, garbled));
        self.request(Op::List, serve).await
    }
}

struct Handle {
    client: Client,
    vm: usize,
    entry: Entry,
}

impl Handle {
    async fn act<T>(&self, op: Op, act: impl FnOnce(&mut State, usize) -> Result<T>) -> Result<T> {
        let serve = |state: &mut State, _| {
            let vm = match state.holders.get(&self.entry.name) {
                _ if self.client.is_native && !state.vms[self.vm].is_removed => self.vm,
                None => return Err(SdkClass::NOT_FOUND.error("sandbox not found")),
                Some(_) if self.client.is_native => {
                    return Err(SdkClass::REPLACED.error("the sandbox was replaced"));
                }
                Some(&vm) => vm,
            };
            act(state, vm).inspect(|_| self.client.note(state, op, vm))
        };
        self.client.request(op, serve).await
    }
}

#[async_trait]
impl Sandbox for Handle {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    async fn connect(
        &self,
        _: Budget,
        _: Option<Arc<ExecDefaults>>,
    ) -> Result<Arc<dyn Connection>> {
        self.act(Op::Connect, |state, vm| {
            let connection = (state.vms[vm].is_running).then(|| self.client.connect_to(state, vm));
            connection.ok_or_else(not_running)
        })
        .await
    }

    async fn start(&self) -> Result<Option<Arc<dyn Connection>>> {
        self.act(Op::Start, |state, vm| {
            state.vms[vm].is_running = true;
            Ok(self.client.connect_if_injected(state, vm))
        })
        .await
    }

    async fn stop(&self) -> Result<()> {
        self.act(Op::Stop, |state, vm| {
            state.vms[vm].halt();
            Ok(())
        })
        .await
    }

    async fn kill(&self) -> Result<()> {
        self.act(Op::Kill, |state, vm| {
            if state.lacks_kill {
                return Err(SdkClass::UNSUPPORTED.error("this backend has no kill"));
            }
            let vm = &mut state.vms[vm];
            vm.is_running.then(|| vm.halt()).ok_or_else(not_running)
        })
        .await
    }

    async fn labels(&self) -> Result<Pairs> {
        Ok(self.client.backend.state().vms[self.vm].labels.clone())
    }

    async fn remove(&self) -> Result<()> {
        self.act(Op::Remove, |state, vm| {
            if state.vms[vm].is_running {
                return Err(SdkClass::RUNTIME.error("the sandbox is still running"));
            }
            state.remove(&state.vms[vm].listed_as.clone());
            Ok(())
        })
        .await
    }
}

#[derive(Clone)]
struct FakeConnection {
    client: Client,
    vm: usize,
    boot: u32,
    agent: Arc<Agent>,
    pass: Option<Pass>,
    is_cut: Arc<AtomicBool>,
    stand_in: Option<StandIn>,
}

impl FakeConnection {
    async fn in_guest<T>(&self, serve: impl FnOnce(&mut Vm, Option<u8>) -> Result<T>) -> Result<T> {
        let hung_until = self.client.backend.state().vms[self.vm].hung_until;
        if let Some(time) = hung_until {
            tokio::time::sleep_until(time).await;
        }
        let serve = |state: &mut State, garbled| {
            if state.vms[self.vm].boot != self.boot {
                return Err(reply_lost(&state.vms[self.vm].name));
            }
            if let Some(pass) = &self.pass
                && !state.vms[self.vm].admits(&pass.key)
            {
                return Err(pass.lost(&state.vms[self.vm].name));
            }
            self.client.note(state, Op::Exec, self.vm);
            serve(&mut state.vms[self.vm], garbled)
        };
        self.client.request(Op::Exec, serve).await
    }

    fn noting_a_cut<T>(&self, outcome: Result<T>) -> Result<T> {
        let is_cut = outcome.as_ref().is_err_and(Error::is_connection_lost);
        self.is_cut.fetch_or(is_cut, Ordering::SeqCst);
        outcome
    }
}

impl FileSystem for FakeConnection {}

#[async_trait]
impl Connection for FakeConnection {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput> {
        let serve = |vm: &mut Vm, garbled: Option<u8>| {
            let mut output = vm.shell(&request.args);
            if garbled.is_some() {
                output.code = None;
                output.stdout.truncate(3);
            }
            Ok(output)
        };
        self.noting_a_cut(self.in_guest(serve).await)
    }

    async fn about_records(&self, call: Call) -> Result<Reply<Answer>> {
        if let Some(stand_in) = &self.stand_in {
            return self.noting_a_cut(stand_in(call).await.map(Ok));
        }
        let serve = |vm: &mut Vm, steps: Option<u8>| {
            let answer = vm.about_records(call, steps.map(usize::from));
            // However far it came, the helper was killed before it answered.
            steps.map_or(Ok(answer), |_| Err(reply_lost(&vm.name)))
        };
        self.noting_a_cut(self.in_guest(serve).await)
    }

    fn supervisor(self: Arc<Self>, surroundings: Surroundings) -> AnySupervisor {
        let connection = self.clone();
        match self.client.is_native {
            true => Arc::new(HelperSupervisor {
                connection,
                surroundings,
            }),
            false => Arc::new(ShellSupervisor {
                connection,
                surroundings,
            }),
        }
    }

    fn under(&self, pass: &Pass) -> Result<Arc<dyn Connection>> {
        let pass = Some(pass.clone());
        Ok(Arc::new(Self {
            pass,
            ..self.clone()
        }))
    }

    fn files(&self) -> &dyn FileSystem {
        self
    }

    fn agent(&self) -> Option<&Agent> {
        self.client.is_native.then_some(&*self.agent)
    }

    fn identity(&self) -> Identity {
        self.client.identity(self.vm)
    }

    fn is_open(&self, _: bool) -> bool {
        let is_same_boot = self.client.backend.state().vms[self.vm].boot == self.boot;
        !self.client.is_native || (is_same_boot && !self.is_cut.load(Ordering::SeqCst))
    }
}
