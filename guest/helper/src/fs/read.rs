//! Sends a file's content, at the host's pace.

use std::fs::File;
use std::io::{self, Read as _, Seek, SeekFrom};
use std::os::fd::AsRawFd;

use guest_protocol::channel::Sender;
use guest_protocol::fs::{Actor, Extent, Loan, Opened, Read, SMALL_FILE_BYTES};
use guest_protocol::{Reply, errno_of};
use rustix::fs::{Mode, OFlags};

use super::place::{Place, Search};
use super::wait;
use crate::reply;

const PIECE_BYTES: u64 = 128 * 1024;

pub fn run(actor: &Actor, read: &Read, sender: &Sender) {
    let (file, bytes) = match open(actor, read) {
        Ok((file, Some(bytes))) => (file, bytes),
        Ok((file, None)) => {
            let loan = Some(lend(&file));
            sender.send(&Reply::Ok(Opened { loan }));
            wait(sender.stopped());
            return;
        }
        Err(failure) => return reply::<Opened>(sender, &Err(failure)),
    };
    let mut content = file.take(bytes);
    let mut next_piece = || {
        let mut piece = Vec::with_capacity(8192);
        ((&mut content).take(PIECE_BYTES).read_to_end(&mut piece)).map(|_| piece)
    };
    // The reply waits for the first piece, so that a small file leaves in one frame.
    let mut opened = Some(Reply::Ok(Opened { loan: None }));
    loop {
        let piece = next_piece();
        let mut send = |sender: &Sender| {
            opened.take().inspect(|opened| sender.send(opened));
            match &piece {
                Ok(piece) => sender.push(piece),
                Err(error) => sender.fail(errno_of(error)),
            }
        };
        if !(piece.as_ref()).is_ok_and(|piece| piece.len() as u64 == PIECE_BYTES) {
            return sender.end_after(send);
        }
        send(sender);
        if wait(sender.room()).is_err() {
            return;
        }
    }
}

pub fn open_to_read(actor: &Actor, path: &str, follows_link: bool) -> Reply<File> {
    let search = Search {
        keeps_last_link: !follows_link,
        ..Search::default()
    };
    Place::find(actor, path, search)?.open(OFlags::RDONLY, Mode::empty())
}

/// Gives how much to send, or `None` if the file is to be lent.
fn open(actor: &Actor, read: &Read) -> Reply<(File, Option<u64>)> {
    let mut file = open_to_read(actor, &read.path, read.follows_link)?;
    let bytes = match read.extent {
        Extent::Range { start, bytes } => {
            seek(&mut file, start)?;
            Some(bytes)
        }
        Extent::Whole => match file.metadata()? {
            found if !found.is_file() || found.len() == 0 => Some(u64::MAX),
            // A file of /sys claims a page, whatever it holds.
            found => (found.len() <= SMALL_FILE_BYTES).then_some(SMALL_FILE_BYTES),
        },
    };
    Ok((file, bytes))
}

/// A device may refuse even a seek to its start.
pub fn seek(file: &mut File, start: u64) -> io::Result<()> {
    if start > 0 {
        file.seek(SeekFrom::Start(start))?;
    }
    Ok(())
}

pub fn lend(file: &File) -> Loan {
    Loan {
        pid: std::process::id(),
        descriptor: file.as_raw_fd().unsigned_abs(),
    }
}
