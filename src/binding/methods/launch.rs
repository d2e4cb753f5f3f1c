//! `launch`, `launchDetached` and `getOrLaunch`.

use std::sync::Arc;

use super::prelude::*;
use super::sandboxes::RuntimeHandle;
use crate::binding::call::ActiveCall;
use crate::binding::mailbox::CallEvent;
use crate::binding::options::MachineOptions;
use crate::budget::Budget;
use crate::error::Error;
use crate::provider::{LaunchStage, Pairs, Source};
use crate::runtime::sandboxes::{Launch, Launched};

/// What a pool's launches take too.
#[derive(FromJs)]
pub struct SandboxOptions {
    #[js(read = optional(Input::filled_string))]
    image: Option<String>,
    #[js(read = optional(Input::filled_string))]
    snapshot: Option<String>,
    #[js(flatten)]
    machine: MachineOptions,
    #[js(read = Input::env, ts = STRINGS)]
    env: Pairs,
    label: Option<String>,
    #[js(read = Input::pairs, ts = STRINGS)]
    labels: Pairs,
    create_timeout_seconds: Option<f64>,
}

#[derive(Options)]
struct LaunchOptions {
    name: Option<String>,
    #[js(flatten)]
    sandbox: SandboxOptions,
    on_progress: Option<Callback<LaunchStage>>,
    _signal: Given,
}

#[derive(Options)]
struct GetOrLaunchOptions {
    #[js(flatten)]
    launch: LaunchOptions,
    owned: bool,
}

#[derive(ToJs)]
struct GotOrLaunched {
    handle: RuntimeHandle,
    #[js(ts = "boolean")]
    created: bool,
}

#[method]
fn launch(
    call: Call,
    options: LaunchOptions,
) -> Result<impl Future<Output = Result<RuntimeHandle>>> {
    begin_launch(call, options, false)
}

#[method]
fn launch_detached(
    call: Call,
    options: LaunchOptions,
) -> Result<impl Future<Output = Result<RuntimeHandle>>> {
    begin_launch(call, options, true)
}

#[method]
async fn get_or_launch(call: Call, options: GetOrLaunchOptions) -> Result<GotOrLaunched> {
    let launch = options.launch.resolve(&call)?;
    if launch.name.is_none() {
        return Err(Error::invalid("name", "is required"));
    }
    let (launched, created) = call.launcher.get_or_launch(launch, options.owned).await?;
    if created {
        // It must reach a caller who has just aborted. Others may have it too, so nothing is undone.
        call.acquired(async { Ok(()) });
    }
    let handle = handle_of(&call, launched);
    Ok(GotOrLaunched { handle, created })
}

fn begin_launch(
    call: Call,
    options: LaunchOptions,
    detached: bool,
) -> Result<impl Future<Output = Result<RuntimeHandle>>> {
    // Called now, so that a `close` that follows this call waits for it.
    let launching = call.launcher.launch(Launch {
        detached,
        ..options.resolve(&call)?
    });
    Ok(async move {
        let launched = launching.await?;
        let (sandboxes, name) = (call.sandboxes.clone(), launched.name.clone());
        call.acquired(async move { sandboxes.destroy(&name).await });
        Ok(handle_of(&call, launched))
    })
}

pub fn report_to_caller(name: &str, error: Error) {
    let name = name.to_owned();
    if let Some(call) = ActiveCall::current() {
        (call.caller).post_error(error, |error| CallEvent::ReclaimFailed { name, error });
    }
}

fn handle_of(call: &Call, launched: Launched) -> RuntimeHandle {
    RuntimeHandle {
        id: launched.name,
        state: "STARTED",
        home_dir: call.context.settings.home_dir.clone(),
        workdir: launched.workdir,
        ..RuntimeHandle::default()
    }
}

impl LaunchOptions {
    fn resolve(self, call: &Call) -> Result<Launch> {
        let report = |callback: Callback<_>| Arc::new(move |stage| callback.post(stage, None)) as _;
        Ok(Launch {
            name: self.name,
            on_progress: self.on_progress.map(report),
            on_reclaim_failure: Some(Arc::new(report_to_caller)),
            ..self.sandbox.resolve(call)?
        })
    }
}

impl SandboxOptions {
    pub fn resolve(self, call: &Call) -> Result<Launch> {
        if self.image.is_some() && self.snapshot.is_some() {
            return Err(Error::invalid("snapshot", "cannot be given with `image`"));
        }
        let seconds = self
            .create_timeout_seconds
            .filter(|seconds| *seconds != 0.0 && !seconds.is_nan());
        Ok(Launch {
            source: (self.image.map(Source::Image)).or(self.snapshot.map(Source::Snapshot)),
            machine: (self.machine).resolve(call.context.settings.home_dir.as_deref())?,
            env: self.env,
            label: self.label,
            labels: self.labels,
            timeout: seconds.map(|seconds| Budget::from_ms(seconds * 1000.0)),
            ..Launch::default()
        })
    }
}
