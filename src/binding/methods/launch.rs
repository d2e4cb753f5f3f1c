//! `launch` and `launchDetached`.

use std::sync::Arc;

use super::{Method, Work, method, work};
use crate::binding::call::Caller;
use crate::binding::input::Input;
use crate::binding::options;
use crate::binding::value::{Value, object};
use crate::budget::Budget;
use crate::error::Result;
use crate::provider::{LaunchStage, OnLaunchProgress};
use crate::runtime::{Launch, OnReclaimFailure, Runtime};

pub const METHODS: &[Method] = &[
    method("launch", |runtime, args, caller| {
        launch(runtime, args, caller, false)
    }),
    method("launchDetached", |runtime, args, caller| {
        launch(runtime, args, caller, true)
    }),
];

fn launch(runtime: Arc<Runtime>, args: &Input, caller: &Caller, detached: bool) -> Result<Work> {
    let options = args.options()?;
    let timeout_seconds = options
        .get("createTimeoutSeconds")?
        .optional(Input::number)?;
    let launch = Launch {
        name: options.get("name")?.optional(Input::string)?,
        image: options.get("image")?.optional(Input::filled_string)?,
        machine: options::machine(&options, runtime.settings.home_dir.as_deref())?,
        env: options.get("env")?.env()?,
        label: options.get("label")?.optional(Input::string)?,
        labels: options.get("labels")?.pairs()?,
        detached,
        timeout: timeout_seconds
            .filter(|seconds| *seconds != 0.0 && !seconds.is_nan())
            .map(|seconds| Budget::from_ms(seconds * 1000.0)),
        on_progress: options
            .get("onProgress")?
            .callback()?
            .then(|| on_progress(caller.clone())),
        on_reclaim_failure: Some(on_reclaim_failure(caller.clone())),
    };
    // Called now, so that a `close` that follows this call waits for it.
    let launching = runtime.launch(launch);
    work(async move {
        let launched = launching.await?;
        Ok(object! {
            "id": launched.name,
            "state": "STARTED",
            "homeDir": runtime.settings.home_dir.as_deref(),
            "workdir": launched.workdir,
        })
    })
}

fn on_reclaim_failure(caller: Caller) -> OnReclaimFailure {
    Arc::new(move |name, error| {
        caller.post_error(
            "reclaimFailed",
            error,
            |error| object! { "name": name, "error": error },
        );
    })
}

fn on_progress(caller: Caller) -> OnLaunchProgress {
    Arc::new(move |stage| caller.post("onProgress", describe_stage(stage)))
}

fn describe_stage(stage: LaunchStage) -> Value {
    match stage {
        LaunchStage::Resolving => object! { "stage": "resolving" },
        LaunchStage::Pulling {
            downloaded_bytes,
            total_bytes,
        } => {
            object! { "stage": "pulling", "downloadedBytes": downloaded_bytes, "totalBytes": total_bytes }
        }
        LaunchStage::Unpacking => object! { "stage": "unpacking" },
        LaunchStage::Booting => object! { "stage": "booting" },
        LaunchStage::Ready => object! { "stage": "ready" },
    }
}
