//! Carries what is too large for an argument or a pipe into the guest, as a private file.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use uuid::Uuid;

use super::Runtime;
use super::scripts::helper_failed;
use crate::error::{Error, Result};
use crate::guest::calls::argv;
use crate::provider::{Content, ExecRequest, Guest};

/// The kernel's limit on one argument.
pub(super) const MAX_ARGUMENT_BYTES: usize = 131_071;
pub(super) const MAX_COMMAND_BYTES: usize = 8 << 20;

/// `/tmp` comes second, since it is a small tmpfs.
const BASES: [&str; 2] = ["/var/tmp", "/tmp"];

/// The sandbox's user makes the file, so it stays theirs and private when root fills it.
const MAKE_FILE: &str = r#"umask 077; PATH=/usr/bin:/bin:$PATH; folder=$1; shift
for base do mkdir "$base/$folder" && true >"$base/$folder/data" && echo "$base" && exit; done; exit 1"#;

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

/// A file that only the sandbox's user can read, in a folder of its own.
/// Dropping it removes the folder, unless [`Staged::forget`] says that the guest has.
pub(super) struct Staged {
    /// Holds nothing that a shell would need quoted.
    pub folder: String,
    clean_up: Option<CleanUp>,
}

struct CleanUp {
    runtime: Arc<Runtime>,
    guest: Arc<dyn Guest>,
}

impl CleanUp {
    /// A lost link is the likeliest reason to be here, so that earns one try on a new link.
    async fn run(self, request: ExecRequest) -> Result<()> {
        if let Err(Error::LinkLost { name, .. } | Error::LinkSilent { name, .. }) =
            self.guest.exec(request.clone()).await
            && self.runtime.check_open().is_ok()
        {
            let guest = self.runtime.connect(&name).await?;
            if guest.identity() == self.guest.identity() {
                guest.exec(request).await?;
            }
        }
        Ok(())
    }
}

impl Staged {
    pub fn path(&self) -> String {
        format!("{}/data", self.folder)
    }

    /// A shell command that removes the folder, whatever `PATH` is, and changes no variable.
    pub fn removal(&self) -> String {
        format!("PATH=/usr/bin:/bin:$PATH rm -rf {}", self.folder)
    }

    pub async fn fill(&self, guest: &dyn Guest, content: Bytes) -> Result<()> {
        guest
            .write_file(&self.path(), &Content::Bytes(content))
            .await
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
        let runtime = clean_up.runtime.clone();
        let request = runtime.script(argv(&self.removal(), "msb-unstage", &[]));
        (runtime.spawn)(clean_up.run(request).map(drop).boxed());
    }
}

impl Runtime {
    /// Makes an empty private file.
    pub(super) async fn stage(self: &Arc<Self>, guest: &Arc<dyn Guest>) -> Result<Staged> {
        let folder = format!("msb-stage-{}", Uuid::new_v4().simple());
        // If the script's answer never comes, the folder may be under either base.
        let mut staged = Staged {
            folder: BASES.map(|base| format!("{base}/{folder}")).join(" "),
            clean_up: Some(CleanUp {
                runtime: self.clone(),
                guest: guest.clone(),
            }),
        };
        let make = argv(MAKE_FILE, "msb-stage", &[&folder, BASES[0], BASES[1]]);
        let made = guest.exec(self.script(make)).await?;
        let Some(base) = BASES
            .iter()
            .find(|base| made.stdout.trim_ascii() == base.as_bytes())
        else {
            let what = "A large command or stdin needs a temporary file, and none could be made in /var/tmp or /tmp";
            return Err(helper_failed(what, &made));
        };
        staged.folder = format!("{base}/{folder}");
        Ok(staged)
    }
}
