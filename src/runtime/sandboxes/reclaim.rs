//! Sees each create through, so that its sandbox is returned, destroyed or reported.
//!
//! A create cannot be cancelled, so it runs in a task of its own. That task offers its result to
//! the caller, and reclaims the sandbox unless the caller takes it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Sandboxes;
use super::drain::{MAX_PAGE_SIZE, drain};
use crate::backoff::Backoff;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{
    CREATE_LABEL, CreateFailure, CreateSpec, Created, Creating, Identity, Leftover, Phase, Purpose,
};

/// How long a failed launch waits for its name to be freed before it reports its error.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const TEARDOWN_RETRIES: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Gets the sandbox's name and why it may still exist.
pub type OnReclaimFailure = Arc<dyn Fn(&str, Error) + Send + Sync>;

/// The creates that a runtime has under way.
#[derive(Default)]
pub struct Creates {
    /// Each create holds a receiver, so the channel closes when none is left.
    under_way: watch::Sender<()>,
    /// By name, the creates that lost their callers. A token fires when its create is dealt with.
    abandoned: Mutex<HashMap<String, Vec<CancellationToken>>>,
}

/// Held for as long as a create is under way.
pub type UnderWay = watch::Receiver<()>;

impl Creates {
    pub fn begin(&self) -> UnderWay {
        self.under_way.subscribe()
    }

    pub async fn all_settled(&self) {
        self.under_way.closed().await;
    }

    /// Waits out earlier creates of this name, whose reclamation could hit a new holder.
    pub async fn name_is_free(&self, name: &str) {
        while let Some(dealt_with) = self.first_pending(name) {
            dealt_with.cancelled().await;
        }
    }

    fn abandon(&self, name: &str, dealt_with: CancellationToken) {
        let mut abandoned = self.abandoned.lock();
        abandoned
            .entry(name.to_owned())
            .or_default()
            .push(dealt_with);
    }

    /// Also forgets the creates of this name that have been dealt with.
    fn first_pending(&self, name: &str) -> Option<CancellationToken> {
        let mut abandoned = self.abandoned.lock();
        let tokens = abandoned.get_mut(name)?;
        tokens.retain(|token| !token.is_cancelled());
        let first = tokens.first().cloned();
        if first.is_none() {
            abandoned.remove(name);
        }
        first
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.under_way.is_closed() && self.abandoned.lock().is_empty()
    }
}

/// The caller's side of a create. Dropping it before `taken` is sent abandons the create.
struct Waiter<'a> {
    creates: &'a Creates,
    name: &'a str,
    dealt_with: CancellationToken,
    taken: Option<oneshot::Sender<()>>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        // This comes before the task hears of it, and before the caller sees any error.
        if self.taken.is_some() {
            self.creates.abandon(self.name, self.dealt_with.clone());
        }
    }
}

struct Supervisor {
    sandboxes: Arc<Sandboxes>,
    creates: Arc<Creates>,
    name: String,
    create_id: String,
    is_shared: bool,
    on_failure: Option<OnReclaimFailure>,
    was_found: AtomicBool,
    _under_way: UnderWay,
}

struct Search {
    until: Instant,
    /// The create's error, if it may land late. If not, an empty listing settles the matter.
    doubt: Option<Error>,
}

/// The task's side of a create.
struct Offer {
    result: oneshot::Sender<Result<Created>>,
    taken: oneshot::Receiver<()>,
}

impl Offer {
    /// Whether the caller took the result.
    async fn make(self, result: Result<Created>) -> bool {
        let _ = self.result.send(result);
        self.taken.await.is_ok()
    }
}

impl Creates {
    /// Runs `creating` to its end, and claims the sandbox if this future is still there to see it.
    pub(super) async fn supervise(
        self: &Arc<Self>,
        sandboxes: &Arc<Sandboxes>,
        creating: Creating,
        spec: &CreateSpec,
        under_way: UnderWay,
        on_failure: Option<OnReclaimFailure>,
    ) -> Result<Identity> {
        // If this create succeeds, these sandboxes have gone, or someone has renamed them to keep them.
        let outlived = sandboxes.ownership.claims(&spec.name);
        let (result, offered) = oneshot::channel();
        let (take, taken) = oneshot::channel();
        let mut waiter = Waiter {
            creates: self,
            name: &spec.name,
            dealt_with: CancellationToken::new(),
            taken: Some(take),
        };
        let supervisor = Supervisor {
            sandboxes: sandboxes.clone(),
            creates: self.clone(),
            name: spec.name.clone(),
            create_id: spec.create_id.clone(),
            is_shared: spec.purpose == Purpose::Shared,
            on_failure,
            was_found: AtomicBool::new(false),
            _under_way: under_way,
        };
        let holds_name = waiter.dealt_with.clone().drop_guard();
        (sandboxes.context.spawn)(
            supervisor
                .run(creating, Offer { result, taken }, holds_name)
                .boxed(),
        );

        let outcome = offered.await.unwrap_or_else(|_| {
            Err(SdkClass::INTERNAL.error(format!(
                "The create of sandbox \"{}\" ended without a result",
                spec.name
            )))
        });
        let outcome = outcome.map(|created| {
            sandboxes.ownership.claim_created(
                &spec.name,
                created.identity.clone(),
                created.exec_defaults,
            );
            sandboxes.ownership.release(&spec.name, &outlived);
            sandboxes.connections.booted(&spec.name, created.connection);
            created.identity
        });
        if let Some(take) = waiter.taken.take() {
            let _ = take.send(());
        }
        outcome
    }
}

