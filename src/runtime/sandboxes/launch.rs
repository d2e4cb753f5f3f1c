//! Creating a sandbox under a deadline.

use std::sync::Arc;

use uuid::Uuid;

use super::Sandboxes;
use super::reclaim::{Creates, OnReclaimFailure, UnderWay};
use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::provider::{CreateSpec, LaunchStage, Machine, OnLaunchProgress, Pairs, Source};

pub const MAX_NAME_BYTES: usize = 128;

#[derive(Default)]
pub struct Launch {
    pub name: Option<String>,
    pub image: Option<String>,
    pub machine: Machine,
    pub env: Pairs,
    pub label: Option<String>,
    pub labels: Pairs,
    pub detached: bool,
    pub timeout: Option<Budget>,
    pub on_progress: Option<OnLaunchProgress>,
    pub on_reclaim_failure: Option<OnReclaimFailure>,
}

pub struct Launched {
    pub name: String,
    pub workdir: Option<String>,
}

pub struct Launcher {
    sandboxes: Arc<Sandboxes>,
    pub creates: Arc<Creates>,
}

impl Launcher {
    pub fn new(sandboxes: &Arc<Sandboxes>) -> Arc<Self> {
        Arc::new(Self {
            sandboxes: sandboxes.clone(),
            creates: Arc::default(),
        })
    }

    /// Counts as under way from the call, not from the first poll, so a later `close` waits for it.
    ///
    /// # Cancel safety
    /// Dropping this has the effect of the deadline: a create that has not begun never does, and
    /// one that has is reclaimed.
    pub fn launch(
        self: &Arc<Self>,
        launch: Launch,
    ) -> impl Future<Output = Result<Launched>> + use<> {
        self.clone().launch_with(self.creates.begin(), launch)
    }

    async fn launch_with(
        self: Arc<Self>,
        under_way: UnderWay,
        mut launch: Launch,
    ) -> Result<Launched> {
        let timeout = launch.timeout;
        let on_reclaim_failure = launch.on_reclaim_failure.take();
        let spec = self.spec_for(launch)?;
        let launched = Launched {
            name: spec.name.clone(),
            workdir: spec.machine.workdir.clone(),
        };

        let create = self.create(spec, under_way, on_reclaim_failure);
        match timeout {
            None => create.await?,
            Some(timeout) => timeout.limit(create).await.ok_or(Error::CreateTimeout {
                name: launched.name.clone(),
                timeout_ms: timeout.ms,
            })??,
        }
        Ok(launched)
    }

    async fn create(
        self: &Arc<Self>,
        spec: CreateSpec,
        under_way: UnderWay,
        on_reclaim_failure: Option<OnReclaimFailure>,
    ) -> Result<()> {
        self.creates.name_is_free(&spec.name).await;
        let creating = self
            .sandboxes
            .context
            .provider
            .prepare_create(spec.clone())
            .await?;
        spec.report(LaunchStage::Booting);
        self.creates
            .supervise(
                &self.sandboxes,
                creating,
                &spec,
                under_way,
                on_reclaim_failure,
            )
            .await?;
        spec.report(LaunchStage::Ready);
        Ok(())
    }

    fn spec_for(&self, launch: Launch) -> Result<CreateSpec> {
        let settings = &self.sandboxes.context.settings;
        let name = launch
            .name
            .unwrap_or_else(|| format!("{}{}", settings.name_prefix, Uuid::new_v4()));
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::NameTooLong { name });
        }
        let (source, defaults) = settings.launch_defaults.clone()?;
        let machine = launch.machine.or(&defaults);
        machine.egress.check()?;

        let mut labels = launch.labels;
        if let Some(label) = launch.label.filter(|label| !label.is_empty()) {
            match labels.iter_mut().find(|(key, _)| key == "label") {
                Some((_, value)) => *value = label,
                None => labels.push(("label".to_owned(), label)),
            }
        }
        Ok(CreateSpec {
            name,
            create_id: Uuid::new_v4().to_string(),
            source: launch.image.map_or(source, Source::Image),
            machine,
            env: launch.env,
            labels,
            detached: launch.detached,
            replace: settings.replace_existing,
            on_progress: launch.on_progress,
        })
    }
}
