//! What `/proc` says of the guest's processes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use guest_protocol::process::TAGS;

/// The kernel's flag for a process that has begun to exit.
const EXITING: u32 = 4;

pub struct Process {
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// In hundredths of a second since the boot.
    pub start: u64,
    pub is_exiting: bool,
    pub is_stopped: bool,
}

/// `None` if the process has ended.
pub fn process(pid: i32) -> Option<Process> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The name before this may hold any character.
    let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
    let (state, is_alone) = (fields.first()?, matches!(*fields.get(17)?, "0" | "1"));
    // A process whose first thread has ended shows as a zombie while its others run.
    if matches!(*state, "Z" | "X") && is_alone {
        return None;
    }
    Some(Process {
        parent: fields.get(1)?.parse().ok()?,
        group: fields.get(2)?.parse().ok()?,
        session: fields.get(3)?.parse().ok()?,
        start: fields.get(19)?.parse().ok()?,
        is_exiting: is_alone && fields.get(6)?.parse::<u32>().ok()? & EXITING != 0,
        is_stopped: *state == "T",
    })
}

pub fn processes(is_wanted: impl Fn(i32) -> bool) -> io::Result<BTreeMap<i32, Process>> {
    let mut all = BTreeMap::new();
    for entry in std::fs::read_dir("/proc")? {
        let pid = (entry?.file_name().to_str()).and_then(|name| name.parse().ok());
        let pid = pid.filter(|pid| is_wanted(*pid));
        all.extend(pid.and_then(|pid| Some((pid, process(pid)?))));
    }
    Ok(all)
}

/// In a busy guest most processes have another command's tag, and are not worth reading.
pub fn processes_near(tag: u64) -> io::Result<BTreeMap<i32, Process>> {
    processes(|pid| tag_of(pid).is_none_or(|its_tag| its_tag == tag))
}

/// Each comes once, and after its parent unless it is among the first.
pub fn with_descendants(
    all: &BTreeMap<i32, Process>,
    first: impl IntoIterator<Item = i32>,
) -> Vec<i32> {
    let mut tree = Vec::from_iter(first);
    let (mut children, first) = (BTreeMap::<i32, Vec<i32>>::new(), BTreeSet::from_iter(&tree));
    for (pid, process) in all.iter().filter(|(pid, _)| !first.contains(pid)) {
        children.entry(process.parent).or_default().push(*pid);
    }
    let mut next = 0;
    while let Some(parent) = tree.get(next) {
        tree.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    tree
}

pub fn tag_of(pid: i32) -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: no new limit is given, and the old one has a place.
    unsafe { libc::prlimit(pid, libc::RLIMIT_RTTIME, std::ptr::null(), &raw mut limit) };
    Some(limit.rlim_cur).filter(|soft| TAGS.contains(soft))
}

/// Whether it is this program, of any release, started with one of these arguments.
pub fn is_helper(pid: i32, roles: &[&str]) -> bool {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let has_role = |line: Vec<u8>| {
        let role = line.split(|byte| *byte == 0).nth(1);
        roles.iter().any(|wanted| role == Some(wanted.as_bytes()))
    };
    program.to_string_lossy().starts_with("/dev/.msb-helper-")
        && real_uid(pid) == Some(0)
        && std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(has_role)
}

/// What `/proc` calls each file that it has open.
pub fn open_files(pid: i32) -> impl Iterator<Item = PathBuf> {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd"));
    let descriptors = descriptors.into_iter().flatten().flatten();
    descriptors.filter_map(|entry| std::fs::read_link(entry.path()).ok())
}

pub fn real_uid(pid: i32) -> Option<u32> {
    status_field(pid, "Uid:")
}

/// `/proc` has a folder for each thread too, though it lists none.
pub fn is_main_thread(id: i32) -> bool {
    status_field(id, "Tgid:") == Some(id.unsigned_abs())
}

fn status_field(pid: i32, name: &str) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let values = status.lines().find_map(|line| line.strip_prefix(name))?;
    values.split_whitespace().next()?.parse().ok()
}

/// The latest that the kernel has given out.
pub fn last_pid() -> io::Result<i32> {
    let load = std::fs::read_to_string("/proc/loadavg")?;
    (load.split_whitespace().last().unwrap_or_default().parse()).map_err(io::Error::other)
}

pub fn kill(pid: i32, signal: impl Into<i32>) {
    // SAFETY: it takes no pointer. A process that has ended meanwhile is no failure.
    unsafe { libc::kill(pid, signal.into()) };
}
