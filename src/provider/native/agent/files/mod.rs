//! A guest's files, opened and moved through its agent.

mod compression;
mod file_system;
mod folder;
mod host;
mod pacer;
mod single;
mod transfer;

use std::sync::{Arc, Weak};

use futures::{FutureExt, TryFutureExt};
use microsandbox::protocol::fs::{
    FsData, FsEntryInfo, FsOp, FsOpenOptions, FsResponseData, FsSetAttrs,
};
use microsandbox::protocol::message::{Message, MessageType};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::pacer::{Lane, Pacer, Permit};
use super::client::{Client, Hold};
use super::file_requests::{Answer, answer, ask, info, request, response};
use super::messages::{payload, unexpected};
use crate::error::{Error, Result, protocol_error};
use crate::provider::native::helper::Helpers;
use crate::provider::{Owner, Pass};

/// Well under the agent's 1024 for a connection.
const MAX_OPEN_FILES: usize = 128;

const CHUNK_BYTES: usize = 512 * 1024;

#[derive(Clone)]
pub struct Files {
    client: Arc<Client>,
    open_files: Arc<Semaphore>,
    /// How many chunks of a transfer are in flight. Other calls queue behind them.
    window: usize,
    is_local: bool,
    pacer: Arc<Pacer>,
    reads: Lane,
    /// The connection holds both, and the helper is installed through these files.
    helpers: Weak<Helpers>,
    pub pass: Option<Pass>,
}

/// Closed when dropped.
pub struct RemoteFile {
    client: Arc<Client>,
    handle: u64,
    /// What errors call it.
    path: String,
    _permit: OwnedSemaphorePermit,
    _hold: Hold,
}

impl Files {
    pub fn new(client: Arc<Client>, helpers: Weak<Helpers>, is_local: bool) -> Self {
        Self {
            client,
            open_files: Arc::new(Semaphore::new(MAX_OPEN_FILES)),
            // Only a network has a round trip to hide.
            window: if is_local { 2 } else { 8 },
            is_local,
            pacer: Arc::new(Pacer::new(is_local)),
            reads: Lane::new(is_local),
            helpers,
            pass: None,
        }
    }

    /// `path` is what errors call it.
    async fn open_as(
        &self,
        real_path: &str,
        path: &str,
        options: FsOpenOptions,
    ) -> Result<RemoteFile> {
        let op = FsOp::OpenFile {
            path: real_path.to_owned(),
            options,
        };
        let permit = self.open_files.clone().acquire_owned().await;
        let mut permit = Some(permit.map_err(|_| self.client.lost())?);
        // The handler makes the file, so that one whose caller has gone is still closed.
        let (client, path) = (Arc::downgrade(&self.client), path.to_owned());
        let on_message = move |message: Message| match (
            response(&message, &path)?,
            client.upgrade(),
            permit.take(),
        ) {
            (Some(FsResponseData::Handle(handle)), Some(client), Some(permit)) => {
                Ok(Some(RemoteFile {
                    _hold: client.hold(),
                    client,
                    handle,
                    path: path.clone(),
                    _permit: permit,
                }))
            }
            _ => Err(unexpected(&message)),
        };
        answer(
            &self.client,
            self.client
                .request(|frames| request(frames, op), on_message),
        )
        .await
    }
}

impl RemoteFile {
    pub fn stat(&self) -> Answer<FsEntryInfo> {
        let op = FsOp::FStat {
            handle: self.handle,
        };
        info(ask(&self.client, &self.path, op))
    }

    fn set_access(&self, mode: u32, owner: Owner) -> Answer<()> {
        let op = FsOp::FSetStat {
            handle: self.handle,
            attrs: attributes(Some(mode), Some(owner)),
        };
        ask(&self.client, &self.path, op).map_ok(drop).boxed()
    }

    /// Fewer than `len` bytes means the end of the file.
    fn read(&self, offset: u64, len: usize, permit: Permit) -> Answer<Vec<u8>> {
        let op = FsOp::Read {
            handle: self.handle,
            offset,
            len: Some(len as u64),
        };
        let path = self.path.clone();
        let mut read = Vec::new();
        let on_message = move |message: Message| {
            let _until_answered = &permit;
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
            &self.client,
            self.client
                .request(|frames| request(frames, op), on_message),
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
        answer(&self.client, self.client.request(frames, on_message))
    }
}

impl Drop for RemoteFile {
    /// Nobody waits for the answer, since each write was flushed and has reported its own errors.
    fn drop(&mut self) {
        let op = FsOp::CloseHandle {
            handle: self.handle,
        };
        drop(ask(&self.client, &self.path, op));
    }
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
