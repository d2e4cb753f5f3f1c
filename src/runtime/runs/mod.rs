//! Durable runs: commands that the guest records, so that any process can find them again.

mod attach;
mod control;
mod ends;
mod input;
mod output;
mod poll;
mod submit;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use guest_protocol::run::{LogFile, LogSize, Observation, Stamp, Status};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

pub use self::attach::{Attaching, Attachment, Start};
pub use self::control::{DEFAULT_GRACE, Outcome};
pub use self::input::Message;
pub use self::output::{Chunk, Reading};
pub use self::poll::ListedRun;
pub use self::submit::{Submission, Submitted};
use super::connections::{Connections, Retry};
use super::context::Context;
use super::queue::Queue;
use crate::error::{Error, Result};
pub use crate::provider::RunRef;
use crate::provider::{AnySupervisor, Supervisor};

/// A guest that answers at once with no news must not make a caller's loop spin.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);

pub struct Runs {
    context: Arc<Context>,
    connections: Arc<Connections>,
    /// The runs that are keeping their sandboxes awake.
    awake: Mutex<HashSet<RunRef>>,
    writes: Queue<RunRef>,
}

impl Runs {
    pub(super) fn new(connections: &Arc<Connections>) -> Arc<Self> {
        Arc::new(Self {
            context: connections.context.clone(),
            connections: connections.clone(),
            awake: Mutex::default(),
            writes: Queue::default(),
        })
    }

    /// For a request about a run that can be sent again.
    async fn ask<T, F: Future<Output = Result<T>>>(
        &self,
        run: &RunRef,
        retry: Retry,
        request: impl Fn(AnySupervisor) -> F,
    ) -> Result<T> {
        check_session_id(&run.session_id)?;
        let request = |connection| request(self.context.supervisor(connection));
        self.connections
            .retrying(&run.sandbox, retry, request)
            .await
    }
}

/// The empty id would name the state folder itself.
pub fn check_session_id(session_id: &str) -> Result<()> {
    if session_id.is_empty() {
        return Err(Error::invalid("sessionId", "must not be empty"));
    }
    Ok(())
}

async fn next_change(
    supervisor: &dyn Supervisor,
    run: &RunRef,
    known: &Stamp,
    log: Option<LogSize>,
) -> Result<Observation> {
    let earliest = Instant::now() + SHORTEST_WAIT;
    let seen = supervisor.next_change(run, known, log).await?;
    if seen.state.status == Status::Running
        && log.is_none_or(|(_, bytes)| seen.log == LogFile::Bytes(bytes))
    {
        sleep_until(earliest).await;
    }
    Ok(seen)
}
