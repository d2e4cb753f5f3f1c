//! Uploads and downloads of files, bundles and directories.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Method, method, work};
use crate::binding::call::Caller;
use crate::binding::input::Input;
use crate::binding::mailbox::Backlog;
use crate::binding::value::{Value, object};
use crate::error::Result;
use crate::provider::{BundleFile, Content};
use crate::runtime::directories::{DownloadLimits, Exclude, OnProgress, Progress, Transfer};

const PROGRESS_EVERY: Duration = Duration::from_millis(50);
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

pub const METHODS: &[Method] = &[
    method("uploadFile", |runtime, args, _| {
        let (name, file) = (args.sandbox()?, file(args)?);
        work(async move { runtime.upload(&name, &[file]).await })
    }),
    method("uploadBundle", |runtime, args, _| {
        let (name, files) = (args.sandbox()?, args.options()?.get("files")?.list(file)?);
        work(async move { runtime.upload(&name, &files).await })
    }),
    method("downloadFile", |runtime, args, _| {
        let (name, source) = (args.sandbox()?, args.get("source")?.string()?);
        let destination = args.get("destination")?;
        if !destination.is_truthy() {
            return work(async move { runtime.read_file(&name, &source).await.map(Value::Buffer) });
        }
        let destination = PathBuf::from(destination.string()?);
        work(async move { runtime.download_file(&name, &source, &destination).await })
    }),
    method("uploadDirectory", |runtime, args, caller| {
        let (name, (host_dir, guest_dir)) = (args.sandbox()?, folders(args)?);
        let (transfer, finish) = transfer(&args.options()?, caller)?;
        work(async move {
            let total = runtime.upload_directory(&name, &host_dir, &guest_dir, transfer);
            total.await.map(finish)
        })
    }),
    method("downloadDirectory", |runtime, args, caller| {
        let (name, (host_dir, guest_dir)) = (args.sandbox()?, folders(args)?);
        let (options, defaults) = (args.options()?, DownloadLimits::default());
        let limits = DownloadLimits {
            max_bytes: limit(&options.get("maxBytes")?, defaults.max_bytes)?,
            max_entries: limit(&options.get("maxEntries")?, defaults.max_entries)?,
        };
        let (transfer, finish) = transfer(&options, caller)?;
        work(async move {
            let total = runtime.download_directory(&name, &guest_dir, &host_dir, limits, transfer);
            total.await.map(finish)
        })
    }),
];

fn file(file: &Input) -> Result<BundleFile> {
    let source = file.get("source")?;
    let content = if source.is_string() {
        Content::HostFile(source.string()?.into())
    } else {
        Content::Bytes(source.bytes(usize::MAX)?)
    };
    Ok(BundleFile {
        content,
        destination: file.get("destination")?.string()?,
    })
}

fn folders(args: &Input) -> Result<(PathBuf, String)> {
    let host_dir = args.get("hostDir")?.filled_string()?;
    Ok((host_dir.into(), args.get("guestDir")?.filled_string()?))
}

fn limit(limit: &Input, default: u64) -> Result<u64> {
    match limit.optional(Input::number)? {
        None => Ok(default),
        Some(f64::INFINITY) => Ok(u64::MAX),
        Some(_) => limit.whole_number(MAX_SAFE_INTEGER),
    }
}

/// Also gives what turns the total into the call's result, and reports it as the last progress.
fn transfer(
    options: &Input,
    caller: &Caller,
) -> Result<(Transfer, impl FnOnce(Progress) -> Value + Send + use<>)> {
    let patterns = options.get("exclude")?;
    let patterns = patterns.optional(|patterns| patterns.list(Input::filled_string))?;
    let exclude = Exclude::new(&patterns.unwrap_or_default())?;
    let listener = (options.get("onProgress")?.callback()?).then(|| caller.clone());
    let on_progress = match listener.clone() {
        Some(caller) => throttled(caller),
        None => Box::new(drop),
    };
    let finish = move |total| {
        if let Some(caller) = listener {
            caller.post("onProgress", progress_value(total));
        }
        progress_value(total)
    };
    Ok((Transfer::new(exclude, on_progress), finish))
}

/// Skips a report that comes too soon, or while JavaScript has yet to take the one before.
fn throttled(caller: Caller) -> OnProgress {
    let (due, undelivered) = (Mutex::new(Instant::now()), Arc::new(AtomicUsize::new(0)));
    Box::new(move |progress| {
        let (mut due, now) = (due.lock(), Instant::now());
        if now >= *due
            && let Some(backlog) = Backlog::add(&undelivered, 1, 0)
        {
            *due = now + PROGRESS_EVERY;
            let mut event = caller.event("onProgress", progress_value(progress));
            event.backlog = Some(backlog);
            caller.mailbox.post(event);
        }
    })
}

fn progress_value(progress: Progress) -> Value {
    object! { "entries": progress.entries, "bytes": progress.bytes }
}
