//! Waits for files to change.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::sync::Notify;

use crate::descriptor::Descriptor;

/// For what cannot be watched.
pub const LOOK_EVERY: Duration = Duration::from_millis(100);

/// One for the whole helper, since a user may have only about a hundred.
static INOTIFY: LazyLock<Option<Descriptor>> = LazyLock::new(|| {
    let inotify = Descriptor::new(inotify::init(CreateFlags::CLOEXEC).ok()?).ok()?;
    tokio::spawn(dispatch());
    Some(inotify)
});
/// By watch, who waits on it.
static WAITERS: Mutex<BTreeMap<i32, Vec<Weak<Notify>>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub struct Watches {
    news: Arc<Notify>,
    watches: Vec<i32>,
}

impl Watches {
    /// Says whether it could.
    pub fn add(&mut self, path: &Path, changes: WatchFlags) -> bool {
        let inotify = INOTIFY.as_ref();
        let mut waiters = waiters();
        let watch = inotify.and_then(|inotify| inotify::add_watch(inotify, path, changes).ok());
        if let Some(watch) = watch {
            (waiters.entry(watch).or_default()).push(Arc::downgrade(&self.news));
            self.watches.push(watch);
        }
        watch.is_some()
    }

    /// It ends at once if there has been a change since the last call.
    pub async fn changed(&self) {
        self.news.notified().await;
    }
}

impl Drop for Watches {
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
