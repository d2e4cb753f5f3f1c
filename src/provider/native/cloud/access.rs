//! Where the service is, and the key to it.

use microsandbox::{DEFAULT_CLOUD_API_URL, MicrosandboxError, ProfileBackend};
use reqwest::Url;

use crate::error::{Error, Result};
use crate::provider::BackendConfig;
use crate::provider::native::errors::convert;

/// The URL itself is never quoted, since it may hold a password.
const URL_RULE: &str =
    "must be a URL that starts with http:// or https://, with no user, query or fragment";

pub struct Access {
    pub url: Url,
    pub api_key: String,
}

pub fn resolve(config: BackendConfig) -> Result<Access> {
    match config {
        BackendConfig::Cloud { url, api_key } => {
            access(url, &api_key).ok_or_else(|| Error::invalid("backend.url", URL_RULE))
        }
        BackendConfig::Profile(name) => from_profile(&name).map_err(|error| convert(&error, &[])),
        BackendConfig::Local => Err(Error::invalid("backend", "is not a cloud")),
    }
}

fn access(url: Option<String>, api_key: &str) -> Option<Access> {
    let url = Url::parse(url.as_deref().unwrap_or(DEFAULT_CLOUD_API_URL)).ok()?;
    let is_usable = matches!(url.scheme(), "http" | "https")
        && url.username().is_empty()
        && url.password().or(url.query()).or(url.fragment()).is_none();
    is_usable.then(|| Access {
        url,
        api_key: api_key.trim().to_owned(),
    })
}

/// The crate keeps a profile's key to itself.
fn from_profile(name: &str) -> std::result::Result<Access, MicrosandboxError> {
    let invalid =
        |problem: &str| MicrosandboxError::InvalidConfig(format!("profile {name:?} {problem}"));
    let config = microsandbox::load_sdk_config()?;
    let profile = (config.profiles.get(name))
        .ok_or_else(|| invalid("not found in microsandbox's config.json, which is in MSB_HOME or ~/.microsandbox. Add it under `profiles`"))?;
    if profile.backend != ProfileBackend::Cloud {
        return Err(invalid("is not a cloud profile"));
    }
    let source = profile.api_key_ref.as_deref();
    let api_key = match source.and_then(|key| key.split_once(':')) {
        Some(("inline", key)) => key.to_owned(),
        Some(("env", variable)) => std::env::var(variable.trim())
            .map_err(|_| invalid(&format!("takes its key from {variable}, which is not set")))?,
        _ => {
            return Err(invalid(
                "needs an `api_key_ref` that starts with env: or inline:",
            ));
        }
    };
    access(profile.url.clone(), &api_key)
        .ok_or_else(|| invalid(&format!("has a `url`, which {URL_RULE}")))
}
