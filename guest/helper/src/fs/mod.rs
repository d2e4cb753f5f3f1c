//! File calls. Each runs on a thread of its own, which has the ids of the user that it is for.

mod calls;
mod draft;
mod edit;
mod list;
mod loan;
mod place;
mod read;
mod write;

use guest_protocol::Reply;
use guest_protocol::channel::Stream;
use guest_protocol::fs::{Actor, Call, Written};
use rustix::fs::{Access, AtFlags, CWD, Mode};
use tokio::runtime::Handle;

pub use self::place::find_folder;
pub use self::read::send_file;
use crate::user::{Assumed, User};
use crate::{OrFailure, reply};

pub fn run(actor: &Actor, call: Call, stream: Stream) {
    let _assumed = match assume(actor) {
        Ok(assumed) => assumed,
        Err(failure) if matches!(call, Call::Write) => {
            return reply(&stream.sender, &Ok(Written::Failed { file: 0, failure }));
        }
        Err(failure) => return reply::<()>(&stream.sender, &Err(failure)),
    };
    let sender = &stream.sender;
    let done = match call {
        Call::Read(read) => return read::run(actor, &read, sender),
        Call::Write => return write::run(actor, stream),
        Call::Stat { path, follows_link } => {
            return reply(sender, &calls::stat(&path, follows_link));
        }
        Call::ReadLink { path } => return reply(sender, &calls::read_link(&path)),
        Call::RealPath { path } => return reply(sender, &calls::real_path(&path)),
        Call::List {
            path,
            is_recursive,
            enters_links,
        } => return reply(sender, &list::list(&path, is_recursive, enters_links)),
        Call::MakeFolder {
            path,
            mode,
            is_recursive,
        } => return reply(sender, &calls::make_folder(&path, mode, is_recursive)),
        Call::MakeFolderFor { path, owner } => find_folder(&path, Some(owner)).map(drop),
        Call::Edit(edit) => return reply(sender, &edit::run(actor, &edit)),
        Call::Access { path, mode } => {
            let access = Access::from_bits_truncate(mode.into());
            rustix::fs::accessat(CWD, path, access, AtFlags::EACCESS).or_failure()
        }
        Call::RemoveFolder { path } => rustix::fs::rmdir(path).or_failure(),
        Call::Unlink { path } => rustix::fs::unlink(path).or_failure(),
        Call::Remove { path, is_recursive } => calls::remove(&path, is_recursive),
        Call::Rename { from, to } => rustix::fs::rename(from, to).or_failure(),
        Call::Copy {
            from,
            to,
            is_exclusive,
        } => calls::copy(actor, &from, &to, is_exclusive),
        Call::Symlink { target, path } => rustix::fs::symlink(target, path).or_failure(),
        Call::SetMode { path, mode } => rustix::fs::chmod(path, permissions(mode)).or_failure(),
        Call::SetTimes {
            path,
            accessed,
            modified,
        } => calls::set_times(&path, accessed, modified),
        Call::ReadLent { loan, start, bytes } => {
            return reply(sender, &loan::read(loan, start, bytes));
        }
        Call::WriteLent { loan, start, chunk } => loan::write(loan, start, &chunk),
    };
    reply(sender, &done);
}

fn assume(actor: &Actor) -> Reply<Option<Assumed>> {
    let user = match actor {
        // The usual user needs no look in /etc.
        Actor::User(user) if !matches!(user.as_str(), "0" | "0:0") => User::find(user)?,
        _ => return Ok(None),
    };
    // The helper is root already, and a user namespace that maps only root could not set its groups.
    let is_root = user.ids == guest_protocol::Owner::default();
    Ok((!is_root).then(|| user.assume()).transpose()?)
}

fn permissions(mode: u32) -> Mode {
    Mode::from_raw_mode(mode & 0o7777)
}

/// Waits on this call's own thread.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}
