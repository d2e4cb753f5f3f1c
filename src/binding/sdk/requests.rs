//! What the core asks of an injected SDK, and what comes back. A `target` is a kept value's id.

use bytes::Bytes;
use relay_macros::{FromJs, ToJs};

use super::{Kept, if_string};
use crate::binding::input::{FromJs, Input, optional};
use crate::binding::value::Value;
use crate::error::Result;
use crate::provider::{BackendConfig, Pairs};

#[derive(ToJs)]
#[js(reply = BackendReply)]
pub struct Backend;

#[derive(ToJs)]
#[js(reply = ScopeReply)]
pub struct OpenScope;

#[derive(ToJs)]
#[js(reply = ())]
pub struct EndScope {
    pub target: u32,
    pub step: ScopeStep,
}

#[derive(ToJs)]
#[js(reply = ())]
pub struct NextTurn;

#[derive(ToJs)]
#[js(reply = Kept)]
pub struct Create {
    pub name: String,
    pub source: String,
    pub is_snapshot: bool,
    pub cpus: Option<u8>,
    pub memory_mib: Option<u32>,
    pub idle_timeout_seconds: Option<u32>,
    pub max_duration_seconds: Option<u32>,
    pub workdir: Option<String>,
    pub env: Pairs,
    pub labels: Pairs,
    pub detached: bool,
    pub replace: bool,
}

#[derive(ToJs)]
#[js(reply = Option<FoundReply>)]
pub struct Get {
    pub name: String,
}

#[derive(ToJs)]
#[js(reply = Option<PageReply>)]
pub struct ListPage {
    pub limit: f64,
    pub labels: Pairs,
    pub cursor: Option<String>,
}

#[derive(ToJs)]
#[js(reply = Kept)]
pub struct Connect {
    pub target: u32,
    pub timeout_ms: f64,
}

#[derive(ToJs)]
#[js(reply = Kept)]
pub struct Start {
    pub target: u32,
    pub name: String,
}

#[derive(ToJs)]
#[js(reply = ())]
pub struct Halt {
    pub target: u32,
    pub name: String,
    pub how: HaltMethod,
}

#[derive(ToJs)]
#[js(reply = ExecReply)]
pub struct Exec {
    pub target: u32,
    pub program: String,
    pub args: Vec<String>,
    pub cwd: Option<String>,
    pub env: Pairs,
    pub timeout_ms: Option<f64>,
}

#[derive(ToJs)]
#[js(reply = ())]
pub struct WriteFile {
    pub target: u32,
    pub parent: Option<String>,
    pub path: String,
    #[js(ts = "string | Buffer")]
    pub source: Value,
}

#[derive(ToJs)]
#[js(reply = FileReply)]
pub struct ReadFile {
    pub target: u32,
    pub path: String,
}

#[derive(ToJs)]
#[js(reply = ())]
pub struct DownloadFile {
    pub target: u32,
    pub path: String,
    pub destination: String,
}

#[derive(ToJs)]
pub enum ScopeStep {
    Release,
    Await,
}

#[derive(ToJs)]
pub enum HaltMethod {
    Stop,
    Kill,
    Remove,
}

#[derive(FromJs)]
pub struct BackendReply {
    #[js(read = backend)]
    pub backend: BackendConfig,
}

#[derive(FromJs)]
pub struct ScopeReply {
    pub kept: Kept,
    pub is_usable: bool,
}

#[derive(FromJs)]
pub struct EntryReply {
    #[js(read = if_string)]
    pub name: Option<String>,
    #[js(read = if_string)]
    pub status: Option<String>,
    #[js(read = if_string)]
    pub created_at: Option<String>,
    #[js(read = if_string)]
    pub updated_at: Option<String>,
}

#[derive(FromJs)]
pub struct FoundReply {
    pub kept: Kept,
    #[js(flatten)]
    pub entry: EntryReply,
}

#[derive(FromJs)]
pub struct PageReply {
    pub sandboxes: Option<Vec<Option<EntryReply>>>,
    #[js(read = |cursor| Ok(optional(Input::loose_string)(cursor)))]
    pub next_cursor: Result<Option<String>>,
}

#[derive(FromJs)]
pub struct ExecReply {
    pub code: Result<f64>,
    #[js(read = if_string)]
    pub stdout: Option<String>,
    #[js(read = if_string)]
    pub stderr: Option<String>,
}

#[derive(FromJs)]
pub struct FileReply {
    #[js(read = |content| content.bytes(usize::MAX), ts = "Uint8Array")]
    pub content: Bytes,
}

/// The SDK goes by whether the key `profile` is there, so the gate must too.
fn backend(backend: &Input) -> Result<BackendConfig> {
    if backend.has("profile") && !backend.get("profile")?.is_given() {
        return Ok(BackendConfig::Profile(String::new()));
    }
    BackendConfig::read(backend)
}
