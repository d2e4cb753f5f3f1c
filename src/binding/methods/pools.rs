//! Pools. One is a resource that gives the set-ups for JavaScript to run, and ends when it is closed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

use super::launch::{SandboxOptions, report_to_caller};
use super::leases::{LeaseState, acquired, keep_time};
use super::prelude::*;
use super::sandboxes::RuntimeHandle;
use crate::binding::resources::Resource;
use crate::binding::sdk::ThrownValue;
use crate::budget::Budget;
use crate::error::Error;
use crate::provider::{Entry, Pairs, label};
use crate::runtime::leases::DEFAULT_KEEP;
use crate::runtime::pools::{MAX_POOL_SIZE, Pool, PoolSpec, PoolStats, Setup};
use crate::runtime::sandboxes::Launch;

const DEFAULT_TTL: Duration = Duration::from_secs(60);
/// A renewal must fit into a third of it.
const SHORTEST_TTL: Duration = Duration::from_secs(1);
/// It goes into a label.
const MAX_VERSION_BYTES: usize = 128;

#[derive(Options)]
struct PoolOptions {
    #[js(read = Input::pairs, ts = STRINGS)]
    labels: Pairs,
    #[js(read = count)]
    size: usize,
    #[js(read = optional(count))]
    max_size: Option<usize>,
    #[js(read = optional(positive_time))]
    ttl_ms: Option<Duration>,
    #[js(read = optional(keep_time))]
    keep_ms: Option<Duration>,
    #[js(read = optional(version), ts = "number | string | undefined")]
    version: Option<String>,
    launch: Option<PoolLaunchOptions>,
    #[js(read = crate::binding::options::hook)]
    setup: Given,
    reuse: bool,
}

#[derive(Options)]
struct PoolLaunchOptions {
    #[js(flatten)]
    sandbox: SandboxOptions,
    #[js(ts = "undefined")]
    name: Given,
}

#[derive(Options)]
struct PoolAcquireOptions {
    #[js(read = time_limit)]
    timeout_ms: Option<Budget>,
    _signal: Given,
}

/// Without a handle, it says that the set-up is over or no longer wanted.
#[derive(ToJs)]
struct SetupJob {
    job: u64,
    handle: Option<RuntimeHandle>,
}

#[derive(Default)]
struct Setups {
    last_job: u64,
    running: HashMap<u64, oneshot::Sender<Result<()>>>,
}

struct OpenPool {
    pool: Pool,
    setups: Arc<Mutex<Setups>>,
    handle: RuntimeHandle,
}

#[method]
async fn create_pool(call: Call, options: PoolOptions) -> Result<Resource<SetupJob>> {
    let has_setup = options.setup.0;
    let mut spec = options.resolve(&call)?;
    let workdir = call.launcher.spec_for(spec.launch.clone())?.machine.workdir;
    let home_dir = call.context.settings.home_dir.clone();
    let handle = RuntimeHandle {
        home_dir,
        workdir,
        ..RuntimeHandle::default()
    };
    let (setups, (jobs, items)) = (Arc::default(), mpsc::unbounded());
    spec.setup = has_setup.then(|| through_javascript(&setups, &jobs, &handle));
    let (pool, keeping) = Pool::open(&call, spec)?;
    (call.context.spawn)(keeping.map(move |()| jobs.close_channel()).boxed());
    let open = Arc::new(OpenPool {
        pool,
        setups,
        handle,
    });
    Ok(call.resources.open_with(open, items.map(Ok), None))
}

fn through_javascript(
    setups: &Arc<Mutex<Setups>>,
    jobs: &mpsc::UnboundedSender<SetupJob>,
    like: &RuntimeHandle,
) -> Setup {
    let shared = (setups.clone(), jobs.clone(), like.clone());
    Arc::new(move |sandbox, pass| {
        let (setups, jobs, like) = shared.clone();
        Box::pin(async move {
            let (end, ended) = oneshot::channel();
            let job = {
                let setups = &mut *setups.lock();
                setups.last_job += 1;
                setups.running.insert(setups.last_job, end);
                setups.last_job
            };
            let tell = |handle| drop(jobs.unbounded_send(SetupJob { job, handle }));
            tell(Some(RuntimeHandle {
                lease_key: Some(pass.to_string()),
                ..handle_of(sandbox, &like)
            }));
            scopeguard::defer! {
                setups.lock().running.remove(&job);
                tell(None);
            }
            ended.await.unwrap_or(Err(Error::Aborted))
        })
    })
}

