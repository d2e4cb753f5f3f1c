//! One local sandbox, held by its identity.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use microsandbox::sandbox::SandboxHandle;
use microsandbox::{MicrosandboxError, MicrosandboxResult, SandboxConfig};

use super::home::Home;
use super::{host, liveness, secrets};
use crate::backoff::Backoff;
use crate::budget::{Budget, within};
use crate::egress::Secret;
use crate::error::{Error, Result, SdkClass};
use crate::provider::native::agent::dial::{self, Endpoint};
use crate::provider::native::agent::wire::Wire;
use crate::provider::native::agent::{AgentConnection, Client, exec_defaults_of, fingerprint_of};
use crate::provider::native::errors::{convert, secrets_in};
use crate::provider::native::iso_time;
use crate::provider::{
    Connection, DETACHED_LABEL, Entry, ExecDefaults, Metrics, NO_POLICY, POLICY_LABEL, Pairs,
    Sandbox,
};

const LIFECYCLE_TIMEOUT: Duration = Duration::from_secs(180);
/// A VM takes its first sample about a second after it boots.
const FIRST_SAMPLE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct LocalSandbox {
    home: Arc<Home>,
    handle: SandboxHandle,
    entry: Entry,
}

impl LocalSandbox {
    pub async fn new(home: Arc<Home>, handle: SandboxHandle) -> Result<Self> {
        Ok(Self {
            entry: liveness::entry_of(&home, &handle).await?,
            home,
            handle,
        })
    }

    /// To a sandbox that has just booted, whose liveness needs no look. `None` leaves it to the first call.
    pub async fn first_connection(
        home: Arc<Home>,
        name: &str,
        identity: &str,
    ) -> Option<AgentConnection> {
        let client = dial::greet(name, home.open_agent(name).await.ok()?)
            .await
            .ok()?;
        // The socket goes by name, so the record is read after it is opened.
        let handle = home
            .record(name)
            .await
            .ok()
            .filter(|found| found.id().to_string() == identity)?;
        let entry = Entry {
            identity: Some(identity.to_owned()),
            ends_at: liveness::ends_at(&home, &handle).await.ok()?,
            ..Entry::default()
        };
        Some(connection_over(
            client,
            &entry,
            &handle,
            &handle.config().ok()?,
        ))
    }

    fn error(&self, error: &MicrosandboxError) -> Error {
        let record = serde_json::from_str(self.handle.config_json()).unwrap_or_default();
        convert(error, &secrets_in(&record))
    }

    fn config(&self) -> Result<SandboxConfig> {
        self.handle.config().map_err(|error| self.error(&error))
    }

    /// `work` may signal the pid on record.
    async fn end(
        &self,
        action: &str,
        work: impl Future<Output = MicrosandboxResult<()>>,
    ) -> Result<()> {
        liveness::forget_pid_if_dead(&self.home, &self.handle).await?;
        match within(LIFECYCLE_TIMEOUT, work).await {
            Some(outcome) => outcome.map_err(|error| self.error(&error)),
            None => Err(SdkClass::RUNTIME.error(format!(
                "runtime error: the {action} of sandbox \"{}\" did not finish in {LIFECYCLE_TIMEOUT:?}",
                self.entry.name
            ))),
        }
    }
}

fn connection_over(
    client: Arc<Client>,
    entry: &Entry,
    handle: &SandboxHandle,
    config: &SandboxConfig,
) -> AgentConnection {
    let defaults = Arc::new(exec_defaults_of(config));
    AgentConnection::new(client, defaults, entry, handle.created_at(), true)
}

/// The guest has this folder as `/.msb`. At each boot the host writes its scripts and certificates
/// there, and would follow a link that the guest had left in their place.
fn remove_links(shared: &Path, depth: u8) -> io::Result<()> {
    for entry in std::fs::read_dir(shared)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_symlink() {
            std::fs::remove_file(entry.path())?;
        } else if kind.is_dir() && depth > 0 {
            remove_links(&entry.path(), depth - 1)?;
        }
    }
    Ok(())
}

