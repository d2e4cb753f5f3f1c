//! Assembles a sandbox's file system and makes it the root.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::unistd::{chdir, pivot_root};

const NONE: Option<&str> = None;
const LOCKED: MsFlags = (MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV)).union(MsFlags::MS_NOEXEC);

pub struct Layout {
    /// The unpacked image, shared by every sandbox and never written.
    pub image: PathBuf,
    /// What this sandbox keeps between boots.
    pub state: PathBuf,
    pub tmp_mib: u32,
    pub disk_mib: u32,
    /// Each is a folder of the host, its path in the guest, and whether it is read-only.
    pub binds: Vec<(String, String, bool)>,
}

pub fn enter(layout: &Layout) -> Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    chdir(&layout.state)?;
    mount_disk(layout)?;
    chdir("root")?;
    mount_with("proc", "proc", LOCKED, "")?;
    mount_new("tmpfs", "tmp", &format!("size={}m", layout.tmp_mib))?;
    mount_dev()?;
    protect_kernel_settings()?;
    for (folder, guest_path, is_read_only) in &layout.binds {
        let target = format!(".{guest_path}");
        fs::create_dir_all(&target)?;
        bind(folder, &target)?;
        if *is_read_only {
            make_read_only(&target, MsFlags::empty())?;
        }
    }

    // The kernel has one boot id for all namespaces.
    fs::write("dev/.boot_id", fs::read("proc/sys/kernel/random/uuid")?)?;
    bind("dev/.boot_id", "proc/sys/kernel/random/boot_id")?;

    pivot_root(".", ".").context("pivot_root")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    Ok(chdir("/")?)
}

/// Mounts the sandbox's disk on `root`. A whole copy of it, where there is one, is in `copy`.
fn mount_disk(layout: &Layout) -> Result<()> {
    let copy = Path::new("copy");
    if layout.disk_mib > 0 {
        mount_new("tmpfs", "root", &format!("size={}m", layout.disk_mib))?;
        return copy_tree(if copy.exists() { copy } else { &layout.image }, "root");
    }
    if !copy.exists() {
        fs::create_dir_all("upper")?;
        fs::create_dir_all("work")?;
        let image = layout.image.display();
        // `volatile` spares a sync of the host's whole disk at each stop; it leaves this marker.
        let _ = fs::remove_dir_all("work/work/incompat");
        let options = format!("lowerdir={image},upperdir=upper,workdir=work,userxattr,volatile");
        if mount_new("overlay", "root", &options).is_ok() {
            return Ok(());
        }
        // An overlay cannot be written onto another overlay, as in a container.
        copy_tree(&layout.image, "copy")?;
    }
    bind("copy", "root")
}

fn mount_dev() -> Result<()> {
    mount_new("tmpfs", "dev", "mode=755")?;
    for device in ["null", "zero", "full", "random", "urandom", "tty"] {
        let target = format!("dev/{device}");
        File::create(&target)?;
        bind(&format!("/{target}"), &target)?;
    }
    let no_programs = MsFlags::MS_NOEXEC | MsFlags::MS_NOSUID;
    mount_with("tmpfs", "dev/shm", no_programs, "")?;
    mount_with("devpts", "dev/pts", no_programs, "newinstance,ptmxmode=666")?;
    symlink("pts/ptmx", "dev/ptmx")?;
    symlink("/proc/self/fd", "dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("dev/{name}"))?;
    }
    Ok(())
}

/// Under root the guest's root is the machine's, and these files reach past every namespace.
fn protect_kernel_settings() -> Result<()> {
    for path in ["proc/sys", "proc/sysrq-trigger"] {
        if Path::new(path).exists() {
            bind(path, path)?;
            make_read_only(path, LOCKED)?;
        }
    }
    Ok(())
}

fn make_read_only(bound: &str, flags: MsFlags) -> Result<()> {
    let flags = flags | MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
    mount(NONE, bound, NONE, flags, NONE).with_context(|| format!("protecting {bound}"))
}

fn mount_new(kind: &str, target: &str, options: &str) -> Result<()> {
    mount_with(kind, target, MsFlags::empty(), options)
}

fn mount_with(kind: &str, target: &str, flags: MsFlags, options: &str) -> Result<()> {
    fs::create_dir_all(target)?;
    mount(Some(kind), target, Some(kind), flags, Some(options))
        .with_context(|| format!("mounting {kind} on {target}"))
}

fn bind(source: &str, target: &str) -> Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE)
        .with_context(|| format!("binding {source} on {target}"))
}

fn copy_tree(source: &Path, target: &str) -> Result<()> {
    let mut cp = Command::new("/bin/cp");
    let status = cp.arg("-aT").arg(source).arg(target).status()?;
    ensure!(status.success(), "copying {}: {status}", source.display());
    Ok(())
}
