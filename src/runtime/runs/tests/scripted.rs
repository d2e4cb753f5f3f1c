//! A helper that gives the answers that a test has lined up, and serves one log.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use guest_protocol::record::{self, Answer, Call};
use guest_protocol::run::{Action, LogFile, Observation, Part, State};
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::provider::injected::shell::verdict;
use crate::provider::memory::Backend;
use crate::runtime::{Runtime, Settings};

#[derive(Clone)]
pub enum Reply {
    Answer(Answer),
    /// The connection drops after this long.
    Drop(Duration),
    /// The connection drops, and the name then has another holder, or none.
    Vanish {
        is_replaced: bool,
    },
}

pub const DROP: Reply = Reply::Drop(Duration::ZERO);

/// In the scripts' short form: `LOG_BYTES PID ENDING STATUS`, and a line each for `start` and `boot`.
pub fn seen(text: &str) -> Observation {
    verdict::observation(text).unwrap()
}

pub fn say(text: impl AsRef<str>) -> Reply {
    Reply::Answer(Answer::Seen(seen(text.as_ref())))
}

pub struct World {
    /// Once these run out, a request is held for ever. A read takes none.
    pub replies: VecDeque<Reply>,
    backend: Weak<Backend>,
    pub log: Vec<u8>,
    pub calls: Vec<Action>,
    /// What a read finds, which is what the last answer said.
    state: State,
}

#[derive(Clone)]
pub struct Scripted(pub Arc<Mutex<World>>);

impl Scripted {
    pub fn start(replies: impl IntoIterator<Item = Reply>) -> (Arc<Runtime>, Self) {
        let backend = Arc::<Backend>::default();
        let scripted = Self(Arc::new(Mutex::new(World {
            replies: replies.into_iter().collect(),
            backend: Arc::downgrade(&backend),
            log: Vec::new(),
            calls: Vec::new(),
            state: State::missing(),
        })));
        backend.state().create("a", Vec::new());
        let guest = scripted.clone();
        backend.state().stand_in = Some(Arc::new(move |call| guest.clone().answer(call).boxed()));
        let spawn = Arc::new(|task| drop(tokio::spawn(task)));
        let runtime = Runtime::new(Settings::for_tests(), Arc::new(backend.client(0)), spawn);
        (runtime, scripted)
    }

    async fn answer(self, call: Call) -> Result<Answer> {
        let record::Action::Run(_, action) = call.action else {
            panic!("the call is not about a run");
        };
        if let Action::Read { part, .. } = action {
            return Ok(Answer::Seen(self.read(part)));
        }
        self.0.lock().calls.push(action);
        let reply = self.0.lock().replies.pop_front();
        match reply {
            Some(Reply::Answer(answer)) => {
                if let Answer::Seen(seen) = &answer {
                    self.0.lock().state = seen.state.clone();
                }
                return Ok(answer);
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

    fn read(&self, part: Part) -> Observation {
        let world = self.0.lock();
        let size = world.log.len() as u64;
        let [start, bytes] = match part {
            Part::Range { start, bytes } => [start, bytes],
            Part::Last { bytes } => [size.saturating_sub(bytes), bytes],
        };
        let rest = world.log.iter().copied().skip(start.try_into().unwrap());
        Observation {
            log: LogFile::Bytes(size),
            data: rest.take(bytes.try_into().unwrap()).collect(),
            ..world.state.clone().into()
        }
    }
}
