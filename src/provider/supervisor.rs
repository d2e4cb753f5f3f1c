//! What starts a caller's commands in one guest, and looks after its durable runs.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use guest_protocol::run::{
    Job, Killed, Listed, Log, LogSize, Loss, Message, Observation, Stamp, State, Status, Written,
};

use super::{Address, ExecOutput, ExecRequest, Spawner};
use crate::error::{Error, ProbeFailure, Result};
use crate::guest::session::directory_name;

/// How long a question about a run or a lease may take.
pub const QUESTION_TIMEOUT: Duration = Duration::from_secs(60);

/// What a supervisor needs of its runtime.
#[derive(Clone)]
pub struct Surroundings {
    /// Without trailing slashes.
    pub state_dir: String,
    pub shell: String,
    pub spawn: Spawner,
}

/// It is our helper, or shell scripts with an injected SDK. Both keep the same records, and each reads
/// the other's. Every call is sent once, over one connection.
#[async_trait]
pub trait Supervisor: Send + Sync {
    /// `request` has no program or arguments, and the command may be of any length.
    async fn exec(&self, command: String, request: ExecRequest) -> Result<ExecOutput>;

    async fn submit(&self, run: &RunRef, job: Job) -> Result<Admitted>;

    async fn status(&self, run: &RunRef) -> Result<Status>;

    /// The record as it is now.
    async fn observe(&self, run: &RunRef, log: Option<Log>) -> Result<Observation>;

    /// Waits until the run is over, another has taken its id, or its log has another length. It may also
    /// answer with no news.
    async fn next_change(
        &self,
        run: &RunRef,
        known: &Stamp,
        log: Option<LogSize>,
    ) -> Result<Observation>;

    /// Gives at most [`MAX_READ_BYTES`](guest_protocol::run::MAX_READ_BYTES), and whose record they
    /// came from.
    async fn read(&self, run: &RunRef, log: Log, start: u64, bytes: u64) -> Result<(Stamp, Bytes)>;

    /// How many reads are worth having under way beside the one that is needed.
    fn reads_ahead(&self) -> usize;

    /// A run that has no record has an empty log.
    async fn log_tail(&self, run: &RunRef) -> Result<LogTail>;

    /// The exit code, and the end of all that the run printed.
    async fn result(&self, run: &RunRef) -> Result<(i64, LogTail)>;

    /// `None` if there is no record.
    async fn command(&self, run: &RunRef) -> Result<Option<String>>;

    /// Every run, or the one with this session id.
    async fn list(&self, session_id: Option<&str>) -> Result<Listing>;

    async fn kill(&self, run: &RunRef, known: &Stamp, grace: Duration) -> Result<Killed>;

    /// `None` once there is no record. Otherwise the state that kept it from being removed.
    async fn remove(&self, run: &RunRef) -> Result<Option<State>>;

    /// With no message, it ends the input. `age` is how long the run is known to have been there.
    async fn write(&self, run: &RunRef, message: Option<Message>, age: Duration)
    -> Result<Written>;
}

pub type AnySupervisor = Arc<dyn Supervisor>;

/// The error says why the guest gave no list.
pub type Listing = std::result::Result<Vec<Listed>, String>;

pub struct Admitted {
    pub command_id: String,
    /// Whether the run was there already.
    pub is_adopted: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct LogTail {
    pub text: String,
    pub truncated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunRef {
    pub sandbox: Address,
    pub session_id: String,
    /// Never relied on. Empty where the caller has none.
    pub command_id: String,
}

/// The start of the error for a state folder that took no record.
pub fn unusable_folder(folder: &str) -> String {
    format!(
        "The guest folder \"{folder}\" cannot hold the records of durable runs (see `runStateDir`)"
    )
}

impl RunRef {
    /// Of its record.
    pub fn name(&self) -> String {
        directory_name(&self.session_id)
    }

    pub fn log_path(&self, state_dir: &str, log: Log) -> String {
        format!("{state_dir}/{}/{}", self.name(), log.name())
    }

    /// The exit code, or `None` while the run goes on.
    pub fn exit_code(&self, status: Status) -> Result<Option<i64>> {
        match status {
            Status::Running => Ok(None),
            Status::Exited(code) if Status::of_code(code) == status => Ok(Some(code)),
            Status::Exited(_) => Err(self.lost(Loss::Unreadable)),
            Status::Lost(loss) => Err(self.lost(loss)),
            Status::Unknown(doubt) => {
                Err(self.probe_failed(ProbeFailure::Transport, doubt.reason().to_owned(), None))
            }
        }
    }

    pub fn with_command_id(&self, command_id: &str) -> Self {
        Self {
            command_id: command_id.to_owned(),
            ..self.clone()
        }
    }

    pub fn conflict(&self) -> Error {
        let session_id = self.session_id.clone();
        Error::SessionConflict { session_id }
    }

    pub fn lost(&self, loss: Loss) -> Error {
        Error::RunLost {
            session_id: self.session_id.clone(),
            command_id: self.command_id.clone(),
            reason: loss.reason(),
        }
    }

    pub fn not_finished(&self) -> Error {
        Error::RunNotFinished {
            session_id: self.session_id.clone(),
            command_id: self.command_id.clone(),
        }
    }

    pub fn log_unreadable(&self, path: String, detail: String, cause: Option<Error>) -> Error {
        if let Some(revocation) = cause.clone().filter(Error::is_revocation) {
            return revocation;
        }
        Error::LogRead {
            session_id: self.session_id.clone(),
            path,
            detail,
            cause: cause.map(Box::new),
        }
    }

    pub fn probe_rejected(&self, error: Error) -> Error {
        if error.is_revocation() {
            return error;
        }
        self.probe_failed(ProbeFailure::Transport, error.to_string(), Some(error))
    }

    pub fn probe_failed(
        &self,
        reason: ProbeFailure,
        detail: String,
        cause: Option<Error>,
    ) -> Error {
        Error::StatusProbe {
            session_id: self.session_id.clone(),
            command_id: self.command_id.clone(),
            reason,
            detail,
            cause: cause.map(Box::new),
        }
    }
}
