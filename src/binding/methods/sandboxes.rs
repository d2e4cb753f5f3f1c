//! Lookups, the lifecycle, snapshots, and the facts of a sandbox.

use std::sync::Arc;
use std::time::Duration;

use super::{Method, Work, home_dir, method, work};
use crate::binding::call::Caller;
use crate::binding::input::Input;
use crate::binding::value::{Value, object};
use crate::budget::floor_to_u64;
use crate::error::Result;
use crate::provider::{Entry, Metrics, SnapshotInfo};
use crate::runtime::{Lookup, Runtime, States};

pub const METHODS: &[Method] = &[
    method("findByLabels", |runtime, args, _| {
        let lookup = Lookup {
            cap: 1,
            ..finding(args)?
        };
        work(async move { Ok(Value::or_null(runtime.find(&lookup).await?.pop())) })
    }),
    method("findAllByLabels", |runtime, args, _| {
        let lookup = Lookup {
            cap: cap(args, "limit")?,
            ..finding(args)?
        };
        work(async move { runtime.find(&lookup).await })
    }),
    method("countByLabels", |runtime, args, _| {
        let lookup = Lookup {
            cap: cap(args, "maxCount")?,
            ..listing(args)?
        };
        work(async move { runtime.count(&lookup).await })
    }),
    method("getById", get_by_id),
    method("getHomeDir", |runtime, args, _| {
        work(std::future::ready(Ok(home_dir(&runtime, args)?)))
    }),
    method("getLabels", |runtime, args, _| {
        let name = args.sandbox()?;
        work(async move { Ok(Value::entries(&runtime.labels(&name).await?)) })
    }),
    method("getMetrics", |runtime, args, _| {
        let name = args.sandbox()?;
        work(async move { runtime.metrics(&name).await })
    }),
    method("start", |runtime, args, _| {
        let name = args.sandbox()?;
        work(async move { runtime.start(&name).await })
    }),
    method("stop", |runtime, args, _| {
        let name = args.sandbox()?;
        work(async move { runtime.stop(&name).await })
    }),
    method("destroy", |runtime, args, _| {
        let name = args.sandbox()?;
        work(async move { runtime.destroy(&name).await })
    }),
    method("createSnapshot", |runtime, args, _| {
        let (sandbox, name) = (args.sandbox()?, args.get("name")?.string()?);
        work(async move { runtime.create_snapshot(&sandbox, &name).await })
    }),
    method("listSnapshots", |runtime, _, _| {
        work(async move { runtime.list_snapshots().await })
    }),
    method("removeSnapshot", |runtime, args, _| {
        let name = args.get("name")?.string()?;
        work(async move { runtime.remove_snapshot(&name).await })
    }),
    method("close", |runtime, _, _| {
        work(futures::FutureExt::map(runtime.close(), Ok))
    }),
    #[cfg(debug_assertions)]
    method("panicForTests", |_, _, _| {
        work::<()>(async { panic!("asked to") })
    }),
];

fn get_by_id(runtime: Arc<Runtime>, args: &Input, _: &Caller) -> Result<Work> {
    let name = args.get("id")?.string()?;
    let options = args.options()?;
    let states = states(&options, States::Any)?;
    let owned = options.get("owned")?.flag()?;
    let home_dir = options.get("homeDir")?.optional(Input::string)?;
    let workdir = options.get("workdir")?.optional(Input::string)?;
    work(async move {
        let entry = runtime.get_by_id(&name, &states, owned).await?;
        Ok(Value::or_null(
            entry.map(|entry| handle(entry, home_dir, workdir)),
        ))
    })
}

fn listing(args: &Input) -> Result<Lookup> {
    let options = args.options()?;
    let number = |key| options.get(key)?.optional(Input::number);
    Ok(Lookup {
        states: states(&options, States::started())?,
        page_size: number("limit")?.or(number("pageSize")?),
        timeout_ms: number("timeoutMs")?,
        ..Lookup::new(args.get("labels")?.pairs()?)
    })
}

fn finding(args: &Input) -> Result<Lookup> {
    let options = args.options()?;
    let exclude = options
        .get("excludeIds")?
        .optional(|ids| ids.list(Input::loose_string))?;
    Ok(Lookup {
        exclude: exclude.into_iter().flatten().collect(),
        owned: options.get("owned")?.flag()?,
        ..listing(args)?
    })
}

/// Only `undefined` means no cap: `null` is 0, as is anything under 1.
fn cap(args: &Input, key: &str) -> Result<u64> {
    let cap = args.options()?.get(key)?;
    let unset = if cap.is_null() { 0 } else { u64::MAX };
    Ok(cap.optional(Input::number)?.map_or(unset, floor_to_u64))
}

fn states(options: &Input, unset: States) -> Result<States> {
    let states = options.get("states")?;
    let unset = if states.is_null() { States::Any } else { unset };
    let listed = states.optional(|states| states.list(Input::loose_string))?;
    Ok(listed.map_or(unset, States::Only))
}

fn handle(entry: Entry, home_dir: Option<String>, workdir: Option<String>) -> Value {
    object! {
        "id": entry.name.as_str(),
        "state": entry.state(),
        "createdAt": entry.created_at,
        "updatedAt": entry.updated_at,
        "homeDir": home_dir,
        "workdir": workdir,
    }
}

impl From<Entry> for Value {
    fn from(entry: Entry) -> Self {
        handle(entry, None, None)
    }
}

impl From<Metrics> for Value {
    fn from(metrics: Metrics) -> Self {
        let ms = |time: Duration| time.as_secs_f64() * 1000.0;
        object! {
            "sampledAt": metrics.sampled_at,
            "uptimeMs": ms(metrics.uptime),
            "cpuPercent": metrics.cpu_percent,
            "cpuTimeMs": ms(metrics.cpu_time),
            "memoryBytes": metrics.memory_bytes,
            "memoryLimitBytes": metrics.memory_limit_bytes,
            "diskReadBytes": metrics.disk_read_bytes,
            "diskWriteBytes": metrics.disk_write_bytes,
            "diskUsedBytes": metrics.disk_used_bytes,
            "diskFreeBytes": metrics.disk_free_bytes,
            "networkReceivedBytes": metrics.network_received_bytes,
            "networkSentBytes": metrics.network_sent_bytes,
        }
    }
}

impl From<SnapshotInfo> for Value {
    fn from(snapshot: SnapshotInfo) -> Self {
        object! {
            "name": snapshot.name,
            "image": snapshot.image,
            "createdAt": snapshot.created_at,
            "sizeBytes": snapshot.size_bytes,
        }
    }
}
