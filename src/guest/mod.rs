//! The protocol between the host and the scripts that it runs in a guest. Nothing here does I/O
//! or names the rest of the crate, so fuzz targets can include these files by path.

pub mod calls;
pub mod errno;
pub mod folder;
pub mod lease;
mod script;
pub mod session;
pub mod tail;
#[cfg(test)]
mod tests;
pub mod verdict;
