//! The process that claims one durable run, starts its command and records the result. It owns the
//! run's logs, input and deadline, and outlives the helper that started it.
//!
//! It is a subreaper, so all that the command starts stays its descendant. It lives as long as any does.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use guest_protocol::run::{Admission, Ending, Gap, Job, Log};
use guest_protocol::{Failure, Reply, errno_of};
use guest_records::admission::{claim, logs_of};
use guest_records::{Record, Stop, System};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, chdir, getpid, set_child_subreaper, wait};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::set_thread_res_uid;
use serde::{Deserialize, Serialize};

use super::feed::Feed;
use super::janitor;
use super::kill::{self, KILL_TIMEOUT};
use super::log::Copier;
use super::terminal::Terminal;
use crate::process::launch::{self, Environment, Program, is_runnable, is_shortage};
use crate::process::{TERMINAL_BYTES, TURN_PAUSE, TURN_TIMEOUT, table};
use crate::records::disk::{Dir, Linux};
use crate::startup::set_signal_mask;
use crate::user::User;

/// Its stdin holds an [`Order`], its stdout takes a [`Verdict`], and its stderr is the state folder.
pub const SUPERVISE: &str = "-r";
/// Between TERM and KILL, when a limit ends the run.
pub const GRACE: Duration = Duration::from_secs(2);
/// How often it looks at what sends it no event: a killer, and processes that are being killed.
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// What a shell gives for a program that it cannot run.
const NOT_RUNNABLE: i64 = 126;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub name: String,
    pub job: Job,
    /// What the shell is given in place of a command that is too long.
    pub script: Option<String>,
    pub user: String,
    /// The working directory that it should have had.
    pub missing_cwd: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    Decided(Reply<Admission>),
    /// Another has the name.
    Taken,
}

struct Supervisor {
    record: Record<'static, Linux>,
    pid: u32,
    tag: u64,
    logs: Vec<Copier>,
    feed: Option<Feed>,
    /// Until the command has ended.
    terminal: Option<Terminal>,
    signals: OwnedFd,
    /// Until it has been reaped.
    command: Option<Pid>,
    /// From then until it has been recorded.
    exit_code: Option<i64>,
    has_children: bool,
    deadline: Option<Instant>,
    /// From this time on, whatever is left gets KILL.
    kill_from: Option<Instant>,
    /// Why it has ended the run itself, in case the record could not take that.
    own_reason: Option<Ending>,
}

pub fn main() -> io::Result<()> {
    // A command may signal every process that it can.
    let signals = set_signal_mask(true);
    rustix::thread::set_name(c"msb-supervisor")?;
    set_child_subreaper(Some(getpid()))?;
    let mut order = Vec::new();
    io::stdin().read_to_end(&mut order)?;
    let order: Order = postcard::from_bytes(&order).map_err(io::Error::other)?;
    let env = Environment::from_iter(std::env::vars_os());

    let (verdict, admitted) = match admit(&order, &env, &signals) {
        Ok(Some((run, ends))) => (
            Ok(Admission::Admitted(run.pid.to_string())),
            Some((run, ends)),
        ),
        Ok(None) => return tell(&Verdict::Taken),
        Err(Refusal::Folder(error)) => (Ok(Admission::Unusable(errno_of(&error))), None),
        Err(Refusal::Other(cause)) => (Err(cause), None),
    };
    // The claim stands whether or not anyone hears of it.
    let _ = tell(&Verdict::Decided(verdict));
    let Some((mut run, ends)) = admitted else {
        return Ok(());
    };
    run.start(&order, &env, ends);
    drop((order, env));
    // It must not keep a mount busy.
    let _ = chdir("/");
    run.supervise()
}

fn tell(verdict: &Verdict) -> io::Result<()> {
    let told = io::stdout().write_all(&postcard::to_stdvec(verdict).map_err(io::Error::other)?);
    let told = told.and_then(|()| io::stdout().flush());
    leave_stdio().and(told)
}

pub fn leave_stdio() -> io::Result<()> {
    let null = open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    Ok(dup2_stdin(&null)
        .and(dup2_stdout(&null))
        .and(dup2_stderr(&null))?)
}

enum Refusal {
    Folder(io::Error),
    Other(Failure),
}

