//! File calls, and files that are read or written piece by piece.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use guest_protocol::channel::{Broken, Receiver, Stream};
use guest_protocol::fs::{
    Actor, Call, Destination, Loan, MAX_LISTING_BYTES, Opened, Read, Step, Written,
};
use guest_protocol::{Failure, Request};
use serde::de::DeserializeOwned;

use super::{Helper, MAX_REPLY_BYTES, check_size, name_of, promptly, unknown_user};
use crate::budget::within;
use crate::error::{Error, Result, SdkClass};
use crate::guest::errno;
use crate::provider::REQUEST_TIMEOUT;

const PIECE_BYTES: usize = 256 * 1024;
/// A file that has arrived is then copied into place, at no less than this pace.
const SLOWEST_BYTES_PER_S: u64 = 1 << 20;

impl Helper {
    /// For a call that has one reply. `path` is what an error calls it.
    pub async fn file_call<T: DeserializeOwned>(
        &self,
        actor: &Actor,
        path: &str,
        call: Call,
    ) -> Result<T> {
        check_request(actor, path)?;
        // These take as long as their files are large or many.
        let is_long = matches!(call, Call::Copy { .. } | Call::Remove { .. });
        let max_bytes = match call {
            Call::List { .. } => MAX_LISTING_BYTES + MAX_REPLY_BYTES,
            Call::ReadLent { bytes, .. } => bytes as usize + MAX_REPLY_BYTES,
            _ => MAX_REPLY_BYTES,
        };
        let mut replies = self.request(&file_request(actor, call));
        let reply = self.reply(&mut replies, max_bytes);
        let reply = match is_long {
            true => reply.await,
            false => promptly(reply).await,
        };
        reply?.map_err(|failure| file_error(actor, path, &failure))
    }

    /// Ends once the file is open.
    pub async fn open_reader(self: &Arc<Self>, actor: &Actor, read: Read) -> Result<FileReader> {
        let path = read.path.clone();
        check_request(actor, &path)?;
        (self.start_reader(&file_request(actor, Call::Read(read)), actor, path)).await
    }

    pub(super) async fn start_reader(
        self: &Arc<Self>,
        request: &Request,
        actor: &Actor,
        path: String,
    ) -> Result<FileReader> {
        let mut content = self.request(request);
        let opened = promptly(self.reply(&mut content, MAX_REPLY_BYTES)).await?;
        let Opened { loan } = opened.map_err(|failure| file_error(actor, &path, &failure))?;
        Ok(FileReader {
            helper: self.clone(),
            content,
            path,
            loan,
        })
    }

    /// `first_steps` leave together with the request.
    pub fn open_writer(
        self: &Arc<Self>,
        actor: &Actor,
        first_steps: impl FnOnce(&mut FileWriter) -> Result<()>,
    ) -> Result<FileWriter> {
        check_request(actor, "")?;
        self.call(&file_request(actor, Call::Write), |[stream]| {
            let mut writer = FileWriter {
                helper: self.clone(),
                actor: actor.clone(),
                stream,
                paths: Vec::new(),
                unconfirmed_bytes: 0,
            };
            first_steps(&mut writer).map(|()| writer)
        })
    }
}

fn check_request(actor: &Actor, path: &str) -> Result<()> {
    if let Actor::User(user) = actor {
        check_size("user", user.len())?;
    }
    check_size("path", path.len())
}

fn file_request(actor: &Actor, call: Call) -> Request {
    let actor = actor.clone();
    Request::File { actor, call }
}

/// Dropping it closes the file.
pub struct FileReader {
    helper: Arc<Helper>,
    content: Receiver,
    /// What errors call it.
    pub path: String,
    /// If it is set, the content is to be read there, while this reader is kept.
    pub loan: Option<Loan>,
}

impl FileReader {
    /// The agent goes on reading a file after its loan has been revoked, so this must follow each read.
    pub fn check_loan(&self) -> Result<()> {
        match self.content.read(0).now_or_never() {
            Some(Err(broken @ Broken::Revoked(_))) => Err(self.helper.lost(broken)),
            _ => Ok(()),
        }
    }

    /// `None` at the end.
    ///
    /// # Cancel safety
    /// Dropping this loses nothing.
    pub async fn read(&self, max_bytes: usize) -> Result<Option<Bytes>> {
        promptly(async {
            (self.content.read(max_bytes).await).map_err(|broken| match broken {
                Broken::Peer(number) => os_error(&self.path, name_of(number)),
                broken => self.helper.lost(broken),
            })
        })
        .await
    }
}

/// Writes files in order. No step waits for an answer unless it says so, and a step that fails is
/// reported by a later one. Dropping it leaves a file that was not closed as it was, unless that is
/// streamed.
pub struct FileWriter {
    helper: Arc<Helper>,
    actor: Actor,
    stream: Stream,
    paths: Vec<String>,
    unconfirmed_bytes: u64,
}

