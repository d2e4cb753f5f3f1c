//! The client of one running helper: how a call to it is made, and what its failures mean.

mod files;
mod folder;
mod process;
pub mod records;
mod socket;
mod supervisor;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use guest_protocol::channel::{Broken, Channel, Receiver, Revocation, Stream};
use guest_protocol::{Errno, Failure, Reply, Request};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

pub use self::files::{FileReader, FileWriter};
pub use self::folder::Folder;
pub use self::process::{Events, Output, Process, ProcessInput, Program, Screen, shell_refusal};
pub use self::socket::{Listener, Socket};
pub use self::supervisor::HelperSupervisor;
pub use self::tools::{Tool, tool_error};

use super::{Owner, Pass, REQUEST_TIMEOUT};
use crate::budget::within;
use crate::error::{Error, Result, SdkClass, protocol_error, summary};
use crate::guest::errno;

/// For every reply but a listing. The largest is a path.
const MAX_REPLY_BYTES: usize = 8192;
/// For the text of a request. It is more than the guest's kernel takes of any.
const MAX_REQUEST_BYTES: usize = 3 << 20;

/// What a provider gives a helper's client.
#[async_trait]
pub trait Session: Send + Sync {
    fn channel(&self) -> &Channel;

    fn sandbox_name(&self) -> &str;

    /// Told of each call, so that one which is given up early still shows a connection to be dead.
    fn expect_answer(&self);

    /// Why the channel closed.
    fn lost(&self) -> Error;

    /// The user, the folder and the `HOME` of a command that names none of its own.
    async fn user(&self) -> Result<String>;
    async fn workdir(&self) -> Result<String>;
    fn home(&self) -> Option<String>;

    fn tools_path(&self) -> &'static str;

    /// Does nothing if they have been installed since that time.
    async fn install_tools(&self, missing_at: Instant) -> Result<()>;
}

pub struct Helper {
    session: Arc<dyn Session>,
    pass: Option<Pass>,
}

impl Helper {
    pub fn new(session: impl Session + 'static) -> Arc<Self> {
        let (session, pass) = (Arc::new(session), None);
        Arc::new(Self { session, pass })
    }

    /// The same helper, for calls with this pass.
    pub fn under(&self, pass: Option<Pass>) -> Arc<Self> {
        let session = self.session.clone();
        Arc::new(Self { session, pass })
    }

    pub fn is_running(&self) -> bool {
        !self.session.channel().is_closed()
    }

    /// `given`, or else the user who runs the sandbox's commands.
    pub async fn user(&self, given: Option<&str>) -> Result<String> {
        Ok(match given {
            Some(user) => user.to_owned(),
            None => self.session.user().await?,
        })
    }

    /// Where a command with no `cwd` runs.
    pub async fn workdir(&self) -> Result<String> {
        self.session.workdir().await
    }

    /// Only the guest can turn a user's name into ids.
    pub async fn ids_of(&self, user: Option<&str>) -> Result<Owner> {
        let user = self.user(user).await?;
        check_size("user", user.len())?;
        let request = Request::Identify { user: user.clone() };
        let ids = self.ask(&request).await?;
        ids.map_err(|failure| unknown_user(&user, &failure))
    }

    /// Sends the request now. What `prepare` sends goes with it.
    fn call<const STREAMS: usize, T>(
        &self,
        request: &Request,
        prepare: impl FnOnce([Stream; STREAMS]) -> T,
    ) -> T {
        self.session.expect_answer();
        self.session.channel().open(|streams: [Stream; STREAMS]| {
            let pass = self.pass.as_ref().map(|pass| &pass.key);
            streams[0].sender.send(&(pass, request));
            prepare(streams)
        })
    }

    /// For a request after which we send nothing.
    fn request(&self, request: &Request) -> Receiver {
        self.call(request, |[stream]| {
            stream.sender.end();
            stream.receiver
        })
    }

    /// For a request that has one small reply, which should come soon.
    async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<Reply<T>> {
        promptly(self.reply(&mut self.request(request), MAX_REPLY_BYTES)).await
    }

    /// # Cancel safety
    /// Dropping this loses nothing.
    async fn reply<T: DeserializeOwned>(
        &self,
        replies: &mut Receiver,
        max_bytes: usize,
    ) -> Result<Reply<T>> {
        let reply = replies.receive(max_bytes).await;
        (reply.and_then(|reply| reply.ok_or(Broken::Malformed))).map_err(|broken| self.lost(broken))
    }

    /// For a stream that the helper had no reason to give up.
    fn lost(&self, broken: Broken) -> Error {
        let name = self.session.sandbox_name();
        match (broken, &self.pass) {
            (Broken::Closed, _) => self.session.lost(),
            (Broken::Peer(_), _) => protocol_error("the helper gave a call up without an answer"),
            (Broken::Revoked(Revocation::LeaseLost), Some(pass)) => pass.lost(name),
            (Broken::Revoked(Revocation::TimeUp), _) => Error::TimeUp {
                name: name.to_owned(),
                limit: "lifetimeMs",
            },
            (Broken::Malformed | Broken::Revoked(Revocation::LeaseLost), _) => unfitting(),
        }
    }

    /// For a call that stays open, and has nothing more to say.
    fn check_open(&self, replies: &Receiver) -> Result<()> {
        match replies.read(0).now_or_never() {
            Some(Err(broken)) => Err(self.lost(broken)),
            Some(Ok(_)) => Err(unfitting()),
            None => Ok(()),
        }
    }
}

pub fn unfitting() -> Error {
    protocol_error("the helper's answer is unexpected or malformed")
}

fn check_size(field: &str, bytes: usize) -> Result<()> {
    if bytes > MAX_REQUEST_BYTES {
        return Err(Error::TooLarge {
            field: field.to_owned(),
            bytes,
            limit_bytes: MAX_REQUEST_BYTES,
        });
    }
    Ok(())
}

/// A guest must not hold up for ever a call that has little to do.
async fn promptly<T>(answer: impl Future<Output = Result<T>>) -> Result<T> {
    answered_within(REQUEST_TIMEOUT, answer).await
}

async fn answered_within<T>(limit: Duration, answer: impl Future<Output = Result<T>>) -> Result<T> {
    within(limit, answer).await.unwrap_or_else(|| {
        Err(SdkClass::HELPER_FAILED.error(format!(
            "The helper in the sandbox gave a call no answer for {limit:?}, so the outcome is unknown"
        )))
    })
}

fn name_of(number: Errno) -> &'static str {
    errno::name(number.into()).unwrap_or("EIO")
}

/// It has the class and the words that the agent's own refusal has.
fn unknown_user(user: &str, failure: &Failure) -> Error {
    let problem = match failure {
        Failure::UnknownGroup => "guest group not found".to_owned(),
        Failure::Os(number) => format!("{} in looking up the guest user", name_of(*number)),
        _ => "guest user not found".to_owned(),
    };
    let user = summary(user);
    SdkClass::GENERIC.error(format!("[ExecFailed] exec failed: {problem}: {user}"))
}
