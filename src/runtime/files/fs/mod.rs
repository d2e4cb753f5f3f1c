//! The calls of `runtime.fs`. Each is a script that runs as the user, since the agent's own file
//! requests act as root.

mod content;

use bytes::Bytes;
use tokio::sync::SemaphorePermit;

pub use content::{Reader, WriteOptions};

use super::call::FileCall;
use super::{Files, Target};
use crate::error::{Error, Result, SdkClass};
use crate::guest::calls::Argv;
use crate::guest::errno;
use crate::guest::fs::{self, Change, Stat};
use crate::provider::{
    AgentAccess, ExecOutput, ExecRequest, MAX_PATH_BYTES, NodeKind, join, no_such_file,
};
use crate::runtime::running::Running;
use crate::runtime::scripts::{answer, file_script, helper_failed};

const MAX_ANSWER_BYTES: u64 = 64 << 20;

/// Whose view of which sandbox.
pub struct View {
    pub target: Target,
    pub user: Option<String>,
    pub cwd: Option<String>,
}

pub struct Entry {
    /// From the folder that was listed.
    pub path: Bytes,
    /// The type's bits of a mode, or 0.
    pub kind: u32,
}

/// One call.
pub struct UserCall {
    call: FileCall,
    access: AgentAccess,
    user: Option<String>,
    cwd: String,
}

impl Files {
    pub async fn as_user(&self, view: View) -> Result<UserCall> {
        let access = self.connections.context.provider.require_agent("fs")?;
        Ok(UserCall {
            call: FileCall::open(&self.connections, &view.target, None).await?,
            access,
            user: view.user,
            cwd: view.cwd.unwrap_or_default(),
        })
    }
}

impl UserCall {
    pub async fn stat(&self, path: &str, follows_link: bool) -> Result<Stat> {
        let path = self.resolve(path).await?;
        let output = self.run(fs::stat(&path, follows_link), &[&path]).await?;
        let unreadable = || helper_failed("The sandbox's answer to a stat made no sense", &output);
        if output.code != Some(fs::NO_TOOL) {
            return fs::parse_stat(&answer(&output)).ok_or_else(unreadable);
        }
        let listed = fs::parse_listed(&answer(&output)).ok_or_else(unreadable)?;
        let files = self.call.connection.files();
        let node = if follows_link {
            files.stat(&path)
        } else {
            files.stat_link(&path)
        };
        let node = node.await?.ok_or_else(|| no_such_file(&path))?;
        let modified = (node.times.modified, 0);
        Ok(Stat {
            mode: listed.mode | node.mode,
            size: node.size,
            uid: node.owner.uid,
            gid: node.owner.gid,
            blocks: node.size.div_ceil(512),
            block_size: 4096,
            times: [(node.times.accessed, 0), modified, modified, modified],
            ..listed
        })
    }

    pub async fn access(&self, path: &str, mode: u8) -> Result<()> {
        let path = self.resolve(path).await?;
        self.run(fs::access(&path, mode), &[&path]).await.map(drop)
    }

    pub async fn read_link(&self, path: &str) -> Result<Bytes> {
        let path = self.resolve(path).await?;
        let output = self.run(fs::read_link(&path), &[&path]).await?;
        Ok(match output.code {
            Some(fs::NO_TOOL) => self.call.connection.files().read_link(&path).await?.into(),
            _ => output.stdout.into(),
        })
    }

    pub async fn real_path(&self, path: &str) -> Result<Bytes> {
        let path = self.resolve(path).await?;
        let output = self.run(fs::real_path(&path), &[&path]).await?;
        Ok(match output.code {
            Some(fs::NO_TOOL) => self.call.connection.files().real_path(&path).await?.into(),
            _ => output.stdout.into(),
        })
    }

    pub async fn list(
        &self,
        path: &str,
        with_types: bool,
        is_recursive: bool,
    ) -> Result<Vec<Entry>> {
        let path = self.resolve(path).await?;
        let listing = self
            .run(fs::list(&path, with_types, is_recursive), &[&path])
            .await?;
        let mut entries = Vec::new();
        for (name, kind) in fs::parse_list(&listing.stdout) {
            let kind = match kind {
                None if with_types => self.type_in_listing(&path, name, is_recursive).await?,
                kind => kind.unwrap_or_default(),
            };
            let path = Bytes::copy_from_slice(name);
            entries.push(Entry { path, kind });
        }
        Ok(entries)
    }

