//! Carries the channel. It comes in on stdin. It goes out on stdout until the host has connected
//! over TCP, since the agent sends stdout in small frames and `msb` copies it to a log.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::time::Duration;

use guest_protocol::channel::{Channel, Stream};
use guest_protocol::{Greeting, Token};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::descriptor::Descriptor;

/// The agent serves nobody while it waits to write to stdin, so the pipe is as large as it can be.
const STDIN_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 128 * 1024 - 64;
/// A backend that passes no TCP frames never connects.
const LISTEN_FOR: Duration = Duration::from_secs(30);
/// Any guest user can reach the port, and must not use up the helper's descriptors.
const MAX_STRANGERS: usize = 16;

/// Ends when the host has gone.
pub async fn run(channel: &Channel, mut on_call: impl FnMut(Vec<Stream>)) -> io::Result<()> {
    let stdin = Descriptor::new(io::stdin().as_fd().try_clone_to_owned()?)?;
    let stdout = Descriptor::new(io::stdout().as_fd().try_clone_to_owned()?)?;
    let _ = rustix::pipe::fcntl_setpipe_size(&stdin, STDIN_BYTES);
    let token = read_token(&stdin).await?;

    let (mut port, (connected, socket)) = (0, oneshot::channel());
    if let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await {
        port = listener.local_addr()?.port();
        tokio::spawn(async move {
            if let Ok(Ok(host)) = timeout(LISTEN_FOR, accept_host(listener, token)).await {
                let _ = connected.send(host);
            }
        });
    }
    stdout.write_all(&Greeting { port }.to_bytes()).await?;

    let read = async {
        loop {
            let bytes = stdin.read(READ_BYTES).await?;
            if bytes.is_empty() {
                return Ok(());
            }
            let calls = (channel.receive(&bytes)).map_err(|fault| io::Error::other(fault.0))?;
            calls.into_iter().for_each(&mut on_call);
        }
    };
    tokio::select! {
        outcome = read => outcome,
        outcome = write(channel, stdout, socket) => outcome,
    }
}

async fn read_token(stdin: &Descriptor) -> io::Result<Token> {
    let mut token = Vec::new();
    loop {
        if let Ok(token) = Token::try_from(&token[..]) {
            return Ok(token);
        }
        match stdin.read(size_of::<Token>() - token.len()).await? {
            more if more.is_empty() => return Err(io::ErrorKind::UnexpectedEof.into()),
            more => token.extend(more),
        }
    }
}

async fn accept_host(listener: TcpListener, token: Token) -> io::Result<TcpStream> {
    let mut strangers = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if strangers.len() < MAX_STRANGERS => {
                strangers.spawn(check_token(accepted?.0, token));
            }
            Some(checked) = strangers.join_next() => {
                if let Ok(Some(host)) = checked {
                    return Ok(host);
                }
            }
        }
    }
}

async fn check_token(mut socket: TcpStream, token: Token) -> Option<TcpStream> {
    let mut given = Token::default();
    socket.read_exact(&mut given).await.ok()?;
    // As one number, so that the time taken says nothing of how much was right.
    (u128::from_le_bytes(given) == u128::from_le_bytes(token)).then_some(socket)
}

async fn write(
    channel: &Channel,
    stdout: Descriptor,
    mut socket: oneshot::Receiver<TcpStream>,
) -> io::Result<()> {
    let (mut output, mut written_bytes) = (stdout, 0u64);
    loop {
        tokio::select! {
            biased;
            Ok(socket) = &mut socket, if !socket.is_terminated() => {
                socket.set_nodelay(true)?;
                output = Descriptor::new(socket.into_std()?.into())?;
                output.write_all(&written_bytes.to_le_bytes()).await?;
            }
            bytes = channel.output() => {
                let Some(bytes) = bytes else {
                    return Ok(());
                };
                output.write_all(&bytes).await?;
                written_bytes += bytes.len() as u64;
            }
        }
    }
}
