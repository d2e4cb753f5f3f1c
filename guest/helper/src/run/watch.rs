//! Waits for a run to change, at no cost while it does not.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use guest_protocol::Reply;
use guest_protocol::run::{LogFile, LogSize, Observation, Part, Stamp, State, Status};
use guest_records::Record;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::descriptor::Descriptor;
use crate::records::blocking;
use crate::records::disk::Linux;
use crate::records::state_dir::Site;

/// A short answer travels with the news of it, which saves its reader a round trip.
const GROWTH_BYTES: u64 = 64 * 1024;
/// For a record that gives no events, such as a claim with no pid.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const RECORD_CHANGES: WatchFlags = (WatchFlags::CLOSE_WRITE.union(WatchFlags::MOVE))
    .union(WatchFlags::MOVE_SELF)
    .union(WatchFlags::DELETE);

/// One for the whole helper, since a user may have only about a hundred.
static INOTIFY: LazyLock<Option<Descriptor>> = LazyLock::new(|| {
    let inotify = Descriptor::new(inotify::init(CreateFlags::CLOEXEC).ok()?).ok()?;
    tokio::spawn(dispatch());
    Some(inotify)
});
/// By watch, who waits on it.
static WAITERS: Mutex<BTreeMap<i32, Vec<Weak<Notify>>>> = Mutex::new(BTreeMap::new());

/// What ends a wait. Without a supervisor to watch, that is time.
#[derive(Default)]
struct Alarms {
    news: Arc<Notify>,
    watches: Vec<i32>,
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
        let is_watched = alarms.watch(&record.folder.path("."), RECORD_CHANGES)
            && log
                .is_none_or(|(log, _)| alarms.watch(&record.folder.path(log.name()), log_changes));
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
    /// Says whether it could.
    fn watch(&mut self, path: &Path, changes: WatchFlags) -> bool {
        let inotify = INOTIFY.as_ref();
        let mut waiters = waiters();
        let watch = inotify.and_then(|inotify| inotify::add_watch(inotify, path, changes).ok());
        if let Some(watch) = watch {
            (waiters.entry(watch).or_default()).push(Arc::downgrade(&self.news));
            self.watches.push(watch);
        }
        watch.is_some()
    }

    async fn ring(&self) {
        let death = async {
            match &self.supervisor {
                Some(supervisor) if supervisor.until_readable().await.is_ok() => {}
                _ => sleep(LOOK_EVERY).await,
            }
        };
        tokio::select! {
            () = self.news.notified() => {}
            () = death => {}
        }
    }
}

impl Drop for Alarms {
    fn drop(&mut self) {
        let mut waiters = waiters();
        for watch in &self.watches {
            let others = waiters.entry(*watch).or_default();
            others.retain(|other| other.as_ptr() != Arc::as_ptr(&self.news));
            if let (true, Some(inotify)) = (others.is_empty(), INOTIFY.as_ref()) {
                waiters.remove(watch);
                let _ = inotify::remove_watch(inotify, *watch);
            }
        }
    }
}

fn waiters() -> MutexGuard<'static, BTreeMap<i32, Vec<Weak<Notify>>>> {
    WAITERS.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn dispatch() {
    let Some(inotify) = INOTIFY.as_ref() else {
        return;
    };
    let mut buffer = vec![MaybeUninit::uninit(); 4096];
    let mut wake = || {
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        loop {
            let event = events.next()?;
            // A supervisor writes several notes as its run ends, and only these files change a status.
            let is_news = |name: &CStr| [c"exit", c"pid"].contains(&name);
            if event.events() == ReadFlags::CLOSE_WRITE && !event.file_name().is_some_and(is_news) {
                continue;
            }
            let watch = event.wd();
            let waiters = waiters();
            // The watch of an overflow is -1, and any event may have been lost.
            let woken = waiters.range(watch..=if watch < 0 { i32::MAX } else { watch });
            let woken = woken
                .flat_map(|(_, waiters)| waiters)
                .filter_map(Weak::upgrade);
            woken.for_each(|news| news.notify_one());
        }
    };
    let _: std::io::Result<()> = inotify.when_readable(&mut wake).await;
}