impl<T: Into<Failure>> From<T> for Refusal {
    fn from(cause: T) -> Self {
        Self::Other(cause.into())
    }
}

/// The command's user, and its stdin, stdout and stderr.
type Ends = (User, [OwnedFd; 3]);

fn admit(
    order: &Order,
    env: &Environment,
    signals: &libc::sigset_t,
) -> Result<Option<(Supervisor, Ends)>, Refusal> {
    let (job, user) = (&order.job, User::find(&order.user)?);
    if !is_runnable(&job.shell, env) {
        return Err(Failure::Shell(errno_of(&Errno::NOENT.into())).into());
    }
    if order.missing_cwd.is_some() {
        enter_nowhere()?;
    }
    // The original asks `kill -0` whether a run lives, as the run's user. The effective user stays root.
    set_thread_res_uid(user.uid(), None, None).map_err(io::Error::from)?;
    // SAFETY: the set is initialised, and a descriptor that is returned has no other owner.
    let signals =
        match unsafe { libc::signalfd(-1, signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => return Err(io::Error::last_os_error().into()),
            // SAFETY: as above.
            descriptor => unsafe { OwnedFd::from_raw_fd(descriptor) },
        };

    let state = Dir::new(io::stderr().as_fd().try_clone_to_owned()?)?;
    let pid = std::process::id();
    let claimed = claim(&Linux, &state, &order.name, job, (pid, user.ids));
    let Some(record) = claimed.map_err(Refusal::Folder)? else {
        return Ok(None);
    };
    if let Some(limit) = job.abandon_after_ms.map(Duration::from_millis) {
        // It comes before the pipes, which it would otherwise hold open.
        janitor::start(&state, &order.name, &record, limit)?;
    }
    let terminal = job
        .terminal
        .map(|size| Terminal::new(&record.folder, &user, size));
    let terminal = terminal.transpose()?;
    let (logs, feed, stdio) = match &terminal {
        Some(terminal) => over_terminal(&record.folder, job, terminal),
        None => over_pipes(&record.folder, job, &user),
    }?;
    let delay = job.kill_after_ms.map(Duration::from_millis);
    let run = Supervisor {
        record,
        pid,
        tag: job.tag,
        logs,
        feed,
        terminal,
        signals,
        command: None,
        exit_code: None,
        has_children: true,
        deadline: delay.and_then(|delay| Instant::now().checked_add(delay)),
        kill_from: None,
        own_reason: None,
    };
    Ok(Some((run, (user, stdio))))
}

/// What copies the command's output, what gives it its input, and its stdin, stdout and stderr.
type Streams = (Vec<Copier>, Option<Feed>, [OwnedFd; 3]);

fn over_pipes(record: &Dir, job: &Job, user: &User) -> io::Result<Streams> {
    let (mut logs, mut outputs) = (Vec::new(), Vec::new());
    for &log in logs_of(job) {
        let (copier, output) = Copier::with_pipe(record, log, job.max_log_bytes, user.ids)?;
        logs.push(copier);
        outputs.push(output);
    }
    let (feed, stdin) = Feed::new(record, user.ids)?;
    let stdout = outputs[0].try_clone()?;
    let stderr = outputs.swap_remove(outputs.len() - 1);
    Ok((logs, feed, [stdin, stdout, stderr]))
}

fn over_terminal(record: &Dir, job: &Job, terminal: &Terminal) -> io::Result<Streams> {
    let (master, slave) = (
        || terminal.master.try_clone(),
        || terminal.slave.try_clone(),
    );
    let log = Copier::new(record, Log::Out, job.max_log_bytes, master()?)?;
    let feed = Feed::to_terminal(record, master()?)?;
    Ok((vec![log], feed, [slave()?, slave()?, slave()?]))
}

/// Leaves the process as a shell is whose folder has been removed. In any folder that exists, a command
/// such as `rm -rf *` would hit files that it was not meant for.
fn enter_nowhere() -> io::Result<()> {
    let top = format!("/dev/.msb-nowhere-{}", std::process::id());
    // The folders above it go too, so that `..` leads nowhere either.
    let path = top.clone() + &"/gone".repeat(8);
    std::fs::create_dir_all(&path)?;
    std::env::set_current_dir(path).and(std::fs::remove_dir_all(top))
}

/// From here on no failure may end it, since its run would be lost. A command can fill the disk, or
/// remove its own record.
impl Supervisor {
    fn start(&mut self, order: &Order, env: &Environment, (user, stdio): Ends) {
        let (job, began) = (&order.job, Instant::now());
        if let Some(cwd) = &order.missing_cwd {
            let note = format!(
                "[The working directory {cwd} does not exist as a folder, so this command runs without one. `mkdir -p` with that path makes it]\n"
            );
            let _ = rustix::io::write(&stdio[2], note.as_bytes());
        }
        let program = Program {
            file: &job.shell,
            args: &[
                &job.shell,
                "-c",
                order.script.as_ref().unwrap_or(&job.command),
            ],
            env,
            cwd: ".",
            user: Some(&user),
            tag: job.tag,
            stdio: stdio.each_ref().map(AsFd::as_fd),
            has_terminal: self.terminal.is_some(),
        };
        self.exit_code = Some(0);
        while self.stop().is_none() && self.own_reason.is_none() {
            match launch::start(&program) {
                Err(_) if self.deadline.is_some_and(|at| at <= Instant::now()) => {
                    self.end(Ending::TimedOut);
                }
                Err(cause) if is_shortage(&cause) && began.elapsed() < TURN_TIMEOUT => {
                    std::thread::sleep(TURN_PAUSE);
                }
                Err(cause) => {
                    let (Failure::Os(number) | Failure::Cwd(number)) = cause else {
                        unreachable!("a start fails only with the kernel's errors");
                    };
                    let cause = io::Error::from_raw_os_error(number.into());
                    let _ = rustix::io::write(
                        &stdio[2],
                        format!("{}: {cause}\n", job.shell).as_bytes(),
                    );
                    self.exit_code = Some(NOT_RUNNABLE);
                    return;
                }
                Ok((pid, _)) => {
                    (self.command, self.exit_code) = (Some(pid), None);
                    let _ =
                        (self.record).note_number("group", pid.as_raw_pid().unsigned_abs().into());
                    // A killer that came just now has found nothing to signal.
                    if self.stop().is_some() {
                        self.terminate();
                    }
                    return;
                }
            }
        }
    }

    fn supervise(&mut self) -> io::Result<()> {
        loop {
            self.reap();
            let now = Instant::now();
            if self.deadline.take_if(|at| *at <= now).is_some() {
                self.end(Ending::TimedOut);
            }
            if self.has_children && self.kill_from.is_some_and(|from| from <= now) {
                kill::signal_descendants(self.pid, None, libc::SIGKILL);
            }
            self.record_result();
            if !self.has_children && self.exit_code.is_none() {
                self.copy_all();
                return Ok(());
            }
            self.wait_for_news(now)?;
        }
    }

    fn stop(&self) -> Option<Stop> {
        self.record.stop().ok().flatten()
    }

    fn reap(&mut self) {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == self.command => {
                    let signal = status.terminating_signal().map(|signal| 128 + signal);
                    self.exit_code = Some(signal.or(status.exit_status()).unwrap_or(0).into());
                    // A daemon that the command leaves behind lives on.
                    (self.command, self.deadline, self.feed) = (None, None, None);
                    let _ = self.record.note_number("ended", Linux.uptime());
                }
                Ok(Some(_)) => {}
                Ok(None) => return,
                Err(_) => return self.has_children = false,
            }
        }
    }

    /// Ends the run for a limit, or what it has left running.
    fn end(&mut self, reason: Ending) {
        let command = self.command.map(Pid::as_raw_pid);
        let has_ended = command.is_some_and(|pid| !kill::hold(pid, self.pid));
        if has_ended && reason == Ending::TimedOut {
            return;
        }
        if (self.command.is_some() || self.exit_code.is_some()) && self.stop().is_none() {
            let killer = self.pid;
            let _ = self.record.note_stop(Stop { reason, killer });
            self.own_reason = Some(reason);
        }
        self.terminate();
    }

    fn terminate(&mut self) {
        if self.kill_from.is_none() {
            kill::signal_descendants(self.pid, Some(self.tag), libc::SIGTERM);
            self.kill_from = Some(Instant::now() + GRACE);
        }
        kill::signal_descendants(self.pid, Some(self.tag), libc::SIGCONT);
    }

    fn record_result(&mut self) {
        let Some(code) = self.exit_code else {
            return;
        };
        self.copy_all();
        // As under `sshd`, the terminal closes when its first process exits, whoever else holds it.
        if self.terminal.take().is_some() {
            self.logs.iter_mut().for_each(Copier::close);
            self.feed = None;
        }
        let stop = self.stop();
        // A run that is being ended has not ended until its whole tree has.
        if let (Some(Stop { killer, .. }), true) = (stop, self.has_children) {
            let killer = i32::try_from(killer).unwrap_or(0);
            if table::process(killer).is_none() {
                self.kill_from.get_or_insert_with(Instant::now);
            }
            if self
                .kill_from
                .is_none_or(|from| from.elapsed() < KILL_TIMEOUT)
            {
                return;
            }
        }
        let written = self.logs.iter().filter_map(Copier::written);
        let ending = stop
            .map(|stop| stop.reason)
            .or(self.own_reason)
            .unwrap_or(Ending::Exited);
        let _ = self.record.finish(code, ending, &Vec::from_iter(written));
        self.exit_code = None;
    }

    /// Copies all that has been written so far. A child that goes on writing cannot hold this up.
    fn copy_all(&mut self) {
        for index in 0..self.logs.len() {
            // A terminal does not count all that is on its way.
            let mut left = match self.terminal {
                Some(_) => TERMINAL_BYTES,
                None => self.logs[index].waiting_bytes(),
            };
            while left > 0
                && let copied @ 1.. = self.copy(index)
            {
                left = left.saturating_sub(copied);
            }
        }
    }

    fn copy(&mut self, index: usize) -> usize {
        let log = &mut self.logs[index];
        let (earlier, bytes) = (log.gap, log.copy());
        if log.gap != earlier {
            let _ = self.record.note_gap(log.log, log.gap, self.pid);
            if log.gap == Some(Gap::PastLimit) {
                self.end(Ending::LogLimit);
            }
        }
        bytes
    }

    fn wait_for_news(&mut self, now: Instant) -> io::Result<()> {
        let feed_wait = self.feed.as_ref().and_then(Feed::next_look);
        let kill_wait = self
            .kill_from
            .map(|from| (from - now.min(from)).max(LOOK_EVERY));
        let result_wait = self.exit_code.map(|_| LOOK_EVERY);
        let deadline_wait = self.deadline.map(|at| at - now.min(at));
        let waits = [feed_wait, kill_wait, result_wait, deadline_wait];
        let timeout = waits
            .into_iter()
            .flatten()
            .min()
            .and_then(|wait| wait.try_into().ok());

        let mut polled = vec![PollFd::new(&self.signals, PollFlags::IN)];
        let sources = Vec::from_iter(
            (0..self.logs.len()).filter_map(|index| Some((index, self.logs[index].pipe()?))),
        );
        polled.extend(
            sources
                .iter()
                .map(|(_, pipe)| PollFd::new(*pipe, PollFlags::IN)),
        );
        let blocked = self.feed.as_ref().and_then(Feed::blocked_pipe);
        polled.extend(blocked.map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
        match poll(&mut polled, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR | Errno::NOMEM) => {}
            Err(error) => return Err(error.into()),
        }
        let is_ready = |polled: &PollFd| !polled.revents().is_empty();
        let ready = sources
            .iter()
            .zip(&polled[1..])
            .filter(|(_, polled)| is_ready(polled));
        let ready = Vec::from_iter(ready.map(|((index, _), _)| *index));
        let (was_signalled, has_room) = (
            is_ready(&polled[0]),
            polled.get(1 + sources.len()).is_some_and(is_ready),
        );

        // Any signal only means that there may be something to do.
        if was_signalled {
            let _ = rustix::io::read(&self.signals, &mut [0; 1024]);
        }
        for index in ready {
            self.copy(index);
        }
        // A resize comes first, so that input which was sent after it meets the new size.
        if let Some(terminal) = self.terminal.as_mut().filter(|_| was_signalled) {
            terminal.follow(&self.record);
        }
        if let Some(feed) = &mut self.feed
            && (was_signalled || has_room || feed_wait.is_some())
            && feed.deliver()
        {
            self.feed = None;
        }
        Ok(())
    }
}
