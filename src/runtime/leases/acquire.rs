//! Finding a free lease among many sandboxes, of which some may not answer.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::{BoxFuture, Shared};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use guest_protocol::lease::{Action, Answer, Stage};
use scopeguard::ScopeGuard;
use tokio::time::{sleep, timeout};

use super::Leases;
use super::board::Tick;
use super::requests::{Grant, Holder};
use crate::error::Result;
use crate::provider::{Entry, is_pool_member_name};
use crate::runtime::connections::is_out_of_reach;
use crate::runtime::sandboxes::Lookup;

/// How long one sandbox has to answer before the next is asked as well.
pub const MOVE_ON_AFTER: Duration = Duration::from_secs(1);
/// How long the return of a lease that no caller received keeps Node alive, or another call waiting.
const GIVE_BACK_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum Attempt {
    Granted(Box<Grant>),
    Refused {
        stage: Stage,
        is_held: bool,
        sandbox_end: Option<SystemTime>,
    },
}

type Asked = Shared<BoxFuture<'static, Result<Attempt>>>;

impl Leases {
    /// `None` only if every match is leased, stopped or gone. One that could not be asked is an error.
    ///
    /// # Cancel safety
    /// As for [`attempt`](Self::attempt).
    pub async fn acquire(self: &Arc<Self>, lookup: Lookup, ttl: Duration) -> Result<Option<Grant>> {
        // Without an identity, a sandbox cannot be told from a copy of it.
        (self.connections.context.provider).require_agent("acquireLease")?;
        let began = self.board.now();
        let sandboxes = self.sandboxes.find_under_policy(lookup).await?;
        self.acquire_one_of(sandboxes, began, ttl).await
    }

    pub async fn acquire_named(
        self: &Arc<Self>,
        name: &str,
        ttl: Duration,
    ) -> Result<Option<Grant>> {
        (self.connections.context.provider).require_agent("acquireLeaseById")?;
        let began = self.board.now();
        let sandbox = self.sandboxes.get_under_policy(name).await?;
        (self.acquire_one_of(Vec::from_iter(sandbox), began, ttl)).await
    }

    async fn acquire_one_of(
        self: &Arc<Self>,
        mut sandboxes: Vec<Entry>,
        began: Tick,
        ttl: Duration,
    ) -> Result<Option<Grant>> {
        sandboxes.retain(|sandbox| !is_pool_member_name(&sandbox.name));
        let (mut attempts, mut first_failure) = (FuturesUnordered::new(), None);
        // Those that are being asked, or could not be.
        let mut aside = HashSet::new();
        let mut has_waited = false;
        loop {
            let left = sandboxes.iter().filter(|at| !aside.contains(&at.identity));
            let open = left
                .clone()
                .filter(|at| !self.board.is_busy_since(at, began));
            let next = self.choose(open.map(|sandbox| (sandbox, sandbox)));
            if let Some(sandbox) = next {
                aside.insert(&sandbox.identity);
                let holder = Holder::new(sandbox.clone(), ttl);
                attempts.push(
                    (self.attempt(holder, Action::Acquire)).map(move |ended| (sandbox, ended)),
                );
            } else if attempts.is_empty() {
                if std::mem::replace(&mut has_waited, true) {
                    return first_failure.map_or(Ok(None), Err);
                }
                // What looked leased may be a second grant of another call, which it gives back.
                let _ = timeout(GIVE_BACK_WAIT, self.board.settled(&Vec::from_iter(left))).await;
                continue;
            }
            match timeout(MOVE_ON_AFTER, attempts.next()).await.ok().flatten() {
                None => next
                    .into_iter()
                    .for_each(|at| self.board.note_silent(at, true)),
                Some((_, Ok(Attempt::Granted(grant)))) => return Ok(Some(*grant)),
                Some((sandbox, Ok(_))) => drop(aside.remove(&sandbox.identity)),
                Some((_, Err(error))) if is_out_of_reach(&error) => {}
                Some((_, Err(error))) => first_failure = first_failure.or(Some(error)),
            }
        }
    }

