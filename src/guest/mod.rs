//! Names and texts that cross between the host and a guest. Nothing here does I/O or names the rest of
//! the crate, so fuzz targets can include these files by path.

pub mod errno;
pub mod session;
pub mod tail;
#[cfg(test)]
mod tests;
