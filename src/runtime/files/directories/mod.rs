//! Copying a folder's contents into or out of a sandbox. Either way, a plan is made from two trees
//! and then carried out.

pub(super) mod apply;
mod arrival;
mod baseline;
mod compare;
mod conflicts;
pub(super) mod download;
mod draft;
mod exclude;
mod git;
mod gitignore;
mod guest_tree;
mod host_tree;
mod links;
mod plan;
mod private_folder;
#[cfg(test)]
mod tests;
mod transfer;
mod tree;
mod unignored;
pub(super) mod upload;

pub(super) use baseline::baselines_of;
pub use baseline::forget_copies;
pub use download::DownloadOptions;
pub use exclude::Exclude;
pub use gitignore::Gitignore;
pub(super) use host_tree::mode_of;
pub use transfer::{Omitted, Progress, Report, Transfer, TransferOptions};
