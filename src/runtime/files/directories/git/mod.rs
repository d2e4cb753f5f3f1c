//! What a copy knows of git: what a repository tracks, and what a guest may put in one.

mod checkouts;
mod commits;
mod compare;
mod config;
mod guard;
mod hooks;
pub(super) mod index;
mod layout;
mod links;
mod refs;
mod repository;
mod stale;
mod vet;

pub(super) use checkouts::Checkouts;
pub(super) use guard::Guard;
pub(super) use layout::{DOT_GIT, Part, is_dot_git};
pub(super) use links::check_self_contained;
pub(super) use repository::Repository;
pub(super) use stale::{git_dirs_in, stale_paths};
pub(super) use vet::point_submodules_home;
