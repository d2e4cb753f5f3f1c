//! A process from its start until its outputs have ended.

pub mod launch;
pub mod stdio;
pub mod table;
pub mod tree;

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use guest_protocol::channel::{Receiver, Sender, Stream};
use guest_protocol::process::{Event, Size, Spawn, script_path};
use guest_protocol::{Reply, errno_of};
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use self::stdio::{Ends, Pipes};
use crate::descriptor::{Descriptor, READ_BYTES, copy_to};
use crate::reply;

/// How long a command waits for the guest to have a descriptor or a process to spare.
pub const TURN_TIMEOUT: Duration = Duration::from_secs(300);
pub const TURN_PAUSE: Duration = Duration::from_millis(200);
/// An output that ends waits this long for the exit, so that the two can share a frame.
const EXIT_LAG: Duration = Duration::from_millis(20);
/// More than a terminal holds. What comes after that was written after the exit.
pub const TERMINAL_BYTES: usize = 128 * 1024;

/// A burst of starts must leave the processor to other calls too.
static STARTS: Semaphore = Semaphore::const_new(4);

pub async fn run(spawn: Spawn, control: Stream, main: Stream, errors: Stream) {
    let (spawn, events) = (Arc::new(spawn), control.sender);
    let _script = spawn.script.is_some().then(|| Script(spawn.tag));
    let launch = {
        let spawn = spawn.clone();
        move || launch::launch(&spawn)
    };
    let (child, ends) = match start(&events, launch).await {
        Some(Ok(started)) => started,
        Some(Err(failure)) => return reply::<Event>(&events, &Err(failure)),
        None => return,
    };
    if spawn.reports_start {
        let pid = child.pid.as_raw_pid().unsigned_abs();
        events.send(&Reply::Ok(Event::Started { pid }));
    }

    let exited = SetOnce::new();
    let report_exit = async {
        events.send(&child.wait().await.map(Event::Exited));
        let _ = exited.set(());
    };
    let move_bytes = async {
        match ends {
            Ends::Pipes(pipes) => serve_pipes(pipes, main, &errors.sender, &exited).await,
            Ends::Terminal { master, _slave } => {
                errors.sender.end();
                serve_terminal(master, main, control.receiver, &exited).await;
            }
        }
    };
    // It holds the pipes until after a kill, so that the process cannot take its input for whole.
    let mut serve = pin!(async { tokio::join!(report_exit, move_bytes) });
    tokio::select! {
        biased;
        _ = events.stopped() => {
            let _ = tree::sweep(spawn.tag, 0).await;
            let _ = timeout(EXIT_LAG, serve).await;
        }
        _ = &mut serve => events.end(),
    }
}

/// Dropping it removes the file that held a long command.
struct Script(u64);

impl Drop for Script {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(script_path(self.0));
    }
}

/// Calls `launch` in its turn, and again while the guest is short of something. `None` if the host left
/// before anything ran.
pub async fn start<T: Send + 'static>(
    events: &Sender,
    launch: impl FnOnce() -> Reply<T> + Clone + Send + 'static,
) -> Option<Reply<T>> {
    let began = Instant::now();
    let mut pause = None;
    loop {
        let turn = async {
            if let Some(pause) = pause {
                sleep(pause).await;
            }
            tree::killed().await;
            STARTS.acquire().await
        };
        let _turn = tokio::select! {
            biased;
            _ = events.stopped() => return None,
            turn = turn => turn,
        };
        // The thread waits until the program is loaded, which a slow disk can hold up.
        let started = spawn_blocking(launch.clone()).await.ok()?;
        if !started.as_ref().is_err_and(launch::is_shortage) || began.elapsed() >= TURN_TIMEOUT {
            return Some(started);
        }
        pause = Some(TURN_PAUSE);
    }
}

async fn serve_pipes(pipes: Pipes, main: Stream, errors: &Sender, exited: &SetOnce<()>) {
    let [stdin, stdout, stderr] = pipes;
    let input = async {
        if let Some(stdin) = stdin {
            feed(main.receiver, &stdin).await;
        }
        pending().await
    };
    let output = async |pipe: Option<Descriptor>, sender: &Sender| {
        // Closing the pipe gives a writer SIGPIPE, as any reader that leaves would.
        let copied = match pipe {
            Some(pipe) => copy_to(&pipe, sender).await,
            None => Ok(()),
        };
        let _ = timeout(EXIT_LAG, exited.wait()).await;
        match copied {
            Ok(()) => sender.end(),
            Err(error) => sender.fail(errno_of(&error)),
        }
    };
    let outputs = async {
        tokio::join!(
            output(stdout, &main.sender),
            output(stderr, errors),
            exited.wait()
        )
    };
    tokio::select! {
        _ = outputs => {}
        () = input => {}
    }
}

/// As under `sshd`, the terminal closes when its first process exits, whoever else holds it.
async fn serve_terminal(
    master: Descriptor,
    main: Stream,
    mut sizes: Receiver,
    exited: &SetOnce<()>,
) {
    let resize = async {
        while let Ok(Some(size)) = sizes.receive::<Size>(16).await {
            let _ = stdio::resize(&master, size);
        }
    };
    let output = async {
        let _ = copy_to(&master, &main.sender).await;
        // A terminal has no SIGPIPE, so what the host no longer reads is thrown away.
        while (master.read(READ_BYTES).await).is_ok_and(|bytes| !bytes.is_empty()) {}
    };
    let serve = async {
        // A resize comes first, so that input which was sent after it meets the new size.
        tokio::join!(biased; resize, feed(main.receiver, &master), output);
        pending().await
    };
    tokio::select! {
        _ = exited.wait() => {}
        () = serve => {}
    }
    let mut left_bytes = TERMINAL_BYTES;
    while let Ok(bytes) = master.read_now(READ_BYTES)
        && (1..=left_bytes).contains(&bytes.len())
    {
        main.sender.push(&bytes);
        left_bytes -= bytes.len();
    }
    main.sender.end();
}

/// Ends when the input is whole, or the process takes no more. Input that was cut has no end.
async fn feed(receiver: Receiver, stdin: &Descriptor) {
    loop {
        match receiver.read(READ_BYTES).await {
            Ok(Some(bytes)) if stdin.write_all(&bytes).await.is_ok() => {}
            Ok(_) => return,
            Err(_) => pending().await,
        }
    }
}
