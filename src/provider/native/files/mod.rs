//! The agent's file requests. They run as root, and the agent serves them in the order sent.

mod bundle;
mod host;
mod pacer;
mod transfer;
mod tree;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use microsandbox::protocol::fs::{
    FsData, FsEntryInfo, FsOp, FsOpenOptions, FsRequest, FsResponse, FsResponseData, FsSetAttrs,
};
use microsandbox::protocol::message::{Message, MessageType};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::pacer::{Pacer, Permit};
use super::link::{Frames, Hold, Link, Reply, payload, protocol_error, unexpected};
use crate::budget::within;
use crate::error::{Error, Result, summary};
use crate::guest::errno;
use crate::provider::Owner;

/// Each request is small, so an agent that takes longer than this is stuck or lying.
const REQUEST_PATIENCE: Duration = Duration::from_secs(120);
/// Well under the agent's 1024 for a connection.
const MAX_OPEN_FILES: usize = 128;

const CHUNK_BYTES: usize = 512 * 1024;
const SET_ID_BITS: u32 = 0o6000;

/// The answer to a request that is already on its way.
type Answer<T> = BoxFuture<'static, Result<T>>;

pub struct Files {
    link: Arc<Link>,
    open_files: Arc<Semaphore>,
    /// How many chunks of a transfer are in flight. Other calls queue behind them.
    window: usize,
    pacer: Pacer,
}

/// Closed when dropped.
pub struct RemoteFile {
    link: Arc<Link>,
    handle: u64,
    path: String,
    _permit: OwnedSemaphorePermit,
    _hold: Hold,
}

impl Files {
    pub fn new(link: Arc<Link>, is_local: bool) -> Self {
        Self {
            link,
            open_files: Arc::new(Semaphore::new(MAX_OPEN_FILES)),
            // Only a network has a round trip to hide.
            window: if is_local { 2 } else { 8 },
            pacer: Pacer::default(),
        }
    }

    /// `None` if nothing is there.
    pub async fn stat(&self, path: &str) -> Result<Option<FsEntryInfo>> {
        let op = FsOp::Stat {
            path: path.to_owned(),
            follow_symlink: true,
        };
        unless_missing(info(ask(&self.link, path, op)).await)
    }

    pub async fn open(&self, path: &str, options: FsOpenOptions) -> Result<RemoteFile> {
        let op = FsOp::OpenFile {
            path: path.to_owned(),
            options,
        };
        self.open_handle(path, op).await
    }

    /// A microVM boots without `/dev/stdout` and its kin, so root's writes there would go to a new
    /// file, and anyone else's fail. Where they exist this fails, and nobody waits to hear of it.
    pub fn link_standard_streams(&self) {
        for (descriptor, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
            let op = FsOp::Symlink {
                target: format!("/proc/self/fd/{descriptor}"),
                link_path: format!("/dev/{name}"),
            };
            drop(ask(&self.link, name, op));
        }
    }

    /// Makes a folder and its parents, where they are missing.
    fn make_folders(&self, path: &str) -> Answer<Option<FsResponseData>> {
        let op = FsOp::Mkdir {
            path: path.to_owned(),
            mode: None,
        };
        ask(&self.link, path, op)
    }

    /// Opens a file or a folder. `path` is what errors call it.
    async fn open_handle(&self, path: &str, op: FsOp) -> Result<RemoteFile> {
        let permit = self.open_files.clone().acquire_owned().await;
        let mut permit = Some(permit.map_err(|_| self.link.lost())?);
        // The handler makes the file, so that one whose caller has gone is still closed.
        let (link, path) = (Arc::downgrade(&self.link), path.to_owned());
        let on_message = move |message: Message| match (
            response(&message, &path)?,
            link.upgrade(),
            permit.take(),
        ) {
            (Some(FsResponseData::Handle(handle)), Some(link), Some(permit)) => {
                Ok(Some(RemoteFile {
                    _hold: link.hold(),
                    link,
                    handle,
                    path: path.clone(),
                    _permit: permit,
                }))
            }
            _ => Err(unexpected(&message)),
        };
        answer(
            &self.link,
            self.link.request(|frames| request(frames, op), on_message),
        )
        .await
    }
}

impl RemoteFile {
    pub fn stat(&self) -> Answer<FsEntryInfo> {
        let op = FsOp::FStat {
            handle: self.handle,
        };
        info(ask(&self.link, &self.path, op))
    }

    fn set_stat(&self, attrs: FsSetAttrs) -> Answer<()> {
        let op = FsOp::FSetStat {
            handle: self.handle,
            attrs,
        };
        ask(&self.link, &self.path, op).map_ok(drop).boxed()
    }

