//! A guest that gives the answers that a test has lined up, and serves one log.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::provider::memory::Backend;
use crate::provider::{Connection, ExecOutput, ExecRequest, FileSystem};
use crate::runtime::{Runtime, Settings};

#[derive(Clone)]
pub enum Reply {
    Say(String),
    /// The connection drops after this long.
    Drop(Duration),
    /// The connection drops, and the name then has another holder, or none.
    Vanish {
        is_replaced: bool,
    },
}

pub const DROP: Reply = Reply::Drop(Duration::ZERO);

pub fn say(answer: impl Into<String>) -> Reply {
    Reply::Say(answer.into())
}

pub struct World {
    /// Once these run out, a request is held for ever.
    pub replies: VecDeque<Reply>,
    pub link_answer: &'static str,
    backend: Weak<Backend>,
    pub log: Vec<u8>,
    /// Each script's name and arguments.
    pub calls: Vec<Vec<String>>,
}

#[derive(Clone)]
pub struct Scripted(pub Arc<Mutex<World>>);

impl Scripted {
    pub fn start(replies: impl IntoIterator<Item = Reply>) -> (Arc<Runtime>, Self) {
        let backend = Arc::<Backend>::default();
        let scripted = Self(Arc::new(Mutex::new(World {
            replies: replies.into_iter().collect(),
            link_answer: "LINKED",
            backend: Arc::downgrade(&backend),
            log: Vec::new(),
            calls: Vec::new(),
        })));
        for name in ["a", "b"] {
            backend.state().create(name, Vec::new());
        }
        backend.state().stand_in = Some(Arc::new(scripted.clone()));
        let spawn = Arc::new(|task| drop(tokio::spawn(task)));
        let runtime = Runtime::new(Settings::for_tests(), Arc::new(backend.client(0)), spawn);
        (runtime, scripted)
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
}

#[async_trait]
impl Connection for Scripted {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput> {
        let reply = {
            let mut world = self.0.lock();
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
            Some(Reply::Vanish { is_replaced }) => {
                let backend = self.0.lock().backend.upgrade().unwrap();
                backend.state().remove("a");
                is_replaced.then(|| backend.state().create("a", Vec::new()));
            }
            None => std::future::pending().await,
        }
        Err(Error::ConnectionLost {
            name: "a".to_owned(),
            detail: "cut".to_owned(),
        })
    }

    fn files(&self) -> &dyn FileSystem {
        self
    }
}

#[async_trait]
impl FileSystem for Scripted {
    async fn read_range(&self, path: &str, offset: u64, len: u64) -> Result<Option<Vec<u8>>> {
        if !path.ends_with("/out") {
            return Ok(None);
        }
        let world = self.0.lock();
        let rest = world.log.iter().skip(offset.try_into().unwrap());
        Ok(Some(rest.take(len.try_into().unwrap()).copied().collect()))
    }
}
