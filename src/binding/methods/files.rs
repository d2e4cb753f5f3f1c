//! Uploads and downloads of files, bundles and directories.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Method, guest_path, method, work};
use crate::binding::call::Caller;
use crate::binding::input::Input;
use crate::binding::mailbox::Backlog;
use crate::binding::value::{Value, object};
use crate::error::Result;
use crate::provider::Content;
use crate::runtime::directories::{
    DownloadOptions, Exclude, OnProgress, Progress, Report, Skip, Transfer, TransferOptions,
};
use crate::runtime::{Runtime, Target, Upload};

const PROGRESS_EVERY: Duration = Duration::from_millis(50);
const STICKY_BIT: u32 = 0o1000;

pub const METHODS: &[Method] = &[
    method("uploadFile", |runtime, args, _| {
        let (target, access) = (target(&runtime, args)?, Access::read(&args.options()?)?);
        let file = upload(&runtime, args, args, access)?;
        work(runtime.upload(target, vec![file]))
    }),
    method("uploadBundle", |runtime, args, _| {
        let (target, options) = (target(&runtime, args)?, args.options()?);
        let shared = Access::read(&options)?;
        let file = |file: &Input| upload(&runtime, args, file, Access::read(file)?.or(&shared));
        let files = options.get("files")?.list(file)?;
        work(runtime.upload(target, files))
    }),
    method("downloadFile", |runtime, args, _| {
        let target = target(&runtime, args)?;
        let source = guest_path(&runtime, args, &args.get("source")?)?;
        let max_bytes = args.options()?.get("maxBytes")?.optional(Input::limit)?;
        let max_bytes = max_bytes.filter(|bytes| *bytes < u64::MAX);
        let destination = args.get("destination")?;
        if !destination.is_truthy() {
            return work(async move {
                runtime
                    .read_file(&target, &source, max_bytes)
                    .await
                    .map(Value::Buffer)
            });
        }
        let destination = PathBuf::from(destination.string()?);
        work(async move {
            runtime
                .download_file(&target, &source, &destination, max_bytes)
                .await
        })
    }),
    method("uploadDirectory", |runtime, args, caller| {
        let (target, (host_dir, guest_dir)) = (target(&runtime, args)?, folders(&runtime, args)?);
        let (transfer, finish) = transfer(&args.options()?, caller, false)?;
        work(async move {
            let report = runtime.upload_directory(&target, &host_dir, &guest_dir, transfer);
            report
                .await
                .map(finish)
                .map_err(|error| error.blame("guestDir"))
        })
    }),
    method("downloadDirectory", |runtime, args, caller| {
        let (target, (host_dir, guest_dir)) = (target(&runtime, args)?, folders(&runtime, args)?);
        let options = download_options(&args.options()?)?;
        let (transfer, finish) = transfer(&args.options()?, caller, options.inside_links_only)?;
        work(async move {
            let report =
                runtime.download_directory(&target, &guest_dir, &host_dir, options, transfer);
            report
                .await
                .map(finish)
                .map_err(|error| error.blame("guestDir"))
        })
    }),
];

fn target(runtime: &Runtime, args: &Input) -> Result<Target> {
    // A file call has always taken any handle that has an id.
    let workdir = guest_path(runtime, args, &args.get("handle")?.get("workdir")?).ok();
    Ok(Target {
        name: args.sandbox()?,
        workdir,
    })
}

struct Access {
    mode: Option<u32>,
    owner: Option<String>,
}

impl Access {
    fn read(from: &Input) -> Result<Self> {
        Ok(Self {
            mode: from.get("mode")?.optional(mode)?,
            owner: from.get("owner")?.optional(owner)?,
        })
    }

    fn or(self, shared: &Self) -> Self {
        Self {
            mode: self.mode.or(shared.mode),
            owner: self.owner.or_else(|| shared.owner.clone()),
        }
    }
}

