//! Turns a [`CreateSpec`] into the crate's create, and says what a failure may have left.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use microsandbox::sandbox::{RootfsSource, SandboxBuilder};
use microsandbox::{MicrosandboxError, NetworkPolicy, RegistryAuth, Sandbox, SandboxConfig};
use microsandbox_network::policy::{self, Rule};

use super::backend::{Backend, Place};
use super::errors::advise;
use super::guest::exec_defaults_of;
use super::{host, local_only, pull};
use crate::egress::{Destination, Egress, Network};
use crate::error::{Error, Result};
use crate::provider::{
    CREATE_LABEL, CreateFailure, CreateSpec, Created, Creating, DETACHED_LABEL, OWN_LABELS,
    POLICY_LABEL, Residue, Source,
};

/// How long the hosted service may work on a create.
const CLOUD_CREATE_WINDOW: Duration = Duration::from_secs(95);
/// A shorter env value is too likely to be an ordinary word of the message.
const SHORTEST_HIDDEN_ENV_VALUE: usize = 6;

pub async fn prepare(backend: Arc<Backend>, spec: CreateSpec) -> Result<Creating> {
    refuse_what_the_backend_lacks(&backend, &spec)?;
    let fail = |error| explain(&backend, &spec, &error);
    let config = backend.scoped(async { builder_for(&spec)?.build().await.map_err(fail) });
    let config = config.await?;

    if let (Place::Local(host), Some(local)) = (&backend.place, backend.inner.as_local()) {
        host.check(local.config()).await?;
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
        _ => host::explain_boot_failure(cause, error),
    }
}

fn refuse_what_the_backend_lacks(backend: &Backend, spec: &CreateSpec) -> Result<()> {
    if let Some((key, _)) = spec
        .labels
        .iter()
        .find(|(key, _)| OWN_LABELS.contains(&key.as_str()))
    {
        return Err(Error::invalid(format!("labels.{key}"), "is reserved"));
    }
    if spec.replace && !backend.is_local() {
        return Err(local_only("replaceExisting"));
    }
    if spec.machine.disk_mib.is_some() && matches!(spec.source, Source::Snapshot(_)) {
        return Err(Error::Unsupported {
            feature: "diskMiB",
            reason: "a sandbox booted from a snapshot has the snapshot's disk",
        });
    }
    Ok(())
}

/// Reads the backend's defaults, so it must run in the backend's scope.
fn builder_for(spec: &CreateSpec) -> Result<SandboxBuilder> {
    let machine = &spec.machine;
    let builder = Sandbox::builder(&spec.name);
    let builder = match &spec.source {
        Source::Image(image) => builder.image(image.as_str()),
        Source::Snapshot(snapshot) => builder.from_snapshot(snapshot),
    };
    let seconds = |seconds: Option<u32>| seconds.map(u64::from);
    let builder = builder
        .with(machine.cpus, SandboxBuilder::cpus)
        .with(machine.memory_mib, SandboxBuilder::memory)
        .with(machine.disk_mib, SandboxBuilder::root_disk)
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
        .with(machine.egress.digest(), |builder, digest| {
            builder.label(POLICY_LABEL, digest)
        });
    with_egress(builder, &machine.egress)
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
    Some(RegistryAuth::Basic {
        username: auth.username,
        password: auth.password,
    })
}

fn with_egress(builder: SandboxBuilder, egress: &Egress) -> Result<SandboxBuilder> {
    let builder = match &egress.network {
        None => builder,
        Some(Network::None) => builder.disable_network(),
        Some(Network::Allow(allowed)) => {
            let policy = NetworkPolicy {
                rules: allowed.iter().map(rule_for).collect::<Result<_>>()?,
                ..NetworkPolicy::none()
            };
            builder.network(|network| network.policy(policy))
        }
    };
    Ok(egress.secrets().iter().fold(builder, |builder, secret| {
        builder.secret(|entry| {
            let entry = entry.env(&secret.env).value(&secret.value);
            secret.hosts.iter().fold(entry, |entry, host| match host {
                Destination::Suffix(_) => entry.allow_host_pattern(host.to_string()),
                _ => entry.allow_host(host.to_string()),
            })
        })
    }))
}

fn rule_for(destination: &Destination) -> Result<Rule> {
    let refuse = |error| Error::invalid("network.allow", format!("has {destination}: {error}"));
    Ok(Rule::allow_egress(match destination {
        Destination::Cidr(network) => policy::Destination::Cidr(*network),
        Destination::Domain(name) => policy::Destination::Domain(name.parse().map_err(refuse)?),
        Destination::Suffix(suffix) => {
            let suffix = suffix.parse().and_then(policy::DomainName::try_into_suffix);
            policy::Destination::DomainSuffix(suffix.map_err(refuse)?)
        }
    }))
}
