//! Files that are lent to the agent. On a slow link the host moves their chunks compressed, through us.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use guest_protocol::Reply;
use guest_protocol::fs::Loan;
use guest_protocol::tree::{Batch, GUEST_LEVEL};
use rustix::io::Errno;

use crate::failure;

/// By id. A descriptor's number would come to mean another file.
static LENT: Mutex<BTreeMap<u64, Arc<File>>> = Mutex::new(BTreeMap::new());
static LAST_ID: AtomicU64 = AtomicU64::new(0);

/// Dropping it ends the loan.
pub struct Lent(pub Loan);

impl Lent {
    pub fn new(file: File) -> Self {
        let loan = Loan {
            id: LAST_ID.fetch_add(1, Ordering::Relaxed),
            pid: std::process::id(),
            descriptor: file.as_raw_fd().unsigned_abs(),
        };
        lent().insert(loan.id, Arc::new(file));
        Self(loan)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        lent().remove(&self.0.id);
    }
}

fn lent() -> MutexGuard<'static, BTreeMap<u64, Arc<File>>> {
    LENT.lock().unwrap_or_else(PoisonError::into_inner)
}

fn file_of(loan: u64) -> Reply<Arc<File>> {
    lent().get(&loan).cloned().ok_or(failure(Errno::BADF))
}

pub fn read(loan: u64, start: u64, bytes: u32) -> Reply<Batch> {
    let mut chunk = vec![0; bytes as usize];
    file_of(loan)?.read_exact_at(&mut chunk, start)?;
    Ok(Batch::of(&Bytes::from(chunk), Some(GUEST_LEVEL)))
}

pub fn write(loan: u64, start: u64, chunk: &Batch) -> Reply<()> {
    let chunk: Bytes = chunk.open().ok_or(failure(Errno::PROTO))?;
    Ok(file_of(loan)?.write_all_at(&chunk, start)?)
}