/// As Node takes it: a number, which may come from `stat`, or a string of octal digits.
fn mode(mode: &Input) -> Result<u32> {
    const REGULAR_FILE: u32 = 0o100_000;
    let bits = match mode.loose_string() {
        Ok(digits) => u32::from_str_radix(digits.trim().trim_start_matches("0o"), 8).ok(),
        Err(_) => mode.u32().ok().map(|bits| bits & !REGULAR_FILE),
    };
    match bits.filter(|bits| *bits <= 0o7777) {
        // It means nothing on a file, and 600, 644, 700 and 755 all have it.
        Some(bits) if bits & STICKY_BIT != 0 => Err(mode.invalid(
            "has the sticky bit, as a decimal 644 or 755 does. Write it in octal, as 0o755",
        )),
        Some(bits) => Ok(bits),
        None => Err(mode.invalid("must be permission bits, such as 0o755 or \"755\"")),
    }
}

fn owner(owner: &Input) -> Result<String> {
    let text = owner
        .u32()
        .map(|uid| uid.to_string())
        .or_else(|_| owner.string());
    let text = text.ok().filter(|text| !text.trim().is_empty());
    text.ok_or_else(|| owner.invalid("must be a user's name, a uid or \"uid:gid\""))
}

fn upload(
    runtime: &Runtime,
    args: &Input,
    file: &Input,
    Access { mode, owner }: Access,
) -> Result<Upload> {
    let source = file.get("source")?;
    let content = if source.is_string() {
        Content::HostFile(source.string()?.into())
    } else {
        Content::Bytes(source.bytes(usize::MAX)?)
    };
    Ok(Upload {
        content,
        destination: guest_path(runtime, args, &file.get("destination")?)?,
        mode,
        owner,
    })
}

fn folders(runtime: &Runtime, args: &Input) -> Result<(PathBuf, String)> {
    let host_dir = args.get("hostDir")?.filled_string()?;
    let guest_dir = args.get("guestDir")?;
    guest_dir.filled_string()?;
    Ok((host_dir.into(), guest_path(runtime, args, &guest_dir)?))
}

fn download_options(options: &Input) -> Result<DownloadOptions> {
    let limit = |key| options.get(key)?.optional(Input::limit);
    let inside_links_only = |links: &Input| match links.loose_string().as_deref() {
        Ok("inside") => Ok(true),
        Ok("all") => Ok(false),
        _ => Err(links.invalid(r#"must be "all" or "inside""#)),
    };
    let defaults = DownloadOptions::default();
    Ok(DownloadOptions {
        max_bytes: limit("maxBytes")?.unwrap_or(defaults.max_bytes),
        max_entries: limit("maxEntries")?.unwrap_or(defaults.max_entries),
        inside_links_only: options
            .get("links")?
            .optional(inside_links_only)?
            .unwrap_or_default(),
    })
}

/// Also gives what turns the report into the call's result, and posts its total as the last progress.
fn transfer(
    options: &Input,
    caller: &Caller,
    skips_links: bool,
) -> Result<(Transfer, impl FnOnce(Report) -> Value + Send + use<>)> {
    let patterns = options.get("exclude")?;
    let patterns = patterns.optional(|patterns| patterns.list(Input::filled_string))?;
    let chosen = TransferOptions {
        exclude: Exclude::new(&patterns.unwrap_or_default())?,
        preserve_timestamps: options.get("preserveTimestamps")?.flag()?,
        skip_vanished: options.get("skipVanished")?.flag()?,
    };
    let may_skip = skips_links || chosen.skip_vanished;
    let listener = (options.get("onProgress")?.callback()?).then(|| caller.clone());
    let on_progress = match listener.clone() {
        Some(caller) => throttled(caller),
        None => Box::new(drop),
    };
    let finish = move |Report { total, skipped }| {
        if let Some(caller) = listener {
            caller.post("onProgress", progress_value(total));
        }
        let skipped = may_skip.then(|| skipped.into_iter().map(skipped_value).collect::<Vec<_>>());
        object! { "entries": total.entries, "bytes": total.bytes, "skipped": skipped }
    };
    Ok((Transfer::new(chosen, on_progress), finish))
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

fn skipped_value((path, why): (String, Skip)) -> Value {
    let reason = match why {
        Skip::Vanished => "vanished",
        Skip::OutsideLink => "outside-link",
    };
    object! { "path": path, "reason": reason }
}
