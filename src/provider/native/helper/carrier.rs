//! Carries a channel to one running helper, over its agent. What we send goes to the helper's stdin.
//! What it sends comes on its stdout at first, and then over TCP if the backend passes that.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use guest_protocol::channel::{Channel, Side};
use guest_protocol::process::signal;
use guest_protocol::{Greeting, SERVE, Token};
use microsandbox::protocol::exec::{ExecExited, ExecFailed, ExecSignal, ExecStdin, ExecStdout};
use microsandbox::protocol::message::{Message, MessageType};
use microsandbox::protocol::tcp::{TcpClose, TcpConnect, TcpData};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{Guest, install};
use crate::error::{Error, Result, protocol_error, summary};
use crate::provider::ExecRequest;
use crate::provider::native::agent::{
    Client, DEAD_AFTER, Frames, PROBE_AFTER, WATCH_EVERY, payload, unexpected,
};

/// More than the channel has in flight.
const MAX_EARLY_BYTES: usize = 16 << 20;
const MAX_COMPLAINT_BYTES: usize = 1024;
const MAX_REMEMBERED_SANDBOXES: usize = 4096;

/// The fingerprints of cloud sandboxes whose connection closed when it was asked for TCP. A backend may meet
/// frames that it does not pass in that way, and would then close every connection.
static WITHOUT_TCP: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// An error says why the helper did not start. It has then run nothing.
pub type Started = std::result::Result<Carrier, String>;

/// Dropping it ends the helper.
pub struct Carrier(Arc<Shared>);

struct Shared {
    channel: Channel,
    client: Weak<Client>,
    greeting: SetOnce<std::result::Result<u16, String>>,
    state: Mutex<State>,
}

struct State {
    greeting: Vec<u8>,
    /// The start of the helper's stderr.
    complaint: Vec<u8>,
    /// How much of the channel has come on stdout, and how much will in all.
    stdout_bytes: u64,
    last_stdout_byte: Option<u64>,
    /// What has come over TCP before stdout is through.
    early: Vec<u8>,
    /// Since when an answer has been owed, with nothing heard.
    silent_since: Option<Instant>,
    /// Why the channel closed, unless the connection did.
    failure: Option<Error>,
}

impl Carrier {
    pub async fn start(guest: &Guest) -> Result<Started> {
        let client = &guest.client;
        let shared = Arc::new(Shared {
            channel: Channel::new(Side::Host),
            client: Arc::downgrade(client),
            greeting: SetOnce::new(),
            state: Mutex::new(State {
                greeting: Vec::new(),
                complaint: Vec::new(),
                stdout_bytes: 0,
                last_stdout_byte: None,
                early: Vec::new(),
                silent_since: Some(Instant::now()),
                failure: None,
            }),
        });
        let args = vec![SERVE.to_owned(), guest.fingerprint.clone()];
        let request = (guest.commands).merged(&ExecRequest::as_root(install::HELPER.path, args));
        let token: Token = Uuid::new_v4().into_bytes();
        let frames = |frames: Frames| {
            let data = token.into();
            (frames.add(MessageType::ExecRequest, &request)?)
                .add(MessageType::ExecStdin, &ExecStdin { data })
        };
        // The handler is dropped when the connection closes.
        let hearing = scopeguard::guard(shared.clone(), |shared| shared.close(None));
        let session = client.listen(frames, move |message| hearing.on_session(&message))?;

        let carrier = Self(shared.clone());
        let fingerprint = (!guest.is_local).then(|| guest.fingerprint.clone());
        tokio::spawn(shared.clone().drive(session, token, fingerprint));
        match shared.greeting.wait().await {
            Ok(_) => Ok(Ok(carrier)),
            Err(refusal) if refusal.is_empty() => Err(carrier.lost(client)),
            Err(refusal) => Ok(Err(refusal.clone())),
        }
    }

    pub fn channel(&self) -> &Channel {
        &self.0.channel
    }

    pub fn expect_answer(&self) {
        (self.0.state.lock().silent_since).get_or_insert_with(Instant::now);
    }

