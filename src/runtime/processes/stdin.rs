//! A process's stdin. A write ends once it is on its way, and only so much is ever on its way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use tokio::sync::{Notify, SetOnce};

use super::Child;
use super::output::pump_failed;
use crate::error::{Error, Result, SdkClass};
use crate::guest::calls;
use crate::provider::{Connection, ExecRequest, Input, OnOutput, Stream};
use crate::runtime::feed::Feed;
use crate::runtime::task::Task;

const FRAME_BYTES: usize = 1 << 20;
/// How a shell reports a child that SIGPIPE ended.
const BROKEN_PIPE: i64 = 128 + 13;
/// How `pump-in.sh` says that it cannot write to a terminal.
const NO_WAY_IN: i64 = 69;
/// Ctrl-D.
const END_OF_FILE: u8 = 4;

pub struct Stdin {
    child: Arc<Child>,
    /// `None` where the agent itself has to write to the terminal.
    feed: Option<Arc<Feed>>,
    has_tty: bool,
    is_in_a_line: AtomicBool,
    pump_ended: Arc<SetOnce<Error>>,
    _pump: Option<Task>,
}

impl Stdin {
    pub(super) async fn attach(
        connection: &Arc<dyn Connection>,
        child: &Arc<Child>,
        has_tty: bool,
    ) -> Result<Self> {
        let ((feed, input), ready) = (Feed::new(), Arc::new(Notify::new()));
        let (acknowledged, told) = (feed.clone(), ready.clone());
        let on_output: OnOutput = Arc::new(move |stream, data| {
            // The first line comes before any frame, and so acknowledges none.
            for _ in data.iter().filter(|_| stream == Stream::Stdout) {
                acknowledged.acknowledge();
                told.notify_one();
            }
            Ok(())
        });
        let request = ExecRequest {
            input: Some(input),
            script_timeout: None,
            max_output_bytes: Some(0),
            on_output: Some(on_output),
            ..ExecRequest::as_root(calls::pump_in(child.pid, has_tty))
        };
        let connection = connection.clone();
        let mut pumping = Box::pin(async move { connection.exec(request).await });
        let feed = tokio::select! {
            biased;
            () = ready.notified() => Some(feed),
            ended = &mut pumping => match ended?.code {
                Some(NO_WAY_IN) => None,
                code => return Err(pump_failed(code)),
            },
        };

        let pump_ended = Arc::new(SetOnce::new());
        let (outcome, process) = (pump_ended.clone(), child.clone());
        let pump = async move {
            let code = tokio::select! {
                ended = pumping => ended.map(|output| output.code),
                _ = process.exit() => Ok(Some(BROKEN_PIPE)),
            };
            let _ = outcome.set(match code {
                Ok(Some(0 | BROKEN_PIPE)) => {
                    SdkClass::EPIPE.error("write EPIPE: the process has ended, or closed its stdin")
                }
                Ok(code) => {
                    // The process must not take this for the end of its input. A terminal has none.
                    if !has_tty {
                        process.fail(pump_failed(code));
                    }
                    pump_failed(code)
                }
                Err(error) => error,
            });
        };
        let pump = feed.is_some().then(|| Task::spawn(pump));
        Ok(Self {
            child: child.clone(),
            feed,
            has_tty,
            is_in_a_line: AtomicBool::new(false),
            pump_ended,
            _pump: pump,
        })
    }

    pub async fn write(&self, data: Bytes) -> Result<()> {
        for frame in data.chunks(FRAME_BYTES) {
            self.is_in_a_line.store(
                !matches!(frame.last(), Some(b'\n' | b'\r')),
                Ordering::Relaxed,
            );
            self.send(frame).await?;
        }
        Ok(())
    }

    /// A terminal's input has no end, so it gets the key that means one. In a line, that only ends the line.
    pub async fn end(&self) -> Result<()> {
        if self.has_tty {
            let presses = 1 + usize::from(self.is_in_a_line.load(Ordering::Relaxed));
            return self.send(&[END_OF_FILE; 2][..presses]).await;
        }
        // A process may well end as soon as it has had its input, so a failure here says nothing.
        let _ = self.send(&[]).await;
        Ok(())
    }

    async fn send(&self, frame: &[u8]) -> Result<()> {
        let Some(feed) = &self.feed else {
            self.child.send(Input::Stdin(Bytes::copy_from_slice(frame)));
            return Ok(());
        };
        let message = [format!("{}\n", frame.len()).as_bytes(), frame].concat();
        tokio::select! {
            biased;
            error = self.pump_ended.wait() => Err(error.clone()),
            () = feed.send(message.into()) => Ok(()),
        }
    }
}
