//! What the helper reads and writes to keep its promises about runs, their input and leases.
//! `docs/run-directory.md` has the formats.
//!
//! All of it goes through [`System`], so the tests and the simulation can crash it at any step.

pub mod admission;
pub mod attach;
pub mod input;
pub mod lease;
#[cfg(any(test, feature = "memory"))]
pub mod memory;
pub mod names;
mod record;
mod runs;
mod status;
mod system;
#[cfg(test)]
mod tests;

pub use self::record::{Record, Stop};
pub use self::runs::{list, observe, read, remove};
pub use self::system::{About, Folder, Kind, System, found};
