//! Changes the secrets of a sandbox, and the labels that describe them.

use std::fs::File;

use microsandbox::sandbox::{ModificationDisposition, PlannedChange, SandboxHandle};
use microsandbox::{MicrosandboxError, SandboxConfig};

use super::home::Home;
use crate::egress::{Egress, Secret};
use crate::error::{Error, Result};
use crate::provider::native::config::network_of;
use crate::provider::native::errors::{convert, secrets_in};
use crate::provider::{CREATE_LABEL, NO_POLICY, POLICY_LABEL, SECRETS_LABEL, blocking};

const FEATURE: &str = "updateSecrets";
/// No secrets have this checksum. So if an update is cut short, nobody takes the sandbox for the old
/// values or the new.
const CHANGING: &str = "changing";

/// `secrets` is the whole new list.
pub async fn update(home: &Home, handle: &SandboxHandle, secrets: Vec<Secret>) -> Result<()> {
    let _lock = lock(home).await?;
    let record = serde_json::from_str(handle.config_json()).unwrap_or_default();
    let values = secrets.iter().map(|secret| secret.value.as_str());
    let hidden = Vec::from_iter(values.chain(secrets_in(&record)));
    let fail = |error: MicrosandboxError| convert(&error, &hidden);

    // This fails if the name has changed hands, which the crate's own change would not notice.
    let config = (handle.refresh().await).and_then(|now| now.config());
    let config = config.map_err(fail)?;
    let before = names_in(&config);
    if secrets.iter().any(|secret| !before.contains(&&*secret.env)) {
        return Err(unsupported(
            "a sandbox takes no secret that it was not launched with, or that has been removed",
        ));
    }
    let egress = Egress {
        network: network_of(&config),
        secrets: Some(secrets.clone()),
    };
    egress.check()?;

    let change = || {
        let is_dropped = |name: &&&str| secrets.iter().all(|secret| secret.env != **name);
        let dropped = before.iter().filter(is_dropped);
        let change = dropped.fold(handle.modify(), |change, name| change.remove_secret(*name));
        secrets.iter().fold(change, |change, secret| {
            change.secret(|entry| {
                let entry = entry.env(&secret.env).value(&secret.value);
                (secret.hosts.iter()).fold(entry, |entry, host| entry.allow_host(host.to_string()))
            })
        })
    };
    let plan = home.scoped(change().dry_run()).await.map_err(fail)?;
    if !plan.changes.iter().all(is_possible) {
        return Err(unsupported(
            "this sandbox cannot take a change now. Try again once it is running or stopped",
        ));
    }
    let labels = &config.spec.labels;
    // Another tool's sandbox has no labels of ours.
    let (Some(salt), false) = (labels.get(CREATE_LABEL), before.is_empty()) else {
        return home.scoped(change().apply()).await.map(drop).map_err(fail);
    };
    // A label is only recorded, which is what `next_start` allows for a sandbox that is running.
    let relabel = || handle.modify().next_start();
    let policy = egress.digest().unwrap_or_else(|| NO_POLICY.to_owned());
    let described = match egress.checksum_of_values(salt) {
        Some(checksum) => relabel().label(SECRETS_LABEL, checksum),
        None => relabel().remove_label(SECRETS_LABEL),
    };
    for step in [
        relabel().label(SECRETS_LABEL, CHANGING),
        change(),
        described.label(POLICY_LABEL, policy),
    ] {
        home.scoped(step.apply()).await.map_err(fail)?;
    }
    Ok(())
}

/// The crate rewrites the whole record, so two changes at once would lose each other's work.
async fn lock(home: &Home) -> Result<File> {
    let path = home.backend.config().home().join("db/secrets.lock");
    blocking(move || {
        let locked = File::create(&path).and_then(|file| file.lock().map(|()| file));
        locked.map_err(|error| Error::host_io(&path, error))
    })
    .await
}

fn names_in(config: &SandboxConfig) -> Vec<&str> {
    let secrets = (config.spec.network.secrets.iter()).flat_map(|all| &all.secrets);
    Vec::from_iter(secrets.map(|secret| secret.env_var.as_str()))
}

fn is_possible(change: &PlannedChange) -> bool {
    use ModificationDisposition::{Live, NextStart};
    matches!(change, PlannedChange::Secret(secret) if matches!(secret.disposition, Live | NextStart))
}

fn unsupported(reason: &'static str) -> Error {
    let feature = FEATURE;
    Error::Unsupported { feature, reason }
}