    /// Leaves out the set-id bits, which a new owner or a write would clear.
    fn set_access(&self, mode: Option<u32>, owner: Option<Owner>) -> Option<Answer<()>> {
        let attrs = attributes(mode.map(|mode| mode & !SET_ID_BITS), owner);
        (mode.is_some() || owner.is_some()).then(|| self.set_stat(attrs))
    }

    fn set_id_bits(&self, mode: Option<u32>) -> Option<Answer<()>> {
        let mode = mode.filter(|mode| mode & SET_ID_BITS != 0);
        mode.map(|mode| self.set_stat(attributes(Some(mode), None)))
    }

    /// Fewer than `len` bytes means the end of the file.
    pub fn read(&self, offset: u64, len: usize) -> Answer<Vec<u8>> {
        let op = FsOp::Read {
            handle: self.handle,
            offset,
            len: Some(len as u64),
        };
        let path = self.path.clone();
        let mut read = Vec::new();
        let on_message = move |message: Message| {
            if message.t != MessageType::FsData {
                return response(&message, &path).map(|_| Some(std::mem::take(&mut read)));
            }
            let FsData { data } = payload(&message)?;
            if read.len() + data.len() > len {
                return Err(protocol_error(format!(
                    "the agent sent more of {path} than was asked for"
                )));
            }
            if read.is_empty() {
                read = data;
            } else {
                read.extend(data);
            }
            Ok(None)
        };
        answer(
            &self.link,
            self.link.request(|frames| request(frames, op), on_message),
        )
    }

    /// `data` must fit in a frame, and must not be empty.
    fn write(&self, offset: u64, data: Vec<u8>, permit: Permit) -> Answer<()> {
        let op = FsOp::Write {
            handle: self.handle,
            offset,
            len: Some(data.len() as u64),
        };
        let frames = |frames| {
            request(frames, op)?
                .add(MessageType::FsData, &FsData { data })?
                .add(MessageType::FsData, &FsData { data: Vec::new() })
        };
        let path = self.path.clone();
        let on_message = move |message| {
            let _until_answered = &permit;
            response(&message, &path).map(|_| Some(()))
        };
        answer(&self.link, self.link.request(frames, on_message))
    }
}

impl Drop for RemoteFile {
    /// Nobody waits for the answer, since each write was flushed and has reported its own errors.
    fn drop(&mut self) {
        let op = FsOp::CloseHandle {
            handle: self.handle,
        };
        drop(ask(&self.link, &self.path, op));
    }
}

fn request(frames: Frames, op: FsOp) -> Result<Frames> {
    frames.add(MessageType::FsRequest, &FsRequest { op })
}

/// Sends a request whose answer is one frame. `path` is for its error.
fn ask(link: &Arc<Link>, path: &str, op: FsOp) -> Answer<Option<FsResponseData>> {
    let path = path.to_owned();
    let on_message = move |message| response(&message, &path).map(Some);
    answer(link, link.request(|frames| request(frames, op), on_message))
}

fn answer<T: Send + 'static>(link: &Arc<Link>, sent: Result<Reply<T>>) -> Answer<T> {
    let link = link.clone();
    let answered = async move {
        let mut reply = sent?;
        within(REQUEST_PATIENCE, reply.wait())
            .await
            .unwrap_or_else(|| {
                link.give_up(format!(
                    "a file request went unanswered for {REQUEST_PATIENCE:?}"
                ));
                Err(link.lost())
            })
    };
    answered.boxed()
}

fn info(answer: Answer<Option<FsResponseData>>) -> Answer<FsEntryInfo> {
    let info = answer.map(|data| match data? {
        Some(FsResponseData::Stat(info)) => Ok(info),
        _ => Err(protocol_error(
            "the agent answered a stat with something else",
        )),
    });
    info.boxed()
}

fn response(message: &Message, path: &str) -> Result<Option<FsResponseData>> {
    if message.t != MessageType::FsResponse {
        return Err(unexpected(message));
    }
    let FsResponse { ok, error, data } = payload(message)?;
    if ok {
        return Ok(data);
    }
    let error = error.unwrap_or_default();
    Err(Error::guest_file(path, errno_in(&error), &summary(&error)))
}

/// The agent's errors are text, which ends with the guest's errno if there was one.
fn errno_in(error: &str) -> Option<&'static str> {
    let (_, number) = error.strip_suffix(')')?.rsplit_once("(os error ")?;
    errno::name(number.parse().ok()?)
}

fn fs_error(path: &str, problem: &str) -> Error {
    Error::guest_file(path, None, problem)
}

fn attributes(mode: Option<u32>, owner: Option<Owner>) -> FsSetAttrs {
    FsSetAttrs {
        mode,
        uid: owner.map(|owner| owner.uid),
        gid: owner.map(|owner| owner.gid),
        ..FsSetAttrs::default()
    }
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.errno() == Some("ENOENT") => Ok(None),
        outcome => outcome.map(Some),
    }
}
