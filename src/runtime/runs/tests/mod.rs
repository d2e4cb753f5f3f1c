//! The host's side of runs. The scripts themselves are tested in `__test__/guest`.

mod input;
mod scripted;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use proptest::prelude::*;
use tokio::time::{Instant, sleep};

use super::control::Outcome;
use super::{Chunk, Reading, RunRef, Submission};
use crate::error::{Error, Result};
use crate::guest::verdict::{Ending, lost};
use crate::runtime::Runtime;
use scripted::{DROP, Reply, Scripted, say};

const LINKED_DIR: &str = "/var/tmp/microsandbox-0/microsandbox-run/job";
const MINUTE: Duration = Duration::from_secs(60);

fn job() -> RunRef {
    RunRef {
        sandbox: "a".to_owned(),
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

async fn read(log: &[u8], replies: &[&str], follow: bool) -> Result<Vec<Vec<u8>>> {
    let (runtime, guest) = Scripted::start(replies.iter().map(|reply| say(*reply)));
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
async fn each_connection_links_the_state_folder_once() {
    let (runtime, guest) = Scripted::start([say("RUNNING"), say("RUNNING"), DROP, say("EXIT 3")]);
    for expected in [None, None, Some(3)] {
        assert_eq!(runtime.runs.status(&job()).await.unwrap(), expected);
    }
    assert_eq!(guest.calls("msb-link").len(), 2);
    assert_eq!(guest.calls("msb-status"), [LINKED_DIR; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_real_directory_serves_for_as_long_as_it_is_there() {
    let (runtime, guest) = Scripted::start([say("RUNNING"), say("RUNNING")]);
    for answer in ["DIRECTORY", "LINKED"] {
        guest.0.lock().link_answer = answer;
        runtime.runs.status(&job()).await.unwrap();
    }
    assert_eq!(
        guest.calls("msb-status"),
        ["/tmp/microsandbox-run/job", LINKED_DIR]
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_is_submitted_without_a_lasting_folder() {
    let (runtime, guest) = Scripted::start([]);
    guest.0.lock().link_answer = "";
    let error = runtime.runs.submit("a", submission()).await.unwrap_err();
    assert!(
        error.to_string().contains("/var/tmp/microsandbox-0"),
        "{error}"
    );
    assert!(guest.calls("msb-admit").is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_admission_or_a_removal_is_never_sent_twice() {
    let (runtime, guest) = Scripted::start([DROP, DROP]);
    assert!(
        runtime
            .runs
            .submit("a", submission())
            .await
            .unwrap_err()
            .is_connection_lost()
    );
    assert!(matches!(
        runtime.runs.remove(&job()).await,
        Err(Error::StatusProbe { .. })
    ));
    assert_eq!(
        [
            guest.calls("msb-admit").len(),
            guest.calls("msb-remove").len()
        ],
        [1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn a_log_tail_is_cut_on_a_character() {
    let (runtime, _) = Scripted::start([say("€".repeat(66_667)), say("é".repeat(100_000))]);
    let tail = runtime.runs.log(&job()).await.unwrap();
    assert!(tail.truncated && tail.text == "€".repeat(66_666));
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
        matches!(error, Error::RunLost { reason: lost::MISSING, command_id, .. } if command_id == "7")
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
        say("GONE"),
        say("0 7 exited RUNNING"),
        say("0 7 killed EXIT 143"),
    ]);
    runtime.runs.kill(&job(), MINUTE).await.unwrap();
    assert!(guest.0.lock().replies.is_empty());
    for replies in [
        vec![say("0 7 exited RUNNING"), say("SURVIVED")],
        vec![say("0 - exited MISSING"), say("MISSING")],
        vec![say("0 7 exited RUNNING"), say("GONE")],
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
    let (runtime, _) =
        Scripted::start(["REMOVED", "MISSING", "RUNNING", "0 7 exited RUNNING"].map(say));
    runtime.runs.remove(&job()).await.unwrap();
    runtime.runs.remove(&job()).await.unwrap();
    let error = runtime.runs.remove(&job()).await.unwrap_err();
    assert!(matches!(error, Error::RunNotFinished { command_id, .. } if command_id == "7"));
}

#[tokio::test(start_paused = true)]
async fn one_watcher_keeps_a_run_awake_until_the_runtime_closes() {
    let (runtime, guest) = Scripted::start([]);
    for verdict in ["ADMITTED 7", "CLAIMED 7"] {
        guest.0.lock().replies.push_back(say(verdict));
        runtime
            .runs
            .submit(
                "a",
                Submission {
                    keep_awake: true,
                    ..submission()
                },
            )
            .await
            .unwrap();
        sleep(MINUTE).await;
        assert_eq!(guest.calls("msb-watch").len(), 1);
    }
    runtime.clone().close().await;
    sleep(MINUTE).await;
    assert_eq!(Arc::strong_count(&runtime.runs), 1);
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
async fn plentiful_output_comes_in_bounded_chunks_for_one_script() {
    let chunks = read(
        &vec![b'a'; (2 << 20) + 1],
        &["2097153 7 exited EXIT 0"],
        true,
    )
    .await
    .unwrap();
    assert_eq!(chunks.len(), 3);
    assert!(chunks.iter().all(|chunk| chunk.len() <= 1 << 20));
    assert_eq!(chunks.concat().len(), (2 << 20) + 1);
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
