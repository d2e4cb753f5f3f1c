use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, SinkExt};
use microsandbox::protocol::codec;
use microsandbox::protocol::exec::{ExecExited, ExecSignal};
use microsandbox::protocol::message::{Message, MessageType};
use serde::Serialize;
use tokio::io::{AsyncWriteExt, duplex};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::client::{Client, DEAD_AFTER, IDLE_AFTER, WATCH_EVERY};
use super::exec::Commands;
use super::messages::{Frames, payload};
use super::wire::Wire;
use crate::error::{Error, Result};
use crate::provider::{ExecOutput, ExecRequest};

const IDS: Range<u32> = 1..1 << 25;

/// The far end of a connection.
struct Agent(Wire);

impl Agent {
    /// `None` once the connection has hung up.
    async fn hear(&mut self) -> Option<Message> {
        loop {
            if let Some(frame) = self.0.incoming.take_frame().unwrap() {
                return Some(codec::decode_message_frame(&frame.bytes).unwrap());
            }
            self.0.incoming.fill().await.ok()?;
        }
    }

    async fn expect(&mut self, kind: MessageType) -> Message {
        let message = self.hear().await.expect("the client hung up");
        assert_eq!(message.t, kind);
        message
    }

    async fn say(&mut self, id: u32, kind: MessageType, payload: &impl Serialize) {
        let frames = Frames::new(id).add(kind, payload).unwrap();
        self.0.outgoing.send(frames.bytes.into()).await.unwrap();
    }

    /// Starts a command on `client`, and gives its request id.
    async fn accept(&mut self, client: &Arc<Client>) -> (u32, JoinHandle<Result<ExecOutput>>) {
        let commands = Commands::new(client.clone(), Arc::default());
        let call = tokio::spawn(async move { commands.run(ExecRequest::default()).await });
        let id = self.expect(MessageType::ExecRequest).await.id;
        self.expect(MessageType::ExecStdin).await;
        (id, call)
    }

    async fn exit(&mut self, id: u32, code: i32) {
        self.say(id, MessageType::ExecExited, &ExecExited { code })
            .await;
    }
}

async fn connect(ids: Range<u32>) -> (Arc<Client>, Agent) {
    let (near, mut far) = duplex(1 << 16);
    far.write_u32(ids.start).await.unwrap();
    far.write_u32(ids.end).await.unwrap();
    let mut agent = Agent(Wire::over(far));
    agent.say(0, MessageType::Ready, &()).await;
    (
        Client::establish("box", Wire::over(near)).await.unwrap(),
        agent,
    )
}

async fn code_of(call: JoinHandle<Result<ExecOutput>>) -> Option<i64> {
    call.await.unwrap().unwrap().code
}

