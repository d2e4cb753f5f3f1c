//! The boundary with JavaScript, and the only code that names napi.
//!
//! JavaScript starts numbered calls, and takes their events from a [`bridge::Bridge`]. Rust holds no
//! JavaScript value but the function that announces events, so it keeps no runtime from being collected.

mod arguments;
mod bridge;
mod call;
mod executor;
mod input;
mod logging;
mod mailbox;
mod methods;
mod options;
mod resources;
mod sdk;
mod unknown_options;
mod value;
mod warnings;
