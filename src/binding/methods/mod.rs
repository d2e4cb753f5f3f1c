//! Each method: its arguments in, its result out. The work is the runtime's.

mod attachments;
mod checkpoints;
mod commands;
mod files;
mod fs;
mod images;
mod launch;
mod leases;
mod lifetimes;
mod pools;
mod ports;
mod processes;
mod resources;
mod runs;
mod sandboxes;
mod trees;
mod workspaces;

/// What nearly every method needs.
mod prelude {
    pub use relay_macros::{FromJs, Options, method};

    pub use crate::binding::arguments::*;
    pub use crate::binding::call::{Call, Callback};
    pub use crate::binding::input::{FromJs, Given, Input, optional};
    pub use crate::data::{IfTrue, OrNull, ToJs, Value};
    pub use crate::error::Result;
}
