//! The organization's named volumes.

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::CloudProvider;
use super::api::{Api, Cause, Request};
use crate::error::{Error, Result};
use crate::provider::native::iso_time;
use crate::provider::{Machine, VolumeInfo, Volumes};

#[derive(Deserialize)]
struct Volume {
    id: String,
    #[serde(flatten)]
    rest: Value,
}

/// By name. The organization's default volume has none, and is left out.
async fn named(api: &Api, feature: &'static str) -> Result<Vec<(String, Volume)>> {
    let volumes: Vec<Volume> = match api.send(Request::get(&[]).of_volumes()).await {
        Err(failure) if matches!(failure.cause, Cause::Status(404 | 405 | 501)) => {
            let reason = "the service at this `url` has no volumes";
            return Err(Error::Unsupported { feature, reason });
        }
        listed => listed?,
    };
    let live = (volumes.into_iter()).filter(|volume| volume.rest["status"] != "deleting");
    let name_of = |volume: Volume| Some((volume.rest["name"].as_str()?.to_owned(), volume));
    Ok(live.filter_map(name_of).collect())
}

pub async fn create_missing(api: &Api, machine: &Machine) -> Result<()> {
    let mut missing = Vec::from_iter(machine.volumes());
    if !missing.is_empty() {
        let existing = named(api, "mounts").await?;
        missing.retain(|name| existing.iter().all(|(known, _)| known != name));
    }
    for name in missing {
        let request = Request::ensure(json!({ "name": name, "labels": {} })).of_volumes();
        match api.send::<IgnoredAny>(request).await {
            Err(failure) if failure.cause != Cause::Status(409) => return Err(failure.error),
            _ => {}
        }
    }
    Ok(())
}

#[async_trait]
impl Volumes for CloudProvider {
    async fn list(&self) -> Result<Vec<VolumeInfo>> {
        let volumes = named(self.api().await?, "listVolumes").await?;
        let info_of = |(name, Volume { rest, .. }): (String, Volume)| {
            let time = rest["created_at"]
                .as_str()
                .and_then(|time| time.parse().ok());
            let created_at = time.map(iso_time);
            VolumeInfo { name, created_at }
        };
        Ok(volumes.into_iter().map(info_of).collect())
    }

    async fn remove(&self, name: &str) -> Result<()> {
        let api = self.api().await?;
        let volumes = named(api, "removeVolume").await?;
        let Some((_, volume)) = volumes.iter().find(|(known, _)| known == name) else {
            let missing = microsandbox::MicrosandboxError::VolumeNotFound(name.to_owned());
            return Err(api.error(&missing, &[]));
        };
        let path = [volume.id.as_str()];
        let request = Request::halt(Method::DELETE, &path).of_volumes();
        Ok(api.send::<IgnoredAny>(request).await.map(drop)?)
    }

    fn guards_those_in_use(&self) -> bool {
        false
    }
}
