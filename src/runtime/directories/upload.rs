//! A host folder into the guest.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use super::{Entry, Transfer, blocking, guest_error, join, walk};
use crate::error::{Error, Result, SdkClass, summary};
use crate::provider::{Content, ExecRequest, FileSystem, Guest, Node, NodeKind, Owner, parent_of};
use crate::runtime::staging::SCRIPT_PATIENCE;

/// Builtins only, since an image need not have `id`.
const PRINT_IDS: &str = r#"while read -r key id rest; do
case $key in Uid: | Gid:) echo "$id" ;; esac; done </proc/self/status"#;
const PARENT_MODE: u32 = 0o755;

/// Who runs the sandbox's commands. Only the guest can turn a user's name into ids.
pub(super) async fn command_user(guest: &dyn Guest, shell: &str) -> Result<Owner> {
    let request = ExecRequest {
        program: shell.to_owned(),
        args: vec!["-c".to_owned(), PRINT_IDS.to_owned()],
        cwd: Some("/".to_owned()),
        patience: Some(SCRIPT_PATIENCE),
        ..ExecRequest::default()
    };
    let output = match guest.exec(request).await {
        // Where the shell does not start, nobody runs commands, and the files stay root's.
        Err(Error::Sdk { class, .. }) if class == SdkClass::GENERIC => return Ok(Owner::default()),
        output => output?,
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    let mut ids = stdout.lines().rev().map(str::parse);
    match (ids.next(), ids.next()) {
        (Some(Ok(gid)), Some(Ok(uid))) => Ok(Owner { uid, gid }),
        _ => Err(Error::Other(format!(
            "The sandbox's shell did not say which user it runs as, so nothing was uploaded: {}",
            summary(&String::from_utf8_lossy(&output.stderr))
        ))),
    }
}

struct Upload<'a> {
    files: &'a dyn FileSystem,
    host_dir: &'a Path,
    guest_dir: &'a str,
    owner: Owner,
    transfer: &'a Transfer,
}

pub(super) async fn run(
    files: &dyn FileSystem,
    host_dir: &Path,
    guest_dir: &str,
    owner: Owner,
    transfer: &Transfer,
) -> Result<()> {
    let upload = Upload {
        files,
        host_dir,
        guest_dir,
        owner,
        transfer,
    };
    // A source that cannot be read must not leave a folder in the guest.
    let entries = upload.list("").await?;
    let top = tokio::fs::metadata(host_dir).await;
    let top = top.map_err(|error| Error::host_io(host_dir, error))?;
    upload.make_top(mode_of(&top)).await?;
    walk(entries, |entry| upload.copy(entry)).await
}

impl Upload<'_> {
    /// Makes what is missing of the top folder and its parents, and changes nothing that exists.
    async fn make_top(&self, mode: u32) -> Result<()> {
        let mut missing = Vec::new();
        let mut next = Some(self.guest_dir);
        while let Some(path) = next {
            let name = path.rsplit('/').next().unwrap_or_default();
            match self.files.stat(path).await? {
                Some(node) if node.kind == NodeKind::Folder => break,
                Some(_) => return Err(guest_error(path, "it exists, and is not a folder")),
                None if name == ".." => return Err(guest_error(path, "it does not exist")),
                None if matches!(name, "" | ".") => {}
                None => missing.push(path),
            }
            next = parent_of(path);
        }
        for (index, path) in missing.iter().enumerate().rev() {
            let mode = if index == 0 { mode } else { PARENT_MODE };
            self.files.put_folder(path, mode, self.owner).await?;
        }
        Ok(())
    }

    async fn copy(&self, Entry { path, node }: Entry) -> Result<Vec<Entry>> {
        let (source, target) = (self.host_dir.join(&path), join(self.guest_dir, &path));
        let (files, owner) = (self.files, self.owner);
        let mut beneath = Vec::new();
        match node.kind {
            NodeKind::Folder => {
                files.put_folder(&target, node.mode, owner).await?;
                beneath = self.list(&path).await?;
            }
            NodeKind::File => {
                let _room = self.transfer.room_for(node.size).await;
                let on_bytes = |bytes| self.transfer.advance(0, bytes);
                let content = Content::HostFile(source);
                (files.put_file(&target, &content, node.mode, owner, &on_bytes)).await?;
            }
            NodeKind::Link => {
                let points_at = blocking(move || link_target(&source)).await?;
                files.put_link(&target, &points_at, owner).await?;
            }
            NodeKind::Special | NodeKind::Unknown => return Ok(beneath),
        }
        self.transfer.advance(1, 0);
        Ok(beneath)
    }

    async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let (source, folder): (PathBuf, _) = match folder {
            "" => (self.host_dir.to_owned(), String::new()),
            folder => (self.host_dir.join(folder), folder.to_owned()),
        };
        let exclude = self.transfer.exclude.clone();
        blocking(move || {
            let unreadable = |error| Error::host_io(&source, error);
            let mut entries = Vec::new();
            for found in fs::read_dir(&source).map_err(unreadable)? {
                let found = found.map_err(unreadable)?;
                let raw_name = found.file_name();
                let name = raw_name.to_string_lossy();
                let path = join(&folder, &name);
                if exclude.matches(&name, &path) {
                    continue;
                }
                if raw_name.to_str().is_none() {
                    let problem =
                        "its name is not UTF-8; rename it, or leave it out with `exclude`";
                    return Err(Error::host_io(&found.path(), problem));
                }
                let metadata = found.metadata();
                let metadata = metadata.map_err(|error| Error::host_io(&found.path(), error))?;
                let node = node_of(&metadata);
                entries.push(Entry { path, node });
            }
            Ok(entries)
        })
        .await
    }
}

fn link_target(link: &Path) -> Result<String> {
    let target = fs::read_link(link).map_err(|error| Error::host_io(link, error))?;
    let target = target.to_str();
    let target = target.ok_or_else(|| Error::host_io(link, "its target is not UTF-8"))?;
    Ok(target.replace(std::path::MAIN_SEPARATOR, "/"))
}

fn node_of(metadata: &Metadata) -> Node {
    let kind = match metadata.file_type() {
        kind if kind.is_symlink() => NodeKind::Link,
        kind if kind.is_dir() => NodeKind::Folder,
        kind if kind.is_file() => NodeKind::File,
        _ => NodeKind::Special,
    };
    Node {
        kind,
        mode: mode_of(metadata),
        size: metadata.len(),
    }
}

#[cfg(unix)]
fn mode_of(metadata: &Metadata) -> u32 {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o7777
}

/// Windows does not say which files are programs, so all may run.
#[cfg(not(unix))]
fn mode_of(metadata: &Metadata) -> u32 {
    if metadata.is_file() && metadata.permissions().readonly() {
        0o555
    } else {
        0o755
    }
}
