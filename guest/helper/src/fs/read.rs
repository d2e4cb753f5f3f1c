//! Sends a file's content, at the host's pace.

use std::fs::File;
use std::io::{self, Read as _, Seek, SeekFrom};

use guest_protocol::channel::Sender;
use guest_protocol::fs::{Actor, Extent, Opened, Read, SMALL_FILE_BYTES};
use guest_protocol::{Reply, errno_of};
use rustix::fs::{Mode, OFlags};

use super::loan::Lent;
use super::place::{Place, Search};
use super::wait;
use crate::reply;

const PIECE_BYTES: u64 = 128 * 1024;

pub fn run(actor: &Actor, read: &Read, sender: &Sender) {
    let opened = open_to_read(actor, &read.path, read.follows_link);
    match (opened, read.extent) {
        (Ok(file), Extent::Whole) => send_file(file, sender),
        (Ok(mut file), Extent::Range { start, bytes }) => match seek(&mut file, start) {
            Ok(()) => send_content(file, bytes, sender),
            Err(error) => reply::<Opened>(sender, &Err(error.into())),
        },
        (Err(failure), _) => reply::<Opened>(sender, &Err(failure)),
    }
}

/// Sends all of it, or lends it if it is large.
pub fn send_file(file: File, sender: &Sender) {
    match file.metadata() {
        Ok(found) if !found.is_file() || found.len() == 0 => send_content(file, u64::MAX, sender),
        // A file of /sys claims a page, whatever it holds.
        Ok(found) if found.len() <= SMALL_FILE_BYTES => {
            send_content(file, SMALL_FILE_BYTES, sender)
        }
        Ok(_) => {
            let lent = Lent::new(file);
            sender.send(&Reply::Ok(Opened { loan: Some(lent.0) }));
            wait(sender.stopped());
        }
        Err(error) => reply::<Opened>(sender, &Err(error.into())),
    }
}

fn send_content(file: File, bytes: u64, sender: &Sender) {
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

/// A device may refuse even a seek to its start.
pub fn seek(file: &mut File, start: u64) -> io::Result<()> {
    if start > 0 {
        file.seek(SeekFrom::Start(start))?;
    }
    Ok(())
}
