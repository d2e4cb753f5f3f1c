//! Commands and durable runs, through the helper.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use guest_protocol::process::{MAX_ARGUMENT_BYTES, script_path};
use guest_protocol::record::{self, Answer, Call, MAX_SAFE_INTEGER};
use guest_protocol::run::{
    Action, Admission, Job, Killed, Log, LogFile, LogSize, Message, Observation, Part, Stamp,
    State, Status, Written,
};
use guest_protocol::{Failure, Reply};

use super::process::{check_surroundings, shell_refusal, start_error};
use super::records::{ask, record_error};
use super::{name_of, unfitting};
use crate::error::{Error, Result, SdkClass};
use crate::guest::session::directory_name;
use crate::guest::tail::TAIL_BYTES;
use crate::provider::{
    Admitted, Connection, ExecOutput, ExecRequest, Listing, LogTail, RunRef, Supervisor,
    Surroundings, new_tag, unusable_folder,
};
use crate::text::{keep_tail, lossy};

/// With the one that is needed, these come to under 8 MiB, and hide a long round trip.
const READS_AHEAD: usize = 31;
const PROMPTLY: Option<Duration> = Some(Duration::ZERO);

pub struct HelperSupervisor {
    pub connection: Arc<dyn Connection>,
    pub surroundings: Surroundings,
}

impl HelperSupervisor {
    async fn ask(&self, action: record::Action, hold: Option<Duration>) -> Result<Reply<Answer>> {
        let state_dir = self.surroundings.state_dir.clone();
        ask(&*self.connection, Call { state_dir, action }, hold).await
    }

    /// `pick` takes the kind of answer that is due.
    async fn ask_about<T>(
        &self,
        run: &RunRef,
        (action, hold): (Action, Option<Duration>),
        pick: impl FnOnce(Answer) -> Option<T>,
    ) -> Result<T> {
        let answer = self
            .ask(record::Action::Run(run.name(), action), hold)
            .await?;
        let answer = answer.map_err(|failure| record_error("Its record cannot be used", &failure));
        pick(answer?).ok_or_else(unfitting)
    }

    async fn look(
        &self,
        run: &RunRef,
        question: (Action, Option<Duration>),
    ) -> Result<Observation> {
        let pick = |answer| match answer {
            Answer::Seen(Observation {
                log: LogFile::Bytes(bytes),
                ..
            }) if bytes > MAX_SAFE_INTEGER => None,
            Answer::Seen(seen) => Some(seen),
            _ => None,
        };
        self.ask_about(run, question, pick).await
    }

    fn unreadable(&self, run: &RunRef, log: Log, detail: String, cause: Option<Error>) -> Error {
        run.log_unreadable(
            run.log_path(&self.surroundings.state_dir, log),
            detail,
            cause,
        )
    }

    async fn read_part(&self, run: &RunRef, log: Log, part: Part) -> Result<Observation> {
        let seen = self.look(run, (Action::Read { log, part }, PROMPTLY)).await;
        seen.map_err(|error| self.unreadable(run, log, error.to_string(), Some(error)))
    }

    fn tail_of(&self, run: &RunRef, seen: Observation) -> Result<LogTail> {
        if seen.log == LogFile::Irregular {
            let detail = "it is not a regular file".to_owned();
            return Err(self.unreadable(run, Log::Out, detail, None));
        }
        let mut bytes = Vec::from(seen.data);
        let truncated = keep_tail(&mut bytes, TAIL_BYTES) || seen.gap.is_some();
        let text = lossy(bytes);
        Ok(LogTail { text, truncated })
    }

    async fn refusal(&self, job: &Job, failure: &Failure) -> Result<Error> {
        Ok(match *failure {
            Failure::Os(number) if name_of(number) == "ESRCH" => SdkClass::HELPER_FAILED.error(
                "The run's supervisor was killed as it started, so the outcome is unknown. Submit the run again to find out",
            ),
            Failure::Os(number) if name_of(number) != "E2BIG" => {
                record_error("The run could not be started", failure)
            }
            _ => {
                let helper = self.connection.helper().await?;
                let user = helper.user(job.user.as_deref()).await?;
                let cwd = match &job.cwd {
                    Some(cwd) => cwd.clone(),
                    None => helper.workdir().await?,
                };
                start_error(failure, &cwd, &user, |errno| shell_refusal(&job.shell, errno))
            }
        })
    }
}

/// One byte more than is kept shows whether there was more.
const TAIL: Part = Part::Last {
    bytes: TAIL_BYTES as u64 + 1,
};

