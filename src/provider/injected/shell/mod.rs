//! Commands and durable runs through an injected SDK, which can start only a shell.

mod calls;
mod script;
mod staging;
#[cfg(test)]
mod tests;
pub mod verdict;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use guest_protocol::process::MAX_ARGUMENT_BYTES;
use guest_protocol::run::{
    Admission, Job, Killed, Log, LogSize, Loss, Message, Observation, Stamp, State, Status, Written,
};

use self::calls::{Argv, CommandSource};
use crate::error::{Error, ProbeFailure, Result, SdkClass, summary};
use crate::guest::tail::{self, TAIL_BYTES};
use crate::provider::{
    Admitted, Connection, ExecOutput, ExecRequest, Listing, LogTail, RunRef, Supervisor,
    Surroundings, needs_native, unusable_folder,
};
use crate::text::lossy;

/// The SDK cannot cancel a request, and makes other calls on the sandbox wait behind it.
const LONGEST_WAIT: Duration = Duration::from_millis(400);
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct ShellSupervisor {
    pub connection: Arc<dyn Connection>,
    pub surroundings: Surroundings,
}

fn answer(output: &ExecOutput) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// For a script that could not do its work. `what` says what came of that.
fn script_failed(what: &str, output: &ExecOutput) -> Error {
    let said = String::from_utf8_lossy(&output.stderr);
    // A script has only words to give. The second is all that dash says when its own `echo` fails.
    let class = match ["No space left", ": I/O error"]
        .iter()
        .any(|words| said.contains(words))
    {
        true => SdkClass::DISK_FULL,
        false => SdkClass::HELPER_FAILED,
    };
    class.error(format!("{what}: {}", output.complaint()))
}

impl ShellSupervisor {
    fn dir(&self, run: &RunRef) -> String {
        format!("{}/{}", self.surroundings.state_dir, run.name())
    }

    /// It runs in `/`, since a command may have removed the workdir. A relative `runStateDir` needs
    /// that folder, and doubles of an SDK expect the original's calls exactly.
    fn script(&self, args: Argv) -> ExecRequest {
        let folder = &self.surroundings.state_dir;
        let is_relative = !folder.is_empty() && !folder.starts_with('/');
        ExecRequest {
            program: self.surroundings.shell.clone(),
            cwd: (!is_relative && !calls::is_original(&args)).then(|| "/".to_owned()),
            args,
            ..ExecRequest::default()
        }
    }

    async fn ask<T>(
        &self,
        run: &RunRef,
        argv: Argv,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        let output = self.connection.exec(self.script(argv)).await;
        let output = output.map_err(|error| run.probe_rejected(error))?;
        if let Some(code) = output.code.filter(|code| *code != 0) {
            let detail = format!("the probe exited {code}: {}", output.complaint());
            return Err(run.probe_failed(ProbeFailure::Transport, detail, None));
        }
        let answer = answer(&output);
        parse(&answer).ok_or_else(|| {
            let detail = format!("the probe answered {}", summary(&answer));
            run.probe_failed(ProbeFailure::Unrecognized, detail, None)
        })
    }

    async fn watch(
        &self,
        run: &RunRef,
        hold: Duration,
        log: Option<LogSize>,
    ) -> Result<Observation> {
        let argv = calls::watch(&self.dir(run), hold, WATCH_INTERVAL, log);
        self.ask(run, argv, verdict::observation).await
    }

    /// Runs a script that reads the log at `path`.
    async fn read_log(&self, run: &RunRef, path: &str, argv: Argv) -> Result<ExecOutput> {
        let failed = |detail, cause| run.log_unreadable(path.to_owned(), detail, cause);
        let output = self.connection.exec(self.script(argv)).await;
        let output = output.map_err(|error| failed(error.to_string(), Some(error)))?;
        let detail = match output.code {
            Some(0) => return Ok(output),
            Some(code) => format!("the read exited {code}: {}", summary(&lossy(output.stderr))),
            None => "the read ended without an exit code".to_owned(),
        };
        Err(failed(detail, None))
    }

