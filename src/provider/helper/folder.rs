//! Calls about one folder that is being copied.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, TryStreamExt};
use guest_protocol::channel::Receiver;
use guest_protocol::fs::Actor;
use guest_protocol::tree::{self, Batch, Call, Page, Survey, Upload};
use guest_protocol::{Failure, Reply, Request};
use serde::de::DeserializeOwned;

use super::files::file_error;
use super::{FileReader, Helper, MAX_REPLY_BYTES, answered_within, check_size, name_of};
use crate::error::{Error, Result, SdkClass, summary};
use crate::guest::errno;
use crate::provider::{REQUEST_TIMEOUT, Uploaded, join, not_a_folder};

/// For a page of the longest names.
const MAX_PAGE_BYTES: usize = 256 * 1024;
/// The most that the guest may take to link, write or remove one entry.
const TIME_PER_ENTRY: Duration = Duration::from_millis(10);

pub struct Folder {
    helper: Arc<Helper>,
    top: String,
}

impl Helper {
    pub fn folder(self: Arc<Self>, top: &str) -> Result<Folder> {
        check_size("guestDir", top.len())?;
        let top = top.to_owned();
        Ok(Folder { helper: self, top })
    }
}

impl Folder {
    fn request(&self, call: Call) -> Request {
        let top = self.top.clone();
        Request::Tree { top, call }
    }

    /// The path is quoted, since the guest may have chosen it.
    fn error(&self, path: &str, failure: &Failure) -> Error {
        let path = join(&self.top, path);
        match *failure {
            Failure::Os(number) if name_of(number) == "ENOTDIR" => not_a_folder(&path),
            _ => file_error(&Actor::Transfer, &format!("{path:?}"), failure),
        }
    }

    /// For a call with one reply, which may take `hold` longer than most.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        call: Call,
        max_bytes: usize,
        hold: Duration,
    ) -> Result<T> {
        let mut replies = self.helper.request(&self.request(call));
        let reply = self.helper.reply(&mut replies, max_bytes + MAX_REPLY_BYTES);
        let reply = answered_within(REQUEST_TIMEOUT + hold, reply).await?;
        reply.map_err(|failure| self.error("", &failure))
    }

    pub fn survey(self, survey: Survey) -> impl Stream<Item = Result<Page>> {
        let folder = survey.folder.clone();
        let pages = self.helper.request(&self.request(Call::Survey(survey)));
        let next = async |(this, folder, mut pages): (Self, String, Receiver)| {
            let page = async {
                let page = pages.receive::<Reply<Page>>(MAX_PAGE_BYTES).await;
                page.map_err(|broken| this.helper.lost(broken))
            };
            let page = answered_within(REQUEST_TIMEOUT, page).await?.transpose();
            let page = page.map_err(|failure| this.error(&folder, &failure))?;
            Ok(page.map(|page| (page, (this, folder, pages))))
        };
        stream::try_unfold((self, folder, pages), next)
    }

    pub async fn open_reader(&self, path: String) -> Result<FileReader> {
        let shown = format!("{:?}", join(&self.top, &path));
        let request = self.request(Call::Read(path));
        self.helper
            .start_reader(&request, &Actor::Transfer, shown)
            .await
    }

    pub async fn upload(
        &self,
        upload: Upload,
        entries: usize,
        mut batches: BoxStream<'_, Result<Batch>>,
    ) -> Result<Uploaded> {
        let is_atomic = upload.replaces.is_some();
        let limit = REQUEST_TIMEOUT + TIME_PER_ENTRY * entries.try_into().unwrap_or(u32::MAX);
        let stream = (self.helper).call(&self.request(Call::Upload(upload)), |[stream]| stream);
        let (sender, mut replies) = (stream.sender, stream.receiver);
        let send = async {
            // Once the guest takes no more, its reply says why.
            while answered_within(limit, async { Ok(sender.room().await.is_ok()) }).await?
                && let Some(batch) = batches.try_next().await?
            {
                sender.send(&batch);
            }
            sender.end();
            answered_within(limit, pending()).await
        };
        let max_bytes = MAX_REPLY_BYTES + entries * (size_of::<u64>() + 3);
        let reply = tokio::select! {
            biased;
            reply = self.helper.reply(&mut replies, max_bytes) => reply?,
            failed = send => return failed,
        };
        let not_copied = |cause: &str| {
            SdkClass::HELPER_FAILED.error(format!(
                "An `atomic` upload could not link the destination's files into a folder beside it, so nothing has changed: {cause}"
            ))
        };
        let is_fixed = |number| is_atomic && matches!(name_of(number), "EXDEV" | "EBUSY");
        Err(match reply {
            Ok(tree::Uploaded::Done { deleted, versions }) => {
                return Ok(Uploaded { deleted, versions });
            }
            Ok(tree::Uploaded::Failed { path, failure }) => self.error(&summary(&path), &failure),
            Ok(tree::Uploaded::NotCopied(Some(number))) | Err(Failure::Os(number))
                if is_fixed(number) =>
            {
                let problem = "it is or holds a mount point, or is a folder of the image, which cannot be renamed. Give `atomic` a folder inside it";
                Error::guest_file(
                    format_args!("{:?}", self.top),
                    Some(name_of(number)),
                    problem,
                )
            }
            Ok(tree::Uploaded::NotCopied(Some(number))) => {
                not_copied(errno::meaning(name_of(number)))
            }
            Ok(tree::Uploaded::NotCopied(None)) => {
                not_copied("another upload has replaced it meanwhile")
            }
            Err(failure) => self.error("", &failure),
        })
    }
}
