//! A new process's pipes or terminal. They belong to its user, who can so open them as `/dev/stderr`.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use guest_protocol::process::{Size, Stdio};
use rustix::fs::{Mode, OFlags, fchown, fstat, open};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use crate::descriptor::{Descriptor, check_spare};
use crate::user::User;

/// For stdin, stdout and stderr, where they are pipes.
pub type Pipes = [Option<Descriptor>; 3];

/// The helper's ends.
pub enum Ends {
    Pipes(Pipes),
    /// With nothing holding its other end, a master fails each read, though the process may yet open
    /// `/dev/tty`. So the helper holds that too.
    Terminal {
        master: Descriptor,
        _slave: OwnedFd,
    },
}

impl Ends {
    pub fn output_inodes(&self) -> impl Iterator<Item = u64> {
        let outputs = match self {
            Self::Pipes(pipes) => &pipes[1..],
            Self::Terminal { .. } => &[],
        };
        (outputs.iter().flatten()).filter_map(|pipe| Some(fstat(pipe).ok()?.st_ino))
    }
}

/// Gives the process's three descriptors too.
pub fn open_for(user: &User, stdio: Stdio) -> io::Result<(Ends, [OwnedFd; 3])> {
    match stdio {
        Stdio::Pipes([has_stdin, has_stdout, has_stderr]) => {
            let stdin = pipe(user, has_stdin, true)?;
            let stdout = pipe(user, has_stdout, false)?;
            let stderr = pipe(user, has_stderr, false)?;
            check_spare(&stderr.1)?;
            let ends = Ends::Pipes([stdin.0, stdout.0, stderr.0]);
            Ok((ends, [stdin.1, stdout.1, stderr.1]))
        }
        Stdio::Terminal(size) => terminal(user, size),
    }
}

/// The helper's end, and the process's.
fn pipe(user: &User, is_wanted: bool, is_input: bool) -> io::Result<(Option<Descriptor>, OwnedFd)> {
    if !is_wanted {
        let null = open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
        return Ok((None, null));
    }
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    fchown(&reader, Some(user.uid()), Some(user.gid()))?;
    let (ours, theirs) = if is_input {
        (writer, reader)
    } else {
        (reader, writer)
    };
    Ok((Some(Descriptor::new(ours)?), theirs))
}

/// Gives the master and the slave.
pub fn open_terminal(user: &User, size: Size) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    check_spare(&slave)?;
    fchown(&slave, Some(user.uid()), Some(user.gid()))?;
    resize(&master, size)?;
    // Without this, a backspace erases one byte of a character.
    let mut modes = tcgetattr(&slave)?;
    modes.input_modes |= InputModes::IUTF8;
    tcsetattr(&slave, OptionalActions::Now, &modes)?;
    Ok((master, slave))
}

fn terminal(user: &User, size: Size) -> io::Result<(Ends, [OwnedFd; 3])> {
    let (master, slave) = open_terminal(user, size)?;
    let theirs = [slave.try_clone()?, slave.try_clone()?, slave.try_clone()?];
    let master = Descriptor::new(master)?;
    Ok((
        Ends::Terminal {
            master,
            _slave: slave,
        },
        theirs,
    ))
}

pub fn resize(master: impl AsFd, Size { cols, rows }: Size) -> rustix::io::Result<()> {
    let size = Winsize {
        ws_row: rows,
        ws_col: cols,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(master, size)
}
