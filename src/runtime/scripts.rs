//! Running scripts of our own.

use std::borrow::Cow;
use std::time::Duration;

use crate::error::{Error, SdkClass};
use crate::guest::folder::Argv;
use crate::provider::{ExecOutput, ExecRequest, Role};

/// How long a script of ours that does little may take.
pub(super) const SCRIPT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn answer(output: &ExecOutput) -> Cow<'_, str> {
    String::from_utf8_lossy(&output.stdout)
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
    class.error(format!("{what}: {}", output.complaint()))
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
