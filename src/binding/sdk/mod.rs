//! Calls into an injected SDK, as requests that `ts/sdk-calls.ts` carries out.

mod objects;
mod statics;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub use statics::JsSdk;

use super::call::Call;
use super::input::Input;
use super::mailbox::Mailbox;
use super::value::{Value, object};
use crate::error::{Error, Foreign, Result, Thrown};
use crate::provider::injected::SdkCall;

/// Gets whether the request succeeded, and its value or what it threw.
type OnReply = Box<dyn FnOnce(bool, &Input) + Send>;

/// The requests that JavaScript has yet to answer.
#[derive(Default)]
pub struct Requests {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u32,
    waiting: HashMap<u32, OnReply>,
}

/// An answer, which can be read only while JavaScript is handing it over.
struct Reply<'a, 'js> {
    value: &'a Input<'js>,
    mailbox: &'a Arc<Mailbox>,
}

impl Requests {
    /// Sends the request when first polled. `read` runs even if the caller has gone by then, so
    /// that what JavaScript kept for it is released.
    fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        op: &'static str,
        args: Value,
        read: impl FnOnce(Reply) -> Result<T> + Send + 'static,
    ) -> SdkCall<T> {
        let requests = self.clone();
        let asked = async move {
            let caller = Call::current().ok_or(Error::Aborted)?.caller.clone();
            let (answer, answered) = oneshot::channel();
            let mailbox = caller.mailbox.clone();
            let id = requests.register(Box::new(move |succeeded, value| {
                let reply = Reply {
                    value,
                    mailbox: &mailbox,
                };
                let _ = answer.send(if succeeded {
                    read(reply)
                } else {
                    reply.thrown().and_then(Err)
                });
            }));
            caller.post("request", object! { "id": id, "op": op, "args": args });
            answered.await.unwrap_or(Err(Error::Aborted))
        };
        asked.boxed()
    }

    fn tell(self: &Arc<Self>, op: &'static str, args: Value) -> SdkCall<()> {
        self.ask(op, args, |_| Ok(()))
    }

    fn register(&self, on_reply: OnReply) -> u32 {
        let mut state = self.state.lock();
        state.last_id = state.last_id.wrapping_add(1);
        let id = state.last_id;
        state.waiting.insert(id, on_reply);
        id
    }

    pub fn reply(&self, id: u32, succeeded: bool, value: &Input) {
        let on_reply = self.state.lock().waiting.remove(&id);
        if let Some(on_reply) = on_reply {
            on_reply(succeeded, value);
        }
    }

    pub fn clear(&self) {
        let waiting = std::mem::take(&mut self.state.lock().waiting);
        drop(waiting);
    }
}

impl Reply<'_, '_> {
    /// The value that JavaScript keeps under the reply's `kept` id.
    fn kept(&self) -> Result<Kept> {
        Ok(Kept {
            id: self.value.get("kept")?.u32()?,
            mailbox: self.mailbox.clone(),
        })
    }

    fn thrown(&self) -> Result<Error> {
        let text = |key| Ok::<_, Error>(self.value.get(key)?.loose_string().ok());
        Ok(Error::Thrown(Arc::new(Thrown {
            value: Box::new(self.kept()?),
            is_object: self.value.get("isObject")?.flag()?,
            code: text("code")?,
            name: text("name")?,
            message: text("message")?.unwrap_or_default(),
        })))
    }
}

struct Kept {
    id: u32,
    mailbox: Arc<Mailbox>,
}

impl Foreign for Kept {
    fn id(&self) -> u32 {
        self.id
    }
}

impl fmt::Debug for Kept {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "JavaScript value {}", self.id)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.mailbox
            .post(object! { "type": "release", "value": self.id });
    }
}
