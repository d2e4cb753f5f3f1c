//! Calls into an injected SDK, as requests that `ts/injected/sdk-calls.ts` carries out.

mod objects;
mod requests;
mod statics;

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use relay_macros::FromJs;
use tokio::sync::oneshot;

pub use statics::JsSdk;

use super::call::ActiveCall;
use super::input::{FromJs, Input};
use super::mailbox::{CallEvent, Event, Mailbox};
use crate::data::ToJs;
use crate::data::declare;
use crate::error::{Error, Foreign, Result, Thrown};
use crate::provider::injected::SdkCall;

pub trait Request: ToJs {
    const OP: &str;
    type Reply: FromJs + Send + 'static;
}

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

/// What the core needs in order to classify it.
#[derive(FromJs)]
pub struct ThrownValue {
    kept: Kept,
    is_object: bool,
    #[js(read = if_string, ts = "unknown | undefined")]
    code: Option<String>,
    #[js(read = if_string, ts = "unknown | undefined")]
    name: Option<String>,
    #[js(read = if_string)]
    message: Option<String>,
}

fn if_string(input: &Input) -> Result<Option<String>> {
    Ok(input.loose_string().ok())
}

impl Requests {
    /// Sends the request when first polled. The reply is read even if the caller has gone by then,
    /// so that what JavaScript kept for it is released.
    fn ask<R: Request>(self: &Arc<Self>, request: R) -> SdkCall<R::Reply> {
        let (requests, op, args) = (self.clone(), R::OP, request.to_js());
        let asked = async move {
            let caller = ActiveCall::current().ok_or(Error::Aborted)?.caller.clone();
            let (answer, answered) = oneshot::channel();
            let id = requests.register(Box::new(move |succeeded, value| {
                let thrown = || ThrownValue::read(value).and_then(|thrown| Err(thrown.into()));
                let _ = answer.send(if succeeded {
                    R::Reply::read(value)
                } else {
                    thrown()
                });
            }));
            caller.post(CallEvent::Request { id, op, args });
            answered.await.unwrap_or(Err(Error::Aborted))
        };
        asked.boxed()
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
            // Nobody above catches what a getter threw. The waiting call has an error for it.
            value.clear_exception();
        }
    }

    pub fn clear(&self) {
        let waiting = std::mem::take(&mut self.state.lock().waiting);
        drop(waiting);
    }
}

impl From<ThrownValue> for Error {
    fn from(thrown: ThrownValue) -> Self {
        Self::Thrown(Arc::new(Thrown {
            value: Box::new(thrown.kept),
            is_object: thrown.is_object,
            code: thrown.code,
            name: thrown.name,
            message: thrown.message.unwrap_or_default(),
        }))
    }
}

/// A value that JavaScript keeps under this id until this is dropped.
pub struct Kept {
    id: u32,
    mailbox: Arc<Mailbox>,
}

declare!("number": Kept);

impl FromJs for Kept {
    fn read(id: &Input) -> Result<Self> {
        Ok(Self {
            id: u32::read(id)?,
            mailbox: id.origin.caller.mailbox.clone(),
        })
    }
}

impl Foreign for Kept {
    fn id(&self) -> u32 {
        self.id
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.mailbox.post(Event::Release { kept: self.id });
    }
}
