//! The file calls that the guest's tools carry out.

use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use guest_protocol::tools::{Change, CopyTree, Glob, Globbed, Request};
use serde::de::DeserializeOwned;

use super::Files;
use super::fs::{UserCall, View};
use crate::error::{Error, Result};
use crate::provider::helper::Tool;
use crate::runtime::connections::Retry;

/// The call keeps the connection open.
struct Watch {
    tool: Tool,
    _call: UserCall,
}

impl Files {
    /// A search changes nothing, so it is sent again if its connection drops. `request` is given the
    /// whole of `path`.
    pub async fn search<T: DeserializeOwned>(
        &self,
        view: &View,
        path: &str,
        request: impl Fn(String) -> Request,
    ) -> Result<(String, T)> {
        self.connections.context.provider.require_agent("fs")?;
        let search = async |_| {
            let call = self.as_user(view.clone()).await?;
            let path = call.whole_path(path).await?;
            let _turn = call.turn().await;
            let found = call
                .start_tool(&request(path.clone()))
                .await?
                .finish()
                .await?;
            Ok((path, found))
        };
        (self
            .connections
            .retrying(&view.target.sandbox, Retry::Briefly, search))
        .await
    }

    /// Gives the folder in which relative matches start, too.
    pub async fn glob(&self, view: &View, glob: Glob) -> Result<(String, Globbed)> {
        let request = |path| {
            Request::Glob(Glob {
                path,
                ..glob.clone()
            })
        };
        let found = self.search(view, &glob.path, request).await;
        found.map_err(|error| match error {
            Error::InvalidArgument { field, problem } if field == "glob" => {
                Error::invalid("pattern", problem)
            }
            error => error,
        })
    }

    pub async fn copy_tree(&self, view: View, mut copy: CopyTree) -> Result<()> {
        let call = self.as_user(view).await?;
        copy.from = call.resolve(&copy.from).await?;
        copy.to = call.resolve(&copy.to).await?;
        call.start_tool(&Request::Copy(copy)).await?.finish().await
    }

    /// Ends once the watch has begun. One whose connection drops begins again, and reports a loss.
    pub fn watch(
        self: Arc<Self>,
        view: View,
        path: String,
        is_recursive: bool,
    ) -> impl Future<Output = Result<impl Stream<Item = Result<Vec<Change>>>>> {
        let beginning = self.connections.begin_watch(&view.target.sandbox.name);
        async move {
            let watch = self.begin_watch(&view, &path, is_recursive).await?;
            drop(beginning);
            let next = move |mut watch: Watch| {
                let (files, view, path) = (self.clone(), view.clone(), path.clone());
                async move {
                    Ok(Some(match watch.tool.next().await {
                        Err(error) if error.is_connection_lost() => {
                            let watch = files.begin_watch(&view, &path, is_recursive).await?;
                            (vec![Change::Lost], watch)
                        }
                        changes => (changes?, watch),
                    }))
                }
            };
            let has_any = |changes: &Vec<Change>| std::future::ready(!changes.is_empty());
            Ok(stream::try_unfold(watch, next).try_filter(has_any))
        }
    }

    async fn begin_watch(&self, view: &View, path: &str, is_recursive: bool) -> Result<Watch> {
        self.connections.context.provider.require_agent("fs")?;
        let begin = async |connection| {
            let call = self.as_user_over(view.clone(), connection).await?;
            let path = call.resolve(path).await?;
            let mut tool = call
                .start_tool(&Request::Watch { path, is_recursive })
                .await?;
            tool.next::<Vec<Change>>().await?;
            Ok(Watch { tool, _call: call })
        };
        (self
            .connections
            .retrying(&view.target.sandbox, Retry::Persistently, begin))
        .await
    }
}
