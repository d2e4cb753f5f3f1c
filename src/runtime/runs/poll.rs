//! The questions that are answered at once: a run's status, the end of its log, and all runs.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, TryFutureExt};

use super::Runs;
use super::record::{Record, RunRef, check_session_id, state_dir};
use crate::error::{Result, SdkClass};
use crate::guest::calls::{self, Log};
use crate::guest::tail::{self, TAIL_BYTES};
use crate::guest::verdict::{self, ListedRun, NOT_PERMITTED, Status, lost};
use crate::provider::{Connection, ExecRequest, NodeKind};
use crate::runtime::connections::Retry;
use crate::runtime::scripts::{answer, error_output};
use crate::text::{keep_tail, lossy};

const MAX_LISTING_BYTES: usize = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct LogTail {
    pub text: String,
    pub truncated: bool,
}

impl Runs {
    /// The exit code, or `None` while the run goes on.
    pub async fn status(&self, run: &RunRef) -> Result<Option<i64>> {
        check_session_id(&run.session_id)?;
        let probe = |connection| async {
            let record = run.probed(&self.context, connection).await?;
            match record.glance().await? {
                Some(status) => Ok(status),
                None => {
                    (record.ask(calls::status(&record.dir), Duration::ZERO, verdict::status)).await
                }
            }
        };
        run.exit_code(
            self.connections
                .retrying(&run.sandbox, Retry::Briefly, probe)
                .await?,
        )
    }

    pub async fn log(&self, run: &RunRef) -> Result<LogTail> {
        check_session_id(&run.session_id)?;
        let read = |connection| async {
            run.logged(&self.context, connection)
                .await?
                .log_tail()
                .await
        };
        self.connections
            .retrying(&run.sandbox, Retry::Briefly, read)
            .await
    }

    /// The status comes first, so that the log beside an exit code is the whole run's. Both go
    /// over one connection, so that the log is not that of a later holder of the name.
    pub async fn result(&self, run: &RunRef) -> Result<(i64, LogTail)> {
        check_session_id(&run.session_id)?;
        let collect = |connection| async {
            let record = run.probed(&self.context, connection).await?;
            let status = record.ask(calls::status(&record.dir), Duration::ZERO, verdict::status);
            let exit_code = run.exit_code(status.await?)?;
            let exit_code = exit_code.ok_or_else(|| run.not_finished())?;
            Ok((exit_code, record.log_tail().await?))
        };
        self.connections
            .retrying(&run.sandbox, Retry::Briefly, collect)
            .await
    }

    pub async fn command(&self, run: &RunRef) -> Result<String> {
        check_session_id(&run.session_id)?;
        let parse = |answer: &str| match answer.split_once('\n')? {
            ("COMMAND", command) => Some(Ok(command.to_owned())),
            ("MISSING", "") => Some(Err(run.lost(lost::MISSING))),
            _ => None,
        };
        let read = |connection| async {
            let record = run.probed(&self.context, connection).await?;
            let request = ExecRequest {
                max_output_bytes: Some(MAX_LISTING_BYTES),
                ..self.context.run_record_script(calls::command(&record.dir))
            };
            record.answer_of(record.exec(request).await, parse)?
        };
        (self
            .connections
            .retrying(&run.sandbox, Retry::Briefly, read))
        .await
    }

    pub async fn list(&self, name: &str) -> Result<Vec<ListedRun>> {
        self.listing(name, None).await
    }

    /// What a listing says of one run.
    pub async fn info(&self, run: &RunRef) -> Result<ListedRun> {
        check_session_id(&run.session_id)?;
        let listed = self
            .listing(&run.sandbox, Some(&run.session_id))
            .await?
            .pop();
        Ok(ListedRun {
            session_id: Some(run.session_id.clone()),
            ..listed.ok_or_else(|| run.lost(lost::MISSING))?
        })
    }

    async fn listing(&self, name: &str, session_id: Option<&str>) -> Result<Vec<ListedRun>> {
        let list = |connection: Arc<dyn Connection>| async move {
            let argv = calls::list(&state_dir(&self.context, &*connection).await?, session_id);
            let request = ExecRequest {
                max_output_bytes: Some(MAX_LISTING_BYTES),
                ..self.context.run_record_script(argv)
            };
            let output = connection.exec(request.clone()).await?;
            let runs = verdict::listing(&answer(&output));
            let is_hidden = |run: &ListedRun| run.state.status == Status::Unknown(NOT_PERMITTED);
            if connection.agent().is_none() || !runs.iter().flatten().any(is_hidden) {
                return Ok((output, runs));
            }
            // Some run has a `user` of its own.
            let user = Some("0".to_owned());
            let output = connection.exec(ExecRequest { user, ..request }).await?;
            let runs = verdict::listing(&answer(&output));
            Ok((output, runs))
        };
        let (output, runs) = self
            .connections
            .retrying(name, Retry::Briefly, list)
            .await?;
        let failed = |why: &str| {
            SdkClass::HELPER_FAILED.error(format!(
                "The runs of sandbox \"{name}\" could not be listed: {why}"
            ))
        };
        if output.truncated {
            return Err(failed("the list is over 16 MiB; remove finished runs"));
        }
        let runs = runs.ok_or_else(|| failed(&error_output(&output)))?;
        for run in &runs {
            if let Status::Unknown(why) = run.state.status {
                return Err(failed(&format!("for one of them, {why}")));
            }
        }
        Ok(runs)
    }
}

impl Record<'_> {
    /// The two usual answers, from requests that start no process and need no file opened. The
    /// caller's `commandId` only says where to look.
    async fn glance(&self) -> Result<Option<Status>> {
        let (dir, pid) = (&self.dir, self.run.command_id.parse::<u32>());
        let (Some(_), Ok(pid), true) = (self.connection.agent(), pid, dir.starts_with('/')) else {
            return Ok(None);
        };
        let files = self.connection.files();
        let (held, code) = (format!("/proc/{pid}/fd/7"), format!("{dir}/code"));
        let is_running = (files.read_link(&held))
            .map_ok(|target| (target == format!("{dir}/pid")).then_some(Status::Running));
        let exited = files.stat_link(&code).map_ok(|code| {
            let code = code
                .filter(|code| code.kind == NodeKind::File)?
                .size
                .checked_sub(1)?;
            Some(Status::Exited(u8::try_from(code).ok()?.into()))
        });
        let mut answers = FuturesOrdered::from_iter([is_running.boxed(), exited.boxed()]);
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(Some(status)) => return Ok(Some(status)),
                Err(error) if error.is_connection_lost() => {
                    return Err(self.run.probe_rejected(error));
                }
                Ok(None) | Err(_) => {}
            }
        }
        Ok(None)
    }

    async fn log_tail(&self) -> Result<LogTail> {
        let path = Log::Out.path(&self.dir);
        // One byte more than is kept shows whether there was more.
        let output = self
            .read_log(Log::Out, calls::log(&path, TAIL_BYTES + 1))
            .await?;
        let is_partial = output.stderr.trim_ascii() == verdict::PARTIAL.as_bytes();
        let mut bytes = output.stdout;
        if !output.is_decoded {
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
                .read_log(Log::Out, calls::log(&path, TAIL_BYTES))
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
}
