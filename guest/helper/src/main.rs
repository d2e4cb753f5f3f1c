//! The helper in a guest. The agent starts one for each connection of a host, and it serves that
//! host's commands, sockets, files, runs and leases until the connection ends.

mod carrier;
mod descriptor;
mod fs;
mod listener;
mod process;
mod records;
mod run;
mod socket;
mod startup;
mod tenancy;
mod timer;
mod tree;
mod user;
mod watches;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::pin::pin;
use std::process::ExitCode;

use guest_protocol::channel::{Channel, Revocation, Sender, Side, Stream};
use guest_protocol::{DESCRIBE, Failure, Pass, Reply, Request, SERVE, errno_of};
use rustix::process::{getegid, geteuid};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use self::records::state_dir::Site;
use self::run::supervisor::SUPERVISE;
use self::timer::KEEP_TIME;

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
        [KEEP_TIME, fingerprint] if geteuid().is_root() => timer::main(fingerprint),
        [DESCRIBE] => describe(),
        // A build runs this as a step, since Buildah makes a working directory only for one.
        ["make-workdir"] => Ok(()),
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
        let calls = channel.clone();
        tokio::spawn(timer::listen(fingerprint));
        let on_call = move |streams| {
            let (channel, under_way) = (calls.clone(), under_way.clone());
            tokio::spawn(async move {
                take_call(fingerprint, &channel, streams).await;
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

/// Answers a call for as long as its pass is good and the sandbox's time is not up.
async fn take_call(
    fingerprint: &'static str,
    channel: &Channel,
    mut streams: Vec<Stream>,
) -> Option<()> {
    let ids = Vec::from_iter(streams.iter().map(Stream::id));
    let first = streams.first_mut()?;
    let opening = first.receiver.receive(MAX_MESSAGE_BYTES).await;
    let (pass, request): (Option<Pass>, Request) = opening.ok()??;
    let tenancy = match tenancy::enter(fingerprint, pass).await {
        _ if timer::is_up() => Err(Revocation::TimeUp),
        Ok(tenancy) => tenancy.ok_or(Revocation::LeaseLost),
        Err(failure) => {
            reply::<()>(&first.sender, &Err(failure));
            return None;
        }
    };
    let tenancy = tenancy.map_err(|why| channel.revoke(&ids, why)).ok()?;
    let mut call = pin!(answer(fingerprint, request, streams));
    let why = tokio::select! {
        biased;
        () = timer::until_up() => Revocation::TimeUp,
        () = tenancy.ended() => Revocation::LeaseLost,
        answered = &mut call => return answered,
    };
    // The call now tidies up as it does when the host has gone, and the next tenant waits for that.
    channel.revoke(&ids, why);
    call.await
}

async fn answer(fingerprint: &'static str, request: Request, streams: Vec<Stream>) -> Option<()> {
    let mut streams = streams.into_iter();
    let first = streams.next()?;
    match request {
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
        Request::Connect { port } => socket::dial(port, first).await,
        Request::Listen { port, replaces } => listener::listen(port, replaces, &first.sender).await,
        Request::Accept { port } => listener::accept(port, first).await,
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
