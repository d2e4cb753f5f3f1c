//! What the helper does before it has threads.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, set_parent_process_death_signal,
    setrlimit, setsid, waitpid,
};

use crate::descriptor::Descriptor;
use crate::timer::TIME_UP;

/// Enough for 10,000 processes or sockets.
const WANTED_DESCRIPTORS: u64 = 65_536;

/// The limit on descriptors that the agent gives a command, which the helper's children get too.
pub static USUAL_DESCRIPTOR_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// The process that the agent started. When a connection closes, the agent kills it without warning.
/// So it only waits, and its child serves the host and then tidies up.
pub struct Anchor(OwnedFd);

impl Anchor {
    pub async fn ended(self) -> io::Result<()> {
        Descriptor::new(self.0)?.read(1).await.map(drop)
    }
}

/// Only the child returns.
pub fn prepare() -> io::Result<Anchor> {
    rustix::thread::set_name(c"msb-helper")?;
    forget_inheritance();
    raise_descriptor_limit();
    // Distributions set this at boot, and a microVM has no such step. Without it, any user could make
    // a hard link to a file of root's, and have a transfer read or write it.
    let _ = std::fs::write("/proc/sys/fs/protected_hardlinks", "1");

    let (ended, held) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    // SAFETY: the process has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            drop(held);
            setsid()?;
            // A helper that someone has stopped must still tidy up.
            set_parent_process_death_signal(Some(Signal::CONT))?;
            Ok(Anchor(ended))
        }
        child => {
            let status = waitpid(Pid::from_raw(child), WaitOptions::empty())?;
            let code = status.and_then(|(_, status)| status.exit_status());
            std::process::exit(code.unwrap_or(1))
        }
    }
}

/// What the helper inherited by accident, its children would inherit too.
fn forget_inheritance() {
    // SAFETY: nothing owns a descriptor above 2 yet, and no handler is installed.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        for signal in (1..32).filter(|signal| *signal != libc::SIGPIPE) {
            libc::signal(signal, libc::SIG_DFL);
        }
    }
    set_signal_mask(false);
    // SAFETY: the set is initialised.
    unsafe { libc::sigprocmask(libc::SIG_BLOCK, &time_up_signals(), std::ptr::null_mut()) };
}

/// What the helper reads from a descriptor, since it may have no handler.
pub fn time_up_signals() -> libc::sigset_t {
    // SAFETY: the set is initialised before it is used.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&raw mut set);
        libc::sigaddset(&raw mut set, TIME_UP);
        set
    }
}

/// Blocks every signal, or none, and gives that set.
pub fn set_signal_mask(blocks_all: bool) -> libc::sigset_t {
    // SAFETY: the set is initialised before it is used.
    unsafe {
        let mut set = std::mem::zeroed();
        match blocks_all {
            true => libc::sigfillset(&raw mut set),
            false => libc::sigemptyset(&raw mut set),
        };
        libc::sigprocmask(libc::SIG_SETMASK, &raw const set, std::ptr::null_mut());
        set
    }
}

fn raise_descriptor_limit() {
    let usual = *USUAL_DESCRIPTOR_LIMIT.get_or_init(|| getrlimit(Resource::Nofile));
    let raise_to = |limit| {
        let limits = Rlimit {
            current: limit,
            maximum: limit,
        };
        setrlimit(Resource::Nofile, limits)
    };
    // Root in a user namespace cannot pass the hard limit.
    let wanted = usual.maximum.map(|hard| hard.max(WANTED_DESCRIPTORS));
    let _ = raise_to(wanted).or_else(|_| raise_to(usual.maximum));
}
