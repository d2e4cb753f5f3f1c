//! One boot of a loopback-cloud sandbox.
//!
//! `testbed-agent IMAGE_DIR STATE_DIR HOSTNAME TMP_MIB DISK_MIB BOOTSTRAP_JSON BINDS_JSON`, with the
//! agent's byte stream on descriptor 3.
//!
//! A `DISK_MIB` of 0 sets no limit. It prints the host's pid of the
//! sandbox's PID 1. SIGTERM powers the sandbox off, and this process exits only once every process
//! in the sandbox is gone.

mod root;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::process::exit;

use anyhow::{Context, Result, bail};
use microsandbox_agentd::{BootParams, agent};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Pid, getegid, geteuid, sethostname};

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [image, state, hostname, tmp_mib, disk_mib, bootstrap, binds] = args.as_slice() else {
        bail!(
            "usage: testbed-agent IMAGE_DIR STATE_DIR HOSTNAME TMP_MIB DISK_MIB BOOTSTRAP_JSON BINDS_JSON"
        );
    };
    let layout = root::Layout {
        image: image.into(),
        state: state.into(),
        tmp_mib: tmp_mib.parse().context("TMP_MIB")?,
        disk_mib: disk_mib.parse().context("DISK_MIB")?,
        binds: serde_json::from_str(binds).context("BINDS_JSON")?,
    };
    // SAFETY: the caller passes the stream as descriptor 3, and nothing else here owns it.
    let port = unsafe { File::from_raw_fd(3) };
    fcntl(&port, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).context("descriptor 3")?;

    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGCHLD]);
    signals.thread_block()?;
    set_pdeathsig(Signal::SIGTERM)?;
    let (mut mapped, mut tell_mapped) = std::io::pipe()?;

    if let Some(init) = fork_into_namespaces()? {
        drop(port);
        map_ids(init)?;
        println!("{init}");
        tell_mapped.write_all(b".")?;
        return supervise(init, &signals);
    }

    drop(tell_mapped);
    set_pdeathsig(Signal::SIGKILL)?;
    mapped.read_exact(&mut [0])?;
    drop(mapped);
    signals.thread_unblock()?;
    raise_loopback()?;
    root::enter(&layout)?;
    name_guest(&hostname[..hostname.floor_char_boundary(64)])?;
    // The kernel's defaults, which nothing in a microVM raises.
    setrlimit(Resource::RLIMIT_NOFILE, 1024, 4096)?;
    serve(port, bootstrap)
}

/// Like `fork`, but the child is PID 1 of a fresh set of namespaces.
fn fork_into_namespaces() -> Result<Option<Pid>> {
    let flags = libc::CLONE_NEWUSER
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWUTS
        | libc::CLONE_NEWIPC
        | libc::SIGCHLD;
    // SAFETY: the process has one thread, and with no stack given `clone` behaves as `fork`.
    let pid = unsafe { libc::syscall(libc::SYS_clone, libc::c_long::from(flags), 0, 0, 0, 0) };
    let pid = Errno::result(pid).context("creating namespaces (are user namespaces allowed?)")?;
    Ok((pid != 0).then_some(Pid::from_raw(pid.try_into()?)))
}

/// Only root may map more than one user, so only under root can a guest switch users.
fn map_ids(init: Pid) -> Result<()> {
    let write = |file: &str, text: String| {
        fs::write(format!("/proc/{init}/{file}"), text).with_context(|| format!("writing {file}"))
    };
    let count = if geteuid().is_root() {
        65536
    } else {
        write("setgroups", "deny".into())?;
        1
    };
    write("uid_map", format!("0 {} {count}", geteuid()))?;
    write("gid_map", format!("0 {} {count}", getegid()))
}

fn supervise(init: Pid, signals: &SigSet) -> Result<()> {
    if signals.wait()? == Signal::SIGTERM {
        kill(init, Signal::SIGKILL)?;
    }
    match waitpid(init, None)? {
        WaitStatus::Exited(_, code) => exit(code),
        _ => Ok(()),
    }
}

/// A microVM's agent does this at each boot, in place of what the image has.
fn name_guest(name: &str) -> Result<()> {
    sethostname(name)?;
    let hosts = [
        format!("127.0.0.1\tlocalhost {name}\n"),
        format!("::1\tlocalhost ip6-localhost ip6-loopback {name}\n"),
    ];
    fs::create_dir_all("/etc")?;
    fs::write("/etc/hosts", hosts.concat())?;
    Ok(fs::write("/etc/hostname", format!("{name}\n"))?)
}

fn raise_loopback() -> Result<()> {
    // SAFETY: an all-zero `ifreq` is valid, it outlives the ioctl, and the socket is closed once.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[0] = b'l' as _;
        request.ifr_name[1] = b'o' as _;
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        let socket = libc::socket(libc::AF_INET, libc::SOCK_DGRAM, 0);
        let status = libc::ioctl(socket, libc::SIOCSIFFLAGS, &request);
        libc::close(socket);
        status
    };
    Errno::result(status).context("raising lo")?;
    Ok(())
}

fn serve(port: File, bootstrap: &str) -> Result<()> {
    let (_, config) = BootParams::from_bootstrap(serde_json::from_str(bootstrap)?)?;
    config.install_default_env();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    Ok(runtime.block_on(agent::run(0, 0, &config, port, Default::default()))?)
}
