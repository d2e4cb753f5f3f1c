//! Lets a lease's calls in, and says when that lease has passed on.
//!
//! While any such call may be under way, this helper holds a shared lock on the lease's record. Whoever
//! changes the holder then waits for that lock, so no call of the last tenant meets the next.

use std::fs::File;
use std::future::pending;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Weak};

use guest_protocol::{Failure, Pass, Reply};
use guest_records::lease::{self, RECORD};
use rustix::fs::OFlags;
use rustix::fs::inotify::WatchFlags;
use tokio::sync::{Mutex, SetOnce};
use tokio::time::sleep;

use crate::records::blocking;
use crate::records::disk::{Dir, Linux};
use crate::watches::{LOOK_EVERY, Watches};

/// More than the token and the holder take.
const HOLDER_BYTES: usize = 512;

/// Calls wait here in order while the first of a lease is let in.
static CURRENT: Mutex<Weak<Held>> = Mutex::const_new(Weak::new());

/// A call keeps this until it has ended.
pub struct Tenancy(Option<Arc<Held>>);

struct Held {
    holder: String,
    record: File,
    /// `None` if the record cannot be watched.
    watches: Option<Watches>,
    ended: SetOnce<()>,
}

/// `None` if the pass is no longer good.
pub async fn enter(fingerprint: &'static str, pass: Option<Pass>) -> Reply<Option<Tenancy>> {
    let Some(holder) = pass.filter(|pass| pass != fingerprint) else {
        return Ok(Some(Tenancy(None)));
    };
    let mut current = CURRENT.lock().await;
    let is_good = |held: &Arc<Held>| held.holder == holder && !held.ended.initialized();
    if let Some(held) = current.upgrade().filter(is_good) {
        return Ok(Some(Tenancy(Some(held))));
    }
    let admit = move || {
        let hold = |folder: &Dir| Held::new(folder, &holder);
        lease::admit(&Linux, &site_of(fingerprint), &holder, hold)
    };
    let held = match blocking(admit).await {
        Ok(None) | Err(Failure::DamagedLease) => return Ok(None),
        Ok(Some(held)) => Arc::new(held),
        Err(failure) => return Err(failure),
    };
    *current = Arc::downgrade(&held);
    tokio::spawn(held.clone().watch());
    Ok(Some(Tenancy(Some(held))))
}

/// For a look at a lease that this release has written, which needs nothing from the host.
pub fn site_of(fingerprint: &str) -> lease::Site<'_> {
    lease::Site {
        fingerprint,
        is_trusted: &|uid| uid == 0,
        state_dir: "",
    }
}

impl Tenancy {
    pub async fn ended(&self) {
        match &self.0 {
            Some(held) => *held.ended.wait().await,
            None => pending().await,
        }
    }
}

impl Held {
    fn new(folder: &Dir, holder: &str) -> io::Result<Self> {
        let record = folder.file(RECORD, OFlags::RDONLY)?;
        record.lock_shared()?;
        let mut watches = Watches::default();
        // A removal changes the number of links.
        let changes = WatchFlags::MODIFY | WatchFlags::ATTRIB;
        let is_watched = watches.add(&folder.path(RECORD), changes);
        Ok(Self {
            holder: holder.to_owned(),
            record,
            watches: is_watched.then_some(watches),
            ended: SetOnce::new(),
        })
    }

    async fn watch(self: Arc<Self>) {
        loop {
            match &self.watches {
                Some(watches) => watches.changed().await,
                None => sleep(LOOK_EVERY).await,
            }
            if !self.is_holder().unwrap_or(false) {
                let _ = self.ended.set(());
                return;
            }
        }
    }

    fn is_holder(&self) -> io::Result<bool> {
        let mut start = [0; HOLDER_BYTES];
        let bytes = self.record.read_at(&mut start, 0)?;
        let text = String::from_utf8_lossy(&start[..bytes]);
        Ok(self.record.metadata()?.nlink() > 0 && lease::names_holder(&text, &self.holder))
    }
}