    /// Why the channel closed.
    pub fn lost(&self, client: &Client) -> Error {
        let failure = self.0.state.lock().failure.clone();
        failure.unwrap_or_else(|| client.lost())
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        self.0.close(None);
    }
}

impl Shared {
    fn close(&self, failure: Option<Error>) {
        if !self.channel.is_closed() {
            self.state.lock().failure = failure;
        }
        let _ = self.greeting.set(Err(String::new()));
        self.channel.close();
    }

    fn ended(&self, how: &str) {
        let detail = format!("the helper in the guest {how}");
        self.close((self.client.upgrade()).map(|client| client.lost_because(detail)));
    }

    /// Says whether the session is over.
    fn on_session(&self, message: &Message) -> bool {
        let refusal = match self.take_from_session(message) {
            Ok(None) => return false,
            Ok(Some(refusal)) => refusal,
            Err(error) => {
                self.close(Some(error));
                return true;
            }
        };
        let _ = self.greeting.set(Err(refusal.clone()));
        self.ended(&refusal);
        true
    }

    /// Gives how the helper ended, once it has.
    fn take_from_session(&self, message: &Message) -> Result<Option<String>> {
        let mut state = self.state.lock();
        match message.t {
            MessageType::ExecStdout => {
                let ExecStdout { data } = payload(message)?;
                self.take_stdout(&mut state, &data)?;
            }
            MessageType::ExecStderr => {
                let ExecStdout { data } = payload(message)?;
                state.complaint.extend(data);
                state.complaint.truncate(MAX_COMPLAINT_BYTES);
            }
            MessageType::ExecStarted | MessageType::ExecStdinError => {}
            MessageType::ExecFailed => {
                let failure: ExecFailed = payload(message)?;
                return Ok(Some(summary(&failure.message)));
            }
            MessageType::ExecExited => {
                let ExecExited { .. } = payload(message)?;
                return Ok(Some(match String::from_utf8_lossy(&state.complaint) {
                    said if said.is_empty() => "was killed".to_owned(),
                    said => format!("failed: {}", summary(&said)),
                }));
            }
            _ => return Err(unexpected(message)),
        }
        Ok(None)
    }

    fn take_stdout(&self, state: &mut State, data: &[u8]) -> Result<()> {
        let missing = Greeting::BYTES - state.greeting.len();
        let (greeting, data) = data.split_at(missing.min(data.len()));
        state.greeting.extend(greeting);
        if missing > 0 && greeting.len() == missing {
            let Greeting { port } = Greeting::parse(&state.greeting)
                .ok_or_else(|| protocol_error("the helper did not open with its greeting"))?;
            let _ = self.greeting.set(Ok(port));
        }
        state.stdout_bytes += data.len() as u64;
        self.deliver(state, data)?;
        self.take_tcp(state, &[])
    }

    fn take_tcp(&self, state: &mut State, data: &[u8]) -> Result<()> {
        let is_through = |state: &State| state.last_stdout_byte == Some(state.stdout_bytes);
        if is_through(state) && state.early.is_empty() {
            return self.deliver(state, data);
        }
        if state.early.len() + data.len() > MAX_EARLY_BYTES {
            return Err(protocol_error(
                "the helper sent more than it had credit for",
            ));
        }
        state.early.extend(data);
        if state.last_stdout_byte.is_none()
            && let Some(count) = state.early.first_chunk()
        {
            state.last_stdout_byte = Some(u64::from_le_bytes(*count));
            state.early.drain(..size_of::<u64>());
        }
        if is_through(state) {
            let early = std::mem::take(&mut state.early);
            self.deliver(state, &early)?;
        }
        Ok(())
    }

    fn deliver(&self, state: &mut State, data: &[u8]) -> Result<()> {
        state.silent_since = None;
        let opened = self.channel.receive(data);
        (opened.map(drop)).map_err(|fault| protocol_error(format!("the helper sent {}", fault.0)))
    }