    /// `None` if the run has no record.
    async fn tail(&self, run: &RunRef) -> Result<Option<LogTail>> {
        let path = run.log_path(&self.surroundings.state_dir, Log::Out);
        // One byte more than is kept shows whether there was more.
        let output = self
            .read_log(run, &path, calls::log(&path, TAIL_BYTES + 1))
            .await?;
        let is_partial = match output.stderr.trim_ascii() {
            verdict::MISSING => return Ok(None),
            remark => remark == verdict::PARTIAL.as_bytes(),
        };
        let text = lossy(output.stdout);
        let is_cut = match tail::exceeds(&text, TAIL_BYTES) {
            Some(exceeds) => exceeds,
            // The SDK's decoding has hidden the length. The log fits if asking for less loses nothing.
            None => {
                let less = self
                    .read_log(run, &path, calls::log(&path, TAIL_BYTES))
                    .await?;
                !less.stdout.starts_with(text.as_bytes())
            }
        };
        Ok(Some(LogTail {
            text: match is_cut {
                true => tail::cut(&text, TAIL_BYTES).to_owned(),
                false => text,
            },
            truncated: is_cut || is_partial,
        }))
    }
}

#[async_trait]
impl Supervisor for ShellSupervisor {
    async fn exec(&self, mut command: String, request: ExecRequest) -> Result<ExecOutput> {
        // A staged command is removed by the shell that has it open, before it runs.
        let mut staged = None;
        if command.len() > MAX_ARGUMENT_BYTES {
            let file = self
                .stage(|removal| format!("{removal}\n{command}"))
                .await?;
            command = format!(". {}", file.path());
            staged = Some(file);
        }
        let request = ExecRequest {
            program: self.surroundings.shell.clone(),
            args: vec!["-c".to_owned(), command],
            ..request
        };
        let output = self.connection.exec(request).await?;
        staged.into_iter().for_each(staging::Staged::forget);
        Ok(output)
    }

    async fn submit(&self, run: &RunRef, job: Job) -> Result<Admitted> {
        let mut staged = None;
        if job.command.len() > MAX_ARGUMENT_BYTES {
            staged = Some(self.stage(|_| job.command.clone()).await?);
        }
        let path = staged.as_ref().map(staging::Staged::path);
        let source = (path.as_deref()).map_or(CommandSource::Inline, CommandSource::File);
        let state_dir = &self.surroundings.state_dir;
        let script = self.script(calls::admit(&job, source, state_dir, &self.dir(run)));
        // The command inherits its surroundings from the admission.
        let request = ExecRequest {
            cwd: job.cwd,
            env: job.env,
            ..script
        };
        let output = self.connection.exec(request).await?;
        let (command_id, is_adopted) = match verdict::admission(&answer(&output)) {
            Some(Admission::Admitted(pid)) => (pid, false),
            Some(Admission::Adopted(pid)) => (pid, true),
            Some(Admission::Conflict) => return Err(run.conflict()),
            // A shell's own `printf` may fail without a word.
            Some(Admission::Unusable(_)) if output.stderr.trim_ascii().is_empty() => {
                return Err(SdkClass::DISK_FULL.error(format!(
                    "{}: it could not be written to, so the guest's disk may be full",
                    unusable_folder(state_dir)
                )));
            }
            Some(Admission::Unusable(_)) => {
                return Err(script_failed(&unusable_folder(state_dir), &output));
            }
            None => {
                let code = (output.code).map_or("unknown".to_owned(), |code| code.to_string());
                let id = &run.session_id;
                let what =
                    format!("The admission of run \"{id}\" returned no verdict (exit {code})");
                return Err(script_failed(&what, &output));
            }
        };
        Ok(Admitted {
            command_id,
            is_adopted,
        })
    }

