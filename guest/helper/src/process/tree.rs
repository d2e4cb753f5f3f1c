//! Finds and signals the processes of one command: those with its tag, those in its session, those
//! that hold its output, and their descendants. `su` and its like reset the tag.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use guest_protocol::Reply;
use guest_protocol::process::{Signal, signal};
use rustix::io::Errno;
use rustix::process::{Pid, getpid};
use tokio::sync::RwLock;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::table::{self, Process, kill, tag_of};
use crate::failure;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A process that waits for a dead disk outlasts even KILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a new command waits for others to be killed.
const KILL_WAIT: Duration = Duration::from_secs(3);

/// By tag, the commands that are being served.
static COMMANDS: Mutex<BTreeMap<u64, Marks>> = Mutex::new(BTreeMap::new());
/// Each kill of a tree holds it for reading.
static KILLS: RwLock<()> = RwLock::const_new(());

#[derive(Clone, Default)]
struct Marks {
    /// The pid of its first process.
    session: Option<i32>,
    /// Whether that pid is still that process's.
    has_leader: bool,
    /// What `/proc` calls its output pipes.
    outputs: Vec<PathBuf>,
}

/// While it exists, more than its tag is known of a command.
pub struct Known(u64);

impl Known {
    pub fn new(tag: u64, leader: Pid, output_inodes: impl Iterator<Item = u64>) -> Self {
        let marks = Marks {
            session: Some(leader.as_raw_pid()),
            has_leader: true,
            outputs: Vec::from_iter(output_inodes.map(|inode| format!("pipe:[{inode}]").into())),
        };
        commands().insert(tag, marks);
        Self(tag)
    }

    /// To be called before the first process is reaped, after which its pid may be another's.
    pub fn forget_leader(&self) {
        (commands().entry(self.0)).and_modify(|marks| marks.has_leader = false);
    }
}

impl Drop for Known {
    fn drop(&mut self) {
        commands().remove(&self.0);
    }
}

fn commands() -> MutexGuard<'static, BTreeMap<u64, Marks>> {
    COMMANDS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn marks_of(tag: u64) -> Marks {
    commands().get(&tag).cloned().unwrap_or_default()
}

pub fn signal(request: &Signal) -> Reply<()> {
    let marks = marks_of(request.tag);
    let leader = marks.session.filter(|_| marks.has_leader);
    let mut tree = match request.to_tree {
        true => members(request.tag)?,
        false => Vec::from_iter(leader),
    };
    // The leader is stopped first and continued last, so that a shell does not see its jobs stop.
    tree.sort_by_key(|pid| Some(*pid) != leader);
    if request.number != signal::CONT {
        tree.iter().for_each(|pid| kill(*pid, request.number));
    }
    // A stopped process acts on a signal only once it runs again.
    if [signal::CONT, signal::INT, signal::QUIT, signal::TERM].contains(&request.number) {
        tree.iter().rev().for_each(|pid| kill(*pid, signal::CONT));
    }
    Ok(())
}

/// Kills what is left of a tree after the grace, and ends once it has gone.
pub async fn sweep(tag: u64, grace_ms: u32) -> Reply<()> {
    let grace = Duration::from_millis(grace_ms.into());
    if !grace.is_zero() && until_gone(tag, grace, |_| {}).await? {
        return Ok(());
    }
    let _under_way = KILLS.try_read();
    let is_gone = until_gone(tag, KILL_TIMEOUT, |pid| {
        // With its group, since that also takes a child which it is just making.
        kill(-pid, signal::KILL);
        kill(pid, signal::KILL);
    });
    is_gone.await?.then_some(()).ok_or(failure(Errno::BUSY))
}

/// An abort rejects at once on the host. What its caller does next must not meet the aborted command.
pub async fn killed() {
    let none_left = async {
        while KILLS.try_write().is_err() {
            sleep(FIRST_PAUSE).await;
        }
    };
    let _ = timeout(KILL_WAIT, none_left).await;
}

async fn until_gone(tag: u64, limit: Duration, act: fn(i32)) -> io::Result<bool> {
    let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        let tree = spawn_blocking(move || members(tag)).await??;
        if tree.is_empty() || began.elapsed() >= limit {
            return Ok(tree.is_empty());
        }
        tree.into_iter().for_each(act);
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

fn members(tag: u64) -> io::Result<Vec<i32>> {
    let (marks, helper) = (marks_of(tag), getpid().as_raw_pid());
    // A session's number is given out again only once the session is empty.
    let is_reused = |pid: &i32| !marks.has_leader && table::process(*pid).is_some();
    let session = marks.session.filter(|pid| !is_reused(pid));
    // The helper has the other end of each pipe, and so has a child that it is just starting.
    let holds_output = |pid, process: &Process| {
        ![pid, process.parent].contains(&helper) && has_open(pid, &marks.outputs)
    };
    let all = table::processes_near(tag)?;
    // A command that was just starting may have taken a tag of its own since then.
    let marked = all.iter().filter(|(pid, process)| {
        tag_of(**pid) == Some(tag)
            || Some(process.session) == session
            || holds_output(**pid, process)
    });
    Ok(table::with_descendants(&all, marked.map(|(pid, _)| *pid)))
}

fn has_open(pid: i32, files: &[PathBuf]) -> bool {
    !files.is_empty() && table::open_files(pid).any(|file| files.contains(&file))
}
