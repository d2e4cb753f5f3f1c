//! Copying a folder's contents into or out of a sandbox.

pub(super) mod download;
mod draft;
mod exclude;
mod links;
#[cfg(test)]
mod tests;
mod transfer;
pub(super) mod upload;

pub use download::DownloadOptions;
pub use exclude::Exclude;
pub use transfer::{Progress, Report, Transfer, TransferOptions};
