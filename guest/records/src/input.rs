//! A run's stdin. Writers record numbered messages, and the supervisor delivers them in that order.

use std::io;

use guest_protocol::run::{Doubt, Message, Repeat, Status, Written};

use crate::record::Record;
use crate::system::{Folder, System, found};

const FOLDER: &str = "in";
/// The number and the key of the latest write that began, and its sequence number if it has one.
const LAST: &str = "last";
const DRAFT: &str = ".draft";
const END: &str = "end";

/// With no message, it ends the input. A run younger than `age_ms` is not the one that was meant.
pub fn write<S: System>(
    system: &S,
    state: &S::Folder,
    name: &str,
    message: Option<&Message>,
    age_ms: u64,
) -> io::Result<Written> {
    let Some(record) = Record::open(system, state, name)? else {
        return Ok(Written::NotRunning(Status::MISSING));
    };
    let Some(inbox) = found(record.folder.open(FOLDER))? else {
        let run = record.state(state, name)?;
        return Ok(match run.status {
            Status::MISSING => Written::NotRunning(Status::MISSING),
            _ if run.stamp.pid.is_empty() => {
                Written::NotRunning(Status::Unknown(Doubt::NotAdmitted))
            }
            _ => Written::NotInteractive,
        });
    };
    let lock = inbox.lock()?;
    let count = settle(&inbox)?;
    if let Some(message) = message
        && let Some(answer) = as_repeat(&inbox, message)?
    {
        return Ok(answer);
    }
    if inbox.has(END)? {
        return Ok(Written::Closed);
    }

    let run = record.state(state, name)?;
    let start = run.stamp.start.parse().unwrap_or(0);
    match run.status {
        Status::Running if record.folder.has("ended")? => return Ok(Written::Ended),
        Status::Running if system.uptime().saturating_sub(start) < age_ms / 10 => {
            return Ok(Written::NotRunning(Status::MISSING));
        }
        Status::Running => {}
        Status::Exited(_) => return Ok(Written::Ended),
        status => return Ok(Written::NotRunning(status)),
    }
    let (true, Ok(supervisor)) = (record.is_ours(&run.stamp)?, run.stamp.pid.parse()) else {
        return Ok(Written::Unsupervised);
    };
    // A supervisor that is woken looks again until the lock is free, so this writer may die at any step.
    system.wake(supervisor);
    let written = match message {
        Some(message) => commit(&inbox, count + 1, message).map(|()| Written::New),
        None => inbox.replace(END, b"").map(|()| Written::Closed),
    };
    drop(lock);
    system.wake(supervisor);
    written
}

/// The answer to a message that the inbox has had.
fn as_repeat(inbox: &impl Folder, message: &Message) -> io::Result<Option<Written>> {
    let kept = inbox.line(&message.key)?;
    Ok(match &message.repeat {
        Repeat::Sequence(number) => (*number <= kept.parse().unwrap_or(0)).then_some(Written::New),
        Repeat::Digest { digest, call } => kept.split_once(' ').map(|kept| match kept {
            (other, _) if other != digest => Written::Conflict,
            (_, other) if other != call => Written::Duplicate,
            _ => Written::New,
        }),
    })
}

/// Gives how many messages there are, and finishes the books on the latest write. A key whose message
/// got no number is made void, and a writer whose message got one has its sequence number noted.
fn settle(inbox: &impl Folder) -> io::Result<u64> {
    let last = inbox.line(LAST)?;
    let mut words = last.split(' ');
    let (Some(number), Some(key), sequence) = (words.next(), words.next(), words.next()) else {
        return Ok(0);
    };
    let count: u64 = number.parse().unwrap_or(0);
    let is_committed = inbox.has(number)?;
    // The command can write to its own record, so this could be any path.
    if key.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        match (is_committed, sequence) {
            (true, Some(sequence)) => inbox.overwrite(key, format!("{sequence}\n").as_bytes())?,
            (false, None) => drop(found(inbox.remove(key))?),
            _ => {}
        }
    }
    Ok(count.saturating_sub((!is_committed).into()))
}

/// No step lists the folder, so a write costs the same however many came before.
fn commit(inbox: &impl Folder, number: u64, message: &Message) -> io::Result<()> {
    let key = &message.key;
    let steps = || {
        inbox.replace(DRAFT, &message.data)?;
        match &message.repeat {
            Repeat::Sequence(sequence) => {
                inbox.overwrite(LAST, format!("{number} {key} {sequence}\n").as_bytes())?;
            }
            Repeat::Digest { digest, call } => {
                inbox.overwrite(LAST, format!("{number} {key}\n").as_bytes())?;
                inbox.replace(key, format!("{digest} {call}\n").as_bytes())?;
            }
        }
        inbox.rename(DRAFT, &number.to_string())
    };
    steps().inspect_err(|_| drop(inbox.remove(DRAFT)))
}

/// The supervisor's side.
pub struct Inbox<F> {
    pub folder: F,
    /// The number of the message that is being delivered, and how much of it has been.
    number: u64,
    offset: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// Never empty.
    Data(Vec<u8>),
    Nothing,
    End,
}

impl<F: Folder> Inbox<F> {
    /// `None` for a run that is not interactive.
    pub fn of(record: &F) -> io::Result<Option<Self>> {
        Ok(found(record.open(FOLDER))?.map(|folder| Self {
            folder,
            number: 1,
            offset: 0,
        }))
    }

    /// It gives the same bytes again until they are [`delivered`](Self::delivered).
    pub fn next(&mut self, max_bytes: u64) -> io::Result<Next> {
        // The end comes after the last message, so it is looked for first.
        let has_ended = self.folder.has(END)?;
        loop {
            let name = self.number.to_string();
            match found(self.folder.read(&name, self.offset, max_bytes))? {
                Some(data) if !data.is_empty() => return Ok(Next::Data(data)),
                Some(_) => {}
                None if has_ended => return Ok(Next::End),
                None => return Ok(Next::Nothing),
            }
            // A message may hold a secret. Writers go by the name of the latest, and by no earlier one.
            self.folder.replace(&name, b"")?;
            found(self.folder.remove(&(self.number - 1).to_string()))?;
            (self.number, self.offset) = (self.number + 1, 0);
        }
    }

    pub fn delivered(&mut self, bytes: usize) {
        self.offset += bytes as u64;
    }
}
