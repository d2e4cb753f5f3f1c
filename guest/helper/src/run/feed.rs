//! Delivers a run's recorded messages to its command's stdin.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use guest_protocol::Owner;
use guest_protocol::process::end_of_file_after;
use guest_records::input::{Inbox, Next};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::pipe::{PipeFlags, pipe_with};

use crate::descriptor::READ_BYTES;
use crate::records::disk::{Dir, give};

/// While a writer has the lock, or the record cannot be read.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Dropping it ends the command's stdin.
pub struct Feed {
    inbox: Inbox<Dir>,
    pipe: OwnedFd,
    waits_for: Event,
    is_terminal: bool,
    last_byte: Option<u8>,
}

#[derive(PartialEq, Eq)]
enum Event {
    Writer,
    Room,
    Time,
}

impl Feed {
    /// Gives the command's stdin too. `None` for a run that is not interactive.
    pub fn new(record: &Dir, owner: Owner) -> io::Result<(Option<Self>, OwnedFd)> {
        let Some(inbox) = Inbox::of(record)? else {
            let null = open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
            return Ok((None, null));
        };
        let (reader, pipe) = pipe_with(PipeFlags::CLOEXEC)?;
        give(&reader, owner)?;
        ioctl_fionbio(&pipe, true)?;
        Ok((Some(Self::over(inbox, pipe, false)), reader))
    }

    pub fn to_terminal(record: &Dir, master: OwnedFd) -> io::Result<Option<Self>> {
        Ok(Inbox::of(record)?.map(|inbox| Self::over(inbox, master, true)))
    }

    fn over(inbox: Inbox<Dir>, pipe: OwnedFd, is_terminal: bool) -> Self {
        Self {
            inbox,
            pipe,
            waits_for: Event::Writer,
            is_terminal,
            last_byte: None,
        }
    }

    pub fn blocked_pipe(&self) -> Option<&OwnedFd> {
        (self.waits_for == Event::Room).then_some(&self.pipe)
    }

    pub fn next_look(&self) -> Option<Duration> {
        (self.waits_for == Event::Time).then_some(LOOK_EVERY)
    }

    /// Delivers some of what there is, and says whether the input is over. A failure never ends it,
    /// since the command would take what it has for the whole.
    pub fn deliver(&mut self) -> bool {
        // A writer that has the lock may yet record a message, and die before it can say so.
        let is_settled = matches!(self.inbox.folder.try_lock(), Ok(Some(_)));
        self.waits_for = match self.inbox.next(READ_BYTES as u64) {
            Ok(Next::End) if self.is_terminal => {
                match rustix::io::write(&self.pipe, end_of_file_after(self.last_byte)) {
                    Err(Errno::AGAIN) => Event::Room,
                    _ => return true,
                }
            }
            Ok(Next::End) => return true,
            Ok(Next::Nothing) if is_settled => Event::Writer,
            Ok(Next::Nothing) | Err(_) => Event::Time,
            Ok(Next::Data(data)) => match rustix::io::write(&self.pipe, &data) {
                Ok(bytes) => {
                    self.inbox.delivered(bytes);
                    self.last_byte = data[..bytes].last().copied().or(self.last_byte);
                    Event::Room
                }
                // The command has closed its stdin.
                Err(Errno::PIPE) => return true,
                Err(_) => Event::Room,
            },
        };
        false
    }
}
