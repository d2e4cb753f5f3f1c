//! A TCP connection to a server on the guest's loopback.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use guest_protocol::channel::{Broken, Receiver, Sender, Stream};
use guest_protocol::{Reply, errno_of};
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::descriptor::{Descriptor, READ_BYTES, check_spare, copy_to};
use crate::reply;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the server has to take what was written to a socket that the host has closed.
const LINGER: Duration = Duration::from_secs(10);

pub async fn run(port: u16, Stream { sender, receiver }: Stream) {
    let socket = tokio::select! {
        socket = timeout(CONNECT_TIMEOUT, connect(port)) => {
            socket.unwrap_or_else(|_| Err(Errno::TIMEDOUT.into()))
        }
        _ = sender.stopped() => return,
    };
    let socket = match socket {
        Ok(socket) => socket,
        Err(error) => return reply::<()>(&sender, &Err(error.into())),
    };
    sender.send(&Reply::Ok(()));
    let both_ways = async {
        tokio::join!(
            to_server(receiver, &socket, &sender),
            from_server(&socket, &sender)
        )
    };
    let left = async {
        if sender.stopped().await != Broken::Closed {
            sleep(LINGER).await;
        }
    };
    tokio::select! {
        _ = both_ways => {}
        () = left => {}
    }
}

/// One family after the other, so that a server which has both sees one connection.
async fn connect(port: u16) -> io::Result<Descriptor> {
    let socket = match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Err(refusal) if refusal.kind() == io::ErrorKind::ConnectionRefused => {
            let second = TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await;
            second.map_err(|_| refusal)?
        }
        first => first?,
    };
    // With nothing listening, the kernel may give a socket the very port that it asks for.
    if socket.local_addr()?.port() == port {
        return Err(Errno::CONNREFUSED.into());
    }
    check_spare(&socket)?;
    socket.set_nodelay(true)?;
    Descriptor::new(socket.into_std()?.into())
}

async fn to_server(receiver: Receiver, socket: &Descriptor, sender: &Sender) {
    while let Ok(Some(bytes)) = receiver.read(READ_BYTES).await {
        if let Err(error) = socket.write_all(&bytes).await {
            // The kernel reports a reset once, and the read would then take it for an orderly end.
            if error.kind() == io::ErrorKind::ConnectionReset {
                while let Some(rest) = socket.read_now(READ_BYTES).ok().filter(|b| !b.is_empty()) {
                    sender.push(&rest);
                }
                sender.fail(errno_of(&error));
            }
            return receiver.stop(errno_of(&error));
        }
    }
    let _ = shutdown(socket, Shutdown::Write);
}

async fn from_server(socket: &Descriptor, sender: &Sender) {
    match copy_to(socket, sender).await {
        Ok(()) => sender.end(),
        Err(error) => sender.fail(errno_of(&error)),
    }
}
