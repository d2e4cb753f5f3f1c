//! Turns a [`CreateSpec`] into the crate's create, and says what a failure may have left.

mod network;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use microsandbox::sandbox::{IntoImage, RootfsSource, SandboxBuilder};
use microsandbox::{MicrosandboxError, RegistryAuth, Sandbox, SandboxConfig};
use microsandbox_image::Reference;

use self::network::with_egress;
use super::backend::{Backend, Place};
use super::errors::{SHORTEST_HIDDEN_ENV_VALUE, advise};
use super::guest::exec_defaults_of;
use super::{host, local_only, pull};
use crate::egress::Secret;
use crate::error::{Error, Result};
use crate::provider::{
    CREATE_LABEL, CreateFailure, CreateSpec, Created, Creating, DETACHED_LABEL, OWN_LABELS,
    POLICY_LABEL, Residue, Source,
};

/// How long the hosted service may work on a create.
const CLOUD_CREATE_WINDOW: Duration = Duration::from_secs(95);
/// The journal alone takes 64 MiB, and the formatter counts 4 KiB blocks in 32 bits.
const LOCAL_DISK_MIB: RangeInclusive<u32> = 80..=16_000_000;
const BLOCK_GROUP_MIB: u32 = 128;
/// Holds a block group's own tables on the largest disk.
const SMALLEST_BLOCK_GROUP_MIB: u32 = 12;

pub async fn prepare(backend: Arc<Backend>, spec: CreateSpec) -> Result<Creating> {
    refuse_clashes(&spec)?;
    refuse_what_the_backend_lacks(&backend, &spec)?;
    let fail = |error| explain(&backend, &spec, &error);
    let config = async { builder_for(&backend, &spec)?.build().await.map_err(fail) };
    let config = backend.scoped(config).await?;

    if let (Place::Local(host), Some(local)) = (&backend.place, backend.inner.as_local()) {
        host.check(local.config()).await?;
        super::orphan::clear(&backend, local, &spec.name).await;
        if let (Source::Image(_), RootfsSource::Oci(image)) = (&spec.source, &config.spec.image) {
            let pulled = pull::pull(local, &image.reference, registry_auth(&spec), &spec);
            pulled.await.map_err(fail)?;
        }
    }
    Ok(create(backend, spec, config).boxed())
}

async fn create(
    backend: Arc<Backend>,
    spec: CreateSpec,
    config: SandboxConfig,
) -> std::result::Result<Created, CreateFailure> {
    let inner = &backend.inner;
    let creating = if spec.detached {
        inner.sandboxes().create_detached(inner.clone(), config)
    } else {
        inner.sandboxes().create(inner.clone(), config, true)
    };
    let sandbox = backend
        .scoped(creating)
        .await
        .map_err(|error| CreateFailure {
            residue: residue_of(&backend, &error),
            error: explain(&backend, &spec, &error),
        })?;
    host::keep_running(&sandbox);
    Ok(Created {
        identity: Some(sandbox.id().to_string()),
        guest: None,
        exec_defaults: Some(Arc::new(exec_defaults_of(sandbox.config()))),
    })
}

fn residue_of(backend: &Backend, error: &MicrosandboxError) -> Residue {
    use MicrosandboxError as E;
    let may_land_for = match error {
        E::SandboxAlreadyExists(_) => return Residue::Nothing,
        _ if backend.is_local() => Duration::ZERO,
        E::InvalidConfig(_) | E::SandboxNotFound(_) | E::Unsupported { .. } => {
            return Residue::Nothing;
        }
        E::CloudHttp { status, .. } if *status < 500 && *status != 408 => return Residue::Nothing,
        E::Http(http) if http.is_connect() || http.is_builder() => return Residue::Nothing,
        _ => CLOUD_CREATE_WINDOW,
    };
    Residue::Labelled { may_land_for }
}

fn explain(backend: &Backend, spec: &CreateSpec, cause: &MicrosandboxError) -> Error {
    let env_values = spec.env.iter().map(|(_, value)| value.as_str());
    let secrets = env_values
        .filter(|value| value.len() >= SHORTEST_HIDDEN_ENV_VALUE)
        .chain(
            spec.machine
                .egress
                .secrets()
                .iter()
                .map(|secret| secret.value.as_str()),
        )
        .chain(
            spec.machine
                .registry_auth
                .iter()
                .map(|auth| auth.password.as_str()),
        );
    let error = backend.error_hiding(cause, secrets.collect());
    match (cause, &spec.source) {
        (
            MicrosandboxError::Image(_) | MicrosandboxError::ImageNotFound(_),
            Source::Image(image),
        ) => {
            let advice = format!(
                "The image \"{image}\" was not found on this machine, and could not be pulled. Check its name and tag, give `registryAuth` if it is private, or load it with `msb load`"
            );
            advise(error, &advice)
        }
        _ => {
            // The guest's agent exits on an unknown user, and the crate reports only the exit.
            let error = match (cause, &spec.machine.user) {
                (MicrosandboxError::BootStart { .. }, Some(user)) => advise(
                    error,
                    &format!("Check that the image has the `user` \"{user}\""),
                ),
                _ => error,
            };
            host::explain_boot_failure(cause, error)
        }
    }
}

fn refuse_clashes(spec: &CreateSpec) -> Result<()> {
    if let Some((key, _)) = spec
        .labels
        .iter()
        .find(|(key, _)| OWN_LABELS.contains(&key.as_str()))
    {
        return Err(Error::invalid(format!("labels.{key}"), "is reserved"));
    }
    // The variable would hide the placeholder, and it may well hold the real value.
    let is_in_env = |secret: &&Secret| spec.env.iter().any(|(name, _)| *name == secret.env);
    match spec.machine.egress.secrets().iter().find(is_in_env) {
        Some(secret) => Err(Error::invalid(
            format!("env.{}", secret.env),
            "is also the name of a secret. Give it in `secrets` alone",
        )),
        None => Ok(()),
    }
}

