//! The end of a command's output, in bounded memory.

use std::collections::VecDeque;

use crate::provider::{ExecOutput, Stream};
use crate::text::drop_orphaned_start;

pub struct Capture {
    stdout: Tail,
    stderr: Tail,
}

impl Capture {
    /// `limit` is for each stream.
    pub fn new(limit: usize) -> Self {
        Self {
            stdout: Tail::new(limit),
            stderr: Tail::new(limit),
        }
    }

    pub fn push(&mut self, stream: Stream, data: &[u8]) {
        match stream {
            Stream::Stdout => self.stdout.push(data),
            Stream::Stderr => self.stderr.push(data),
        }
    }

    pub fn take(&mut self, is_binary: bool) -> ExecOutput {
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
