//! A client that is attached to one run. It holds nothing in the guest, so it outlasts any connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use guest_protocol::attach::{Act, Acted, Join, Joined, Seat};
use guest_protocol::process::Size;
use guest_protocol::process::signal::{KILL, TERM};
use guest_protocol::record::{self, Answer, Call};
use guest_protocol::run::{self, Action, Ending, Log, Loss, Written};
use guest_protocol::tools::{Drawing, Request, Screen};
use tokio::time::sleep;
use uuid::Uuid;

use super::input::{Message, refusal};
use super::{Chunk, DEFAULT_GRACE, Outcome, Reading, RunRef, Runs, check_session_id};
use crate::data::OrNull;
use crate::error::{Error, Result, SdkClass};
use crate::provider::Connection;
use crate::provider::helper::records::{ask, record_error};
use crate::provider::helper::unfitting;
use crate::runtime::connections::{Retry, is_out_of_reach};
use crate::runtime::processes::{Exit, Keyboard};
use crate::runtime::task::Task;

/// So many signs of life fit in a run's `abandonAfterMs`, and a few may be lost.
const STAYS_PER_LIMIT: u32 = 6;
const SHORTEST_STAY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Start {
    Offset(u64),
    /// The end of the logs. A terminal's output then begins with a drawing of its screen.
    Now,
}

pub struct Attaching {
    pub from: Start,
    pub stderr_from: Option<u64>,
    pub takes_over: bool,
    pub size: Option<Size>,
}

/// Dropping it leaves the run alone.
pub struct Attachment {
    pub joined: Joined,
    /// Where stdout and stderr start.
    pub offsets: [u64; 2],
    /// It comes before stdout, and is no part of the log.
    pub drawing: String,
    client: Client,
    id: String,
    last_sequence: AtomicU64,
    keyboard: Keyboard,
    _stay: Option<Task>,
}

#[derive(Clone)]
struct Client {
    runs: Arc<Runs>,
    run: RunRef,
    seat: Seat,
}

impl Runs {
    pub async fn attach(self: Arc<Self>, run: RunRef, how: Attaching) -> Result<Attachment> {
        self.context.provider.require_agent("attach")?;
        check_session_id(&run.session_id)?;
        let id = Uuid::new_v4().simple().to_string();
        let join = Action::Join(Join {
            client: id.clone(),
            takes_over: how.takes_over,
            size: how.size,
        });
        let joined = match self.ask_helper(&run, &join, Retry::Persistently).await? {
            Answer::Joined(joined) => joined.ok_or_else(|| run.lost(Loss::Missing))?,
            _ => return Err(unfitting()),
        };
        let (mut offsets, mut drawing) = match how.from {
            Start::Offset(offset) => ([offset, 0], String::new()),
            Start::Now => (
                [joined.out_bytes, joined.err_bytes.unwrap_or(0)],
                String::new(),
            ),
        };
        offsets[1] = how.stderr_from.unwrap_or(offsets[1]);
        if let (Start::Now, Some(size)) = (how.from, joined.size) {
            Drawing {
                text: drawing,
                end: offsets[0],
            } = self.draw(&run, &joined, size).await?;
        }
        let client = Client {
            run: run.with_command_id(&joined.state.stamp.pid),
            seat: Seat {
                run: joined.state.stamp.clone(),
                epoch: joined.epoch,
            },
            runs: self,
        };
        let limit = joined.abandon_after_ms.map(Duration::from_millis);
        Ok(Attachment {
            _stay: limit.map(|limit| Task::spawn(client.clone().stay(limit / STAYS_PER_LIMIT))),
            joined,
            offsets,
            drawing,
            client,
            id,
            last_sequence: AtomicU64::new(0),
            keyboard: Keyboard::default(),
        })
    }

    async fn draw(&self, run: &RunRef, joined: &Joined, size: Size) -> Result<Drawing> {
        let log = self.keep_log(run, false).await?;
        let request = Request::Screen(Screen {
            record: log.rsplit_once('/').ok_or_else(unfitting)?.0.to_owned(),
            end: joined.out_bytes,
            size,
        });
        let user = format!("{}:{}", joined.owner.uid, joined.owner.gid);
        let draw = async |connection: Arc<dyn Connection>| {
            let tool = connection
                .helper()
                .await?
                .start_tool(&user, &request)
                .await?;
            tool.finish().await
        };
        (self
            .connections
            .retrying(&run.sandbox, Retry::Persistently, draw))
        .await
    }

    async fn ask_helper(&self, run: &RunRef, action: &Action, retry: Retry) -> Result<Answer> {
        let ask = |connection| self.ask_over(connection, run, action.clone());
        self.connections.retrying(&run.sandbox, retry, ask).await
    }

    async fn ask_over(
        &self,
        connection: Arc<dyn Connection>,
        run: &RunRef,
        action: Action,
    ) -> Result<Answer> {
        let call = Call {
            state_dir: self.context.settings.run_state_dir.clone(),
            action: record::Action::Run(run.name(), action),
        };
        let answer = ask(&*connection, call, Some(Duration::ZERO)).await?;
        answer.map_err(|failure| {
            let what = format!("The record of run \"{}\" cannot be used", run.session_id);
            record_error(&what, &failure)
        })
    }
}