fn refuse_what_the_backend_lacks(backend: &Backend, spec: &CreateSpec) -> Result<()> {
    if spec.replace && !backend.is_local() {
        return Err(local_only("replaceExisting"));
    }
    let fixed_disk = match &spec.source {
        Source::Snapshot(_) => "a sandbox booted from a snapshot has the snapshot's disk",
        Source::Image(image) if !is_host_path(image) => return Ok(()),
        Source::Image(_) if backend.is_local() => {
            "a sandbox booted from a path on the host writes to that path"
        }
        Source::Image(_) => {
            return Err(Error::Unsupported {
                feature: "image",
                reason: "only the local backend can boot from a path on the host",
            });
        }
    };
    match spec.machine.disk_mib {
        Some(_) => Err(Error::Unsupported {
            feature: "diskMiB",
            reason: fixed_disk,
        }),
        None => Ok(()),
    }
}

fn is_host_path(image: &str) -> bool {
    image
        .into_rootfs_source()
        .is_ok_and(|source| !matches!(source, RootfsSource::Oci(_)))
}

/// A size that the crate can format. When it cannot, it leaves a folder with no record, which
/// blocks the name and which no call removes.
fn formattable(disk_mib: u32) -> Result<u32> {
    if !LOCAL_DISK_MIB.contains(&disk_mib) {
        let (least, most) = LOCAL_DISK_MIB.into_inner();
        return Err(Error::invalid(
            "diskMiB",
            format!("must be from {least} to {most}"),
        ));
    }
    Ok(match disk_mib % BLOCK_GROUP_MIB {
        0 => disk_mib,
        last_group => disk_mib + SMALLEST_BLOCK_GROUP_MIB.saturating_sub(last_group),
    })
}

/// Reads the backend's defaults, so it must run in the backend's scope.
fn builder_for(backend: &Backend, spec: &CreateSpec) -> Result<SandboxBuilder> {
    let machine = &spec.machine;
    let disk_mib = match machine.disk_mib {
        Some(disk_mib) if backend.is_local() => Some(formattable(disk_mib)?),
        disk_mib => disk_mib,
    };
    let builder = Sandbox::builder(&spec.name);
    let builder = match &spec.source {
        Source::Image(image) => builder.image(image.as_str()),
        Source::Snapshot(snapshot) => builder.from_snapshot(snapshot),
    };
    // A local sandbox inherits its image's labels, so an image could claim a policy for it.
    let policy = (machine.egress.digest()).or(backend.is_local().then(|| "unset".to_owned()));
    let seconds = |seconds: Option<u32>| seconds.map(u64::from);
    let builder = builder
        .with(machine.cpus, SandboxBuilder::cpus)
        .with(machine.memory_mib, SandboxBuilder::memory)
        .with(disk_mib, SandboxBuilder::root_disk)
        .with(
            seconds(machine.idle_timeout_seconds),
            SandboxBuilder::idle_timeout,
        )
        .with(
            seconds(machine.max_duration_seconds),
            SandboxBuilder::max_duration,
        )
        .with(machine.workdir.clone(), SandboxBuilder::workdir)
        .with(machine.user.clone(), SandboxBuilder::user)
        .with(registry_auth(spec), |builder, auth| {
            builder.registry(|registry| registry.auth(auth))
        })
        .with(spec.replace.then_some(()), |builder, ()| builder.replace())
        .envs(spec.env.clone())
        .labels(spec.labels.clone())
        .label(CREATE_LABEL, &spec.create_id)
        .with(spec.detached.then_some("true"), |builder, value| {
            builder.label(DETACHED_LABEL, value)
        })
        .with(policy, |builder, digest| {
            builder.label(POLICY_LABEL, digest)
        });
    with_egress(builder, &machine.egress, backend.is_local())
}

trait WithOption: Sized {
    fn with<T>(self, option: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match option {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl WithOption for SandboxBuilder {}

fn registry_auth(spec: &CreateSpec) -> Option<RegistryAuth> {
    let auth = spec.machine.registry_auth.clone()?;
    let is_meant = (auth.given_for).is_none_or(|source| share_a_registry(&source, &spec.source));
    is_meant.then_some(RegistryAuth::Basic {
        username: auth.username,
        password: auth.password,
    })
}

fn share_a_registry(one: &Source, other: &Source) -> bool {
    let registry_of = |source: &Source| match source {
        Source::Image(image) => Some(
            image
                .parse::<Reference>()
                .ok()?
                .resolve_registry()
                .to_owned(),
        ),
        Source::Snapshot(_) => None,
    };
    one == other || registry_of(one).is_some_and(|registry| Some(registry) == registry_of(other))
}

#[cfg(test)]
mod tests {
    use microsandbox_image::ext4::{Ext4FormatOptions, format_ext4};

    use super::*;

    #[test]
    fn the_crate_formats_each_size_that_is_let_through() {
        let folder = tempfile::tempdir().unwrap();
        let formats = |mib: u32| {
            let options = Ext4FormatOptions {
                size_bytes: u64::from(mib) << 20,
                ..Default::default()
            };
            format_ext4(&folder.path().join(mib.to_string()), &options).is_ok()
        };
        assert!(!formats(64) && formattable(64).is_err());
        assert!(!formats(129));
        for asked in [80, 128, 129, 131, 140, 385] {
            let given = formattable(asked).unwrap();
            assert!(
                (asked..asked + 12).contains(&given) && formats(given),
                "{asked}"
            );
        }
    }
}
