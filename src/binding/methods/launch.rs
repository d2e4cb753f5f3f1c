//! `launch` and `launchDetached`.

use std::sync::Arc;

use super::prelude::*;
use super::sandboxes::RuntimeHandle;
use crate::binding::call::ActiveCall;
use crate::binding::mailbox::CallEvent;
use crate::binding::options::MachineOptions;
use crate::budget::Budget;
use crate::provider::{LaunchStage, Pairs};
use crate::runtime::sandboxes::Launch;

#[derive(Options)]
struct LaunchOptions {
    name: Option<String>,
    #[js(read = optional(Input::filled_string))]
    image: Option<String>,
    #[js(flatten)]
    machine: MachineOptions,
    #[js(read = Input::env, ts = STRINGS)]
    env: Pairs,
    label: Option<String>,
    #[js(read = Input::pairs, ts = STRINGS)]
    labels: Pairs,
    create_timeout_seconds: Option<f64>,
    on_progress: Option<Callback<LaunchStage>>,
    _signal: Given,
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

fn begin_launch(
    call: Call,
    options: LaunchOptions,
    detached: bool,
) -> Result<impl Future<Output = Result<RuntimeHandle>>> {
    let home_dir = call.context.settings.home_dir.clone();
    let seconds = options
        .create_timeout_seconds
        .filter(|seconds| *seconds != 0.0 && !seconds.is_nan());
    // Called now, so that a `close` that follows this call waits for it.
    let launching = call.launcher.launch(Launch {
        name: options.name,
        image: options.image,
        machine: options.machine.resolve(home_dir.as_deref())?,
        env: options.env,
        label: options.label,
        labels: options.labels,
        detached,
        timeout: seconds.map(|seconds| Budget::from_ms(seconds * 1000.0)),
        on_progress: options
            .on_progress
            .map(|callback| Arc::new(move |stage| callback.post(stage, None)) as _),
        on_reclaim_failure: Some(Arc::new(|name, error| {
            let name = name.to_owned();
            if let Some(call) = ActiveCall::current() {
                call.caller
                    .post_error(error, |error| CallEvent::ReclaimFailed { name, error });
            }
        })),
    });
    Ok(async move {
        let launched = launching.await?;
        let (sandboxes, name) = (call.sandboxes.clone(), launched.name.clone());
        call.acquired(async move { sandboxes.destroy(&name).await });
        Ok(RuntimeHandle {
            id: launched.name,
            state: "STARTED",
            home_dir,
            workdir: launched.workdir,
            ..RuntimeHandle::default()
        })
    })
}
