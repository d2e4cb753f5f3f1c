//! Ends a run that its clients have abandoned, and removes its record.
//!
//! It is a process of its own, since a supervisor must end with its run's tree and a record outlasts that.

use std::io;
use std::time::{Duration, Instant};

use guest_records::{Folder, Record};
use rustix::process::{
    Pid, Resource, Rlimit, Uid, WaitOptions, chdir, getpid, set_child_subreaper, setrlimit, setsid,
    waitpid,
};
use rustix::thread::set_thread_res_uid;

use super::kill;
use super::supervisor::{GRACE, leave_stdio};
use crate::records::disk::{Dir, Linux};

/// It ends this soon after someone else has removed the record.
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// For a supervisor that has no child yet. The janitor is not its descendant, and so no part of the run.
pub fn start(state: &Dir, name: &str, record: &Record<Linux>, limit: Duration) -> io::Result<()> {
    set_child_subreaper(None)?;
    // SAFETY: a supervisor has one thread.
    let outcome = match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: so has its child.
        0 => match unsafe { libc::fork() } {
            0 => std::process::exit(watch(state, name, record, limit).is_err().into()),
            _ => std::process::exit(0),
        },
        child => {
            (waitpid(Pid::from_raw(child), WaitOptions::empty()).map(drop)).map_err(Into::into)
        }
    };
    set_child_subreaper(Some(getpid()))?;
    outcome
}

fn watch(state: &Dir, name: &str, record: &Record<Linux>, limit: Duration) -> io::Result<()> {
    leave_stdio()?;
    rustix::thread::set_name(c"msb-janitor")?;
    setsid()?;
    chdir("/")?;
    // It sheds the run's tag and the run's user, so that neither can be used to kill it.
    let untagged = Rlimit {
        current: None,
        maximum: None,
    };
    setrlimit(Resource::Rttime, untagged)?;
    set_thread_res_uid(Uid::ROOT, None, None)?;

    let (stamp, began) = (record.stamp()?, Instant::now());
    while state.holds(name, &record.folder) {
        let unattended = record.unattended_for().ok().flatten();
        let left = limit.saturating_sub(unattended.unwrap_or(began.elapsed()));
        if left.is_zero() {
            let grace_ms = GRACE.as_secs() * 1000;
            let _ = kill::on_request(state, name, &stamp, grace_ms);
            if state.holds(name, &record.folder) {
                let _ = guest_records::remove(&Linux, state, name);
            }
        }
        // A failure is tried again.
        std::thread::sleep(if left.is_zero() {
            GRACE
        } else {
            left.min(LOOK_EVERY)
        });
    }
    Ok(())
}
