//! How much may be sent to one socket. The agent acknowledges nothing, stops reading a socket whose
//! write blocks, and serves nobody once 32 frames wait for one. So no more goes than the kernel takes
//! without blocking, until a look at the guest shows that the server has taken it.
//!
//! The agent does not say which of the sockets to a port is ours. So every one that could be must
//! have been seen empty, and those that stay full are told from ours by sending a few bytes more.

use std::collections::HashSet;

use super::queues::Backlogs;

/// With the probes and the end, half of the agent's queue, so that one wrong look does no harm.
const MAX_FRAMES: u64 = 12;
const MAX_PROBES: u8 = 3;
const MAX_PROBE_BYTES: usize = 1024;
const FRAME_BYTES: usize = 128 * 1024;
const SMALLEST_BYTES: usize = 64 * 1024;
/// A socket on the loopback buffers 1 MiB even in a guest of 128 MiB.
const LARGEST_BYTES: usize = 512 * 1024;
/// Shared between senders, since a kernel that is short of memory shrinks every buffer.
const TOTAL_BYTES: usize = 8 << 20;
/// A small request counts as a backlog until the server's delayed acknowledgement.
const EMPTY_BYTES: u64 = 4096;

/// A place in what has been sent.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    bytes: u64,
    frames: u64,
}

#[derive(Default)]
pub struct Window {
    sent: Mark,
    taken: Mark,
    size_bytes: usize,
    /// The inodes of sockets that are known not to be ours.
    others: HashSet<u64>,
    wait: Option<Wait>,
}

/// For the server to take all up to `mark`.
struct Wait {
    mark: Mark,
    /// The sockets that could be ours, and that no look has yet shown empty.
    suspects: Backlogs,
    /// What had been sent when they were last seen, unless a write overlapped that look.
    seen_at: Option<Mark>,
    probes: u8,
    probe_bytes: usize,
}

impl Window {
    fn size_bytes(&self) -> usize {
        self.size_bytes.max(SMALLEST_BYTES)
    }

    fn outstanding_bytes(&self) -> usize {
        usize::try_from(self.sent.bytes - self.taken.bytes).unwrap_or(usize::MAX)
    }

    pub fn room(&self) -> usize {
        let probe_bytes = self.wait.as_ref().map_or(0, |wait| wait.probe_bytes);
        if self.sent.frames - self.taken.frames >= MAX_FRAMES {
            return probe_bytes;
        }
        (self.size_bytes().saturating_sub(self.outstanding_bytes())).max(probe_bytes)
    }

    /// How much of `wanted` goes in the next frame, which now counts as sent.
    pub fn take(&mut self, wanted: usize) -> usize {
        let bytes = wanted.min(self.room()).min(FRAME_BYTES);
        self.sent.bytes += bytes as u64;
        self.sent.frames += u64::from(bytes > 0);
        if let Some(wait) = &mut self.wait {
            wait.probe_bytes = 0;
        }
        bytes
    }

    /// From half full on. Gives what [`learn`](Self::learn) is to be told with that look.
    pub fn wants_look(&self) -> Option<Mark> {
        let is_due = self.sent.frames - self.taken.frames >= MAX_FRAMES / 2
            || self.outstanding_bytes() >= self.size_bytes() / 2;
        is_due.then_some(self.sent)
    }

    /// Takes the sockets to our port, as a look that was begun at `mark` found them. Says whether
    /// the server has now taken more.
    pub fn learn(&mut self, mark: Mark, mut sockets: Backlogs, senders: usize) -> bool {
        let outstanding = self.outstanding_bytes() as u64;
        let seen_at = (mark == self.sent).then_some(mark);
        let earlier = self.wait.take();
        let grown = |inode: &u64, backlog: u64| {
            let wait = earlier.as_ref()?;
            let sent_between = seen_at?.bytes - wait.seen_at?.bytes;
            let growth = backlog.checked_sub(*wait.suspects.get(inode)?)?;
            Some((growth, sent_between))
        };
        self.others.retain(|inode| sockets.contains_key(inode));
        for (inode, &backlog) in &sockets {
            let is_unmoved = |(growth, sent)| sent > 0 && growth != sent;
            if backlog > outstanding + EMPTY_BYTES || grown(inode, backlog).is_some_and(is_unmoved)
            {
                self.others.insert(*inode);
            }
        }
        // One of them is ours, so its writes are blocked.
        if self.others.len() == sockets.len() {
            self.others.clear();
        }
        sockets.retain(|inode, _| !self.others.contains(inode));
        let is_any_empty = sockets.values().any(|backlog| *backlog <= EMPTY_BYTES);
        sockets.retain(|inode, backlog| {
            *backlog > EMPTY_BYTES
                && (earlier.as_ref()).is_none_or(|wait| wait.suspects.contains_key(inode))
        });

        let (mark, probes) = (earlier.as_ref()).map_or((mark, 0), |wait| (wait.mark, wait.probes));
        if sockets.is_empty() {
            self.taken = mark;
            self.size_bytes = (TOTAL_BYTES / senders).min(LARGEST_BYTES);
            return true;
        }
        let is_stuck = |(inode, backlog): (&u64, &u64)| grown(inode, *backlog) == Some((0, 0));
        let must_probe = is_any_empty && probes < MAX_PROBES && sockets.iter().any(is_stuck);
        self.wait = Some(Wait {
            mark,
            seen_at,
            probes: probes + u8::from(must_probe),
            // At random, so that two sockets which probe at once are told apart.
            probe_bytes: usize::from(must_probe) * fastrand::usize(1..=MAX_PROBE_BYTES),
            suspects: sockets,
        });
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: u64 = 1;
    const OTHER: u64 = 2;

    /// Sends what it may, with a look after each frame. `guest` gives the sockets for the bytes so far.
    fn sent_in_100_looks(frame_bytes: usize, guest: impl Fn(u64) -> Backlogs) -> Mark {
        let mut window = Window::default();
        for _ in 0..100 {
            window.take(frame_bytes);
            if let Some(mark) = window.wants_look() {
                window.learn(mark, guest(mark.bytes), 1);
            }
        }
        window.sent
    }

    #[test]
    fn a_socket_goes_on_beside_one_that_is_stuck() {
        for stuck in [EMPTY_BYTES + 1, 64 * 1024, 1 << 20] {
            let sent = sent_in_100_looks(FRAME_BYTES, |_| [(OURS, 0), (OTHER, stuck)].into());
            assert!(sent.bytes > 90 * FRAME_BYTES as u64, "{stuck}");
        }
    }

    #[test]
    fn a_socket_that_is_stuck_never_fills_half_of_the_agents_queue() {
        for frame_bytes in [1024, FRAME_BYTES] {
            let beside_an_idle_one = |sent| [(OURS, sent), (OTHER, 0)].into();
            let sent = sent_in_100_looks(frame_bytes, beside_an_idle_one);
            assert!(sent.frames < 16 && sent.bytes <= (SMALLEST_BYTES + 3 * 1024) as u64);
            let blocked = |_| [(OURS, 5000), (OTHER, 5000)].into();
            assert!(sent_in_100_looks(frame_bytes, blocked).frames <= MAX_FRAMES);
        }
    }
}