    /// Of these sandboxes, the one to ask next, whether for a plain lease or for a pool's.
    pub fn choose<'a, T>(&self, among: impl Iterator<Item = (&'a Entry, T)>) -> Option<T> {
        self.board.best(among)
    }

    /// Asks one sandbox for its lease.
    ///
    /// # Cancel safety
    /// If this is dropped or fails, what the guest has granted or goes on to grant is given back.
    pub fn attempt(
        self: &Arc<Self>,
        holder: Holder,
        request: Action,
    ) -> impl Future<Output = Result<Attempt>> + use<> {
        // A sandbox that no tenant has entered is as ready as it was.
        let is_take = matches!(request, Action::Claim { to, .. } if to == Stage::Used);
        let is_look = matches!(&request, Action::Claim { from, .. } if from.is_empty());
        let began = self.board.begin_attempt(&holder.sandbox);
        let asked = (self.clone().ask_for(holder.clone(), request, began))
            .boxed()
            .shared();
        let (leases, again) = (self.clone(), asked.clone());
        let unanswered = scopeguard::guard((leases, holder), move |(leases, holder)| {
            if is_look {
                return leases.board.end_attempt(&holder.sandbox, began);
            }
            leases.give_back(holder, again, is_take.then_some(Stage::Ready), began)
        });
        async move {
            let outcome = asked.await;
            if outcome.as_ref().err().is_none_or(is_out_of_reach) {
                let (leases, Holder { sandbox, .. }) = ScopeGuard::into_inner(unanswered);
                if let Ok(Attempt::Granted(_)) = outcome {
                    leases.board.note_busy(&sandbox, None);
                }
                leases.board.end_attempt(&sandbox, began);
            }
            outcome
        }
    }

    async fn ask_for(
        self: Arc<Self>,
        holder: Holder,
        request: Action,
        began: Tick,
    ) -> Result<Attempt> {
        let is_claim = matches!(request, Action::Claim { .. });
        let asked = self.ask(&holder, request).await;
        self.board.note_silent(&holder.sandbox, asked.is_err());
        let (answer, expiry) = asked?;
        let (stage, is_held) = match answer {
            Answer::Held { token, .. } => {
                return Ok(Attempt::Granted(Box::new(Grant {
                    holder,
                    token,
                    expiry,
                })));
            }
            Answer::Busy { stage, is_held } => (stage, is_held),
            // No answer of ours, so the sandbox is not one to use.
            _ => (Stage::Dead, true),
        };
        match (stage, is_held) {
            (Stage::Ready, false) if is_claim => self.board.note_free(&holder.sandbox),
            _ => self.board.note_busy(&holder.sandbox, Some(began)),
        }
        Ok(Attempt::Refused {
            stage,
            is_held,
            sandbox_end: expiry.sandbox_end,
        })
    }

    /// The request is left to finish, since a release that overtook it would free nothing.
    fn give_back(self: Arc<Self>, holder: Holder, asked: Asked, to: Option<Stage>, began: Tick) {
        let spawn = self.connections.context.spawn.clone();
        let give_back = async move {
            let in_case_it_was_lost = async {
                sleep(GIVE_BACK_WAIT / 2).await;
                let _ = self.release(&holder, to).await;
                std::future::pending().await
            };
            let outcome = tokio::select! {
                biased;
                outcome = asked => outcome,
                never = in_case_it_was_lost => never,
            };
            if !matches!(outcome, Ok(Attempt::Refused { .. })) {
                let _ = self.release(&holder, to).await;
            }
            self.board.end_attempt(&holder.sandbox, began);
        };
        spawn(async { drop(timeout(GIVE_BACK_WAIT, tokio::spawn(give_back)).await) }.boxed());
    }
}
