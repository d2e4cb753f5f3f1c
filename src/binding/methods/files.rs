//! Uploads and downloads of files, bundles and directories.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use napi::ValueType;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::prelude::*;
use crate::provider::{Content, blocking};
use crate::runtime::files::directories::{self, Exclude, Gitignore, Progress, Report, Transfer};
use crate::runtime::files::{Target, Upload};

const PROGRESS_EVERY: Duration = Duration::from_millis(50);
const STICKY_BIT: u32 = 0o1000;

#[derive(FromJs)]
struct Access {
    #[js(read = optional(mode), ts = "number | string | undefined")]
    mode: Option<u32>,
    #[js(read = optional(user), ts = USER)]
    owner: Option<String>,
}

#[derive(Options)]
struct UploadOptions {
    #[js(flatten)]
    access: Access,
    _signal: Given,
}

#[derive(Options)]
struct BundleOptions {
    #[js(flatten)]
    shared: UploadOptions,
    files: Vec<BundleFile>,
}

#[derive(Options)]
struct BundleFile {
    #[js(flatten)]
    file: File,
    #[js(flatten)]
    access: Access,
}

#[derive(FromJs)]
struct File {
    #[js(read = content)]
    source: Content,
    destination: GuestPath,
}

#[derive(Options)]
struct DownloadOptions {
    #[js(read = optional(Input::limit))]
    max_bytes: Option<u64>,
    _signal: Given,
}

#[derive(FromJs)]
struct Folders {
    #[js(read = host_dir)]
    host_dir: PathBuf,
    #[js(read = |path| path.filled_string().and_then(|_| GuestPath::read(path)))]
    guest_dir: GuestPath,
}

#[derive(Options)]
struct DirectoryOptions {
    #[js(read = optional(|globs| globs.list(Input::filled_string)))]
    exclude: Option<Vec<String>>,
    preserve_timestamps: bool,
    skip_vanished: bool,
    skip_unchanged: bool,
    delete: bool,
    #[js(read = gitignore, ts = "boolean | readonly string[] | undefined")]
    gitignore: Option<Vec<String>>,
    on_progress: Option<Callback<Progress>>,
    _signal: Given,
}

#[derive(Options)]
struct UploadDirectoryOptions {
    #[js(flatten)]
    rest: DirectoryOptions,
    atomic: bool,
    #[js(read = optional(user), ts = USER)]
    owner: Option<String>,
}

#[derive(Options)]
struct DownloadDirectoryOptions {
    #[js(flatten)]
    rest: DirectoryOptions,
    #[js(flatten)]
    limits: DownloadLimits,
}

#[derive(FromJs)]
pub(super) struct DownloadLimits {
    #[js(read = optional(Input::limit))]
    max_bytes: Option<u64>,
    #[js(read = optional(Input::limit))]
    max_entries: Option<u64>,
    #[js(read = optional(is_inside_only), ts = r#""all" | "inside" | undefined"#)]
    links: Option<bool>,
    overwrite: bool,
}

#[method]
fn upload_file(
    call: Call,
    handle: Handle,
    #[js(flatten)] file: File,
    options: UploadOptions,
) -> Result<impl Future<Output = Result<()>>> {
    let upload = file.into_upload(&call, &handle, options.access)?;
    Ok(call
        .files
        .clone()
        .upload(target(&call, &handle), vec![upload]))
}

#[method]
fn upload_bundle(
    call: Call,
    handle: Handle,
    options: BundleOptions,
) -> Result<impl Future<Output = Result<()>>> {
    let shared = options.shared.access;
    let uploads = options
        .files
        .into_iter()
        .map(|BundleFile { file, access }| {
            let (mode, owner) = (
                access.mode.or(shared.mode),
                access.owner.or_else(|| shared.owner.clone()),
            );
            file.into_upload(&call, &handle, Access { mode, owner })
        });
    let uploads = uploads.collect::<Result<_>>()?;
    Ok(call.files.clone().upload(target(&call, &handle), uploads))
}

#[method]
async fn download_file(
    call: Call,
    handle: Handle,
    source: GuestPath,
    #[js(read = |to| to.is_truthy().then(|| host_path(to)).transpose())] destination: Option<
        PathBuf,
    >,
    options: DownloadOptions,
) -> Result<Option<Bytes>> {
    let (target, source) = (target(&call, &handle), handle.resolve(&call, source)?);
    let max_bytes = options.max_bytes;
    let Some(to) = destination else {
        return Ok(Some(
            call.files.read(&target, &source, max_bytes).await?.into(),
        ));
    };
    call.files
        .download(&target, &source, &to, max_bytes)
        .await
        .map(|()| None)
}

#[method]
fn upload_directory(
    call: Call,
    handle: Handle,
    #[js(flatten)] folders: Folders,
    options: UploadDirectoryOptions,
) -> Result<impl Future<Output = Result<Report>>> {
    let (target, to) = (
        target(&call, &handle),
        handle.resolve(&call, folders.guest_dir)?,
    );
    let arrival = call.files.arrive(&target);
    Ok(async move {
        let copy = |transfer| {
            call.files.upload_directory(
                &target,
                &folders.host_dir,
                (&to, options.owner.as_deref()),
                transfer,
                arrival,
            )
        };
        let folders = spellings(&folders.host_dir, &to, &handle, &call).await?;
        options.rest.transfer(&folders, options.atomic, copy).await
    })
}

