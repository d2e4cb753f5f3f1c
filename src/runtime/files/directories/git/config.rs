//! A repository's `config`, many of whose keys name a program to run.

use std::path::Path;

use gix::bstr::{BStr, ByteSlice};
use gix::config::File;
use gix::config::file::Metadata;
use gix::hash::Kind;
use gix::url::Scheme;

use crate::runtime::files::directories::host_tree::read_whole;

const MAX_BYTES: u64 = 1 << 20;

fn read(path: &Path) -> Option<File> {
    let content = read_whole(path, MAX_BYTES)?;
    File::from_bytes_no_includes(&content, Metadata::api(), Default::default()).ok()
}

pub fn hash_of(config: &Path) -> Kind {
    match read(config).and_then(|file| file.string("extensions.objectformat")) {
        Some(name) if name == "sha256" => Kind::Sha256,
        _ => Kind::Sha1,
    }
}

/// A file of our own writing with the harmless keys of this one, and whether it had others.
pub fn clean(path: &Path) -> Option<(Vec<u8>, bool)> {
    let (given, mut kept, mut had_others) = (read(path)?, File::new(Metadata::api()), false);
    for section in given.sections() {
        let (header, body) = (section.header(), section.body());
        let name = header.name().to_str_lossy().to_ascii_lowercase();
        let (harmless, others): (Vec<_>, Vec<_>) = (body.into_iter()).partition(|(key, value)| {
            is_harmless(&name, &key.to_ascii_lowercase(), value.as_ref())
        });
        had_others |= !others.is_empty();
        if !harmless.is_empty() {
            let subsection = header.subsection_name().map(BStr::to_owned);
            let mut copy = kept.new_section(&name, subsection).ok()?;
            for (key, value) in harmless {
                copy.push(key, value.as_bstr()).ok()?;
            }
        }
    }
    Some((kept.to_bstring().into(), had_others))
}

/// Sets `core.worktree` in one of the host's own files, if it has that key and with another value.
pub fn move_work_tree(path: &Path, work_tree: &str) -> std::io::Result<()> {
    const KEY: &str = "core.worktree";
    let is_elsewhere = |file: &File| file.string(KEY).is_some_and(|now| now != work_tree);
    let Some(mut file) = read(path).filter(is_elsewhere) else {
        return Ok(());
    };
    (file.set_raw_value(KEY, work_tree)).map_err(std::io::Error::other)?;
    // As git does it, so that the two exclude each other.
    let lock = path.with_extension("lock");
    file.write_to(&mut std::fs::File::create_new(&lock)?)?;
    std::fs::set_permissions(&lock, std::fs::metadata(path)?.permissions())?;
    std::fs::rename(lock, path)
}

fn is_harmless(section: &str, key: &str, value: &BStr) -> bool {
    if value.is_empty() || value.iter().any(u8::is_ascii_control) {
        return false;
    }
    match (section, key) {
        ("core", "autocrlf" | "bare" | "eol" | "filemode" | "ignorecase" | "logallrefupdates")
        | ("core", "precomposeunicode" | "repositoryformatversion" | "symlinks")
        | ("core", "sparsecheckout" | "sparsecheckoutcone")
        | ("extensions", "worktreeconfig")
        | ("index", "sparse")
        | ("user", "email" | "name")
        | ("remote", "fetch" | "mirror" | "tagopt")
        | ("branch", "merge")
        | ("submodule", "active") => true,
        ("extensions", "objectformat") => value == "sha1" || value == "sha256",
        ("extensions", "refstorage") => value == "files" || value == "reftable",
        // This may be an address too.
        ("branch", "remote") => value.find_byteset(b":/\\").is_none(),
        ("remote", "pushurl" | "url") | ("submodule", "url") => is_network_address(value),
        _ => false,
    }
}

/// Other schemes name a program, and a push to a path runs the hooks that are there.
fn is_network_address(url: &BStr) -> bool {
    gix::url::parse(url).is_ok_and(|parsed| {
        matches!(
            parsed.scheme,
            Scheme::Git | Scheme::Http | Scheme::Https | Scheme::Ssh
        ) && parsed.host_argument_safe().is_some()
            && !url.starts_with(b"-")
    })
}
