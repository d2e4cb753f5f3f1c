//! One sandbox in the cloud. Every request goes by its id, since its name can change or be reused.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use microsandbox::MicrosandboxError;
use reqwest::Method;
use serde::de::IgnoredAny;

use super::api::{Api, BOOT_TIMEOUT, Cause, Failure, Request};
use super::record::Record;
use crate::backoff::Backoff;
use crate::budget::{Budget, within};
use crate::error::{Result, SdkClass};
use crate::provider::native::agent::dial::{self, Endpoint};
use crate::provider::native::agent::wire::Wire;
use crate::provider::native::agent::{AgentConnection, Client, fingerprint_of};
use crate::provider::native::errors::secrets_in;
use crate::provider::{Connection, Entry, ExecDefaults, Pairs, Phase, Sandbox};

/// What the service may take, and time to hear of it.
const STOP_TIMEOUT: Duration = Duration::from_secs(360 + 30);

pub struct CloudSandbox {
    api: Arc<Api>,
    record: Record,
    entry: Entry,
}

impl CloudSandbox {
    pub fn new(api: Arc<Api>, record: Record) -> Self {
        Self {
            entry: record.entry(),
            api,
            record,
        }
    }

    /// For one that was running when it was last seen.
    pub fn last_seen_as(api: Arc<Api>, entry: Entry) -> Option<Self> {
        let record = Record {
            id: Record::id_in(entry.identity.as_deref()?).to_owned(),
            name: entry.name.clone(),
            rest: serde_json::Value::Null,
        };
        Some(Self { api, record, entry })
    }

    fn secrets(&self) -> Vec<&str> {
        secrets_in(&self.record.rest["spec"])
    }

    async fn refresh(&self) -> Result<Record> {
        let path = [self.record.id.as_str()];
        Ok(self
            .api
            .send(Request::get(&path).hiding(self.secrets()))
            .await?)
    }

    /// For the reply to a create or a start. A status that we do not know may be a step on the way.
    pub async fn until_running(self, secrets: &[&str]) -> Result<Self> {
        let (mut backoff, mut latest) = (Backoff::jittered(), None);
        let problem = loop {
            let record: &Record = latest.as_ref().unwrap_or(&self.record);
            match (record.phase(), record.status()) {
                (Phase::Running, _) => {
                    return Ok(Self::new(self.api, latest.unwrap_or(self.record)));
                }
                (Phase::Unknown, _) if backoff.elapsed() < BOOT_TIMEOUT => {}
                (Phase::Starting, _) if latest.is_some() && backoff.elapsed() < BOOT_TIMEOUT => {}
                (_, "failed") => {
                    let why = record.rest["last_failure_message"].as_str();
                    break format!(
                        "failed to start: {}",
                        why.unwrap_or("the service gave no reason")
                    );
                }
                (_, status) => break format!("did not reach running, and is {status}"),
            }
            backoff.pause().await;
            latest = Some(self.refresh().await?);
        };
        let message = format!("cloud sandbox {:?} {problem}", self.entry.name);
        Err(self
            .api
            .error(&MicrosandboxError::Runtime(message), secrets))
    }

    /// To a sandbox that has just booted, which needs no lookup. `None` leaves it to the first call.
    pub async fn first_connection(
        &self,
        defaults: Arc<ExecDefaults>,
    ) -> Option<Arc<dyn Connection>> {
        let client = within(dial::FIRST_CONNECTION_TIMEOUT, dial::attempt(self)).await;
        Some(
            self.connection_over(client?.ok()?, defaults)
                .warmed_up()
                .await,
        )
    }

    fn connection_over(&self, client: Arc<Client>, defaults: Arc<ExecDefaults>) -> AgentConnection {
        AgentConnection::new(client, defaults, &self.entry, None, false)
    }

    async fn ask(&self, method: Method, path: &[&str]) -> std::result::Result<(), Failure> {
        let request = Request::halt(method, path).hiding(self.secrets());
        self.api.send::<IgnoredAny>(request).await.map(drop)
    }

    /// Whether the service took the request. It refuses one that does not suit the sandbox's state.
    async fn try_to(&self, method: Method, path: &[&str]) -> Result<bool> {
        match self.ask(method, path).await {
            Err(failure) if failure.cause == Cause::Status(409) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    /// Stops it, and waits. An unknown status may be one that it stays in, so `may_remove` lets the
    /// service say whether it can go as it is.
    async fn halt(&self, may_remove: bool) -> Result<()> {
        let id = self.record.id.as_str();
        let mut phase = self.record.phase();
        let halting = async {
            let mut is_requested = false;
            let mut backoff: Option<Backoff> = None;
            while !matches!(phase, Phase::Created | Phase::Halted) {
                if phase != Phase::Stopping && !is_requested {
                    is_requested = self.try_to(Method::POST, &[id, "stop"]).await?;
                }
                if phase == Phase::Unknown
                    && may_remove
                    && self.try_to(Method::DELETE, &[id]).await?
                {
                    break;
                }
                match &mut backoff {
                    Some(backoff) => backoff.pause().await,
                    None => backoff = Some(Backoff::jittered()),
                }
                phase = self.refresh().await?.phase();
            }
            Result::Ok(())
        };
        match within(STOP_TIMEOUT, halting).await {
            // Someone removed it meanwhile, so it is not running.
            Some(Err(error)) if error.is_gone() => Ok(()),
            Some(halted) => halted,
            // It has had all the time that a stop takes, and is not running.
            None if phase == Phase::Unknown && !may_remove => Ok(()),
            None => Err(SdkClass::RUNTIME.error(format!(
                "runtime error: the stop of sandbox \"{}\" did not finish in {STOP_TIMEOUT:?}",
                self.entry.name
            ))),
        }
    }
}

#[async_trait]
impl Endpoint for CloudSandbox {
    async fn open(&self) -> std::result::Result<Wire, dial::Failure> {
        self.api.open_agent(&self.record.id).await
    }

    async fn look_again(&self) -> Result<Entry> {
        Ok(self.refresh().await?.entry())
    }
}

#[async_trait]
impl Sandbox for CloudSandbox {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    fn fingerprint(&self) -> Option<String> {
        Some(fingerprint_of(&self.entry.identity, None))
    }

    async fn connect(
        &self,
        timeout: Budget,
        launched_with: Option<Arc<ExecDefaults>>,
    ) -> Result<Arc<dyn Connection>> {
        let client = dial::dial(self, timeout).await?;
        // The agent knows the sandbox's workdir, user and env, which a record may omit or mask.
        let defaults = launched_with.unwrap_or_default();
        Ok(Arc::new(self.connection_over(client, defaults)))
    }

    async fn start(&self) -> Result<Option<Arc<dyn Connection>>> {
        let path = [self.record.id.as_str(), "start"];
        let request = Request::boot(&path, serde_json::json!({})).hiding(self.secrets());
        let started = Self::new(self.api.clone(), self.api.send(request).await?);
        started.until_running(&self.secrets()).await.map(|_| None)
    }

    async fn stop(&self) -> Result<()> {
        self.halt(false).await
    }

    /// The cloud has nothing quicker than a stop.
    async fn kill(&self) -> Result<()> {
        self.halt(true).await
    }

    async fn remove(&self) -> Result<()> {
        Ok(self.ask(Method::DELETE, &[&self.record.id]).await?)
    }

    async fn labels(&self) -> Result<Pairs> {
        self.record.labels().ok_or_else(|| {
            let name = &self.entry.name;
            SdkClass::RUNTIME.error(format!(
                "runtime error: the backend did not give the labels of sandbox \"{name}\""
            ))
        })
    }
}
