//! The calls of `runtime.fs`, which the helper makes with the user's ids.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use guest_protocol::fs::{
    Actor, Call, Destination, Edit, Edited, Entry, Extent, MAX_LISTING_BYTES, Opening, Read,
    SMALL_FILE_BYTES,
};
use guest_protocol::{record, tools};
use serde::de::DeserializeOwned;
use tokio::sync::SemaphorePermit;
use uuid::Uuid;

use super::call::FileCall;
use super::{Files, PathTicket, Target, normalize};
use crate::error::{Error, Result, SdkClass};
use crate::provider::helper::records::{self, record_error};
use crate::provider::helper::{FileReader, FileWriter, Helper, Tool};
use crate::provider::{AgentAccess, Connection, MAX_PATH_BYTES, join};

const MAX_NAME_TRIES: u32 = 100;

/// Whose view of which sandbox.
#[derive(Clone)]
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
    user: String,
    actor: Actor,
    cwd: String,
}

impl Files {
    pub async fn as_user(&self, view: View) -> Result<UserCall> {
        self.connections.context.provider.require_agent("fs")?;
        let connection = self
            .connections
            .reach_after_watches(&view.target.sandbox)
            .await?;
        self.as_user_over(view, connection).await
    }

    pub(super) async fn as_user_over(
        &self,
        view: View,
        connection: Arc<dyn Connection>,
    ) -> Result<UserCall> {
        let access = self.connections.context.provider.require_agent("fs")?;
        let call = FileCall::over(connection, &view.target);
        let helper = call.connection.helper().await?;
        let user = helper.user(view.user.as_deref()).await?;
        Ok(UserCall {
            actor: Actor::User(user.clone()),
            user,
            cwd: view.cwd.unwrap_or_default(),
            call,
            access,
            helper,
        })
    }

    pub fn write_as_user(
        self: Arc<Self>,
        view: View,
        path: String,
        data: Bytes,
        opening: Opening,
    ) -> impl Future<Output = Result<()>> {
        let turn = self.turn_to_write(view, path);
        async move {
            let (call, path, _ticket) = turn.await?;
            let _turn = call.turn().await;
            call.write_file(path, &data, opening).await
        }
    }

    pub fn edit_as_user(
        self: Arc<Self>,
        view: View,
        edit: Edit,
    ) -> impl Future<Output = Result<Edited>> {
        let turn = self.turn_to_write(view, edit.path.clone());
        async move {
            let (call, path, _ticket) = turn.await?;
            call.ask(&path, |path| Call::Edit(Edit { path, ..edit }))
                .await
        }
    }

    /// Waits for the writes and uploads to this path that were called earlier. Gives the whole path.
    fn turn_to_write(
        self: Arc<Self>,
        view: View,
        path: String,
    ) -> impl Future<Output = Result<(UserCall, String, PathTicket)>> {
        let name = view.target.sandbox.name.clone();
        let arrival = self.arrive(&view.target);
        async move {
            let call = self.as_user(view).await?;
            let path = call.resolve(&path).await?;
            let ticket = self.in_turn(arrival, vec![(name, normalize(&path))]).await;
            Ok((call, path, ticket))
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
        self.helper.file_call(&self.actor, &path, call).await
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

    /// Gives what follows `prefix` in the new folder's path.
    pub async fn make_temporary_folder(&self, prefix: &str) -> Result<String> {
        let mut tries = 0;
        loop {
            let suffix = Uuid::new_v4().simple().to_string()[..6].to_owned();
            let make = |path| Call::MakeFolder {
                path,
                mode: 0o700,
                is_recursive: false,
            };
            match self
                .ask::<Option<String>>(&format!("{prefix}{suffix}"), make)
                .await
            {
                Err(error) if error.errno() == Some("EEXIST") && tries < MAX_NAME_TRIES => {
                    tries += 1
                }
                made => return made.map(|_| suffix),
            }
        }
    }

    /// Makes a folder that belongs to the user, where they may have no right to.
    pub async fn make_own_folder(&self, path: String) -> Result<()> {
        let owner = self.helper.ids_of(Some(&self.user)).await?;
        let make = Call::MakeFolderFor {
            path: path.clone(),
            owner,
        };
        self.helper.file_call(&Actor::Transfer, &path, make).await
    }

    pub fn fingerprint(&self) -> String {
        self.access.to(&*self.call.connection).fingerprint.clone()
    }

    pub async fn make_store(&self) -> Result<()> {
        let call = record::Call {
            state_dir: String::new(),
            action: record::Action::MakeStore(self.user.clone()),
        };
        let made = records::ask(&*self.call.connection, call, Some(Duration::ZERO)).await?;
        made.map(drop)
            .map_err(|failure| record_error("The store of checkpoints could not be made", &failure))
    }

    pub async fn start_tool(&self, request: &tools::Request) -> Result<Tool> {
        self.helper.start_tool(&self.user, request).await
    }

    pub async fn link(&self, target: String, path: &str) -> Result<()> {
        check_path(&target)?;
        self.ask(path, |path| Call::Symlink { target, path }).await
    }

    pub async fn read_file(&self, path: &str, follows_link: bool) -> Result<Vec<u8>> {
        let path = self.resolve(path).await?;
        let _turn = self.turn().await;
        let files = self.call.connection.files();
        let content = files.read_file_as(&self.actor, &path, follows_link).await;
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
        self.helper.open_reader(&self.actor, read).await
    }

    /// Ends once the file is open.
    pub async fn open_writer(&self, path: &str, opening: Opening) -> Result<FileWriter> {
        let destination = destination(self.resolve(path).await?, opening);
        let mut writer =
            (self.helper).open_writer(&self.actor, |writer| writer.open(destination))?;
        writer.confirm().await.map(|()| writer)
    }

    async fn write_file(&self, path: String, data: &[u8], opening: Opening) -> Result<()> {
        let is_small = data.len() as u64 <= SMALL_FILE_BYTES;
        // A small file's steps leave as one frame.
        let mut writer = self.helper.open_writer(&self.actor, |writer| {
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

    /// Like `resolve`, in the form that results have. A `..` stays, since a link may come before it.
    pub async fn whole_path(&self, path: &str) -> Result<String> {
        let path = self.resolve(path).await?;
        let names = path.split('/').filter(|name| !matches!(*name, "" | "."));
        Ok(format!("/{}", Vec::from_iter(names).join("/")))
    }

    pub(super) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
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
