//! Many small files in one round trip, with the result of uploading them one by one.
//!
//! File requests cannot be sent ahead, since an open truncates its file even when an earlier one
//! has failed. So a shell writes runs of small files, and stops at anything unusual. That file
//! goes by request, which either writes it or gives the exact error. A shell handles content a byte
//! at a time, so many files that are all new go through `tar`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use tar::{Builder, Header};

use super::{Files, SET_ID_BITS};
use crate::error::Result;
use crate::guest::calls;
use crate::provider::native::agent::exec::Commands;
use crate::provider::{
    BundleFile, Content, ExecDefaults, ExecRequest, FileOwner, MAX_FILE_NAME_BYTES, folder_of,
    parent_of,
};

/// A larger file is quicker by request.
const MAX_FILE_BYTES: usize = 64 * 1024;
const BATCH_BYTES: usize = 1 << 20;
/// A shell moves all of its arguments at each `shift`.
const BATCH_FILES: usize = 256;
/// Fewer are quicker by request than a shell is to start.
const MIN_BATCH_FILES: usize = 3;
/// Fewer are quicker through the shell than two more programs are to start.
const MIN_ARCHIVE_FILES: usize = 16;
/// They travel in one variable.
const MAX_ARCHIVE_PATHS_BYTES: usize = 120_000;
const BATCH_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_PATH_BYTES: usize = 4000;

/// Files with one owner, each with its content.
type Batch<'a> = Vec<(&'a BundleFile, Bytes)>;

impl Files {
    pub async fn upload_all(&self, files: &[BundleFile]) -> Result<()> {
        let mut rest = files;
        let (mut batch_files, mut may_be_new) = (BATCH_FILES, true);
        while !rest.is_empty() {
            let batch = gather(&rest[..rest.len().min(batch_files)]).await;
            let (count, mut by_request) = (batch.len(), batch.len().max(1));
            if count >= MIN_ARCHIVE_FILES && may_be_new {
                may_be_new = unpack(&batch, &self.commands).await?;
                if may_be_new {
                    rest = &rest[count..];
                    continue;
                }
            }
            if count >= MIN_BATCH_FILES {
                if let Some(written) = run_batch(batch, &self.commands).await {
                    rest = &rest[written..];
                    by_request = usize::from(written < count);
                    // What follows a stop is sent again, so batches shrink while stops are common.
                    batch_files = (written * 2).clamp(MIN_BATCH_FILES, BATCH_FILES);
                } else {
                    // Writing a file again does no harm, so it does not matter how far it got.
                    by_request = rest.len();
                }
            }
            for file in &rest[..by_request] {
                self.upload(&file.destination, &file.content, file.mode, file.owner)
                    .await?;
            }
            rest = &rest[by_request..];
        }
        Ok(())
    }
}

/// Whether all were written. If not, none was.
async fn unpack(batch: &Batch<'_>, commands: &Commands) -> Result<bool> {
    let Some((paths, archive)) = archive_of(batch) else {
        return Ok(false);
    };
    let mut request = request_for(
        batch,
        calls::bundle_of_new_files(),
        archive,
        &commands.defaults,
    );
    request.env.push(("MSB_PATHS".to_owned(), paths));
    match commands.run(request).await {
        Err(error) if error.is_connection_lost() => Err(error),
        outcome => Ok(outcome.is_ok_and(|output| output.stdout == b"unpacked\n")),
    }
}

/// With the list that `bundle-new.sh` takes. `None` if a path is unusual, or comes twice.
fn archive_of(batch: &Batch<'_>) -> Option<(String, Vec<u8>)> {
    let mut archive = Builder::new(Vec::new());
    let mut folders = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (file, content) in batch {
        let path = file
            .destination
            .trim_start_matches("./")
            .trim_start_matches('/');
        if !path
            .split('/')
            .all(|name| !name.is_empty() && is_plain(name))
        {
            return None;
        }
        for (slash, _) in path.match_indices('/') {
            folders.entry(&path[..=slash]).or_default();
        }
        folders
            .entry(folder_of(path))
            .or_default()
            .insert(path)
            .then_some(())?;
        let mut header = Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(file.mode.unwrap_or(0o644));
        archive.append_data(&mut header, path, &content[..]).ok()?;
    }
    let lines = (folders.iter()).flat_map(|(folder, files)| [folder].into_iter().chain(files));
    let paths = String::from_iter(lines.map(|path| format!("./{path}\n")));
    (paths.len() <= MAX_ARCHIVE_PATHS_BYTES).then_some((paths, archive.into_inner().ok()?))
}

/// How many files the shell wrote. `None` if there is no shell, or it did not say.
async fn run_batch(batch: Batch<'_>, commands: &Commands) -> Option<usize> {
    let count = batch.len();
    let output = commands
        .run(batch_request(batch, &commands.defaults))
        .await
        .ok()?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let written = stdout.lines().last()?.strip_prefix("written ")?;
    written.parse().ok().filter(|&written| written <= count)
}

