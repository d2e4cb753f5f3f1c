//! The questions about a state folder's runs that are answered at once, and removal.

use std::io;

use guest_protocol::run::{
    Listed, Log, LogFile, MAX_LISTING_BYTES, MAX_READ_BYTES, Observation, Part, State, Status,
};

use crate::names::is_record;
use crate::record::Record;
use crate::status::drafts_of;
use crate::system::{Folder, Kind, System, found};

/// What a listed run takes beside its name and its id.
const ENTRY_BYTES: usize = 96;
/// More than the longest session id takes once it is encoded.
const MAX_ID_BYTES: u64 = 128 * 1024;
/// Linux's error for a listing that is too long.
const E2BIG: i32 = 7;

pub fn observe<S: System>(
    system: &S,
    state: &S::Folder,
    name: &str,
    log: Option<Log>,
) -> io::Result<Observation> {
    match (log, Record::open(system, state, name)?) {
        (_, None) => Ok(State::missing().into()),
        (None, Some(record)) => Ok(record.state(state, name)?.into()),
        (Some(log), _) => read(system, state, name, log, Part::Last { bytes: 0 }),
    }
}

/// The state comes first, so the log beside an exit code is the whole of that run's.
pub fn read<S: System>(
    system: &S,
    state: &S::Folder,
    name: &str,
    log: Log,
    part: Part,
) -> io::Result<Observation> {
    let Some(record) = Record::open(system, state, name)? else {
        return Ok(State::missing().into());
    };
    let mut seen = Observation::from(record.state(state, name)?);
    seen.log = match found(record.folder.about(log.name()))? {
        Some(about) if about.kind == Kind::File => LogFile::Bytes(about.bytes),
        Some(_) => LogFile::Irregular,
        None => LogFile::Absent,
    };
    if let LogFile::Bytes(size) = seen.log {
        let (start, bytes) = match part {
            Part::Range { start, bytes } => (start, bytes),
            Part::Last { bytes } => (size.saturating_sub(bytes), bytes),
        };
        let bytes = bytes.min(size.saturating_sub(start)).min(MAX_READ_BYTES);
        if bytes > 0 {
            match found(record.folder.read(log.name(), start, bytes))? {
                Some(data) => seen.data = data.into(),
                None => seen.log = LogFile::Absent,
            }
        }
    }
    seen.gap = record.gap(log)?;
    Ok(match state.holds(name, &record.folder) {
        true => seen,
        false => State::missing().into(),
    })
}

pub fn list<S: System>(
    system: &S,
    state: &S::Folder,
    only: Option<&str>,
) -> io::Result<Vec<Listed>> {
    let mut names = only.map_or_else(|| state.names(), |name| Ok(vec![name.to_owned()]))?;
    names.retain(|name| is_record(name));
    names.sort_unstable();
    let (mut runs, mut bytes) = (Vec::new(), 0);
    for name in names {
        let record = Record::open(system, state, &name)?;
        let Some(record) = record else { continue };
        if !record.folder.has("cmd")? {
            continue;
        }
        let written = |file| {
            let time = found(record.folder.about(file)).ok()??.modified;
            Some((time.as_secs().try_into().ok()?, time.subsec_nanos()))
        };
        let id = found(record.folder.read("id", 0, MAX_ID_BYTES))?.unwrap_or_default();
        bytes += ENTRY_BYTES + name.len() + id.len();
        if bytes > MAX_LISTING_BYTES {
            return Err(io::Error::from_raw_os_error(E2BIG));
        }
        runs.push(Listed {
            id: String::from_utf8(id).unwrap_or_default(),
            state: record.state(state, &name)?,
            started: written("pid"),
            ended: written("exit").or_else(|| written("end")),
            name,
        });
    }
    Ok(runs)
}

/// Removes the record of a run that is over, and gives the state that it had.
pub fn remove<S: System>(system: &S, state: &S::Folder, name: &str) -> io::Result<State> {
    let Some(record) = Record::open(system, state, name)? else {
        return Ok(State::missing());
    };
    // Without the lock, a slow remover could take away the record that replaced the one it judged.
    let _lock = record.folder.lock()?;
    let judged = record.state(state, name)?;
    if matches!(judged.status, Status::Running | Status::MISSING) {
        return Ok(judged);
    }
    if state.remove(name).is_err() {
        // On a full disk, the log may have to make room for the name that the record leaves under.
        found(record.folder.remove(Log::Out.name()))?;
        found(state.remove(name))?;
    }
    for (draft, pid) in drafts_of(state, name)? {
        if system.start_of(pid).is_none() || pid.to_string() == judged.stamp.pid {
            let _ = state.remove(&draft);
        }
    }
    state.sync(&["."])?;
    Ok(judged)
}
