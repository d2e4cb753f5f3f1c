//! The servers that are running in a guest, so that a pool can tell when a tenant has killed one.
//!
//! A server's workers come and go. So what counts is the first process of each tree, and each address
//! that something listens on.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use guest_protocol::SERVE;

use crate::process::table;
use crate::run::supervisor::SUPERVISE;
use crate::timer::KEEP_TIME;

/// The state of a TCP socket that listens, and the flags of such a Unix socket.
const TCP_LISTEN: &str = "0A";
const UNIX_LISTEN: &str = "00010000";

/// A line for each. A process that is stopped serves nobody, and so is left out.
pub fn now() -> io::Result<BTreeSet<String>> {
    let is_ours = |pid: i32| pid == 1 || table::is_helper(pid, &[SERVE, SUPERVISE, KEEP_TIME]);
    let (mut servers, mut files) = (BTreeSet::new(), BTreeSet::new());
    for (pid, process) in table::processes(|pid| !is_ours(pid))? {
        if process.is_stopped || process.is_exiting {
            continue;
        }
        if is_ours(process.parent) {
            servers.insert(format!("process {pid} {}", process.start));
        }
        files.extend(table::open_files(pid));
    }
    for kind in ["tcp", "tcp6", "unix"] {
        let sockets = std::fs::read(format!("/proc/net/{kind}")).unwrap_or_default();
        for line in String::from_utf8_lossy(&sockets).lines() {
            let (address, inode) = match Vec::from_iter(line.split_whitespace())[..] {
                [_, address, _, TCP_LISTEN, _, _, _, _, _, inode, ..] => (address, inode),
                [_, _, _, UNIX_LISTEN, _, _, inode, path, ..] => (path, inode),
                _ => continue,
            };
            if files.contains(&PathBuf::from(format!("socket:[{inode}]"))) {
                servers.insert(format!("{kind} {address}"));
            }
        }
    }
    Ok(servers)
}
