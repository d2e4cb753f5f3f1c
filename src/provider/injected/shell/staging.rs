//! Carries a command that is too long for an argument into the guest, as a private file.

use futures::FutureExt;
use uuid::Uuid;

use super::{ShellSupervisor, calls, script_failed};
use crate::error::Result;
use crate::provider::{BundleFile, Content, ExecRequest};

/// `/tmp` comes second, since it is a small tmpfs.
const BASES: [&str; 2] = ["/var/tmp", "/tmp"];

/// A file that only the command's user can read, in a folder of its own.
/// Dropping it removes the folder, unless [`Staged::forget`] says that the guest has.
pub struct Staged {
    /// Once it is made there is one, which holds nothing that a shell would need quoted.
    folders: Vec<String>,
    remover: Option<ShellSupervisor>,
}

impl Staged {
    pub fn path(&self) -> String {
        format!("{}/data", self.folders[0])
    }

    pub fn forget(mut self) {
        self.remover = None;
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(shell) = self.remover.take() {
            let request = shell.script_at_root(calls::unstage(&self.folders));
            let spawn = shell.surroundings.spawn.clone();
            spawn(async move { drop(shell.connection.exec(request).await) }.boxed());
        }
    }
}

impl ShellSupervisor {
    fn script_at_root(&self, args: calls::Argv) -> ExecRequest {
        ExecRequest {
            cwd: Some("/".to_owned()),
            ..self.script(args)
        }
    }

    /// `content` is given a command that removes the file, whatever `PATH` is, and changes no variable.
    pub(super) async fn stage(&self, content: impl FnOnce(&str) -> String) -> Result<Staged> {
        let folder = format!("msb-stage-{}", Uuid::new_v4().simple());
        let mut staged = Staged {
            folders: BASES.map(|base| format!("{base}/{folder}")).into(),
            remover: Some(self.clone()),
        };
        let make = self.script_at_root(calls::stage(&staged.folders));
        let made = self.connection.exec(make).await?;
        let Some(folder) =
            (staged.folders.iter()).find(|folder| made.stdout.trim_ascii() == folder.as_bytes())
        else {
            let what = "A large command needs a temporary file, and none could be made in /var/tmp or /tmp";
            return Err(script_failed(what, &made));
        };
        let removal = format!("PATH=/usr/bin:/bin:$PATH rm -rf {folder}");
        staged.folders = vec![folder.clone()];
        let file = BundleFile {
            content: Content::Bytes(content(&removal).into()),
            destination: staged.path(),
            mode: None,
            owner: None,
        };
        self.connection.files().write_files(&[file]).await?;
        Ok(staged)
    }
}
