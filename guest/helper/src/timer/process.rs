//! The process that waits for a sandbox's time to be up, and then stops it.

use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use guest_protocol::SERVE;
use guest_protocol::lease::{Action, Answer, Request};
use guest_records::{Folder, System, lease};
use rustix::io::Errno;
use rustix::system::{RebootCommand, reboot};

use super::{ENDS, FOLDER, KEEP_TIME, OVER, TIME_UP, UNATTENDED, read};
use crate::failure;
use crate::process::launch::is_shortage;
use crate::process::table::{self, kill};
use crate::records::disk::{Dir, Linux};
use crate::startup::set_signal_mask;
use crate::tenancy::site_of;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// For the helpers to tell their hosts why the calls end.
const NOTICE: Duration = Duration::from_millis(250);
/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(5);

pub fn main(fingerprint: &str) -> io::Result<()> {
    // A command may signal every process that it can.
    set_signal_mask(true);
    rustix::thread::set_name(c"msb-timer")?;
    let _ = std::fs::write("/proc/self/oom_score_adj", "-1000");
    let folder = Linux.open(FOLDER)?;
    loop {
        // With the lock, no caller can be granted more time once the answer is yes.
        if is_time_up(&folder, fingerprint)
            && let Ok(_lock) = folder.lock()
            && is_time_up(&folder, fingerprint)
        {
            let _ = folder.replace(OVER, b"");
            return shut_down();
        }
        sleep(LOOK_EVERY);
    }
}

fn is_time_up(folder: &Dir, fingerprint: &str) -> bool {
    let has_passed = |name| matches!(read(folder, name), Ok(Some(end)) if end <= Linux.uptime());
    has_passed(ENDS) || (has_passed(UNATTENDED) && !is_leased(fingerprint))
}

fn is_leased(fingerprint: &str) -> bool {
    let request = Request {
        holder: String::new(),
        ttl_ms: 0,
        action: Action::Show,
    };
    match lease::answer(&Linux, &site_of(fingerprint), &request) {
        Ok(answer) => !matches!(answer, Answer::Seen(_, None)),
        // These may pass, and say nothing of the lease. After any other, nobody can hold it.
        Err(cause) => {
            is_shortage(&cause) || [Errno::BUSY, Errno::NOMEM].map(failure).contains(&cause)
        }
    }
}

fn shut_down() -> io::Result<()> {
    let helpers = table::processes(|pid| table::is_helper(pid, &[SERVE]));
    for pid in helpers.unwrap_or_default().keys() {
        kill(*pid, TIME_UP);
    }
    sleep(NOTICE);
    for pid in programs() {
        kill(pid, libc::SIGTERM);
    }
    let began = Instant::now();
    while !programs().is_empty() && began.elapsed() < GRACE {
        sleep(NOTICE / 5);
    }
    kill(-1, libc::SIGKILL);
    rustix::fs::sync();
    // A microVM ends when its kernel restarts. Told to power off, an x86 kernel only halts.
    Ok(reboot(RebootCommand::Restart)?)
}

/// Every process but the agent, the helpers, this one and the kernel's own.
fn programs() -> Vec<i32> {
    let is_program = |pid: i32| {
        pid != 1
            && std::fs::read_link(format!("/proc/{pid}/exe")).is_ok()
            && !table::is_helper(pid, &[SERVE, KEEP_TIME])
    };
    Vec::from_iter(table::processes(is_program).unwrap_or_default().into_keys())
}
