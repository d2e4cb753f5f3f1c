//! Many small files in one round trip, with the result of uploading them one by one.
//!
//! File requests cannot be sent ahead, since an open truncates its file even when an earlier one
//! has failed. So a shell writes runs of small files, and stops at anything unusual. That file
//! goes by request, which either writes it or gives the exact error.

use std::fmt::Write;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;

use super::Files;
use crate::error::Result;
use crate::provider::native::exec;
use crate::provider::{BundleFile, Content, ExecDefaults, ExecRequest, parent_of};

const SCRIPT: &str = include_str!("bundle.sh");
/// Under the kernel's 128 KiB for one variable.
const MAX_VALUE_BYTES: usize = 120 * 1024;
/// With one more file, still well under the kernel's 2 MiB for all variables.
const BATCH_BYTES: usize = 1 << 20;
/// A shell finds its variables in short lists, which more files would make long.
const BATCH_FILES: usize = 256;
/// Fewer are quicker by request than a shell is to start.
const MIN_BATCH_FILES: usize = 3;
const BATCH_PATIENCE: Duration = Duration::from_secs(120);
const MAX_PATH_BYTES: usize = 4000;
const MAX_NAME_BYTES: usize = 255;

/// A file's content as `printf` takes it.
enum Printable {
    Text(String),
    Format(String),
}

impl Files {
    pub async fn upload_all(&self, files: &[BundleFile], defaults: &ExecDefaults) -> Result<()> {
        let mut rest = files;
        let mut batch_files = BATCH_FILES;
        while !rest.is_empty() {
            let batch = gather(&rest[..rest.len().min(batch_files)]).await;
            let (count, mut by_request) = (batch.len(), batch.len().max(1));
            if count >= MIN_BATCH_FILES {
                if let Some(written) = self.run_batch(batch, defaults).await {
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
                self.upload(&file.destination, &file.content).await?;
            }
            rest = &rest[by_request..];
        }
        Ok(())
    }

    /// How many files the shell wrote. `None` if there is no shell, or it did not say.
    async fn run_batch(
        &self,
        batch: Vec<(&str, Printable)>,
        defaults: &ExecDefaults,
    ) -> Option<usize> {
        let count = batch.len();
        let request = batch_request(batch, defaults);
        let output = exec::run(&self.link, self, defaults, request).await.ok()?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        let written = stdout.lines().last()?.strip_prefix("written ")?;
        written.parse().ok().filter(|&written| written <= count)
    }
}

/// The files at the start that fit in one batch.
async fn gather(files: &[BundleFile]) -> Vec<(&str, Printable)> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    if files.len() < MIN_BATCH_FILES {
        return batch;
    }
    for file in files {
        if bytes >= BATCH_BYTES || file.destination.len() > MAX_PATH_BYTES {
            break;
        }
        let content = small_content(&file.content).await;
        let Some(content) = content.and_then(|content| printable(&content)) else {
            break;
        };
        let (Printable::Text(value) | Printable::Format(value)) = &content;
        bytes += value.len() + file.destination.len();
        batch.push((file.destination.as_str(), content));
    }
    batch
}

/// Paths and contents travel in the environment, which other users cannot read as they can
/// arguments. The script's first line, made of our own words alone, turns them into arguments.
fn batch_request(batch: Vec<(&str, Printable)>, defaults: &ExecDefaults) -> ExecRequest {
    // Of two values for one name the later wins, so this blanks the sandbox's variables.
    let blank = |(name, _): &(String, String)| (name.clone(), String::new());
    let mut env: Vec<_> = defaults.env.iter().map(blank).collect();
    env.push(("LC_ALL".to_owned(), "C".to_owned()));
    let (mut set, mut unset) = ("set --".to_owned(), "unset".to_owned());
    for (index, (path, content)) in batch.into_iter().enumerate() {
        let folder = if has_plain_parent(path) { "mkdir" } else { "-" };
        let (form, content) = match content {
            Printable::Text(text) => ("text", text),
            Printable::Format(format) => ("format", format),
        };
        let _ = write!(set, r#" {folder} {form} "$p{index}" "$c{index}""#);
        let _ = write!(unset, " p{index} c{index}");
        // The prefix keeps a path from being an option, or one of bash's own such as /dev/tcp.
        env.push((format!("p{index}"), format!("./{path}")));
        env.push((format!("c{index}"), content));
    }
    ExecRequest {
        program: "/bin/sh".to_owned(),
        args: vec!["-c".to_owned(), format!("{set}; {unset}\n{SCRIPT}")],
        // The agent's own, against which it resolves a relative path.
        cwd: Some("/".to_owned()),
        env,
        patience: Some(BATCH_PATIENCE),
        as_root: true,
        max_output_bytes: Some(64),
        ..ExecRequest::default()
    }
}

/// Whether `mkdir -p` and the agent make the same folders for this file. They differ over dots.
fn has_plain_parent(path: &str) -> bool {
    let is_plain = |name: &str| !matches!(name, "." | "..") && name.len() <= MAX_NAME_BYTES;
    let parent = parent_of(path.trim_start_matches("./"));
    parent.is_some_and(|parent| parent.split('/').all(is_plain))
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
    let (metadata, limit) = (std::fs::metadata(path).ok()?, MAX_VALUE_BYTES as u64);
    if !metadata.is_file() || metadata.len() > limit {
        return None;
    }
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).ok()?;
    file.take(limit + 1).read_to_end(&mut bytes).ok()?;
    Some(bytes.into())
}

/// `None` if it does not fit in a variable.
fn printable(content: &[u8]) -> Option<Printable> {
    if content.len() > MAX_VALUE_BYTES {
        return None;
    }
    if let Ok(text) = str::from_utf8(content)
        && !text.contains('\0')
    {
        return Some(Printable::Text(text.to_owned()));
    }
    let mut format = String::with_capacity(content.len() * 3);
    for &byte in content {
        if byte.is_ascii() && !matches!(byte, 0 | b'\\' | b'%' | b'-') {
            format.push(byte.into());
        } else {
            format.push('\\');
            for digit in [byte >> 6, byte >> 3 & 7, byte & 7] {
                format.push((b'0' + digit).into());
            }
        }
    }
    (format.len() <= MAX_VALUE_BYTES).then_some(Printable::Format(format))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_paths_nor_contents_are_in_the_arguments() {
        let batch = vec![("/secret-path", Printable::Text("secret-text".to_owned()))];
        let request = batch_request(batch, &ExecDefaults::default());
        assert!(!request.args.concat().contains("secret"));
        assert!(request.env.iter().any(|(_, value)| value == "secret-text"));
    }
}