/// The files at the start that fit in one batch.
async fn gather(files: &[BundleFile]) -> Batch<'_> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    if files.len() < MIN_BATCH_FILES {
        return batch;
    }
    for file in files {
        let path = file.destination.as_str();
        if bytes >= BATCH_BYTES || path.len() > MAX_PATH_BYTES || path.contains('\n') {
            break;
        }
        if file.owner != files[0].owner || file.mode.is_some_and(|mode| mode & SET_ID_BITS != 0) {
            break;
        }
        let content = small_content(&file.content).await;
        let Some(content) = content.filter(|content| content.len() <= MAX_FILE_BYTES) else {
            break;
        };
        bytes += content.len() + path.len();
        batch.push((file, content));
    }
    batch
}

fn batch_request(batch: Batch<'_>, defaults: &ExecDefaults) -> ExecRequest {
    let owner = batch.first().and_then(|(file, _)| file.owner);
    let chown = if matches!(owner, Some(FileOwner::Always(_))) {
        ",chown"
    } else {
        ""
    };
    let mut stdin = Vec::new();
    for (file, content) in &batch {
        let path = &file.destination;
        let mkdir = if has_plain_parent(path) { "mkdir" } else { "-" };
        let mode = file
            .mode
            .map_or("-".to_owned(), |mode| format!("{mode:04o}"));
        // The prefix keeps a path from being an option, or one of bash's own such as /dev/tcp.
        stdin.extend(format!("{mkdir}{chown}\n{mode}\n./{path}\n").bytes());
        stdin.extend(format_of(content));
        stdin.push(b'\n');
    }
    stdin.extend(b"end");
    request_for(&batch, calls::bundle(), stdin, defaults)
}

/// Paths and contents stay out of the arguments, which other users can read. `stdin` may be larger
/// than a pipe, since the scripts read all of it at once.
fn request_for(
    batch: &Batch<'_>,
    args: Vec<String>,
    stdin: Vec<u8>,
    defaults: &ExecDefaults,
) -> ExecRequest {
    // Of two values for one name the later wins, so this blanks the sandbox's variables.
    let blank = |(name, _): &(String, String)| (name.clone(), String::new());
    let mut env: Vec<_> = defaults.env.iter().map(blank).collect();
    env.extend(
        [("LC_ALL", "C"), ("TAR_OPTIONS", "")]
            .map(|(name, value)| (name.to_owned(), value.to_owned())),
    );
    let owner = batch.first().and_then(|(file, _)| file.owner);
    let owner = owner.map(FileOwner::ids).unwrap_or_default();
    ExecRequest {
        program: "/bin/sh".to_owned(),
        args,
        stdin: stdin.into(),
        // The agent's own, against which it resolves a relative path.
        cwd: Some("/".to_owned()),
        env,
        script_timeout: Some(BATCH_TIMEOUT),
        user: Some(format!("{}:{}", owner.uid, owner.gid)),
        max_output_bytes: Some(64),
        ..ExecRequest::default()
    }
}

/// Whether `mkdir -p` and the agent make the same folders for this file. They differ over dots.
fn has_plain_parent(path: &str) -> bool {
    let parent = parent_of(path.trim_start_matches("./"));
    parent.is_some_and(|parent| parent.split('/').all(is_plain))
}

fn is_plain(name: &str) -> bool {
    !matches!(name, "." | "..") && name.len() <= MAX_FILE_NAME_BYTES
}

async fn small_content(content: &Content) -> Option<Bytes> {
    match content {
        Content::Bytes(bytes) => Some(bytes.clone()),
        Content::HostFile(path) => {
            let path = path.clone();
            let read = tokio::task::spawn_blocking(move || read_if_small(&path));
            read.await.ok()?
        }
    }
}

/// Only a regular file, since it may have to be read again.
fn read_if_small(path: &Path) -> Option<Bytes> {
    let (metadata, limit) = (std::fs::metadata(path).ok()?, MAX_FILE_BYTES as u64);
    if !metadata.is_file() || metadata.len() > limit {
        return None;
    }
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).ok()?;
    file.take(limit + 1).read_to_end(&mut bytes).ok()?;
    Some(bytes.into())
}

/// One line, never empty, that `printf` turns back into `content`.
fn format_of(content: &[u8]) -> Vec<u8> {
    if content.is_empty() {
        return b"%s".to_vec();
    }
    let mut format = Vec::with_capacity(content.len() + content.len() / 4);
    for (index, &byte) in content.iter().enumerate() {
        // Besides printf's own, shells use 0x01 and 0x7F to 0x8F as marks inside their strings.
        if matches!(byte, 0 | 1 | b'\n' | b'\\' | b'%' | 0x7F..=0x8F) || (index, byte) == (0, b'-')
        {
            format.push(b'\\');
            format.extend([byte >> 6, byte >> 3 & 7, byte & 7].map(|digit| b'0' + digit));
        } else {
            format.push(byte);
        }
    }
    format
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_contents_are_on_stdin_alone() {
        let file = BundleFile {
            content: Content::Bytes(Bytes::new()),
            destination: "/secret-path".to_owned(),
            mode: Some(0o600),
            owner: None,
        };
        let batch = vec![(&file, Bytes::from("-secret-\n"))];
        let request = batch_request(batch, &ExecDefaults::default());
        assert!(!request.args.concat().contains("secret"));
        assert_eq!(
            request.stdin,
            "-\n0600\n.//secret-path\n\\055secret-\\012\nend"
        );
    }
}
