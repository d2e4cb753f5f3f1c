//! The SDK's handle and sandbox objects. They keep their backend, so their calls skip the gate.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Kept, Requests};
use crate::binding::input::Input;
use crate::binding::value::{Value, object};
use crate::budget::Budget;
use crate::error::Result;
use crate::provider::injected::SdkCall;
use crate::provider::{
    Content, Entry, ExecDefaults, ExecOutput, ExecRequest, Guest, Pairs, Sandbox, parent_of,
};

/// The SDK takes its milliseconds as 32 bits, and would wrap a larger number.
const LONGEST_SDK_MS: f64 = u32::MAX as f64;

pub struct JsSandbox {
    pub requests: Arc<Requests>,
    pub handle: Kept,
    pub name: String,
    pub entry: Entry,
}

impl JsSandbox {
    fn target(&self) -> Value {
        object! { "target": self.handle.id, "name": self.name.as_str() }
    }
}

#[async_trait]
impl Sandbox for JsSandbox {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    async fn connect(
        &self,
        timeout: Budget,
        _: Option<Arc<ExecDefaults>>,
    ) -> Result<Arc<dyn Guest>> {
        let timeout_ms = timeout.ms.clamp(f64::NEG_INFINITY, LONGEST_SDK_MS);
        let args = object! { "target": self.handle.id, "timeoutMs": timeout_ms };
        JsGuest::from_call(&self.requests, "connect", args).await
    }

    async fn start(&self) -> Result<Option<Arc<dyn Guest>>> {
        JsGuest::from_call(&self.requests, "start", self.target())
            .await
            .map(Some)
    }

    async fn stop(&self) -> Result<()> {
        self.requests.tell("stop", self.target()).await
    }

    async fn kill(&self) -> Result<()> {
        self.requests.tell("kill", self.target()).await
    }

    async fn remove(&self) -> Result<()> {
        self.requests.tell("remove", self.target()).await
    }
}

pub struct JsGuest {
    requests: Arc<Requests>,
    sandbox: Kept,
}

impl JsGuest {
    /// Makes a call whose result is one of the SDK's sandboxes.
    pub fn from_call(
        requests: &Arc<Requests>,
        op: &'static str,
        args: Value,
    ) -> SdkCall<Arc<dyn Guest>> {
        let for_guest = requests.clone();
        requests.ask(op, args, move |reply| {
            let guest: Arc<dyn Guest> = Arc::new(Self {
                requests: for_guest,
                sandbox: reply.kept()?,
            });
            Ok(guest)
        })
    }
}

#[async_trait]
impl Guest for JsGuest {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput> {
        let args = object! {
            "target": self.sandbox.id,
            "program": request.program,
            "args": request.args,
            "cwd": request.cwd,
            "env": entries_unless_empty(&request.env),
            "timeoutMs": request.timeout.map(|timeout| timeout.ms).filter(|ms| *ms <= LONGEST_SDK_MS),
        };
        self.requests
            .ask("exec", args, |reply| exec_output(reply.value))
            .await
    }

    async fn write_file(&self, path: &str, content: &Content) -> Result<()> {
        let source = match content {
            Content::Bytes(bytes) => Value::Buffer(bytes.to_vec()),
            Content::HostFile(host_path) => host_path.to_string_lossy().into_owned().into(),
        };
        let args = object! { "target": self.sandbox.id, "parent": parent_of(path), "path": path, "source": source };
        self.requests.tell("writeFile", args).await
    }

    async fn read_file(&self, path: &str, _: Option<u64>) -> Result<Vec<u8>> {
        let args = object! { "target": self.sandbox.id, "path": path };
        let read = self
            .requests
            .ask("readFile", args, |reply| reply.value.bytes(usize::MAX));
        read.await.map(Into::into)
    }

    async fn download_file(&self, path: &str, destination: &Path, _: Option<u64>) -> Result<()> {
        let destination = destination.to_string_lossy().into_owned();
        let args = object! { "target": self.sandbox.id, "path": path, "destination": destination };
        self.requests.tell("downloadFile", args).await
    }
}

fn exec_output(output: &Input) -> Result<ExecOutput> {
    let text = |key| {
        Ok::<_, crate::error::Error>(
            output
                .get(key)?
                .loose_string()
                .unwrap_or_default()
                .into_bytes(),
        )
    };
    // A code that is not a whole number is no code.
    let code = output.get("code")?.number().ok();
    Ok(ExecOutput {
        code: code.and_then(|code| (code + 0.0).to_string().parse().ok()),
        stdout: text("stdout")?,
        stderr: text("stderr")?,
        truncated: false,
    })
}

/// An empty map is left out, since the SDK's builder is then not called.
pub fn entries_unless_empty(pairs: &Pairs) -> Option<Value> {
    (!pairs.is_empty()).then(|| Value::entries(pairs))
}
