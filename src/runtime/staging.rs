//! Carries what is too large for an argument into the guest, as a private file.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use uuid::Uuid;

use super::connections::Connections;
use super::scripts::helper_failed;
use crate::error::{Error, Result};
use crate::guest::calls;
use crate::provider::{BundleFile, Connection, Content, ExecRequest};

/// The kernel's limit on one argument.
pub(super) const MAX_ARGUMENT_BYTES: usize = 131_071;
pub(super) const MAX_COMMAND_BYTES: usize = 8 << 20;

/// `/tmp` comes second, since it is a small tmpfs.
const BASES: [&str; 2] = ["/var/tmp", "/tmp"];

pub(super) fn check_command_size(command: &str) -> Result<()> {
    if command.len() > MAX_COMMAND_BYTES {
        return Err(Error::TooLarge {
            field: "command".to_owned(),
            bytes: command.len(),
            limit_bytes: MAX_COMMAND_BYTES,
        });
    }
    Ok(())
}

/// A file that only the command's user can read, in a folder of its own.
/// Dropping it removes the folder, unless [`Staged::forget`] says that the guest has.
pub(super) struct Staged {
    /// From [`stage`] there is one, which holds nothing that a shell would need quoted.
    folders: Vec<String>,
    clean_up: Option<CleanUp>,
}

struct CleanUp {
    connections: Arc<Connections>,
    connection: Arc<dyn Connection>,
    user: Option<String>,
}

impl CleanUp {
    /// A lost connection is the likeliest reason to be here, so that earns one try on a new connection.
    async fn run(self, request: ExecRequest) -> Result<()> {
        if let Err(Error::ConnectionLost { name, .. } | Error::ConnectionSilent { name, .. }) =
            self.connection.exec(request.clone()).await
            && self.connections.context.check_open().is_ok()
        {
            let connection = self.connections.connect(&name).await?;
            if connection.identity() == self.connection.identity() {
                connection.exec(request).await?;
            }
        }
        Ok(())
    }
}

impl Staged {
    fn at(
        connections: &Arc<Connections>,
        connection: &Arc<dyn Connection>,
        folders: Vec<String>,
        user: Option<String>,
    ) -> Self {
        let clean_up = CleanUp {
            connections: connections.clone(),
            connection: connection.clone(),
            user,
        };
        Self {
            folders,
            clean_up: Some(clean_up),
        }
    }

    pub fn path(&self) -> String {
        format!("{}/data", self.folders[0])
    }

    /// A shell command that removes the folder, whatever `PATH` is, and changes no variable.
    pub fn removal(&self) -> String {
        format!("PATH=/usr/bin:/bin:$PATH rm -rf {}", self.folders[0])
    }

    pub fn forget(mut self) {
        self.clean_up = None;
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let Some(clean_up) = self.clean_up.take() else {
            return;
        };
        let context = clean_up.connections.context.clone();
        let request = ExecRequest {
            user: clean_up.user.clone(),
            ..context.script(calls::unstage(&self.folders))
        };
        (context.spawn)(clean_up.run(request).map(drop).boxed());
    }
}

/// `content` is given the command that removes the file.
pub(super) async fn stage(
    connections: &Arc<Connections>,
    connection: &Arc<dyn Connection>,
    user: &Option<String>,
    content: impl FnOnce(&str) -> Bytes,
) -> Result<Staged> {
    let folder = format!("msb-stage-{}", Uuid::new_v4().simple());
    let folders = BASES.map(|base| format!("{base}/{folder}")).into();
    let mut staged = Staged::at(connections, connection, folders, user.clone());
    let make = ExecRequest {
        user: user.clone(),
        ..connections.context.script(calls::stage(&staged.folders))
    };
    let made = connection.exec(make).await?;
    let Some(folder) =
        (staged.folders.iter()).find(|folder| made.stdout.trim_ascii() == folder.as_bytes())
    else {
        let what =
            "A large command needs a temporary file, and none could be made in /var/tmp or /tmp";
        return Err(helper_failed(what, &made));
    };
    staged.folders = vec![folder.clone()];
    let file = BundleFile {
        content: Content::Bytes(content(&staged.removal())),
        destination: staged.path(),
        mode: None,
        owner: None,
    };
    connection.files().write_files(&[file]).await?;
    Ok(staged)
}
