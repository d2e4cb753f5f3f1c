//! Creates a sandbox in the cloud, and says what a failure may have left.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use microsandbox::{CloudCreateSandboxRequest, RegistryAuth};
use serde_json::json;

use super::api::{Api, BOOT_TIMEOUT, Cause, Request};
use super::sandbox::CloudSandbox;
use super::volumes;
use crate::error::Result;
use crate::provider::native::agent::exec_defaults_of;
use crate::provider::native::config::{self, secrets_of};
use crate::provider::{CreateFailure, CreateSpec, Created, Creating, Leftover, Sandbox};

const REFUSAL_WINDOW: Duration = Duration::from_secs(3);

pub async fn prepare(api: Arc<Api>, spec: CreateSpec) -> Result<Creating> {
    let explain = |error: &_| api.error(error, &secrets_of(&spec));
    let config = config::build(api.backend.clone(), &spec, explain).await?;
    let exec_defaults = Arc::new(exec_defaults_of(&config));
    let body = serde_json::to_value(CloudCreateSandboxRequest::from(config.spec));
    let mut body = body.map_err(|error| explain(&error.into()))?;
    if let Some(RegistryAuth::Basic { username, password }) = config::registry_auth(&spec) {
        body["registry"] = json!({ "mode": "inline", "username": username, "password": password });
    }
    volumes::create_missing(&api, &spec.machine).await?;
    // Here a deadline can still withdraw the create.
    api.turn().await;

    let create = async move {
        let secrets = secrets_of(&spec);
        let mut request = Request::boot(&[], body).hiding(secrets.clone());
        request.query.insert(0, ("start", "true".to_owned()));
        let record = api.send(request).await.map_err(|failure| CreateFailure {
            leftover: leftover_of(failure.cause),
            error: failure.error,
        })?;
        let sandbox = CloudSandbox::new(api.clone(), record);
        let running = sandbox.until_running(&secrets).await;
        let sandbox = running.map_err(|error| CreateFailure {
            leftover: leftover_of(Cause::NoReply),
            error,
        })?;
        Ok(Created {
            identity: sandbox.entry().identity.clone(),
            connection: sandbox.first_connection(exec_defaults.clone()).await,
            exec_defaults: Some(exec_defaults),
        })
    };
    Ok(create.boxed())
}

fn leftover_of(cause: Cause) -> Leftover {
    match cause {
        // The request itself was at fault.
        Cause::NotSent | Cause::Status(400..=405 | 409 | 413 | 422) => Leftover::Nothing,
        Cause::NoReply | Cause::TimedOut | Cause::Status(408 | 499..) => Leftover::Labelled {
            may_land_for: BOOT_TIMEOUT,
            is_in_doubt: true,
        },
        // Such as a 429, which may come from a gateway that has passed the request on.
        Cause::Status(_) => Leftover::Labelled {
            may_land_for: REFUSAL_WINDOW,
            is_in_doubt: false,
        },
    }
}
