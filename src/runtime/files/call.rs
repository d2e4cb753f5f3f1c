//! One file call's view of its sandbox: where its paths start, and who owns what it makes.

use std::collections::HashMap;
use std::sync::Arc;

use super::directories::mode_of;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{
    Address, AgentAccess, BundleFile, Connection, Content, FileOwner, Hold, Owner, blocking, join,
};
use crate::runtime::connections::Connections;

/// The sandbox of a file call.
#[derive(Clone)]
pub struct Target {
    pub sandbox: Address,
    /// The handle's.
    pub workdir: Option<String>,
}

pub struct Upload {
    pub content: Content,
    pub destination: String,
    pub mode: Option<u32>,
    /// A name, a uid or `uid:gid`.
    pub owner: Option<String>,
}

/// Its connection stays open while the call waits for the host.
pub(super) struct FileCall {
    /// The handle's.
    workdir: Option<String>,
    /// With `filesAsUser`.
    as_user: Option<AgentAccess>,
    pub connection: Arc<dyn Connection>,
    _hold: Option<Hold>,
}

impl FileCall {
    /// `feature` is whatever the caller asked for that needs the agent.
    pub async fn open(
        connections: &Arc<Connections>,
        target: &Target,
        feature: Option<&'static str>,
    ) -> Result<Self> {
        let context = &connections.context;
        let require = |feature| context.provider.require_agent(feature);
        feature.map(require).transpose()?;
        let as_user = context.settings.files_as_user.then_some("filesAsUser");
        let as_user = as_user.map(require).transpose()?;
        let connection = connections.reach_after_watches(&target.sandbox).await?;
        Ok(Self {
            as_user,
            ..Self::over(connection, target)
        })
    }

    pub fn over(connection: Arc<dyn Connection>, target: &Target) -> Self {
        Self {
            workdir: target.workdir.clone(),
            as_user: None,
            _hold: connection.hold(),
            connection,
        }
    }

    /// The path as the agent must be given it, which starts a relative one at `/`.
    pub async fn resolve(&self, path: &str) -> Result<String> {
        match self.as_user {
            Some(_) if !path.is_empty() => self.under_workdir(path).await,
            _ => Ok(path.to_owned()),
        }
    }

    pub async fn under_workdir(&self, path: &str) -> Result<String> {
        let start = match &self.workdir {
            _ if path.starts_with('/') => String::new(),
            Some(workdir) => workdir.clone(),
            None => self.sandbox_workdir().await?,
        };
        let path = join(&start, path);
        Ok(if path.starts_with('/') {
            path
        } else {
            format!("/{path}")
        })
    }

    async fn sandbox_workdir(&self) -> Result<String> {
        match self.connection.helper().await?.workdir().await {
            Err(error) if error.is(SdkClass::CWD_NOT_FOUND) => {
                let problem = "it has been removed, so give an absolute path";
                Err(Error::guest_file("the workdir", Some("ENOENT"), problem))
            }
            workdir => workdir,
        }
    }

    pub async fn ids_of(&self, owner: &str) -> Result<Owner> {
        match self.connection.ids_of(Some(owner)).await {
            Err(error) if error.never_started() => Err(Error::invalid(
                "owner",
                format!("could not be looked up in the sandbox: {error}"),
            )),
            ids => ids.map_err(|error| error.blame("owner")),
        }
    }

    pub async fn prepare(&self, mut uploads: Vec<Upload>) -> Result<Vec<BundleFile>> {
        if self.as_user.is_some() {
            uploads =
                blocking(move || Ok(uploads.into_iter().map(with_host_mode).collect())).await?;
        }
        let (mut files, mut named) = (Vec::new(), HashMap::new());
        for upload in uploads {
            let owner = match (upload.owner, self.as_user) {
                (Some(name), _) => {
                    let ids = match named.get(&name) {
                        Some(&ids) => ids,
                        None => self.ids_of(&name).await?,
                    };
                    named.insert(name, ids);
                    Some(FileOwner::Always(ids))
                }
                (None, Some(access)) => {
                    let user = access.command_user(&*self.connection).await?;
                    // What a transfer makes is root's already.
                    (user != Owner::default()).then_some(FileOwner::IfNew(user))
                }
                (None, None) => None,
            };
            files.push(BundleFile {
                destination: self.resolve(&upload.destination).await?,
                content: upload.content,
                mode: upload.mode,
                owner,
            });
        }
        Ok(files)
    }
}

/// A source that cannot be read fails later, in its turn.
fn with_host_mode(mut upload: Upload) -> Upload {
    if let (None, Content::HostFile(path)) = (upload.mode, &upload.content) {
        let metadata = std::fs::metadata(path).ok();
        upload.mode = metadata
            .filter(|found| found.is_file())
            .as_ref()
            .map(mode_of);
    }
    upload
}
