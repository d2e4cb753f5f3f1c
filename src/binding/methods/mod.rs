//! Each method of the class: its arguments in, its result out. The work is the runtime's.

mod commands;
mod files;
mod launch;
mod runs;
mod sandboxes;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::call::Caller;
use super::input::Input;
use super::value::Value;
use crate::error::Result;
use crate::runtime::Runtime;

const TABLES: &[&[Method]] = &[
    launch::METHODS,
    sandboxes::METHODS,
    commands::METHODS,
    files::METHODS,
    runs::METHODS,
];

pub type Work = BoxFuture<'static, Result<Value>>;

pub struct Method {
    pub name: &'static str,
    /// Runs on the JavaScript thread, and must copy what it needs from the arguments.
    read: fn(Arc<Runtime>, &Input, &Caller) -> Result<Work>,
}

const fn method(
    name: &'static str,
    read: fn(Arc<Runtime>, &Input, &Caller) -> Result<Work>,
) -> Method {
    Method { name, read }
}

fn work<T: Into<Value>>(future: impl Future<Output = Result<T>> + Send + 'static) -> Result<Work> {
    Ok(future.map(|outcome| outcome.map(Into::into)).boxed())
}

/// The handle's `homeDir`, else the runtime's.
fn home_dir(runtime: &Runtime, args: &Input) -> Result<Option<String>> {
    let given = args
        .get("handle")?
        .get("homeDir")?
        .optional(Input::loose_string)?;
    Ok(given.or_else(|| runtime.settings.home_dir.clone()))
}

/// Reads a path in the sandbox of the call's handle.
fn guest_path(runtime: &Runtime, args: &Input, path: &Input) -> Result<String> {
    path.guest_path(|| home_dir(runtime, args).ok().flatten())
}

pub fn find(name: &str) -> Option<&'static Method> {
    TABLES
        .iter()
        .copied()
        .flatten()
        .find(|method| method.name == name)
}

impl Method {
    pub fn start(
        &self,
        runtime: Result<Arc<Runtime>>,
        args: &Input,
        caller: &Caller,
    ) -> Result<Work> {
        match (self.name, runtime) {
            // A runtime whose options were refused has nothing to close.
            ("close", Err(_)) => work(async { Ok(()) }),
            ("close", Ok(runtime)) => (self.read)(runtime, args, caller),
            (_, runtime) => {
                let runtime = runtime?;
                runtime.check_open()?;
                (self.read)(runtime, args, caller)
            }
        }
    }

    /// These would leave a sandbox between states, so they finish even if their thread ends.
    pub fn can_be_cut_short(&self) -> bool {
        !matches!(
            self.name,
            "start" | "stop" | "destroy" | "createSnapshot" | "removeSnapshot"
        )
    }
}
