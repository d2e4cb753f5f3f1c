//! Durable runs: commands that the guest records, so that any process can find them again.

mod control;
mod output;
mod poll;
mod record;
mod submit;
#[cfg(test)]
mod tests;

pub use control::{Awake, Outcome};
pub use output::{Chunk, Extent, Reading};
pub use poll::{LogTail, RunRef};
pub(super) use record::{answer, complaint};
pub use submit::{Submission, Submitted};
