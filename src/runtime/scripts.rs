//! Running scripts of our own, and the facts about a guest that only a script can tell.

use std::borrow::Cow;
use std::time::Duration;

use super::context::Context;
use crate::error::{Error, Result, SdkClass, summary};
use crate::guest::calls::{self, Argv};
use crate::guest::verdict;
use crate::provider::{AgentAccess, Connection, ExecOutput, ExecRequest, Owner, Role};

/// How long a script of ours that does little may take.
pub(super) const SCRIPT_TIMEOUT: Duration = Duration::from_secs(60);

const MAX_REMEMBERED_USERS: usize = 4096;

pub(super) fn answer(output: &ExecOutput) -> Cow<'_, str> {
    String::from_utf8_lossy(&output.stdout)
}

/// What a script that failed had to say.
pub(super) fn error_output(output: &ExecOutput) -> String {
    let said = if output.stderr.trim_ascii().is_empty() {
        &output.stdout
    } else {
        &output.stderr
    };
    summary(&String::from_utf8_lossy(said))
}

/// Whether the guest could not start the program, so that nothing ran.
pub(super) fn never_started(error: &Error) -> bool {
    matches!(error, Error::Sdk { class, .. } if [SdkClass::GENERIC, SdkClass::CWD_NOT_FOUND].contains(class))
}

/// For a script of ours that could not do its work. `what` says what came of that.
pub(super) fn helper_failed(what: &str, output: &ExecOutput) -> Error {
    let said = String::from_utf8_lossy(&output.stderr);
    // The second is all that dash says when its own `echo` or `printf` fails.
    let is_full = ["No space left", ": I/O error"]
        .iter()
        .any(|words| said.contains(words));
    let class = if is_full {
        SdkClass::DISK_FULL
    } else {
        SdkClass::HELPER_FAILED
    };
    class.error(format!("{what}: {}", error_output(output)))
}

/// A script about files, whose tools' messages and dates can be read whatever the sandbox's locale.
pub(super) fn file_script(args: Argv, user: Option<String>) -> ExecRequest {
    let env = [("LC_ALL", "C"), ("TZ", "UTC0"), ("TAR_OPTIONS", "")];
    ExecRequest {
        role: Role::Script,
        env: env
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into(),
        user,
        script_timeout: Some(SCRIPT_TIMEOUT),
        ..ExecRequest::as_root(args)
    }
}

fn ids_in(output: &ExecOutput) -> Result<Owner> {
    let (uid, gid) = verdict::ids(&answer(output)).ok_or_else(|| {
        let what = "The sandbox's shell did not say which user it runs as, so nothing was done";
        helper_failed(what, output)
    })?;
    Ok(Owner { uid, gid })
}

impl Context {
    /// It runs in `/`, since a command may have removed the workdir.
    pub(super) fn script(&self, args: Argv) -> ExecRequest {
        ExecRequest {
            role: Role::Script,
            program: self.settings.shell.clone(),
            args,
            cwd: Some("/".to_owned()),
            script_timeout: Some(SCRIPT_TIMEOUT),
            ..ExecRequest::default()
        }
    }

    /// A script about runs. A relative `runStateDir` lies in the workdir, and so does need it.
    pub(super) fn run_record_script(&self, args: Argv) -> ExecRequest {
        let mut request = self.script(args);
        let folder = &self.settings.run_state_dir;
        if !folder.is_empty() && !folder.starts_with('/') {
            request.cwd = None;
        }
        request
    }

    /// Who runs the sandbox's commands. Where the shell does not work nobody does, and it is root.
    pub(super) async fn command_user(
        &self,
        connection: &dyn Connection,
        access: AgentAccess,
    ) -> Result<Owner> {
        let agent = access.to(connection);
        let ask = || async {
            if let Some(user) = self.users.lock().get(&agent.fingerprint) {
                return Ok(*user);
            }
            let output = connection.exec(self.script(calls::ids())).await?;
            match ids_in(&output) {
                // A shell that succeeds without running our script would run no command either.
                Err(_) if output.code == Some(0) => Ok(Owner::default()),
                ids => ids.inspect(|user| self.remember_user(&agent.fingerprint, *user)),
            }
        };
        match agent.user.get_or_try_init(ask).await {
            Err(error) if never_started(&error) => Ok(Owner::default()),
            ids => ids.copied(),
        }
    }

    fn remember_user(&self, fingerprint: &str, user: Owner) {
        let mut users = self.users.lock();
        if users.len() >= MAX_REMEMBERED_USERS {
            users.clear();
        }
        users.insert(fingerprint.to_owned(), user);
    }

    /// Only the guest can turn a user's name into ids.
    pub(super) async fn ids_of(
        &self,
        connection: &dyn Connection,
        user: Option<&str>,
    ) -> Result<Owner> {
        let request = ExecRequest {
            user: user.map(str::to_owned),
            ..self.script(calls::ids())
        };
        ids_in(&connection.exec(request).await?)
    }

    /// Where a command with no `cwd` runs. A cloud's record does not say what its image chose.
    pub(super) async fn workdir<'a>(
        &self,
        connection: &'a dyn Connection,
        access: AgentAccess,
    ) -> Result<&'a str> {
        let ask = || async {
            let request = ExecRequest {
                cwd: None,
                ..self.script(calls::workdir())
            };
            let output = connection
                .exec(request)
                .await
                .map_err(|error| match error {
                    Error::Sdk {
                        class: SdkClass::CWD_NOT_FOUND,
                        ..
                    } => {
                        let problem = "it has been removed, so give an absolute path";
                        Error::guest_file("the workdir", Some("ENOENT"), problem)
                    }
                    error => error,
                })?;
            let workdir = verdict::workdir(&answer(&output)).map(str::to_owned);
            workdir.ok_or_else(|| {
                let what = "The sandbox's shell did not say what its working directory is";
                helper_failed(what, &output)
            })
        };
        Ok(access.to(connection).workdir.get_or_try_init(ask).await?)
    }
}