    /// A user who may list a folder and not enter it can see its entries' types, and a shell cannot.
    async fn type_in_listing(&self, folder: &str, name: &[u8], is_recursive: bool) -> Result<u32> {
        let path = join(folder, &String::from_utf8_lossy(name));
        let node = self.call.connection.files().stat_link(&path).await?;
        Ok(match node.map(|node| node.kind) {
            Some(NodeKind::Folder) if is_recursive => return Err(refusal("EACCES")),
            Some(NodeKind::Folder) => fs::FOLDER,
            Some(NodeKind::File) => fs::FILE,
            Some(NodeKind::Link) => fs::LINK,
            _ => 0,
        })
    }

    /// With `is_recursive`, it gives the first folder that it made.
    pub async fn make_folder(
        &self,
        path: &str,
        mode: u32,
        is_recursive: bool,
    ) -> Result<Option<String>> {
        let output = self
            .change(path, Change::MakeFolder { mode, is_recursive })
            .await?;
        Ok((!output.stdout.is_empty()).then(|| answer(&output).into_owned()))
    }

    pub async fn link(&self, target: &str, path: &str) -> Result<()> {
        check_path(target)?;
        self.change(path, Change::Link { target }).await.map(drop)
    }

    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let (from, to) = (self.resolve(from).await?, self.resolve(to).await?);
        self.run(fs::rename(&from, &to), &[&from, &to])
            .await
            .map(drop)
    }

    pub async fn copy(&self, from: &str, to: &str, is_exclusive: bool) -> Result<()> {
        let Stat { mode, .. } = self.stat(from, true).await?;
        match mode & fs::TYPE_BITS {
            fs::FILE => {}
            fs::FOLDER => return Err(refusal("EISDIR")),
            _ => return Err(refusal("EINVAL")),
        }
        let source = &self.resolve(from).await?;
        self.change(
            to,
            Change::Copy {
                source,
                mode,
                is_exclusive,
            },
        )
        .await
        .map(drop)
    }

    pub async fn change(&self, path: &str, change: Change<'_>) -> Result<ExecOutput> {
        let path = self.resolve(path).await?;
        let mut request = self.request(fs::change(&path, &change));
        // These take as long as their files are large or many.
        if matches!(change, Change::Copy { .. } | Change::Remove { .. }) {
            request.script_timeout = None;
        }
        let _turn = self.turn().await;
        check(self.call.connection.exec(request).await?, &[&path])
    }

    async fn resolve(&self, path: &str) -> Result<String> {
        check_path(path)?;
        if path.starts_with('/') {
            return Ok(path.to_owned());
        }
        let path = join(&self.cwd, path);
        let path = self.call.under_workdir(self.access, &path).await?;
        check_path(&path).map(|()| path)
    }

    fn request(&self, args: Argv) -> ExecRequest {
        file_script(args, self.user.clone())
    }

    async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let turns = &self.access.to(&*self.call.connection).file_calls.0;
        turns.acquire().await.ok()
    }

    async fn run(&self, args: Argv, paths: &[&str]) -> Result<ExecOutput> {
        let _turn = self.turn().await;
        let mut script = Running::new(self.call.connection.clone(), self.request(args));
        script.allow(MAX_ANSWER_BYTES);
        check(script.finish().await?, paths)
    }
}

fn check_path(path: &str) -> Result<()> {
    match path.len() {
        0 => Err(refusal("ENOENT")),
        1..=MAX_PATH_BYTES => Ok(()),
        _ => Err(refusal("ENAMETOOLONG")),
    }
}

/// JavaScript makes Node's error of it.
fn refusal(errno: &'static str) -> Error {
    Error::File {
        class: SdkClass::FS,
        errno: Some(errno),
        message: errno.to_owned(),
    }
}

/// A tool's message repeats `paths`, which must not be taken for its own words.
fn check(output: ExecOutput, paths: &[&str]) -> Result<ExecOutput> {
    if matches!(output.code, Some(0 | fs::NO_TOOL)) {
        return Ok(output);
    }
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    let said = paths
        .iter()
        .filter(|path| path.contains('\n'))
        .fold(said, |said, path| said.replace(path, ""));
    Err(errno::told_in(&said).map_or_else(
        || {
            helper_failed(
                "A file call failed in the sandbox",
                &ExecOutput {
                    stdout: Vec::new(),
                    ..output
                },
            )
        },
        refusal,
    ))
}
