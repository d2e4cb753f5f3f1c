//! What a durable run needs of processes: a supervisor, a way to end it, and a way to wait for it.

mod feed;
mod janitor;
pub mod kept_logs;
pub mod kill;
mod log;
mod reserve;
pub mod submit;
pub mod supervisor;
mod terminal;
pub mod watch;
