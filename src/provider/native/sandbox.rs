//! One sandbox of the crate's, held by its identity.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, SecondsFormat, Utc};
use microsandbox::backend::SandboxIdentity;
use microsandbox::sandbox::{SandboxHandle, SandboxStatus};
use microsandbox::{MicrosandboxError, MicrosandboxResult, SandboxConfig};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::backend::{Backend, Place};
use super::errors::SHORTEST_HIDDEN_ENV_VALUE;
use super::guest::{NativeGuest, exec_defaults_of};
use super::retry::{self, Backoff};
use super::{dial, host};
use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{DETACHED_LABEL, Entry, ExecDefaults, Guest, Metrics, Pairs, Sandbox};

const LIFECYCLE_PATIENCE: Duration = Duration::from_secs(180);
/// A VM takes its first sample about a second after it boots.
const FIRST_SAMPLE_PATIENCE: Duration = Duration::from_secs(5);

pub struct NativeSandbox {
    backend: Arc<Backend>,
    handle: SandboxHandle,
    entry: Entry,
}

pub fn entry_of(handle: &SandboxHandle) -> Entry {
    Entry {
        name: handle.name().to_owned(),
        identity: Some(handle.id().to_string()),
        status: format!("{:?}", handle.status_snapshot()).to_ascii_lowercase(),
        created_at: handle.created_at().map(iso_time),
        updated_at: handle.updated_at().map(iso_time),
    }
}

/// `None` if the record came without its spec, which the cloud may leave out.
pub fn labels_of(handle: &SandboxHandle) -> serde_json::Result<Option<Pairs>> {
    #[derive(serde::Deserialize)]
    struct Spec {
        #[serde(default)]
        labels: std::collections::BTreeMap<String, String>,
    }
    let spec: Option<Spec> = serde_json::from_str(handle.config_json())?;
    Ok(spec.map(|spec| spec.labels.into_iter().collect()))
}

/// As JavaScript's `toISOString` writes it.
pub fn iso_time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

impl NativeSandbox {
    pub fn new(backend: Arc<Backend>, handle: SandboxHandle) -> Self {
        Self {
            entry: entry_of(&handle),
            backend,
            handle,
        }
    }

    /// A server may quote the sandbox's record, so the values of its env are blanked out.
    fn error(&self, error: &MicrosandboxError) -> Error {
        let record: Value = serde_json::from_str(self.handle.config_json()).unwrap_or_default();
        let env = record["env"].as_array().into_iter().flatten();
        let values = env.filter_map(|variable| variable["value"].as_str());
        let secrets = values.filter(|value| value.len() >= SHORTEST_HIDDEN_ENV_VALUE);
        self.backend.error_hiding(error, secrets.collect())
    }

    /// The crate reads any 404 as a missing sandbox, a gateway's too, so this looks for itself.
    async fn doubting_not_found(
        &self,
        work: impl Future<Output = MicrosandboxResult<()>>,
    ) -> MicrosandboxResult<()> {
        let outcome = work.await;
        if !matches!(outcome, Err(MicrosandboxError::SandboxNotFound(_))) {
            return outcome;
        }
        retry::read(|| self.handle.refresh()).await?;
        Err(MicrosandboxError::Runtime(format!(
            "the backend did not find sandbox \"{}\", which still exists",
            self.entry.name
        )))
    }

    async fn bounded<T>(
        &self,
        action: &str,
        work: impl Future<Output = MicrosandboxResult<T>>,
    ) -> Result<T> {
        match tokio::time::timeout(LIFECYCLE_PATIENCE, work).await {
            Ok(outcome) => outcome.map_err(|error| self.error(&error)),
            Err(_) => Err(SdkClass::RUNTIME.error(format!(
                "runtime error: the {action} of sandbox \"{}\" did not finish in {LIFECYCLE_PATIENCE:?}",
                self.entry.name
            ))),
        }
    }

