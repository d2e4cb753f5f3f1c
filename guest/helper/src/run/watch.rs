//! Waits for a run to change, at no cost while it does not.

use std::sync::Arc;

use guest_protocol::Reply;
use guest_protocol::run::{LogFile, LogSize, Observation, Part, Stamp, State, Status};
use guest_records::Record;
use rustix::fs::inotify::WatchFlags;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::time::sleep;

use crate::descriptor::Descriptor;
use crate::records::blocking;
use crate::records::disk::Linux;
use crate::records::state_dir::Site;
use crate::watches::{LOOK_EVERY, Watches};

/// A short answer travels with the news of it, which saves its reader a round trip.
const GROWTH_BYTES: u64 = 64 * 1024;
const RECORD_CHANGES: WatchFlags = (WatchFlags::CLOSE_WRITE.union(WatchFlags::MOVE))
    .union(WatchFlags::MOVE_SELF)
    .union(WatchFlags::DELETE);

/// What ends a wait. Without a supervisor to watch, that is time.
#[derive(Default)]
struct Alarms {
    files: Watches,
    supervisor: Option<Descriptor>,
}

pub async fn next_change(
    site: Arc<Site>,
    name: String,
    known: Stamp,
    log: Option<LogSize>,
) -> Reply<Observation> {
    loop {
        let (site, name) = (site.clone(), name.clone());
        let (seen, alarms) = blocking(move || look(&site, &name, log)).await?;
        let has_grown = log.is_some_and(|(_, bytes)| seen.log != LogFile::Bytes(bytes));
        let run = &seen.state;
        if run.status != Status::Running || !known.is_same_run(&run.stamp) || has_grown {
            return Ok(seen);
        }
        alarms.ring().await;
    }
}

/// The alarms are set first, so that no change falls between the look and the wait.
fn look(site: &Site, name: &str, log: Option<LogSize>) -> Reply<(Observation, Alarms)> {
    let mut alarms = Alarms::default();
    let Some(state) = site.state_dir()?.map(|state| state.folder) else {
        return Ok((State::missing().into(), alarms));
    };
    if let Some(record) = Record::open(&Linux, &state, name)? {
        let log_changes = WatchFlags::MODIFY | WatchFlags::DONT_FOLLOW;
        let is_watched = alarms.files.add(&record.folder.path("."), RECORD_CHANGES)
            && log.is_none_or(|(log, _)| {
                alarms
                    .files
                    .add(&record.folder.path(log.name()), log_changes)
            });
        let supervisor = record.supervisor(&record.stamp()?).filter(|_| is_watched);
        let pid = supervisor.and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
        let pidfd = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        alarms.supervisor = pidfd.and_then(|pidfd| Descriptor::new(pidfd).ok());
    }
    let seen = match log {
        None => guest_records::observe(&Linux, &state, name, None),
        Some((log, start)) => {
            let bytes = GROWTH_BYTES;
            guest_records::read(&Linux, &state, name, log, Part::Range { start, bytes })
        }
    };
    Ok((seen?, alarms))
}

impl Alarms {
    async fn ring(&self) {
        let death = async {
            match &self.supervisor {
                Some(supervisor) if supervisor.until_readable().await.is_ok() => {}
                _ => sleep(LOOK_EVERY).await,
            }
        };
        tokio::select! {
            () = self.files.changed() => {}
            () = death => {}
        }
    }
}
