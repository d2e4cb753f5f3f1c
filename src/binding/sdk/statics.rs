//! The SDK's calls that depend on its default backend.

use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};

use super::Requests;
use super::objects::{JsConnection, JsSandbox};
use super::requests::{self, EntryReply, FoundReply, PageReply, ScopeReply, ScopeStep};
use crate::provider::injected::{OpenScope, Sdk, SdkCall};
use crate::provider::{
    BackendConfig, Connection, CreateSpec, Cursor, Entry, Page, PageQuery, Sandbox, Source,
};

pub struct JsSdk(pub Arc<Requests>);

impl Sdk for JsSdk {
    fn backend(&self) -> SdkCall<BackendConfig> {
        self.0
            .ask(requests::Backend {})
            .map_ok(|reply| reply.backend)
            .boxed()
    }

    fn open_scope(&self) -> SdkCall<OpenScope> {
        let requests = self.0.clone();
        let opened = move |ScopeReply { kept, is_usable }| {
            let scope = Arc::new(kept);
            let [release, settled] = [ScopeStep::Release, ScopeStep::Await].map(|step| {
                let (target, scope) = (scope.id, scope.clone());
                let asked = requests.ask(requests::EndScope { target, step });
                asked.inspect(move |_| drop(scope)).boxed()
            });
            OpenScope {
                is_usable,
                release,
                settled,
            }
        };
        self.0.ask(requests::OpenScope {}).map_ok(opened).boxed()
    }

    fn next_turn(&self) -> SdkCall<()> {
        self.0.ask(requests::NextTurn {})
    }

    fn create(&self, spec: &CreateSpec) -> SdkCall<Arc<dyn Connection>> {
        let (Source::Image(source) | Source::Snapshot(source)) = spec.source.clone();
        let request = requests::Create {
            name: spec.name.clone(),
            source,
            is_snapshot: matches!(spec.source, Source::Snapshot(_)),
            cpus: spec.machine.cpus,
            memory_mib: spec.machine.memory_mib,
            idle_timeout_seconds: spec.machine.idle_timeout_seconds,
            max_duration_seconds: spec.machine.max_duration_seconds,
            workdir: spec.machine.workdir.clone(),
            env: spec.env.clone(),
            labels: spec.labels.clone(),
            detached: spec.detached,
            replace: spec.replace,
        };
        JsConnection::from_call(&self.0, request)
    }

    fn get(&self, name: &str) -> SdkCall<Option<Box<dyn Sandbox>>> {
        let (requests, name) = (self.0.clone(), name.to_owned());
        let asked = self.0.ask(requests::Get { name: name.clone() });
        let sandbox = move |FoundReply { kept, entry }| {
            let mut entry = Entry::from(entry);
            if entry.name.is_empty() {
                entry.name.clone_from(&name);
            }
            Box::new(JsSandbox {
                requests,
                kept,
                name,
                entry,
            }) as Box<dyn Sandbox>
        };
        asked.map_ok(|found| found.map(sandbox)).boxed()
    }

    fn list(&self, query: PageQuery<'_>) -> SdkCall<Page> {
        let request = requests::ListPage {
            limit: query.limit,
            labels: query.labels.clone(),
            cursor: query.cursor.map(str::to_owned),
        };
        self.0
            .ask(request)
            .map_ok(|page| page.map_or(Page::NotAnObject, Page::from))
            .boxed()
    }
}

impl From<PageReply> for Page {
    fn from(page: PageReply) -> Self {
        let next = (page.next_cursor).map_or(Cursor::NotAString, |next| {
            next.map_or(Cursor::End, Cursor::Next)
        });
        page.sandboxes.map_or(Self::NotAList, |all| Self::Listed {
            entries: all.into_iter().map(|entry| entry.map(Into::into)).collect(),
            next,
        })
    }
}

impl From<EntryReply> for Entry {
    fn from(entry: EntryReply) -> Self {
        Self {
            name: entry.name.unwrap_or_default(),
            identity: None,
            status: entry.status.unwrap_or_default(),
            created_at: entry.created_at,
            updated_at: entry.updated_at,
            ..Self::default()
        }
    }
}
