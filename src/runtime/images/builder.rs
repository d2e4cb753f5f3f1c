//! The sandbox in which Buildah runs one build. A `RUN` step can take it over, so it is given nothing
//! but that build's files, and is never used again.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::log::Log;
use super::server::{CACHE, CONTEXT, DOCKERFILE, RESULT, Server};
use super::{HOST_ARCHITECTURE, Images, Request};
use crate::budget::FOR_EVER;
use crate::egress::Egress;
use crate::error::{Error, Result};
use crate::provider::{Address, ExecRequest, Machine, OnOutput, Purpose, Source, Stream};
use crate::runtime::sandboxes::{Launch, OnReclaimFailure, UnderWay};
use crate::text::lossy;

const DEFAULT_IMAGE: &str = "quay.io/buildah/stable:v1.43.0";
const LEAST_DEFAULT_MEMORY_MIB: u32 = 2048;
/// A local disk is a sparse file.
const LEAST_DEFAULT_LOCAL_DISK_MIB: u32 = 32 << 10;
/// If this process dies, the backend ends the builder after this long.
const IDLE_SECONDS: u64 = 300;
const MAX_SOCKETS: usize = 256;
const ACCEPTS_AT_ONCE: usize = 4;

/// Dropping it destroys the sandbox, which `close` waits for.
pub struct Builder {
    images: Arc<Images>,
    sandbox: Address,
    on_reclaim_failure: OnReclaimFailure,
    under_way: Option<UnderWay>,
}

/// The repositories of a registry are served under this name.
pub fn mirror_of(registry: &str) -> String {
    format!("base{}", hex::encode(registry))
}

impl Builder {
    pub async fn launch(images: &Arc<Images>, request: &Request) -> Result<Self> {
        let (_, defaults) = images.context.settings.launch_defaults.clone()?;
        let at_least = |given: Option<u32>, least: u32| given.unwrap_or(0).max(least);
        let local_disk_mib = (images.context.provider.loaded_images())
            .map(|_| at_least(defaults.disk_mib, LEAST_DEFAULT_LOCAL_DISK_MIB));
        let (image, asked) = (
            request.builder_image.as_deref().unwrap_or(DEFAULT_IMAGE),
            &request.machine,
        );
        let machine = Machine {
            cpus: asked.cpus,
            memory_mib: (asked.memory_mib).or(Some(at_least(
                defaults.memory_mib,
                LEAST_DEFAULT_MEMORY_MIB,
            ))),
            disk_mib: asked.disk_mib.or(local_disk_mib),
            idle_timeout_seconds: Some(IDLE_SECONDS),
            max_duration_seconds: None,
            lifetime: Some(FOR_EVER),
            workdir: Some("/".to_owned()),
            user: Some("0:0".to_owned()),
            registry_auth: request.login_for(image),
            egress: Egress {
                network: asked.egress.network.clone(),
                secrets: Some(Vec::new()),
            },
            mounts: Some(Vec::new()),
        };
        let under_way = Some(images.launcher.creates.begin());
        let launch = Launch {
            source: Some(Source::Image(image.to_owned())),
            machine,
            purpose: Purpose::Builder,
            on_reclaim_failure: Some(request.on_reclaim_failure.clone()),
            ..Launch::default()
        };
        let launched = images.launcher.launch(launch).await?;
        Ok(Self {
            images: images.clone(),
            sandbox: launched.name.as_str().into(),
            on_reclaim_failure: request.on_reclaim_failure.clone(),
            under_way,
        })
    }

