//! Waiting for runs at no cost. One script in each guest serves all of a runtime's waiters, since the
//! agent has descriptors for only a few hundred commands, and waiters for the same thing share a request.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::record::Record;
use crate::error::{Error, Result, SdkClass};
use crate::guest::calls;
use crate::provider::{Connection, ExecOutput, ExecRequest, OnOutput, Stream};
use crate::runtime::feed::Feed;
use crate::runtime::scripts::{SCRIPT_TIMEOUT, error_output};
use crate::runtime::task::Task;

const MAX_LINE_BYTES: usize = 4096;
/// A request is made anew after one to two times this, in case a command killed what was serving it.
const RENEWAL: Duration = Duration::from_secs(300);

/// The watchers that are running, by connection and state folder.
#[derive(Default)]
pub(super) struct Events(Mutex<HashMap<(usize, String), Weak<Watcher>>>);

/// The script ends when the last request is dropped.
struct Watcher {
    /// Held, so that its address stays its own.
    _connection: Arc<dyn Connection>,
    lines: mpsc::UnboundedSender<String>,
    answers: Arc<Mutex<Answers>>,
    requests: Mutex<HashMap<String, Weak<Request>>>,
    _script: Task,
}

#[derive(Default)]
struct Answers {
    awaited: HashMap<u64, oneshot::Sender<String>>,
    last_id: u64,
    /// Why no more will come.
    failure: Option<Error>,
}

struct Request {
    watcher: Arc<Watcher>,
    text: String,
    answer: Shared<BoxFuture<'static, Result<String>>>,
}

impl Events {
    /// The answer has the shape of a script's own.
    ///
    /// # Cancel safety
    /// Dropping the last waiter for a request ends it in the guest.
    pub async fn ask(&self, record: &Record<'_>, text: String) -> Result<ExecOutput> {
        let request = self.watcher(record).request(text);
        let answer = request.answer.clone().await?;
        Ok(ExecOutput {
            code: Some(0),
            stdout: answer.replace('\t', "\n").into(),
            ..ExecOutput::default()
        })
    }

    fn watcher(&self, record: &Record) -> Arc<Watcher> {
        let key = (
            Arc::as_ptr(&record.connection).addr(),
            record.state_dir.clone(),
        );
        let mut watchers = self.0.lock();
        let running = watchers.get(&key).and_then(Weak::upgrade);
        let running = running.filter(|watcher| watcher.answers.lock().failure.is_none());
        running.unwrap_or_else(|| {
            let watcher = Watcher::start(record);
            watchers.retain(|_, watcher| watcher.strong_count() > 0);
            watchers.insert(key, Arc::downgrade(&watcher));
            watcher
        })
    }
}

impl Watcher {
    fn start(record: &Record) -> Arc<Self> {
        let (feed, input) = Feed::new();
        let (lines, mut queued) = mpsc::unbounded_channel::<String>();
        let answers = Arc::<Mutex<Answers>>::default();
        let request = ExecRequest {
            // It only reads, and so may serve the runs of every user.
            user: Some("0".to_owned()),
            script_timeout: None,
            input: Some(input),
            max_output_bytes: Some(MAX_LINE_BYTES),
            on_output: Some(reader(feed.clone(), answers.clone())),
            ..record
                .context
                .run_record_script(calls::events(&record.state_dir))
        };
        let (connection, name) = (record.connection.clone(), record.run.sandbox.clone());
        let outcome = answers.clone();
        let serve = async move {
            let forward = async {
                while let Some(line) = queued.recv().await {
                    feed.send(line.into()).await;
                }
            };
            let lost = |detail| Error::ConnectionLost { name, detail };
            let failure = tokio::select! {
                ended = connection.exec(request) => match ended {
                    Ok(ExecOutput { stderr, .. }) => {
                        let said = error_output(&ExecOutput { stderr, ..ExecOutput::default() });
                        lost(format!("the watcher of runs ended: {said}"))
                    }
                    Err(error) => error,
                },
                () = stalled(&feed) => lost("the watcher of runs stopped answering".to_owned()),
                () = forward => return,
            };
            let mut answers = outcome.lock();
            answers.failure = Some(failure);
            answers.awaited.clear();
        };
        Arc::new(Self {
            _connection: record.connection.clone(),
            lines,
            answers,
            requests: Mutex::default(),
            _script: Task::spawn(serve),
        })
    }

    fn request(self: Arc<Self>, text: String) -> Arc<Request> {
        let mut requests = self.requests.lock();
        let earlier = requests.get(&text).and_then(Weak::upgrade);
        if let Some(shared) = earlier
            .as_ref()
            .filter(|shared| shared.answer.peek().is_none())
        {
            return shared.clone();
        }
        let request = Arc::new(Request {
            answer: self.clone().answer(text.clone()).boxed().shared(),
            watcher: self.clone(),
            text: text.clone(),
        });
        requests.insert(text, Arc::downgrade(&request));
        // `earlier` takes this lock as it drops.
        drop(requests);
        request
    }

    async fn answer(self: Arc<Self>, text: String) -> Result<String> {
        loop {
            let (settle, answer) = oneshot::channel();
            let id = {
                let answers = &mut *self.answers.lock();
                if let Some(failure) = &answers.failure {
                    return Err(failure.clone());
                }
                answers.last_id += 1;
                answers.awaited.insert(answers.last_id, settle);
                answers.last_id
            };
            let _ = self.lines.send(format!("{id} {text}\n"));
            scopeguard::defer! {
                self.answers.lock().awaited.remove(&id);
                let _ = self.lines.send(format!("{id}\n"));
            }
            if let Ok(Ok(answer)) = timeout(RENEWAL.mul_f64(1.0 + fastrand::f64()), answer).await {
                return Ok(answer);
            }
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let mut requests = self.watcher.requests.lock();
        if requests
            .get(&self.text)
            .is_some_and(|kept| kept.strong_count() == 0)
        {
            requests.remove(&self.text);
        }
    }
}

/// Ends if the script leaves its requests untaken, as one that was stopped or killed does.
async fn stalled(feed: &Feed) {
    loop {
        let (was_idle, taken) = (feed.is_idle(), feed.acknowledged());
        sleep(SCRIPT_TIMEOUT).await;
        if !was_idle && feed.acknowledged() == taken {
            return;
        }
    }
}

fn reader(feed: Arc<Feed>, answers: Arc<Mutex<Answers>>) -> OnOutput {
    let unfinished = Mutex::new(Vec::new());
    Arc::new(move |stream, data| {
        let mut line = unfinished.lock();
        for &byte in data.iter().filter(|_| stream == Stream::Stdout) {
            if byte != b'\n' {
                line.push(byte);
            } else if line.is_empty() {
                feed.acknowledge();
            } else {
                if let Some((id, answer)) = String::from_utf8_lossy(&line).split_once(' ')
                    && let Ok(id) = id.parse()
                    && let Some(settle) = answers.lock().awaited.remove(&id)
                {
                    let _ = settle.send(answer.to_owned());
                }
                line.clear();
            }
            if line.len() > MAX_LINE_BYTES {
                return Err(
                    SdkClass::HELPER_FAILED.error("the watcher of runs gave an endless answer")
                );
            }
        }
        Ok(())
    })
}
