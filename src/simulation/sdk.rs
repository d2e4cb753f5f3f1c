//! An injected SDK whose static calls go to whichever backend is in its one global slot.

use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::dice::Dice;
use crate::error::{Error, SdkClass};
use crate::provider::injected::{OpenScope, Sdk, SdkCall};
use crate::provider::memory::{Backend, Client, pause};
use crate::provider::{BackendConfig, Connection, CreateSpec, Page, PageQuery, Provider, Sandbox};

pub type Slot = Arc<Mutex<Arc<Backend>>>;

#[derive(Clone)]
pub struct FakeSdk {
    pub slot: Slot,
    pub host: usize,
    pub config: BackendConfig,
    /// What `config` stands for.
    pub backend: Arc<Backend>,
    pub dice: Dice,
    /// How often `withDefaultBackend` fails.
    pub scope_fault_percent: Arc<Mutex<u32>>,
}

impl FakeSdk {
    /// Reads the slot late, as a call with an `await` in it would.
    fn call<T, F>(&self, call: impl FnOnce(Client) -> F + Send + 'static) -> SdkCall<T>
    where
        F: Future<Output = Result<T, Error>> + Send,
    {
        let sdk = self.clone();
        Box::pin(async move {
            pause(sdk.dice.delay()).await;
            let client = Client {
                is_native: false,
                ..sdk.slot.lock().client(sdk.host)
            };
            call(client).await
        })
    }

    fn step(&self, what: &str) -> Result<(), Error> {
        if self.dice.chance(*self.scope_fault_percent.lock()) {
            return Err(SdkClass::GENERIC.error(format!("{what} failed")));
        }
        Ok(())
    }
}

impl Sdk for FakeSdk {
    fn backend(&self) -> SdkCall<BackendConfig> {
        let config = self.config.clone();
        tokio::task::yield_now().map(|()| Ok(config)).boxed()
    }

    fn open_scope(&self) -> SdkCall<OpenScope> {
        let sdk = self.clone();
        Box::pin(async move {
            pause(sdk.dice.delay()).await;
            sdk.step("the switch")?;
            let previous = std::mem::replace(&mut *sdk.slot.lock(), sdk.backend.clone());
            let called_back = sdk.step("the callback");
            let (release, released) = oneshot::channel();
            Ok(OpenScope {
                is_usable: called_back.is_ok(),
                release: async { release.send(()).map_err(|()| Error::Aborted) }.boxed(),
                settled: Box::pin(async move {
                    if called_back.is_ok() {
                        released.await.expect("a scope was never released");
                        pause(sdk.dice.delay()).await;
                        sdk.step("the restore")?;
                    }
                    *sdk.slot.lock() = previous;
                    called_back
                }),
            })
        })
    }

    fn next_turn(&self) -> SdkCall<()> {
        tokio::task::yield_now().map(Ok).boxed()
    }

    fn create(&self, spec: &CreateSpec) -> SdkCall<Arc<dyn Connection>> {
        let spec = spec.clone();
        self.call(|client| async {
            let created = client.create(spec).await.map_err(|failed| failed.error)?;
            Ok(created.connection.unwrap())
        })
    }

    fn get(&self, name: &str) -> SdkCall<Option<Box<dyn Sandbox>>> {
        let name = name.to_owned();
        self.call(|client| async move {
            let missing = SdkClass::NOT_FOUND.error("sandbox not found");
            client.get(&name).await?.ok_or(missing).map(Some)
        })
    }

    fn list(&self, query: PageQuery<'_>) -> SdkCall<Page> {
        let (labels, limit) = (query.labels.clone(), query.limit);
        let cursor = query.cursor.map(str::to_owned);
        self.call(move |client| async move {
            let query = PageQuery {
                labels: &labels,
                limit,
                cursor: cursor.as_deref(),
            };
            client.list(query).await
        })
    }
}
