//! Running scripts of our own, and the facts about a guest that only a script can tell.

use std::borrow::Cow;
use std::time::Duration;

use super::Runtime;
use crate::error::{Error, Result, SdkClass, summary};
use crate::guest::calls::{self, Argv};
use crate::guest::verdict;
use crate::provider::{Agent, ExecOutput, ExecRequest, Guest, Owner};

/// How long a script of ours that does little may take.
pub(super) const SCRIPT_PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn answer(output: &ExecOutput) -> Cow<'_, str> {
    String::from_utf8_lossy(&output.stdout)
}

/// What a script that failed had to say.
pub(super) fn complaint(output: &ExecOutput) -> String {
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
    class.error(format!("{what}: {}", complaint(output)))
}

impl Runtime {
    /// It runs in `/` and reads no start-up file, since a command may have removed or broken those.
    pub(super) fn script(&self, args: Argv) -> ExecRequest {
        let is_native = self.provider.is_native();
        // Doubles of an SDK expect the original's calls exactly.
        let is_fixed = !is_native && calls::is_original(&args);
        let no_start_up_file = ("BASH_ENV".to_owned(), String::new());
        ExecRequest {
            program: self.settings.shell.clone(),
            args,
            cwd: (!is_fixed).then(|| "/".to_owned()),
            env: is_native.then_some(no_start_up_file).into_iter().collect(),
            patience: Some(SCRIPT_PATIENCE),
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

    /// Who runs the sandbox's commands. Where the shell does not start nobody does, and it is root.
    pub(super) async fn command_user(&self, guest: &dyn Guest, agent: &dyn Agent) -> Result<Owner> {
        let ask = || self.ids_of(guest, None);
        match agent.facts().user.get_or_try_init(ask).await {
            Err(error) if never_started(&error) => Ok(Owner::default()),
            ids => ids.copied(),
        }
    }

    /// Only the guest can turn a user's name into ids.
    pub(super) async fn ids_of(&self, guest: &dyn Guest, user: Option<&str>) -> Result<Owner> {
        let request = ExecRequest {
            user: user.map(str::to_owned),
            ..self.script(calls::ids())
        };
        let output = guest.exec(request).await?;
        let (uid, gid) = verdict::ids(&answer(&output)).ok_or_else(|| {
            let what =
                "The sandbox's shell did not say which user it runs as, so nothing was uploaded";
            helper_failed(what, &output)
        })?;
        Ok(Owner { uid, gid })
    }

    /// Where a command with no `cwd` runs. A cloud's record does not say what its image chose.
    pub(super) async fn workdir<'a>(
        &self,
        guest: &dyn Guest,
        agent: &'a dyn Agent,
    ) -> Result<&'a str> {
        let ask = || async {
            let request = ExecRequest {
                cwd: None,
                ..self.script(calls::workdir())
            };
            let output = guest.exec(request).await.map_err(|error| match error {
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
        Ok(agent.facts().workdir.get_or_try_init(ask).await?)
    }
}
