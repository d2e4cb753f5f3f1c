//! One request about one sandbox's lease. Each can be sent again.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use guest_protocol::lease::{Action, Answer, Request, Stage, Tie};
use guest_protocol::record::{self, Call, MAX_SAFE_INTEGER};
use tokio::time::Instant;
use uuid::Uuid;

use super::Leases;
use crate::error::{Error, Result};
use crate::provider::helper::records::{ask, record_error};
use crate::provider::helper::unfitting;
use crate::provider::{Connection, Entry, Pass};
use crate::runtime::connections::{Connections, Retry, has_gone, is_out_of_reach};
use crate::runtime::ownership::replaced;

/// How long a renewal or a release waits for a lookup, unless its lease is short.
const LONGEST_LOOKUP: Duration = Duration::from_secs(2);

/// Who holds, held or asks for a lease.
#[derive(Clone, Debug)]
pub struct Holder {
    pub sandbox: Entry,
    /// Unique, so that a request can be sent again, and means nothing to any other sandbox.
    pub id: String,
    pub ttl: Duration,
}

impl Holder {
    pub fn new(sandbox: Entry, ttl: Duration) -> Self {
        Self {
            sandbox,
            id: format!("n-{}", Uuid::new_v4().simple()),
            ttl,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Grant {
    pub holder: Holder,
    pub token: u64,
    pub expiry: Expiry,
}

impl Grant {
    /// What lets its handle's calls in.
    pub fn pass(&self) -> Pass {
        let (token, key) = (self.token, self.holder.id.clone());
        Pass { token, key }
    }
}

/// Counted from before the request, so the guest's is never the earlier.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    pub time: SystemTime,
    pub instant: Instant,
    /// When `maxDurationSeconds` ends the sandbox, which no renewal moves.
    pub sandbox_end: Option<SystemTime>,
}

impl Expiry {
    fn after(ttl: Duration, connection: &dyn Connection) -> Self {
        Self {
            sandbox_end: connection.ends_at(),
            time: SystemTime::now() + ttl,
            instant: Instant::now() + ttl,
        }
    }
}

impl Leases {
    /// Gives the answer, and when the lease ends if that is `Held`.
    pub(super) async fn ask(&self, holder: &Holder, action: Action) -> Result<(Answer, Expiry)> {
        let verb = match action {
            Action::Acquire | Action::Claim { .. } => "acquire",
            Action::Renew(_) => "renew",
            Action::Resume(_) => "resume",
            Action::Release(_) => "release",
            Action::Show => "show",
        };
        let request = Request {
            holder: holder.id.clone(),
            ttl_ms: (holder.ttl.as_nanos().div_ceil(1_000_000).try_into()).unwrap_or(u64::MAX),
            action,
        };
        let what = format!("{verb} the lease on");
        let action = record::Action::Lease(request);
        match self
            .in_sandbox(&holder.sandbox, &what, action, holder.ttl)
            .await?
        {
            (record::Answer::Lease(Answer::Held { token, .. }), _) if token > MAX_SAFE_INTEGER => {
                Err(unfitting())
            }
            (record::Answer::Lease(answer), expiry) => Ok((answer, expiry)),
            _ => Err(unfitting()),
        }
    }

    /// Ends every process of a pool's sandbox that its set-up did not start. The first call only
    /// marks the end of the set-up.
    pub async fn clean(&self, sandbox: &Entry, is_first: bool) -> Result<()> {
        let action = match is_first {
            true => record::Action::EndSetUp,
            false => record::Action::Clean,
        };
        match self
            .in_sandbox(sandbox, "clean", action, Duration::ZERO)
            .await?
            .0
        {
            record::Answer::Done => Ok(()),
            _ => Err(unfitting()),
        }
    }

    pub async fn fingerprint_of(&self, Entry { name, identity, .. }: &Entry) -> Result<String> {
        let access = (self.connections.context.provider).require_agent("createPool")?;
        let connection = self.connections.connect(name).await?;
        if *identity != connection.identity() {
            return Err(replaced(name));
        }
        Ok(access.to(&*connection).fingerprint.clone())
    }

    /// Asks that sandbox, and no later holder of its name. `ttl` counts from the last time that it is sent.
    async fn in_sandbox(
        &self,
        sandbox: &Entry,
        what: &str,
        action: record::Action,
        ttl: Duration,
    ) -> Result<(record::Answer, Expiry)> {
        let Entry { name, identity, .. } = sandbox;
        let is_urgent = matches!(
            &action,
            record::Action::Lease(request) if matches!(request.action, Action::Renew(_) | Action::Release(_))
        );
        let connect = async || match is_urgent {
            true => {
                (self
                    .connections
                    .connect_urgently(sandbox, (ttl / 12).min(LONGEST_LOOKUP)))
                .await
            }
            false => self.connections.connect(name).await,
        };
        let state_dir = self.connections.context.settings.run_state_dir.clone();
        let (call, what) = (
            &Call { state_dir, action },
            &format!("Could not {what} sandbox \"{name}\""),
        );
        let checked = |connection: Arc<dyn Connection>| async move {
            if *identity != connection.identity() {
                return Err(replaced(name));
            }
            let expiry = Expiry::after(ttl, &*connection);
            let answer = ask(&*connection, call.clone(), Some(Duration::ZERO)).await?;
            Ok((
                answer.map_err(|failure| record_error(what, &failure))?,
                expiry,
            ))
        };
        Connections::retrying_over(&name.as_str().into(), connect, Retry::Briefly, checked).await
    }

    /// Gives the new expiry. An expired lease is still its holder's until another takes it.
    pub(super) async fn renew(&self, grant: &Grant, tie: Option<Tie>) -> Result<Expiry> {
        let holder = &grant.holder;
        match (self.ask(holder, Action::Renew(tie))).await {
            Ok((Answer::Held { token, .. }, expiry)) if token == grant.token => Ok(expiry),
            Err(error) if !has_gone(&error) => Err(error),
            Ok(_) | Err(_) => Err(grant.pass().lost(&holder.sandbox.name)),
        }
    }

    /// Joins the holder of `token`, whoever that is. `created_at` tells the sandbox from a later one of its name.
    pub async fn resume(
        &self,
        name: &str,
        created_at: Option<String>,
        token: u64,
        ttl: Duration,
    ) -> Result<Grant> {
        (self.connections.context.provider).require_agent("resumeLease")?;
        let resume = async {
            let sandbox = self.sandboxes.entry_meant_by(name).await?;
            if created_at.is_some() && sandbox.created_at != created_at {
                return Ok(None);
            }
            let holder = Holder::new(sandbox, ttl);
            Ok(match self.ask(&holder, Action::Resume(token)).await? {
                (Answer::Held { holder: id, token }, expiry) => Some(Grant {
                    holder: Holder { id, ..holder },
                    token,
                    expiry,
                }),
                _ => None,
            })
        };
        match resume.await {
            Ok(Some(grant)) => Ok(grant),
            Err(error) if !has_gone(&error) => Err(error),
            Ok(None) | Err(_) => Err(Error::LeaseLost {
                name: name.to_owned(),
                token,
            }),
        }
    }

    /// In a sandbox that has stopped, the lease is left to expire. Says whether it was this holder's.
    pub async fn release(&self, holder: &Holder, to: Option<Stage>) -> Result<bool> {
        let released = self.ask(holder, Action::Release(to)).await;
        self.board.note_free(&holder.sandbox);
        match released {
            Err(error) if is_out_of_reach(&error) => Ok(false),
            released => Ok(released?.0 == Answer::Released),
        }
    }
}
