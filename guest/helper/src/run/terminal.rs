//! The terminal of a run that has one.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use guest_protocol::process::Size;
use guest_protocol::run::{Log, SIZES_FILE};
use guest_records::{Folder, Record};
use rustix::fs::OFlags;
use rustix::io::ioctl_fionbio;

use crate::process::stdio::{open_terminal, resize};
use crate::records::disk::{Dir, Linux};
use crate::user::User;

pub struct Terminal {
    pub master: OwnedFd,
    /// With nothing holding this, the master fails each read, though the command may yet open `/dev/tty`.
    pub slave: OwnedFd,
    size: Size,
    sizes: File,
}

impl Terminal {
    pub fn new(record: &Dir, user: &User, size: Size) -> io::Result<Self> {
        let (master, slave) = open_terminal(user, size)?;
        ioctl_fionbio(&master, true)?;
        let sizes = record.file(SIZES_FILE, OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE)?;
        let mut terminal = Self {
            master,
            slave,
            size,
            sizes,
        };
        terminal.note_size(0);
        Ok(terminal)
    }

    /// Takes the size that a client has put in the record.
    pub fn follow(&mut self, record: &Record<Linux>) {
        if let Ok(Some(size)) = record.size()
            && size != self.size
            && resize(&self.master, size).is_ok()
        {
            self.size = size;
            self.note_size((record.folder.about(Log::Out.name())).map_or(0, |log| log.bytes));
        }
    }

    /// Without this line, as on a full disk, only a late client's first screen suffers.
    fn note_size(&mut self, offset: u64) {
        let Size { cols, rows } = self.size;
        let _ = (self.sizes).write_all(format!("{offset} {cols} {rows}\n").as_bytes());
    }
}
