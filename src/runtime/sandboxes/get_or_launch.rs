//! Getting a name's sandbox to run, while other processes may be doing the same.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use guest_protocol::record::Lifetime;
use tokio::sync::oneshot;

use super::{Launch, Launched, Launcher};
use crate::backoff::Backoff;
use crate::budget::Budget;
use crate::egress::Egress;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{
    CREATE_LABEL, CreateSpec, Entry, NO_POLICY, POLICY_LABEL, Phase, Purpose, SECRETS_LABEL,
    Sandbox, label,
};
use crate::runtime::connections::is_out_of_reach;
use crate::runtime::lifetimes::{Lifetimes, lasting};

/// A local create takes its name before a lookup shows it.
const UNSEEN_FOR: Duration = Duration::from_secs(10);
/// For someone else's boot or stop, if the caller gives no limit.
const LONGEST_WAIT: Duration = Duration::from_secs(200);
/// A create that has not gone on to start its sandbox by now never will.
const CREATED_FOR: Duration = Duration::from_secs(3);
/// A start also fails if it loses a race, which the next look may be too early to show.
const START_ATTEMPTS: u32 = 3;

/// The outcome of a launch whose name others may want.
pub enum Contest {
    Won(Launched),
    Lost(Box<dyn Sandbox>),
}

fn polling() -> Backoff {
    Backoff::new(Duration::from_millis(50), Duration::from_millis(400))
}

impl Launcher {
    pub async fn contest(self: &Arc<Self>, name: &str, launch: &Launch) -> Result<Contest> {
        let mut backoff = polling();
        let name_given = Some(name.to_owned());
        let launch = Launch {
            name: name_given,
            detached: true,
            ..launch.clone()
        };
        loop {
            self.sandboxes.context.check_open()?;
            let taken = match self.launch(launch.clone()).await {
                Err(error) if error.is(SdkClass::ALREADY_EXISTS) => error,
                launched => return launched.map(Contest::Won),
            };
            match self.sandboxes.context.provider.get(name).await? {
                Some(holder) => return Ok(Contest::Lost(holder)),
                None if backoff.elapsed() > UNSEEN_FOR => return Err(taken),
                None => backoff.pause().await,
            }
        }
    }

    /// Says whether this call created it.
    ///
    /// # Cancel safety
    /// A create or a start that has begun goes on. What such a create makes is reported.
    pub async fn get_or_launch(
        self: &Arc<Self>,
        mut launch: Launch,
        owned: bool,
    ) -> Result<(Launched, bool)> {
        let context = &self.sandboxes.context;
        context.provider.require_agent("getOrLaunch")?;
        let timeout = launch.timeout.take();
        launch.purpose = Purpose::Shared;
        let spec = self.spec_for(launch.clone())?;
        let running =
            context.until_closed(self.until_running(&spec, &launch, owned, timeout.is_some()));
        match timeout {
            None => running.await,
            Some(limit) => {
                (limit.limit(running).await).unwrap_or_else(|| Err(timed_out(&spec, limit)))
            }
        }
    }

    async fn until_running(
        self: &Arc<Self>,
        spec: &CreateSpec,
        launch: &Launch,
        owned: bool,
        has_limit: bool,
    ) -> Result<(Launched, bool)> {
        let (sandboxes, name) = (&self.sandboxes, &spec.name);
        let (mut backoff, mut starts) = (None, 0);
        loop {
            let sandbox = match sandboxes.context.provider.get(name).await? {
                Some(sandbox) => sandbox,
                None => match self.contest(name, launch).await? {
                    Contest::Won(launched) => return Ok((launched, true)),
                    Contest::Lost(sandbox) => sandbox,
                },
            };
            let backoff: &mut Backoff = backoff.get_or_insert_with(polling);
            check_policy(&*sandbox, &spec.machine.egress).await?;
            let entry = sandbox.entry().clone();
            match Phase::of(&entry.status) {
                Phase::Running => {
                    if self.is_up(&entry).await? && self.prolong(spec).await? {
                        sandboxes.observe(name, &entry, owned);
                        let (name, workdir) = (name.clone(), spec.machine.workdir.clone());
                        let identity = entry.identity;
                        return Ok((
                            Launched {
                                name,
                                identity,
                                workdir,
                            },
                            false,
                        ));
                    }
                }
                Phase::Created if backoff.elapsed() < CREATED_FOR => {}
                Phase::Created | Phase::Halted => {
                    starts += 1;
                    match self.start_unowned(sandbox).await {
                        Err(error) if starts >= START_ATTEMPTS => return Err(error),
                        Ok(()) if starts < START_ATTEMPTS => continue,
                        _ => {}
                    }
                }
                Phase::Starting | Phase::Stopping | Phase::Unknown => {}
            }
            if !has_limit && backoff.elapsed() > LONGEST_WAIT {
                return Err(timed_out(spec, LONGEST_WAIT.into()));
            }
            backoff.pause().await;
        }
    }

    /// The caller counts on its lifetime, and another may count on a longer one. This gives `false` if
    /// the time is up, and the guest is stopping itself.
    async fn prolong(&self, spec: &CreateSpec) -> Result<bool> {
        let change = match spec.machine.lifetime.map(lasting) {
            Some(Lifetime::Exactly(ms)) => Lifetime::AtLeast(ms),
            _ => Lifetime::Unchanged,
        };
        let lifetimes = Lifetimes(self.sandboxes.connections.clone());
        match lifetimes.change(&spec.name.as_str().into(), change).await {
            Err(error) if is_out_of_reach(&error) => Ok(false),
            Err(error) if matches!(change, Lifetime::AtLeast(_)) => Err(error),
            _ => Ok(true),
        }
    }

    /// A status may be stale, and a connection is what the caller needs next.
    async fn is_up(&self, entry: &Entry) -> Result<bool> {
        self.sandboxes.observe(&entry.name, entry, false);
        match self.sandboxes.connections.connect(&entry.name).await {
            Ok(connection) => Ok(connection.identity() == entry.identity),
            Err(error) if is_out_of_reach(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// In a task of its own, since a start that is dropped leaves its sandbox between states.
    async fn start_unowned(&self, sandbox: Box<dyn Sandbox>) -> Result<()> {
        let (sender, started) = oneshot::channel();
        let sandboxes = self.sandboxes.clone();
        let start = async move {
            let _ = sender.send(sandboxes.boot(&sandbox.entry().name, &*sandbox).await);
        };
        (self.sandboxes.context.spawn)(start.boxed());
        started.await.unwrap_or(Err(Error::Aborted))
    }
}

fn timed_out(spec: &CreateSpec, limit: Budget) -> Error {
    Error::StartTimeout {
        name: spec.name.clone(),
        timeout_ms: limit.ms,
    }
}

async fn check_policy(sandbox: &dyn Sandbox, egress: &Egress) -> Result<()> {
    let labels = sandbox.labels().await?;
    let policy = label(&labels, POLICY_LABEL).filter(|digest| *digest != NO_POLICY);
    let values = egress.checksum_of_values(label(&labels, CREATE_LABEL).unwrap_or_default());
    // An earlier release kept no checksum.
    let known = label(&labels, SECRETS_LABEL).zip(values);
    let difference = if policy != egress.digest().as_deref() {
        "another `network` or other `secrets`"
    } else if known.is_some_and(|(theirs, ours)| theirs != ours) {
        "other values in its `secrets`"
    } else {
        return Ok(());
    };
    Err(SdkClass::POLICY_MISMATCH.error(format!(
        "Sandbox \"{}\" exists, but was launched with {difference}. Destroy it, or use another name",
        sandbox.entry().name
    )))
}
