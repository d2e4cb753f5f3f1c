//! Copies the helper, or the tools, into a guest.
//!
//! Each goes in `/dev`, which is in memory, allows execution, and can be written to by root alone. So it
//! is in no snapshot and needs no room on the disk. Its name holds its hash, so releases never mix.

use super::Guest;
use crate::error::{Error, Result, SdkClass, summary};

pub struct Program {
    pub path: &'static str,
    /// By architecture. They are compressed, to keep the addon small.
    builds: &'static [(&'static str, &'static [u8])],
}

// It defines `HELPER` and `TOOLS`.
include!(concat!(env!("OUT_DIR"), "/helpers.rs"));

/// Any user may run the tools, and the helper to say who they are. It serves root alone.
const MODE: u32 = 0o755;

/// `start` goes out behind the copy, which saves it a round trip.
pub async fn install<T>(
    guest: &Guest,
    program: &Program,
    start: impl Future<Output = T>,
) -> Result<T> {
    // A local guest has the host's architecture, and with one build there is nothing to choose.
    let architecture = match guest.is_local || program.builds.len() == 1 {
        true => std::env::consts::ARCH.to_owned(),
        false => architecture_of(guest).await?,
    };
    let packed = program
        .build_for(&architecture)
        .ok_or_else(|| no_build(&architecture))?;
    let content = zstd::decode_all(packed).expect("the build has compressed it");
    let copied = guest
        .files
        .put_program_and(program.path, &content, MODE, start);
    // The agent starts nothing on an image without this file, even for a user given by number.
    let (_, copied) = tokio::join!(biased; guest.files.create_new("/etc/passwd", 0o644), copied);
    copied.map_err(|error| match error {
        Error::File { .. } => SdkClass::HELPER_FAILED.error(format!(
            "This package's helper could not be copied into the sandbox ({error}). It needs a /dev that root can write to, with {} KiB free. Free some of the sandbox's memory, or restart it",
            content.len().div_ceil(1024)
        )),
        error => error,
    })
}

/// For a helper that was copied in, and then did not start.
pub async fn explain(guest: &Guest, refusal: String) -> Error {
    match architecture_of(guest).await {
        Ok(architecture) if HELPER.build_for(&architecture).is_none() => no_build(&architecture),
        _ => SdkClass::HELPER_FAILED.error(format!(
            "This package's helper did not start in the sandbox ({refusal}). It runs as root from /dev, which must not be mounted noexec, and needs a little memory and two processes. Undo what prevents that, or restart the sandbox"
        )),
    }
}

impl Program {
    fn build_for(&self, architecture: &str) -> Option<&'static [u8]> {
        let build = self.builds.iter().find(|build| build.0 == architecture);
        build.map(|build| build.1)
    }
}

async fn architecture_of(guest: &Guest) -> Result<String> {
    let name = guest.files.read_word("/proc/sys/kernel/arch");
    Ok(summary(&name.await?))
}

fn no_build(architecture: &str) -> Error {
    SdkClass::HELPER_FAILED.error(format!(
        "This build of the package has no helper for the sandbox's architecture, {architecture}. The published packages have those for x86_64 and aarch64. For a build from source, first run `rustup target add` for that architecture's musl target"
    ))
}
