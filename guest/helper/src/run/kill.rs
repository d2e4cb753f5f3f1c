//! Ends a run's processes, whichever client or release started it. Every call here blocks.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use guest_protocol::run::{Doubt, Ending, Killed, Log, Stamp, State, Status};
use guest_records::{Folder, Record, Stop, System};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, Stat, stat, statat};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::process::table::{self, Process, kill, tag_of};
use crate::records::disk::{Dir, Linux, is_same_file};

/// A process that waits for a dead disk outlasts even KILL.
pub const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a claim may take to get its pid.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(25);

/// A command that had ended by itself keeps its result, and what it left behind is ended.
pub fn on_request(state: &Dir, name: &str, known: &Stamp, grace_ms: u64) -> io::Result<Killed> {
    let Some(record) = Record::open(&Linux, state, name)? else {
        return Ok(Killed::Refused(Status::MISSING));
    };
    let began = Instant::now();
    let State { status, stamp, .. } = loop {
        match record.state(state, name)? {
            run if run.status != Status::Running || !run.stamp.pid.is_empty() => break run,
            _ if began.elapsed() < ADMISSION_TIMEOUT => Linux.pause(LOOK_EVERY),
            _ => return Ok(Killed::Refused(Status::Unknown(Doubt::NotAdmitted))),
        }
    };
    if status == Status::MISSING || !known.is_same_run(&stamp) || !record.is_of_this_boot(&stamp) {
        return Ok(Killed::Gone);
    }

    let mut tree = Tree::of(&record, stamp)?;
    let mut stop = Stop {
        reason: Ending::Killed,
        killer: std::process::id(),
    };
    let is_first = status == Status::Running && tree.hold()? && record.stop()?.is_none();
    // The original's record has no room set aside for this, and a full disk must not prevent a kill.
    let is_noted = is_first && record.note_stop(stop).is_ok();
    let killed = tree.end(Duration::from_millis(grace_ms));
    if is_noted {
        stop.killer = 0;
        let _ = record.note_stop(stop);
    }
    killed
}

/// Stops a command's group, and says whether the command was still running. One that has ended by itself
/// must not be recorded as killed. A group that is stopped cannot end meanwhile.
pub fn hold(command: i32, supervisor: u32) -> bool {
    let is_live = || {
        table::process(command)
            .is_some_and(|it| it.parent.unsigned_abs() == supervisor && !it.is_exiting)
    };
    if !is_live() {
        return false;
    }
    kill(-command, libc::SIGSTOP);
    is_live() || {
        kill(-command, libc::SIGCONT);
        false
    }
}

/// Signals the group of a command that is running. The record's number counts only if it is that command's.
pub fn signal_command(record: &Record<Linux>, signal: u8) -> io::Result<()> {
    let tree = Tree::of(record, record.stamp()?)?;
    let (Some(supervisor), Some(group)) = (tree.supervisor(), record.number::<i32>("group")?)
    else {
        return Ok(());
    };
    let leader = table::process(group).filter(|_| group > 1);
    if leader.is_some_and(|it| [it.parent, group].contains(&supervisor.cast_signed())) {
        kill(-group, signal);
    }
    Ok(())
}

/// With a tag it is quicker, and misses only a process that poses as another command's.
pub fn signal_descendants(supervisor: u32, tag: Option<u64>, signal: i32) {
    let all = tag.map_or_else(|| table::processes(|_| true), table::processes_near);
    let tree = table::with_descendants(&all.unwrap_or_default(), [supervisor.cast_signed()]);
    for pid in &tree[1..] {
        // With its group, since that also takes a child which it is just making.
        if signal == libc::SIGKILL {
            kill(-pid, signal);
        }
        kill(*pid, signal);
    }
}

/// A script gives a run a cgroup where it can.
fn cgroup_of(Stamp { pid, start, .. }: &Stamp) -> Option<String> {
    let start: u64 = start.parse().ok()?;
    Some(format!("/sys/fs/cgroup/msb-run-{pid}-{start}"))
}

pub fn remove_cgroup(run: &State) {
    if let Some(cgroup) = cgroup_of(&run.stamp).filter(|_| run.status != Status::Running) {
        let _ = std::fs::remove_dir(cgroup);
    }
}

/// The processes of one run.
struct Tree<'a> {
    record: &'a Record<'a, Linux>,
    stamp: Stamp,
    is_ours: bool,
    tag: Option<u64>,
    /// The pid and start of each member so far, which stays one when it loses its parent.
    known: BTreeSet<(i32, u64)>,
}

impl<'a> Tree<'a> {
    fn of(record: &'a Record<'a, Linux>, stamp: Stamp) -> io::Result<Self> {
        Ok(Self {
            is_ours: record.is_ours(&stamp)?,
            tag: record.number("tag")?,
            known: BTreeSet::new(),
            record,
            stamp,
        })
    }

    /// The command can write to its record, and must not so get another user's process killed.
    fn is_owners(&self, pid: i32) -> bool {
        let owner = self.record.folder.owner().uid;
        pid > 1 && (owner == 0 || table::real_uid(pid) == Some(owner))
    }

    fn supervisor(&self) -> Option<u32> {
        (self.record.supervisor(&self.stamp)).filter(|pid| self.is_owners(pid.cast_signed()))
    }

    /// As [`hold`]. A command that has no session of its own, or has yet to start, counts as running.
    fn hold(&self) -> io::Result<bool> {
        let (Some(supervisor), false) = (self.supervisor(), self.record.folder.has("ended")?)
        else {
            return Ok(false);
        };
        let own_group = table::process(supervisor.cast_signed()).map(|it| it.group);
        let command = self.record.number::<i32>("group")?;
        let command = command.filter(|pid| *pid > 1 && Some(*pid) != own_group);
        Ok(command.is_none_or(|command| hold(command, supervisor)))
    }

