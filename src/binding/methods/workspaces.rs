//! `runtime.workspace`.

use std::time::Duration;

use bytes::Bytes;
use guest_protocol::fs::Edit;
use guest_protocol::tools::{Glob, GlobMatch, Grep};

use super::files::target;
use super::prelude::*;
use crate::binding::options::max_output_bytes;
use crate::error::Error;
use crate::provider::{Pairs, join};
use crate::runtime::files::fs::View;
use crate::runtime::workspaces::{GrepResult, RunResult, ShellCommand, Workspace};
use crate::text::lossy;

const MAX_TEXT_BYTES: usize = 8 << 20;
const MAX_CONTEXT_LINES: u32 = 1000;
const DEFAULT_GREP_MATCHES: u64 = 10_000;
const DEFAULT_GLOB_MATCHES: u64 = 100_000;
const TEXT: &str = "string | Uint8Array";

#[derive(FromJs)]
pub(super) struct Site {
    handle: Handle,
    #[js(read = Input::options)]
    workspace: WorkspaceOptions,
}

#[derive(Options, Clone)]
pub(super) struct WorkspaceOptions {
    cwd: Option<GuestPath>,
    #[js(read = optional(user), ts = USER)]
    user: Option<String>,
    #[js(read = Input::sparse_env, ts = SPARSE_STRINGS)]
    env: Pairs,
}

#[derive(Options)]
struct GrepOptions {
    path: Option<GuestPath>,
    #[js(read = globs, ts = "string | Array<string> | undefined")]
    glob: Vec<String>,
    regex: bool,
    ignore_case: bool,
    include_hidden: bool,
    include_ignored: bool,
    include_binary: bool,
    context_lines: Option<u32>,
    #[js(read = optional(Input::limit))]
    max_matches: Option<u64>,
    #[js(read = optional(Input::limit))]
    max_matches_per_file: Option<u64>,
    _signal: Given,
}

#[derive(Options)]
struct GlobOptions {
    path: Option<GuestPath>,
    #[js(read = optional(Input::limit))]
    max_matches: Option<u64>,
    _signal: Given,
}

#[derive(Options)]
struct EditOptions {
    #[js(read = |text| text.bytes(MAX_TEXT_BYTES), ts = TEXT)]
    old_text: Bytes,
    #[js(read = |text| text.bytes(MAX_TEXT_BYTES), ts = TEXT)]
    new_text: Bytes,
    all: bool,
    _signal: Given,
}

#[derive(FromJs)]
struct ShellOptions {
    #[js(read = optional(Input::filled_string))]
    key: Option<String>,
    cwd: Option<GuestPath>,
    #[js(read = Input::sparse_env, ts = SPARSE_STRINGS)]
    env: Pairs,
    #[js(read = optional(timeout))]
    timeout_ms: Option<Duration>,
    _signal: Given,
}

#[derive(Options)]
struct WorkspaceRunOptions {
    #[js(flatten)]
    rest: ShellOptions,
    #[js(read = optional(max_output_bytes))]
    max_output_bytes: Option<usize>,
}

#[derive(Options)]
struct WorkspaceStartOptions {
    #[js(flatten)]
    rest: ShellOptions,
    interactive: bool,
    separate_stderr: bool,
}

#[derive(ToJs)]
struct GlobResult {
    matches: Vec<PathMatch>,
    #[js(ts = "boolean")]
    truncated: bool,
}

#[derive(ToJs)]
struct PathMatch {
    path: String,
    #[js(ts = r#""file" | "directory" | "other""#)]
    kind: &'static str,
    #[js(ts = "boolean")]
    is_symbolic_link: bool,
    size: u64,
    mtime_ms: i64,
}

#[derive(ToJs)]
struct EditResult {
    replaced: u64,
}

impl WorkspaceOptions {
    pub(super) fn of(self, call: &Call, handle: &Handle) -> Result<Workspace> {
        let view = View {
            target: target(call, handle),
            user: self.user,
            cwd: self.cwd.map(|cwd| handle.resolve(call, cwd)).transpose()?,
        };
        Ok(Workspace {
            view,
            env: self.env,
        })
    }
}

impl Site {
    pub(super) fn workspace(&self, call: &Call) -> Result<Workspace> {
        self.workspace.clone().of(call, &self.handle)
    }

    /// Gives `path` too, with its `~` expanded. A model means the workspace by an empty one.
    fn open(self, call: &Call, path: Option<GuestPath>) -> Result<(Workspace, String)> {
        let path = path
            .map(|path| self.handle.resolve(call, path))
            .transpose()?;
        let path = path.filter(|path| !path.is_empty());
        Ok((
            self.workspace.of(call, &self.handle)?,
            path.unwrap_or_else(|| ".".to_owned()),
        ))
    }

    fn command(
        self,
        call: &Call,
        text: String,
        options: ShellOptions,
    ) -> Result<(Workspace, ShellCommand)> {
        let (workspace, cwd) = self.open(call, options.cwd)?;
        let command = ShellCommand {
            text,
            key: options.key,
            cwd,
            env: options.env,
            timeout: options.timeout_ms,
            interactive: false,
            separate_stderr: false,
        };
        Ok((workspace, command))
    }
}

