//! A process's stdout or stderr. Its pump may send only what it has been given credit for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use super::Child;
use crate::error::{Error, Result, SdkClass};
use crate::guest::calls;
use crate::provider::{Connection, ExecOutput, ExecRequest, Input, OnOutput, Stream, inputs};
use crate::runtime::task::Task;

const CHUNK_BYTES: usize = 64 << 10;
/// Each is for up to 1 MiB.
const CREDITS: usize = 4;
/// No credit is given while this much waits for the reader.
const HIGH_WATER_BYTES: usize = 1 << 20;
/// A terminal has no credits. So much of its output in a second may be piling up in the guest.
const FLOOD_BYTES: usize = 1 << 20;
const MAX_BYTES: usize = 48 << 20;

/// What has arrived and is still to be read.
pub(super) struct Buffer(watch::Sender<State>);

#[derive(Default)]
struct State {
    bytes: VecDeque<u8>,
    /// Of all time.
    arrived_bytes: usize,
    end: Option<Result<()>>,
}

impl State {
    fn has_room(&self) -> bool {
        self.bytes.len() < HIGH_WATER_BYTES
    }
}

/// Dropping it ends the pump, so that the process gets SIGPIPE as it would from any reader that left.
pub struct Output {
    buffer: Arc<Buffer>,
    _pump: Option<Task>,
}

impl Output {
    pub(super) fn new() -> (Arc<Buffer>, Self) {
        let buffer = Arc::new(Buffer(watch::Sender::default()));
        (
            buffer.clone(),
            Self {
                buffer,
                _pump: None,
            },
        )
    }

    pub(super) async fn attach(
        connection: &Arc<dyn Connection>,
        child: &Arc<Child>,
        stream: Stream,
    ) -> Result<Self> {
        let ((buffer, mut output), (credit, input)) = (Self::new(), inputs());
        // One for the pump's being ready, and then one for each credit that it has used.
        let reports = Arc::new(Semaphore::new(0));
        let (filled, reported) = (buffer.clone(), reports.clone());
        let on_output: OnOutput = Arc::new(move |stream, data| {
            if stream == Stream::Stdout {
                return filled.push(data);
            }
            let room = CREDITS.saturating_sub(reported.available_permits());
            reported.add_permits(
                data.iter()
                    .take_while(|byte| **byte == b'\n')
                    .take(room)
                    .count(),
            );
            Ok(())
        });
        let request = ExecRequest {
            stdin: "\n".repeat(CREDITS).into(),
            input: Some(input),
            script_timeout: None,
            max_output_bytes: Some(0),
            on_output: Some(on_output),
            ..ExecRequest::as_root(calls::pump_out(child.pid, stream == Stream::Stderr))
        };
        let connection = connection.clone();
        let mut pumping = Box::pin(async move { connection.exec(request).await });
        let is_over = tokio::select! {
            biased;
            Ok(ready) = reports.acquire() => {
                ready.forget();
                false
            }
            ended = &mut pumping => whole(ended).map(|()| true)?,
        };
        if is_over {
            buffer.end(Ok(()));
            return Ok(output);
        }

        let child = child.clone();
        let is_open = child.pumps.subscribe();
        output._pump = Some(Task::spawn(async move {
            let _is_open = is_open;
            let give_credit = async {
                while let Ok(used) = reports.acquire().await {
                    used.forget();
                    buffer.until(State::has_room).await;
                    let _ = credit.send(Input::Stdin(Bytes::from_static(b"\n")));
                }
            };
            tokio::select! {
                ended = pumping => buffer.end(whole(ended).inspect_err(|error| child.fail(error.clone()))),
                () = give_credit => {}
            }
        }));
        Ok(output)
    }

    /// What has arrived comes before a failure. `None` at the end.
    ///
    /// # Cancel safety
    /// Dropping this loses nothing.
    pub async fn next(&self) -> Result<Option<Bytes>> {
        self.buffer
            .until(|state| !state.bytes.is_empty() || state.end.is_some())
            .await;
        let mut next = Ok(None);
        self.buffer.0.send_modify(|State { bytes, end, .. }| {
            let front = bytes.as_slices().0;
            let chunk = Bytes::copy_from_slice(&front[..front.len().min(CHUNK_BYTES)]);
            bytes.drain(..chunk.len());
            next = match end {
                Some(end) if chunk.is_empty() => end.clone().map(|()| None),
                _ => Ok(Some(chunk)),
            };
        });
        next
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.buffer.0.send_replace(State {
            end: Some(Ok(())),
            ..State::default()
        });
    }
}

impl Buffer {
    pub fn push(&self, data: &[u8]) -> Result<()> {
        if self.0.borrow().bytes.len() + data.len() > MAX_BYTES {
            return Err(SdkClass::LIMIT_EXCEEDED.error(
                "A process's output got more than 48 MiB ahead of its reader, so the process was killed",
            ));
        }
        self.0.send_modify(|state| {
            state.arrived_bytes += data.len();
            if state.end.is_none() {
                state.bytes.extend(data);
            }
        });
        Ok(())
    }

    pub fn end(&self, outcome: Result<()>) {
        self.0
            .send_modify(|state| _ = state.end.get_or_insert(outcome));
    }

    /// Waits until output comes faster than the reader takes it, or than a network may carry it.
    pub async fn flood(&self) {
        loop {
            let (since, mark) = (Instant::now(), self.next_mark());
            self.until(|state| state.arrived_bytes > mark).await;
            if since.elapsed() < Duration::from_secs(1) || !self.0.borrow().has_room() {
                return;
            }
        }
    }

    /// Waits until the reader has caught up. False if more comes first, from something that was not stopped.
    pub async fn catch_up(&self) -> bool {
        let mark = self.next_mark();
        self.until(|state| state.has_room() || state.arrived_bytes > mark)
            .await;
        self.0.borrow().has_room()
    }

    fn next_mark(&self) -> usize {
        self.0.borrow().arrived_bytes + FLOOD_BYTES
    }

    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        let _ = self.0.subscribe().wait_for(holds).await;
    }
}

/// A pump exits with 0 only at the end of its pipe.
fn whole(ended: Result<ExecOutput>) -> Result<()> {
    match ended?.code {
        Some(0) => Ok(()),
        code => Err(pump_failed(code)),
    }
}

pub(super) fn pump_failed(code: Option<i64>) -> Error {
    let why = match code {
        Some(127) => "the guest has no `dd`".to_owned(),
        Some(code) if code > 0 => format!("it exited with {code}"),
        _ => "it was killed".to_owned(),
    };
    SdkClass::HELPER_FAILED.error(format!(
        "The helper that moves a process's stream failed: {why}"
    ))
}
