//! A lease in its holder's hands: renewing it, and saying in good time that it is about to end.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, Stream, StreamExt};
use guest_protocol::lease::{Stage, Tie};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::Leases;
use super::requests::{Expiry, Grant};
use crate::error::{Error, Result};
use crate::guest::session::directory_name;
use crate::provider::{POOL_LABEL, POOL_REUSE_LABEL, is_pool_member_name, label};
use crate::runtime::runs::check_session_id;
use crate::runtime::task::Task;

/// The holder hears of the end this early, or a tenth of its time if that is less.
const LONGEST_NOTICE: Duration = Duration::from_secs(5);
/// So that a tiny time to live does not flood the guest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

/// How long a tied lease holds after its run, so that a deploy can come back for the results.
pub const DEFAULT_KEEP: Duration = Duration::from_secs(15 * 60);

/// Takes the place of a plain release.
pub type OnRelease = Box<dyn Fn(Grant) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// Dropping it stops the renewals, and leaves the lease to expire.
pub struct Held {
    /// For a tie that gives no time of its own.
    pub keep: Duration,
    shared: Arc<Shared>,
    on_release: Option<OnRelease>,
    was_released: tokio::sync::OnceCell<()>,
    _keeper: Task,
}

struct Shared {
    leases: Arc<Leases>,
    grant: Grant,
    status: watch::Sender<Status>,
}

#[derive(Clone, Copy)]
struct Status {
    expiry: Expiry,
    /// Whether the holder has been told to stop. That is never taken back.
    is_over: bool,
}

impl Leases {
    pub fn hold(
        self: &Arc<Self>,
        grant: Grant,
        renews_itself: bool,
        on_release: Option<OnRelease>,
    ) -> Held {
        let shared = Arc::new(Shared {
            leases: self.clone(),
            status: watch::Sender::new(Status {
                expiry: grant.expiry,
                is_over: false,
            }),
            grant,
        });
        Held {
            keep: DEFAULT_KEEP,
            _keeper: Task::spawn(shared.clone().keep(renews_itself)),
            was_released: Default::default(),
            on_release,
            shared,
        }
    }

    /// The pool that lent the sandbox may be gone with its deploy, so the release destroys it in that
    /// pool's place.
    pub async fn hold_resumed(self: &Arc<Self>, grant: Grant, renews_itself: bool) -> Result<Held> {
        let name = &grant.holder.sandbox.name;
        let labels = match is_pool_member_name(name) {
            true => self.sandboxes.meant_by(name).await?.labels().await?,
            false => Vec::new(),
        };
        if label(&labels, POOL_LABEL).is_none() || label(&labels, POOL_REUSE_LABEL).is_some() {
            return Ok(self.hold(grant, renews_itself, None));
        }
        let leases = self.clone();
        let destroy = move |Grant { holder, .. }| {
            let leases = leases.clone();
            async move {
                leases.release(&holder, Some(Stage::Dead)).await?;
                // The lease has ended, and what this leaves stops itself.
                let (name, ours) = (&holder.sandbox.name, [holder.sandbox.identity.clone()]);
                let _ = leases.sandboxes.tear_down(name, &ours).await;
                Ok(())
            }
            .boxed()
        };
        Ok(self.hold(grant, renews_itself, Some(Box::new(destroy))))
    }
}

impl Held {
    pub fn grant(&self) -> &Grant {
        &self.shared.grant
    }

    pub async fn renew(&self) -> Result<SystemTime> {
        self.shared.renew(None).await
    }

    /// Renews the lease, which from now on also holds while that run lives, and for `keep` after.
    pub async fn tie(&self, session_id: &str, keep: Option<Duration>) -> Result<SystemTime> {
        check_session_id(session_id)?;
        let tie = Tie {
            run: directory_name(session_id),
            keep_ms: (keep.unwrap_or(self.keep).as_millis().try_into()).unwrap_or(u64::MAX),
        };
        self.shared.renew(Some(tie)).await
    }

    pub async fn release(&self) -> Result<()> {
        let Shared { leases, grant, .. } = &*self.shared;
        self.shared.end();
        let release = || async {
            match &self.on_release {
                Some(release) => release(grant.clone()).await,
                None => leases.release(&grant.holder, None).await.map(drop),
            }
        };
        self.was_released.get_or_try_init(release).await.copied()
    }

    /// Each later expiry. It ends when the holder is to stop using the sandbox.
    pub fn expiries(&self) -> impl Stream<Item = SystemTime> + use<> {
        let mut status = self.shared.status.subscribe();
        if status.borrow().is_over {
            status.mark_changed();
        }
        stream::unfold(status, |mut status| async {
            status.changed().await.ok()?;
            let Status { expiry, is_over } = *status.borrow_and_update();
            (!is_over).then_some((expiry.time, status))
        })
    }

    pub async fn until_lost(&self) -> Error {
        self.shared.until_over().await;
        self.shared.lost()
    }
}

impl Shared {
    fn lost(&self) -> Error {
        self.grant.pass().lost(&self.grant.holder.sandbox.name)
    }

    fn end(&self) {
        self.status.send_modify(|status| status.is_over = true);
    }

    fn expiry(&self) -> Expiry {
        self.status.borrow().expiry
    }

    async fn until_over(&self) {
        let _ = (self.status.subscribe().wait_for(|status| status.is_over)).await;
    }

    async fn renew(&self, tie: Option<Tie>) -> Result<SystemTime> {
        match self.leases.renew(&self.grant, tie).await {
            // Of renewals that overlap, the one sent last may be answered first.
            Ok(expiry) if expiry.instant > self.expiry().instant => {
                self.status.send_modify(|status| status.expiry = expiry);
            }
            Ok(_) => {}
            Err(error) => {
                if let Error::LeaseLost { .. } = error {
                    self.end();
                }
                return Err(error);
            }
        }
        Ok(self.expiry().time)
    }

    async fn keep(self: Arc<Self>, renews_itself: bool) {
        let notice = (self.grant.holder.ttl / 10).min(LONGEST_NOTICE);
        let nearly_expired = async {
            while Instant::now() + notice < self.expiry().instant {
                sleep_until(self.expiry().instant - notice).await;
            }
        };
        let time_left = (self.grant.expiry.sandbox_end)
            .map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
        let nearly_stopped =
            async |left: Duration| sleep(left - (left / 4).min(LONGEST_NOTICE)).await;
        tokio::select! {
            biased;
            () = self.until_over() => {}
            () = self.leases.connections.context.closed.cancelled() => {}
            () = nearly_expired => {}
            Some(()) = OptionFuture::from(time_left.map(nearly_stopped)) => {}
            () = self.keep_renewing(), if renews_itself => {}
        }
        self.end();
    }

    /// A renewal that gets no answer goes on beside the next, which has a connection of its own.
    async fn keep_renewing(&self) {
        let holder = &self.grant.holder;
        let (mut renewals, mut not_before) = (FuturesUnordered::new(), Instant::now());
        loop {
            let due = (self.expiry().instant - holder.ttl * 2 / 3).max(not_before);
            tokio::select! {
                biased;
                Some(renewed) = renewals.next() => {
                    if Result::is_ok(&renewed) {
                        renewals.clear();
                    }
                }
                () = sleep_until(due) => {
                    if !renewals.is_empty() {
                        self.leases.connections.disconnect(&holder.sandbox.name);
                    }
                    renewals.push(self.renew(None));
                    not_before = Instant::now() + (holder.ttl / 6).max(SHORTEST_PAUSE);
                }
            }
        }
    }
}
