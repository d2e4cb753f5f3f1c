//! A provider whose guests give the answers that a test has lined up, and serve one log.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::budget::Budget;
use crate::error::{Error, Result, SdkClass};
use crate::provider::{
    Agent, Connection, CreateSpec, Creating, Cursor, Entry, ExecDefaults, ExecOutput, ExecRequest,
    FileSystem, Identity, Page, PageQuery, Provider, Sandbox,
};
use crate::runtime::{Runtime, Settings};

#[derive(Clone)]
pub enum Reply {
    Say(String),
    /// The connection drops after this long.
    Drop(Duration),
    /// The connection drops, and the name then has this holder, or none.
    Vanish(Option<&'static str>),
}

pub const DROP: Reply = Reply::Drop(Duration::ZERO);

pub fn say(answer: impl Into<String>) -> Reply {
    Reply::Say(answer.into())
}

pub struct World {
    /// Once these run out, a request is held for ever.
    pub replies: VecDeque<Reply>,
    pub link_answer: &'static str,
    pub identity: Option<&'static str>,
    pub log: Vec<u8>,
    /// Each script's name and arguments.
    pub calls: Vec<Vec<String>>,
}

#[derive(Clone)]
pub struct Scripted(pub Arc<Mutex<World>>);

impl Scripted {
    pub fn start(replies: impl IntoIterator<Item = Reply>) -> (Arc<Runtime>, Self) {
        let scripted = Self(Arc::new(Mutex::new(World {
            replies: replies.into_iter().collect(),
            link_answer: "LINKED",
            identity: Some("one"),
            log: Vec::new(),
            calls: Vec::new(),
        })));
        let settings = Settings::for_tests();
        let spawn = Arc::new(|task| drop(tokio::spawn(task)));
        (
            Runtime::new(settings, Arc::new(scripted.clone()), spawn),
            scripted,
        )
    }

    /// The first argument of each call of this script.
    pub fn calls(&self, script: &str) -> Vec<String> {
        let world = self.0.lock();
        world
            .calls
            .iter()
            .filter(|call| call[0] == script)
            .map(|call| call[1].clone())
            .collect()
    }

    fn entry(&self, name: &str) -> Option<Entry> {
        Some(Entry {
            name: name.to_owned(),
            identity: Some(self.0.lock().identity?.to_owned()),
            status: "running".to_owned(),
            ..Entry::default()
        })
    }
}

fn unscripted<T>() -> Result<T> {
    Err(SdkClass::INTERNAL.error("runs and leases have no use for this call".to_owned()))
}

#[async_trait]
impl Provider for Scripted {
    async fn prepare_create(&self, _: CreateSpec) -> Result<Creating> {
        unscripted()
    }

    async fn get(&self, name: &str) -> Result<Option<Box<dyn Sandbox>>> {
        Ok(self
            .entry(name)
            .map(|entry| Box::new((self.clone(), entry)) as _))
    }

    async fn list(&self, _: PageQuery<'_>) -> Result<Page> {
        Ok(Page::Listed {
            entries: vec![self.entry("a"), self.entry("b")],
            next: Cursor::End,
        })
    }
}

#[async_trait]
impl Sandbox for (Scripted, Entry) {
    fn entry(&self) -> &Entry {
        &self.1
    }

    async fn connect(
        &self,
        _: Budget,
        _: Option<Arc<ExecDefaults>>,
    ) -> Result<Arc<dyn Connection>> {
        Ok(Arc::new(FakeConnection {
            world: self.0.0.clone(),
            entry: self.1.clone(),
            is_open: AtomicBool::new(true),
            agent: Agent {
                fingerprint: "f1".to_owned(),
                ..Agent::default()
            },
        }))
    }

    async fn start(&self) -> Result<Option<Arc<dyn Connection>>> {
        unscripted()
    }

    async fn stop(&self) -> Result<()> {
        unscripted()
    }

    async fn kill(&self) -> Result<()> {
        unscripted()
    }

    async fn remove(&self) -> Result<()> {
        unscripted()
    }
}

struct FakeConnection {
    world: Arc<Mutex<World>>,
    entry: Entry,
    is_open: AtomicBool,
    agent: Agent,
}

#[async_trait]
impl Connection for FakeConnection {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput> {
        let reply = {
            let mut world = self.world.lock();
            world.calls.push(request.args[2..].to_vec());
            if request.args[2] == "msb-link" {
                Some(say(world.link_answer))
            } else {
                world.replies.pop_front()
            }
        };
        match reply {
            Some(Reply::Say(answer)) => {
                return Ok(ExecOutput {
                    code: Some(0),
                    stdout: answer.into(),
                    ..ExecOutput::default()
                });
            }
            Some(Reply::Drop(after)) => tokio::time::sleep(after).await,
            Some(Reply::Vanish(successor)) => self.world.lock().identity = successor,
            None => std::future::pending().await,
        }
        self.is_open.store(false, Ordering::SeqCst);
        Err(Error::ConnectionLost {
            name: self.entry.name.clone(),
            detail: "cut".to_owned(),
        })
    }

    fn files(&self) -> &dyn FileSystem {
        self
    }

    fn agent(&self) -> Option<&Agent> {
        Some(&self.agent)
    }

    fn identity(&self) -> Identity {
        self.entry.identity.clone()
    }

    fn is_open(&self, _: bool) -> bool {
        self.is_open.load(Ordering::SeqCst)
    }
}

#[async_trait]
impl FileSystem for FakeConnection {
    async fn read_range(&self, path: &str, offset: u64, len: u64) -> Result<Option<Vec<u8>>> {
        if !path.ends_with("/out") {
            return Ok(None);
        }
        let world = self.world.lock();
        let rest = world.log.iter().skip(offset.try_into().unwrap());
        Ok(Some(rest.take(len.try_into().unwrap()).copied().collect()))
    }
}
