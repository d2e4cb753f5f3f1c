//! An agent's tools, for one user in one folder.

mod checkpoints;
mod grep;
mod run;

use std::sync::Arc;

use guest_protocol::fs::{Edit, Edited, MAX_EDITED_BYTES};

pub use self::checkpoints::{Piece, new_id};
pub use self::grep::GrepResult;
pub use self::run::{RunResult, ShellCommand};
use super::connections::{Connections, Retry};
use super::files::Files;
use super::files::fs::View;
use super::processes::Spawn;
use super::runs::Runs;
use crate::error::{Error, Result, SdkClass, summary};
use crate::provider::Pairs;

#[derive(Clone)]
pub struct Workspace {
    pub view: View,
    pub env: Pairs,
}

#[derive(Clone)]
pub struct Workspaces {
    pub(super) connections: Arc<Connections>,
    pub(super) files: Arc<Files>,
    pub(super) runs: Arc<Runs>,
}

impl Workspaces {
    pub async fn resolve(&self, Workspace { view, .. }: &Workspace, path: &str) -> Result<String> {
        self.connections
            .context
            .provider
            .require_agent("workspace")?;
        let resolve = async |_| {
            self.files
                .as_user(view.clone())
                .await?
                .whole_path(path)
                .await
        };
        (self
            .connections
            .retrying(&view.target.sandbox, Retry::Briefly, resolve))
        .await
    }

    pub async fn create(&self, workspace: Workspace) -> Result<()> {
        let path = self.resolve(&workspace, ".").await?;
        self.files
            .as_user(workspace.view)
            .await?
            .make_own_folder(path)
            .await
    }

    /// Gives a live process the workspace's shell, folder, user and variables.
    pub async fn place(
        &self,
        workspace: Workspace,
        cwd: Option<String>,
        spawn: &mut Spawn,
    ) -> Result<()> {
        let cwd = cwd.as_deref().filter(|cwd| !cwd.is_empty());
        spawn.cwd = Some(self.resolve(&workspace, cwd.unwrap_or(".")).await?);
        spawn.env.splice(..0, workspace.env);
        spawn.user = workspace.view.user;
        spawn.prefers_bash = true;
        Ok(())
    }

    /// It takes its turn with the writes to its path, in the order of the calls. Gives how many places it changed.
    pub fn edit(
        &self,
        workspace: Workspace,
        edit: Edit,
    ) -> impl Future<Output = Result<u64>> + use<> {
        let path = summary(&edit.path);
        let was_decoded = String::from_utf8_lossy(&edit.old).contains(char::REPLACEMENT_CHARACTER);
        let edited = self.files.clone().edit_as_user(workspace.view, edit);
        async move {
            match edited.await {
                Ok(Edited::Replaced(count)) => Ok(count),
                Ok(Edited::Absent) => {
                    let hint = match was_decoded {
                        true => ". U+FFFD stands for a byte that is not UTF-8, so choose text without it",
                        false => "",
                    };
                    Err(SdkClass::TEXT_NOT_FOUND.error(format!("The text to replace was not found in {path}{hint}")))
                }
                Ok(Edited::Ambiguous(count)) => Err(SdkClass::TEXT_NOT_UNIQUE.error(format!(
                    "The text to replace has multiple occurrences in {path}: it appears {count} times. Give more of the text around it, or replace all of them"
                ))),
                Err(error) if error.errno() == Some("EFBIG") => {
                    let problem = format!("it is, or would be, over the {} MiB that can be edited", MAX_EDITED_BYTES >> 20);
                    Err(Error::guest_file(path, Some("EFBIG"), &problem))
                }
                Err(error) => Err(error),
            }
        }
    }
}
