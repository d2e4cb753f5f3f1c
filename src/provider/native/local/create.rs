//! Creates a local sandbox, and says what a failure may have left.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use microsandbox::sandbox::RootfsSource;
use microsandbox::{MicrosandboxError, SandboxBackend, SandboxConfig};

use super::home::Home;
use super::sandbox::LocalSandbox;
use super::{host, liveness, orphan, pull, volumes};
use futures::future::OptionFuture;

use crate::budget::within;
use crate::error::{Error, Result};
use crate::provider::native::agent::AgentConnection;
use crate::provider::native::agent::dial::FIRST_CONNECTION_TIMEOUT;
use crate::provider::native::config::{self, secrets_of};
use crate::provider::native::errors::{advise, convert};
use crate::provider::{CreateFailure, CreateSpec, Created, Creating, Leftover, Source};

pub async fn prepare(home: Arc<Home>, mut spec: CreateSpec) -> Result<Creating> {
    volumes::resolve_host_folders(&mut spec.machine).await?;
    let fail = |error: &_| explain(&spec, error);
    let config = config::build(home.backend.clone(), &spec, fail).await?;
    let has_policy = spec.machine.egress.digest().is_some();
    home.host.check(home.backend.config(), has_policy).await?;
    orphan::clear(&home, &spec.name).await;
    if let (Source::Image(_), RootfsSource::Oci(image)) = (&spec.source, &config.spec.image) {
        pull::pull(&home.backend, &image.reference, &spec, fail).await?;
    }
    volumes::create_missing(&home, &spec.machine).await?;
    if spec.replace
        && let Ok(holder) = home.record(&spec.name).await
    {
        liveness::forget_pid_if_dead(&home, &holder).await?;
    }
    Ok(create(home, spec, config).boxed())
}

async fn create(
    home: Arc<Home>,
    spec: CreateSpec,
    config: SandboxConfig,
) -> std::result::Result<Created, CreateFailure> {
    let (backend, is_detached) = (home.backend.clone(), spec.detached);
    let creating = async move {
        if is_detached {
            backend.create_detached(backend.clone(), config).await
        } else {
            backend.create(backend.clone(), config, true).await
        }
    };
    let created = match spec.machine.volumes().count() {
        0 => home.scoped(creating).await,
        _ => home.locking_volumes(creating).await,
    };
    let sandbox = created.map_err(|error| CreateFailure {
        leftover: match error {
            MicrosandboxError::SandboxAlreadyExists(_) => Leftover::Nothing,
            _ => Leftover::Labelled {
                may_land_for: Duration::ZERO,
                is_in_doubt: false,
            },
        },
        error: explain(&spec, &error),
    })?;
    host::keep_running(&sandbox);
    let identity = sandbox.id().to_string();
    let connecting = LocalSandbox::first_connection(home, &spec.name, &identity);
    let connection = within(FIRST_CONNECTION_TIMEOUT, connecting).await.flatten();
    Ok(Created {
        connection: OptionFuture::from(connection.map(AgentConnection::warmed_up)).await,
        identity: Some(identity),
        exec_defaults: None,
    })
}

fn explain(spec: &CreateSpec, cause: &MicrosandboxError) -> Error {
    let error = convert(cause, &secrets_of(spec));
    match (cause, &spec.source) {
        (
            MicrosandboxError::Image(_) | MicrosandboxError::ImageNotFound(_),
            Source::Image(image),
        ) => {
            let advice = format!(
                "The image \"{image}\" was not found on this machine or is private, and could not be pulled. Check its name and tag, give `registryAuth` if it is private, or load it with `msb load`"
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
