//! What the core asks of an injected SDK, and what comes back. A `target` is a kept value's id.

use bytes::Bytes;
use relay_macros::FromJs;

use super::{Kept, Request, if_string};
use crate::binding::input::{FromJs, Input, optional};
use crate::data::{Declare, Signature, ToJs, Value, declare};
use crate::error::Result;
use crate::provider::{BackendConfig, Content, Pairs};

macro_rules! requests {
    ($($name:ident { $($field:ident: $type:ty),* } -> $reply:ty;)*) => {$(
        #[derive(ToJs)]
        pub struct $name { $(pub $field: $type),* }

        impl Request for $name {
            const OP: &str = stringify!($name);
            type Reply = $reply;
        }

        inventory::submit!(Signature { of: "sdk", name: $name::OP, types: |types| [$name::declare(types), <$reply>::declare(types)] });
    )*};
}

requests! {
    Backend {} -> BackendReply;
    OpenScope {} -> ScopeReply;
    EndScope { target: u32, step: ScopeStep } -> ();
    NextTurn {} -> ();
    Create {
        name: String, source: String, is_snapshot: bool, cpus: Option<u8>, memory_mib: Option<u32>,
        idle_timeout_seconds: Option<u64>, max_duration_seconds: Option<u64>,
        workdir: Option<String>, env: Pairs, labels: Pairs, detached: bool, replace: bool
    } -> Kept;
    Get { name: String } -> Option<FoundReply>;
    ListPage { limit: f64, labels: Pairs, cursor: Option<String> } -> Option<PageReply>;
    Connect { target: u32, timeout_ms: f64 } -> Kept;
    Start { target: u32, name: String } -> Kept;
    Halt { target: u32, name: String, how: HaltMethod } -> ();
    Exec {
        target: u32, program: String, args: Vec<String>, cwd: Option<String>, env: Pairs,
        timeout_ms: Option<f64>
    } -> ExecReply;
    WriteFile { target: u32, parent: Option<String>, path: String, source: Content } -> ();
    ReadFile { target: u32, path: String } -> FileReply;
    DownloadFile { target: u32, path: String, destination: String } -> ();
}

declare!("string | Buffer": Content);

impl ToJs for Content {
    fn to_js(self) -> Value {
        match self {
            Self::Bytes(bytes) => bytes.to_js(),
            Self::HostFile(path) => path.display().to_string().to_js(),
        }
    }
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
