//! One request about one sandbox's lease. Each can be sent again.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use uuid::Uuid;

use super::Leases;
use crate::error::{Error, Result, SdkClass};
use crate::guest::lease::{self, Answer, HOLDER_PREFIX, Kind, Request, Stage, TiedRun};
use crate::provider::{AgentAccess, Connection, Entry, ExecOutput, ExecRequest};
use crate::runtime::connections::{Retry, is_out_of_reach};
use crate::runtime::ownership::replaced;
use crate::runtime::runs::{run_dir, state_dir};
use crate::runtime::scripts::{answer, helper_failed};

/// Who holds, held or asks for a lease.
#[derive(Clone, Debug)]
pub struct Holder {
    pub sandbox: Entry,
    pub kind: Kind,
    /// Unique, so that a request can be sent again, and means nothing to any other sandbox.
    pub id: String,
    pub ttl: Duration,
}

impl Holder {
    pub fn new(sandbox: Entry, kind: Kind, ttl: Duration) -> Self {
        Self {
            sandbox,
            kind,
            id: format!("{HOLDER_PREFIX}{}", Uuid::new_v4().simple()),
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

/// Counted from before the request, so the guest's is never the earlier.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    pub time: SystemTime,
    pub instant: Instant,
}

impl Expiry {
    fn after(ttl: Duration) -> Self {
        Self {
            time: SystemTime::now() + ttl,
            instant: Instant::now() + ttl,
        }
    }
}

impl Leases {
    /// Gives the answer, and when the lease ends if that is `Held`.
    pub(super) async fn ask(&self, holder: &Holder, request: Request) -> Result<(Answer, Expiry)> {
        let ask = |connection: Arc<dyn Connection>, access| {
            let request = &request;
            async move { self.settle(&*connection, access, holder, request).await }
        };
        self.in_sandbox(&holder.sandbox, ask).await
    }

    /// Ends every process of a pool's sandbox that its set-up did not start. The first call only
    /// marks the end of the set-up.
    pub async fn clean(&self, sandbox: &Entry, is_first: bool) -> Result<()> {
        let clean = |connection: Arc<dyn Connection>, access: AgentAccess| async move {
            let context = &self.connections.context;
            let runs = state_dir(context, &*connection).await?;
            let argv = lease::clean(&access.to(&*connection).fingerprint, &runs, is_first);
            let script = as_root(context.run_record_script(argv));
            let output = connection.exec(script).await?;
            if answer(&output).trim() == "CLEAN" {
                return Ok(());
            }
            let what = format!("Could not clean sandbox \"{}\"", sandbox.name);
            Err(helper_failed(&what, &output))
        };
        self.in_sandbox(sandbox, clean).await
    }

    /// In that sandbox, and no later holder of its name.
    pub(super) async fn in_sandbox<T, F: Future<Output = Result<T>>>(
        &self,
        Entry { name, identity, .. }: &Entry,
        work: impl Fn(Arc<dyn Connection>, AgentAccess) -> F,
    ) -> Result<T> {
        let provider = &self.connections.context.provider;
        let (access, work) = (provider.require_agent("acquireLease")?, &work);
        let checked = |connection: Arc<dyn Connection>| async move {
            if *identity != connection.identity() {
                return Err(replaced(name));
            }
            work(connection, access).await
        };
        (self.connections.retrying(name, Retry::Briefly, checked)).await
    }

    /// Does what the script cannot: makes its folder, and looks at a run of another user.
    async fn settle(
        &self,
        connection: &dyn Connection,
        access: AgentAccess,
        holder: &Holder,
        request: &Request,
    ) -> Result<(Answer, Expiry)> {
        let context = &self.connections.context;
        let fingerprint = &access.to(connection).fingerprint;
        let failed = |output: &ExecOutput| {
            let (action, name) = (request.action(), &holder.sandbox.name);
            let what = format!("Could not {action} the lease on sandbox \"{name}\"");
            helper_failed(&what, output)
        };
        let send = async |request: &Request| {
            let argv = request.argv(holder.kind, fingerprint, &holder.id, holder.ttl);
            let script = match holder.kind {
                Kind::Plain => context.script(argv),
                Kind::Pool => as_root(context.script(argv)),
            };
            let expiry = Expiry::after(holder.ttl);
            let output = connection.exec(script).await?;
            let said = lease::parse_answer(&answer(&output)).ok_or_else(|| failed(&output))?;
            Ok::<_, Error>((said, expiry, output))
        };

        let mut sent = send(request).await?;
        if sent.0 == Answer::NoFolder && holder.kind == Kind::Plain {
            let (folder, user) = (
                holder.kind.folder(fingerprint),
                access.command_user(connection).await?,
            );
            let made = connection.files().put_folder(&folder, 0o700, user).await;
            made.map_err(|error| match error.errno() {
                Some("ENOSPC") => SdkClass::DISK_FULL.error(error.to_string()),
                _ => error,
            })?;
            sent = send(request).await?;
        }
        if let Answer::Tied { stamp, run_dir, .. } = sent.0.clone()
            && let TiedRun::Over { age_cs } =
                self.tied_run(connection, &holder.sandbox, &run_dir).await?
        {
            send(&Request::Untie { stamp, age_cs }).await?;
            sent = send(request).await?;
        }
        match sent {
            (Answer::NoFolder, _, output) => Err(failed(&output)),
            (Answer::Tied { stage, .. }, expiry, _) => {
                let is_held = true;
                Ok((Answer::Busy { stage, is_held }, expiry))
            }
            (answer, expiry, _) => Ok((answer, expiry)),
        }
    }

    pub(super) async fn tied_run(
        &self,
        connection: &dyn Connection,
        sandbox: &Entry,
        run_dir: &str,
    ) -> Result<TiedRun> {
        let script = (self.connections.context).run_record_script(lease::tied_run(run_dir));
        let output = connection.exec(as_root(script)).await?;
        let what = format!(
            "Could not read the run that holds the lease on sandbox \"{}\"",
            sandbox.name
        );
        lease::parse_tied_run(&answer(&output)).ok_or_else(|| helper_failed(&what, &output))
    }

    /// Gives the new expiry. An expired lease is still its holder's until another takes it.
    pub(super) async fn renew(&self, grant: &Grant, session_id: Option<&str>) -> Result<Expiry> {
        let (context, holder) = (&self.connections.context, &grant.holder);
        let renew = |connection: Arc<dyn Connection>, access| async move {
            let run = match session_id {
                Some(session_id) => Some(run_dir(context, &*connection, session_id).await?),
                None => None,
            };
            (self.settle(&*connection, access, holder, &Request::Renew(run))).await
        };
        match self.in_sandbox(&holder.sandbox, renew).await {
            Ok((Answer::Held { token, .. }, expiry)) if token == grant.token => Ok(expiry),
            Err(error) if !has_gone(&error) => Err(error),
            Ok(_) | Err(_) => Err(lost(&holder.sandbox.name, grant.token)),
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
            for kind in [Kind::Plain, Kind::Pool] {
                let holder = Holder::new(sandbox.clone(), kind, ttl);
                if let (Answer::Held { holder: id, token }, expiry) =
                    self.ask(&holder, Request::Resume { token }).await?
                {
                    return Ok(Some(Grant {
                        holder: Holder { id, ..holder },
                        token,
                        expiry,
                    }));
                }
            }
            Ok(None)
        };
        match resume.await {
            Ok(Some(grant)) => Ok(grant),
            Err(error) if !has_gone(&error) => Err(error),
            Ok(None) | Err(_) => Err(lost(name, token)),
        }
    }

    /// In a sandbox that has stopped, the lease is left to expire. Says whether it was this holder's.
    pub async fn release(&self, holder: &Holder, to: Option<Stage>) -> Result<bool> {
        let released = self.ask(holder, Request::Release(to)).await;
        self.board.note_free(&holder.sandbox);
        match released {
            Err(error) if is_out_of_reach(&error) => Ok(false),
            released => Ok(released?.0 == Answer::Released),
        }
    }
}

fn as_root(request: ExecRequest) -> ExecRequest {
    ExecRequest {
        user: Some("0".to_owned()),
        ..request
    }
}

fn has_gone(error: &Error) -> bool {
    error.is_gone() || matches!(error, Error::NoLongerAvailable { .. })
}

pub(super) fn lost(name: &str, token: u64) -> Error {
    let name = name.to_owned();
    Error::LeaseLost { name, token }
}
