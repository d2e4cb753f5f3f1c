//! The host's side of runs. The guest's is tested in `guest/records` and `__test__`.

mod input;
mod scripted;

use std::time::Duration;

use futures::TryStreamExt;
use guest_protocol::record::Answer;
use guest_protocol::run::{Action, Admission, Ending, Killed, Loss, MAX_READ_BYTES, Status};
use proptest::prelude::*;
use tokio::time::{Instant, sleep};

use super::control::Outcome;
use super::{Chunk, Reading, RunRef, Submission};
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use scripted::{DROP, Reply, Scripted, say, seen};

const MINUTE: Duration = Duration::from_secs(60);

fn job() -> RunRef {
    RunRef {
        sandbox: "a".into(),
        session_id: "job".to_owned(),
        command_id: String::new(),
    }
}

fn submission() -> Submission {
    Submission {
        session_id: Some("job".to_owned()),
        ..Submission::default()
    }
}

async fn read_all(runtime: &Runtime, reading: Reading) -> Result<Vec<Chunk>> {
    let mut offset = reading.offset;
    let chunks = runtime
        .runs
        .clone()
        .output(job(), reading)
        .inspect_ok(|chunk| {
            offset += chunk.data.len() as u64;
            assert_eq!(chunk.next_offset, offset);
        });
    chunks.try_collect().await
}

fn killed(how: Killed) -> Reply {
    Reply::Answer(Answer::Killed(how))
}

async fn read(log: &[u8], replies: &[&str], follow: bool) -> Result<Vec<Vec<u8>>> {
    read_after(log, replies.iter().map(say).collect(), follow).await
}

async fn read_after(log: &[u8], replies: Vec<Reply>, follow: bool) -> Result<Vec<Vec<u8>>> {
    let (runtime, guest) = Scripted::start(replies);
    guest.0.lock().log = log.to_vec();
    let chunks = read_all(
        &runtime,
        Reading {
            follow,
            as_text: true,
            ..Reading::default()
        },
    )
    .await?;
    Ok(chunks.into_iter().map(|chunk| chunk.data).collect())
}

#[tokio::test(start_paused = true)]
async fn an_admission_or_a_removal_is_never_sent_twice() {
    let (runtime, guest) = Scripted::start([DROP, DROP]);
    assert!(
        runtime
            .runs
            .submit(&"a".into(), submission())
            .await
            .unwrap_err()
            .is_connection_lost()
    );
    assert!(matches!(
        runtime.runs.remove(&job()).await,
        Err(Error::StatusProbe { .. })
    ));
    assert!(matches!(
        guest.0.lock().calls[..],
        [Action::Submit(_), Action::Remove]
    ));
}

#[tokio::test(start_paused = true)]
async fn a_log_tail_is_cut_on_a_character() {
    let (runtime, guest) = Scripted::start([]);
    guest.0.lock().log = "€".repeat(66_667).into();
    let tail = runtime.runs.log(&job()).await.unwrap();
    assert!(tail.truncated && tail.text == "€".repeat(66_666));
    guest.0.lock().log = "é".repeat(100_000).into();
    assert!(!runtime.runs.log(&job()).await.unwrap().truncated);
}

