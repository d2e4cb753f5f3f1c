//! Pipes, terminals and sockets, read and written without blocking.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use guest_protocol::channel::Sender;
use rustix::buffer::spare_capacity;
use rustix::io::{Errno, ioctl_fionbio};
use rustix::process::{Resource, getrlimit};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub const READ_BYTES: usize = 64 * 1024;
/// Processes and sockets leave this many, so that a kill or a file call still works.
const SPARE_DESCRIPTORS: u64 = 128;

pub struct Descriptor(AsyncFd<OwnedFd>);

impl Descriptor {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        ioctl_fionbio(&descriptor, true)?;
        // SAFETY: it owns the descriptor, which so stays open and the same until it is dropped.
        Ok(Self(unsafe { AsyncFd::register(descriptor) }?))
    }

    /// For a process's descriptor, which can be read once the process has exited.
    pub async fn until_readable(&self) -> io::Result<()> {
        self.0.readable().await.map(drop)
    }

    /// Empty at the end. No memory is held while it waits.
    ///
    /// # Cancel safety
    /// Dropping this loses nothing.
    pub async fn read(&self, max_bytes: usize) -> io::Result<Vec<u8>> {
        self.when_readable(|| self.read_now(max_bytes)).await
    }

    /// Calls `read` again whenever there is more to read, for as long as it would block.
    pub async fn when_readable<T>(&self, mut read: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.0.async_io(Interest::READABLE, |_| read()).await
    }

    pub fn read_now(&self, max_bytes: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(max_bytes);
        rustix::io::read(self, spare_capacity(&mut bytes))?;
        Ok(bytes)
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let write = |_: &OwnedFd| Ok(rustix::io::write(self, bytes)?);
            bytes = &bytes[self.0.async_io(Interest::WRITABLE, write).await?..];
        }
        Ok(())
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sends what is read, at the host's pace, until the end or until the host takes no more.
///
/// # Cancel safety
/// Dropping this loses nothing.
pub async fn copy_to(source: &Descriptor, sender: &Sender) -> io::Result<()> {
    while sender.room().await.is_ok() {
        let bytes = tokio::select! {
            bytes = source.read(READ_BYTES) => bytes?,
            _ = sender.stopped() => break,
        };
        if bytes.is_empty() {
            break;
        }
        sender.push(&bytes);
    }
    Ok(())
}

/// The kernel gives out the lowest free number, so a new descriptor shows how many are left.
pub fn check_spare(newest: &impl AsRawFd) -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    if u64::from(newest.as_raw_fd().unsigned_abs()) + SPARE_DESCRIPTORS > limit {
        return Err(Errno::MFILE.into());
    }
    Ok(())
}
