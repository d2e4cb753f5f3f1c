//! The calls about runs, leases and the lifetime. `guest-records` has their logic, and this gives it a real guest.

pub mod disk;
pub mod inherited;
mod pool;
mod servers;
pub mod state_dir;
mod stores;

use std::sync::Arc;

use guest_protocol::Reply;
use guest_protocol::attach::Acted;
use guest_protocol::channel::Sender;
use guest_protocol::lease::Action::{Claim, Renew, Show};
use guest_protocol::record::{Action, Answer};
use guest_protocol::run::{self, State, Status, Written};
use guest_records::names::pool_home;
use guest_records::{Folder, Record, System, attach, found, input, lease};
use rustix::io::Errno;
use tokio::task::spawn_blocking;

use self::disk::Linux;
use self::state_dir::Site;
use crate::run::{kept_logs, kill, submit, watch};
use crate::{failure, timer};

/// A command is at most 8 MiB, unless a run has changed its own record.
const MAX_COMMAND_BYTES: u64 = 12 << 20;

/// `None` if the host has left.
pub async fn answer(site: Site, action: Action, caller: &Sender) -> Option<Reply<Answer>> {
    let site = Arc::new(site);
    Some(match action {
        Action::Run(name, run::Action::Submit(job)) => {
            (submit::submit(site, name, job, caller).await?).map(Answer::Admission)
        }
        Action::Run(name, run::Action::Await { known, log }) => tokio::select! {
            biased;
            _ = caller.stopped() => return None,
            seen = watch::next_change(site, name, known, log) => seen.map(Answer::Seen),
        },
        action => blocking(move || answer_now(&site, action)).await,
    })
}

/// For work that waits for the disk.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Reply<T> + Send + 'static,
) -> Reply<T> {
    let ended = spawn_blocking(work).await;
    ended.unwrap_or_else(|error| Err(std::io::Error::from(error).into()))
}

fn answer_now(site: &Site, action: Action) -> Reply<Answer> {
    Ok(match action {
        Action::Run(name, run::Action::KeepLog { removes_record }) => {
            let state = site.state_dir()?.ok_or(failure(Errno::NOENT))?;
            Answer::Path(kept_logs::keep(&state, &name, removes_record)?)
        }
        Action::Run(name, action) => about_run(site, &name, action)?,
        Action::List(only) => Answer::Listing(match site.state_dir()? {
            Some(state) => guest_records::list(&Linux, &state.folder, only.as_deref())?,
            None => Vec::new(),
        }),
        Action::Lease(request) => {
            let is_from_pool = match request.action {
                Show => false,
                Claim { .. } => true,
                _ => Linux.open(&pool_home(site.fingerprint)).is_ok(),
            };
            if is_from_pool {
                // A guest that has no process to spare must still renew its lease.
                let _ = timer::note_care(site.fingerprint);
            }
            let state_dir = match request.action {
                Renew(Some(_)) => site.state_dir()?.map(|state| state.path),
                _ => None,
            };
            let site = lease::Site {
                fingerprint: site.fingerprint,
                is_trusted: &|uid| site.is_trusted(uid),
                state_dir: &state_dir.unwrap_or_else(|| site.chosen_path()),
            };
            Answer::Lease(lease::answer(&Linux, &site, &request)?)
        }
        Action::MakeStore(user) => stores::make(site.fingerprint, &user).map(|()| Answer::Done)?,
        Action::EndSetUp => pool::end_set_up(site).map(|()| Answer::Done)?,
        Action::Clean => pool::clean(site).map(|()| Answer::Done)?,
        Action::Lifetime(change) => Answer::Lifetime(timer::change(site.fingerprint, change)?),
    })
}

fn about_run(site: &Site, name: &str, action: run::Action) -> Reply<Answer> {
    use run::Action::{
        Act, Await, Command, Join, KeepLog, Kill, Observe, Read, Remove, Submit, Write,
    };
    let Some(state) = site.state_dir()?.map(|state| state.folder) else {
        return Ok(match action {
            Command => Answer::Command(None),
            Kill { .. } => Answer::Killed(run::Killed::Refused(Status::MISSING)),
            Remove => Answer::Removed(State::missing()),
            Write { .. } => Answer::Written(Written::NotRunning(Status::MISSING)),
            Join(_) => Answer::Joined(None),
            Act(..) => Answer::Acted(Acted::Missing),
            _ => Answer::Seen(State::missing().into()),
        });
    };
    Ok(match action {
        Observe(log) => Answer::Seen(guest_records::observe(&Linux, &state, name, log)?),
        Read { log, part } => Answer::Seen(guest_records::read(&Linux, &state, name, log, part)?),
        Command => Answer::Command(match Record::open(&Linux, &state, name)? {
            Some(run) => found(run.folder.read("cmd", 0, MAX_COMMAND_BYTES))?.map(Into::into),
            None => None,
        }),
        Kill { known, grace_ms } => {
            Answer::Killed(kill::on_request(&state, name, &known, grace_ms)?)
        }
        Remove => {
            let removed = guest_records::remove(&Linux, &state, name)?;
            kill::remove_cgroup(&removed);
            Answer::Removed(removed)
        }
        Write { message, age_ms } => Answer::Written(input::write(
            &Linux,
            &state,
            name,
            message.as_ref(),
            age_ms,
        )?),
        Join(join) => Answer::Joined(attach::join(&Linux, &state, name, &join)?),
        Act(seat, act) => Answer::Acted(attach::act(
            &Linux,
            (&state, name),
            &seat,
            &act,
            kill::signal_command,
        )?),
        Submit(_) | Await { .. } | KeepLog { .. } => unreachable!("the callers take these"),
    })
}
