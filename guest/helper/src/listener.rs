//! A port on the guest's loopback, whose clients the host serves. The host asks for each client, so
//! the kernel's backlog holds back a guest that makes too many.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use guest_protocol::channel::{Sender, Stream};
use guest_protocol::{Listening, Reply, SERVE};
use guest_records::System;
use rustix::io::Errno;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use crate::process::table;
use crate::records::disk::Linux;
use crate::{reply, socket};

/// How long a helper that has been told to end may take to let go of its port.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);
const HANDOVER_PAUSE: Duration = Duration::from_millis(10);

/// By port.
static LISTENERS: Mutex<BTreeMap<u16, Arc<TcpListener>>> = Mutex::new(BTreeMap::new());

fn listeners() -> MutexGuard<'static, BTreeMap<u16, Arc<TcpListener>>> {
    LISTENERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub async fn listen(port: u16, replaces: Option<Listening>, host: &Sender) {
    let (listener, port) = match bind(port, replaces).await {
        Ok(bound) => bound,
        Err(error) => return reply::<Listening>(host, &Err(error.into())),
    };
    listeners().insert(port, Arc::new(listener));
    let pid = std::os::unix::process::parent_id();
    let anchor = (pid, Linux.start_of(pid).unwrap_or_default());
    host.send(&Reply::Ok(Listening { port, anchor }));
    host.stopped().await;
    listeners().remove(&port);
    host.end();
}

async fn bind(port: u16, replaces: Option<Listening>) -> io::Result<(TcpListener, u16)> {
    let began = Instant::now();
    let is_handover = replaces.is_some_and(end_helper_of);
    loop {
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Err(_) if is_handover && began.elapsed() < HANDOVER_TIMEOUT => {
                sleep(HANDOVER_PAUSE).await;
            }
            bound => {
                let listener = bound?;
                let port = listener.local_addr()?.port();
                return Ok((listener, port));
            }
        }
    }
}

/// The host has lost that helper's connection, which the guest may take minutes to notice. Says whether
/// it was still there.
fn end_helper_of(Listening { anchor, .. }: Listening) -> bool {
    let (pid, start) = anchor;
    let is_other = pid != std::os::unix::process::parent_id();
    let is_there = is_other
        && Linux.start_of(pid) == Some(start)
        && table::is_helper(pid.cast_signed(), &[SERVE]);
    if is_there {
        table::kill(pid.cast_signed(), libc::SIGKILL);
    }
    is_there
}

pub async fn accept(port: u16, stream: Stream) {
    let listener = listeners().get(&port).cloned();
    let client = async move { Ok(listener.ok_or(Errno::BADF)?.accept().await?.0) };
    let client = tokio::select! {
        biased;
        _ = stream.sender.stopped() => return,
        client = client => client,
    };
    socket::relay(client, stream).await;
}
