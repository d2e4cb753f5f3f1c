//! Who gets a session id. Only the maker of a claim ever starts its command.

use std::io;
use std::time::Duration;

use guest_protocol::Owner;
use guest_protocol::run::{Admission, Job, Log};

use crate::record::Record;
use crate::system::{Folder, System, found};

/// A claim with no pid is being filled in. After this many pauses its maker is taken for dead.
const PAUSES: u32 = 60;
const PAUSE: Duration = Duration::from_millis(50);
/// Linux gives no process this pid, so a record that has it is lost.
pub const NO_PROCESS: u32 = 1 << 22;

/// Claims the name for the supervisor `pid`, and has the claim on the disk. `None` if the name is taken.
pub fn claim<'a, S: System>(
    system: &'a S,
    state: &S::Folder,
    name: &str,
    job: &Job,
    (pid, owner): (u32, Owner),
) -> io::Result<Option<Record<'a, S>>> {
    let draft = format!("{name}.{pid}");
    let folder = match state.make(&draft, owner) {
        // An earlier process with this pid has left it.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            state.remove(&draft)?;
            state.make(&draft, owner)
        }
        made => made,
    }?;
    let record = Record { system, folder };
    // The rename is the claim, and makes all of the record's files appear at once.
    if let Err(error) = fill(&record, job, pid, owner).and_then(|()| state.publish(&draft, name)) {
        let _ = state.remove(&draft);
        return match error.kind() {
            io::ErrorKind::AlreadyExists => Ok(None),
            _ => Err(error),
        };
    }
    // The other files mean nothing after a restart, or the same when they are empty.
    let mut lasting = vec!["cmd", "boot", "pid", "start", "."];
    lasting.extend(job.id.as_ref().map(|_| "id"));
    lasting.extend(job.place.as_ref().map(|_| "place"));
    record.folder.sync(&lasting)?;
    state.sync(&["."])?;
    Ok(Some(record))
}

fn fill<S: System>(record: &Record<S>, job: &Job, pid: u32, owner: Owner) -> io::Result<()> {
    let (system, folder) = (record.system, &record.folder);
    let start = system.start_of(pid).ok_or(io::ErrorKind::NotFound)?;
    folder.replace("cmd", job.command.as_bytes())?;
    folder.replace("boot", format!("{}\n", system.boot_id()).as_bytes())?;
    folder.replace("start", start.to_string().as_bytes())?;
    folder.replace("pid", pid.to_string().as_bytes())?;
    folder.replace("tag", job.tag.to_string().as_bytes())?;
    if let Some(id) = &job.id {
        folder.replace("id", id.as_bytes())?;
    }
    if let Some(place) = &job.place {
        folder.replace("place", place.as_bytes())?;
    }
    for &log in logs_of(job) {
        folder.replace(log.name(), b"")?;
        record.note_gap(log, None, pid)?;
    }
    // These get their room now, in case the run fills the disk.
    for name in ["group", "stop", "end", ".exit"] {
        folder.replace(name, b"\n")?;
    }
    if let Some(size) = job.terminal {
        record.note_size(size)?;
    }
    if let Some(limit_ms) = job.abandon_after_ms {
        record.note_seen(limit_ms)?;
    }
    if job.is_interactive {
        folder.make("in", owner)?;
    }
    Ok(())
}

pub fn logs_of(job: &Job) -> &'static [Log] {
    match job.separates_stderr {
        true => &[Log::Out, Log::Err],
        false => &[Log::Out],
    }
}

/// Judges a submission by the record that has its name. `None` if there is none.
pub fn adopt<S: System>(
    system: &S,
    state: &S::Folder,
    name: &str,
    job: &Job,
) -> io::Result<Option<Admission>> {
    let command = &job.command;
    for pauses in 0.. {
        let Some(Record { folder, .. }) = Record::open(system, state, name)? else {
            break;
        };
        let is_overdue = pauses >= PAUSES;
        let _lock = is_overdue.then(|| folder.lock()).transpose()?;
        let pid = folder.line("pid")?;
        let recorded = found(folder.read("cmd", 0, command.len() as u64 + 1))?.unwrap_or_default();
        let is_elsewhere = is_elsewhere(&folder, job)?;
        // What was read of a record that is being removed says nothing.
        if !state.holds(name, &folder) || (pid.is_empty() && !is_overdue) {
            system.pause(PAUSE);
            continue;
        }
        let is_blank = pid.is_empty() && recorded.is_empty();
        if is_elsewhere || (recorded != command.as_bytes() && !is_blank) {
            return Ok(Some(Admission::Conflict));
        }
        if !pid.is_empty() {
            return Ok(Some(Admission::Adopted(pid.chars().take(64).collect())));
        }
        // Whether the command has started is unknown, so the run is recorded as lost.
        if recorded.is_empty() {
            folder.replace("cmd", command.as_bytes())?;
        }
        folder.replace("pid", NO_PROCESS.to_string().as_bytes())?;
        return Ok(Some(Admission::Adopted(NO_PROCESS.to_string())));
    }
    Ok(None)
}

/// Only a workspace's run has a place, and any other is judged by its command alone.
fn is_elsewhere(folder: &impl Folder, job: &Job) -> io::Result<bool> {
    let Some(place) = &job.place else {
        return Ok(false);
    };
    let recorded = found(folder.read("place", 0, place.len() as u64 + 1))?.unwrap_or_default();
    Ok(!recorded.is_empty() && recorded != place.as_bytes())
}
