//! The calls of `runtime.fs`, which the helper makes with the user's ids.

use std::sync::Arc;

use bytes::Bytes;
use guest_protocol::fs::{
    Actor, Call, Destination, Entry, Extent, MAX_LISTING_BYTES, Opening, Read, SMALL_FILE_BYTES,
};
use serde::de::DeserializeOwned;
use tokio::sync::SemaphorePermit;

use super::call::FileCall;
use super::{Files, Target, normalize};
use crate::error::{Error, Result, SdkClass};
use crate::provider::helper::{FileReader, FileWriter, Helper};
use crate::provider::{AgentAccess, MAX_PATH_BYTES, join};

/// Whose view of which sandbox.
pub struct View {
    pub target: Target,
    pub user: Option<String>,
    pub cwd: Option<String>,
}

/// One call.
pub struct UserCall {
    call: FileCall,
    access: AgentAccess,
    helper: Arc<Helper>,
    user: Actor,
    cwd: String,
}

impl Files {
    pub async fn as_user(&self, view: View) -> Result<UserCall> {
        let access = self.connections.context.provider.require_agent("fs")?;
        let call = FileCall::open(&self.connections, &view.target, None).await?;
        let helper = call.connection.helper().await?;
        Ok(UserCall {
            user: Actor::User(helper.user(view.user.as_deref()).await?),
            cwd: view.cwd.unwrap_or_default(),
            call,
            access,
            helper,
        })
    }

    /// It takes its turn with the uploads to its path.
    pub fn write_as_user(
        self: Arc<Self>,
        view: View,
        path: String,
        data: Bytes,
        opening: Opening,
    ) -> impl Future<Output = Result<()>> {
        let name = view.target.sandbox.name.clone();
        let arrival = self.arrive(&view.target);
        async move {
            let call = self.as_user(view).await?;
            let path = call.resolve(&path).await?;
            let _ticket = self.in_turn(arrival, vec![(name, normalize(&path))]).await;
            let _turn = call.turn().await;
            call.write_file(path, &data, opening).await
        }
    }
}

impl UserCall {
    /// For a call that has one reply. `call` is given the whole path.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        call: impl FnOnce(String) -> Call,
    ) -> Result<T> {
        let path = self.resolve(path).await?;
        let _turn = self.turn().await;
        let call = call(path.clone());
        self.helper.file_call(&self.user, &path, call).await
    }

    pub async fn list(
        &self,
        path: &str,
        with_types: bool,
        is_recursive: bool,
    ) -> Result<Vec<Entry>> {
        let list = |path| Call::List {
            path,
            is_recursive,
            // As in Node.
            enters_links: !with_types,
        };
        self.ask(path, list)
            .await
            .map_err(|error| match error.errno() {
                Some("E2BIG") => SdkClass::LIMIT_EXCEEDED.error(format!(
                    "The folder's listing has over {} MiB of names",
                    MAX_LISTING_BYTES >> 20
                )),
                _ => error,
            })
    }

    pub async fn link(&self, target: String, path: &str) -> Result<()> {
        check_path(&target)?;
        self.ask(path, |path| Call::Symlink { target, path }).await
    }

    pub async fn read_file(&self, path: &str, follows_link: bool) -> Result<Vec<u8>> {
        let path = self.resolve(path).await?;
        let _turn = self.turn().await;
        let files = self.call.connection.files();
        let content = files.read_file_as(&self.user, &path, follows_link).await;
        content.map_err(|error| match error.errno() {
            Some("EFBIG") => SdkClass::TOO_LARGE_TO_READ.error(
                "The file is over 2 GiB, or has no size and did not end within 256 MiB. Use createReadStream",
            ),
            _ => error,
        })
    }

    /// Ends once the file is open.
    pub async fn open_reader(
        &self,
        path: &str,
        follows_link: bool,
        extent: Extent,
    ) -> Result<FileReader> {
        let read = Read {
            path: self.resolve(path).await?,
            follows_link,
            extent,
        };
        self.helper.open_reader(&self.user, read).await
    }

    /// Ends once the file is open.
    pub async fn open_writer(&self, path: &str, opening: Opening) -> Result<FileWriter> {
        let destination = destination(self.resolve(path).await?, opening);
        let mut writer =
            (self.helper).open_writer(&self.user, |writer| writer.open(destination))?;
        writer.confirm().await.map(|()| writer)
    }

    async fn write_file(&self, path: String, data: &[u8], opening: Opening) -> Result<()> {
        let is_small = data.len() as u64 <= SMALL_FILE_BYTES;
        // A small file's steps leave as one frame.
        let mut writer = self.helper.open_writer(&self.user, |writer| {
            writer.open(destination(path, opening))?;
            if is_small {
                writer.push(data);
                writer.close(0);
                writer.end();
            }
            Ok(())
        })?;
        if !is_small {
            writer.write(data).await?;
            writer.close(0);
        }
        writer.finish().await
    }

    pub async fn resolve(&self, path: &str) -> Result<String> {
        check_path(path)?;
        if path.starts_with('/') {
            return Ok(path.to_owned());
        }
        let path = self.call.under_workdir(&join(&self.cwd, path)).await?;
        check_path(&path).map(|()| path)
    }

    async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let turns = &self.access.to(&*self.call.connection).file_calls.0;
        turns.acquire().await.ok()
    }
}

fn destination(path: String, opening: Opening) -> Destination {
    Destination {
        path,
        opening,
        makes_folders: false,
        exact_mode: None,
        owner: None,
    }
}

/// JavaScript makes Node's error of a refusal.
fn check_path(path: &str) -> Result<()> {
    let errno = match path.len() {
        0 => "ENOENT",
        1..=MAX_PATH_BYTES => return Ok(()),
        _ => "ENAMETOOLONG",
    };
    Err(Error::guest_file("the path", Some(errno), errno))
}
