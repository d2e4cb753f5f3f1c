//! The entries of a git directory, as gitrepository-layout(5) describes them. Only those that are
//! known to hold plain data are let through from a guest.

use gix::validate::path::{component, component::Error, component::Options};

pub const DOT_GIT: &str = ".git";

/// What git notes of its last commands.
const NOTES: [&str; 4] = ["COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD", "REBASE_HEAD"];
/// The state of a merge, a cherry-pick or a revert that is under way.
pub const MERGE_FILES: [&str; 8] = [
    "AUTO_MERGE",
    "CHERRY_PICK_HEAD",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "MERGE_RR",
    "REVERT_HEAD",
    "SQUASH_MSG",
];
const PACK_EXTENSIONS: [&str; 7] = ["bitmap", "idx", "keep", "mtimes", "pack", "promisor", "rev"];

/// The names by which git knows a git directory, whatever that is called.
pub const MARKERS: [&str; 4] = ["HEAD", "objects", "refs", "commondir"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// A folder that every repository may have.
    Skeleton,
    Head,
    Index,
    /// A file that holds refs, or a folder of them.
    Refs,
    /// A reflog, a note, or a folder of those.
    Note,
    /// The reflog that holds all stashes but the latest.
    Stashes,
    /// One of the [`MERGE_FILES`], which go with `HEAD` and the index.
    Merge,
    /// It lists the commits at which history is cut off.
    Shallow,
    /// An object, which is named by its content, or a sample hook. The host's is never replaced.
    Object,
    /// It arrives only where the host has none.
    Setting,
    /// The same, and only its harmless keys do.
    Config,
    /// git makes it again, and would believe a forged one.
    Cache,
    /// Hooks, pointers to other folders, the steps of a rebase, locks, and all that is not known.
    Unsafe,
}

impl Part {
    /// `path` leads from the git directory.
    pub fn of(path: &str, is_folder: bool) -> Self {
        let names: Vec<_> = path.split('/').collect();
        let is_hex = |name: &str| name.bytes().all(|digit| digit.is_ascii_hexdigit());
        let is_pack = |name: &str| {
            let extension = name.rsplit('.').next().unwrap_or_default();
            PACK_EXTENSIONS.contains(&extension) && !name.starts_with("multi-pack-index")
        };
        match (&names[..], is_folder) {
            _ if path.ends_with(".lock") => Self::Unsafe,
            ([""] | ["branches" | "hooks" | "info" | "lfs" | "logs"], true)
            | (["objects" | "refs" | "reftable"], true)
            | (["objects", "info" | "pack"] | ["modules" | "lfs", ..], true) => Self::Skeleton,
            (["objects", fan_out], true) if is_hex(fan_out) => Self::Skeleton,
            (["HEAD"], false) => Self::Head,
            (["index"], false) => Self::Index,
            (["config" | "config.worktree"], false) => Self::Config,
            (["shallow"], false) => Self::Shallow,
            (["logs", "refs", "stash"], false) => Self::Stashes,
            ([name], false) if MERGE_FILES.contains(name) => Self::Merge,
            (["packed-refs"] | ["reftable", _], false) | (["refs", _, ..], _) => Self::Refs,
            (["logs", "HEAD"], false) | (["logs", "refs", ..] | ["rr-cache", ..], _) => Self::Note,
            ([name], false) if NOTES.contains(name) => Self::Note,
            (["objects", fan_out, rest], false) if is_hex(fan_out) && is_hex(rest) => Self::Object,
            (["objects", "pack", name], false) if is_pack(name) => Self::Object,
            (["lfs", "objects", ..], false) => Self::Object,
            (["description"] | ["info", "exclude" | "sparse-checkout"], false) => Self::Setting,
            (["hooks", name], false) if name.ends_with(".sample") => Self::Object,
            (
                [
                    "objects",
                    "info",
                    "commit-graph" | "commit-graphs" | "packs",
                ],
                _,
            )
            | (["objects", "pack", _] | ["info", "refs"], _) => Self::Cache,
            _ => Self::Unsafe,
        }
    }
}

/// Whether some file system takes the name for `.git`, as it may `.GIT`, `.git.` or `git~1`.
pub fn is_dot_git(name: &str) -> bool {
    matches!(check_name(name.as_bytes()), Err(Error::DotGitDir))
}

/// Fails on a name that git would not check out.
pub fn check_name(name: &[u8]) -> Result<(), Error> {
    let options = Options {
        protect_windows: cfg!(windows),
        ..Options::default()
    };
    component(name.into(), None, options).map(drop)
}

/// The same for two names that some file system takes for one.
pub fn fold(name: &str) -> String {
    let is_invisible = |letter: &char| matches!(letter, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let letters = name.chars().filter(|letter| !is_invisible(letter));
    (letters.flat_map(char::to_uppercase))
        .flat_map(char::to_lowercase)
        .collect()
}

/// `has` says whether a folder has one of the [`MARKERS`].
pub fn is_git_directory(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}
