//! The SDK's calls that depend on its default backend.

use std::sync::Arc;

use futures::FutureExt;

use super::Requests;
use super::objects::{JsGuest, JsSandbox, entries_unless_empty};
use crate::binding::input::Input;
use crate::binding::options;
use crate::binding::value::{Value, object};
use crate::error::Result;
use crate::provider::injected::{OpenScope, Sdk, SdkCall};
use crate::provider::{
    BackendConfig, CreateSpec, Cursor, Entry, Guest, Page, PageQuery, Sandbox, Source,
};

pub struct JsSdk(pub Arc<Requests>);

impl Sdk for JsSdk {
    fn backend(&self) -> SdkCall<BackendConfig> {
        self.0.ask("backend", object! {}, |reply| {
            let backend = reply.value.get("backend")?;
            // The SDK goes by whether the key is there, so the gate must too.
            if backend.has("profile") && !backend.get("profile")?.is_given() {
                return Ok(BackendConfig::Profile(String::new()));
            }
            options::backend(&backend)
        })
    }

    fn open_scope(&self) -> SdkCall<OpenScope> {
        let requests = self.0.clone();
        self.0.ask("openScope", object! {}, move |reply| {
            let scope = Arc::new(reply.kept()?);
            let ask = |op| {
                let scope = scope.clone();
                let asked = requests.tell(op, object! { "target": scope.id });
                asked.inspect(move |_| drop(scope)).boxed()
            };
            Ok(OpenScope {
                is_usable: reply.value.get("isUsable")?.flag()?,
                release: ask("releaseScope"),
                settled: ask("awaitScope"),
            })
        })
    }

    fn next_turn(&self) -> SdkCall<()> {
        self.0.tell("nextTurn", object! {})
    }

    fn create(&self, spec: &CreateSpec) -> SdkCall<Arc<dyn Guest>> {
        let machine = &spec.machine;
        let (image, snapshot) = match &spec.source {
            Source::Image(image) => (Some(image.as_str()), None),
            Source::Snapshot(snapshot) => (None, Some(snapshot.as_str())),
        };
        let args = object! {
            "name": spec.name.as_str(),
            "image": image,
            "snapshot": snapshot,
            "cpus": machine.cpus.map(u32::from),
            "memoryMiB": machine.memory_mib,
            "idleTimeoutSeconds": machine.idle_timeout_seconds,
            "maxDurationSeconds": machine.max_duration_seconds,
            "workdir": machine.workdir.as_deref(),
            "env": entries_unless_empty(&spec.env),
            "labels": entries_unless_empty(&spec.labels),
            "detached": spec.detached,
            "replace": spec.replace,
        };
        JsGuest::from_call(&self.0, "create", args)
    }

    fn get(&self, name: &str) -> SdkCall<Option<Box<dyn Sandbox>>> {
        let (requests, name) = (self.0.clone(), name.to_owned());
        self.0
            .ask("get", object! { "name": name.as_str() }, move |reply| {
                reply.value.optional(|found| {
                    let handle = reply.kept()?;
                    let mut entry = entry(found)?;
                    if entry.name.is_empty() {
                        entry.name.clone_from(&name);
                    }
                    let sandbox = JsSandbox {
                        requests,
                        handle,
                        name,
                        entry,
                    };
                    Ok(Box::new(sandbox) as Box<dyn Sandbox>)
                })
            })
    }

    fn list(&self, query: PageQuery<'_>) -> SdkCall<Page> {
        let args: Value = object! {
            "limit": query.limit,
            "labels": entries_unless_empty(query.labels),
            "cursor": query.cursor,
        };
        self.0.ask("list", args, |reply| page(reply.value))
    }
}

fn page(page: &Input) -> Result<Page> {
    if !page.is_object() {
        return Ok(Page::NotAnObject);
    }
    let sandboxes = page.get("sandboxes")?;
    if !sandboxes.is_array() {
        return Ok(Page::NotAList);
    }
    let next = match page.get("nextCursor")?.optional(Input::loose_string) {
        Ok(cursor) => cursor.map_or(Cursor::End, Cursor::Next),
        Err(_) => Cursor::NotAString,
    };
    let entries = sandboxes.list(|item| item.optional(entry))?;
    Ok(Page::Listed { entries, next })
}

fn entry(entry: &Input) -> Result<Entry> {
    let text = |key| entry.get(key).map(|value| value.loose_string().ok());
    Ok(Entry {
        name: text("name")?.unwrap_or_default(),
        identity: None,
        status: text("status")?.unwrap_or_default(),
        created_at: text("createdAt")?,
        updated_at: text("updatedAt")?,
    })
}
