//! Durable runs: commands that the guest records, so that any process can find them again.

mod control;
mod output;
mod poll;
mod record;
mod submit;
#[cfg(test)]
mod tests;

pub use control::Awake;
pub use output::{Chunk, Extent, Reading};
pub use poll::RunRef;
pub use submit::Submission;
