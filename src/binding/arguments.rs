//! The arguments that methods of several kinds take.

use std::path::PathBuf;
use std::time::Duration;

use relay_macros::{FromJs, Options};

use super::input::{FromJs, Given, Input, optional};
use super::warnings;
use crate::budget::Budget;
use crate::data::{Declare, Types, declare};
use crate::error::{Error, Result};
use crate::provider::{Address, Pairs, Pass};
use crate::runtime::Runtime;

/// Any object with an id will do, for a call that needs no more of it.
#[derive(FromJs)]
pub struct Handle {
    #[js(flatten)]
    pub sandbox: Address,
    #[js(flatten)]
    home: Home,
    workdir: Result<Option<GuestPath>>,
}

#[derive(FromJs)]
struct Named {
    id: String,
    #[js(read = optional(lease_key), ts = "string | undefined")]
    lease_key: Option<Pass>,
}

impl Declare for Address {
    fn declare(types: &mut Types) -> String {
        Named::declare(types)
    }
}

impl FromJs for Address {
    fn read(handle: &Input) -> Result<Self> {
        let Named { id, lease_key } = Named::read_fields(handle)?;
        let address = Self {
            name: id,
            pass: lease_key,
        };
        if address.pass.is_some() {
            let _ = handle.origin.tenant.set(address.clone());
        }
        Ok(address)
    }
}

fn lease_key(key: &Input) -> Result<Pass> {
    Pass::parse(&key.string()?).ok_or_else(|| key.invalid("is not as a lease's handle had it"))
}

#[derive(FromJs)]
pub struct Home {
    #[js(read = |path| Ok(path.leniently(optional(Input::loose_string))))]
    home_dir: Result<Option<String>>,
}

impl Home {
    /// The handle's own, else the runtime's.
    pub fn path(&self, runtime: &Runtime) -> Result<Option<String>> {
        let own = self.home_dir.clone()?;
        Ok(own.or_else(|| runtime.context.settings.home_dir.clone()))
    }
}

impl Handle {
    /// For a call that goes to the backend, and not to the guest, which would check a lease itself.
    pub async fn checked_name(&self, runtime: &Runtime) -> Result<&str> {
        runtime.leases.check_pass(&self.sandbox).await?;
        Ok(&self.sandbox.name)
    }

    /// For an owner's call. A lease that is over stands in its way only if another has taken its place,
    /// so that a clean-up which has only that handle leaves no sandbox behind.
    pub async fn unleased_name(&self, runtime: &Runtime) -> Result<&str> {
        let name = &self.sandbox.name;
        match runtime.leases.check_pass(&self.sandbox).await {
            Err(Error::LeaseLost { .. }) if runtime.leases.is_known_free(name).await => Ok(name),
            checked => checked.map(|()| name.as_str()),
        }
    }

    pub fn resolve(&self, runtime: &Runtime, path: GuestPath) -> Result<String> {
        path.under(self.home(runtime).as_deref())
    }

    pub fn home(&self, runtime: &Runtime) -> Option<String> {
        self.home.path(runtime).ok().flatten()
    }

    /// `cwd`, else its own workdir.
    pub fn cwd(&self, runtime: &Runtime, cwd: Option<GuestPath>) -> Result<Option<String>> {
        let cwd = cwd.map_or_else(|| self.workdir.clone(), |cwd| Ok(Some(cwd)))?;
        cwd.map(|cwd| self.resolve(runtime, cwd)).transpose()
    }
}

#[derive(Clone)]
pub struct GuestPath {
    text: String,
    field: String,
}

declare!("string": GuestPath);

impl FromJs for GuestPath {
    fn read(input: &Input) -> Result<Self> {
        let (text, field) = (path(input)?, input.path.clone());
        Ok(Self { text, field })
    }
}

impl GuestPath {
    /// A `~` at its start is `home`, as in a shell.
    pub fn under(self, home: Option<&str>) -> Result<String> {
        if !starts_with_tilde(&self.text) {
            return Ok(self.text);
        }
        let rest = &self.text[1..];
        match home.filter(|home| home.starts_with('/')) {
            Some(home) if rest.is_empty() => Ok(home.to_owned()),
            Some(home) => Ok(format!("{}{rest}", home.trim_end_matches('/'))),
            None => Err(Error::invalid(
                self.field,
                "starts with ~, and `homeDir` is not an absolute path",
            )),
        }
    }
}

#[derive(Options)]
pub struct AbortOptions {
    _signal: Given,
}

/// What every way of running a command takes.
#[derive(FromJs)]
pub struct ExecOptions {
    pub cwd: Option<GuestPath>,
    #[js(read = Input::env, ts = STRINGS)]
    pub env: Pairs,
    #[js(read = optional(user), ts = USER)]
    pub user: Option<String>,
    #[js(read = time_limit)]
    pub timeout_ms: Option<Budget>,
    pub signal: Given,
}

pub const STRINGS: &str = "Record<string, string> | undefined";

pub const SPARSE_STRINGS: &str = "Record<string, string | undefined> | undefined";

pub const USER: &str = "number | string | undefined";

pub fn command(input: &Input) -> Result<String> {
    input
        .string()
        .inspect(|text| warnings::command(input, text))
}

pub fn path(input: &Input) -> Result<String> {
    input.string().inspect(|text| warnings::path(input, text))
}

pub fn starts_with_tilde(path: &str) -> bool {
    path == "~" || path.starts_with("~/")
}

/// A path on this machine.
pub fn host_path(input: &Input) -> Result<PathBuf> {
    expand_tilde(input, path(input)?)
}

/// A `~` at the start of a path on this machine is this user's home, as in a shell.
pub fn expand_tilde(input: &Input, path: String) -> Result<PathBuf> {
    let path = PathBuf::from(path);
    let Ok(rest) = path.strip_prefix("~") else {
        return Ok(path);
    };
    let home = std::env::home_dir().filter(|home| home.is_absolute());
    let home =
        home.ok_or_else(|| input.invalid("starts with ~, and this user has no home folder"))?;
    Ok(home.components().chain(rest.components()).collect())
}

pub fn time_limit(ms: &Input) -> Result<Option<Budget>> {
    Ok(optional(Input::number)(ms)?.and_then(Budget::positive))
}

pub fn positive_time(ms: &Input) -> Result<Duration> {
    let time = Budget::positive(ms.number()?).map(Budget::duration);
    time.ok_or_else(|| ms.invalid("must be more than 0"))
}

pub fn user(user: &Input) -> Result<String> {
    let text = u32::read(user)
        .map(|uid| uid.to_string())
        .or_else(|_| user.string());
    let text = text.ok().filter(|text| !text.trim().is_empty());
    text.ok_or_else(|| user.invalid("must be a user's name, a uid or \"uid:gid\""))
}