fn milliseconds(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

#[async_trait]
impl Supervisor for HelperSupervisor {
    async fn exec(&self, command: String, request: ExecRequest) -> Result<ExecOutput> {
        let tag = request.tag.unwrap_or_else(new_tag);
        let (text, script) = match command.len() > MAX_ARGUMENT_BYTES {
            true => (format!(". {}", script_path(tag)), Some(command)),
            false => (command, None),
        };
        let request = ExecRequest {
            program: self.surroundings.shell.clone(),
            args: vec!["-c".to_owned(), text],
            tag: Some(tag),
            script,
            ..request
        };
        self.connection.exec(request).await
    }

    async fn submit(&self, run: &RunRef, mut job: Job) -> Result<Admitted> {
        job.cwd.take_if(|cwd| cwd.is_empty());
        let (cwd, user) = (job.cwd.as_deref(), job.user.as_deref());
        check_surroundings(
            &job.env,
            [cwd, user, Some(&job.shell)].map(Option::unwrap_or_default),
        )?;
        // Only an error needs it, and the command may be large.
        let command = std::mem::take(&mut job.command);
        let action = Action::Submit(Job {
            command,
            ..job.clone()
        });
        let answer = self
            .ask(record::Action::Run(run.name(), action), PROMPTLY)
            .await?;
        let (command_id, is_adopted) = match answer {
            Ok(Answer::Admission(Admission::Admitted(pid))) => (pid, false),
            Ok(Answer::Admission(Admission::Adopted(pid))) => (pid, true),
            Ok(Answer::Admission(Admission::Conflict)) => return Err(run.conflict()),
            Ok(Answer::Admission(Admission::Unusable(number))) => {
                let what = unusable_folder(&self.surroundings.state_dir);
                return Err(record_error(&what, &Failure::Os(number)));
            }
            Ok(_) => return Err(unfitting()),
            Err(failure) => return Err(self.refusal(&job, &failure).await?),
        };
        Ok(Admitted {
            command_id,
            is_adopted,
        })
    }

    async fn status(&self, run: &RunRef) -> Result<Status> {
        Ok(self.observe(run, None).await?.state.status)
    }

    async fn observe(&self, run: &RunRef, log: Option<Log>) -> Result<Observation> {
        let seen = self.look(run, (Action::Observe(log), PROMPTLY)).await;
        seen.map_err(|error| run.probe_rejected(error))
    }

    async fn next_change(
        &self,
        run: &RunRef,
        known: &Stamp,
        log: Option<LogSize>,
    ) -> Result<Observation> {
        let known = known.clone();
        let seen = self.look(run, (Action::Await { known, log }, None)).await;
        seen.map_err(|error| run.probe_rejected(error))
    }

    async fn read(&self, run: &RunRef, log: Log, start: u64, bytes: u64) -> Result<(Stamp, Bytes)> {
        let seen = self
            .read_part(run, log, Part::Range { start, bytes })
            .await?;
        Ok((seen.state.stamp, seen.data))
    }

    fn reads_ahead(&self) -> usize {
        READS_AHEAD
    }

    async fn log_tail(&self, run: &RunRef) -> Result<LogTail> {
        self.tail_of(run, self.read_part(run, Log::Out, TAIL).await?)
    }

    async fn result(&self, run: &RunRef) -> Result<(i64, LogTail)> {
        let (log, part) = (Log::Out, TAIL);
        let seen = self.look(run, (Action::Read { log, part }, PROMPTLY)).await;
        let seen = seen.map_err(|error| run.probe_rejected(error))?;
        let exit_code = (run.exit_code(seen.state.status)?).ok_or_else(|| run.not_finished())?;
        if seen.log == LogFile::Absent {
            return Err(self.unreadable(run, log, "it has been removed".to_owned(), None));
        }
        Ok((exit_code, self.tail_of(run, seen)?))
    }

    async fn command(&self, run: &RunRef) -> Result<Option<String>> {
        let pick = |answer| match answer {
            Answer::Command(command) => Some(command.map(|command| lossy(command.into()))),
            _ => None,
        };
        let command = self.ask_about(run, (Action::Command, PROMPTLY), pick).await;
        command.map_err(|error| run.probe_rejected(error))
    }

    async fn list(&self, session_id: Option<&str>) -> Result<Listing> {
        let only = session_id.map(directory_name);
        Ok(
            match self.ask(record::Action::List(only), PROMPTLY).await? {
                Ok(Answer::Listing(runs)) => Ok(runs),
                Ok(_) => return Err(unfitting()),
                Err(Failure::Os(number)) if name_of(number) == "E2BIG" => {
                    Err("the list is over 16 MiB; remove finished runs".to_owned())
                }
                Err(failure) => {
                    Err(record_error("their folder cannot be read", &failure).to_string())
                }
            },
        )
    }

    async fn kill(&self, run: &RunRef, known: &Stamp, grace: Duration) -> Result<Killed> {
        let (known, grace_ms) = (known.clone(), milliseconds(grace));
        let pick = |answer| match answer {
            Answer::Killed(killed) => Some(killed),
            _ => None,
        };
        let killed = self.ask_about(run, (Action::Kill { known, grace_ms }, Some(grace)), pick);
        killed.await.map_err(|error| run.probe_rejected(error))
    }

    async fn remove(&self, run: &RunRef) -> Result<Option<State>> {
        let pick = |answer| match answer {
            Answer::Removed(was) => Some((was.status == Status::Running).then_some(was)),
            _ => None,
        };
        let kept = self.ask_about(run, (Action::Remove, PROMPTLY), pick).await;
        kept.map_err(|error| run.probe_rejected(error))
    }

    async fn write(
        &self,
        run: &RunRef,
        message: Option<Message>,
        age: Duration,
    ) -> Result<Written> {
        let age_ms = milliseconds(age);
        let action = record::Action::Run(run.name(), Action::Write { message, age_ms });
        let answer = self.ask(action, PROMPTLY).await;
        match answer.map_err(|error| run.probe_rejected(error))? {
            Ok(Answer::Written(written)) => Ok(written),
            Ok(_) => Err(run.probe_rejected(unfitting())),
            Err(failure) => {
                let what = format!("The run of session \"{}\" took no input", run.session_id);
                Err(record_error(&what, &failure))
            }
        }
    }
}
