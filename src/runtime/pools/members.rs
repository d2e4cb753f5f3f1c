//! What is done to one sandbox of a pool. Only its guest's lease can make it ready, and none that
//! may have a tenant is destroyed but by that tenant's release.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use guest_protocol::lease::{Action, Stage};
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::{MAX_POOL_SIZE, PoolSpec, closed};
use crate::budget::within;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{
    CreateSpec, Entry, MountSource, POOL_IDENTITY_BYTES, POOL_LABEL, Phase, Purpose, Source, label,
    pool_member_name,
};
use crate::runtime::commands::{Command, Commands};
use crate::runtime::connections::is_out_of_reach;
use crate::runtime::leases::{Attempt, Grant, Holder, Leases};
use crate::runtime::sandboxes::{Contest, Launcher, Lookup, Sandboxes, States};
use crate::runtime::{Context, Runtime};

/// What holds a slot, as far as is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Vacant,
    /// A sandbox that is not the pool's has the name.
    Foreign,
    Booting,
    /// It runs, and has not been asked.
    Unknown,
    /// It runs, and its maker has not claimed it yet.
    Blank,
    /// It is being set up or cleaned.
    Starting,
    Ready,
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
    commands: Commands,
    pub closed: CancellationToken,
    /// The slots that this process is filling.
    pub making: Mutex<BTreeSet<usize>>,
    identity: String,
    launcher: Arc<Launcher>,
    sandboxes: Arc<Sandboxes>,
}

/// What a tenant relies on. Sizes and `env` are left out, so that changing them strands nothing.
fn identity_of(create: &CreateSpec, reuses: bool) -> String {
    let machine = &create.machine;
    let source = match &create.source {
        Source::Image(image) => ["image", image],
        Source::Snapshot(snapshot) => ["snapshot", snapshot],
    };
    let mounts = BTreeSet::from_iter(machine.mounts().iter().map(|mount| {
        let source = match &mount.source {
            MountSource::Host(folder) => folder.to_string_lossy(),
            MountSource::Volume(name) => name.into(),
        };
        (&mount.guest_path, source, mount.is_read_only)
    }));
    let labels = BTreeSet::from_iter(&create.labels);
    let facts = json!([
        labels,
        source,
        machine.egress.digest(),
        machine.user,
        mounts,
        reuses
    ]);
    hex::encode(&Sha256::digest(facts.to_string())[..POOL_IDENTITY_BYTES])
}

impl Members {
    pub fn new(runtime: &Runtime, mut spec: PoolSpec) -> Result<Self> {
        let create = runtime.launcher.spec_for(spec.launch.clone())?;
        let identity = identity_of(&create, spec.reuses);
        spec.launch.purpose = Purpose::Pool(identity.clone());
        Ok(Self {
            context: runtime.context.clone(),
            leases: runtime.leases.clone(),
            commands: Commands(runtime.commands.0.clone()),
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
        (slot < MAX_POOL_SIZE && *name == self.name_of(slot)).then_some(slot)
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

    async fn claim(&self, sandbox: &Entry, request: Action) -> Result<Claim> {
        if State::listed_as(sandbox) != State::Unknown {
            return Ok(Err(State::listed_as(sandbox)));
        }
        let holder = Holder::new(sandbox.clone(), self.spec.ttl);
        match self.leases.attempt(holder, request).await {
            Ok(Attempt::Granted(grant)) => Ok(Ok(*grant)),
            Ok(Attempt::Refused { stage, is_held }) => Ok(Err(State::refused_at(stage, is_held))),
            Err(error) if is_out_of_reach(&error) => Ok(Err(State::Leaving)),
            Err(error) => Err(error),
        }
    }

    pub async fn look(&self, sandbox: &Entry) -> Result<State> {
        let refused = self
            .claim(sandbox, Action::claim(&[], Stage::Blank))
            .await?;
        Ok(refused.err().unwrap_or(State::Silent))
    }

    pub async fn take(&self, sandbox: &Entry) -> Result<Claim> {
        (self.claim(sandbox, Action::claim(&[Stage::Ready], Stage::Used))).await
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
        let grant = self.claim(sandbox, request).await?.map_err(|_| taken())?;
        let work = async {
            match &self.spec.setup {
                Some(setup) => setup(sandbox.clone()).await?,
                None => self.load_shell(sandbox).await,
            }
            if self.spec.reuses {
                self.leases.clean(sandbox, true).await?;
            }
            Ok(())
        };
        self.holding(&grant, work).await.map(|()| grant)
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
            self.commands.run_script(&sandbox.name, command),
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

    /// For a tenant's release.
    pub async fn take_back(&self, holder: &Holder) -> Result<State> {
        if self.spec.reuses {
            // If it does not answer, the lease expires and the pool sees to it.
            let Some(released) = within(self.patience(), self.leases.release(holder, None)).await
            else {
                return Ok(State::Silent);
            };
            released?;
            return Ok(self
                .recycle(&holder.sandbox)
                .await
                .unwrap_or(State::Unknown));
        }
        // It has had its one tenant, so this is safe even if the lease has expired.
        let destroyed = self.destroy(&holder.sandbox).await;
        if destroyed.is_err() {
            let _ = self.leases.release(holder, Some(Stage::Dead)).await;
        }
        destroyed
    }

    async fn recycle(&self, sandbox: &Entry) -> Result<State> {
        let request = Action::claim(&[Stage::Used], Stage::New);
        let grant = match self.claim(sandbox, request).await? {
            Ok(grant) => grant,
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
                return self.recycle(sandbox).await;
            }
            State::Abandoned(Stage::Used) => &[Stage::Used],
            State::Abandoned(_) => &[Stage::New, Stage::Dead],
            State::Blank if is_overdue => &[Stage::Blank],
            State::Booting if is_overdue => return Ok(self.destroy_or_report(sandbox).await),
            State::Halted => return Ok(self.destroy_or_report(sandbox).await),
            state => return Ok(state),
        };
        self.retire(sandbox, from).await
    }

    /// Destroys it if its lease is free at one of these stages.
    pub async fn retire(&self, sandbox: &Entry, from: &'static [Stage]) -> Result<State> {
        let condemning = self.claim(sandbox, Action::claim(from, Stage::Dead));
        Ok(match self.until_closed(condemning).await? {
            Ok(_) => self.destroy_or_report(sandbox).await,
            Err(state) => state,
        })
    }

    pub async fn remove_if_idle(&self, sandbox: &Entry) -> Result<State> {
        let condemning = within(
            self.patience(),
            self.claim(sandbox, Action::claim(&Stage::ALL, Stage::Dead)),
        );
        let silent = || {
            SdkClass::RUNTIME.error(format!(
            "runtime error: sandbox \"{}\" did not say whether it has a tenant, and so was left", sandbox.name))
        };
        match condemning.await.ok_or_else(silent)?? {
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