    /// Says whether the TCP stream is over. One that never carried the channel is no loss.
    fn on_tcp(&self, message: &Message) -> bool {
        if message.t == MessageType::TcpData {
            let data = payload::<TcpData>(message);
            let taken = data.and_then(|tcp| self.take_tcp(&mut self.state.lock(), &tcp.data));
            return taken.map_err(|error| self.close(Some(error))).is_err();
        }
        if message.t != MessageType::TcpConnected && self.state.lock().last_stdout_byte.is_some() {
            self.ended("was killed");
        }
        message.t != MessageType::TcpConnected
    }

    /// Runs until the channel closes. It holds the connection weakly, so as not to keep it.
    async fn drive(self: Arc<Self>, session: u32, token: Token, fingerprint: Option<String>) {
        let mut tcp = None;
        let serve = async {
            let port = *self.greeting.wait().await.as_ref().ok()?;
            let lacks_tcp = |fingerprint| WITHOUT_TCP.lock().contains(fingerprint);
            if port != 0 && !fingerprint.as_ref().is_some_and(lacks_tcp) {
                tcp = self.clone().dial(port, token, fingerprint);
            }
            while let Some(data) = self.channel.output().await {
                self.send(session, MessageType::ExecStdin, &ExecStdin { data });
            }
            Some(())
        };
        tokio::select! {
            _ = serve => {}
            _ = self.watch() => {}
        }
        let signal = signal::KILL.into();
        self.send(session, MessageType::ExecSignal, &ExecSignal { signal });
        tcp.inspect(|tcp| self.send(*tcp, MessageType::TcpClose, &TcpClose {}));
        if let Some(client) = self.client.upgrade() {
            (tcp.into_iter().chain([session])).for_each(|id| client.forget(id));
        }
    }

    /// Nothing waits for this, so a backend that drops the frames costs no time.
    fn dial(self: Arc<Self>, port: u16, token: Token, fingerprint: Option<String>) -> Option<u32> {
        let client = self.client.upgrade()?;
        let frames = |frames: Frames| {
            let (host, data) = ("127.0.0.1".to_owned(), token.into());
            (frames.add(MessageType::TcpConnect, &TcpConnect { host, port })?)
                .add(MessageType::TcpData, &TcpData { data })
        };
        let mut unanswered = Some(scopeguard::guard(fingerprint, |fingerprint| {
            let mut known = WITHOUT_TCP.lock();
            if known.len() >= MAX_REMEMBERED_SANDBOXES {
                known.clear();
            }
            known.extend(fingerprint);
        }));
        let on_message = move |message: Message| {
            unanswered.take().map(scopeguard::ScopeGuard::into_inner);
            self.on_tcp(&message)
        };
        client.listen(frames, on_message).ok()
    }

    fn send(&self, id: u32, kind: MessageType, payload: &impl Serialize) {
        let frames = Frames::new(id).add(kind, payload);
        if let (Some(client), Ok(frames)) = (self.client.upgrade(), frames) {
            client.send(frames);
        }
    }

    /// Keeps the connection open while a call is, and gives it up if the helper stops answering.
    async fn watch(&self) -> Option<()> {
        let mut pinged = None;
        loop {
            let asleep_since = Instant::now();
            sleep(WATCH_EVERY).await;
            let client = self.client.upgrade()?;
            let is_busy = self.channel.has_streams() || !self.greeting.initialized();
            client.is_open(is_busy);
            let since = {
                let silent_since = &mut self.state.lock().silent_since;
                // If this process was paused, the silence may be its own.
                let was_paused = asleep_since.elapsed() >= 3 * WATCH_EVERY;
                if (is_busy && silent_since.is_none()) || (was_paused && silent_since.is_some()) {
                    *silent_since = Some(Instant::now());
                }
                *silent_since
            };
            let silence = since.map_or(Duration::ZERO, |since| since.elapsed());
            if silence >= DEAD_AFTER {
                client.give_up(format!("the guest was silent for {DEAD_AFTER:?}"));
            } else if silence >= PROBE_AFTER && pinged != since {
                pinged = since;
                self.channel.ping();
            }
        }
    }
}