impl Supervisor {
    async fn run(self, creating: Creating, offer: Offer, holds_name: DropGuard) {
        let still_to_find = match creating.await {
            Ok(created) => {
                let identity = created.identity.clone();
                // An injected SDK may stop a sandbox whose object is collected.
                let _keep_alive = created.connection.clone();
                if !offer.make(Ok(created)).await {
                    self.report_failure(self.tear_down_late(identity).await);
                }
                None
            }
            Err(failure) => self.clean_up(failure, offer).await,
        };
        // What remains goes by the create's label, so it cannot hit a relaunch.
        drop(holds_name);
        self.creates.first_pending(&self.name);
        if let Some(search) = still_to_find {
            self.report_failure(self.keep_looking(search).await);
        }
    }

    /// Tells the caller of the failure. If a sandbox may yet turn up, returns the search for it.
    async fn clean_up(&self, failure: CreateFailure, offer: Offer) -> Option<Search> {
        let CreateFailure { error, leftover } = failure;
        let Leftover::Labelled {
            may_land_for,
            is_in_doubt,
        } = leftover
        else {
            if leftover == Leftover::Stranded {
                self.report_failure(Err(error.clone()));
            }
            offer.make(Err(error)).await;
            return None;
        };
        let until = Instant::now() + may_land_for;
        let first_look = self.reclaim_labelled().shared();
        let _ = timeout(CLEAN_UP_TIMEOUT, first_look.clone()).await;
        offer.make(Err(error.clone())).await;
        match first_look.await {
            Ok(true) => None,
            Ok(false) if may_land_for.is_zero() => None,
            Ok(false) | Err(_) => Some(Search {
                until,
                doubt: is_in_doubt.then_some(error),
            }),
        }
    }

    /// Looks at least once more, since the first look may have failed by chance.
    async fn keep_looking(&self, search: Search) -> Result<()> {
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            backoff.pause().await;
            let is_last_look = Instant::now() >= search.until;
            match self.reclaim_labelled().await {
                Ok(true) => return Ok(()),
                Ok(false) if is_last_look => {
                    let Some(create_error) = search.doubt else {
                        return Ok(());
                    };
                    return Err(SdkClass::CREATE_UNCONFIRMED.error(format!(
                        "The create of sandbox \"{}\" failed without saying whether it took effect ({create_error}), and no sandbox with the label {CREATE_LABEL}={} has appeared. Remove it if one does",
                        self.name, self.create_id
                    )));
                }
                Err(error) if is_last_look => return Err(error),
                Ok(false) | Err(_) => {}
            }
        }
    }

    /// Whether this create's sandbox was found, and is now gone or reported.
    async fn reclaim_labelled(&self) -> Result<bool> {
        let provider = self.sandboxes.context.provider.as_ref();
        let label = vec![(CREATE_LABEL.to_owned(), self.create_id.clone())];
        let has_our_name = |entry: &crate::provider::Entry| entry.name == self.name;
        let mut found = drain(provider, &label, MAX_PAGE_SIZE, 1, has_our_name).await?;
        let Some(entry) = found.pop() else {
            // A removal whose reply was lost has taken effect.
            return Ok(self.was_found.load(Ordering::Relaxed));
        };
        if self.is_shared && Phase::of(&entry.status) != Phase::Halted {
            self.report_failure(Err(self.left_running()));
            return Ok(true);
        }
        self.was_found.store(true, Ordering::Relaxed);
        self.tear_down(entry.identity).await.map(|()| true)
    }

    /// Nobody else will try again. Without an identity, a later attempt could hit the name's next holder.
    async fn tear_down_late(&self, identity: Identity) -> Result<()> {
        if self.is_shared {
            return Err(self.left_running());
        }
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            match self.tear_down(identity.clone()).await {
                Err(_) if identity.is_some() && backoff.pauses < TEARDOWN_RETRIES => {
                    backoff.pause().await
                }
                outcome => return outcome,
            }
        }
    }

    async fn tear_down(&self, identity: Identity) -> Result<()> {
        self.sandboxes.tear_down(&self.name, &[identity]).await?;
        tracing::info!(
            sandbox = self.name,
            "reclaimed a sandbox that no caller received"
        );
        Ok(())
    }

    fn left_running(&self) -> Error {
        SdkClass::LEFT_RUNNING.error(format!(
            "Sandbox \"{}\" was left running, since another caller of `getOrLaunch` may be using it",
            self.name
        ))
    }

    fn report_failure(&self, reclaimed: Result<()>) {
        if let Err(error) = reclaimed {
            tracing::error!(
                sandbox = self.name,
                "could not reclaim a sandbox that no caller received"
            );
            if let Some(on_failure) = &self.on_failure {
                on_failure(&self.name, error);
            }
        }
    }
}