#[method(of = "workspace")]
async fn resolve(call: Call, #[js(flatten)] site: Site, path: Option<GuestPath>) -> Result<String> {
    let (workspace, path) = site.open(&call, path)?;
    call.workspaces.resolve(&workspace, &path).await
}

#[method(of = "workspace")]
async fn create(call: Call, #[js(flatten)] site: Site) -> Result<()> {
    call.workspaces.create(site.open(&call, None)?.0).await
}

#[method(of = "workspace")]
async fn grep(
    call: Call,
    #[js(flatten)] site: Site,
    pattern: String,
    options: GrepOptions,
) -> Result<GrepResult> {
    let (workspace, path) = site.open(&call, options.path)?;
    let grep = Grep {
        pattern,
        path,
        globs: options.glob,
        is_regex: options.regex,
        ignores_case: options.ignore_case,
        includes_hidden: options.include_hidden,
        includes_ignored: options.include_ignored,
        includes_binary: options.include_binary,
        context_lines: options.context_lines.unwrap_or(0),
        max_matches: options.max_matches.unwrap_or(DEFAULT_GREP_MATCHES),
        max_matches_per_file: options.max_matches_per_file.unwrap_or(u64::MAX),
    };
    if grep.context_lines > MAX_CONTEXT_LINES {
        return Err(Error::invalid(
            "contextLines",
            format!("must be at most {MAX_CONTEXT_LINES}"),
        ));
    }
    call.workspaces.grep(&workspace, grep).await
}

#[method(of = "workspace")]
async fn glob(
    call: Call,
    #[js(flatten)] site: Site,
    pattern: String,
    options: GlobOptions,
) -> Result<GlobResult> {
    let (workspace, path) = site.open(&call, options.path)?;
    let glob = Glob {
        patterns: vec![pattern],
        excluded: Vec::new(),
        path,
        includes_hidden: true,
        is_detailed: true,
        max_matches: options.max_matches.unwrap_or(DEFAULT_GLOB_MATCHES),
    };
    let (top, found) = call.files.glob(&workspace.view, glob).await?;
    Ok(GlobResult {
        matches: found
            .matches
            .into_iter()
            .map(|found| path_match(&top, found))
            .collect(),
        truncated: found.is_truncated,
    })
}

#[method(of = "workspace")]
fn edit(
    call: Call,
    #[js(flatten)] site: Site,
    path: GuestPath,
    options: EditOptions,
) -> Result<impl Future<Output = Result<EditResult>>> {
    if options.old_text.is_empty() {
        return Err(Error::invalid("oldText", "must not be empty"));
    }
    let (workspace, path) = site.open(&call, Some(path))?;
    let edit = Edit {
        path,
        old: options.old_text,
        new: options.new_text,
        replaces_all: options.all,
    };
    let edited = call.workspaces.edit(workspace, edit);
    Ok(async {
        Ok(EditResult {
            replaced: edited.await?,
        })
    })
}

#[method(of = "workspace")]
async fn run(
    call: Call,
    #[js(flatten)] site: Site,
    #[js(read = command)] command: String,
    options: WorkspaceRunOptions,
) -> Result<RunResult> {
    let (workspace, command) = site.command(&call, command, options.rest)?;
    call.workspaces
        .run(workspace, command, options.max_output_bytes)
        .await
}

/// Gives the session id.
#[method(of = "workspace")]
async fn start(
    call: Call,
    #[js(flatten)] site: Site,
    #[js(read = command)] command: String,
    options: WorkspaceStartOptions,
) -> Result<String> {
    let (workspace, mut command) = site.command(&call, command, options.rest)?;
    command.interactive = options.interactive;
    command.separate_stderr = options.separate_stderr;
    Ok(call.workspaces.start(workspace, command).await?.session_id)
}

fn path_match(top: &str, found: GlobMatch) -> PathMatch {
    let path = lossy(found.path.into());
    let target = found.target.unwrap_or_default();
    PathMatch {
        path: if path.starts_with('/') {
            path
        } else {
            join(top, &path)
        },
        kind: match target.kind >> 12 {
            0o10 => "file",
            0o4 => "directory",
            _ => "other",
        },
        is_symbolic_link: found.kind >> 12 == 0o12,
        size: target.bytes,
        mtime_ms: target.modified_ms,
    }
}

fn globs(globs: &Input) -> Result<Vec<String>> {
    let mut globs = match globs.is_array() {
        true => globs.list(Input::string)?,
        false => Vec::from_iter(optional(Input::string)(globs)?),
    };
    globs.retain(|glob| !glob.is_empty());
    Ok(globs)
}

fn timeout(ms: &Input) -> Result<Duration> {
    match ms.number()? {
        f64::INFINITY => Ok(Duration::MAX),
        _ => positive_time(ms),
    }
}
