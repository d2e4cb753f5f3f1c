//! How much each of the guest's sockets has yet to deliver, from its `/proc/net/tcp`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use crate::error::{Result, SdkClass};
use crate::provider::native::agent::files::{Files, RemoteFile};

const READ_BYTES: usize = 256 * 1024;
/// About 100,000 sockets.
const MAX_TABLE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn loopback(self) -> &'static str {
        match self {
            Self::V4 => "127.0.0.1",
            Self::V6 => "::1",
        }
    }

    fn table(self) -> &'static str {
        match self {
            Self::V4 => "/proc/net/tcp",
            Self::V6 => "/proc/net/tcp6",
        }
    }
}

/// From a socket's inode to the bytes that its peer has not taken.
pub type Backlogs = HashMap<u64, u64>;

/// By the peer's port.
#[derive(Default)]
pub struct Table(HashMap<u16, Backlogs>);

impl Table {
    fn parse(text: &str) -> Self {
        let row = |line: &str| {
            let fields = Vec::from_iter(line.split_whitespace());
            let port = u16::from_str_radix(fields.get(2)?.split_once(':')?.1, 16).ok()?;
            let backlog = u64::from_str_radix(fields.get(4)?.split_once(':')?.0, 16).ok()?;
            // A socket that its process has closed has no inode.
            let inode = fields.get(9)?.parse().ok().filter(|inode| *inode != 0)?;
            Some((port, inode, backlog))
        };
        let mut table = Self::default();
        for (port, inode, backlog) in text.lines().filter_map(row) {
            table.0.entry(port).or_default().insert(inode, backlog);
        }
        table
    }

    pub fn to(&self, port: u16) -> Backlogs {
        self.0.get(&port).cloned().unwrap_or_default()
    }
}

/// A connection's one reader of a table, which lasts for as long as a socket has it.
#[derive(Clone)]
pub struct SharedQueues {
    pub family: Family,
    files: Arc<Files>,
    current: Arc<parking_lot::Mutex<Weak<Queues>>>,
}

impl SharedQueues {
    pub fn new(files: Arc<Files>, family: Family) -> Self {
        Self {
            family,
            files,
            current: Arc::default(),
        }
    }

    pub fn get(&self) -> Arc<Queues> {
        let mut current = self.current.lock();
        let queues = current.upgrade().unwrap_or_else(|| {
            Arc::new(Queues {
                path: self.family.table(),
                files: self.files.clone(),
                reads_begun: AtomicU64::new(0),
                last: tokio::sync::Mutex::default(),
            })
        });
        *current = Arc::downgrade(&queues);
        queues
    }
}

pub struct Queues {
    path: &'static str,
    files: Arc<Files>,
    reads_begun: AtomicU64,
    last: tokio::sync::Mutex<LastRead>,
}

#[derive(Default)]
struct LastRead {
    file: Option<RemoteFile>,
    number: u64,
    table: Arc<Table>,
}

impl Queues {
    /// The table as it is after all that has been sent so far. Calls that overlap share a read.
    pub fn look(self: Arc<Self>) -> impl Future<Output = Result<Arc<Table>>> {
        let too_early = self.reads_begun.load(Ordering::SeqCst);
        async move {
            let mut last = self.last.lock().await;
            if last.number <= too_early {
                // One whose read was dropped may still be moving its offset, so it is not kept.
                let file = match last.file.take() {
                    Some(file) => file,
                    None => self.files.open_to_read(self.path).await?,
                };
                let number = self.reads_begun.fetch_add(1, Ordering::SeqCst) + 1;
                *last = LastRead {
                    table: Arc::new(read_table(&file).await?),
                    file: Some(file),
                    number,
                };
            }
            Ok(last.table.clone())
        }
    }
}

async fn read_table(file: &RemoteFile) -> Result<Table> {
    let mut text = Vec::new();
    while text.len() < MAX_TABLE_BYTES {
        let chunk = file.read(text.len() as u64, READ_BYTES).await?;
        text.extend_from_slice(&chunk);
        if chunk.len() < READ_BYTES {
            return Ok(Table::parse(&String::from_utf8_lossy(&text)));
        }
    }
    Err(SdkClass::LIMIT_EXCEEDED.error(format!(
        "The sandbox's list of sockets is over {} MiB, so writes to them cannot be paced",
        MAX_TABLE_BYTES >> 20
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_gives_the_backlogs_of_the_open_sockets_to_a_port() {
        let table = Table::parse(
            "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
               0: 0100007F:0BB8 00000000:0000 0A 00000000:00000000 00:00000000 00000000     0        0 11 1
               1: 0100007F:9C40 0100007F:0BB8 01 00010000:00000007 04:00000014 00000000     0        0 12 2
               2: 0100007F:0BB8 0100007F:9C40 01 00000000:0001F000 00:00000000 00000000  1000        0 13 1
               3: 0100007F:9C42 0100007F:0BB8 04 00000100:00000000 04:00000014 00000000     0        0 0 1
               4: 0100007F",
        );
        assert_eq!(table.to(3000), Backlogs::from([(12, 65536)]));
    }
}
