//! The tools in a guest. `guest_protocol::tools` says how they are called.

mod checkpoints;
mod copy;
mod glob;
mod grep;
mod pattern;
mod screen;
mod watch;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use guest_protocol::errno_of;
use guest_protocol::tools::{Outcome, Refusal, Request, decode, encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn main() -> io::Result<()> {
    match read_frame()? {
        Request::Grep(grep) => send(&grep::run(&grep)),
        Request::Glob(glob) => send(&glob::run(&glob)),
        Request::Copy(copy) => send(&copy::run(&copy)),
        Request::Checkpoints(call) => send(&checkpoints::run(&call)),
        Request::Screen(screen) => send(&screen::run(&screen)),
        Request::Watch { path, is_recursive } => watch::run(path.as_ref(), is_recursive),
    }
}

fn read_frame<T: DeserializeOwned>() -> io::Result<T> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    io::stdin().read_exact(&mut length)?;
    io::stdin()
        .take(u32::from_le_bytes(length).into())
        .read_to_end(&mut bytes)?;
    decode(&bytes).ok_or(io::ErrorKind::InvalidData.into())
}

/// It goes round Rust's own stdout, which would look for line ends in it.
fn send<T: Serialize>(outcome: &Outcome<T>) -> io::Result<()> {
    File::from(io::stdout().as_fd().try_clone_to_owned()?).write_all(&encode(outcome))
}

/// Names the path in a failure of the kernel's.
fn at<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Refusal {
    move |error| Refusal::Os {
        errno: errno_of(&error.into()),
        path: text_of(path),
    }
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// A search of `/` passes these by, since their files are not stored and a read of one may never end.
fn is_of_kernel(path: &Path) -> bool {
    ["/dev", "/proc", "/sys"].map(Path::new).contains(&path)
}
