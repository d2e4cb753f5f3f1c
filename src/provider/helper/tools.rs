//! Calls to the tools, which are installed at the first that needs them.

use std::sync::Arc;

use bytes::BytesMut;
use guest_protocol::checkpoint::{MAX_DEPTH, MAX_PATCH_BYTES, Problem};
use guest_protocol::process::Stdio;
use guest_protocol::tools::{MAX_FOUND_BYTES, Obstacle, Outcome, Refusal, Request, decode, encode};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::files::os_error;
use super::{Events, Helper, Output, Process, ProcessInput, Program, name_of, unfitting};
use crate::error::{Error, Result, SdkClass, summary};
use crate::provider::new_tag;

const MAX_OUTCOME_BYTES: usize = MAX_FOUND_BYTES + (1 << 20);

/// One call. Dropping it kills its process.
pub struct Tool {
    events: Events,
    stdin: Arc<ProcessInput>,
    stdout: Output,
}

impl Helper {
    pub async fn start_tool(self: &Arc<Self>, user: &str, request: &Request) -> Result<Tool> {
        let began = Instant::now();
        match self.try_tool(user, request).await {
            Err(error) if error.is(SdkClass::ENOENT) => {
                self.session.install_tools(began).await?;
                self.try_tool(user, request).await
            }
            started => started,
        }
    }

    async fn try_tool(self: &Arc<Self>, user: &str, request: &Request) -> Result<Tool> {
        let program = Program {
            name: self.session.tools_path().to_owned(),
            args: Vec::new(),
            cwd: Some("/".to_owned()),
            env: Vec::new(),
            user: Some(user.to_owned()),
            tag: new_tag(),
            stdio: Stdio::Pipes([true, true, false]),
            script: None,
            prefers_bash: false,
            reports_start: true,
            refusal: |_, errno| {
                let class = match errno {
                    "ENOENT" => SdkClass::ENOENT,
                    _ => SdkClass::HELPER_FAILED,
                };
                class.error(format!(
                    "This package's tools did not start in the sandbox ({errno})"
                ))
            },
        };
        let Process {
            mut events,
            stdin,
            outputs: [stdout, _],
            ..
        } = self.spawn(program).await?;
        // If this fails, the start says why.
        let _ = stdin.write(&encode(request)).await;
        events.started().await?;
        let stdin = Arc::new(stdin);
        Ok(Tool {
            events,
            stdin,
            stdout,
        })
    }
}

impl Tool {
    /// For a call that has one outcome.
    pub async fn finish<T: DeserializeOwned>(mut self) -> Result<T> {
        let outcome = self.next().await?;
        self.end().await;
        Ok(outcome)
    }

    /// After its last outcome. A process that has ended need not be killed.
    pub async fn end(&mut self) {
        if self.events.exited().await.is_ok() {
            let _ = self.events.end().await;
        }
    }

    /// What follows the request on its stdin.
    pub fn input(&self) -> Arc<ProcessInput> {
        self.stdin.clone()
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.next_outcome().await?.map_err(tool_error)
    }

    pub async fn next_outcome<T: DeserializeOwned>(&mut self) -> Result<Outcome<T>> {
        let length = self.read(4).await?[..]
            .try_into()
            .map_err(|_| unfitting())?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_OUTCOME_BYTES {
            return Err(unfitting());
        }
        decode(&self.read(length).await?).ok_or_else(unfitting)
    }

    async fn read(&mut self, length: usize) -> Result<BytesMut> {
        let mut bytes = BytesMut::new();
        while bytes.len() < length {
            let Some(more) = self.stdout.read(length - bytes.len()).await? else {
                return Err(SdkClass::HELPER_FAILED.error(
                    "The call's process in the sandbox was killed, by a command or for lack of memory",
                ));
            };
            bytes.extend_from_slice(&more);
        }
        Ok(bytes)
    }
}

pub fn tool_error(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Checkpoint(problem) => checkpoint_error(problem),
        Refusal::Os { errno, path } => os_error(&summary(&path), name_of(errno)),
        Refusal::Pattern(problem) => {
            Error::invalid("pattern", format!("is not valid: {}", summary(&problem)))
        }
        Refusal::Glob(problem) => {
            Error::invalid("glob", format!("is not valid: {}", summary(&problem)))
        }
        Refusal::Copy { obstacle, path } => {
            let (code, problem) = match obstacle {
                Obstacle::IntoItself => ("ERR_FS_CP_EINVAL", "is the source, or lies within it"),
                Obstacle::FolderOverFile => (
                    "ERR_FS_CP_DIR_TO_NON_DIR",
                    "is no folder, and its source is",
                ),
                Obstacle::FileOverFolder => (
                    "ERR_FS_CP_NON_DIR_TO_DIR",
                    "is a folder, and its source is not",
                ),
                Obstacle::NotRecursive => ("ERR_FS_EISDIR", "is a folder, which needs `recursive`"),
                Obstacle::Exists => ("ERR_FS_CP_EEXIST", "already exists"),
                Obstacle::Socket => ("ERR_FS_CP_SOCKET", "would be the copy of a socket"),
                Obstacle::Fifo => ("ERR_FS_CP_FIFO_PIPE", "would be the copy of a FIFO"),
            };
            SdkClass::new("SystemError", code)
                .error(format!("Cannot copy: '{}' {problem}", summary(&path)))
        }
    }
}

fn checkpoint_error(problem: Problem) -> Error {
    match problem {
        Problem::NoStore | Problem::NoFolder | Problem::NotFound => unfitting(),
        Problem::NameTaken(name) => SdkClass::CHECKPOINT_EXISTS.error(format!(
            "The folder has another checkpoint {:?} already. Remove that one, or choose another name",
            summary(&name)
        )),
        Problem::Damaged => SdkClass::CHECKPOINT_DAMAGED.error("The store of checkpoints is damaged: something in the sandbox has changed or removed its files"),
        Problem::NewerFormat => SdkClass::CHECKPOINT_DAMAGED.error("The checkpoint was made by a later release of this package, in a format that this one cannot read"),
        Problem::BadArchive(problem) => Error::invalid("archive", format!("is not a whole tar archive of a folder: {}", summary(&problem))),
        Problem::BadExclude(problem) => Error::invalid("exclude", format!("is not valid: {}", summary(&problem))),
        Problem::PatchTooLarge => SdkClass::LIMIT_EXCEEDED.error(format!(
            "The patch, or a file that has changed, is over {} MiB. `changesOnly: true` still lists the changes",
            MAX_PATCH_BYTES >> 20
        )),
        Problem::InTheWay(path) => SdkClass::FS.error(format!(
            "{:?} was not restored, since something that the checkpoint excludes is in its place or beneath it. Move that away, and call again. `listCheckpoints` has the state from before this call",
            summary(&path)
        )),
        Problem::TooDeep => SdkClass::LIMIT_EXCEEDED.error(format!("The folder is more than {MAX_DEPTH} folders deep")),
    }
}