#[async_trait]
impl Endpoint for LocalSandbox {
    async fn open(&self) -> std::result::Result<Wire, dial::Failure> {
        let opened = self.home.open_agent(&self.entry.name).await;
        opened.map_err(|error| dial::Failure::Transient(error.to_string()))
    }

    async fn look_again(&self) -> Result<Entry> {
        let handle = self.handle.refresh().await;
        liveness::entry_of(&self.home, &handle.map_err(|error| self.error(&error))?).await
    }
}

#[async_trait]
impl Sandbox for LocalSandbox {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    fn fingerprint(&self) -> Option<String> {
        Some(fingerprint_of(
            &self.entry.identity,
            self.handle.created_at(),
        ))
    }

    /// A local record is always whole, and `msb modify` may have changed it since the launch.
    async fn connect(
        &self,
        timeout: Budget,
        _: Option<Arc<ExecDefaults>>,
    ) -> Result<Arc<dyn Connection>> {
        let client = dial::dial(self, timeout).await?;
        // The socket goes by name, which may have changed hands since the lookup.
        let entry = dial::still_there(self).await?;
        Ok(Arc::new(connection_over(
            client,
            &entry,
            &self.handle,
            &self.config()?,
        )))
    }

    async fn start(&self) -> Result<Option<Arc<dyn Connection>>> {
        let (backend, labels) = (&self.home.backend, self.config()?.spec.labels);
        let has_policy = labels
            .get(POLICY_LABEL)
            .is_some_and(|digest| digest != NO_POLICY);
        self.home.host.check(backend.config(), has_policy).await?;
        let shared = backend
            .sandboxes_dir()
            .join(&self.entry.name)
            .join("runtime");
        liveness::forget_pid_if_dead(&self.home, &self.handle).await?;
        // A guest that still runs could race the walk, and its start is refused anyway.
        if self.entry.status != "running" && shared.exists() {
            remove_links(&shared, 1).map_err(|error| Error::host_io(&shared, error))?;
        }
        let starting = async {
            if labels.contains_key(DETACHED_LABEL) {
                self.handle.start_detached().await
            } else {
                self.handle.start().await
            }
        };
        let sandbox = self.home.scoped(starting).await;
        let explain = |cause| host::explain_boot_failure(&cause, self.error(&cause));
        host::keep_running(&sandbox.map_err(explain)?);
        Ok(None)
    }

    async fn stop(&self) -> Result<()> {
        match self.end("stop", self.handle.stop()).await {
            // Someone removed it meanwhile, so it is not running.
            Err(error) if error.is_gone() => Ok(()),
            stopped => stopped,
        }
    }

    async fn kill(&self) -> Result<()> {
        self.end("kill", self.handle.kill()).await
    }

    async fn remove(&self) -> Result<()> {
        self.end("removal", self.handle.remove()).await
    }

    async fn labels(&self) -> Result<Pairs> {
        Ok(self.config()?.spec.labels.into_iter().collect())
    }

    async fn update_secrets(&self, secrets: Vec<Secret>) -> Result<()> {
        secrets::update(&self.home, &self.handle, secrets).await
    }

    async fn metrics(&self) -> Result<Metrics> {
        let mut backoff = Backoff::jittered();
        let sample = loop {
            match self.handle.metrics().await {
                Err(MicrosandboxError::MetricsUnavailable(_))
                    if backoff.elapsed() < FIRST_SAMPLE_TIMEOUT => {}
                sample => break sample.map_err(|error| self.error(&error))?,
            }
            backoff.pause().await;
        };
        Ok(Metrics {
            sampled_at: iso_time(sample.timestamp),
            uptime_ms: sample.uptime,
            cpu_percent: sample.cpu_percent.into(),
            cpu_time_ms: Duration::from_nanos(sample.vcpu_time_ns),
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