#[track_caller]
fn assert_took(since: Instant, expected: Duration) {
    let took = since.elapsed();
    assert!(
        (expected..=expected + WATCH_EVERY).contains(&took),
        "{took:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_sends_nothing_and_closes_15_s_after_its_last_use() {
    let (client, mut agent) = connect(IDS).await;
    sleep(Duration::from_secs(14)).await;
    let (id, call) = agent.accept(&client).await;
    agent.exit(id, 0).await;
    assert_eq!(code_of(call).await, Some(0));

    let used = Instant::now();
    assert!(agent.hear().await.is_none());
    assert_took(used, Duration::from_secs(15));
    assert!(!client.is_open(true));
}

#[tokio::test(start_paused = true)]
async fn a_hold_keeps_a_connection_open_and_its_sandbox_awake() {
    let (client, mut agent) = connect(IDS).await;
    let hold = client.hold();
    for _ in 0..10 * IDLE_AFTER.as_secs() {
        let heard = Instant::now();
        let probe = agent.expect(MessageType::FsRequest).await;
        assert!(heard.elapsed() <= WATCH_EVERY);
        agent.say(probe.id, MessageType::FsResponse, &()).await;
    }
    assert!(client.is_open(false));
    drop(hold);
    sleep(IDLE_AFTER + WATCH_EVERY * 2).await;
    assert!(!client.is_open(false));
}

#[tokio::test(start_paused = true)]
async fn a_quiet_command_lives_for_as_long_as_probes_are_answered() {
    let (client, mut agent) = connect(IDS).await;
    let (id, call) = agent.accept(&client).await;
    for _ in 0..20 {
        let heard = Instant::now();
        let probe = agent.expect(MessageType::FsRequest).await;
        assert_took(heard, Duration::from_secs(10));
        agent.say(probe.id, MessageType::FsResponse, &()).await;
    }
    agent.exit(id, 3).await;
    assert_eq!(code_of(call).await, Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_dead_peer_is_probed_once_and_given_up_after_45_s() {
    let (client, mut agent) = connect(IDS).await;
    let sent = Instant::now();
    let (_, call) = agent.accept(&client).await;
    assert!(matches!(
        call.await.unwrap(),
        Err(Error::ConnectionSilent { .. })
    ));
    assert_took(sent, Duration::from_secs(45));
    agent.expect(MessageType::FsRequest).await;
    assert!(agent.hear().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_closed_connection_sends_nothing_more() {
    // Many times, since `select!` draws its order by lot.
    for _ in 0..100 {
        let (client, mut agent) = connect(IDS).await;
        client.close("it is done with");
        let touch = |frames: Frames| frames.add(MessageType::FsRequest, &());
        let mut reply = client.request(touch, |_| Ok(Some(()))).unwrap();
        assert!(reply.wait().await.is_err());
        assert!(agent.hear().await.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_peer_is_noticed_though_each_call_gives_up_early() {
    let (client, _agent) = connect(IDS).await;
    let began = Instant::now();
    while client.is_open(true) {
        assert!(began.elapsed() <= DEAD_AFTER + WATCH_EVERY * 3);
        let reply = client.request(Ok, |_| Ok(Some(()))).unwrap();
        sleep(Duration::from_millis(1300)).await;
        client.forget(reply.id);
        sleep(Duration::from_millis(400)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_a_call_kills_its_own_command_only() {
    let (client, mut agent) = connect(IDS).await;
    let (dropped_id, dropped) = agent.accept(&client).await;
    let (kept_id, kept) = agent.accept(&client).await;
    dropped.abort();
    let kill = agent.expect(MessageType::ExecSignal).await;
    let ExecSignal { signal } = payload(&kill).unwrap();
    assert_eq!((kill.id, signal), (dropped_id, 9));

    agent.exit(dropped_id, -1).await;
    agent.exit(kept_id, 7).await;
    assert_eq!(code_of(kept).await, Some(7));
    assert!(
        agent.hear().await.is_none(),
        "a finished command is not signalled"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hang_up_fails_every_call_and_each_later_one() {
    let (client, mut agent) = connect(IDS).await;
    let calls = [agent.accept(&client).await, agent.accept(&client).await];
    drop(agent);
    for (_, call) in calls {
        assert!(matches!(
            call.await.unwrap(),
            Err(Error::ConnectionLost { .. })
        ));
    }
    let mut late = client.request(Ok, |_| Ok(Some(()))).unwrap();
    assert!(matches!(
        late.wait().now_or_never(),
        Some(Err(Error::ConnectionLost { .. }))
    ));
}

#[tokio::test(start_paused = true)]
async fn ids_stay_in_their_range_and_none_is_used_twice_at_once() {
    let (client, _agent) = connect(5..8).await;
    let next_id = || client.request(Ok, |_| Ok(Some(()))).map(|reply| reply.id);
    let mut ids = [(); 3].map(|()| next_id().unwrap());
    ids.sort_unstable();
    assert_eq!(ids, [5, 6, 7]);
    assert!(next_id().is_err());
    client.forget(6);
    assert_eq!(next_id().unwrap(), 6);
}

#[tokio::test(start_paused = true)]
async fn connections_that_get_the_same_range_start_at_different_ids() {
    let mut first_ids = Vec::new();
    for _ in 0..3 {
        let (client, mut agent) = connect(IDS).await;
        first_ids.push(agent.accept(&client).await.0);
    }
    assert!(first_ids.iter().any(|id| *id != first_ids[0]));
}
