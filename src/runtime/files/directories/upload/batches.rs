//! Reads the host's files into batches of steps, a little ahead of the link.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use futures::{Stream, stream};
use guest_protocol::tree::{Batch, HOST_LEVEL, Step, Times};
use tokio::sync::{mpsc, watch};

use crate::error::{Error, Result};
use crate::runtime::files::directories::host_tree::{HostTree, link_target};

/// Small enough for the link to carry other calls in between, and large enough to compress well.
const BATCH_BYTES: usize = 256 * 1024;
const BATCHES_AHEAD: usize = 4;
/// More than a step takes beside its texts.
const STEP_BYTES: usize = 48;

/// A step, or an entry whose step needs the host's disk.
pub enum Task {
    Step(Step),
    Link(String),
    File(String, u32, Option<Times>),
}

pub struct Filled {
    pub batch: Batch,
    /// How many entries begin in it, and how much content it holds.
    pub entries: u64,
    pub bytes: u64,
    /// The entries that could not be opened, and so have no step.
    pub unread: Vec<(String, Error)>,
}

struct Filling {
    steps: Vec<Step>,
    weight: usize,
    entries: u64,
    bytes: u64,
    unread: Vec<(String, Error)>,
    compresses: watch::Receiver<bool>,
    filled: mpsc::Sender<Result<Filled>>,
}

/// # Cancel safety
/// Dropping the stream ends the reading.
pub fn of(
    host: HostTree,
    tasks: Vec<Task>,
    compresses: watch::Receiver<bool>,
) -> impl Stream<Item = Result<Filled>> {
    let (filled, mut ready) = mpsc::channel(BATCHES_AHEAD);
    let mut filling = Filling {
        steps: Vec::new(),
        weight: 0,
        entries: 0,
        bytes: 0,
        unread: Vec::new(),
        compresses,
        filled,
    };
    tokio::task::spawn_blocking(move || {
        let read = tasks
            .into_iter()
            .try_for_each(|task| filling.add(&host, task));
        if let Err(error) = read.and_then(|()| filling.flush()) {
            let _ = filling.filled.blocking_send(Err(error));
        }
    });
    stream::poll_fn(move |context| ready.poll_recv(context))
}

impl Filling {
    fn add(&mut self, host: &HostTree, task: Task) -> Result<()> {
        match task {
            Task::Step(step) => return self.push(step),
            Task::Link(path) => match link_target(&host.path(&path)) {
                Ok(target) => self.push(Step::Link { path, target })?,
                Err(error) => self.unread.push((path, error)),
            },
            Task::File(path, mode, times) => {
                let source = host.path(&path);
                match open(&source) {
                    Ok(file) => {
                        self.push(Step::File { path, mode, times })?;
                        self.add_content(&source, file)?;
                    }
                    Err(error) => self.unread.push((path, error)),
                }
            }
        }
        // The caller decides at once whether the upload may go on without it.
        if self.unread.is_empty() {
            Ok(())
        } else {
            self.flush()
        }
    }

    fn add_content(&mut self, source: &Path, (mut file, mut left): (File, u64)) -> Result<()> {
        while left > 0 {
            let wanted = left.min(BATCH_BYTES as u64);
            let mut data = Vec::with_capacity(usize::try_from(wanted).unwrap_or_default());
            let read = (&mut file).take(wanted).read_to_end(&mut data);
            let len = read.map_err(|error| Error::host_io(source, error))? as u64;
            left = if len == wanted { left - len } else { 0 };
            self.push(Step::Data(data.into()))?;
        }
        Ok(())
    }

    fn push(&mut self, step: Step) -> Result<()> {
        let (entries, bytes, text) = match &step {
            Step::Data(data) => (0, data.len(), 0),
            Step::Folder { path, .. } | Step::File { path, .. } => (1, 0, path.len()),
            Step::Link { path, target } => (1, 0, path.len() + target.len()),
            Step::Remove { path, .. } | Step::SetTimes { path, .. } => (0, 0, path.len()),
            Step::Publish | Step::Finish => (0, 0, 0),
        };
        self.entries += entries;
        self.bytes += bytes as u64;
        self.weight += STEP_BYTES + bytes + text;
        self.steps.push(step);
        if self.weight < BATCH_BYTES {
            Ok(())
        } else {
            self.flush()
        }
    }

    fn flush(&mut self) -> Result<()> {
        if self.steps.is_empty() && self.unread.is_empty() {
            return Ok(());
        }
        let level = (*self.compresses.borrow()).then_some(HOST_LEVEL);
        self.weight = 0;
        let filled = Filled {
            batch: Batch::of(&std::mem::take(&mut self.steps), level),
            entries: std::mem::take(&mut self.entries),
            bytes: std::mem::take(&mut self.bytes),
            unread: std::mem::take(&mut self.unread),
        };
        (self.filled.blocking_send(Ok(filled))).map_err(|_| Error::Aborted)
    }
}

/// Gives how much to read too: as far as the file reaches now, so that a growing one has an end. A file
/// of `/proc` does not know its size.
fn open(source: &Path) -> Result<(File, u64)> {
    let opened = File::open(source).and_then(|file| Ok((file.metadata()?.len(), file)));
    match opened.map_err(|error| Error::host_io(source, error))? {
        (0, file) => Ok((file, BATCH_BYTES as u64)),
        (size, file) => Ok((file, size)),
    }
}
