//! What a local boot needs from this machine, and what to tell a user who lacks it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use microsandbox::config::GlobalConfig;
use microsandbox::{MicrosandboxError, Sandbox};
use tokio::sync::OnceCell;

use crate::budget::within;
use crate::error::{Error, Result, SdkClass};
use crate::provider::native::errors::{advise, convert};

/// The crate's own version. An earlier `msb` ignores a network policy in this crate's format.
pub const TESTED_MSB: &str = "0.6.18";
/// Another release line would migrate the shared home past the tools that users have.
const MSB_RELEASE_LINE: &str = "0.6.";
const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct MsbLocation {
    /// The `msb` of the makers' npm package, if that is installed.
    pub packaged: Option<PathBuf>,
    /// The command that installs that package.
    pub install_command: String,
}

pub struct Host {
    msb: MsbLocation,
    /// What is wrong with an `msb` that boots, and is not the tested one.
    doubt: OnceCell<Option<String>>,
}

impl Host {
    pub fn new(msb: MsbLocation) -> Self {
        if let Some(path) = &msb.packaged {
            microsandbox::config::set_sdk_msb_path(path);
        }
        Self {
            msb,
            doubt: OnceCell::new(),
        }
    }

    /// Fails at once on what would surely fail a boot, or might boot without its network policy or
    /// secrets. A failure is not remembered.
    pub async fn check(&self, config: &GlobalConfig, has_policy: bool) -> Result<()> {
        let check = || async {
            let doubt = self.check_msb(config).await?;
            check_kvm(Path::new("/dev/kvm")).map(|()| doubt)
        };
        let Some(doubt) = self.doubt.get_or_try_init(check).await? else {
            return Ok(());
        };
        let fix = self.fix();
        if has_policy {
            return Err(SdkClass::UNTESTED_MSB.error(format!(
                "`network` and `secrets` hold only with msb {TESTED_MSB}, and {doubt}, so nothing was booted. {fix}"
            )));
        }
        tracing::warn!(
            warning = "MICROSANDBOX_UNTESTED_MSB",
            "This package is tested with msb {TESTED_MSB}, and {doubt}. {fix}"
        );
        Ok(())
    }

    pub async fn diagnose_msb(&self, config: &GlobalConfig) -> Result<String> {
        if let Some(doubt) = self.check_msb(config).await? {
            let problem = format!(
                "This package is tested with msb {TESTED_MSB}, and {doubt}. {}",
                self.fix()
            );
            return Err(SdkClass::UNTESTED_MSB.error(problem));
        }
        let path = config.resolve_msb_path().unwrap_or_default();
        Ok(format!("Version {TESTED_MSB}, at {}", path.display()))
    }

    fn fix(&self) -> String {
        format!(
            "Run `{}` and leave MSB_PATH unset, or set it to an msb {TESTED_MSB} binary",
            self.msb.install_command
        )
    }

    async fn check_msb(&self, config: &GlobalConfig) -> Result<Option<String>> {
        let (fix, mut doubt) = (self.fix(), None);
        let refuse =
            |problem: String| advise(convert(&MicrosandboxError::Custom(problem), &[]), &fix);
        let Ok(path) = config.resolve_msb_path() else {
            return Err(refuse(
                "the msb binary, which boots local sandboxes, was not found".into(),
            ));
        };
        if Some(&path) != self.msb.packaged.as_ref() {
            let shown = path.display();
            let version = version_of(&path).await.map_err(|error| {
                refuse(format!(
                    "the msb binary was not found or cannot be run at {shown}: {error}"
                ))
            })?;
            let found = version.as_ref().map_or_else(
                || format!("the msb binary at {shown} does not say its version"),
                |version| format!("the msb binary at {shown} is version {version}"),
            );
            match version.as_deref() {
                Some(TESTED_MSB) => {}
                Some(other) if !other.starts_with(MSB_RELEASE_LINE) => return Err(refuse(found)),
                _ => doubt = Some(found),
            }
        }
        let firmware = config.resolve_libkrunfw_path();
        firmware
            .map(|_| doubt)
            .map_err(|error| advise(convert(&error, &[]), &fix))
    }
}

