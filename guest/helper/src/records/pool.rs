//! Makes a pool's sandbox ready for its next tenant. Every call here blocks.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use guest_protocol::{Reply, SERVE};
use guest_records::names::pool_home;
use guest_records::{Folder, Kind, System, found};
use rustix::io::Errno;

use super::disk::Linux;
use super::state_dir::{Site, records_in};
use crate::failure;
use crate::process::table::{self, Process, kill};

/// It holds the uptime at which the set-up ended.
const MARK: &str = "set-up";
const MAX_ROUNDS: u32 = 200;
const PAUSE: Duration = Duration::from_millis(10);

pub fn end_set_up(site: &Site) -> Reply<()> {
    let now = Linux.uptime();
    (Linux.open(&pool_home(site.fingerprint))?).replace(MARK, format!("{now}\n").as_bytes())?;
    // No later process may start in the same tick.
    while Linux.uptime() <= now {
        Linux.pause(PAUSE / 2);
    }
    Ok(())
}

/// Kills every process that started after the set-up, but for the descendants of those from before its
/// end. Later runs lose their records, since the next tenant may use the same session ids.
pub fn clean(site: &Site) -> Reply<()> {
    let mark = Linux.open(&pool_home(site.fingerprint))?.line(MARK)?;
    let mark: u64 = mark.parse().map_err(|_| failure(Errno::NOENT))?;
    let mut rounds = 0;
    while !sweep(mark)? {
        rounds += 1;
        if rounds > MAX_ROUNDS {
            return Err(failure(Errno::BUSY));
        }
        Linux.pause(PAUSE * rounds.min(5));
    }
    let Some(state) = site.state_dir()? else {
        return Ok(());
    };
    for name in records_in(&state.folder)? {
        let start = state.folder.open(&name)?.line("start")?.parse::<u64>();
        let is_linked = state.folder.about(&name)?.kind != Kind::Folder;
        if !is_linked && !start.is_ok_and(|start| start <= mark) {
            found(state.folder.remove(&name))?;
        }
    }
    Ok(())
}

/// Says whether there was nothing to kill.
fn sweep(mark: u64) -> io::Result<bool> {
    let mut last = table::last_pid()?;
    let mut all = table::processes(|_| true)?;
    // A process can hand over to a child between two looks, so the pids given out meanwhile are tried too.
    for _ in 0..MAX_ROUNDS {
        let latest = table::last_pid()?;
        if latest <= last {
            return Ok(!kill_tenants(&all, mark) && latest == last);
        }
        let newcomers = (last + 1..=latest).filter(|pid| table::is_main_thread(*pid));
        all.extend(newcomers.filter_map(|pid| Some((pid, table::process(pid)?))));
        last = latest;
    }
    kill_tenants(&all, mark);
    Ok(false)
}

/// Says whether it found any.
fn kill_tenants(all: &BTreeMap<i32, Process>, mark: u64) -> bool {
    let is_tenants = |pid: i32| {
        // What the agent or a helper has started is judged by its own age.
        let is_nobodys = |pid: &i32| *pid == 1 || is_helper(*pid);
        let parent_of = |pid: &i32| all.get(pid).map(|process| process.parent);
        let line = std::iter::successors(Some(pid), parent_of).take(all.len());
        let mut line = line
            .take_while(|pid| !is_nobodys(pid))
            .filter_map(|pid| all.get(&pid));
        all.contains_key(&pid) && !is_nobodys(&pid) && !line.any(|process| process.start <= mark)
    };
    let tenants = Vec::from_iter(all.iter().filter(|(pid, _)| is_tenants(**pid)));
    for (pid, Process { group, .. }) in &tenants {
        // With its group, since that also takes a child which it is just making.
        if *group > 1 && (is_tenants(*group) || table::process(*group).is_none()) {
            kill(-group, libc::SIGKILL);
        }
        kill(**pid, libc::SIGKILL);
    }
    !tenants.is_empty()
}

/// Of any release. A run's supervisor is the same program, with another argument.
fn is_helper(pid: i32) -> bool {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    program.to_string_lossy().starts_with("/dev/.msb-helper-")
        && table::real_uid(pid) == Some(0)
        && std::fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.split(|byte| *byte == 0).nth(1) == Some(SERVE.as_bytes()))
}
