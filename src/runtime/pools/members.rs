//! What is done to one sandbox of a pool. Only its guest's lease can make it ready, and none that
//! may have a tenant is destroyed but by that tenant's release.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use guest_protocol::lease::{Action, Stage};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::identity::{has_secrets, identity_of};
use super::{MAX_POOL_SIZE, PoolSpec, closed};
use crate::budget::within;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{
    Address, Entry, Machine, POOL_LABEL, Pass, Phase, Purpose, is_pool_member_name, label,
    pool_member_name,
};
use crate::runtime::commands::{Command, Commands};
use crate::runtime::connections::is_out_of_reach;
use crate::runtime::leases::{Attempt, Grant, Holder, Leases, no_answer};
use crate::runtime::lifetimes::{Lifetimes, lasting};
use crate::runtime::sandboxes::{Contest, Launcher, Lookup, Sandboxes, States};
use crate::runtime::{Context, Runtime};

/// Sandboxes that have other secrets, or are wrecked, take names beyond a pool's size.
pub const MAX_SLOTS: usize = 4 * MAX_POOL_SIZE;
/// How long a release waits for the guest before it goes on to destroy the sandbox.
const EVICTION_WAIT: Duration = Duration::from_secs(3);

/// What holds a slot, as far as is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Vacant,
    /// A sandbox that is not the pool's has the name.
    Foreign,
    /// It has other secrets, and so belongs to another version of the pool.
    OtherVersion,
    Booting,
    /// It runs, and has not been asked.
    Unknown,
    /// It runs, and its maker has not claimed it yet.
    Blank,
    /// It is being set up or cleaned.
    Starting,
    Ready,
    /// It is ready, but has under half of its `maxDurationSeconds` left.
    Spent,
    Leased,
    /// Its lease ended at this stage, short of ready.
    Abandoned(Stage),
    Leaving,
    Halted,
    Silent,
}

impl State {
    pub fn listed_as(sandbox: &Entry) -> Self {
        match Phase::of(&sandbox.status) {
            Phase::Created | Phase::Starting => Self::Booting,
            Phase::Running => Self::Unknown,
            Phase::Stopping => Self::Leaving,
            Phase::Halted => Self::Halted,
            Phase::Unknown => Self::Silent,
        }
    }

    fn refused_at(stage: Stage, is_held: bool) -> Self {
        match (stage, is_held) {
            (Stage::Blank, _) => Self::Blank,
            (Stage::Ready, false) => Self::Ready,
            (_, false) => Self::Abandoned(stage),
            (Stage::New, true) => Self::Starting,
            (Stage::Dead, true) => Self::Leaving,
            (Stage::Ready | Stage::Used, true) => Self::Leased,
        }
    }
}

/// The lease, or the state that stood in its way.
pub type Claim = std::result::Result<Grant, State>;

pub struct Members {
    pub spec: PoolSpec,
    pub context: Arc<Context>,
    pub leases: Arc<Leases>,
    /// What each of its sandboxes is launched as, but for the lifetime, which each tenant gets.
    machine: Machine,
    commands: Commands,
    lifetimes: Lifetimes,
    pub closed: CancellationToken,
    /// The slots that this process is filling.
    pub making: Mutex<BTreeSet<usize>>,
    identity: String,
    launcher: Arc<Launcher>,
    sandboxes: Arc<Sandboxes>,
}

impl Members {
    pub fn new(runtime: &Runtime, mut spec: PoolSpec) -> Result<Self> {
        let create = runtime.launcher.spec_for(spec.launch.clone())?;
        let identity = identity_of(&create, &spec);
        spec.launch.purpose = Purpose::Pool {
            identity: identity.clone(),
            version: spec.version.clone(),
            reuses: spec.reuses,
        };
        Ok(Self {
            context: runtime.context.clone(),
            leases: runtime.leases.clone(),
            machine: create.machine,
            commands: runtime.commands.clone(),
            lifetimes: runtime.lifetimes.clone(),
            closed: runtime.context.closed.child_token(),
            making: Mutex::default(),
            launcher: runtime.launcher.clone(),
            sandboxes: runtime.sandboxes.clone(),
            identity,
            spec,
        })
    }

    pub fn why_closed(&self) -> Error {
        self.context.check_open().err().unwrap_or_else(closed)
    }