#[tokio::test(start_paused = true)]
async fn a_wait_survives_any_number_of_drops() {
    let drops = vec![Reply::Drop(Duration::from_secs(1)); 100];
    let (runtime, _) = Scripted::start(
        [
            drops,
            vec![say("0 7 exited RUNNING"), say("0 7 killed EXIT 143")],
        ]
        .concat(),
    );
    assert_eq!(
        runtime.runs.wait(&job()).await.unwrap(),
        Outcome {
            exit_code: 143,
            reason: Ending::Killed
        }
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_gives_up_on_a_connection_that_never_holds() {
    let (runtime, _) = Scripted::start(vec![DROP; 100]);
    let start = Instant::now();
    assert!(matches!(
        runtime.runs.wait(&job()).await,
        Err(Error::StatusProbe { cause: Some(_), .. })
    ));
    assert!((25..35).contains(&start.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_wait_takes_no_result_from_another_run_or_sandbox() {
    let (runtime, _) = Scripted::start([say("0 7 exited RUNNING"), say("0 8 exited EXIT 0")]);
    let error = runtime.runs.wait(&job()).await.unwrap_err();
    assert!(
        matches!(error, Error::RunLost { reason, command_id, .. } if command_id == "7" && reason == Loss::Missing.reason())
    );

    for same_pid in ["0 7 exited EXIT 0\n6\nb1", "0 7 exited EXIT 0\n5\nb2"] {
        let (runtime, _) = Scripted::start(["0 7 exited RUNNING\n5\nb1", same_pid].map(say));
        let outcome = runtime.runs.wait(&job()).await;
        assert!(matches!(outcome, Err(Error::RunLost { .. })), "{same_pid}");
    }

    let (runtime, _) = Scripted::start([
        Reply::Vanish { is_replaced: true },
        say("0 7 exited EXIT 0"),
    ]);
    assert!(runtime.runs.wait(&job()).await.unwrap_err().is_gone());
    let (runtime, _) = Scripted::start([Reply::Vanish { is_replaced: false }]);
    assert!(matches!(
        runtime.runs.wait(&job()).await,
        Err(Error::NoLongerAvailable { .. })
    ));
}

#[tokio::test(start_paused = true)]
async fn a_kill_is_not_repeated_on_a_later_run() {
    let (ours, later) = ("0 7 exited RUNNING", "0 8 exited RUNNING");
    // A kill that was sent again would get `later` for its verdict, and fail.
    let (runtime, guest) = Scripted::start([say(ours), DROP, say(later), say(later)]);
    runtime.runs.kill(&job(), MINUTE).await.unwrap();
    assert!(guest.0.lock().replies.is_empty());
}

#[tokio::test(start_paused = true)]
async fn kill_resolves_once_the_result_is_recorded() {
    let (runtime, guest) = Scripted::start([
        say("0 7 exited RUNNING"),
        DROP,
        say("0 7 exited RUNNING"),
        killed(Killed::Gone),
        say("0 7 exited RUNNING"),
        say("0 7 killed EXIT 143"),
    ]);
    runtime.runs.kill(&job(), MINUTE).await.unwrap();
    assert!(guest.0.lock().replies.is_empty());
    for replies in [
        vec![say("0 7 exited RUNNING"), killed(Killed::Survived)],
        vec![
            say("0 - exited MISSING"),
            killed(Killed::Refused(Status::MISSING)),
        ],
        vec![say("0 7 exited RUNNING"), killed(Killed::Gone)],
    ] {
        assert!(
            Scripted::start(replies)
                .0
                .runs
                .kill(&job(), MINUTE)
                .await
                .is_err()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn remove_refuses_only_a_live_run() {
    let states = [
        "0 7 exited EXIT 0",
        "0 - exited MISSING",
        "0 7 exited RUNNING",
    ];
    let (runtime, _) =
        Scripted::start(states.map(|state| Reply::Answer(Answer::Removed(seen(state).state))));
    runtime.runs.remove(&job()).await.unwrap();
    runtime.runs.remove(&job()).await.unwrap();
    let error = runtime.runs.remove(&job()).await.unwrap_err();
    assert!(matches!(error, Error::RunNotFinished { command_id, .. } if command_id == "7"));
}

#[tokio::test(start_paused = true)]
async fn one_watcher_keeps_a_run_awake_until_the_runtime_closes() {
    let (runtime, guest) = Scripted::start([]);
    for verdict in [Admission::Admitted, Admission::Adopted] {
        let answer = Answer::Admission(verdict("7".to_owned()));
        guest.0.lock().replies.push_back(Reply::Answer(answer));
        runtime
            .runs
            .submit(
                &"a".into(),
                Submission {
                    keep_awake: true,
                    ..submission()
                },
            )
            .await
            .unwrap();
        sleep(MINUTE / 4).await;
        let is_watch = |call: &&Action| matches!(call, Action::Observe(_));
        assert_eq!(guest.0.lock().calls.iter().filter(is_watch).count(), 1);
    }
    runtime.clone().close().await;
    sleep(MINUTE).await;
    assert!(runtime.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_cut_character_is_held_back_until_the_run_is_over() {
    assert_eq!(
        read(b"a\xC3", &["2 7 exited RUNNING"], false)
            .await
            .unwrap(),
        [b"a"]
    );
    let ending = ["2 7 exited RUNNING", "2 7 exited EXIT 0"];
    assert_eq!(
        read(b"a\xC3", &ending, true).await.unwrap(),
        [b"a", b"\xC3"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_cannot_be_whole_fails() {
    for second in [
        "1 7 exited EXIT 0",
        "9 7 exited EXIT 0",
        "irregular 7 exited EXIT 0",
    ] {
        let outcome = read(b"abc", &["2 7 exited RUNNING", second], true).await;
        assert!(matches!(outcome, Err(Error::LogRead { .. })), "{second}");
    }
    for replies in [
        &["0 - exited MISSING"][..],
        &["2 7 exited RUNNING", "3 8 exited EXIT 0"],
        &["2 7 exited RUNNING", "3 7 exited LOST", "3 7 exited LOST"],
    ] {
        assert!(matches!(
            read(b"abc", replies, true).await,
            Err(Error::RunLost { .. })
        ));
    }
}

#[tokio::test(start_paused = true)]
async fn plentiful_output_comes_in_bounded_chunks_that_split_no_character() {
    let log = "a€😀".repeat(300_000);
    let chunks = read(log.as_bytes(), &["2400000 7 exited EXIT 0"], true)
        .await
        .unwrap();
    assert!(
        chunks
            .iter()
            .all(|chunk| chunk.len() as u64 <= MAX_READ_BYTES)
    );
    assert!(chunks.iter().all(|chunk| str::from_utf8(chunk).is_ok()));
    assert!(chunks.concat() == log.as_bytes());
}

#[tokio::test(start_paused = true)]
async fn growth_that_comes_with_an_answer_is_used_only_if_it_is_all_of_it() {
    for (growth, expected) in [("XY", b"XY"), ("X", b"bc"), ("", b"bc")] {
        let mut grown = seen("3 7 exited EXIT 0");
        grown.data = growth.into();
        let replies = vec![
            say("1 7 exited RUNNING"),
            Reply::Answer(Answer::Seen(grown)),
        ];
        let chunks = read_after(b"abc", replies, true).await;
        assert_eq!(chunks.unwrap(), [&b"a"[..], expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_exit_code_that_javascript_cannot_hold_is_no_result() {
    let mut forged = seen("0 7 exited EXIT 0");
    forged.state.status = Status::Exited(1 << 53);
    let (runtime, _) = Scripted::start([Reply::Answer(Answer::Seen(forged))]);
    assert!(matches!(
        runtime.runs.status(&job()).await,
        Err(Error::RunLost { .. })
    ));
}

proptest! {
    #[test]
    fn followed_output_agrees_with_the_file(
        log in "[aé€😀]{0,24}",
        mut sizes in prop::collection::vec(0..100usize, 0..8),
        from in 0..100usize,
        as_text: bool,
    ) {
        sizes.sort_unstable();
        let growth = sizes.iter().flat_map(|size| [say(format!("{} 7 exited RUNNING", log.len().min(*size))), DROP]);
        let replies = growth.chain([say(format!("{} 7 exited EXIT 0", log.len()))]);
        let from = if as_text { log.floor_char_boundary(from) } else { from };
        let reading = Reading { offset: from as u64, follow: true, as_text, ..Reading::default() };
        let clock = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (runtime, guest) = Scripted::start(replies);
        guest.0.lock().log = log.clone().into();
        let chunks = clock.block_on(read_all(&runtime, reading)).unwrap();

        prop_assert!(!as_text || chunks.iter().all(|chunk| str::from_utf8(&chunk.data).is_ok()));
        let delivered: Vec<u8> = chunks.into_iter().flat_map(|chunk| chunk.data).collect();
        prop_assert_eq!(delivered, log.as_bytes().get(from..).unwrap_or_default());
    }
}
