//! A sandbox's lease. Each request reads, judges and writes it under one lock.

mod line;
mod store;

use std::io;

use guest_protocol::Reply;
use guest_protocol::lease::{Action, Answer, Holding, Request, Stage, Tie};
use guest_protocol::run::Status;

use self::line::Lease;
pub use self::store::RECORD;
use self::store::Store;
use crate::names::{home, old_home};
use crate::record::Record;
use crate::system::{Folder, System, found};

/// What a request needs to know of its sandbox.
pub struct Site<'a> {
    pub fingerprint: &'a str,
    /// Whether a uid is root's or the sandbox's user's.
    pub is_trusted: &'a dyn Fn(u32) -> bool,
    /// The path of the folder that holds the caller's runs.
    pub state_dir: &'a str,
}

pub fn answer<S: System>(system: &S, site: &Site, request: &Request) -> Reply<Answer> {
    let mut store = Store::open(system, site)?;
    let (me, ttl) = (Some(request.holder.clone()), request.ttl_ms.div_ceil(10));
    let is_mine = store.lease.holder == me;
    let (was_pools, lease) = (store.is_pools, &mut store.lease);
    match &request.action {
        Action::Acquire | Action::Claim { .. } => {
            let (is_wanted, stage, least_token) = match &request.action {
                Action::Claim {
                    from,
                    to,
                    least_token,
                } => (from.contains(&lease.stage), *to, *least_token),
                _ => (!was_pools, Stage::Blank, 1),
            };
            // A request that is sent again finds its own grant.
            if !is_mine {
                let was_tied = lease.run.is_some();
                let is_held = holding(system, site, lease)?.is_some();
                if is_held || !is_wanted {
                    if was_tied && lease.run.is_none() {
                        store.save()?;
                    }
                    let stage = store.lease.stage;
                    return Ok(Answer::Busy { stage, is_held });
                }
                store.lease.token = least_token.max(store.lease.token + 1);
                store.lease.run = None;
            }
            (store.lease.holder, store.lease.stage) = (me, stage);
            store.lease.end_after(system, ttl);
        }
        Action::Renew(tie) if is_mine => {
            if let Some(Tie { run, keep_ms }) = tie {
                lease.run = Some(format!("{}/{run}", site.state_dir));
                lease.keep = keep_ms.div_ceil(10);
            }
            extend(system, lease, ttl);
        }
        Action::Resume(token) if lease.token == *token && lease.holder.is_some() => {
            extend(system, lease, ttl);
        }
        Action::Release(stage) if is_mine => {
            (lease.holder, lease.run) = (None, None);
            lease.stage = stage.filter(|_| was_pools).unwrap_or(lease.stage);
        }
        Action::Show => return Ok(Answer::Seen(lease.stage, holding(system, site, lease)?)),
        Action::Renew(_) | Action::Resume(_) | Action::Release(_) => return Ok(Answer::Lost),
    }
    match request.action {
        Action::Claim { .. } if !was_pools => store.save_for_pool(system, site)?,
        _ => store.save()?,
    }
    // The calls of the last holder end as they see the new record. A new tenant must not meet them.
    match request.action {
        Action::Claim {
            to: Stage::Dead, ..
        } => {}
        Action::Acquire | Action::Claim { .. } => store.wait_until_unused()?,
        Action::Release(_) => drop(store.wait_until_unused()),
        _ => {}
    }
    let Lease { token, holder, .. } = store.lease;
    Ok(holder.map_or(Answer::Released, |holder| Answer::Held { token, holder }))
}

/// `None` unless this is the holder. A lease that has run out is still its holder's until another takes
/// it. `enter` is given the folder of the [`RECORD`], which cannot change meanwhile.
pub fn admit<S: System, T>(
    system: &S,
    site: &Site,
    holder: &str,
    enter: impl FnOnce(&S::Folder) -> io::Result<T>,
) -> Reply<Option<T>> {
    let store = Store::open(system, site)?;
    let is_holder = store.lease.holder.as_deref() == Some(holder);
    Ok(is_holder.then(|| enter(&store.folder)).transpose()?)
}

/// Whether the text of a record names this holder. The record may be read while a renewal rewrites it,
/// which leaves the first two words as they are.
pub fn names_holder(record: &str, holder: &str) -> bool {
    record.split(' ').nth(1) == Some(holder)
}

/// Two processes may share the lease, and one must not cut short what the other was told.
fn extend(system: &impl System, lease: &mut Lease, ttl: u64) {
    lease.end_after(system, lease.left(system).saturating_sub(1).max(ttl));
}

/// `None` if the lease is free. A tied lease holds while its run lives, and for its `keep` after that.
fn holding(system: &impl System, site: &Site, lease: &mut Lease) -> io::Result<Option<Holding>> {
    let (token, mut left) = (lease.token, lease.left(system));
    if let Some(run) = &lease.run {
        let Some(age) = time_since_end(system, site, run)? else {
            let left_ms = None;
            return Ok(Some(Holding { token, left_ms }));
        };
        let after_run = lease.keep.saturating_sub(age);
        // An end that is only estimated would otherwise move on with each look.
        if left == 0 && after_run > 0 {
            lease.run = None;
            lease.end_after(system, after_run);
        }
        left = left.max(after_run);
    }
    let left_ms = Some(left * 10);
    Ok((left > 0).then_some(Holding { token, left_ms }))
}

/// In hundredths of a second. `None` while the run lives.
fn time_since_end<S: System>(system: &S, site: &Site, run: &str) -> io::Result<Option<u64>> {
    let (folder, name) = run.rsplit_once('/').unwrap_or(("", run));
    let moved = folder.replacen(&old_home(site.fingerprint), &home(site.fingerprint), 1);
    let open = |folder: &str| found(system.open(&format!("{folder}/")));
    let Some(state) = open(folder)?.map_or_else(|| open(&moved), |state| Ok(Some(state)))? else {
        return Ok(Some(u64::MAX));
    };
    if let Some(record) = Record::open(system, &state, name)? {
        let run = record.state(&state, name)?;
        match run.status {
            Status::Running => return Ok(None),
            Status::MISSING => {}
            // An end whose time is not on this boot's clock counts from now.
            _ => {
                let ended = record.number::<u64>("ended")?;
                let ended = ended.filter(|_| record.is_of_this_boot(&run.stamp));
                return Ok(Some(
                    ended.map_or(0, |at| system.uptime().saturating_sub(at)),
                ));
            }
        }
    }
    // It was removed, if it ever began, no later than its folder last changed.
    let age = system.now().saturating_sub(state.about(".")?.modified);
    Ok(Some(age.as_secs().saturating_mul(100)))
}
