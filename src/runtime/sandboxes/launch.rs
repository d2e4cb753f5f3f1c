//! Creating a sandbox under a deadline.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::Sandboxes;
use super::mount_parents::folders_above;
use super::reclaim::{Creates, OnReclaimFailure, UnderWay};
use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::provider::{
    CreateFailure, CreateSpec, Created, Creating, Identity, LaunchStage, Leftover, Machine,
    OnLaunchProgress, Pairs, Purpose, Source, label,
};
use crate::runtime::lifetimes::{change_over, lasting};

pub const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Default)]
pub struct Launch {
    pub name: Option<String>,
    pub source: Option<Source>,
    pub machine: Machine,
    pub env: Pairs,
    pub label: Option<String>,
    pub labels: Pairs,
    pub detached: bool,
    pub purpose: Purpose,
    pub timeout: Option<Budget>,
    pub on_progress: Option<OnLaunchProgress>,
    pub on_reclaim_failure: Option<OnReclaimFailure>,
}

pub struct Launched {
    pub name: String,
    pub identity: Identity,
    pub workdir: Option<String>,
}

pub struct Launcher {
    pub(super) sandboxes: Arc<Sandboxes>,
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
        let (name, workdir) = (spec.name.clone(), spec.machine.workdir.clone());
        let create = self.create(spec, under_way, on_reclaim_failure);
        let identity = match timeout {
            None => create.await?,
            Some(timeout) => timeout.limit(create).await.ok_or(Error::CreateTimeout {
                name: name.clone(),
                timeout_ms: timeout.ms,
            })??,
        };
        Ok(Launched {
            name,
            identity,
            workdir,
        })
    }

    async fn create(
        self: &Arc<Self>,
        spec: CreateSpec,
        under_way: UnderWay,
        on_reclaim_failure: Option<OnReclaimFailure>,
    ) -> Result<Identity> {
        self.creates.name_is_free(&spec.name).await;
        let creating = self
            .sandboxes
            .context
            .provider
            .prepare_create(spec.clone())
            .await?;
        let creating = self.with_finishing(creating, &spec);
        spec.report(LaunchStage::Booting);
        let identity = self
            .creates
            .supervise(
                &self.sandboxes,
                creating,
                &spec,
                under_way,
                on_reclaim_failure,
            )
            .await?;
        spec.report(LaunchStage::Ready);
        Ok(identity)
    }

    /// This is part of the create, so that a sandbox which cannot be finished is reclaimed.
    fn with_finishing(&self, creating: Creating, spec: &CreateSpec) -> Creating {
        if folders_above(spec.machine.mounts()).is_empty() && spec.machine.lifetime.is_none() {
            return creating;
        }
        let (sandboxes, spec) = (self.sandboxes.clone(), spec.clone());
        Box::pin(async move {
            let mut created = creating.await?;
            let finished = sandboxes.finish(&spec, &mut created).await;
            finished.map(|()| created).map_err(|error| CreateFailure {
                error,
                leftover: Leftover::Labelled {
                    may_land_for: Duration::ZERO,
                    is_in_doubt: false,
                },
            })
        })
    }

    pub fn spec_for(&self, launch: Launch) -> Result<CreateSpec> {
        let settings = &self.sandboxes.context.settings;
        let name = launch
            .name
            .unwrap_or_else(|| format!("{}{}", settings.name_prefix, Uuid::new_v4()));
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::NameTooLong { name });
        }
        let (source, mut defaults) = settings.launch_defaults.clone()?;
        // A snapshot brings its disk, and the runtime's size is for its image.
        if let Some(Source::Snapshot(_)) = launch.source {
            defaults.disk_mib = None;
        }
        let mut machine = launch.machine.or(&defaults);
        machine.egress.check()?;
        // A pool gives it to each tenant instead.
        (machine.lifetime).take_if(|_| matches!(launch.purpose, Purpose::Pool { .. }));
        if machine.lifetime.is_some() {
            self.sandboxes
                .context
                .provider
                .require_agent("lifetimeMs")?;
        }
        let mut env = settings.env.clone();
        env.retain(|(name, _)| {
            launch.purpose != Purpose::Builder && label(&launch.env, name).is_none()
        });
        env.extend(launch.env);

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
            source: launch.source.unwrap_or(source),
            machine,
            env,
            labels,
            detached: launch.detached,
            replace: settings.replace_existing && launch.purpose == Purpose::Caller,
            purpose: launch.purpose,
            on_progress: launch.on_progress,
        })
    }
}

impl Sandboxes {
    /// Does in the guest what a backend has no option for.
    async fn finish(&self, spec: &CreateSpec, created: &mut Created) -> Result<()> {
        let connection = match &created.connection {
            Some(connection) => connection.clone(),
            None => {
                let sandbox = self.context.provider.get(&spec.name).await?;
                let sandbox = sandbox.filter(|found| found.entry().identity == created.identity);
                let name = spec.name.clone();
                let sandbox = sandbox.ok_or(Error::NoLongerAvailable { name })?;
                let timeout = self.context.settings.connect_timeout;
                let connection = sandbox.connect(timeout, created.exec_defaults.clone());
                created.connection.insert(connection.await?).clone()
            }
        };
        if let Some(time) = spec.machine.lifetime {
            change_over(&*connection, lasting(time)).await?;
        }
        self.give_mount_parents(spec.machine.mounts(), &*connection)
            .await
    }
}
