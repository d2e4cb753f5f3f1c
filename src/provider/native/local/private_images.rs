//! The crate boots a cached image without asking who may pull it. So a repository that was pulled
//! with `registryAuth` is remembered, with a digest of each login that its registry has accepted.

use std::path::PathBuf;

use microsandbox::{LocalBackend, RegistryAuth};
use microsandbox_image::Reference;
use sha2::{Digest, Sha256};

use super::home::make_private;
use crate::error::{Error, Result};

/// One launch's standing with one repository.
pub struct Login {
    repository: PathBuf,
    /// An empty file, which exists once the registry has accepted this login.
    accepted: PathBuf,
    is_given: bool,
}

impl Login {
    pub fn new(backend: &LocalBackend, image: &Reference, auth: Option<&RegistryAuth>) -> Self {
        let name = format!("{}/{}", image.resolve_registry(), image.repository());
        let login = match auth {
            Some(RegistryAuth::Basic { username, password }) => {
                format!("{name}\0{username}\0{password}")
            }
            _ => String::new(),
        };
        let digest = |text: &str| hex::encode(Sha256::digest(text));
        let repository = backend
            .config()
            .home()
            .join("private-images")
            .join(digest(&name));
        Self {
            accepted: repository.join(digest(&login)),
            is_given: auth.is_some(),
            repository,
        }
    }

    pub fn may_use_cache(&self) -> bool {
        !self.repository.exists() || self.accepted.exists()
    }

    /// Comes before the pull, so that the image is never in the cache unmarked.
    pub fn mark_repository(&self) -> Result<()> {
        if self.is_given {
            make_private(&self.repository)?;
        }
        Ok(())
    }

    pub fn note_accepted(&self) -> Result<()> {
        if self.repository.exists() {
            std::fs::write(&self.accepted, "")
                .map_err(|error| Error::host_io(&self.accepted, error))?;
        }
        Ok(())
    }
}