    pub async fn until_closed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.closed.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| Err(self.why_closed()))
    }

    /// For a caller who waits on one guest.
    pub fn patience(&self) -> Duration {
        self.context.settings.connect_timeout.duration()
    }

    fn name_of(&self, slot: usize) -> String {
        pool_member_name(&self.identity, slot)
    }

    /// `None` for one that somebody has renamed, and so taken out of the pool.
    pub fn slot_of(&self, Entry { name, .. }: &Entry) -> Option<usize> {
        let slot = name.rsplit('-').next()?.parse().ok()?;
        (slot < MAX_SLOTS && *name == self.name_of(slot)).then_some(slot)
    }

    pub async fn list(&self) -> Result<Vec<(usize, Entry)>> {
        let lookup = Lookup {
            states: States::Any,
            ..Lookup::new(vec![(POOL_LABEL.to_owned(), self.identity.clone())])
        };
        let found = self.sandboxes.find(&lookup).await?.into_iter();
        Ok(Vec::from_iter(found.filter_map(|sandbox| {
            Some((self.slot_of(&sandbox)?, sandbox))
        })))
    }

    /// Removes the sandboxes of other versions that have stopped, as idle ones do by themselves. No pool
    /// lends one that has stopped, and the version that made it may be gone for good.
    pub async fn remove_stopped_of_other_versions(&self) -> Result<()> {
        let lookup = Lookup {
            states: States::Only(vec!["STOPPED"]),
            ..Lookup::new(self.spec.labels.clone())
        };
        let has_halted = |sandbox: &Entry| State::listed_as(sandbox) == State::Halted;
        for listed in self.sandboxes.find(&lookup).await? {
            let is_others = is_pool_member_name(&listed.name) && self.slot_of(&listed).is_none();
            if is_others
                && has_halted(&listed)
                && let Some(sandbox) = self.context.provider.get(&listed.name).await?
                && has_halted(sandbox.entry())
            {
                let labels = sandbox.labels().await?;
                let has_ours = self.spec.labels.iter().all(|ours| labels.contains(ours));
                if has_ours && label(&labels, POOL_LABEL).is_some() {
                    self.destroy_or_report(sandbox.entry()).await;
                }
            }
        }
        Ok(())
    }

    /// What keeps this pool from asking the guest at all.
    async fn obstacle(&self, sandbox: &Entry) -> Result<Option<State>> {
        let (listed, egress) = (State::listed_as(sandbox), &self.machine.egress);
        if listed != State::Unknown || egress.secrets().is_empty() {
            return Ok((listed != State::Unknown).then_some(listed));
        }
        let now = self.context.provider.get(&sandbox.name).await?;
        Ok(
            match now.filter(|now| now.entry().identity == sandbox.identity) {
                None => Some(State::Leaving),
                Some(now) => {
                    (!has_secrets(&now.labels().await?, egress)).then_some(State::OtherVersion)
                }
            },
        )
    }

    async fn claim(&self, sandbox: &Entry, request: Action) -> Result<Claim> {
        match self.obstacle(sandbox).await? {
            Some(state) => Ok(Err(state)),
            None => self.ask_guest(sandbox, request).await,
        }
    }

    async fn ask_guest(&self, sandbox: &Entry, request: Action) -> Result<Claim> {
        let holder = Holder::new(sandbox.clone(), self.spec.ttl);
        match self.leases.attempt(holder, request).await {
            Ok(Attempt::Granted(grant)) => Ok(Ok(*grant)),
            Ok(Attempt::Refused {
                stage,
                is_held,
                sandbox_end,
            }) => Ok(Err(match State::refused_at(stage, is_held) {
                State::Ready if self.is_spent(sandbox_end) => State::Spent,
                state => state,
            })),
            Err(error) if is_out_of_reach(&error) => Ok(Err(State::Leaving)),
            Err(error) => Err(error),
        }
    }

    fn is_spent(&self, sandbox_end: Option<SystemTime>) -> bool {
        let limit = sandbox_end.zip(self.machine.max_duration_seconds);
        limit.is_some_and(|(end, seconds)| {
            end < SystemTime::now() + Duration::from_secs(seconds) / 2
        })
    }

    pub async fn look(&self, sandbox: &Entry) -> Result<State> {
        let refused = self
            .claim(sandbox, Action::claim(&[], Stage::Blank))
            .await?;
        Ok(refused.err().unwrap_or(State::Silent))
    }

    pub async fn take(&self, sandbox: &Entry) -> Result<Claim> {
        let request = Action::claim(&[Stage::Ready], Stage::Used);
        let grant = match self.claim(sandbox, request).await? {
            Ok(grant) => grant,
            refused => return Ok(refused),
        };
        if self.is_spent(grant.expiry.sandbox_end) {
            self.leases
                .release(&grant.holder, Some(Stage::Dead))
                .await?;
            return Ok(Err(State::Abandoned(Stage::Dead)));
        }
        if let Some(time) = self.machine.lifetime {
            let address = Address {
                name: sandbox.name.clone(),
                pass: Some(grant.pass()),
            };
            if let Err(error) = self.lifetimes.change(&address, lasting(time)).await {
                self.offer(&grant.holder).await;
                return Err(error);
            }
        }
        Ok(Ok(grant))
    }

    /// Gives what holds the slot now. That is another process's sandbox, if it was quicker.
    pub async fn make(&self, slot: usize) -> Result<(Entry, State)> {
        let name = self.name_of(slot);
        let contest = self.launcher.contest(&name, &self.spec.launch);
        let identity = match self.until_closed(contest).await {
            Ok(Contest::Won(launched)) => launched.identity,
            Ok(Contest::Lost(holder)) => {
                if label(&holder.labels().await?, POOL_LABEL) != Some(&self.identity) {
                    let problem =
                        format!("Sandbox \"{name}\" has a name of the pool's, but no pool made it");
                    return Err(SdkClass::ALREADY_EXISTS.error(problem));
                }
                return Ok((holder.entry().clone(), State::listed_as(holder.entry())));
            }
            Err(error) => {
                self.launcher.creates.name_is_free(&name).await;
                return Err(error);
            }
        };
        // It is the pool's, and whichever process comes to it may replace it.
        self.sandboxes.disown(&name);
        let status = "running".to_owned();
        let sandbox = Entry {
            name,
            identity,
            status,
            ..Entry::default()
        };
        match self.until_closed(self.set_up(&sandbox)).await {
            Ok(grant) => Ok((sandbox, self.offer(&grant.holder).await)),
            Err(error) => {
                self.destroy_or_report(&sandbox).await;
                Err(error)
            }
        }
    }

    async fn set_up(&self, sandbox: &Entry) -> Result<Grant> {
        let taken = || {
            let name = &sandbox.name;
            SdkClass::RUNTIME.error(format!(
                "runtime error: sandbox \"{name}\" was stopped or leased by another client before its set-up"
            ))
        };
        // Later holders of the name start at higher tokens.
        let age = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let request = Action::Claim {
            from: vec![Stage::Blank],
            to: Stage::New,
            least_token: age.as_millis().try_into().unwrap_or(1),
        };
        let grant = (self.ask_guest(sandbox, request).await?).map_err(|_| taken())?;
        let work = async {
            match &self.spec.setup {
                Some(setup) => {
                    let key = self.leases.fingerprint_of(sandbox).await?;
                    setup(
                        sandbox.clone(),
                        Pass {
                            key,
                            ..grant.pass()
                        },
                    )
                    .await?;
                }
                None => self.load_shell(sandbox).await,
            }
            if self.spec.reuses {
                self.leases.clean(sandbox, true).await?;
            }
            Ok(())
        };
        let outcome = self.holding(&grant, work).await;
        // Its replacement would fare no better, so the waiters must hear of it.
        if self.is_spent(grant.expiry.sandbox_end) {
            return Err(SdkClass::INVALID_CONFIG.error(
                "The boot and the set-up of a pool's sandbox took over half of its `maxDurationSeconds`, so it cannot be lent. Give it more time",
            ));
        }
        outcome.map(|()| grant)
    }

    /// A guest's first command reads the shell from the disk, which no tenant should wait for. The
    /// image need not have one.
    async fn load_shell(&self, sandbox: &Entry) {
        let command = Command {
            text: ":".to_owned(),
            ..Command::default()
        };
        within(
            self.patience(),
            self.commands
                .run_script(&sandbox.name.as_str().into(), command),
        )
        .await;
    }

    async fn holding(&self, grant: &Grant, work: impl Future<Output = Result<()>>) -> Result<()> {
        let held = self.leases.hold(grant.clone(), true, None);
        tokio::select! {
            biased;
            outcome = work => outcome,
            lost = held.until_lost() => Err(lost),
        }
    }

    /// Makes it ready. If that seems to fail it may still have a tenant by now, so it is left alone.
    pub async fn offer(&self, holder: &Holder) -> State {
        match self.leases.release(holder, Some(Stage::Ready)).await {
            Ok(true) => State::Ready,
            Ok(false) | Err(_) => State::Unknown,
        }
    }

    /// For a tenant's release. It fails only if the lease may still hold.
    pub async fn take_back(&self, holder: &Holder) -> Result<State> {
        let sandbox = &holder.sandbox;
        let release = |to, limit| within(limit, self.leases.release(holder, to));
        if self.spec.reuses {
            let released = release(None, self.patience()).await;
            let was_holder = released.ok_or_else(|| {
                SdkClass::RUNTIME.error(format!(
                    "runtime error: sandbox \"{}\" did not answer the release, so its lease may still hold. Release it again",
                    sandbox.name
                ))
            })??;
            let recycled = self.recycle(sandbox, was_holder).await;
            return Ok(recycled.unwrap_or(State::Unknown));
        }
        // This ends the tenant's calls at once, and leaves the rest to any pool if the backend fails.
        let has_ended = matches!(release(Some(Stage::Dead), EVICTION_WAIT).await, Some(Ok(_)));
        // It has had its one tenant, so this is safe even if the lease has expired.
        match self.destroy(sandbox).await {
            Err(_) if has_ended => Ok(State::Abandoned(Stage::Dead)),
            Err(error) => match release(Some(Stage::Dead), self.patience()).await {
                Some(Ok(_)) => Ok(State::Abandoned(Stage::Dead)),
                _ => Err(error),
            },
            destroyed => destroyed,
        }
    }

    /// Cleans a sandbox that has had a tenant, or else destroys it. `is_ours` says that the tenant was.
    async fn recycle(&self, sandbox: &Entry, is_ours: bool) -> Result<State> {
        let request = Action::claim(&[Stage::Used], Stage::New);
        let grant = match self.claim(sandbox, request).await? {
            Ok(grant) => grant,
            // Its tenant has removed or damaged the record.
            Err(State::Blank | State::Abandoned(Stage::Dead)) => {
                return self.retire(sandbox, &[Stage::Blank, Stage::Dead]).await;
            }
            // Its tenant has changed its secrets.
            Err(State::OtherVersion) if is_ours => {
                return self.retire(sandbox, &[Stage::Used]).await;
            }
            Err(state) => return Ok(state),
        };
        Ok(
            match self
                .holding(&grant, self.leases.clean(sandbox, false))
                .await
            {
                Ok(()) => self.offer(&grant.holder).await,
                Err(_) => self.destroy_or_report(sandbox).await,
            },
        )
    }

    /// Looks at it, and does what its last holder left undone. It is overdue if its maker has had
    /// long enough to boot or to claim it.
    pub async fn tend(&self, sandbox: &Entry, overdue_as: Option<State>) -> Result<State> {
        let state = self.until_closed(self.look(sandbox)).await?;
        let is_overdue = overdue_as == Some(state);
        let from: &[Stage] = match state {
            State::Abandoned(Stage::Used) if self.spec.reuses => {
                return self.recycle(sandbox, false).await;
            }
            State::Abandoned(Stage::Used) => &[Stage::Used],
            State::Abandoned(_) => &[Stage::New, Stage::Dead],
            State::Spent => &[Stage::Ready],
            State::Blank if is_overdue => &[Stage::Blank],
            State::Booting if is_overdue => return Ok(self.destroy_or_report(sandbox).await),
            State::Halted => return Ok(self.destroy_or_report(sandbox).await),
            state => return Ok(state),
        };
        self.retire(sandbox, from).await
    }

    /// Destroys it if its lease is free at one of these stages.
    pub async fn retire(&self, sandbox: &Entry, from: &'static [Stage]) -> Result<State> {
        let condemning = self.ask_guest(sandbox, Action::claim(from, Stage::Dead));
        let grant = match self.until_closed(condemning).await? {
            Ok(grant) => grant,
            Err(state) => return Ok(state),
        };
        let state = self.destroy_or_report(sandbox).await;
        if state != State::Vacant {
            // The next attempt then need not wait for this lease to expire.
            let _ = within(EVICTION_WAIT, self.leases.release(&grant.holder, None)).await;
        }
        Ok(state)
    }

    pub async fn remove_if_idle(&self, sandbox: &Entry) -> Result<State> {
        let condemning = within(
            self.patience(),
            self.claim(sandbox, Action::claim(&Stage::ALL, Stage::Dead)),
        );
        match condemning.await.ok_or_else(|| no_answer(&sandbox.name))?? {
            Ok(_) | Err(State::Halted | State::Leaving) => self.destroy(sandbox).await,
            Err(state) => Ok(state),
        }
    }

    async fn destroy(&self, Entry { name, identity, .. }: &Entry) -> Result<State> {
        let ours = std::slice::from_ref(identity);
        self.sandboxes.tear_down(name, ours).await?;
        Ok(State::Vacant)
    }

    async fn destroy_or_report(&self, sandbox: &Entry) -> State {
        self.destroy(sandbox).await.unwrap_or_else(|error| {
            tracing::error!(
                sandbox = sandbox.name,
                "could not destroy a sandbox of a pool"
            );
            if let Some(report) = &self.spec.launch.on_reclaim_failure {
                report(&sandbox.name, error);
            }
            State::Leaving
        })
    }
}
