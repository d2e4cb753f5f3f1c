//! Opens the crate's backend for one runtime.

use std::sync::Arc;

use microsandbox::{CloudBackend, LocalBackend, MicrosandboxError, MicrosandboxResult};

use super::errors;
use super::host::{Host, MsbLocation};
use crate::error::{Error, Result};
use crate::provider::BackendConfig;

pub struct Backend {
    pub inner: Arc<dyn microsandbox::Backend>,
    pub place: Place,
}

pub enum Place {
    Local(Host),
    Cloud(CloudAccess),
}

pub struct CloudAccess {
    pub url: String,
    pub api_key: String,
}

impl Backend {
    pub async fn open(config: BackendConfig, msb: MsbLocation) -> Result<Arc<Self>> {
        // Reading the configuration and the system's certificates blocks.
        let opened = tokio::task::spawn_blocking(move || match config {
            BackendConfig::Local => Self::local(msb),
            BackendConfig::Cloud { url, api_key } => Self::cloud(url, &api_key),
            BackendConfig::Profile(name) => Self::from_profile(&name),
        });
        let opened = opened
            .await
            .map_err(|_| Error::Other("Opening the microsandbox backend panicked".to_owned()))?;
        opened
            .map(Arc::new)
            .map_err(|error| errors::convert(&error, &[]))
    }

    fn local(msb: MsbLocation) -> MicrosandboxResult<Self> {
        // `LocalBackend::lazy` would ignore a broken config.json, and so might open the wrong home.
        let backend = LocalBackend::builder().try_build_lazy()?;
        Ok(Self {
            place: Place::Local(Host::new(msb)),
            inner: Arc::new(backend),
        })
    }

    fn cloud(url: Option<String>, api_key: &str) -> MicrosandboxResult<Self> {
        let backend = match url {
            Some(url) => CloudBackend::new(url, api_key)?,
            None => CloudBackend::with_api_key(api_key)?,
        };
        Ok(Self {
            place: Place::Cloud(CloudAccess {
                url: backend.url().to_owned(),
                api_key: api_key.trim().to_owned(),
            }),
            inner: Arc::new(backend),
        })
    }

    /// The crate keeps a profile's key to itself, and the agent's WebSocket needs it too.
    fn from_profile(name: &str) -> MicrosandboxResult<Self> {
        let invalid =
            |problem: &str| MicrosandboxError::InvalidConfig(format!("profile {name:?} {problem}"));
        let config = microsandbox::load_sdk_config()?;
        let profile = (config.profiles.get(name))
            .ok_or_else(|| invalid("not found in microsandbox's config.json"))?;
        if profile.backend != microsandbox::ProfileBackend::Cloud {
            return Err(invalid("is not a cloud profile"));
        }
        let api_key = match profile
            .api_key_ref
            .as_deref()
            .and_then(|key| key.split_once(':'))
        {
            Some(("inline", key)) => key.to_owned(),
            Some(("env", variable)) => std::env::var(variable.trim()).map_err(|_| {
                invalid(&format!("takes its key from {variable}, which is not set"))
            })?,
            _ => {
                return Err(invalid(
                    "needs an `api_key_ref` that starts with env: or inline:",
                ));
            }
        };
        Self::cloud(profile.url.clone(), &api_key)
    }

    pub fn is_local(&self) -> bool {
        matches!(self.place, Place::Local(_))
    }

    /// For the crate's calls that read their backend from the task. `work` must not spawn them.
    pub async fn scoped<T>(&self, work: impl Future<Output = T>) -> T {
        microsandbox::with_backend(self.inner.clone(), work).await
    }

    pub fn error(&self, error: &MicrosandboxError) -> Error {
        self.error_hiding(error, Vec::new())
    }

    /// A server may quote the request in its reply, so `secrets` and the key are blanked out.
    pub fn error_hiding<'a>(
        &'a self,
        error: &MicrosandboxError,
        mut secrets: Vec<&'a str>,
    ) -> Error {
        if let Place::Cloud(access) = &self.place {
            secrets.push(&access.api_key);
        }
        errors::convert(error, &secrets)
    }
}
