use futures::join;
use guest_protocol::run::{self, Written};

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

fn written(how: Written) -> Reply {
    Reply::Answer(Answer::Written(how))
}

/// The age and the message that each attempt gave.
fn attempts(guest: &Scripted) -> Vec<(u64, Option<run::Message>)> {
    let attempt = |call: &Action| match call.clone() {
        Action::Write { message, age_ms } => (age_ms, message),
        _ => panic!("the call is no write"),
    };
    guest.0.lock().calls.iter().map(attempt).collect()
}

#[tokio::test(start_paused = true)]
async fn a_repeat_is_the_same_message_for_a_run_that_is_as_old_as_the_call() {
    let (runtime, guest) = Scripted::start([
        Reply::Drop(MINUTE / 2),
        written(Written::New),
        written(Written::New),
    ]);
    for _ in 0..2 {
        assert!(!write(&runtime, "abc", None).await.unwrap());
    }
    let [
        (0, Some(first)),
        (29_900..=30_000, Some(repeat)),
        (0, Some(next)),
    ] = &attempts(&guest)[..]
    else {
        panic!("there were not three attempts of those ages");
    };
    assert_eq!((&first.key, &first.repeat), (&repeat.key, &repeat.repeat));
    let digest_of = |message: &run::Message| match &message.repeat {
        run::Repeat::Digest { digest, .. } => digest.clone(),
        run::Repeat::Sequence(_) => panic!("a write has no sequence number"),
    };
    assert!(next.key != first.key && digest_of(next) == digest_of(first));
}

#[tokio::test(start_paused = true)]
async fn writes_and_the_end_go_in_call_order() {
    let (runtime, guest) = Scripted::start([
        DROP,
        written(Written::New),
        written(Written::Duplicate),
        written(Written::Closed),
    ]);
    let (first, second) = (write(&runtime, "a", None), write(&runtime, "bb", Some("k")));
    let (end, second, first) = join!(runtime.runs.clone().end_input(job()), second, first);
    assert!(end.is_ok() && second.unwrap() && !first.unwrap());
    let sent = attempts(&guest)
        .into_iter()
        .map(|(_, it)| it.map(|it| it.data));
    assert!(sent.eq([Some("a"), Some("a"), Some("bb"), None].map(|text| text.map(Into::into))));
}

#[tokio::test(start_paused = true)]
async fn each_refusal_has_its_code_and_cause() {
    for (answer, code, cause) in [
        (Written::Conflict, SdkClass::INPUT_CONFLICT, "other bytes"),
        (Written::Closed, SdkClass::INPUT_CLOSED, "endInput"),
        (Written::Ended, SdkClass::INPUT_CLOSED, "has ended"),
        (
            Written::Unsupervised,
            SdkClass::INPUT_CLOSED,
            "earlier release",
        ),
        (
            Written::NotInteractive,
            SdkClass::NOT_INTERACTIVE,
            "interactive",
        ),
        (
            Written::NotRunning(Status::Running),
            SdkClass::HELPER_FAILED,
            "does not fit",
        ),
    ] {
        let (runtime, _) = Scripted::start([written(answer), written(answer)]);
        let error = write(&runtime, "a", None).await.unwrap_err();
        assert!(
            matches!(&error, Error::Sdk { class, message } if *class == code && message.contains(cause)),
            "{error}"
        );
        let ended = runtime.runs.clone().end_input(job()).await;
        assert_eq!(
            ended.is_ok(),
            [Written::Closed, Written::Ended].contains(&answer)
        );
    }
    let (runtime, _) = Scripted::start([written(Written::NotRunning(Status::MISSING))]);
    assert!(matches!(
        write(&runtime, "a", None).await,
        Err(Error::RunLost { .. })
    ));
}