impl Client {
    async fn act(&self, act: Act) -> Result<Option<Written>> {
        let (runs, run) = (&self.runs, &self.run);
        let is_signal = matches!(act, Act::Signal(_));
        let action = Action::Act(self.seat.clone(), act);
        let answer = match is_signal {
            true => (runs.ask_over(runs.connections.reach(&run.sandbox).await?, run, action)).await,
            false => runs.ask_helper(run, &action, Retry::Midway).await,
        };
        match answer? {
            Answer::Acted(Acted::Done) => Ok(None),
            Answer::Acted(Acted::Written(written)) => Ok(Some(written)),
            Answer::Acted(Acted::Missing) => Err(run.lost(Loss::Missing)),
            Answer::Acted(Acted::TakenOver) => Err(SdkClass::TAKEN_OVER.error(format!(
                "Another client has taken over the run of session \"{}\", so this one can only watch",
                run.session_id
            ))),
            _ => Err(unfitting()),
        }
    }

    async fn write(&self, message: Option<run::Message>) -> Result<Written> {
        self.act(Act::Write(message)).await?.ok_or_else(unfitting)
    }

    async fn stay(self, every: Duration) {
        let is_final =
            |error: &Error| matches!(error, Error::RunLost { .. }) || is_out_of_reach(error);
        loop {
            sleep(every.max(SHORTEST_STAY)).await;
            if self
                .act(Act::Stay)
                .await
                .is_err_and(|error| is_final(&error))
            {
                return;
            }
        }
    }
}

impl Attachment {
    /// It is empty for a log that the run does not have.
    pub fn output(&self, log: Log) -> impl Stream<Item = Result<Chunk>> + use<> {
        let (offset, bytes) = match log {
            Log::Out => (self.offsets[0], Some(self.joined.out_bytes)),
            Log::Err => (self.offsets[1], self.joined.err_bytes),
        };
        let reading = Reading {
            log,
            offset,
            follow: true,
            as_text: false,
        };
        let Client { runs, run, seat } = self.client.clone();
        let known = (seat.run, bytes.unwrap_or(0));
        let count = if bytes.is_some() { usize::MAX } else { 0 };
        runs.output_from(run, reading, Some(known)).take(count)
    }

    /// A record has one number for a result, so only a run that was ended is known to have died of a signal.
    pub async fn exit(&self) -> Result<Exit> {
        let Client { runs, run, seat } = &self.client;
        let Outcome { exit_code, reason } = runs.outcome(run, Some(seat.run.clone())).await?;
        let code = u8::try_from(exit_code).map_err(|_| run.lost(Loss::Unreadable))?;
        let signal =
            (code.checked_sub(128)).filter(|it| reason != Ending::Exited && (1..=64).contains(it));
        Ok(Exit {
            code: OrNull(signal.is_none().then_some(code)),
            signal: OrNull(signal),
            has_timed_out: reason == Ending::TimedOut,
        })
    }

    /// Runs `work` after this runtime's earlier writes to the run, whose place it takes now.
    pub fn in_turn<T, F: Future<Output = T>>(
        self: Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> impl Future<Output = T> {
        let ticket = self.client.runs.writes.join(vec![self.client.run.clone()]);
        async move {
            ticket.turn().await;
            work(self).await
        }
    }

    /// The next piece of its stdin. The guest keeps one number for all of them, and no file for each.
    pub async fn type_in(self: Arc<Self>, data: Bytes) -> Result<()> {
        self.keyboard.note(&data);
        let sequence = self.last_sequence.fetch_add(1, Ordering::Relaxed) + 1;
        let message = run::Message {
            key: self.id.clone(),
            repeat: run::Repeat::Sequence(sequence),
            data,
        };
        match self.client.write(Some(message)).await? {
            Written::New => Ok(()),
            answer => Err(refusal(&self.client.run, answer)),
        }
    }

    /// A terminal gets the key that means an end, and stays open for its other clients.
    pub async fn end_input(self: Arc<Self>) -> Result<()> {
        if self.joined.size.is_some() {
            let keys = Bytes::from_static(self.keyboard.end_of_file());
            return match self.type_in(keys).await {
                Err(error) if error.is(SdkClass::INPUT_CLOSED) => Ok(()),
                outcome => outcome,
            };
        }
        match self.client.write(None).await? {
            Written::Closed | Written::Ended | Written::NotInteractive => Ok(()),
            answer => Err(refusal(&self.client.run, answer)),
        }
    }

    /// As [`Runs::write`].
    pub async fn write(self: Arc<Self>, message: Message) -> Result<bool> {
        match self.client.write(Some(message.keyed())).await? {
            Written::New => Ok(false),
            Written::Duplicate => Ok(true),
            answer => Err(refusal(&self.client.run, answer)),
        }
    }

    pub async fn resize(self: Arc<Self>, size: Size) -> Result<()> {
        self.client.act(Act::Resize(size)).await.map(drop)
    }

    pub async fn save_offset(self: Arc<Self>, offset: u64) -> Result<()> {
        self.client.act(Act::SaveOffset(offset)).await.map(drop)
    }

    /// TERM and KILL end the run's whole tree, and any other signal goes to its command's group.
    pub async fn kill(&self, signal: u8) -> Result<()> {
        let grace = match signal {
            TERM => DEFAULT_GRACE,
            KILL => Duration::ZERO,
            _ => return self.client.act(Act::Signal(signal)).await.map(drop),
        };
        let Client { runs, run, seat } = &self.client;
        self.client.act(Act::Stay).await?;
        runs.kill_meant(run, seat.run.clone().into(), grace).await
    }
}
