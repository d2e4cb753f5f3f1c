//! Copies one of a command's outputs to its log. A command that had the file itself would empty it by
//! opening `/dev/stdout`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use guest_protocol::Owner;
use guest_protocol::run::{Gap, Log};
use rustix::buffer::spare_capacity;
use rustix::fs::OFlags;
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::pipe::{PipeFlags, pipe_with};

use crate::descriptor::READ_BYTES;
use crate::records::disk::{Dir, give};

/// Once this much could not be written, the pipe closes, as any that nobody reads. A print loop on a
/// full disk so ends.
const MAX_LOST_BYTES: usize = 32 << 20;

pub struct Copier {
    pub log: Log,
    pub gap: Option<Gap>,
    /// Until nothing can write to it any more.
    pipe: Option<OwnedFd>,
    file: File,
    /// How much more the log may take.
    room: Option<u64>,
    has_written: bool,
    lost_bytes: usize,
}

impl Copier {
    /// Gives the command's end of the pipe too.
    pub fn with_pipe(
        record: &Dir,
        log: Log,
        max_bytes: Option<u64>,
        owner: Owner,
    ) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        give(&reader, owner)?;
        ioctl_fionbio(&reader, true)?;
        Ok((Self::new(record, log, max_bytes, reader)?, writer))
    }

    /// `source` must not block.
    pub fn new(
        record: &Dir,
        log: Log,
        max_bytes: Option<u64>,
        source: OwnedFd,
    ) -> io::Result<Self> {
        Ok(Self {
            log,
            gap: None,
            pipe: Some(source),
            file: record.file(log.name(), OFlags::WRONLY | OFlags::APPEND)?,
            room: max_bytes,
            has_written: false,
            lost_bytes: 0,
        })
    }

    pub fn close(&mut self) {
        self.pipe = None;
    }

    pub fn pipe(&self) -> Option<&OwnedFd> {
        self.pipe.as_ref()
    }

    /// Its log, if that has anything to sync.
    pub fn written(&self) -> Option<Log> {
        self.has_written.then_some(self.log)
    }

    pub fn waiting_bytes(&self) -> usize {
        let bytes = self.pipe().and_then(|pipe| ioctl_fionread(pipe).ok());
        bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or(0)
    }

    /// Reads once, and gives how much that was.
    pub fn copy(&mut self) -> usize {
        let mut data = Vec::with_capacity(READ_BYTES);
        match (self.pipe.as_ref()).map(|pipe| rustix::io::read(pipe, spare_capacity(&mut data))) {
            Some(Ok(1..)) => self.append(&data),
            Some(Err(Errno::AGAIN | Errno::INTR)) => {}
            _ => self.pipe = None,
        }
        data.len()
    }

    fn append(&mut self, data: &[u8]) {
        // A server may outlive its run's record, and must not fill the disk with a log that has no name.
        if self.file.metadata().is_ok_and(|log| log.nlink() == 0) {
            return;
        }
        let room = self.room.and_then(|room| room.try_into().ok());
        let (kept, rest) = data.split_at(room.unwrap_or(usize::MAX).min(data.len()));
        self.room = self.room.map(|room| room - kept.len() as u64);
        self.has_written = true;
        if self.file.write_all(kept).is_err() {
            self.gap = Some(Gap::Unwritten);
            self.lost_bytes += kept.len();
            self.pipe.take_if(|_| self.lost_bytes > MAX_LOST_BYTES);
        }
        if !rest.is_empty() {
            self.gap = Some(Gap::PastLimit);
        }
    }
}
