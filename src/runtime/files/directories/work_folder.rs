//! A private folder in which an upload makes things ready. The guest removes it by itself if the
//! caller goes, and first undoes an atomic switch that is half made.

use uuid::Uuid;

use super::guest_tree::{GuestTree, unless_failed};
use crate::error::{Error, Result};
use crate::guest::folder;
use crate::guest::folder::Argv;
use crate::provider::{Change, ExecOutput, ExecRequest, join};
use crate::runtime::running::Running;
use crate::runtime::scripts::{answer, file_script, helper_failed};

pub(super) struct WorkFolder<'a> {
    guest: &'a GuestTree,
    path: String,
    destination: String,
    pub has_tar: bool,
    /// Its end wakes the guard.
    _holder: Running,
}

impl<'a> WorkFolder<'a> {
    /// `parent` must be on the destination's file system.
    pub async fn open(guest: &'a GuestTree, parent: &str, destination: &str) -> Result<Self> {
        let path = join(parent, &format!(".upload-{}", Uuid::new_v4().simple()));
        let mut holder = guest.script(folder::hold());
        let pid = holder.read_pid().await?.unwrap_or_default();
        let what = "No folder could be made for the upload to work in";
        run(guest, folder::guard(&path, pid, destination), what).await?;
        let made = run(guest, folder::make(&path), what).await?;
        Ok(Self {
            guest,
            path,
            destination: destination.to_owned(),
            has_tar: !made.stdout.is_empty(),
            _holder: holder,
        })
    }

    pub fn archives(&self) -> String {
        folder::archives(&self.path)
    }

    /// Where archives are unpacked.
    pub fn unpacked(&self) -> String {
        join(&self.path, "unpacked")
    }

    /// Where an atomic upload's new tree is made.
    pub fn new_tree(&self) -> String {
        join(&self.path, "new")
    }

    /// Begins the new tree with hard links to the destination's files, if it is still the folder with this inode.
    pub async fn clone_destination(&self, inode: u64) -> Result<()> {
        let what = "An `atomic` upload could not link the destination's files into a folder beside it, so nothing has changed";
        run(
            self.guest,
            folder::clone(&self.path, &self.destination, inode),
            what,
        )
        .await
        .map(drop)
    }

    pub async fn switch(&self, has_old_tree: bool) -> Result<()> {
        let (files, destination) = (self.guest.files(), &*self.destination);
        let (old, new) = (join(&self.path, "old"), self.new_tree());
        // Both are sent at once, so the agent makes the second right after the first.
        let away = has_old_tree.then(|| {
            files.change(Change::Rename {
                from: destination,
                to: &old,
            })
        });
        let Err(error) = files
            .change(Change::Rename {
                from: &new,
                to: destination,
            })
            .await
        else {
            return Ok(());
        };
        let cause = match away {
            Some(away) => away.await.err().unwrap_or(error),
            None => error,
        };
        Err(match cause.errno() {
            errno @ Some("EXDEV" | "EBUSY") => {
                let problem = "it is a mount point or a folder of the image, which cannot be renamed. Give `atomic` a folder inside it";
                Error::guest_file(format_args!("{destination:?}"), errno, problem)
            }
            _ => cause,
        })
    }

    /// If this fails, the guard tries too.
    pub async fn close(self) {
        let _ = run(
            self.guest,
            folder::settle(&self.path, &self.destination),
            "",
        )
        .await;
    }
}

/// The inode of the top folder, by which an atomic upload knows the tree that its plan was made for.
pub(super) async fn identify(guest: &GuestTree) -> Result<Option<u64>> {
    let output = unless_failed(run(guest, folder::identify(&guest.top), "").await)?;
    Ok(output.and_then(|output| answer(&output).split_whitespace().next()?.parse().ok()))
}

/// It takes as long as the tree is large.
async fn run(guest: &GuestTree, args: Argv, what: &str) -> Result<ExecOutput> {
    let request = ExecRequest {
        script_timeout: None,
        ..file_script(args, Some("0".to_owned()))
    };
    match guest.connection.exec(request).await? {
        output if output.code == Some(0) => Ok(output),
        output => Err(helper_failed(what, &output)),
    }
}
