//! Starts our helper in a guest. A connection starts one when it is first needed, and another if that
//! one is killed.

mod carrier;
mod command;
mod install;

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use guest_protocol::DESCRIBE;
use guest_protocol::channel::Channel;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

pub use self::command::run;

use self::carrier::{Carrier, Started};
use super::agent::{Client, Commands, Files};
use crate::error::{Error, Result, SdkClass, protocol_error};
use crate::provider::ExecRequest;
use crate::provider::helper::{Helper, Session};
use crate::text::lossy;

type Start = Shared<BoxFuture<'static, Result<Arc<Helper>>>>;

/// A connection's way to its helper.
pub struct Helpers {
    guest: Arc<Guest>,
    current: Mutex<Option<Start>>,
}

/// The guest as its agent shows it.
struct Guest {
    client: Arc<Client>,
    commands: Commands,
    files: Files,
    fingerprint: String,
    is_local: bool,
    /// The user and the folder of a command that names neither. A cloud's record does not say what
    /// its image chose.
    user: OnceCell<String>,
    workdir: OnceCell<String>,
    /// When the tools were last installed. Calls that all found them missing share one copy.
    tools_installed: tokio::sync::Mutex<Option<Instant>>,
}

impl Helpers {
    pub fn new(
        client: Arc<Client>,
        commands: Commands,
        files: Files,
        fingerprint: String,
        is_local: bool,
    ) -> Self {
        let given = |value: &Option<String>, otherwise: &str| {
            OnceCell::new_with((value.clone()).or_else(|| is_local.then(|| otherwise.to_owned())))
        };
        let guest = Guest {
            user: given(&commands.defaults.user, "0"),
            workdir: given(&commands.defaults.workdir, "/"),
            tools_installed: Default::default(),
            client,
            commands,
            files,
            fingerprint,
            is_local,
        };
        Self {
            guest: Arc::new(guest),
            current: Mutex::default(),
        }
    }

    pub fn files(&self) -> &Files {
        &self.guest.files
    }

    /// # Cancel safety
    /// Dropping this leaves the start to go on, for the next call.
    pub async fn get(&self) -> Result<Arc<Helper>> {
        self.start(false).await
    }

    /// For a guest that has just booted, and so has no helper yet.
    pub async fn install(&self) -> Result<Arc<Helper>> {
        self.start(true).await
    }

    fn start(&self, is_absent: bool) -> Start {
        let mut current = self.current.lock();
        let is_of_use = |start: &Start| match start.clone().now_or_never() {
            Some(started) => started.is_ok_and(|helper| helper.is_running()),
            None => true,
        };
        let start = current.take().filter(is_of_use).unwrap_or_else(|| {
            let task = AbortOnDropHandle::new(tokio::spawn(self.guest.clone().start(is_absent)));
            let outcome = task.map(|ended| ended.unwrap_or(Err(Error::Aborted)));
            outcome.boxed().shared()
        });
        current.insert(start).clone()
    }
}

impl Guest {
    /// A helper that has not greeted has run nothing, so trying again is safe.
    async fn start(self: Arc<Self>, is_absent: bool) -> Result<Arc<Helper>> {
        if !is_absent && let Ok(carrier) = self.launch().await? {
            return Ok(Helper::new(Running {
                guest: self,
                carrier,
            }));
        }
        match install::install(&self, &install::HELPER, self.launch()).await?? {
            Ok(carrier) => Ok(Helper::new(Running {
                guest: self,
                carrier,
            })),
            Err(refusal) => Err(install::explain(&self, refusal).await),
        }
    }

    async fn launch(&self) -> Result<Started> {
        let learn_defaults = async {
            if !self.user.initialized() || !self.workdir.initialized() {
                let (user, workdir) = self.describe(None, None).await?;
                let _ = (self.user.set(user), self.workdir.set(workdir));
            }
            Ok::<_, Error>(())
        };
        // What this fails to learn is asked for again by the call that needs it.
        let (started, _) = tokio::join!(biased; Carrier::start(self), learn_defaults);
        started
    }

    /// The user and the folder that the agent gives a command with these settings.
    async fn describe(&self, user: Option<&str>, cwd: Option<&str>) -> Result<(String, String)> {
        let request = ExecRequest {
            user: user.map(str::to_owned),
            cwd: cwd.map(str::to_owned),
            max_output_bytes: Some(8192),
            ..ExecRequest::as_root(install::HELPER.path, vec![DESCRIBE.to_owned()])
        };
        let output = self.commands.run(request).await?;
        if output.code != Some(0) || output.truncated {
            let problem = "The helper in the sandbox did not say which user runs its commands";
            return Err(SdkClass::HELPER_FAILED.error(problem));
        }
        let answer = lossy(output.stdout);
        let parts = (answer.split_once('\n')).filter(|(_, workdir)| workdir.starts_with('/'));
        (parts.map(|(user, workdir)| (user.to_owned(), workdir.to_owned())))
            .ok_or_else(|| protocol_error("the helper gave a malformed user and folder"))
    }
}

struct Running {
    guest: Arc<Guest>,
    carrier: Carrier,
}

#[async_trait]
impl Session for Running {
    fn channel(&self) -> &Channel {
        self.carrier.channel()
    }

    fn sandbox_name(&self) -> &str {
        &self.guest.client.name
    }

    fn expect_answer(&self) {
        self.carrier.expect_answer();
    }

    fn lost(&self) -> Error {
        self.carrier.lost(&self.guest.client)
    }

    async fn user(&self) -> Result<String> {
        let ask = async || Ok(self.guest.describe(None, Some("/")).await?.0);
        self.guest.user.get_or_try_init(ask).await.cloned()
    }

    async fn workdir(&self) -> Result<String> {
        let ask = async || Ok(self.guest.describe(Some("0"), None).await?.1);
        self.guest.workdir.get_or_try_init(ask).await.cloned()
    }

    fn tools_path(&self) -> &'static str {
        install::TOOLS.path
    }

    async fn install_tools(&self, missing_at: Instant) -> Result<()> {
        let mut installed = self.guest.tools_installed.lock().await;
        if installed.is_none_or(|time| time < missing_at) {
            install::install(&self.guest, &install::TOOLS, async {}).await?;
            *installed = Some(Instant::now());
        }
        Ok(())
    }

    fn home(&self) -> Option<String> {
        let mut env = self.guest.commands.defaults.env.iter();
        env.rfind(|(name, _)| name == "HOME")
            .map(|(_, home)| home.clone())
    }
}
