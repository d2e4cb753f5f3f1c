//! A script whose output is read while it runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::sync::mpsc;

use crate::budget::within;
use crate::error::{Result, SdkClass};
use crate::provider::{Connection, ExecOutput, ExecRequest, Stream, inputs};

/// As for a file request.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
const ERROR_OUTPUT_BYTES: usize = 16 * 1024;

/// It starts only when something waits on it. Dropping it kills the script.
pub(super) struct Running {
    exit: Shared<BoxFuture<'static, Result<ExecOutput>>>,
    stdout: mpsc::UnboundedReceiver<Bytes>,
    unread: Bytes,
    allowance: Arc<AtomicU64>,
}

impl Running {
    pub fn new(connection: Arc<dyn Connection>, request: ExecRequest) -> Self {
        let (printed, stdout) = mpsc::unbounded_channel();
        let allowance = Arc::<AtomicU64>::default();
        let left = allowance.clone();
        let on_output = move |stream, data: &[u8]| {
            if stream == Stream::Stdout {
                let spend = |left: u64| left.checked_sub(data.len() as u64);
                (left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend)).map_err(|_| {
                    SdkClass::LIMIT_EXCEEDED.error("The sandbox's answer is larger than allowed")
                })?;
                let _ = printed.send(Bytes::copy_from_slice(data));
            }
            Ok(())
        };
        let request = ExecRequest {
            // Its stdin stays open, for a script that waits there.
            input: Some(inputs().1),
            on_output: Some(Arc::new(on_output)),
            max_output_bytes: Some(ERROR_OUTPUT_BYTES),
            script_timeout: None,
            ..request
        };
        Self {
            exit: async move { connection.exec(request).await }
                .boxed()
                .shared(),
            stdout,
            unread: Bytes::new(),
            allowance,
        }
    }

    /// Lets the script print this much more. Past that it is killed, since nothing can slow it down.
    pub fn allow(&self, bytes: u64) {
        self.allowance.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Some of its output, up to `max_bytes`. `None` once it has ended, well or not.
    pub async fn read(&mut self, max_bytes: usize) -> Result<Option<Bytes>> {
        if self.unread.is_empty() {
            let next = async {
                tokio::select! {
                    biased;
                    _ = self.exit.clone() => self.stdout.try_recv().ok(),
                    Some(data) = self.stdout.recv() => Some(data),
                }
            };
            let next = within(SILENCE_LIMIT, next).await.ok_or_else(|| {
                SdkClass::HELPER_FAILED.error(format!(
                    "A file call got no answer from the sandbox for {SILENCE_LIMIT:?}"
                ))
            })?;
            let Some(data) = next else {
                return self.exit.clone().await.map(|_| None);
            };
            self.unread = data;
        }
        Ok(Some(self.unread.split_to(max_bytes.min(self.unread.len()))))
    }

    /// The pid that a script prints first. `None` if it printed anything else.
    pub async fn read_pid(&mut self) -> Result<Option<u32>> {
        self.allow(12);
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            match self.read(1).await? {
                Some(byte) => line.extend(byte),
                None => return Ok(None),
            }
        }
        Ok(String::from_utf8_lossy(&line).trim().parse().ok())
    }

    /// Waits for its end. The result has all of the output that was not read.
    pub async fn finish(&mut self) -> Result<ExecOutput> {
        let mut stdout = Vec::new();
        while let Some(data) = self.read(usize::MAX).await? {
            stdout.extend(data);
        }
        Ok(ExecOutput {
            stdout,
            ..self.exit.clone().await?
        })
    }
}
