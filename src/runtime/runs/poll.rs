//! The questions that are answered at once: a run's status, the end of its log, and all runs.

use std::sync::Arc;
use std::time::Duration;

use super::record::{Record, check_session_id};
use crate::error::{Result, SdkClass, summary};
use crate::guest::calls::{self, Argv};
use crate::guest::tail::{self, TAIL_BYTES};
use crate::guest::verdict::{self, ListedRun, Status};
use crate::provider::{ExecOutput, ExecRequest, Guest};
use crate::runtime::Runtime;
use crate::runtime::retry::Retry;
use crate::runtime::scripts::{answer, complaint};
use crate::text::{keep_tail, lossy};

const MAX_LISTING_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunRef {
    pub sandbox: String,
    pub session_id: String,
    /// Only ever echoed. Empty where the caller has none.
    pub command_id: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct LogTail {
    pub text: String,
    pub truncated: bool,
}

impl Runtime {
    /// The exit code, or `None` while the run goes on.
    pub async fn run_status(self: &Arc<Self>, run: &RunRef) -> Result<Option<i64>> {
        check_session_id(&run.session_id)?;
        let probe = |guest| async {
            let record = self.probed(guest, run).await?;
            record
                .ask(calls::status(&record.dir), Duration::ZERO, verdict::status)
                .await
        };
        run.exit_code(self.retrying(&run.sandbox, Retry::Briefly, probe).await?)
    }

    pub async fn run_log(self: &Arc<Self>, run: &RunRef) -> Result<LogTail> {
        check_session_id(&run.session_id)?;
        let read = |guest| async { self.logged(guest, run).await?.log_tail().await };
        self.retrying(&run.sandbox, Retry::Briefly, read).await
    }

    /// The status comes first, so that the log beside an exit code is the whole run's. Both go
    /// over one connection, so that the log is not that of a later holder of the name.
    pub async fn run_result(self: &Arc<Self>, run: &RunRef) -> Result<(i64, LogTail)> {
        check_session_id(&run.session_id)?;
        let collect = |guest| async {
            let record = self.probed(guest, run).await?;
            let status = record.ask(calls::status(&record.dir), Duration::ZERO, verdict::status);
            let exit_code = run.exit_code(status.await?)?;
            let exit_code = exit_code.ok_or_else(|| run.not_finished())?;
            Ok((exit_code, record.log_tail().await?))
        };
        self.retrying(&run.sandbox, Retry::Briefly, collect).await
    }

    pub async fn list_runs(self: &Arc<Self>, name: &str) -> Result<Vec<ListedRun>> {
        let list = |guest: Arc<dyn Guest>| async move {
            let request = ExecRequest {
                max_output_bytes: Some(MAX_LISTING_BYTES),
                ..self.run_record_script(calls::list(&self.state_dir(guest.as_ref()).await?))
            };
            guest.exec(request).await
        };
        let output = self.retrying(name, Retry::Briefly, list).await?;
        let failed = |why: &str| {
            SdkClass::HELPER_FAILED.error(format!(
                "The runs of sandbox \"{name}\" could not be listed: {why}"
            ))
        };
        if output.truncated {
            return Err(failed("the list is over 16 MiB; remove finished runs"));
        }
        let runs = verdict::listing(&answer(&output)).ok_or_else(|| failed(&complaint(&output)))?;
        for run in &runs {
            if let Status::Unknown(why) = run.state.status {
                return Err(failed(&format!("for one of them, {why}")));
            }
        }
        Ok(runs)
    }

    /// Like `record`, for a call whose failures are those of reading a log.
    pub(super) async fn logged<'a>(
        &'a self,
        guest: Arc<dyn Guest>,
        run: &'a RunRef,
    ) -> Result<Record<'a>> {
        self.record(guest, run).await.map_err(|error| {
            let dir = calls::run_dir(&self.settings.run_state_dir, &run.session_id);
            run.log_unreadable(&dir, error.to_string(), Some(error))
        })
    }
}

impl Record<'_> {
    async fn log_tail(&self) -> Result<LogTail> {
        let path = calls::log_path(&self.dir);
        // One byte more than is kept shows whether there was more.
        let output = self.read_log(calls::log(&path, TAIL_BYTES + 1)).await?;
        let is_partial = output.stderr.trim_ascii() == verdict::PARTIAL.as_bytes();
        let mut bytes = output.stdout;
        if self.guest.agent().is_some() {
            let truncated = keep_tail(&mut bytes, TAIL_BYTES) || is_partial;
            return Ok(LogTail {
                text: lossy(bytes),
                truncated,
            });
        }
        let text = lossy(bytes);
        let truncated = match tail::exceeds(&text, TAIL_BYTES) {
            Some(exceeds) => exceeds,
            // Decoding has hidden the length. The log fits if asking for less loses nothing.
            None => !self
                .read_log(calls::log(&path, TAIL_BYTES))
                .await?
                .stdout
                .starts_with(text.as_bytes()),
        };
        let text = if truncated {
            tail::cut(&text, TAIL_BYTES).to_owned()
        } else {
            text
        };
        Ok(LogTail {
            text,
            truncated: truncated || is_partial,
        })
    }

    /// Runs a script that reads the log.
    pub(super) async fn read_log(&self, argv: Argv) -> Result<ExecOutput> {
        let failed = |detail, cause| self.run.log_unreadable(&self.dir, detail, cause);
        let output = self.guest.exec(self.runtime.run_record_script(argv)).await;
        let output = output.map_err(|error| failed(error.to_string(), Some(error)))?;
        match output.code {
            Some(0) => Ok(output),
            Some(code) => {
                let said = summary(&lossy(output.stderr));
                Err(failed(format!("the read exited {code}: {said}"), None))
            }
            None => Err(failed(
                "the read ended without an exit code".to_owned(),
                None,
            )),
        }
    }
}
