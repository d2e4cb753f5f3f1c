//! Builds the guest's helper and tools, for each architecture that this toolchain can, and lists the builds in
//! `$OUT_DIR/helpers.rs`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};

/// As `uname -m` names them.
const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
/// Each program, and the constant that describes it.
const PROGRAMS: [(&str, &str); 2] = [("msb-helper", "HELPER"), ("msb-tools", "TOOLS")];

fn main() {
    napi_build::setup();
    for path in [
        "Cargo.toml",
        "Cargo.lock",
        "helper",
        "nodes",
        "protocol",
        "records",
        "tools",
    ] {
        println!("cargo::rerun-if-changed=guest/{path}");
    }
    // A release sets this, since a cloud's guests need not have the architecture of its client.
    println!("cargo::rerun-if-env-changed=REQUIRE_EVERY_HELPER");
    let requires_all = env::var_os("REQUIRE_EVERY_HELPER").is_some();

    let out = PathBuf::from(variable("OUT_DIR"));
    let mut built = Vec::new();
    for architecture in ARCHITECTURES {
        let Some(target) = target_for(architecture) else {
            assert!(
                !requires_all && architecture != variable("CARGO_CFG_TARGET_ARCH"),
                "The guest's helper needs `rustup target add {architecture}-unknown-linux-musl`"
            );
            continue;
        };
        built.push((architecture, build(&target, &out)));
    }
    let source = PROGRAMS.map(|(name, constant)| {
        format!(
            "pub static {constant}: Program = {};",
            embed(name, &built, &out)
        )
    });
    std::fs::write(out.join("helpers.rs"), source.concat()).expect("OUT_DIR can be written to");
}

/// Gives a `Program` as source text. `built` has each architecture's folder.
fn embed(name: &str, built: &[(&str, PathBuf)], out: &Path) -> String {
    let level = if variable("PROFILE") == "release" {
        19
    } else {
        1
    };
    let (mut builds, mut digest) = (String::new(), Sha256::new());
    for (architecture, folder) in built {
        let program = std::fs::read(folder.join(name)).expect("cargo has built the program");
        digest.update(&program);
        let file = format!("{name}-{architecture}.zst");
        let packed = zstd::bulk::compress(&program, level).expect("any bytes can be compressed");
        std::fs::write(out.join(&file), packed).expect("OUT_DIR can be written to");
        builds += &format!("({architecture:?}, include_bytes!({file:?})),");
    }
    let path = format!("/dev/.{name}-{}", hex::encode(&digest.finalize()[..8]));
    format!("Program {{ path: {path:?}, builds: &[{builds}] }}")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// musl is smaller, and links on any host. Without it, Linux can link its own C library statically.
fn target_for(architecture: &str) -> Option<String> {
    let musl = format!("{architecture}-unknown-linux-musl");
    let libraries = Command::new(variable("RUSTC"))
        .args(["--print", "target-libdir", "--target", &musl])
        .output()
        .expect("rustc runs");
    if Path::new(String::from_utf8_lossy(&libraries.stdout).trim()).is_dir() {
        return Some(musl);
    }
    Some(variable("HOST")).filter(|host| *host == format!("{architecture}-unknown-linux-gnu"))
}

fn build(target: &str, out: &Path) -> PathBuf {
    // Beside the profiles' folders, so that debug, release and clippy builds share one helper.
    let folder = out.ancestors().nth(4).unwrap_or(out).join("guest");
    let mut flags = vec!["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];
    if target.ends_with("musl") {
        flags.push("-Clinker=rust-lld");
    }
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--release", "--target", target])
        .args(["--manifest-path", "guest/Cargo.toml", "--target-dir"])
        .arg(&folder)
        .args(PROGRAMS.map(|(name, _)| format!("--package={name}")))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo runs");
    assert!(
        status.success(),
        "The guest's helper could not be built for {target}. If the linker lacks `libc.a`, install \
         it (glibc-static on Fedora), or add the musl target with rustup"
    );
    folder.join(target).join("release")
}
