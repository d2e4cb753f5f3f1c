//! The tools in a guest. `guest_protocol::tools` says how they are called.

mod copy;
mod glob;
mod grep;
mod pattern;
mod screen;
mod watch;

use std::io::{self, Read, Write};
use std::path::Path;

use guest_protocol::errno_of;
use guest_protocol::tools::{Outcome, Refusal, Request, decode, encode};
use serde::Serialize;

fn main() -> io::Result<()> {
    let mut request = Vec::new();
    io::stdin().read_to_end(&mut request)?;
    match decode(&request).ok_or(io::ErrorKind::InvalidInput)? {
        Request::Grep(grep) => send(&grep::run(&grep)),
        Request::Glob(glob) => send(&glob::run(&glob)),
        Request::Copy(copy) => send(&copy::run(&copy)),
        Request::Screen(screen) => send(&screen::run(&screen)),
        Request::Watch { path, is_recursive } => watch::run(path.as_ref(), is_recursive),
    }
}

fn send<T: Serialize>(outcome: &Outcome<T>) -> io::Result<()> {
    let bytes = encode(outcome);
    let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
    let mut stdout = io::stdout().lock();
    stdout.write_all(&length.to_le_bytes())?;
    stdout.write_all(&bytes)?;
    stdout.flush()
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
