//! The folders in which the tools keep each user's checkpoints.

use std::io;
use std::os::fd::AsFd;

use guest_protocol::Reply;
use guest_records::names::{STORE_PREFIX, home, pool_home};
use guest_records::{Folder, Kind, System, found};
use rustix::fs::{AtFlags, linkat};

use super::disk::{Dir, Linux};
use crate::user::User;

/// A store has `records/WORKSPACE`, and its user could add any depth to that.
const MAX_DEPTH: u32 = 3;

pub fn make(fingerprint: &str, user: &str) -> Reply<()> {
    let (home, owner) = (Linux.make(&home(fingerprint))?, User::find(user)?.ids);
    let name = format!("{STORE_PREFIX}{}", owner.uid);
    let _lock = home.lock()?;
    if !home.has(&name)? {
        // It gets its name only once it is the user's.
        let draft = format!("draft-{name}");
        found(home.remove(&draft))?;
        home.make(&draft, owner)?;
        home.publish(&draft, &name)?;
    }
    Ok(home.sync(&["."])?)
}

/// Notes the checkpoints that a pool's set-up has made.
pub fn keep(fingerprint: &str) -> io::Result<()> {
    replace_stores(&home(fingerprint), &pool_home(fingerprint))
}

/// Leaves a pool's next tenant the set-up's checkpoints, and none of the last tenant's.
pub fn put_back(fingerprint: &str) -> io::Result<()> {
    replace_stores(&pool_home(fingerprint), &home(fingerprint))
}

fn replace_stores(from: &str, to: &str) -> io::Result<()> {
    let (Some(from), Some(to)) = (found(Linux.open(from))?, found(Linux.open(to))?) else {
        return Ok(());
    };
    let is_store = |name: &String| name.starts_with(STORE_PREFIX);
    for name in to.names()?.into_iter().filter(is_store) {
        to.remove(&name)?;
    }
    (from.names()?.into_iter().filter(is_store))
        .try_for_each(|name| link(&from, &to, &name, MAX_DEPTH))
}

/// No file of a store is ever changed in place, so hard links serve as copies.
fn link(from: &Dir, to: &Dir, name: &str, levels: u32) -> io::Result<()> {
    let about = from.about(name)?;
    match about.kind {
        Kind::File => Ok(linkat(
            from.as_fd(),
            name,
            to.as_fd(),
            name,
            AtFlags::empty(),
        )?),
        Kind::Folder if levels > 0 => {
            let (from, to) = (from.open(name)?, to.make(name, about.owner)?);
            (from.names()?.iter()).try_for_each(|name| link(&from, &to, name, levels - 1))
        }
        _ => Ok(()),
    }
}
