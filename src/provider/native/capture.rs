//! The end of a command's output, in bounded memory.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::provider::{ExecOutput, ExecRequest, OnOutput, Stream};
use crate::text::{drop_orphaned_start, lossy};

const DEFAULT_OUTPUT_BYTES: usize = 1 << 20;

pub struct Capture {
    stdout: Tail,
    stderr: Tail,
}

impl Capture {
    /// Keeps what `run` prints, and holds it to the request's time limit. It gives an exit code, which
    /// is -1 for a death by any signal.
    pub async fn during<F: Future<Output = Result<i32>>>(
        request: &ExecRequest,
        run: impl FnOnce(OnOutput) -> F,
    ) -> Result<ExecOutput> {
        let limit = request.max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES);
        let capture = Arc::new(Mutex::new(Self::new(limit)));
        let (kept, listener) = (capture.clone(), request.on_output.clone());
        let running = run(Arc::new(move |stream, data| {
            kept.lock().push(stream, data);
            listener.as_ref().map_or(Ok(()), |hear| hear(stream, data))
        }));
        let exited = match request.timeout.or(request.own_timeout.map(Budget::from)) {
            None => Ok(running.await),
            Some(budget) => budget.limit(running).await.ok_or(budget),
        };
        let output = capture.lock().take(request.is_binary);
        match exited {
            Ok(code) => code.map(|code| ExecOutput {
                code: Some(code.into()),
                ..output
            }),
            Err(budget) => Err(Error::ExecTimeout {
                timeout_ms: budget.ms,
                stdout: lossy(output.stdout),
                stderr: lossy(output.stderr),
                truncated: output.truncated,
            }),
        }
    }

    /// `limit` is for each stream.
    fn new(limit: usize) -> Self {
        Self {
            stdout: Tail::new(limit),
            stderr: Tail::new(limit),
        }
    }

    fn push(&mut self, stream: Stream, data: &[u8]) {
        match stream {
            Stream::Stdout => self.stdout.push(data),
            Stream::Stderr => self.stderr.push(data),
        }
    }

    fn take(&mut self, is_binary: bool) -> ExecOutput {
        ExecOutput {
            truncated: self.stdout.is_cut || self.stderr.is_cut,
            stdout: self.stdout.take(is_binary),
            stderr: self.stderr.take(is_binary),
            ..ExecOutput::default()
        }
    }
}

/// The last `limit` bytes of a stream, in no more memory than that.
struct Tail {
    bytes: VecDeque<u8>,
    limit: usize,
    is_cut: bool,
}

impl Tail {
    fn new(limit: usize) -> Self {
        Self {
            bytes: VecDeque::new(),
            limit,
            is_cut: false,
        }
    }

    fn push(&mut self, data: &[u8]) {
        let excess = (self.bytes.len() + data.len()).saturating_sub(self.limit);
        self.is_cut |= excess > 0;
        let from_kept = excess.min(self.bytes.len());
        self.bytes.drain(..from_kept);
        let data = &data[excess - from_kept..];
        let needed = self.bytes.len() + data.len();
        if needed > self.bytes.capacity() {
            self.bytes
                .reserve_exact((needed * 2).min(self.limit) - self.bytes.len());
        }
        self.bytes.extend(data);
    }

    fn take(&mut self, is_binary: bool) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.bytes).into();
        if self.is_cut && !is_binary {
            drop_orphaned_start(&mut bytes);
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_tail_is_the_end_of_its_stream(chunks: Vec<String>, limit in 0usize..64) {
            let mut tail = Tail::new(limit);
            chunks.iter().for_each(|chunk| tail.push(chunk.as_bytes()));
            prop_assert!(tail.bytes.capacity() <= limit);

            let whole = chunks.concat();
            prop_assert_eq!(tail.is_cut, whole.len() > limit);
            let start = whole.ceil_char_boundary(whole.len().saturating_sub(limit));
            prop_assert_eq!(tail.take(false), &whole.as_bytes()[start..]);
        }
    }
}
