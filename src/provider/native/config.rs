//! Turns a [`CreateSpec`] into the crate's configuration, for either backend.

mod network;
mod off_limits;

use std::ops::RangeInclusive;
use std::sync::Arc;

use microsandbox::sandbox::{IntoImage, RootfsSource, SandboxBuilder, StatVirtualization};
use microsandbox::{Backend, MicrosandboxError, RegistryAuth, Sandbox, SandboxConfig};

pub use self::network::network_of;
use self::network::with_egress;
use super::errors::worth_hiding;
use super::local_only;
use super::registries::registry_of;
use crate::egress::{Network, Secret};
use crate::error::{Error, Result};
use crate::provider::{
    CreateSpec, Mount, MountSource, NO_POLICY, OWN_LABELS, POLICY_LABEL, Purpose, Source,
};

/// The journal alone takes 64 MiB, and the formatter counts 4 KiB blocks in 32 bits.
const LOCAL_DISK_MIB: RangeInclusive<u32> = 80..=16_000_000;
const BLOCK_GROUP_MIB: u32 = 128;
/// Holds a block group's own tables on the largest disk.
const SMALLEST_BLOCK_GROUP_MIB: u32 = 12;

pub async fn build(
    backend: Arc<dyn Backend>,
    spec: &CreateSpec,
    explain: impl Fn(&MicrosandboxError) -> Error,
) -> Result<SandboxConfig> {
    let is_local = backend.as_local().is_some();
    refuse_clashes(spec)?;
    refuse_what_the_backend_lacks(is_local, spec)?;
    let config = async {
        let built = builder_for(is_local, spec)?.build().await;
        built.map_err(|error| explain(&error))
    };
    microsandbox::with_backend(backend, config).await
}

/// What a backend must not be allowed to quote.
pub fn secrets_of(spec: &CreateSpec) -> Vec<&str> {
    let machine = &spec.machine;
    let secrets = machine.egress.secrets().iter().map(|secret| &secret.value);
    let password = machine.registry_auth.iter().map(|auth| &auth.password);
    worth_hiding(spec.env.iter().map(|(_, value)| value.as_str()))
        .chain(secrets.chain(password).map(String::as_str))
        .collect()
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

fn refuse_what_the_backend_lacks(is_local: bool, spec: &CreateSpec) -> Result<()> {
    if spec.replace && !is_local {
        return Err(local_only("replaceExisting"));
    }
    let is_of_host = |mount: &Mount| matches!(mount.source, MountSource::Host(_));
    if !is_local && spec.machine.mounts().iter().any(is_of_host) {
        return Err(Error::Unsupported {
            feature: "mounts",
            reason: "on the cloud a `hostPath` would mean another machine's folder; use a `volume`, or `uploadDirectory`",
        });
    }
    let fixed_disk = match &spec.source {
        Source::Snapshot(_) if !is_local => return Err(local_only("snapshot")),
        Source::Snapshot(_) => "a sandbox booted from a snapshot has the snapshot's disk",
        Source::Image(image) if !is_host_path(image) => return Ok(()),
        Source::Image(_) if is_local => {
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
fn builder_for(is_local: bool, spec: &CreateSpec) -> Result<SandboxBuilder> {
    let machine = &spec.machine;
    let disk_mib = match machine.disk_mib {
        Some(disk_mib) if is_local => Some(formattable(disk_mib)?),
        disk_mib => disk_mib,
    };
    let builder = Sandbox::builder(&spec.name);
    let builder = match &spec.source {
        Source::Image(image) => builder.image(image.as_str()),
        Source::Snapshot(snapshot) => builder.from_snapshot(snapshot),
    };
    let builder = builder
        .with(machine.cpus, SandboxBuilder::cpus)
        .with(machine.memory_mib, SandboxBuilder::memory)
        .with(disk_mib, SandboxBuilder::root_disk)
        .with(machine.idle_timeout_seconds, SandboxBuilder::idle_timeout)
        .with(machine.max_duration_seconds, SandboxBuilder::max_duration)
        .with(machine.workdir.clone(), SandboxBuilder::workdir)
        .with(machine.user.clone(), SandboxBuilder::user)
        .with(registry_auth(spec), |builder, auth| {
            builder.registry(|registry| registry.auth(auth))
        })
        .with(spec.replace.then_some(()), |builder, ()| builder.replace())
        .with(
            (spec.purpose == Purpose::Builder).then_some(true),
            SandboxBuilder::ephemeral,
        )
        .envs(spec.env.clone())
        .labels(spec.labels.clone())
        // A local sandbox inherits its image's labels, so an image could claim a policy for it.
        .with(is_local.then_some(NO_POLICY), |builder, value| {
            builder.label(POLICY_LABEL, value)
        })
        .labels(spec.own_labels());
    let builder = (machine.mounts().iter()).fold(builder, with_mount);
    let has_network = !matches!(machine.egress.network, Some(Network::None));
    let own_networks = (is_local && has_network).then(off_limits::host_networks);
    let own_networks = own_networks.transpose()?.unwrap_or_default();
    with_egress(builder, &machine.egress, is_local, &own_networks)
}

fn with_mount(builder: SandboxBuilder, mount: &Mount) -> SandboxBuilder {
    builder.volume(&mount.guest_path, |at| {
        let at = match &mount.source {
            // The default refuses a folder whose file system has no extended attributes.
            MountSource::Host(folder) => {
                (at.bind(folder)).stat_virtualization(StatVirtualization::Relaxed)
            }
            MountSource::Volume(name) => at.named(name),
        };
        if mount.is_read_only {
            at.readonly()
        } else {
            at
        }
    })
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

pub fn registry_auth(spec: &CreateSpec) -> Option<RegistryAuth> {
    let auth = spec.machine.registry_auth.clone()?;
    let is_meant = (auth.given_for).is_none_or(|source| share_a_registry(&source, &spec.source));
    is_meant.then_some(RegistryAuth::Basic {
        username: auth.username,
        password: auth.password,
    })
}

fn share_a_registry(one: &Source, other: &Source) -> bool {
    let registry = |source: &Source| match source {
        Source::Image(image) => registry_of(image),
        Source::Snapshot(_) => None,
    };
    one == other || registry(one).is_some_and(|its| Some(its) == registry(other))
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
