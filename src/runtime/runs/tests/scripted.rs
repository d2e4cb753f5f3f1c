//! A guest that gives the answers that a test has lined up, and serves one log.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::provider::memory::Backend;
use crate::provider::{Connection, ExecOutput, ExecRequest, FileSystem, ReadRange, Stream};
use crate::runtime::{Runtime, Settings};
use crate::text::lossy;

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
    pub event_requests: Vec<String>,
    /// Of all calls together.
    pub stdin: Vec<u8>,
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
            event_requests: Vec::new(),
            stdin: Vec::new(),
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

impl Scripted {
    async fn next_reply(&self) -> Result<String> {
        let reply = self.0.lock().replies.pop_front();
        match reply {
            Some(Reply::Say(answer)) => return Ok(answer),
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

    /// Each request takes a reply, but for that of a follower which waits for the run's end.
    async fn serve_events(&self, request: ExecRequest) -> Result<ExecOutput> {
        let (inputs, print) = (request.input.unwrap(), request.on_output.unwrap());
        let mut is_followed = false;
        tokio::time::sleep(Duration::from_millis(1)).await;
        while let Some(line) = inputs.lock().await.recv().await {
            print(Stream::Stdout, b"\n")?;
            let words: Vec<_> = lossy(line.into())
                .split_whitespace()
                .map(str::to_owned)
                .collect();
            is_followed |= words.len() == 6;
            if words.len() == if is_followed { 6 } else { 4 } && !self.0.lock().replies.is_empty() {
                let answer = self.next_reply().await?.replace('\n', "\t");
                print(
                    Stream::Stdout,
                    format!("{} {answer}\n", words[0]).as_bytes(),
                )?;
            }
            self.0.lock().event_requests.push(words.join(" "));
        }
        std::future::pending().await
    }
}

#[async_trait]
impl Connection for Scripted {
    async fn exec(&self, request: ExecRequest) -> Result<ExecOutput> {
        self.0.lock().calls.push(request.args[2..].to_vec());
        self.0.lock().stdin.extend(request.stdin.iter().flatten());
        let answer = match request.args[2].as_str() {
            "msb-events" => return self.serve_events(request).await,
            "msb-link" => self.0.lock().link_answer.to_owned(),
            _ => self.next_reply().await?,
        };
        Ok(ExecOutput {
            code: Some(0),
            stdout: answer.into(),
            ..ExecOutput::default()
        })
    }

    fn files(&self) -> &dyn FileSystem {
        self
    }
}

#[async_trait]
impl FileSystem for Scripted {
    async fn open_range(&self, path: &str) -> Result<Option<ReadRange>> {
        let log = self.0.lock().log.clone();
        let read: ReadRange = Box::new(move |offset, len| {
            let rest = log.iter().copied().skip(offset.try_into().unwrap());
            Box::pin(ready(Ok(rest.take(len.try_into().unwrap()).collect())))
        });
        Ok(path.ends_with("/out").then_some(read))
    }
}
