//! The helper in a guest. The agent starts one for each connection of a host, and it serves that
//! host's commands, sockets, files, runs and leases until the connection ends.

mod carrier;
mod descriptor;
mod fs;
mod process;
mod records;
mod run;
mod socket;
mod startup;
mod tree;
mod user;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use guest_protocol::channel::{Channel, Sender, Side, Stream};
use guest_protocol::{DESCRIBE, Failure, Reply, Request, SERVE, errno_of};
use rustix::process::{getegid, geteuid};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use self::records::state_dir::Site;
use self::run::supervisor::SUPERVISE;

/// The host refuses a larger request before it sends one.
const MAX_MESSAGE_BYTES: usize = 20 << 20;
/// An open file stream has a thread.
const MAX_THREADS: usize = 4096;
/// Unset, it would follow the sandbox's `RUST_MIN_STACK`.
const STACK_BYTES: usize = 2 << 20;

fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args().skip(1));
    let outcome = match Vec::from_iter(args.iter().map(String::as_str))[..] {
        [SERVE, fingerprint] if geteuid().is_root() => serve(fingerprint.to_owned().leak()),
        [SUPERVISE] if geteuid().is_root() => run::supervisor::main(),
        [DESCRIBE] => describe(),
        _ => Err(io::Error::other("only @agent-relay/microsandbox runs this")),
    };
    if let Err(error) = outcome {
        let _ = writeln!(io::stderr(), "{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Only a process that the agent has started can tell what the sandbox's own user and folder are.
fn describe() -> io::Result<()> {
    let ids = format!("{}:{}\n", geteuid().as_raw(), getegid().as_raw());
    let cwd = std::env::current_dir()?;
    io::stdout().write_all(&[ids.as_bytes(), cwd.as_os_str().as_bytes()].concat())
}

fn serve(fingerprint: &'static str) -> io::Result<()> {
    let anchor = startup::prepare()?;
    records::inherited::remove(fingerprint);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_THREADS)
        .thread_stack_size(STACK_BYTES)
        .build()?;
    runtime.block_on(async {
        let channel = Channel::new(Side::Guest);
        // Each call holds a sender, so the receiver hears when the last has ended.
        let (under_way, mut all_ended) = mpsc::channel::<()>(1);
        let on_call = move |streams| {
            let under_way = under_way.clone();
            tokio::spawn(async move {
                answer(fingerprint, streams).await;
                drop(under_way);
            });
        };
        let outcome = tokio::select! {
            outcome = carrier::run(&channel, on_call) => outcome,
            outcome = anchor.ended() => outcome,
        };
        // Each call now kills its processes or removes its draft. A write that is whole is finished.
        channel.close();
        all_ended.recv().await;
        outcome
    })
}

async fn answer(fingerprint: &'static str, streams: Vec<Stream>) -> Option<()> {
    let mut streams = streams.into_iter();
    let mut first = streams.next()?;
    match first.receiver.receive(MAX_MESSAGE_BYTES).await.ok()?? {
        Request::Spawn(spawn) => {
            process::run(spawn, first, streams.next()?, streams.next()?).await;
        }
        Request::Signal(signal) => {
            let sent = spawn_blocking(move || process::tree::signal(&signal)).await;
            reply(&first.sender, &sent.ok()?);
        }
        Request::Sweep { tag, grace_ms } => {
            reply(&first.sender, &process::tree::sweep(tag, grace_ms).await);
        }
        Request::Connect { port } => socket::run(port, first).await,
        Request::Identify { user } => {
            let found = user::User::find(&user).map(|user| user.ids);
            reply(&first.sender, &found);
        }
        Request::File { actor, call } => {
            (spawn_blocking(move || fs::run(&actor, call, first)).await).ok()?;
        }
        Request::Tree { top, call } => {
            (spawn_blocking(move || tree::run(&top, call, first)).await).ok()?;
        }
        Request::Record { defaults, call } => {
            let site = Site {
                fingerprint,
                defaults,
                chosen: call.state_dir,
            };
            let answer = records::answer(site, call.action, &first.sender).await?;
            reply(&first.sender, &answer);
        }
    }
    Some(())
}

/// Sends a call's last reply.
fn reply<T: Serialize>(sender: &Sender, reply: &Reply<T>) {
    sender.end_after(|sender| sender.send(reply));
}

/// The protocol does not depend on rustix, so `?` cannot convert its errors.
trait OrFailure<T> {
    fn or_failure(self) -> Reply<T>;
}

impl<T> OrFailure<T> for rustix::io::Result<T> {
    fn or_failure(self) -> Reply<T> {
        self.map_err(failure)
    }
}

fn failure(errno: rustix::io::Errno) -> Failure {
    Failure::Os(errno_of(&errno.into()))
}
