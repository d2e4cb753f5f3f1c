//! Starts a program as a user, in a session of its own.
//!
//! `posix_spawn` cannot change the user, and `fork` copies the helper's page tables, which is slow in
//! a microVM. So the child shares the helper's memory until it has loaded the program, as after `vfork`.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_void};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;

use guest_protocol::process::{Spawn, Status, Stdio, script_path};
use guest_protocol::{Failure, Reply, errno_of};
use rustix::fs::{Access, AtFlags, CWD, accessat, fchown};
use rustix::io::Errno;
use rustix::process::{
    Pid, Resource, Rlimit, WaitId, WaitIdOptions, chdir, ioctl_tiocsctty, setrlimit, setsid, waitid,
};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::stdio::{Ends, open_for};
use super::tree::Known;
use crate::descriptor::Descriptor;
use crate::startup::{USUAL_DESCRIPTOR_LIMIT, set_signal_mask};
use crate::user::User;
use crate::{OrFailure, failure};

/// The agent puts this folder, which holds a sandbox's own scripts, on every command's `PATH`.
const SCRIPTS_FOLDER: &str = "/.msb/scripts";
const SHELL: &CStr = c"/bin/sh";
const STACK_BYTES: usize = 32 * 1024;

pub struct Child {
    pub pid: Pid,
    pidfd: Descriptor,
    known: Known,
}

impl Child {
    pub async fn wait(&self) -> Reply<Status> {
        self.pidfd.until_readable().await?;
        self.known.forget_leader();
        let status = waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED);
        let status = status.or_failure()?.ok_or(failure(Errno::CHILD))?;
        let byte = |number: i32| number.to_le_bytes()[0];
        Ok(match status.terminating_signal() {
            Some(signal) => Status::Signal(byte(signal)),
            None => Status::Code(byte(status.exit_status().unwrap_or_default())),
        })
    }
}

pub type Environment = BTreeMap<OsString, OsString>;

pub struct Program<'a> {
    /// A name without a slash is looked for in the `PATH` of `env`.
    pub file: &'a str,
    /// The first is the name that it runs under.
    pub args: &'a [&'a str],
    pub env: &'a Environment,
    pub cwd: &'a str,
    /// Unset, it stays root.
    pub user: Option<&'a User>,
    pub tag: u64,
    pub stdio: [BorrowedFd<'a>; 3],
    pub has_terminal: bool,
}

/// All that the child needs, since it must not allocate.
struct Plan<'a> {
    program: &'a Program<'a>,
    cwd: &'a CStr,
    descriptor_limit: Option<Rlimit>,
    /// The paths at which the program may be.
    candidates: &'a [CString],
    /// The program's arguments, after a free place for a shell.
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    failure: Option<Failure>,
}

pub fn launch(spawn: &Spawn) -> Reply<(Child, Ends)> {
    let user = User::find(&spawn.user)?;
    let env = environment(&spawn.env, &user);
    let file = (spawn.prefers_bash.then(|| find_bash(&env)).flatten()).unwrap_or(&spawn.program);
    let args = Vec::from_iter(
        [file]
            .into_iter()
            .chain(spawn.args.iter().map(String::as_str)),
    );
    let (ends, stdio) = open_for(&user, spawn.stdio)?;
    if let Some(script) = &spawn.script {
        let mut options = std::fs::File::options();
        let options = options.write(true).create(true).truncate(true).mode(0o400);
        let mut file = options.open(script_path(spawn.tag))?;
        file.write_all(script.as_bytes())?;
        fchown(file, Some(user.uid()), Some(user.gid())).or_failure()?;
    }
    let (pid, pidfd) = start(&Program {
        file,
        args: &args,
        env: &env,
        cwd: &spawn.cwd,
        user: Some(&user),
        tag: spawn.tag,
        stdio: stdio.each_ref().map(AsFd::as_fd),
        has_terminal: matches!(spawn.stdio, Stdio::Terminal(_)),
    })?;
    let child = Child {
        pid,
        known: Known::new(spawn.tag, pid, ends.output_inodes()),
        pidfd: Descriptor::new(pidfd)?,
    };
    Ok((child, ends))
}

/// Gives the child's pid and its descriptor, once the program is loaded.
pub fn start(program: &Program) -> Reply<(Pid, OwnedFd)> {
    let candidates = c_strings(candidates(program.file, program.env))?;
    let pair =
        |(name, value): (&OsString, &OsString)| [name.as_bytes(), value.as_bytes()].join(&b'=');
    let variables = c_strings(program.env.iter().map(pair))?;
    let args = c_strings(["sh"].iter().chain(program.args).copied().map(Vec::from))?;
    let cwd = c_strings([program.cwd.into()])?;
    let mut plan = Plan {
        program,
        cwd: &cwd[0],
        descriptor_limit: USUAL_DESCRIPTOR_LIMIT.get().copied(),
        candidates: &candidates,
        argv: pointers(&args),
        envp: pointers(&variables),
        failure: None,
    };
    let (pid, pidfd) = clone(&mut plan)?;
    if let Some(failure) = plan.failure {
        let _ = waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED);
        return Err(failure);
    }
    Ok((pid, pidfd))
}

/// Whether a start may succeed once other processes have ended.
pub fn is_shortage(cause: &Failure) -> bool {
    ([Errno::MFILE, Errno::NFILE, Errno::AGAIN, Errno::NOSPC].map(failure)).contains(cause)
}

