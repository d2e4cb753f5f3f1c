//! Running scripts of our own.

use std::borrow::Cow;
use std::time::Duration;

use super::context::Context;
use crate::error::{Error, SdkClass, summary};
use crate::guest::calls::Argv;
use crate::provider::{ExecOutput, ExecRequest, Role};

/// How long a script of ours that does little may take.
pub(super) const SCRIPT_TIMEOUT: Duration = Duration::from_secs(60);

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
}