fn handle_of(sandbox: Entry, like: &RuntimeHandle) -> RuntimeHandle {
    let RuntimeHandle {
        home_dir, workdir, ..
    } = like.clone();
    RuntimeHandle {
        home_dir,
        workdir,
        ..sandbox.into()
    }
}

#[method(of = "pool")]
async fn end_setup(call: Call, resource: u32, job: u64, thrown: Option<ThrownValue>) -> Result<()> {
    let open = call.resources.state::<OpenPool>(resource)?;
    if let Some(end) = open.setups.lock().running.remove(&job) {
        let _ = end.send(thrown.map_or(Ok(()), |thrown| Err(thrown.into())));
    }
    Ok(())
}

#[method(of = "pool")]
fn acquire(
    call: Call,
    resource: u32,
    options: PoolAcquireOptions,
) -> Result<impl Future<Output = Result<Resource<LeaseState>>>> {
    let open = call.resources.state::<OpenPool>(resource)?;
    let (acquiring, like) = (open.pool.acquire(options.timeout_ms), open.handle.clone());
    Ok(async move {
        let held = acquiring.await?;
        let handle = handle_of(held.grant().holder.sandbox.clone(), &like);
        Ok(acquired(&call, held, handle))
    })
}

#[method(of = "pool")]
async fn stats(call: Call, resource: u32, _options: AbortOptions) -> Result<PoolStats> {
    call.resources
        .state::<OpenPool>(resource)?
        .pool
        .stats()
        .await
}

#[method(of = "pool", mode = Closing)]
fn close(call: Call, resource: u32) -> Result<impl Future<Output = Result<()>>> {
    // If it has gone, the runtime's `close` has done this.
    let open = call.resources.state::<OpenPool>(resource).ok();
    let closing = futures::future::OptionFuture::from(open.map(|open| open.pool.close()));
    Ok(closing.map(|_| Ok(())))
}

#[method(of = "pool", mode = Uninterruptible)]
async fn destroy(call: Call, resource: u32) -> Result<()> {
    call.resources
        .state::<OpenPool>(resource)?
        .pool
        .destroy()
        .await
}

impl PoolOptions {
    fn resolve(self, call: &Call) -> Result<PoolSpec> {
        let (size, ttl) = (self.size, self.ttl_ms.unwrap_or(DEFAULT_TTL));
        let max_size = self.max_size.unwrap_or(size);
        let is_named = self.launch.as_ref().is_some_and(|launch| launch.name.0);
        let mut launch = (self.launch).map_or_else(
            || Ok(Launch::default()),
            |launch| launch.sandbox.resolve(call),
        )?;
        launch.on_reclaim_failure = Some(Arc::new(report_to_caller));
        let checks = [
            (
                self.labels.is_empty(),
                "labels",
                "must have at least one label",
            ),
            (
                max_size < size.max(1),
                "maxSize",
                "must be at least 1, and at least `size`",
            ),
            (ttl < SHORTEST_TTL, "ttlMs", "must be 1000 or more"),
            (
                is_named,
                "launch.name",
                "cannot be given, since a pool names its sandboxes",
            ),
        ];
        if let Some((_, field, problem)) = checks.into_iter().find(|check| check.0) {
            return Err(Error::invalid(field, problem));
        }
        (launch.labels).retain(|(key, _)| label(&self.labels, key).is_none());
        launch.labels.extend(self.labels.clone());
        Ok(PoolSpec {
            launch,
            size,
            max_size,
            ttl,
            labels: self.labels,
            version: self.version,
            keep: self.keep_ms.unwrap_or(DEFAULT_KEEP),
            reuses: self.reuse,
            setup: None,
        })
    }
}

fn version(input: &Input) -> Result<String> {
    let number = input.number().ok().filter(|number| number.is_finite());
    let text = number.map_or_else(|| input.filled_string(), |number| Ok(number.to_string()));
    (text.ok().filter(|text| text.len() <= MAX_VERSION_BYTES)).ok_or_else(|| {
        input.invalid(format!(
            "must be a number, or a string of 1 to {MAX_VERSION_BYTES} bytes"
        ))
    })
}

fn count(input: &Input) -> Result<usize> {
    let count = u32::read(input).ok().map(|count| count as usize);
    (count.filter(|count| *count <= MAX_POOL_SIZE))
        .ok_or_else(|| input.invalid(format!("must be a whole number from 0 to {MAX_POOL_SIZE}")))
}
