use futures::future::join_all;
use tokio::time::timeout;

use super::*;

#[tokio::test(start_paused = true)]
async fn waiters_for_one_run_share_a_request_which_is_renewed_and_ends_with_the_last() {
    let (runtime, guest) = Scripted::start(vec![say("0 7 exited RUNNING\n5\nb"); 100]);
    let (run, requests) = (job(), || guest.0.lock().event_requests.clone());
    let mut waiters = Box::pin(join_all((0..100).map(|_| runtime.runs.wait(&run))));
    assert!(timeout(4 * MINUTE, &mut waiters).await.is_err());
    assert_eq!(requests(), ["1 job 7 5"]);
    assert!(timeout(7 * MINUTE, &mut waiters).await.is_err());
    assert_eq!(requests()[..3], ["1 job 7 5", "1", "2 job 7 5"]);
    assert_eq!(guest.calls("msb-events").len(), 1);

    guest
        .0
        .lock()
        .replies
        .push_back(say("0 7 exited EXIT 3\n5\nb"));
    assert!(
        waiters
            .await
            .iter()
            .all(|outcome| outcome.as_ref().unwrap().exit_code == 3)
    );
}

#[tokio::test(start_paused = true)]
async fn growth_that_comes_with_an_answer_is_used_only_if_it_is_all_of_it() {
    for (growth, expected) in [("58 59", b"XY"), ("58", b"bc"), ("", b"bc")] {
        let grown = format!("3 7 exited EXIT 0\n\n\ngrowth {growth}");
        let chunks = read(b"abc", &["1 7 exited RUNNING", &grown], true).await;
        assert_eq!(chunks.unwrap(), [&b"a"[..], expected]);
    }
}
