//! The SDK's handle and sandbox objects. They keep their backend, so their calls skip the gate.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{FutureExt, TryFutureExt};

use super::requests::{self, HaltMethod};
use super::{Kept, Request, Requests};
use crate::budget::Budget;
use crate::error::Result;
use crate::provider::injected::SdkCall;
use crate::provider::injected::shell::ShellSupervisor;
use crate::provider::{AnySupervisor, Surroundings};
use crate::provider::{
    BundleFile, Connection, Entry, ExecDefaults, ExecOutput, ExecRequest, FileSystem, Sandbox,
    parent_of,
};

/// The SDK takes its milliseconds as 32 bits, and would wrap a larger number.
const LONGEST_SDK_MS: f64 = u32::MAX as f64;

pub struct JsSandbox {
    pub requests: Arc<Requests>,
    pub kept: Kept,
    pub name: String,
    pub entry: Entry,
}

impl JsSandbox {
    fn halt(&self, how: HaltMethod) -> SdkCall<()> {
        let (target, name) = (self.kept.id, self.name.clone());
        self.requests.ask(requests::Halt { target, name, how })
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
    ) -> Result<Arc<dyn Connection>> {
        let (target, timeout_ms) = (
            self.kept.id,
            timeout.ms.clamp(f64::NEG_INFINITY, LONGEST_SDK_MS),
        );
        JsConnection::from_call(&self.requests, requests::Connect { target, timeout_ms }).await
    }

    async fn start(&self) -> Result<Option<Arc<dyn Connection>>> {
        let (target, name) = (self.kept.id, self.name.clone());
        let started = JsConnection::from_call(&self.requests, requests::Start { target, name });
        started.await.map(Some)
    }

    async fn stop(&self) -> Result<()> {
        self.halt(HaltMethod::Stop).await
    }

    async fn kill(&self) -> Result<()> {
        self.halt(HaltMethod::Kill).await
    }

    async fn remove(&self) -> Result<()> {
        self.halt(HaltMethod::Remove).await
    }
}

pub struct JsConnection {
    requests: Arc<Requests>,
    kept: Kept,
}

impl JsConnection {
    /// Makes a call whose result is one of the SDK's sandboxes.
    pub fn from_call(
        requests: &Arc<Requests>,
        request: impl Request<Reply = Kept>,
    ) -> SdkCall<Arc<dyn Connection>> {
        let (asked, requests) = (requests.ask(request), requests.clone());
        asked
            .map_ok(|kept| Arc::new(Self { requests, kept }) as _)
            .boxed()
    }
}

#[async_trait]
impl Connection for JsConnection {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput> {
        let timeout_ms = request.timeout.map(|timeout| timeout.ms);
        let asked = self.requests.ask(requests::Exec {
            target: self.kept.id,
            program: request.program,
            args: request.args,
            cwd: request.cwd,
            env: request.env,
            timeout_ms: timeout_ms.filter(|ms| *ms <= LONGEST_SDK_MS),
        });
        let reply = asked.await?;
        Ok(ExecOutput {
            // A code that is not a whole number is no code.
            code: (reply.code.ok()).and_then(|code| (code + 0.0).to_string().parse().ok()),
            stdout: reply.stdout.unwrap_or_default().into(),
            stderr: reply.stderr.unwrap_or_default().into(),
            ..ExecOutput::default()
        })
    }

    fn files(&self) -> &dyn FileSystem {
        self
    }

    fn supervisor(self: Arc<Self>, surroundings: Surroundings) -> AnySupervisor {
        Arc::new(ShellSupervisor {
            connection: self,
            surroundings,
        })
    }
}

#[async_trait]
impl FileSystem for JsConnection {
    async fn write_files(&self, files: &[BundleFile]) -> Result<()> {
        for file in files {
            let request = requests::WriteFile {
                target: self.kept.id,
                parent: parent_of(&file.destination).map(str::to_owned),
                path: file.destination.clone(),
                source: file.content.clone(),
            };
            self.requests.ask(request).await?;
        }
        Ok(())
    }

    async fn read_file(&self, path: &str, _: Option<u64>) -> Result<Vec<u8>> {
        let (target, path) = (self.kept.id, path.to_owned());
        let read = self.requests.ask(requests::ReadFile { target, path });
        Ok(read.await?.content.into())
    }

    async fn download_file(&self, path: &str, to: &Path, _: Option<u64>) -> Result<()> {
        let request = requests::DownloadFile {
            target: self.kept.id,
            path: path.to_owned(),
            destination: to.display().to_string(),
        };
        self.requests.ask(request).await
    }
}
