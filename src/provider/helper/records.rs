//! Calls about the guest's durable runs and its lease.

use std::time::Duration;

use guest_protocol::record::{Action, Answer, Call, Defaults};
use guest_protocol::run::{self, MAX_LISTING_BYTES, MAX_READ_BYTES};
use guest_protocol::{Failure, Reply, Request};

use super::{Helper, MAX_REPLY_BYTES, check_size, name_of};
use crate::budget::within;
use crate::error::{Error, Result, SdkClass};
use crate::guest::errno;
use crate::provider::{Connection, QUESTION_TIMEOUT};

impl Helper {
    pub async fn about_records(&self, call: Call) -> Result<Reply<Answer>> {
        check_size("runStateDir", call.state_dir.len())?;
        let max_bytes = match call.action {
            Action::List(_) | Action::Run(_, run::Action::Command) => MAX_LISTING_BYTES,
            _ => usize::try_from(MAX_READ_BYTES).unwrap_or_default(),
        };
        let defaults = Defaults {
            user: self.user_for(&call).await?,
            workdir: self.workdir_for(&call).await?,
            home: self.session.home(),
        };
        let mut replies = self.request(&Request::Record { defaults, call });
        self.reply(&mut replies, max_bytes + MAX_REPLY_BYTES).await
    }

    /// A tenant may have removed the user, and its pool must still be able to retire the sandbox.
    async fn user_for(&self, call: &Call) -> Result<String> {
        let needs_none = matches!(call.action, Action::Lease(_) | Action::Lifetime(_));
        match self.user(None).await {
            Err(error) if needs_none && error.never_started() => Ok("0".to_owned()),
            user => user,
        }
    }

    /// Asking for it fails once a command has removed it, so that is left to the calls that need it.
    async fn workdir_for(&self, call: &Call) -> Result<String> {
        let is_relative = !call.state_dir.is_empty() && !call.state_dir.starts_with('/');
        match &call.action {
            _ if is_relative => self.workdir().await,
            // A run that is there can be adopted without it, and no run can start in the empty path.
            Action::Run(_, run::Action::Submit(job)) if job.cwd.is_none() => {
                match self.workdir().await {
                    Err(error) if error.never_started() => Ok(String::new()),
                    workdir => workdir,
                }
            }
            _ => Ok(String::new()),
        }
    }
}

/// Asks, and gives the guest `hold` beyond the usual time to answer. With none it may take any time.
pub async fn ask(
    connection: &dyn Connection,
    call: Call,
    hold: Option<Duration>,
) -> Result<Reply<Answer>> {
    let Some(limit) = hold.map(|hold| hold + QUESTION_TIMEOUT) else {
        return connection.about_records(call).await;
    };
    let answer = within(limit, connection.about_records(call)).await;
    answer.ok_or_else(|| Error::ExecTimeout {
        timeout_ms: limit.as_secs_f64() * 1000.0,
        stdout: String::new(),
        stderr: String::new(),
        truncated: false,
    })?
}

/// `what` says what came of the failure.
pub fn record_error(what: &str, failure: &Failure) -> Error {
    let (class, cause) = match *failure {
        Failure::Os(number) => match name_of(number) {
            name @ ("ENOSPC" | "EDQUOT") => (SdkClass::DISK_FULL, errno::meaning(name)),
            name => (SdkClass::HELPER_FAILED, errno::meaning(name)),
        },
        Failure::DamagedLease => (SdkClass::HELPER_FAILED, "its record is damaged"),
        Failure::PlantedLink { .. } => (
            SdkClass::HELPER_FAILED,
            "a guest user's link on the way to `runStateDir` leads to a folder of another user",
        ),
        _ => (SdkClass::HELPER_FAILED, "the sandbox's user was not found"),
    };
    class.error(format!("{what}: {cause}"))
}
