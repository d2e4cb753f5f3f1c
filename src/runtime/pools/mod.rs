//! Pools. Any number of processes keep one together, with nothing in common but the backend:
//! a label says what belongs to it, names cap its size, and each guest's lease says what is ready.

mod identity;
mod keeper;
mod members;
mod roster;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::{mpsc, oneshot};

use self::keeper::{Keeper, Message};
use self::members::{Members, State};
use super::Runtime;
use super::leases::{Grant, Held};
use super::sandboxes::Launch;
use crate::budget::{Budget, within};
use crate::data::ToJs;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{Entry, Pairs, Pass};

pub const MAX_POOL_SIZE: usize = 1000;
/// For a call that concerns every sandbox.
const AT_ONCE: usize = 32;

/// The pass is good for that one sandbox, whoever leases it. The pool drops the future if the sandbox is no longer wanted.
pub type Setup = Arc<dyn Fn(Entry, Pass) -> BoxFuture<'static, Result<()>> + Send + Sync>;

pub struct PoolSpec {
    /// Its labels include the pool's.
    pub launch: Launch,
    /// Those that its other versions have too.
    pub labels: Pairs,
    pub version: Option<String>,
    pub size: usize,
    pub max_size: usize,
    pub ttl: Duration,
    pub keep: Duration,
    pub reuses: bool,
    pub setup: Option<Setup>,
}

/// Dropping it closes it.
pub struct Pool {
    members: Arc<Members>,
    keeper: mpsc::UnboundedSender<Message>,
    kept: Shared<oneshot::Receiver<()>>,
}

#[derive(Debug, Default, PartialEq, Eq, ToJs)]
pub struct PoolStats {
    pub ready: usize,
    pub leased: usize,
    pub starting: usize,
    pub unreachable: Option<usize>,
}

fn closed() -> Error {
    SdkClass::POOL_CLOSED.error("This pool is closed")
}

impl Pool {
    /// The future keeps the pool until it is closed. Until it ends, `Runtime::close` waits.
    pub fn open(runtime: &Runtime, spec: PoolSpec) -> Result<(Self, BoxFuture<'static, ()>)> {
        runtime.context.provider.require_agent("createPool")?;
        let members = Arc::new(Members::new(runtime, spec)?);
        let (keeper, inbox) = mpsc::unbounded_channel();
        let (is_keeping, kept) = oneshot::channel();
        let until_done = (is_keeping, runtime.launcher.creates.begin());
        let keeping = Keeper::new(members.clone(), keeper.clone()).run(inbox);
        let kept = kept.shared();
        let pool = Self {
            members,
            keeper,
            kept,
        };
        Ok((pool, keeping.map(|()| drop(until_done)).boxed()))
    }

    /// Takes its place in the queue now, and not at the first poll.
    ///
    /// # Cancel safety
    /// A sandbox that was taken for a dropped call is as ready as it was.
    pub fn acquire(&self, timeout: Option<Budget>) -> impl Future<Output = Result<Held>> + use<> {
        let (waiter, served) = oneshot::channel();
        let _ = self.keeper.send(Message::Wait(waiter));
        let (members, keeper) = (self.members.clone(), self.keeper.clone());
        async move {
            let served = match timeout {
                None => served.await,
                Some(timeout) => timeout.limit(served).await.ok_or_else(|| {
                    let (ms, most) = (timeout.ms, members.spec.max_size);
                    SdkClass::POOL_TIMEOUT.error(format!(
                        "No sandbox of the pool was ready within {ms}ms. It may have up to {most}"
                    ))
                })?,
            };
            let grant = served.map_err(|_| members.why_closed())??.accept();
            let (leases, keep) = (members.leases.clone(), members.spec.keep);
            let take_back = move |grant: Grant| {
                let (members, keeper) = (members.clone(), keeper.clone());
                async move {
                    let outcome = members.take_back(&grant.holder).await;
                    let state = *outcome.as_ref().unwrap_or(&State::Unknown);
                    let _ = keeper.send(Message::Returned(grant.holder.sandbox, state));
                    outcome.map(drop)
                }
                .boxed()
            };
            let mut held = leases.hold(grant, true, Some(Box::new(take_back)));
            held.keep = keep;
            Ok(held)
        }
    }

    /// Asks every sandbox, whichever process made or holds it.
    pub async fn stats(&self) -> Result<PoolStats> {
        let members = &self.members;
        let listed = members.list().await?;
        let slots = BTreeSet::from_iter(listed.iter().map(|(slot, _)| *slot));
        let starting = members.making.lock().difference(&slots).count();
        let mut stats = PoolStats {
            starting,
            ..PoolStats::default()
        };
        let look = |(_, sandbox)| async move {
            let state = within(members.patience(), members.look(&sandbox)).await;
            state.and_then(Result::ok).unwrap_or(State::Silent)
        };
        let mut states = stream::iter(listed).map(look).buffer_unordered(AT_ONCE);
        while let Some(state) = states.next().await {
            match state {
                State::Ready => stats.ready += 1,
                State::Leased => stats.leased += 1,
                State::Booting | State::Blank | State::Starting => stats.starting += 1,
                State::Silent => *stats.unreachable.get_or_insert(0) += 1,
                _ => {}
            }
        }
        Ok(stats)
    }

    /// Rejects the waiters, and removes what this process had not finished making.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        self.members.closed.cancel();
        self.kept.clone().map(drop)
    }

    /// A failure does not keep it from trying the other sandboxes.
    pub async fn destroy(&self) -> Result<()> {
        self.close().await;
        let listed = self.members.list().await?;
        let remove = |(_, sandbox)| async move { self.members.remove_if_idle(&sandbox).await };
        let removals = stream::iter(listed).map(remove).buffer_unordered(AT_ONCE);
        let outcomes: Vec<_> = removals.collect().await;
        outcomes
            .into_iter()
            .try_for_each(|outcome| outcome.map(drop))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.members.closed.cancel();
    }
}
