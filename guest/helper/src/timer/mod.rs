//! The times at which a sandbox stops itself. A process of its own keeps them, since it must outlive
//! every connection. `docs/run-directory.md` has the format.

mod process;

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::time::Duration;

use guest_protocol::Reply;
use guest_protocol::record::Lifetime;
use guest_records::{Folder, System, found};
use rustix::fs::OFlags;
use tokio::sync::SetOnce;

pub use self::process::main;
use crate::descriptor::Descriptor;
use crate::process::launch::{self, Environment, Program};
use crate::records::blocking;
use crate::records::disk::{Dir, Linux, try_lock};
use crate::startup::time_up_signals;

/// With this and the sandbox's fingerprint, the program is the timer. Its stdin holds the lock on [`RUNNING`].
pub const KEEP_TIME: &str = "-t";
/// The timer sends this to each helper before it stops the sandbox.
pub const TIME_UP: i32 = libc::SIGALRM;

/// It is in memory, so it is in no snapshot, needs no room on the disk, and ends with the boot.
const FOLDER: &str = "/dev/.msb-timer";
/// These two hold an uptime: the end of the lifetime, and of a pool's sandbox that nobody looks after.
const ENDS: &str = "ends";
const UNATTENDED: &str = "unattended";
const RUNNING: &str = "running";
/// It is there once the sandbox is stopping.
const OVER: &str = "over";
const LONGEST_UNATTENDED: Duration = Duration::from_secs(3600);

static IS_UP: SetOnce<()> = SetOnce::const_new();

pub fn is_up() -> bool {
    IS_UP.initialized()
}

pub async fn until_up() {
    IS_UP.wait().await;
}

/// Runs in each helper, until the timer says that the time is up.
pub async fn listen(fingerprint: &'static str) -> Reply<()> {
    let signals = time_up_signals();
    // SAFETY: the set is initialised.
    let signals = unsafe { libc::signalfd(-1, &raw const signals, libc::SFD_CLOEXEC) };
    if signals < 0 {
        return Err(io::Error::last_os_error().into());
    }
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    let signals = Descriptor::new(unsafe { OwnedFd::from_raw_fd(signals) })?;
    // A command that kills every process takes the timer with it.
    if let Ok(folder) = Linux.open(FOLDER) {
        let _ = blocking(move || start(&folder, fingerprint)).await;
    }
    while !Linux
        .open(FOLDER)
        .is_ok_and(|folder| folder.has(OVER).unwrap_or(false))
    {
        signals.read(size_of::<libc::signalfd_siginfo>()).await?;
    }
    let _ = IS_UP.set(());
    Ok(())
}

/// Gives the milliseconds that are then left.
pub fn change(fingerprint: &str, change: Lifetime) -> Reply<Option<u64>> {
    let folder = match change {
        Lifetime::Unchanged | Lifetime::AtLeast(_) => found(Linux.open(FOLDER))?,
        _ => Some(Linux.make(FOLDER)?),
    };
    let Some(folder) = folder else {
        return Ok(None);
    };
    let _lock = folder.lock()?;
    let (now, before) = (Linux.uptime(), read(&folder, ENDS)?);
    let after = |ms: u64| Some(now + ms.div_ceil(10));
    let ends = match change {
        Lifetime::Unchanged => before,
        Lifetime::Unlimited => None,
        Lifetime::UnlessSet(_) if folder.has(ENDS)? => before,
        Lifetime::Exactly(ms) | Lifetime::UnlessSet(ms) => after(ms),
        Lifetime::AtLeast(ms) => before.and(after(ms).max(before)),
    };
    if ends.is_some() {
        start(&folder, fingerprint)?;
    }
    if ends != before || matches!(change, Lifetime::Unlimited) {
        write(&folder, ENDS, ends)?;
    }
    Ok(ends.map(|ends| ends.saturating_sub(now) * 10))
}

/// Notes that a process is looking after this sandbox of a pool.
pub fn note_care(fingerprint: &str) -> Reply<()> {
    let folder = Linux.make(FOLDER)?;
    let _lock = folder.lock()?;
    let limit = Linux.uptime() + LONGEST_UNATTENDED.as_secs() * 100;
    write(&folder, UNATTENDED, Some(limit))?;
    start(&folder, fingerprint)
}

fn read(folder: &Dir, name: &str) -> io::Result<Option<u64>> {
    Ok(folder.line(name)?.parse().ok())
}

fn write(folder: &Dir, name: &str, uptime: Option<u64>) -> io::Result<()> {
    let line = uptime.map_or_else(|| "-\n".to_owned(), |uptime| format!("{uptime}\n"));
    folder.overwrite(name, line.as_bytes())
}

/// Starts the timer, unless it is running.
fn start(folder: &Dir, fingerprint: &str) -> Reply<()> {
    let Some(lock) = try_lock(folder.file(RUNNING, OFlags::RDONLY | OFlags::CREATE)?)? else {
        return Ok(());
    };
    let started = launch::start(&Program {
        file: "/proc/self/exe",
        args: &["msb-helper", KEEP_TIME, fingerprint],
        env: &Environment::new(),
        cwd: "/",
        user: None,
        tag: u64::MAX,
        stdio: [lock.as_fd(); 3],
        has_terminal: false,
    });
    started.map(drop)
}
