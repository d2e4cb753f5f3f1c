//! The boundary with JavaScript, and the only code that names napi.
//!
//! JavaScript starts numbered calls on a [`port::Port`], and drains events from it. Rust holds no
//! JavaScript value except the port's bell, so nothing here can keep a runtime from being collected.

mod call;
mod error;
mod executor;
mod input;
mod logging;
mod mailbox;
mod methods;
mod options;
mod port;
mod sdk;
mod value;
