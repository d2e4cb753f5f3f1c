//! Whether a downloaded link leads to somewhere inside its folder.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::git::is_dot_git;
use crate::provider::MAX_LINKS;

/// Bounds the work that a guest can cause with one link.
const MAX_NAMES: u32 = 512;

pub(super) enum Found {
    Link(PathBuf),
    /// Anything else, or nothing.
    Other,
}

/// `look` says what is at a path from the top folder, or `None` if it cannot tell.
///
/// `..` counts only at the start of a target, where it leaves a folder that holds the link. Out of any
/// other name it could be made to lead anywhere, by a later link that is harmless in itself.
pub(super) fn stays_inside(link: &Path, look: &impl Fn(&Path) -> Option<Found>) -> bool {
    let mut walk = Walk {
        look,
        at: link.parent().unwrap_or(Path::new("")).to_owned(),
        links: 0,
        names: 0,
    };
    let name = link.file_name().map(OsString::from).unwrap_or_default();
    walk.follow(Path::new(&name)).is_some()
}

struct Walk<'a, Look> {
    look: &'a Look,
    at: PathBuf,
    links: u32,
    names: u32,
}

impl<Look: Fn(&Path) -> Option<Found>> Walk<'_, Look> {
    fn follow(&mut self, target: &Path) -> Option<()> {
        let mut may_climb = true;
        for component in target.components() {
            self.names += 1;
            match component {
                _ if self.names > MAX_NAMES => return None,
                Component::Prefix(_) | Component::RootDir => return None,
                Component::CurDir => {}
                Component::ParentDir => (may_climb && self.at.pop()).then_some(())?,
                // The next write to such a link would change the repository.
                Component::Normal(name) if name.to_str().is_some_and(is_dot_git) => return None,
                Component::Normal(name) => {
                    self.at.push(name);
                    let found = (self.look)(&self.at)?;
                    may_climb = false;
                    if let Found::Link(next) = found {
                        self.links += 1;
                        (self.links <= MAX_LINKS && self.at.pop()).then_some(())?;
                        self.follow(&next)?;
                    }
                }
            }
        }
        Some(())
    }
}
