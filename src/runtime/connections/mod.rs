//! From a sandbox's name to a connection, which is kept for as long as it is up.

mod retry;
mod tenants;
mod watches;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, WeakShared};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use retry::{Retry, has_gone, is_out_of_reach};

use super::context::Context;
use super::lifetimes;
use super::ownership::Ownership;
use crate::error::{Error, Result};
use crate::provider::{Connection, Identity};

const FIRST_SWEEP_AT: usize = 64;
const LATE_SWEEP_TIMEOUT: Duration = Duration::from_secs(10);

/// Several calls share it, and it ends when the last of them stops waiting.
type Dial = WeakShared<BoxFuture<'static, Result<Arc<dyn Connection>>>>;

pub struct Connections {
    pub context: Arc<Context>,
    ownership: Arc<Ownership>,
    cache: Mutex<Cache>,
    dials: Mutex<HashMap<String, Dial>>,
    /// By sandbox. Each token is cancelled once its watch has begun.
    beginning_watches: Mutex<Vec<(String, CancellationToken)>>,
}

#[derive(Default)]
struct Cache {
    by_name: HashMap<String, Arc<dyn Connection>>,
    sweep_at: usize,
}

impl Connections {
    pub fn new(context: &Arc<Context>, ownership: &Arc<Ownership>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            ownership: ownership.clone(),
            cache: Mutex::default(),
            dials: Mutex::default(),
            beginning_watches: Mutex::default(),
        })
    }

    /// The cached connection while it is up, else a new one, found as a fresh process would find it.
    pub async fn connect(self: &Arc<Self>, name: &str) -> Result<Arc<dyn Connection>> {
        if let Some(connection) = self.cached(name) {
            return Ok(connection);
        }
        // An injected SDK sees one lookup for each call, as its users' tests expect.
        if self.context.provider.agent_access().is_none() {
            return self.dial(name).await;
        }
        let shared = {
            let mut dials = self.dials.lock();
            let under_way = dials.get(name).and_then(WeakShared::upgrade);
            under_way.unwrap_or_else(|| {
                let shared = self.clone().shared_dial(name.to_owned()).boxed().shared();
                dials.extend(shared.downgrade().map(|weak| (name.to_owned(), weak)));
                shared
            })
        };
        shared.await
    }

    async fn shared_dial(self: Arc<Self>, name: String) -> Result<Arc<dyn Connection>> {
        scopeguard::defer! { self.dials.lock().remove(&name); }
        // Another dial may have finished since the caller looked.
        match self.cached(&name) {
            Some(connection) => Ok(connection),
            None => self.dial(&name).await,
        }
    }

    async fn dial(&self, name: &str) -> Result<Arc<dyn Connection>> {
        let context = &self.context;
        let sandbox = self.ownership.meant_by(&*context.provider, name).await?;
        let launched_with = self
            .ownership
            .exec_defaults(name, &sandbox.entry().identity);
        let connection = sandbox
            .connect(context.settings.connect_timeout, launched_with)
            .await?;
        if connection.agent().is_some() {
            // The call that is waiting for this connection meets the same fault, and reports it.
            let _ = lifetimes::begin(&*sandbox, &*connection).await;
        }
        // What a launch or a start has cached meanwhile may be all that keeps its sandbox running.
        if self.cached(name).is_none() {
            self.keep(name, connection.clone());
        }
        Ok(connection)
    }

    /// A helper kills its commands when its connection closes. It cannot if it is killed itself, and
    /// does not know if the connection is lost on the way. So the next helper kills what has the tag.
    pub fn sweep_after(self: &Arc<Self>, error: &Error, name: &str, tag: u64) {
        if !matches!(error, Error::ConnectionLost { .. }) {
            return;
        }
        let (connections, name) = (self.clone(), name.to_owned());
        let sweep = async move {
            let helper = connections.connect(&name).await?.helper().await?;
            helper.sweep(tag, Duration::ZERO).await
        };
        (self.context.spawn)(timeout(LATE_SWEEP_TIMEOUT, sweep).map(drop).boxed());
    }

    /// Later calls must not use a connection, or share a dial, from before a boot.
    pub fn booted(&self, name: &str, connection: Option<Arc<dyn Connection>>) {
        self.disconnect(name);
        self.dials.lock().remove(name);
        if let Some(connection) = connection {
            self.keep(name, connection);
        }
    }

    /// Drops a connection to an earlier holder of the name.
    pub fn observe(&self, name: &str, holder: &Identity) {
        self.kept_if(name, |connection| connection.identity() == *holder);
    }

    pub fn disconnect(&self, name: &str) -> Option<Arc<dyn Connection>> {
        self.cache.lock().by_name.remove(name)
    }

    pub fn disconnect_all(&self) {
        self.cache.lock().by_name.clear();
    }

    fn cached(&self, name: &str) -> Option<Arc<dyn Connection>> {
        self.kept_if(name, |connection| connection.is_open(true))
    }

    fn kept_if(
        &self,
        name: &str,
        is_good: impl Fn(&dyn Connection) -> bool,
    ) -> Option<Arc<dyn Connection>> {
        let by_name = &mut self.cache.lock().by_name;
        if !is_good(by_name.get(name)?.as_ref()) {
            by_name.remove(name);
        }
        by_name.get(name).cloned()
    }

    fn keep(&self, name: &str, connection: Arc<dyn Connection>) {
        let mut cache = self.cache.lock();
        // Sweeping when the map has doubled keeps the cost per call constant.
        if cache.by_name.len() >= cache.sweep_at.max(FIRST_SWEEP_AT) {
            cache.by_name.retain(|_, kept| kept.is_open(false));
            cache.sweep_at = cache.by_name.len() * 2;
        }
        if self.context.check_open().is_ok() {
            cache.by_name.insert(name.to_owned(), connection);
        }
    }

    /// The names that have a connection, and how many dials are under way.
    #[cfg(test)]
    pub fn census(&self) -> (Vec<String>, usize) {
        let names = self.cache.lock().by_name.keys().cloned().collect();
        (names, self.dials.lock().len())
    }
}
