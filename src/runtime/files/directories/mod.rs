//! Copying a folder's contents into or out of a sandbox. Either way, a plan is made from two trees
//! and then carried out.

mod archive;
mod compare;
pub(super) mod download;
mod draft;
mod exclude;
mod gitignore;
mod guest_tree;
mod host_tree;
mod links;
mod plan;
#[cfg(test)]
mod tests;
mod transfer;
mod tree;
pub(super) mod upload;
mod work_folder;

pub use download::DownloadOptions;
pub use exclude::Exclude;
pub use gitignore::Gitignore;
pub(super) use host_tree::mode_of;
pub use transfer::{Progress, Report, Transfer, TransferOptions};
