//! The folders above a mount. The guest makes those that are missing as root, which would keep the
//! user out of their own `~/.cache`.

use super::Sandboxes;
use crate::error::Result;
use crate::provider::{Connection, FileSystem, Mount, NodeKind, is_within, join, parent_of};

const ROOT_HOME: &str = "/root";

/// The folders that lead to a mount, parents first. Those within another mount are not the guest's.
pub(super) fn folders_above(mounts: &[Mount]) -> Vec<&str> {
    let is_mounted = |path: &&str| mounts.iter().any(|mount| is_within(path, path_of(mount)));
    let ancestors =
        |mount| std::iter::successors(parent_of(path_of(mount)), |path| parent_of(path));
    let mut folders: Vec<_> = mounts.iter().flat_map(ancestors).collect();
    folders.retain(|path| !is_mounted(path));
    folders.sort_unstable();
    folders.dedup();
    folders
}

fn path_of(mount: &Mount) -> &str {
    mount.guest_path.trim_end_matches('/')
}

impl Sandboxes {
    /// Gives the user each folder that was made for a mount in their home, or in another folder of theirs.
    pub(super) async fn give_mount_parents(
        &self,
        mounts: &[Mount],
        connection: &dyn Connection,
    ) -> Result<()> {
        let (context, folders) = (&self.context, folders_above(mounts));
        if folders.is_empty() {
            return Ok(());
        }
        let access = context.provider.require_agent("mounts")?;
        let user = access.command_user(connection).await?;
        if user.uid == 0 {
            return Ok(());
        }
        // A runtime's `homeDir` may be root's, while one of its launches names another user.
        let home = context.settings.home_dir.as_deref();
        let home = home.map(|home| home.trim_end_matches('/'));
        let home = home.filter(|home| *home != ROOT_HOME);

        let files = connection.files();
        let leads_to_mount =
            |path: &str| mounts.iter().any(|mount| is_within(path_of(mount), path));
        let mut users_folders = Vec::new();
        for folder in folders {
            let Some(found) = files.stat(folder).await? else {
                continue;
            };
            let is_in_users = parent_of(folder).is_some_and(|above| users_folders.contains(&above));
            if found.owner.uid == user.uid {
                users_folders.push(folder);
            } else if found.owner.uid == 0
                && (is_in_users || home == Some(folder))
                && holds_only(files, folder, leads_to_mount).await?
            {
                files.set_owner(folder, user).await?;
                users_folders.push(folder);
            }
        }
        Ok(())
    }
}

/// A link, or a folder that holds anything else, came with the image.
async fn holds_only(
    files: &dyn FileSystem,
    folder: &str,
    is_expected: impl Fn(&str) -> bool,
) -> Result<bool> {
    let found = files.stat_link(folder).await?;
    if found.is_none_or(|found| found.kind != NodeKind::Folder) {
        return Ok(false);
    }
    let names = files.names_in(folder).await?;
    Ok((names.iter()).all(|name| is_expected(&join(folder, name))))
}