#[method]
fn download_directory(
    call: Call,
    handle: Handle,
    #[js(flatten)] folders: Folders,
    options: DownloadDirectoryOptions,
) -> Result<impl Future<Output = Result<Report>>> {
    let (target, from) = (
        target(&call, &handle),
        handle.resolve(&call, folders.guest_dir)?,
    );
    let limits = options.limits.into();
    let arrival = call.files.arrive(&target);
    Ok(async move {
        let copy = |transfer| {
            call.files.download_directory(
                &target,
                &from,
                &folders.host_dir,
                limits,
                transfer,
                arrival,
            )
        };
        let folders = spellings(&folders.host_dir, &from, &handle, &call).await?;
        options.rest.transfer(&folders, false, copy).await
    })
}

pub(super) fn target(call: &Call, handle: &Handle) -> Target {
    // A file call takes any handle that has an id.
    Target {
        sandbox: handle.sandbox.clone(),
        workdir: handle.cwd(call, None).ok().flatten(),
    }
}

/// The ways in which a pattern that is a whole path may begin with one of a copy's two folders.
async fn spellings(
    host_dir: &Path,
    guest_dir: &str,
    handle: &Handle,
    call: &Call,
) -> Result<Vec<String>> {
    let given = host_dir.to_owned();
    let real = blocking(move || Ok(dunce::canonicalize(given).ok())).await?;
    let on_host = std::path::absolute(host_dir).into_iter().chain(real);
    let on_host = on_host.map(|folder| (folder, std::env::home_dir()));
    let in_guest = (
        PathBuf::from(guest_dir),
        handle.home(call).map(PathBuf::from),
    );
    let mut spellings = Vec::new();
    for (folder, home) in on_host.chain([in_guest]) {
        let from_home =
            home.and_then(|home| Some(Path::new("~").join(folder.strip_prefix(home).ok()?)));
        let whole = Some(folder).filter(|folder| folder.has_root());
        spellings.extend(
            whole
                .into_iter()
                .chain(from_home)
                .map(|path| path.display().to_string()),
        );
    }
    Ok(spellings)
}

impl From<DownloadLimits> for directories::DownloadOptions {
    fn from(given: DownloadLimits) -> Self {
        let usual = Self::default();
        Self {
            max_bytes: given.max_bytes.unwrap_or(usual.max_bytes),
            max_entries: given.max_entries.unwrap_or(usual.max_entries),
            inside_links_only: given.links.unwrap_or(usual.inside_links_only),
            overwrite: given.overwrite,
        }
    }
}

impl File {
    fn into_upload(self, call: &Call, handle: &Handle, access: Access) -> Result<Upload> {
        Ok(Upload {
            content: self.source,
            destination: handle.resolve(call, self.destination)?,
            mode: access.mode,
            owner: access.owner,
        })
    }
}

impl DirectoryOptions {
    /// Skips a report that comes too soon, or while JavaScript has yet to take the one before.
    /// The total is always the last.
    async fn transfer<Copy: Future<Output = Result<Report>>>(
        self,
        folders: &[String],
        atomic: bool,
        copy: impl FnOnce(Transfer) -> Copy,
    ) -> Result<Report> {
        let options = directories::TransferOptions {
            exclude: Exclude::new(&self.exclude.unwrap_or_default(), folders)?,
            preserve_timestamps: self.preserve_timestamps,
            skip_vanished: self.skip_vanished,
            skip_unchanged: self.skip_unchanged,
            delete: self.delete,
            gitignore: (self.gitignore).map(|lines| Gitignore::new(&lines, folders)),
            atomic,
        };
        let callback = self.on_progress.map(Arc::new);
        let listener = callback.clone();
        let (due, room) = (Mutex::new(Instant::now()), Arc::new(Semaphore::new(1)));
        let on_progress = Box::new(move |progress| {
            let (mut due, now) = (due.lock(), Instant::now());
            if let Some(listener) = listener.as_ref().filter(|_| now >= *due)
                && let Ok(backlog) = room.clone().try_acquire_owned()
            {
                *due = now + PROGRESS_EVERY;
                listener.post(progress, Some(backlog));
            }
        });
        let report = copy(Transfer::new(options, on_progress)).await;
        let report @ Report { entries, bytes, .. } =
            report.map_err(|error| error.blame("guestDir"))?;
        callback.inspect(|callback| callback.post(Progress { entries, bytes }, None));
        Ok(report)
    }
}

fn content(source: &Input) -> Result<Content> {
    Ok(match source.kind {
        ValueType::String => Content::HostFile(host_path(source)?),
        _ => Content::Bytes(source.bytes(usize::MAX)?),
    })
}

pub(super) fn host_dir(input: &Input) -> Result<PathBuf> {
    input.filled_string().and_then(|_| host_path(input))
}

/// The lines to add, if the option is on.
fn gitignore(option: &Input) -> Result<Option<Vec<String>>> {
    if option.is_array() {
        return option.list(Input::string).map(Some);
    }
    let is_on =
        (option.flag()).map_err(|_| option.invalid("must be a boolean or a list of lines"))?;
    Ok(is_on.then(Vec::new))
}

fn is_inside_only(links: &Input) -> Result<bool> {
    match links.loose_string().as_deref() {
        Ok(word @ ("all" | "inside")) => Ok(word == "inside"),
        _ => Err(links.invalid(r#"must be "all" or "inside""#)),
    }
}

/// As Node takes it: a number, which may come from `stat`, or a string of octal digits.
fn mode(mode: &Input) -> Result<u32> {
    const REGULAR_FILE: u32 = 0o100_000;
    let bits = match mode.loose_string() {
        Ok(digits) => u32::from_str_radix(digits.trim().trim_start_matches("0o"), 8).ok(),
        Err(_) => u32::read(mode).ok().map(|bits| bits & !REGULAR_FILE),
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
