//! A workspace's checkpoints. The guest's tools keep them, and each call is one process of the user's.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, stream};
use guest_protocol::checkpoint::{
    Action, Call, Change, Diff, Info, MAX_PATCH_BYTES, New, Output, Problem,
};
use guest_protocol::tools::{Refusal, Request};
use uuid::Uuid;

use super::{Workspace, Workspaces};
use crate::error::{Error, Result, SdkClass};
use crate::provider::helper::{ProcessInput, Tool, tool_error, unfitting};
use crate::runtime::connections::Retry;
use crate::runtime::files::directories::{DownloadOptions, Omitted};
use crate::runtime::files::fs::UserCall;

/// What the changes of one diff may take of the host's memory. It is about a million paths.
const MAX_CHANGES_BYTES: usize = 256 << 20;

/// A call that has begun.
pub struct Exchange {
    tool: Tool,
    first: Option<Output>,
    /// The checkpoint that it was asked about, as the caller named it.
    subject: String,
    folder: String,
    /// It keeps the connection open.
    _call: UserCall,
}

/// All that a call gave.
#[derive(Default)]
pub struct Gathered {
    pub checkpoints: Vec<Info>,
    pub changes: Vec<Change>,
    pub data: Vec<u8>,
}

pub enum Piece {
    Data(Bytes),
    /// The last piece.
    Done(Option<Info>),
}

pub fn new_id() -> String {
    Uuid::new_v4().simple().to_string()
}

impl Workspaces {
    pub async fn checkpoint(
        &self,
        workspace: &Workspace,
        new: New,
        exclude: Vec<String>,
    ) -> Result<Info> {
        self.gather(workspace, Action::Take { new, exclude })
            .await?
            .only()
    }

    /// Gives the checkpoint of how things were before.
    pub async fn restore(&self, workspace: &Workspace, checkpoint: String) -> Result<Info> {
        let present_id = new_id();
        self.gather(
            workspace,
            Action::Restore {
                checkpoint,
                present_id,
            },
        )
        .await?
        .only()
    }

    pub async fn apply_to(
        &self,
        workspace: &Workspace,
        diff: Diff,
        host_dir: &Path,
        options: DownloadOptions,
    ) -> Result<(Vec<Change>, Vec<Omitted>)> {
        let changes = self.gather(workspace, Action::Diff(diff)).await?.changes;
        let folder = self.resolve(workspace, ".").await?;
        (self
            .files
            .apply(&workspace.view.target, &folder, host_dir, changes, options))
        .await
    }

    /// Every action that has no input can be sent again.
    pub async fn gather(&self, workspace: &Workspace, action: Action) -> Result<Gathered> {
        self.connections
            .context
            .provider
            .require_agent("workspace")?;
        let attempt = async |_| self.begin(workspace, action.clone()).await?.gather().await;
        (self
            .connections
            .retrying(&workspace.view.target.sandbox, Retry::Briefly, attempt))
        .await
    }

    /// Only root can make a user's store, and perhaps their folder, so the first call starts twice.
    pub async fn begin(&self, workspace: &Workspace, action: Action) -> Result<Exchange> {
        self.connections
            .context
            .provider
            .require_agent("workspace")?;
        let call = self.files.as_user(workspace.view.clone()).await?;
        let (folder, subject) = (call.whole_path(".").await?, subject_of(&action));
        let request = Request::Checkpoints(Call {
            fingerprint: call.fingerprint(),
            folder: folder.clone(),
            action,
        });
        let (mut has_made_store, mut has_made_folder) = (false, false);
        loop {
            let mut tool = call.start_tool(&request).await?;
            match tool.next_outcome().await? {
                Ok(first) => {
                    let first = Some(first);
                    return Ok(Exchange {
                        tool,
                        first,
                        subject,
                        folder,
                        _call: call,
                    });
                }
                Err(Refusal::Checkpoint(Problem::NoStore))
                    if !std::mem::replace(&mut has_made_store, true) =>
                {
                    call.make_store().await?;
                }
                Err(Refusal::Checkpoint(Problem::NoFolder))
                    if !std::mem::replace(&mut has_made_folder, true) =>
                {
                    call.make_own_folder(folder.clone()).await?;
                }
                Err(refusal) => return Err(error_of(refusal, &subject, &folder)),
            }
        }
    }
}

impl Exchange {
    pub fn input(&self) -> Arc<ProcessInput> {
        self.tool.input()
    }

    pub fn pieces(self) -> impl Stream<Item = Result<Piece>> {
        stream::try_unfold(Some(self), async |exchange| {
            let Some(mut exchange) = exchange else {
                return Ok(None);
            };
            loop {
                return Ok(Some(match exchange.next().await? {
                    Output::Ready => continue,
                    Output::Data(data) => (Piece::Data(data), Some(exchange)),
                    Output::Done(mut made) => (Piece::Done(made.pop()), None),
                    Output::Changes(_) => return Err(unfitting()),
                }));
            }
        })
    }

    async fn next(&mut self) -> Result<Output> {
        match self.first.take() {
            Some(first) => Ok(first),
            None => (self.tool.next_outcome().await?)
                .map_err(|refusal| error_of(refusal, &self.subject, &self.folder)),
        }
    }

    async fn gather(mut self) -> Result<Gathered> {
        let (mut all, mut changes_bytes) = (Gathered::default(), 0);
        loop {
            match self.next().await? {
                Output::Data(data) if !data.is_empty() => all.data.extend_from_slice(&data),
                Output::Changes(some) if !some.is_empty() => {
                    changes_bytes += some
                        .iter()
                        .map(|it| size_of::<Change>() + it.path.len())
                        .sum::<usize>();
                    all.changes.extend(some);
                }
                Output::Done(checkpoints) => {
                    self.tool.end().await;
                    return Ok(Gathered { checkpoints, ..all });
                }
                _ => return Err(unfitting()),
            }
            if changes_bytes > MAX_CHANGES_BYTES {
                return Err(SdkClass::LIMIT_EXCEEDED.error("The diff has too many changes to list"));
            }
            if all.data.len() as u64 > MAX_PATCH_BYTES {
                return Err(unfitting());
            }
        }
    }
}

impl Gathered {
    fn only(mut self) -> Result<Info> {
        self.checkpoints.pop().ok_or_else(unfitting)
    }
}

fn subject_of(action: &Action) -> String {
    match action {
        Action::Restore { checkpoint, .. }
        | Action::Export(checkpoint)
        | Action::Send(checkpoint) => format!("{checkpoint:?}"),
        Action::Diff(Diff { from, to: None, .. }) => format!("{from:?}"),
        Action::Diff(Diff {
            from, to: Some(to), ..
        }) => format!("{from:?}, or none {to:?},"),
        _ => String::new(),
    }
}

fn error_of(refusal: Refusal, subject: &str, folder: &str) -> Error {
    match refusal {
        Refusal::Checkpoint(Problem::NotFound) => SdkClass::CHECKPOINT_NOT_FOUND.error(format!(
            "This user has no checkpoint {subject} of the folder {folder:?} in this sandbox"
        )),
        refusal => match tool_error(refusal) {
            error if matches!(error.errno(), Some("ENOSPC" | "EDQUOT")) => SdkClass::DISK_FULL
                .error(format!(
                    "The sandbox's disk is full, and no checkpoint has been harmed: {error}"
                )),
            error => error,
        },
    }
}