impl FileWriter {
    pub fn open(&mut self, destination: Destination) -> Result<()> {
        check_size("path", destination.path.len())?;
        self.paths.push(destination.path.clone());
        self.stream.sender.send(&Step::Open(destination));
        Ok(())
    }

    /// For no more than a piece, or after [`room`](Self::room).
    pub fn push(&mut self, data: &[u8]) {
        self.unconfirmed_bytes += data.len() as u64;
        (self.stream.sender).send(&Step::Data(Bytes::copy_from_slice(data)));
    }

    /// Waits while the guest is behind.
    pub async fn write(&mut self, data: &[u8]) -> Result<()> {
        for piece in data.chunks(PIECE_BYTES) {
            self.room().await?;
            self.push(piece);
        }
        Ok(())
    }

    pub async fn room(&mut self) -> Result<()> {
        let room = within(self.time_limit(), self.stream.sender.room()).await;
        match room.ok_or_else(no_answer)? {
            Ok(()) => Ok(()),
            Err(_) => {
                Err((self.answer().await.err())
                    .unwrap_or_else(|| self.helper.lost(Broken::Malformed)))
            }
        }
    }

    /// Says that the open file's content is whole. `lent_bytes` is how much of it the agent wrote.
    pub fn close(&mut self, lent_bytes: u64) {
        self.unconfirmed_bytes += lent_bytes;
        self.stream.sender.send(&Step::Close);
    }

    /// Where the agent may write the open file's content. `None` if it has to be written here.
    pub async fn borrow(&mut self) -> Result<Option<Loan>> {
        self.stream.sender.send(&Step::Borrow);
        match self.answer().await? {
            Written::Lent(loan) => Ok(loan),
            _ => Err(self.helper.lost(Broken::Malformed)),
        }
    }

    /// Once a loan has been revoked, its path may lead to another file.
    pub fn check_loan(&self) -> Result<()> {
        match self.stream.sender.room().now_or_never() {
            Some(Err(broken @ Broken::Revoked(_))) => Err(self.helper.lost(broken)),
            _ => Ok(()),
        }
    }

    /// Waits until every step so far has been carried out.
    pub async fn confirm(&mut self) -> Result<()> {
        self.stream.sender.send(&Step::Confirm);
        self.confirmation().await
    }

    /// Says that no step follows.
    pub fn end(&self) {
        self.stream.sender.end();
    }

    /// Ends the steps, and waits until they have been carried out.
    pub async fn finish(&mut self) -> Result<()> {
        self.end();
        self.confirmation().await
    }

    async fn confirmation(&mut self) -> Result<()> {
        match self.answer().await? {
            Written::Confirmed => Ok(()),
            _ => Err(self.helper.lost(Broken::Malformed)),
        }
    }

    async fn answer(&mut self) -> Result<Written> {
        let limit = self.time_limit();
        let reply = (self.helper).reply(&mut self.stream.receiver, MAX_REPLY_BYTES);
        let (file, failure) = match within(limit, reply).await.ok_or_else(no_answer)?? {
            Ok(Written::Failed { file, failure }) => (file as usize, failure),
            Ok(written) => return Ok(written),
            Err(failure) => (0, failure),
        };
        Err(match self.paths.get(file) {
            Some(path) => file_error(&self.actor, path, &failure),
            None => self.helper.lost(Broken::Malformed),
        })
    }

    fn time_limit(&self) -> Duration {
        let for_copying = Duration::from_secs(self.unconfirmed_bytes / SLOWEST_BYTES_PER_S);
        REQUEST_TIMEOUT + for_copying
    }
}

fn no_answer() -> Error {
    SdkClass::HELPER_FAILED
        .error("The helper in the sandbox stopped answering a write, so the outcome is unknown")
}

pub(super) fn os_error(path: &str, name: &'static str) -> Error {
    Error::guest_file(path, Some(name), errno::meaning(name))
}

pub(super) fn file_error(actor: &Actor, path: &str, failure: &Failure) -> Error {
    match (failure, actor) {
        (Failure::Os(number) | Failure::Cwd(number), _) => os_error(path, name_of(*number)),
        (Failure::Fifo, _) => Error::guest_file(
            path,
            Some("ENXIO"),
            "it is a FIFO, and opening that would wait",
        ),
        (Failure::PlantedLink { uid }, _) => Error::guest_file(
            path,
            Some("EACCES"),
            &format!(
                "a link that belongs to the guest's user {uid} leads where that user has no such right. If that place is meant, give its own path"
            ),
        ),
        (Failure::UnknownUser | Failure::UnknownGroup, Actor::User(user)) => {
            unknown_user(user, failure)
        }
        _ => os_error(path, "EIO"),
    }
}
