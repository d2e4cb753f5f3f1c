//! The runtime over a backend in memory, on a paused clock.

mod connect;
mod launch;
mod leases;
mod lifecycle;
mod lookup;
mod pools;
mod reclaim;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::commands::Command;
use super::sandboxes::{Launch, Lookup, States};
use super::{Runtime, Settings};
use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::provider::memory::{Backend, Client, Fate, Fault, Op};
use crate::provider::{Machine, Source};

impl Runtime {
    /// Whether no create and no dial is under way or remembered, and no task holds a part.
    pub fn is_idle(&self) -> bool {
        let is_held = Arc::strong_count(&self.launcher.creates)
            + Arc::strong_count(&self.launcher)
            + Arc::strong_count(&self.runs)
            > 5;
        self.launcher.creates.is_idle() && self.connections.census().1 == 0 && !is_held
    }

    pub fn remembered_names(&self) -> Vec<String> {
        let names = [
            self.sandboxes.ownership.names(),
            self.connections.census().0,
        ];
        Vec::from_iter(BTreeSet::from_iter(names.concat()))
    }
}

impl Settings {
    pub fn for_tests() -> Self {
        Self::new(Ok((Source::Image("image".to_owned()), Machine::default())))
    }
}

#[derive(Clone)]
struct Rig {
    backend: Arc<Backend>,
    runtime: Arc<Runtime>,
    /// Each is a name and an error.
    reports: Arc<Mutex<Vec<String>>>,
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Takes effect at once, and is answered after this many seconds.
fn late_reply(count: u64) -> Fate {
    Fate {
        back: seconds(count),
        ..Fate::default()
    }
}

fn late_arrival(count: u64) -> Fate {
    Fate {
        there: seconds(count),
        ..Fate::default()
    }
}

/// Starts `call` now, and `other` a second later.
async fn overtake<A, B>(call: impl Future<Output = A>, other: impl Future<Output = B>) -> (A, B) {
    tokio::join!(biased; call, async {
        sleep(seconds(1)).await;
        other.await
    })
}

impl Rig {
    fn new(is_native: bool, settings: Settings) -> Self {
        let backend = Arc::<Backend>::default();
        let client = Client {
            is_native,
            ..backend.client(0)
        };
        let spawn = Arc::new(|task| drop(tokio::spawn(task)));
        Self {
            runtime: Runtime::new(settings, Arc::new(client), spawn),
            reports: Arc::default(),
            backend,
        }
    }

    fn native() -> Self {
        Self::new(true, Settings::for_tests())
    }

    /// As with an injected SDK, but with no gate.
    fn by_name() -> Self {
        Self::new(false, Settings::for_tests())
    }

    fn both() -> [Self; 2] {
        [Self::native(), Self::by_name()]
    }

    fn options(&self, timeout_ms: Option<f64>) -> Launch {
        let reports = self.reports.clone();
        Launch {
            name: Some("a".to_owned()),
            timeout: timeout_ms.map(Budget::from_ms),
            on_reclaim_failure: Some(Arc::new(move |name, error| {
                reports.lock().push(format!("{name}: {error}"));
            })),
            ..Launch::default()
        }
    }

    /// Launches "a".
    async fn launch(&self) -> Result<()> {
        self.runtime
            .launcher
            .launch(self.options(None))
            .await
            .map(drop)
    }

    async fn launch_and_time_out(&self) {
        let outcome = self
            .runtime
            .launcher
            .launch(self.options(Some(1000.0)))
            .await;
        assert!(
            matches!(outcome, Err(Error::CreateTimeout { name, timeout_ms }) if name == "a" && timeout_ms == 1000.0)
        );
    }

    async fn exec(&self) -> Result<()> {
        let command = Command {
            text: "true".to_owned(),
            ..Command::default()
        };
        self.runtime
            .commands
            .exec(&"a".into(), command)
            .await
            .map(drop)
    }

    /// Someone else makes a sandbox called "a", in place of any other.
    fn stranger(&self) -> usize {
        self.backend.state().create("a", Vec::new())
    }

    fn is_untouched(&self, vm: usize) -> bool {
        self.backend.state().vms[vm].boot == 0
    }

    /// Lets all background work end, and returns what was reported.
    async fn settle(&self) -> Vec<String> {
        sleep(seconds(600)).await;
        assert!(self.runtime.is_idle());
        self.reports.lock().clone()
    }

    /// This many sandboxes were made, none is left, and none was reported.
    async fn assert_reclaimed(&self, made: usize) {
        assert_eq!(self.settle().await, [""; 0]);
        assert_eq!(self.backend.state().vms.len(), made);
        assert_eq!(self.backend.holder("a"), None);
        assert_eq!(self.runtime.remembered_names(), [""; 0]);
    }

    async fn assert_reported(&self, words: &str) {
        let reports = self.settle().await;
        assert!(
            matches!(&reports[..], [report] if report.starts_with("a: ") && report.contains(words)),
            "{reports:?}"
        );
    }
}
