//! Messages to a script that stays running, with the flow control that the agent lacks.
//!
//! The agent serves nobody while it waits to write to a process. So what the script has not yet
//! acknowledged must fit in its pipe, and a larger message goes only to a script that is waiting for it.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::provider::{Inputs, MAX_INLINE_STDIN_BYTES, inputs};

pub(super) struct Feed {
    sender: mpsc::UnboundedSender<Bytes>,
    room: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    unacknowledged: VecDeque<OwnedSemaphorePermit>,
    acknowledged: usize,
}

impl Feed {
    pub fn new() -> (Arc<Self>, Inputs) {
        let (sender, inputs) = inputs();
        let feed = Self {
            sender,
            room: Arc::new(Semaphore::new(MAX_INLINE_STDIN_BYTES)),
            state: Mutex::default(),
        };
        (Arc::new(feed), inputs)
    }

    /// It waits for ever once the script has gone, so watch for that beside it.
    ///
    /// # Cancel safety
    /// Dropping it sends nothing.
    pub async fn send(&self, message: Bytes) {
        let share = u32::try_from(message.len().min(MAX_INLINE_STDIN_BYTES)).unwrap_or(u32::MAX);
        if let Ok(permit) = self.room.clone().acquire_many_owned(share).await {
            let mut state = self.state.lock();
            state.unacknowledged.push_back(permit);
            let _ = self.sender.send(message);
        }
    }

    pub fn acknowledge(&self) {
        let mut state = self.state.lock();
        state.acknowledged += usize::from(state.unacknowledged.pop_front().is_some());
    }

    pub fn acknowledged(&self) -> usize {
        self.state.lock().acknowledged
    }

    pub fn is_idle(&self) -> bool {
        self.state.lock().unacknowledged.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn small_messages_share_the_pipe_and_a_large_one_goes_alone() {
        let (feed, _inputs) = Feed::new();
        let goes = |bytes| feed.send(vec![0; bytes].into()).now_or_never().is_some();
        assert!(goes(MAX_INLINE_STDIN_BYTES - 1) && goes(1) && !goes(1));
        feed.acknowledge();
        assert!(!goes(1 << 20) && !feed.is_idle());
        feed.acknowledge();
        feed.acknowledge();
        assert!(feed.is_idle() && feed.acknowledged() == 2);
        assert!(goes(1 << 20) && !goes(1));
    }
}