    fn end(&mut self, grace: Duration) -> io::Result<Killed> {
        let began = Instant::now();
        let mut was_warned = false;
        if let Some(supervisor) = self.supervisor().filter(|_| self.is_ours) {
            if !self.end_descendants(supervisor, grace)? {
                return Ok(Killed::Survived);
            }
            // It records a result only if nobody has killed it too.
            if self.record.folder.has("exit")? {
                return Ok(Killed::Gone);
            }
            was_warned = true;
        }
        loop {
            let members = self.members()?;
            let overdue = began.elapsed().checked_sub(grace);
            match overdue {
                _ if members.is_empty() => return Ok(Killed::Gone),
                _ if !std::mem::replace(&mut was_warned, true) => {
                    members.iter().for_each(|pid| kill(*pid, libc::SIGTERM));
                    members.iter().for_each(|pid| kill(*pid, libc::SIGCONT));
                }
                Some(time) if time > KILL_TIMEOUT => return Ok(Killed::Survived),
                Some(_) => members.iter().for_each(|pid| kill(*pid, libc::SIGKILL)),
                None => {}
            }
            Linux.pause(LOOK_EVERY);
        }
    }

    /// Our supervisor exits with its last descendant. Says whether it has.
    fn end_descendants(&self, supervisor: u32, grace: Duration) -> io::Result<bool> {
        let pid = Pid::from_raw(supervisor.cast_signed()).ok_or(io::ErrorKind::NotFound)?;
        let Ok(pidfd) = pidfd_open(pid, PidfdFlags::empty()) else {
            return Ok(true);
        };
        let exits_within = |time: Duration| {
            let mut polled = [PollFd::new(&pidfd, PollFlags::IN)];
            poll(&mut polled, time.try_into().ok().as_ref()) == Ok(1)
        };
        let all = (self.tag).map_or_else(|| table::processes(|_| true), table::processes_near)?;
        let tree = table::with_descendants(&all, [pid.as_raw_pid()]);
        tree[1..].iter().for_each(|pid| kill(*pid, libc::SIGTERM));
        // A stopped process acts on a signal only once it runs again.
        tree.iter().rev().for_each(|pid| kill(*pid, libc::SIGCONT));
        if exits_within(grace) {
            return Ok(true);
        }
        let began = Instant::now();
        while began.elapsed() < KILL_TIMEOUT {
            signal_descendants(supervisor, None, libc::SIGKILL);
            if exits_within(LOOK_EVERY) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Without a subreaper, those are the processes that have the run's tag, cgroup, session or output,
    /// and the descendants of those and of its wrapper.
    fn members(&mut self) -> io::Result<Vec<i32>> {
        let (record, all) = (self.record, table::processes(|_| true)?);
        let wrapper = self.supervisor().map(u32::cast_signed);
        let file = |name| statat(&record.folder, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let holds = |pid: i32, descriptor: u8, file: &Option<Stat>| {
            let open = file.and_then(|_| stat(format!("/proc/{pid}/fd/{descriptor}")).ok());
            open.zip(*file)
                .is_some_and(|(open, file)| is_same_file(&open, &file))
        };
        // A script's wrapper and its aides have `stop` on descriptor 9, and its relay has the pipe on 4.
        let stop = file("stop").filter(|_| !self.is_ours);
        let is_aide = |pid: i32| Some(pid) == wrapper || holds(pid, 9, &stop);
        let output = match record
            .copier()?
            .filter(|pid| holds(pid.cast_signed(), 9, &stop))
        {
            Some(relay) => stat(format!("/proc/{relay}/fd/4")).ok(),
            None => file(Log::Out.name()),
        };
        let listed = cgroup_of(&self.stamp).map(|it| std::fs::read_to_string(it + "/cgroup.procs"));
        let listed = listed.and_then(Result::ok).unwrap_or_default();
        let in_cgroup = BTreeSet::<i32>::from_iter(listed.lines().flat_map(str::parse));

        let is_marked = |pid: i32, process: &Process| {
            self.known.contains(&(pid, process.start))
                || Some(process.parent) == wrapper
                || ((in_cgroup.contains(&pid)
                    || (self.tag.is_some() && tag_of(pid) == self.tag)
                    || holds(pid, 1, &output)
                    || holds(pid, 2, &output))
                    && self.is_owners(pid))
        };
        let mut marked =
            BTreeSet::from_iter(all.keys().copied().filter(|pid| is_marked(*pid, &all[pid])));
        // A session's number is the run's only while a process of the run keeps it from being reused.
        let (leader, ended) = (
            record.number("group")?,
            record.number("ended")?.unwrap_or(0),
        );
        let in_session =
            (all.iter()).filter(|(_, it)| [Some(it.group), Some(it.session)].contains(&leader));
        // Once the command has ended, a process that has its pid is a later one.
        let has_heir = leader.is_some_and(|pid| all.contains_key(&pid));
        let is_pinned = wrapper.is_some()
            || (in_session.clone())
                .any(|(pid, it)| marked.contains(pid) || (it.start <= ended && !has_heir));
        marked.extend(
            in_session
                .map(|(pid, _)| *pid)
                .filter(|pid| is_pinned && self.is_owners(*pid)),
        );

        let mut members =
            table::with_descendants(&all, marked.into_iter().filter(|pid| !is_aide(*pid)));
        members.retain(|pid| !is_aide(*pid));
        self.known
            .extend(members.iter().map(|pid| (*pid, all[pid].start)));
        Ok(members)
    }
}