    /// The crate's own stop gives up after 10 s by killing, which the cloud cannot do.
    async fn stop_in_cloud(&self, id: &str) -> MicrosandboxResult<()> {
        let sandboxes = self.backend.inner.sandboxes();
        let mut status = self.handle.status_snapshot();
        let mut is_requested = false;
        let mut backoff: Option<Backoff> = None;
        loop {
            match status {
                SandboxStatus::Created | SandboxStatus::Stopped | SandboxStatus::Crashed => {
                    return Ok(());
                }
                SandboxStatus::Draining => {}
                _ if is_requested => {}
                _ => {
                    let identity = SandboxIdentity::Cloud(id.to_owned());
                    let backend = self.backend.inner.clone();
                    match sandboxes
                        .stop_identified(backend, &self.entry.name, identity)
                        .await
                    {
                        Ok(()) => is_requested = true,
                        // It is between states, so the next look decides.
                        Err(MicrosandboxError::CloudHttp { status: 409, .. }) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
            match &mut backoff {
                Some(backoff) => backoff.pause().await,
                None => backoff = Some(Backoff::new()),
            }
            status = retry::read(|| self.handle.refresh())
                .await?
                .status_snapshot();
        }
    }

    async fn config(&self) -> MicrosandboxResult<SandboxConfig> {
        if self.backend.is_local() {
            return self.handle.config();
        }
        // On the cloud this does no I/O: it only decodes the spec that the handle has.
        Ok(self.handle.connect().await?.config().clone())
    }

    /// A local id is only a row number, which another home would use too.
    fn fingerprint(&self) -> String {
        let born = self.handle.local().and_then(|local| local.created_at);
        let facts = format!("{} {born:?}", self.handle.id());
        hex::encode(&Sha256::digest(facts)[..16])
    }
}

#[async_trait]
impl Sandbox for NativeSandbox {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    async fn connect(
        &self,
        timeout: Budget,
        launched_with: Option<Arc<ExecDefaults>>,
    ) -> Result<Arc<dyn Guest>> {
        let link = dial::dial(&self.backend, &self.handle, timeout).await?;
        // A local record is always whole, and `msb modify` may have changed it since the launch.
        let defaults = match launched_with.filter(|_| !self.backend.is_local()) {
            Some(defaults) => defaults,
            None => Arc::new(exec_defaults_of(
                &self.bounded("connect", self.config()).await?,
            )),
        };
        let identity = self.entry.identity.clone();
        let is_local = self.backend.is_local();
        Ok(Arc::new(NativeGuest::new(
            link,
            defaults,
            identity,
            self.fingerprint(),
            is_local,
        )))
    }

    async fn start(&self) -> Result<Option<Arc<dyn Guest>>> {
        if let (Place::Local(host), Some(local)) =
            (&self.backend.place, self.backend.inner.as_local())
        {
            host.check(local.config()).await?;
        }
        // Only a local sandbox can be attached, and its record always has its labels.
        let labels = if self.backend.is_local() {
            self.labels().await?
        } else {
            Pairs::new()
        };
        let starting = async {
            if labels.iter().any(|(key, _)| key == DETACHED_LABEL) {
                self.handle.start_detached().await
            } else {
                self.handle.start().await
            }
        };
        let sandbox = self.backend.scoped(starting).await;
        let explain = |cause| host::explain_boot_failure(&cause, self.error(&cause));
        host::keep_running(&sandbox.map_err(explain)?);
        Ok(None)
    }

    async fn stop(&self) -> Result<()> {
        let stopped = match self.handle.cloud() {
            Some(cloud) => {
                let stopping = self.doubting_not_found(self.stop_in_cloud(&cloud.id));
                self.bounded("stop", stopping).await
            }
            None => self.bounded("stop", self.handle.stop()).await,
        };
        // Someone removed it meanwhile, so it is not running.
        stopped.or_else(|error| if error.is_gone() { Ok(()) } else { Err(error) })
    }

    async fn kill(&self) -> Result<()> {
        if !self.backend.is_local() {
            // The crate would make two requests before saying the same.
            return Err(SdkClass::UNSUPPORTED.error("the cloud backend has no kill"));
        }
        self.bounded("kill", self.handle.kill()).await
    }

    async fn remove(&self) -> Result<()> {
        let removing = self.doubting_not_found(self.handle.remove());
        self.bounded("removal", removing).await
    }

    async fn labels(&self) -> Result<Pairs> {
        let labels = labels_of(&self.handle).map_err(|error| self.backend.error(&error.into()))?;
        labels.ok_or_else(|| {
            let name = &self.entry.name;
            SdkClass::RUNTIME.error(format!(
                "runtime error: the backend did not give the labels of sandbox \"{name}\""
            ))
        })
    }

    async fn metrics(&self) -> Result<Metrics> {
        let started = tokio::time::Instant::now();
        let mut backoff = Backoff::new();
        let sample = loop {
            match self.handle.metrics().await {
                Err(MicrosandboxError::MetricsUnavailable(_))
                    if started.elapsed() < FIRST_SAMPLE_PATIENCE => {}
                sample => break sample.map_err(|error| self.backend.error(&error))?,
            }
            backoff.pause().await;
        };
        Ok(Metrics {
            sampled_at: iso_time(sample.timestamp),
            uptime: sample.uptime,
            cpu_percent: sample.cpu_percent.into(),
            cpu_time: Duration::from_nanos(sample.vcpu_time_ns),
            memory_bytes: sample.memory_bytes,
            memory_limit_bytes: sample.memory_limit_bytes,
            disk_read_bytes: sample.disk_read_bytes,
            disk_write_bytes: sample.disk_write_bytes,
            disk_used_bytes: sample.upper_used_bytes,
            disk_free_bytes: sample.upper_free_bytes,
            network_received_bytes: sample.net_rx_bytes,
            network_sent_bytes: sample.net_tx_bytes,
        })
    }
}
