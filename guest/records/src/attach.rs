//! The clients that are attached to a run. A client acts under the record's lock, so nothing that it
//! does can land after a takeover has been answered.

use std::io;
use std::time::Duration;

use guest_protocol::attach::{Act, Acted, Join, Joined, Seat};
use guest_protocol::process::Size;
use guest_protocol::run::{Log, Status};

use crate::input;
use crate::record::Record;
use crate::system::{Folder, System, found};

/// The number of takeovers, and the client that made the last.
const EPOCH: &str = "epoch";
const OFFSET: &str = "offset";
const TERMINAL: &str = "tty";
/// The uptime at which a client was last heard from, and for how many milliseconds there may be none.
const SEEN: &str = "seen";

/// `None` if there is no record.
pub fn join<S: System>(
    system: &S,
    state: &S::Folder,
    name: &str,
    join: &Join,
) -> io::Result<Option<Joined>> {
    let Some(record) = Record::open(system, state, name)? else {
        return Ok(None);
    };
    let _lock = record.folder.lock()?;
    let run = record.state(state, name)?;
    if run.status == Status::MISSING {
        return Ok(None);
    }
    let (mut epoch, client) = record.epoch()?;
    if join.takes_over && client != join.client {
        epoch = epoch.saturating_add(1);
        let line = format!("{epoch} {}\n", join.client);
        record.folder.overwrite(EPOCH, line.as_bytes())?;
    }
    if let Some(size) = join.size {
        record.resize(size)?;
    }
    let bytes_of = |log: Log| found(record.folder.about(log.name()).map(|it| it.bytes));
    Ok(Some(Joined {
        state: run,
        epoch,
        out_bytes: bytes_of(Log::Out)?.unwrap_or(0),
        err_bytes: bytes_of(Log::Err)?,
        saved_offset: record.number(OFFSET)?.unwrap_or(0),
        size: record.size()?,
        abandon_after_ms: record.note_client()?,
        owner: record.folder.about(".")?.owner,
    }))
}

/// `signal` is given the record and the signal's number.
pub fn act<S: System>(
    system: &S,
    (state, name): (&S::Folder, &str),
    seat: &Seat,
    act: &Act,
    signal: impl FnOnce(&Record<S>, u8) -> io::Result<()>,
) -> io::Result<Acted> {
    let Some(record) = Record::open(system, state, name)? else {
        return Ok(Acted::Missing);
    };
    let _lock = record.folder.lock()?;
    if !state.holds(name, &record.folder) || !seat.run.is_same_run(&record.stamp()?) {
        return Ok(Acted::Missing);
    }
    // A client that can only watch still counts as one.
    if let Act::Stay = act {
        record.note_client()?;
    }
    if record.epoch()?.0 != seat.epoch {
        return Ok(Acted::TakenOver);
    }
    match act {
        Act::Stay => {}
        Act::Write(message) => {
            return input::write(system, state, name, message.as_ref(), 0).map(Acted::Written);
        }
        Act::Resize(size) => record.resize(*size)?,
        Act::SaveOffset(offset) => record.note_number(OFFSET, *offset)?,
        Act::Signal(number) => signal(&record, *number)?,
    }
    Ok(Acted::Done)
}

impl<S: System> Record<'_, S> {
    fn epoch(&self) -> io::Result<(u64, String)> {
        let line = self.folder.line(EPOCH)?;
        let (number, client) = line.split_once(' ').unwrap_or_default();
        Ok((number.parse().unwrap_or(0), client.to_owned()))
    }

    fn pair<T: std::str::FromStr>(&self, name: &str) -> io::Result<Option<(T, T)>> {
        let line = self.folder.line(name)?;
        let (first, second) = line.split_once(' ').unwrap_or_default();
        Ok(first.parse().ok().zip(second.parse().ok()))
    }

    /// What its terminal should have. `None` if it has none.
    pub fn size(&self) -> io::Result<Option<Size>> {
        Ok(self.pair(TERMINAL)?.map(|(cols, rows)| Size { cols, rows }))
    }

    pub(crate) fn note_size(&self, Size { cols, rows }: Size) -> io::Result<()> {
        (self.folder).overwrite(TERMINAL, format!("{cols} {rows}\n").as_bytes())
    }

    fn resize(&self, size: Size) -> io::Result<()> {
        if self.size()?.is_some() {
            self.note_size(size)?;
            let supervisor = self.supervisor(&self.stamp()?);
            supervisor.inspect(|pid| self.system.wake(*pid));
        }
        Ok(())
    }

    pub(crate) fn note_seen(&self, abandon_after_ms: u64) -> io::Result<()> {
        let line = format!("{} {abandon_after_ms}\n", self.system.uptime());
        self.folder.overwrite(SEEN, line.as_bytes())
    }

    /// Gives how long the run may be without a client.
    fn note_client(&self) -> io::Result<Option<u64>> {
        let limit_ms = self.pair(SEEN)?.map(|(_, limit_ms)| limit_ms);
        limit_ms.map(|ms| self.note_seen(ms)).transpose()?;
        Ok(limit_ms)
    }

    /// How long it is since a client was last heard from. `None` if the record does not say.
    pub fn unattended_for(&self) -> io::Result<Option<Duration>> {
        let since = |(seen, _): (u64, u64)| self.system.uptime().saturating_sub(seen);
        let ticks = self.pair(SEEN)?.map(since);
        Ok(ticks.map(|ticks| Duration::from_millis(ticks * 10)))
    }
}