/// The helper's own variables are the sandbox's. `HOME` and `PATH` follow the agent's rules.
pub fn environment(given: &[(String, String)], user: &User) -> Environment {
    let mut env = BTreeMap::from_iter(std::env::vars_os());
    env.insert("HOME".into(), user.home.as_deref().unwrap_or("/").into());
    env.extend(
        given
            .iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    let path = env.entry("PATH".into()).or_default();
    if !folders_of(path).any(|folder| folder == SCRIPTS_FOLDER.as_bytes()) {
        *path = OsString::from_vec([SCRIPTS_FOLDER.as_bytes(), path.as_bytes()].join(&b':'));
    }
    env
}

fn folders_of(path: &OsString) -> impl Iterator<Item = &[u8]> {
    path.as_bytes().split(|byte| *byte == b':')
}

pub fn is_runnable(program: &str, env: &Environment) -> bool {
    let runs = |path: &Vec<u8>| {
        accessat(
            CWD,
            OsStr::from_bytes(path),
            Access::EXEC_OK,
            AtFlags::EACCESS,
        )
    };
    candidates(program, env)
        .iter()
        .any(|path| runs(path).is_ok())
}

pub fn find_bash(env: &Environment) -> Option<&'static str> {
    ["bash", "/bin/bash"]
        .into_iter()
        .find(|bash| is_runnable(bash, env))
}

fn candidates(program: &str, env: &Environment) -> Vec<Vec<u8>> {
    if program.contains('/') {
        return vec![program.into()];
    }
    let within = |folder: &[u8]| {
        let folder = if folder.is_empty() { b"." } else { folder };
        [folder, program.as_bytes()].join(&b'/')
    };
    let folders = env.get(OsStr::new("PATH")).into_iter().flat_map(folders_of);
    folders.map(within).collect()
}

fn c_strings(texts: impl IntoIterator<Item = Vec<u8>>) -> Reply<Vec<CString>> {
    let strings = texts.into_iter().map(CString::new);
    (strings.collect::<Result<_, _>>()).map_err(|_| failure(Errno::INVAL))
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    let pointers = strings.iter().map(|string| string.as_ptr());
    pointers.chain([std::ptr::null()]).collect()
}

/// Returns once the child has loaded its program, or has set the plan's `failure` and exited.
fn clone(plan: &mut Plan) -> io::Result<(Pid, OwnedFd)> {
    extern "C" fn child(plan: *mut c_void) -> c_int {
        // SAFETY: it is the plan given below, whose thread is suspended while the child uses it.
        let plan = unsafe { &mut *plan.cast::<Plan>() };
        plan.failure = Some(plan.enter().err().unwrap_or_else(|| plan.execute()));
        127
    }
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
    let mut pidfd: c_int = -1;
    let plan = std::ptr::from_mut(plan).cast();
    // SAFETY: the stack and the plan outlive the child's use of them, since this thread waits. The
    // child makes only system calls, and the helper has no signal handler that could run in it.
    let pid = unsafe { libc::clone(child, top.cast(), flags, plan, &raw mut pidfd) };
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok((pid, unsafe { OwnedFd::from_raw_fd(pidfd) }))
}

/// These run in the child. libc's own `setuid` would try to change the helper's other threads too.
impl Plan<'_> {
    fn enter(&self) -> Reply<()> {
        let program = self.program;
        setsid().or_failure()?;
        if program.has_terminal {
            ioctl_tiocsctty(program.stdio[0]).or_failure()?;
        }
        for (number, descriptor) in (0..).zip(program.stdio) {
            // SAFETY: the child has its own table of descriptors, and uses none of these three.
            if unsafe { libc::dup2(descriptor.as_raw_fd(), number) } < 0 {
                return Err(io::Error::last_os_error().into());
            }
        }
        // SAFETY: the child has its own table of signal actions. Rust's runtime ignores this signal.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        // A run's supervisor blocks them all.
        set_signal_mask(false);
        chdir(self.cwd).map_err(|error| Failure::Cwd(errno_of(&error.into())))?;
        let tag = Rlimit {
            current: Some(program.tag),
            maximum: None,
        };
        setrlimit(Resource::Rttime, tag).or_failure()?;
        if let Some(limit) = self.descriptor_limit {
            setrlimit(Resource::Nofile, limit).or_failure()?;
        }
        let Some(user) = program.user else {
            return Ok(());
        };
        let (uid, gid) = (user.uid(), user.gid());
        match set_thread_groups(&user.groups) {
            // A user namespace that maps only root refuses this.
            Err(Errno::PERM) if uid.is_root() => {}
            outcome => outcome.or_failure()?,
        }
        set_thread_res_gid(gid, gid, gid).or_failure()?;
        set_thread_res_uid(uid, uid, uid).or_failure()
    }

    /// Searches as `execvp` does, and returns only if no candidate could be loaded.
    fn execute(&mut self) -> Failure {
        let mut verdict = Errno::NOENT;
        for candidate in self.candidates {
            match self.load(candidate, 1) {
                Errno::NOEXEC => {
                    self.argv[1] = candidate.as_ptr();
                    self.load(SHELL, 0);
                    return failure(Errno::NOEXEC);
                }
                Errno::ACCESS => verdict = Errno::ACCESS,
                Errno::NOENT | Errno::NOTDIR if self.candidates.len() > 1 => {}
                error => return failure(error),
            }
        }
        failure(verdict)
    }

    fn load(&self, path: &CStr, first_arg: usize) -> Errno {
        let argv = self.argv[first_arg..].as_ptr();
        // SAFETY: both lists end in a null pointer, and their strings outlive the plan.
        unsafe { libc::execve(path.as_ptr(), argv, self.envp.as_ptr()) };
        Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
    }
}
