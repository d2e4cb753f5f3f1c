//! The addon's parsers, included by path.

#[path = "../../src/egress.rs"]
pub mod egress;
#[path = "../../src/error.rs"]
pub mod error;
#[path = "../../src/guest/mod.rs"]
pub mod guest;
#[path = "../../src/text.rs"]
pub mod text;
