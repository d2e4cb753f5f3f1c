//! One sandbox, which counts what it executes. Its runs and its lease are kept by the helper's own logic.

use std::time::Duration;

use guest_protocol::record::{Action, Answer, Call};
use guest_protocol::run::{self, Admission, Ending, Job, Log, Loss, Part, Status};
use guest_protocol::{Owner, Reply, lease};
use guest_records::admission::{adopt, claim};
use guest_records::input::{self, Inbox, Next};
use guest_records::memory::{Guest, Handle};
use guest_records::{Folder, Record, System};
use tokio::time::Instant;

use crate::provider::{ExecOutput, Pairs, label};

/// Where the helper keeps runs. The scripts keep theirs on the tmpfs.
const LASTING_STATE_DIR: &str = "/var/lib/runs";

pub struct Vm {
    /// What it was created as.
    pub name: String,
    pub listed_as: String,
    /// What the backend says of it until it next starts, if that is not `stopped`.
    pub halted_as: Option<&'static str>,
    pub labels: Pairs,
    pub is_running: bool,
    pub is_removed: bool,
    /// Goes up at each halt, which ends every connection.
    pub boot: u32,
    /// Whether its creator was told that the create had failed.
    pub was_disowned: bool,
    /// Every command that has been started, durable or not.
    pub executed: Vec<String>,
    /// Every durable run whose supervisor has tried for its session id, and not found it taken.
    pub runs: Vec<Run>,
    /// Whether it has had a tenant since its processes were last ended.
    pub is_dirty: bool,
    /// It answers no command until then.
    pub hung_until: Option<Instant>,
    guest: Guest,
    born: Instant,
    last_pid: u32,
}

pub struct Run {
    pub command: String,
    pub pid: u32,
    /// If not, its supervisor died first.
    pub was_started: bool,
    /// `None` if it will never end.
    ends_at: Option<Instant>,
    /// Whether its record was on the tmpfs when the sandbox halted.
    pub is_wiped: bool,
    /// Whether its supervisor was killed, and another process has its pid.
    pub is_pid_reused: bool,
    /// What has reached its stdin.
    pub input: Vec<String>,
    is_on_tmpfs: bool,
    /// Its record and its inbox, while its supervisor lives.
    held: Option<(Handle, Option<Inbox<Handle>>)>,
}

/// The text of a command decides how it ends, so that a test can tell a true result.
pub fn exit_code_of(command: &str) -> i64 {
    command.bytes().map(i64::from).sum::<i64>() % 50
}

pub fn log_of(command: &str) -> String {
    format!("{command} began\n{command} ended\n")
}

fn site(state_dir: &str) -> guest_records::lease::Site<'_> {
    guest_records::lease::Site {
        fingerprint: "0",
        is_trusted: &|_| true,
        state_dir,
    }
}

impl Run {
    pub fn has_ended(&self) -> bool {
        self.ends_at.is_some_and(|end| end <= Instant::now())
    }
}

impl Vm {
    pub(super) fn new(name: &str, labels: Pairs) -> Self {
        Self {
            name: name.to_owned(),
            listed_as: name.to_owned(),
            halted_as: None,
            labels,
            is_running: true,
            is_removed: false,
            boot: 0,
            was_disowned: false,
            executed: Vec::new(),
            runs: Vec::new(),
            is_dirty: false,
            hung_until: None,
            guest: Guest::default(),
            born: Instant::now(),
            last_pid: 1,
        }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        label(&self.labels, key)
    }

    pub fn is_leased(&mut self) -> bool {
        let action = Action::Lease(lease::Request {
            holder: "nobody".to_owned(),
            ttl_ms: 0,
            action: lease::Action::Show,
        });
        let state_dir = String::new();
        let answer = self.about_records(Call { state_dir, action }, None);
        !matches!(answer, Ok(Answer::Lease(lease::Answer::Seen(_, None))))
    }

    /// Whether the helper would let in a call with this pass.
    pub(super) fn admits(&mut self, key: &str) -> bool {
        self.catch_up();
        let admitted = guest_records::lease::admit(&self.guest, &site(""), key, |_| Ok(()));
        admitted == Ok(Some(()))
    }

    pub fn reuse_pids_of_runs(&mut self) {
        self.catch_up();
        for run in self.runs.iter_mut().filter(|run| run.held.is_some()) {
            (run.ends_at, run.held, run.is_pid_reused) = (None, None, true);
            self.guest.machine().processes.insert(run.pid, u64::MAX);
        }
    }

    pub fn halt(&mut self) {
        self.catch_up();
        self.halted_as = None;
        self.is_running = false;
        self.boot += 1;
        for run in &mut self.runs {
            run.ends_at.take_if(|_| run.held.take().is_some());
            run.is_wiped = run.is_on_tmpfs;
        }
        // Whether the disk has what was not synced is a matter of luck.
        let is_lucky = fastrand::bool();
        self.guest.lose_power(|_| is_lucky);
        let root = self.guest.open("/").unwrap();
        let _ = root.remove("tmp").and_then(|()| root.sync(&["."]));
    }

    /// Does what the supervisors have done since the last call.
    fn catch_up(&mut self) {
        self.guest.machine().time = self.born.elapsed();
        for run in &mut self.runs {
            let was_woken = self.guest.machine().woken.remove(&run.pid);
            if let (true, Some((_, Some(inbox)))) = (was_woken, &mut run.held) {
                while let Next::Data(data) = inbox.next(1024).unwrap() {
                    inbox.delivered(data.len());
                    run.input.push(String::from_utf8(data).unwrap());
                }
            }
            let has_ended = run.has_ended();
            if let Some((folder, _)) = run.held.take_if(|_| has_ended) {
                folder
                    .replace("out", log_of(&run.command).as_bytes())
                    .unwrap();
                let system = &self.guest;
                let code = exit_code_of(&run.command);
                (Record { system, folder }.finish(code, Ending::Exited, &[Log::Out])).unwrap();
                self.guest.machine().processes.remove(&run.pid);
            }
        }
    }

