//! Makes a pool's sandbox ready for its next tenant. Every call here blocks.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use guest_protocol::record::Lifetime;
use guest_protocol::{Reply, SERVE};
use guest_records::names::pool_home;
use guest_records::{Folder, Kind, System, found};
use rustix::io::Errno;

use super::disk::Linux;
use super::state_dir::{Site, records_in};
use super::{servers, stores};
use crate::failure;
use crate::process::table::{self, Process, kill};
use crate::timer::{self, KEEP_TIME};

/// It holds the uptime at which the set-up ended.
const MARK: &str = "set-up";
/// It has a line for each of the servers that the set-up left.
const SERVERS: &str = "servers";
const MAX_SERVERS_BYTES: u64 = 1 << 20;
const MAX_ROUNDS: u32 = 200;
const PAUSE: Duration = Duration::from_millis(10);

pub fn end_set_up(site: &Site) -> Reply<()> {
    let home = Linux.open(&pool_home(site.fingerprint))?;
    home.replace(
        SERVERS,
        Vec::from_iter(servers::now()?).join("\n").as_bytes(),
    )?;
    stores::keep(site.fingerprint)?;
    let now = Linux.uptime();
    home.replace(MARK, format!("{now}\n").as_bytes())?;
    // No later process may start in the same tick.
    while Linux.uptime() <= now {
        Linux.pause(PAUSE / 2);
    }
    Ok(())
}

/// Kills every process that started after the set-up, but for the descendants of those from before its
/// end. Later runs lose their records, since the next tenant may use the same session ids.
pub fn clean(site: &Site) -> Reply<()> {
    let home = Linux.open(&pool_home(site.fingerprint))?;
    let mark: u64 = home
        .line(MARK)?
        .parse()
        .map_err(|_| failure(Errno::NOENT))?;
    let mut rounds = 0;
    while !sweep(mark)? {
        rounds += 1;
        if rounds > MAX_ROUNDS {
            return Err(failure(Errno::BUSY));
        }
        Linux.pause(PAUSE * rounds.min(5));
    }
    let expected = found(home.read(SERVERS, 0, MAX_SERVERS_BYTES))?.unwrap_or_default();
    if !expected.is_empty() {
        let (expected, left) = (String::from_utf8_lossy(&expected), servers::now()?);
        if !expected.lines().all(|server| left.contains(server)) {
            return Err(failure(Errno::SRCH));
        }
    }
    stores::put_back(site.fingerprint)?;
    timer::change(site.fingerprint, Lifetime::Unlimited)?;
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
        let is_nobodys = |pid: &i32| *pid == 1 || table::is_helper(*pid, &[SERVE, KEEP_TIME]);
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
