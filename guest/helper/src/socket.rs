//! A TCP connection on the guest's loopback, whose other end is the host's.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use guest_protocol::channel::{Broken, Receiver, Sender, Stream};
use guest_protocol::{Reply, errno_of};
use rustix::io::Errno;
use rustix::net::sockopt::set_socket_linger;
use rustix::net::{Shutdown, shutdown};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::descriptor::{Descriptor, READ_BYTES, check_spare, copy_to};
use crate::reply;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the peer has to take what was written to a socket that the host has closed.
const LINGER: Duration = Duration::from_secs(10);

pub async fn dial(port: u16, stream: Stream) {
    let socket = tokio::select! {
        socket = timeout(CONNECT_TIMEOUT, connect(port)) => {
            socket.unwrap_or_else(|_| Err(Errno::TIMEDOUT.into()))
        }
        _ = stream.sender.stopped() => return,
    };
    relay(socket, stream).await;
}

/// Replies, and then moves bytes both ways until either side has gone.
pub async fn relay(socket: io::Result<TcpStream>, Stream { sender, receiver }: Stream) {
    let socket = match socket.and_then(prepare) {
        Ok(socket) => socket,
        Err(error) => return reply::<()>(&sender, &Err(error.into())),
    };
    sender.send(&Reply::Ok(()));
    let both_ways = async {
        tokio::try_join!(to_peer(receiver, &socket, &sender), async {
            from_peer(&socket, &sender).await;
            Ok(())
        })
    };
    let left = async {
        if let Broken::Peer(_) = sender.stopped().await {
            sleep(LINGER).await;
        }
    };
    tokio::select! {
        _ = both_ways => {}
        () = left => {}
    }
}

/// Until the host has ended its side, a close is a reset, even if this process is killed. An orderly
/// end would pass what was cut for whole.
fn prepare(socket: TcpStream) -> io::Result<Descriptor> {
    check_spare(&socket)?;
    socket.set_nodelay(true)?;
    set_socket_linger(&socket, Some(Duration::ZERO))?;
    Descriptor::new(socket.into_std()?.into())
}

/// One family after the other, so that a server which has both sees one connection.
async fn connect(port: u16) -> io::Result<TcpStream> {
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
    Ok(socket)
}

/// It fails if the host's side was cut.
async fn to_peer(receiver: Receiver, socket: &Descriptor, sender: &Sender) -> Result<(), Broken> {
    while let Some(bytes) = receiver.read(READ_BYTES).await? {
        if let Err(error) = socket.write_all(&bytes).await {
            // The kernel reports a reset once, and the read would then take it for an orderly end.
            if error.kind() == io::ErrorKind::ConnectionReset {
                while let Some(rest) = socket.read_now(READ_BYTES).ok().filter(|b| !b.is_empty()) {
                    sender.push(&rest);
                }
                sender.fail(errno_of(&error));
            }
            receiver.stop(errno_of(&error));
            return Ok(());
        }
    }
    let _ = set_socket_linger(socket, None);
    let _ = shutdown(socket, Shutdown::Write);
    Ok(())
}

async fn from_peer(socket: &Descriptor, sender: &Sender) {
    match copy_to(socket, sender).await {
        Ok(()) => sender.end(),
        Err(error) => sender.fail(errno_of(&error)),
    }
}