async fn version_of(msb: &Path) -> std::io::Result<Option<String>> {
    let mut command = tokio::process::Command::new(msb);
    command
        .arg("--version")
        .stdin(std::process::Stdio::null())
        .kill_on_drop(true);
    let Some(output) = within(VERSION_TIMEOUT, command.output()).await else {
        return Ok(None);
    };
    let printed = String::from_utf8_lossy(&output?.stdout).into_owned();
    let mut words = printed
        .split_whitespace()
        .map(|word| word.trim_start_matches('v'));
    let version = words.find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
    Ok(version.map(str::to_owned))
}

fn check_kvm(device: &Path) -> Result<()> {
    if !cfg!(target_os = "linux") {
        return Ok(());
    }
    let opened = std::fs::File::options().read(true).write(true).open(device);
    opened.map(drop).map_err(|error| kvm_error(&error))
}

fn kvm_error(error: &std::io::Error) -> Error {
    let problem = if error.kind() == std::io::ErrorKind::PermissionDenied {
        "this user has no access to /dev/kvm. Add the user to the device's group (`sudo usermod -aG kvm $USER`) and log in again".to_owned()
    } else {
        format!(
            "/dev/kvm cannot be opened ({error}), so this machine has no hardware virtualization. {ENABLE_VIRTUALIZATION}"
        )
    };
    SdkClass::GENERIC.error(format!("[BootStart] cannot boot a microVM: {problem}"))
}

const ENABLE_VIRTUALIZATION: &str = "Turn on VT-x or AMD-V in the firmware (nested virtualization in a VM, `--device /dev/kvm` in a container), or use the cloud backend";

/// Adds the likely cause to a failed boot. Some hosts boot microVMs without the CPU flags, so
/// their absence is not refused beforehand.
pub fn explain_boot_failure(cause: &MicrosandboxError, error: Error) -> Error {
    if !is_boot_failure(cause) {
        return error;
    }
    if let Some(cause) = missing_cpu_flags() {
        return advise(error, &cause);
    }
    advise(
        error,
        "Check that this machine has hardware virtualization and enough free memory; `msb doctor` tests the host",
    )
}

fn missing_cpu_flags() -> Option<String> {
    let cpu_info = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let cause = "This CPU offers no hardware virtualization (no vmx or svm in /proc/cpuinfo)";
    (cfg!(target_arch = "x86_64") && !has_virtualization(&cpu_info))
        .then(|| format!("{cause}. {ENABLE_VIRTUALIZATION}"))
}

pub fn diagnose_virtualization() -> Result<String> {
    check_kvm(Path::new("/dev/kvm"))?;
    match missing_cpu_flags() {
        Some(cause) => Err(SdkClass::GENERIC.error(cause)),
        None if cfg!(target_os = "linux") => Ok("KVM is available".to_owned()),
        None => Ok("Not checked on this system; `msb doctor` tests it".to_owned()),
    }
}

/// The crate has a class only for the failures that `msb` lived to report.
fn is_boot_failure(cause: &MicrosandboxError) -> bool {
    const UNREPORTED: [&str; 3] = [
        "sandbox process exited",
        "sandbox startup timeout",
        "timed out waiting for agent relay",
    ];
    match cause {
        MicrosandboxError::BootStart { .. } => true,
        MicrosandboxError::Runtime(message) => {
            UNREPORTED.iter().any(|start| message.starts_with(start))
        }
        _ => false,
    }
}

fn has_virtualization(cpu_info: &str) -> bool {
    cpu_info
        .split_whitespace()
        .any(|word| matches!(word, "vmx" | "svm"))
}

/// An attached VM stops when its process handle is dropped. A task on the process-wide executor
/// holds the handle until the VM exits, out of reach of garbage collection and of worker threads.
pub fn keep_running(sandbox: &Sandbox) {
    if let Some(process) = sandbox.local().and_then(|local| local.handle.as_ref()) {
        let process = Arc::clone(process);
        tokio::spawn(async move {
            if process.lock().await.wait().await.is_err() {
                std::mem::forget(process);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kvm_failure_has_its_own_advice() {
        let denied = kvm_error(&std::io::ErrorKind::PermissionDenied.into()).to_string();
        assert!(denied.contains("usermod -aG kvm"), "{denied}");
        let missing = kvm_error(&std::io::ErrorKind::NotFound.into()).to_string();
        assert!(missing.contains("no hardware virtualization"), "{missing}");
    }

    #[test]
    fn a_flag_counts_only_as_a_whole_word() {
        assert!(has_virtualization("flags : fpu svm sse"));
        assert!(!has_virtualization("flags : fpu svm_lock sse"));
    }
}