    /// As images name it. A cloud's may differ from the host's.
    pub async fn architecture(&self) -> Result<&'static str> {
        if self.images.context.provider.loaded_images().is_some() {
            return Ok(HOST_ARCHITECTURE);
        }
        let connection = self.images.connections.reach(&self.sandbox).await?;
        let output = connection.exec(shell("uname -m", Vec::new())).await?;
        Ok(match lossy(output.stdout).trim() {
            "aarch64" => "arm64",
            _ => "amd64",
        })
    }

    /// While this lasts, the builder does not count as idle.
    pub async fn keep_awake(&self) -> Result<Option<crate::provider::Hold>> {
        Ok(self.images.connections.reach(&self.sandbox).await?.hold())
    }

    /// Gives Buildah's exit code. `registries` are those that the bases come from.
    pub async fn run(
        &self,
        request: &Request,
        (server, registries): (&Arc<Server>, &BTreeSet<String>),
        log: &Arc<Mutex<Log>>,
    ) -> Result<Option<i64>> {
        let ports = &self.images.ports;
        let route = ports.expose(&self.sandbox, 0).await?;
        let host = format!("127.0.0.1:{}", route.port());
        let accepts =
            stream::repeat_with(|| ports.accept(&route)).buffer_unordered(ACCEPTS_AT_ONCE);
        let sockets = accepts.scan((), |(), socket| ready(socket.ok()));
        let serving =
            sockets.for_each_concurrent(MAX_SOCKETS, |socket| server.clone().serve(socket));

        let (log, on_output) = (log.clone(), request.on_output.clone());
        let show: OnOutput = Arc::new(move |_, data| match (log.lock().take(data), &on_output) {
            (shown, Some(on_output)) if !shown.is_empty() => on_output(Stream::Stdout, &shown),
            _ => Ok(()),
        });
        let secrets = request.secrets.iter().enumerate();
        let command = ExecRequest {
            env: secrets
                .map(|(index, (_, value))| (secret_variable(index), value.clone()))
                .collect(),
            on_output: Some(show),
            max_output_bytes: Some(0),
            ..shell(
                include_str!("build.sh"),
                arguments(request, &host, registries, server.has_cache()),
            )
        };
        let connection = self.images.connections.reach(&self.sandbox).await?;
        tokio::select! {
            output = connection.exec(command) => Ok(output?.code),
            () = serving => Err(Error::NoLongerAvailable { name: self.sandbox.name.clone() }),
        }
    }

    pub async fn destroy(mut self) {
        if let Some(destroyed) = self.begin_to_destroy() {
            let _ = destroyed.await;
        }
    }

    fn begin_to_destroy(&mut self) -> Option<oneshot::Receiver<()>> {
        let under_way = self.under_way.take()?;
        let (finished, destroyed) = oneshot::channel();
        let (images, name) = (self.images.clone(), self.sandbox.name.clone());
        let report = self.on_reclaim_failure.clone();
        (self.images.context.spawn)(Box::pin(async move {
            if let Err(error) = images.sandboxes.destroy(&name).await {
                report(&name, error);
            }
            drop((under_way, finished));
        }));
        Some(destroyed)
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        self.begin_to_destroy();
    }
}

/// The runtime's `shell` is for its own image.
fn shell(script: &str, args: Vec<String>) -> ExecRequest {
    let head = ["-c", script, "build"].map(str::to_owned);
    ExecRequest {
        program: "/bin/sh".to_owned(),
        args: head.into_iter().chain(args).collect(),
        ..ExecRequest::default()
    }
}

fn secret_variable(index: usize) -> String {
    format!("BUILD_SECRET_{index}")
}

fn arguments(
    request: &Request,
    host: &str,
    registries: &BTreeSet<String>,
    has_cache: bool,
) -> Vec<String> {
    let entry = |prefix: &str, location: &str| {
        format!("[[registry]]\nprefix = \"{prefix}\"\nlocation = \"{location}\"\ninsecure = true\n")
    };
    let mut settings =
        "unqualified-search-registries = [\"docker.io\"]\n".to_owned() + &entry(host, host);
    settings.extend(
        registries
            .iter()
            .map(|it| entry(it, &format!("{host}/{}", mirror_of(it)))),
    );

    let mut words = vec![
        settings,
        format!("docker://{host}/{RESULT}"),
        format!("--file=http://{host}/{DOCKERFILE}"),
        format!("--cache-to={host}/{CACHE}"),
    ];
    words.extend(has_cache.then(|| format!("--cache-from={host}/{CACHE}")));
    words.extend(
        request
            .target
            .iter()
            .map(|target| format!("--target={target}")),
    );
    words.extend((request.args.iter()).map(|(name, value)| format!("--build-arg={name}={value}")));
    let secrets = request.secrets.iter().enumerate();
    words.extend(
        secrets.map(|(index, (id, _))| format!("--secret=id={id},env={}", secret_variable(index))),
    );
    words.push(format!("http://{host}/{CONTEXT}"));
    words
}
