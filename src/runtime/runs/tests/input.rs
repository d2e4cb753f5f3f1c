use futures::join;

use super::*;
use crate::error::SdkClass;
use crate::runtime::runs::Message;

fn write(
    runtime: &Runtime,
    text: &'static str,
    key: Option<&str>,
) -> impl Future<Output = Result<bool>> + use<> {
    let (data, key) = (text.into(), key.map(str::to_owned));
    runtime.runs.clone().write(job(), Message { data, key })
}

/// The age, key, digest, call and length that each attempt gave.
fn attempts(guest: &Scripted) -> Vec<Vec<String>> {
    let world = guest.0.lock();
    let writes = world.calls.iter().filter(|call| call[0] == "msb-write");
    writes.map(|call| call[3..].to_vec()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_repeat_is_the_same_message_for_a_run_that_is_as_old_as_the_call() {
    let (runtime, guest) = Scripted::start([Reply::Drop(MINUTE), say("WRITTEN"), say("WRITTEN")]);
    for _ in 0..2 {
        assert!(!write(&runtime, "abc", None).await.unwrap());
    }
    let [first, repeat, next] = &attempts(&guest)[..] else {
        panic!("there were not three attempts");
    };
    assert_eq!((&first[1..], &first[4][..]), (&repeat[1..], "3"));
    assert!(first[0] == "0" && (5990..=6000).contains(&repeat[0].parse().unwrap()));
    assert!(next[1] != first[1] && next[2] == first[2]);
}

#[tokio::test(start_paused = true)]
async fn writes_and_the_end_go_in_call_order() {
    let (runtime, guest) = Scripted::start([DROP, say("WRITTEN"), say("DUPLICATE"), say("CLOSED")]);
    let (first, second) = (write(&runtime, "a", None), write(&runtime, "bb", Some("k")));
    let (end, second, first) = join!(runtime.runs.clone().end_input(job()), second, first);
    assert!(end.is_ok() && second.unwrap() && !first.unwrap());
    assert_eq!(guest.0.lock().stdin, b"aabb");
    assert_eq!(attempts(&guest)[3].len(), 1, "the end has no message");
}

#[tokio::test(start_paused = true)]
async fn each_refusal_has_its_code_and_cause() {
    for (answer, code, cause) in [
        ("CONFLICT", SdkClass::INPUT_CONFLICT, "other bytes"),
        ("CLOSED", SdkClass::INPUT_CLOSED, "endInput"),
        ("ENDED", SdkClass::INPUT_CLOSED, "has ended"),
        ("BROKEN", SdkClass::INPUT_CLOSED, "killed"),
        ("NOT_INTERACTIVE", SdkClass::NOT_INTERACTIVE, "interactive"),
        ("UNUSABLE", SdkClass::DISK_FULL, "full"),
        ("RUNNING", SdkClass::HELPER_FAILED, "does not fit"),
    ] {
        let (runtime, _) = Scripted::start([say(answer), say(answer)]);
        let error = write(&runtime, "a", None).await.unwrap_err();
        assert!(
            matches!(&error, Error::Sdk { class, message } if *class == code && message.contains(cause)),
            "{error}"
        );
        let ended = runtime.runs.clone().end_input(job()).await;
        assert_eq!(ended.is_ok(), ["CLOSED", "ENDED"].contains(&answer));
    }
    let (runtime, _) = Scripted::start([say("LOST")]);
    assert!(matches!(
        write(&runtime, "a", None).await,
        Err(Error::RunLost { .. })
    ));
}
