//! The provider for the cloud. It has an HTTP client of its own, since the crate's fails on any
//! status that it does not know, takes any 404 for a missing sandbox, and hides `Retry-After`.

mod access;
mod api;
mod create;
mod record;
mod sandbox;
mod volumes;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use self::api::{Api, Cause, Failure, Request};
use self::record::{Record, Records};
use self::sandbox::CloudSandbox;
use super::errors::advise;
use super::local::backend_at;
use super::registries::{Login, Registries};
use super::{local_only, page_size};
use crate::error::{Error, Result};
use crate::provider::{
    BackendConfig, Check, CreateSpec, Creating, Cursor, Diagnosis, Entry, OWN_LABELS, Page,
    PageQuery, Provider, Sandbox, Snapshots, Volumes, blocking,
};

pub struct CloudProvider {
    config: Result<BackendConfig>,
    api: OnceCell<Arc<Api>>,
}

impl CloudProvider {
    pub fn new(config: Result<BackendConfig>) -> Self {
        Self {
            config,
            api: OnceCell::new(),
        }
    }

    async fn api(&self) -> Result<&Arc<Api>> {
        let open = || async {
            let config = self.config.clone()?;
            blocking(move || Api::new(access::resolve(config)?).map(Arc::new)).await
        };
        self.api.get_or_try_init(open).await
    }

    async fn fetch(&self, path: &[&str]) -> Result<Option<Box<dyn Sandbox>>> {
        let api = self.api().await?;
        match api.send(Request::get(path)).await {
            Ok(record) => Ok(Some(Box::new(CloudSandbox::new(api.clone(), record)))),
            Err(failure) if failure.error.is_not_found() => Ok(None),
            Err(failure) => Err(failure.error),
        }
    }
}

#[async_trait]
impl Provider for CloudProvider {
    async fn prepare_create(&self, spec: CreateSpec) -> Result<Creating> {
        create::prepare(self.api().await?.clone(), spec).await
    }

    async fn get(&self, name: &str) -> Result<Option<Box<dyn Sandbox>>> {
        self.api().await?;
        // No sandbox has such a name, and in a URL `..` or `` would reach another route.
        if !super::is_valid_name(name) {
            return Ok(None);
        }
        self.fetch(&["by-name", name]).await
    }

    async fn get_renamed(&self, identity: &str) -> Result<Option<Box<dyn Sandbox>>> {
        self.fetch(&[Record::id_in(identity)]).await
    }

    fn last_seen_as(&self, entry: &Entry) -> Option<Box<dyn Sandbox>> {
        let sandbox = CloudSandbox::last_seen_as(self.api.get()?.clone(), entry.clone())?;
        Some(Box::new(sandbox))
    }

    async fn list(&self, query: PageQuery<'_>) -> Result<Page> {
        let mut request = Request::get(&[]);
        (request.query).extend(query.cursor.map(|cursor| ("cursor", cursor.to_owned())));
        request.query.push(("limit", page_size(query)?.to_string()));
        if !query.labels.is_empty() {
            let labels = serde_json::Value::from_iter(query.labels.clone());
            request.query.push(("labels", labels.to_string()));
        }
        let page: Records = self.api().await?.send(request).await?;
        // These labels decide what is destroyed or leased, so the server's filter is not relied on.
        let own = || (query.labels.iter()).filter(|(key, _)| OWN_LABELS.contains(&key.as_str()));
        let trusted = page.data.iter().filter(|record| {
            own().all(|label| record.labels().is_none_or(|labels| labels.contains(label)))
        });
        Ok(Page::Listed {
            entries: trusted.map(Record::entry).map(Some).collect(),
            next: page.next_cursor.map_or(Cursor::End, Cursor::Next),
        })
    }

    fn local(&self, feature: &'static str) -> Result<&dyn Snapshots> {
        Err((self.config.as_ref()).map_or_else(Error::clone, |_| local_only(feature)))
    }

    async fn diagnose(&self) -> Result<Vec<Diagnosis>> {
        let ask = async {
            let mut request = Request::get(&[]);
            request.query.push(("limit", "1".to_owned()));
            let listed = self.api().await?.send::<Records>(request).await;
            listed.map_err(|Failure { error, cause }| {
                advise(
                    error,
                    match cause {
                        Cause::Status(401 | 403) => {
                            "Check that the API key is whole, current, and for this service"
                        }
                        Cause::Status(429 | 500..) => {
                            "The service is busy or down, so try again later"
                        }
                        _ => "Check the service's URL, and that this machine can reach it",
                    },
                )
            })?;
            Ok("The service accepts the API key".to_owned())
        };
        Ok(vec![Check::Credentials.found(ask.await)])
    }

    async fn registries(&self, logins: Vec<Login>) -> Result<Registries> {
        Registries::new(backend_at(None).await?, logins).await
    }

    fn volumes(&self, _: &'static str) -> Result<&dyn Volumes> {
        Ok(self)
    }
}
