//! The addon's parsers, included by path.

#[path = "../../src/data/mod.rs"]
pub mod data;
#[path = "../../src/egress.rs"]
pub mod egress;
#[path = "../../src/error.rs"]
pub mod error;
#[path = "../../src/guest/mod.rs"]
pub mod guest;
#[path = "../../src/provider/native/agent/splitter.rs"]
pub mod splitter;
#[path = "../../src/text.rs"]
pub mod text;
#[path = "../../src/provider/injected/shell/verdict.rs"]
pub mod verdict;