    /// With `steps`, the process that does the work dies after that many.
    pub(super) fn about_records(&mut self, call: Call, steps: Option<usize>) -> Reply<Answer> {
        self.catch_up();
        self.guest.machine().steps_left = steps;
        let answer = self.answer(LASTING_STATE_DIR, call.action);
        self.guest.machine().steps_left = None;
        self.guest.machine().steps.clear();
        self.catch_up();
        answer
    }

    fn answer(&mut self, state_dir: &str, action: Action) -> Reply<Answer> {
        let (guest, state) = (&self.guest, self.guest.make(state_dir)?);
        Ok(match action {
            Action::Run(name, run::Action::Submit(job)) => {
                Answer::Admission(self.admit(state_dir, &name, &job)?)
            }
            Action::Run(name, run::Action::Observe(log)) => {
                Answer::Seen(guest_records::observe(guest, &state, &name, log)?)
            }
            Action::Run(name, run::Action::Read { log, part }) => {
                Answer::Seen(guest_records::read(guest, &state, &name, log, part)?)
            }
            Action::Run(name, run::Action::Write { message, age_ms }) => Answer::Written(
                input::write(guest, &state, &name, message.as_ref(), age_ms)?,
            ),
            Action::Lease(request) => Answer::Lease(guest_records::lease::answer(
                guest,
                &site(state_dir),
                &request,
            )?),
            Action::EndSetUp | Action::Clean => {
                self.is_dirty = false;
                Answer::Done
            }
            _ => panic!("the model has no such call"),
        })
    }

    fn admit(&mut self, state_dir: &str, name: &str, job: &Job) -> Reply<Admission> {
        let (guest, command) = (&self.guest, &job.command);
        let state = guest.open(state_dir)?;
        if let Some(admission) = adopt(guest, &state, name, job)? {
            return Ok(admission);
        }
        self.last_pid += 1;
        let pid = self.last_pid;
        guest.start_process(pid);
        let claimed = claim(guest, &state, name, job, (pid, Owner::default()));
        let lasts = Duration::from_millis(exit_code_of(command).unsigned_abs() * 4);
        let mut run = Run {
            command: command.clone(),
            pid,
            was_started: claimed.is_ok(),
            ends_at: claimed.is_ok().then(|| Instant::now() + lasts),
            is_wiped: false,
            is_pid_reused: false,
            input: Vec::new(),
            is_on_tmpfs: state_dir != LASTING_STATE_DIR,
            held: None,
        };
        let admission = claimed.map(|record| {
            let folder = record.expect("nothing has the name").folder;
            guest.machine().steps_left = None;
            folder
                .replace("out", format!("{command} began\n").as_bytes())
                .unwrap();
            let inbox = Inbox::of(&folder).unwrap();
            run.held = Some((folder, inbox));
            self.executed.push(command.clone());
            Admission::Admitted(pid.to_string())
        });
        if !run.was_started {
            guest.machine().processes.remove(&pid);
        }
        self.runs.push(run);
        Ok(admission?)
    }

    /// A command, or one of the original's three scripts.
    pub(super) fn shell(&mut self, args: &[String]) -> ExecOutput {
        self.catch_up();
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        let (code, stdout) = match args[1..] {
            [command] => {
                self.executed.push(command.to_owned());
                (exit_code_of(command), log_of(command))
            }
            [_, "msb-admit", command, dir, ..] => {
                let command = command.to_owned();
                let job = Job {
                    command,
                    ..Job::default()
                };
                (0, self.script(dir, run::Action::Submit(job)))
            }
            [_, "msb-status", dir, ..] => (0, self.script(dir, run::Action::Observe(None))),
            [_, "msb-log", path, ..] => {
                let (log, part) = (Log::Out, Part::Last { bytes: 1000 });
                (
                    0,
                    self.script(
                        path.trim_end_matches("/out"),
                        run::Action::Read { log, part },
                    ),
                )
            }
            _ => panic!("the model has no script {:?}", args.get(2)),
        };
        ExecOutput {
            code: Some(code),
            stdout: stdout.into(),
            ..ExecOutput::default()
        }
    }

    /// Gives the answer in the scripts' words.
    fn script(&mut self, dir: &str, action: run::Action) -> String {
        let (state_dir, name) = dir.rsplit_once('/').unwrap();
        let is_read = matches!(action, run::Action::Read { .. });
        match self.answer(state_dir, Action::Run(name.to_owned(), action)) {
            Ok(Answer::Admission(Admission::Admitted(pid))) => format!("ADMITTED {pid}"),
            Ok(Answer::Admission(Admission::Adopted(pid))) => format!("CLAIMED {pid}"),
            Ok(Answer::Seen(seen)) if is_read => String::from_utf8(seen.data.into()).unwrap(),
            Ok(Answer::Seen(seen)) => match seen.state.status {
                Status::Running => "RUNNING".to_owned(),
                Status::Exited(code) => format!("EXIT {code}"),
                Status::MISSING => "MISSING".to_owned(),
                Status::Lost(Loss::PidReused) => "LOST pid-reused".to_owned(),
                _ => "LOST sandbox-restarted".to_owned(),
            },
            _ => "CONFLICT".to_owned(),
        }
    }
}