    async fn status(&self, run: &RunRef) -> Result<Status> {
        self.ask(run, calls::status(&self.dir(run)), verdict::status)
            .await
    }

    async fn observe(&self, run: &RunRef, log: Option<Log>) -> Result<Observation> {
        self.watch(run, Duration::ZERO, log.map(|log| (log, 0)))
            .await
    }

    async fn next_change(
        &self,
        run: &RunRef,
        _: &Stamp,
        log: Option<LogSize>,
    ) -> Result<Observation> {
        self.watch(run, LONGEST_WAIT, log).await
    }

    /// The SDK decodes output as text, so the bytes come as a dump.
    async fn read(&self, run: &RunRef, log: Log, start: u64, bytes: u64) -> Result<(Stamp, Bytes)> {
        let path = run.log_path(&self.surroundings.state_dir, log);
        let dump = self
            .read_log(run, &path, calls::read(&path, start, bytes))
            .await;
        let State { status, stamp, .. } = self.observe(run, None).await?.state;
        if status == Status::MISSING {
            return Ok((stamp, Bytes::new()));
        }
        let unreadable =
            || run.log_unreadable(path, "`od` gave an unreadable dump".to_owned(), None);
        let data = verdict::hex_dump(&answer(&dump?)).ok_or_else(unreadable)?;
        Ok((stamp, data.into()))
    }

    fn reads_ahead(&self) -> usize {
        0
    }

    async fn log_tail(&self, run: &RunRef) -> Result<LogTail> {
        Ok(self.tail(run).await?.unwrap_or(LogTail {
            text: String::new(),
            truncated: false,
        }))
    }

    /// The status comes first, so that the log beside an exit code is the whole run's.
    async fn result(&self, run: &RunRef) -> Result<(i64, LogTail)> {
        let exit_code = run.exit_code(self.status(run).await?)?;
        let exit_code = exit_code.ok_or_else(|| run.not_finished())?;
        let tail = self.tail(run).await?;
        Ok((exit_code, tail.ok_or_else(|| run.lost(Loss::Missing))?))
    }

    async fn command(&self, run: &RunRef) -> Result<Option<String>> {
        let parse = |answer: &str| match answer.split_once('\n')? {
            ("COMMAND", command) => Some(Some(command.to_owned())),
            ("MISSING", "") => Some(None),
            _ => None,
        };
        self.ask(run, calls::command(&self.dir(run)), parse).await
    }

    async fn list(&self, session_id: Option<&str>) -> Result<Listing> {
        let argv = calls::list(&self.surroundings.state_dir, session_id);
        let output = self.connection.exec(self.script(argv)).await?;
        Ok(verdict::listing(&answer(&output)).ok_or_else(|| output.complaint()))
    }

    async fn kill(&self, run: &RunRef, _: &Stamp, grace: Duration) -> Result<Killed> {
        let argv = calls::kill(&self.dir(run), &self.surroundings.shell, grace);
        let parse = |answer: &str| match answer.trim() {
            "GONE" => Some(Killed::Gone),
            "SURVIVED" => Some(Killed::Survived),
            answer => verdict::status(answer).map(Killed::Refused),
        };
        self.ask(run, argv, parse).await
    }

    async fn remove(&self, run: &RunRef) -> Result<Option<State>> {
        let parse = |answer: &str| match answer.trim() {
            "REMOVED" => Some(Status::MISSING),
            answer => verdict::status(answer),
        };
        Ok(
            match self.ask(run, calls::remove(&self.dir(run)), parse).await? {
                Status::MISSING => None,
                status => Some(State {
                    status,
                    ..self.observe(run, None).await?.state
                }),
            },
        )
    }

    async fn write(&self, _: &RunRef, message: Option<Message>, _: Duration) -> Result<Written> {
        Err(needs_native(message.map_or("endInput", |_| "write")))
    }
}
