//! The agent's file requests. They run as root, and the agent serves them in the order sent.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use microsandbox::protocol::fs::{FsEntryInfo, FsOp, FsRequest, FsResponse, FsResponseData};
use microsandbox::protocol::message::{Message, MessageType};

use super::client::{Client, Reply};
use super::messages::{Frames, payload, unexpected};
use crate::budget::within;
use crate::error::{Error, Result, protocol_error, summary};
use crate::guest::errno;
use crate::provider::REQUEST_TIMEOUT;

/// The answer to a request that is already on its way.
pub type Answer<T> = BoxFuture<'static, Result<T>>;

/// `None` if nothing is there.
pub async fn stat(client: &Arc<Client>, path: &str) -> Result<Option<FsEntryInfo>> {
    let op = FsOp::Stat {
        path: path.to_owned(),
        follow_symlink: true,
    };
    unless_missing(info(ask(client, path, op)).await)
}

/// A microVM boots without `/dev/stdout` and its kin, so root's writes there would go to a new
/// file, and anyone else's fail. Where they exist this fails, and nobody waits to hear of it.
pub fn link_standard_streams(client: &Arc<Client>) {
    for (descriptor, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        let op = FsOp::Symlink {
            target: format!("/proc/self/fd/{descriptor}"),
            link_path: format!("/dev/{name}"),
        };
        drop(ask(client, name, op));
    }
}

pub fn request(frames: Frames, op: FsOp) -> Result<Frames> {
    frames.add(MessageType::FsRequest, &FsRequest { op })
}

/// Sends a request whose answer is one frame. `path` is for its error.
pub fn ask(client: &Arc<Client>, path: &str, op: FsOp) -> Answer<Option<FsResponseData>> {
    let path = path.to_owned();
    let on_message = move |message| response(&message, &path).map(Some);
    answer(
        client,
        client.request(|frames| request(frames, op), on_message),
    )
}

pub fn answer<T: Send + 'static>(client: &Arc<Client>, sent: Result<Reply<T>>) -> Answer<T> {
    let client = client.clone();
    let answered = async move {
        let mut reply = sent?;
        within(REQUEST_TIMEOUT, reply.wait())
            .await
            .unwrap_or_else(|| {
                client.give_up(format!(
                    "a file request went unanswered for {REQUEST_TIMEOUT:?}"
                ));
                Err(client.lost())
            })
    };
    answered.boxed()
}

pub fn info(answer: Answer<Option<FsResponseData>>) -> Answer<FsEntryInfo> {
    let info = answer.map(|data| match data? {
        Some(FsResponseData::Stat(info)) => Ok(info),
        _ => Err(protocol_error(
            "the agent answered a stat with something else",
        )),
    });
    info.boxed()
}

pub fn response(message: &Message, path: &str) -> Result<Option<FsResponseData>> {
    if message.t != MessageType::FsResponse {
        return Err(unexpected(message));
    }
    let FsResponse { ok, error, data } = payload(message)?;
    if ok {
        return Ok(data);
    }
    let error = error.unwrap_or_default();
    Err(Error::guest_file(
        path,
        errno::ending(&error),
        &summary(&error),
    ))
}

pub fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.errno() == Some("ENOENT") => Ok(None),
        outcome => outcome.map(Some),
    }
}
