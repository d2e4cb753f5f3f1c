use guest_protocol::run::{Doubt, Ending, Loss, Message, Repeat, Status, Written};

use super::*;
use crate::input::{Inbox, Next, write};

fn message(key: &str, text: &'static str, call: &str) -> Message {
    Message {
        key: key.to_owned(),
        repeat: Repeat::Digest {
            digest: format!("of-{text}"),
            call: call.to_owned(),
        },
        data: text.into(),
    }
}

fn send(guest: &Guest, message: Option<&Message>) -> Option<Written> {
    write(guest, &guest.runs(), NAME, message, 0).ok()
}

/// A run that has had the message `one`.
fn chatting() -> Guest {
    let guest = Guest::default();
    guest.submit(&job("cat"), PID).unwrap();
    assert_eq!(
        send(&guest, Some(&message("a1", "one", "c1"))),
        Some(Written::New)
    );
    guest.machine().woken.clear();
    guest
}

/// What the command reads from now on, with a `.` for the end.
fn deliver(inbox: &mut Inbox<Handle>) -> String {
    let mut read = String::new();
    loop {
        match inbox.next(2).unwrap() {
            Next::Data(data) => {
                read.push(char::from(data[0]));
                inbox.delivered(1);
            }
            Next::Nothing => return read,
            Next::End => return read + ".",
        }
    }
}

fn inbox_of(guest: &Guest) -> Inbox<Handle> {
    Inbox::of(&guest.record().folder).unwrap().unwrap()
}

#[test]
fn a_writer_that_dies_at_any_step_leaves_all_of_its_message_or_none() {
    let first_try = |guest: &Guest| send(guest, Some(&message("b2", "two", "c2")));
    for other in ["", "other"] {
        each_crash(chatting, first_try, |guest, answer, crash| {
            // A loss of power ends the run, and so the promise.
            if crash.lost_power {
                return;
            }
            let mut inbox = inbox_of(guest);
            let at_once = deliver(&mut inbox);
            let is_recorded = at_once == "onetwo";
            assert!(
                is_recorded || (at_once == "one" && answer.is_none()),
                "{crash:?}"
            );
            assert!(
                !is_recorded || guest.machine().woken.contains(&PID),
                "{crash:?}"
            );

            if !other.is_empty() {
                send(guest, Some(&message("c3", other, "c3"))).unwrap();
            }
            let again = send(guest, Some(&message("b2", "two", "c4"))).unwrap();
            assert_eq!(again == Written::Duplicate, is_recorded, "{crash:?}");
            send(guest, None).unwrap();
            let rest = if is_recorded { "" } else { "two" };
            assert_eq!(deliver(&mut inbox), format!("{other}{rest}."), "{crash:?}");
        });
    }
}

fn typed(number: u64, text: &'static str) -> Message {
    Message {
        key: "d4".to_owned(),
        repeat: Repeat::Sequence(number),
        data: text.into(),
    }
}

#[test]
fn a_stream_gives_each_piece_once_whatever_step_dies_and_whichever_piece_is_repeated() {
    let typing = || {
        let guest = chatting();
        send(&guest, Some(&typed(1, "a"))).unwrap();
        guest
    };
    let first_try = |guest: &Guest| send(guest, Some(&typed(2, "b")));
    each_crash(typing, first_try, |guest, _, crash| {
        if crash.lost_power {
            return;
        }
        for piece in [
            typed(1, "a"),
            typed(2, "b"),
            message("e5", "-", "c"),
            typed(2, "b"),
        ] {
            assert_eq!(send(guest, Some(&piece)), Some(Written::New), "{crash:?}");
        }
        assert_eq!(deliver(&mut inbox_of(guest)), "oneab-", "{crash:?}");
    });
}

#[test]
fn a_stream_keeps_no_file_for_a_piece_that_has_been_delivered() {
    let guest = chatting();
    let mut inbox = inbox_of(&guest);
    for number in 1..=50 {
        send(&guest, Some(&typed(number, "x"))).unwrap();
        assert!(deliver(&mut inbox).ends_with('x'));
    }
    let mut names = inbox.folder.names().unwrap();
    names.sort();
    assert_eq!(names, ["51", "a1", "d4", "last"]);
}

#[test]
fn a_key_is_known_for_as_long_as_the_record_is_there_and_its_message_is_not() {
    let guest = chatting();
    deliver(&mut inbox_of(&guest));
    assert_eq!(inbox_of(&guest).folder.about("1").unwrap().bytes, 0);
    assert_eq!(send(&guest, None), Some(Written::Closed));
    assert!(guest.machine().woken.contains(&PID));
    guest.kill(PID);
    for (message, answer) in [
        (message("a1", "one", "c1"), Written::New),
        (message("a1", "one", "c2"), Written::Duplicate),
        (message("a1", "two", "c1"), Written::Conflict),
        (message("b2", "two", "c2"), Written::Closed),
    ] {
        assert_eq!(send(&guest, Some(&message)), Some(answer));
    }
}

#[test]
fn a_new_message_is_refused_once_it_could_not_be_delivered() {
    type Spoil = fn(&Guest);
    let spoilers: [(Spoil, Written); 7] = [
        (
            |guest| guest.put("/runs/job", &[("ended", "1")]),
            Written::Ended,
        ),
        (
            |guest| guest.record().finish(0, Ending::Exited, &[]).unwrap(),
            Written::Ended,
        ),
        (
            |guest| guest.kill(PID),
            Written::NotRunning(Status::Lost(Loss::ProcessGone)),
        ),
        (
            |guest| guest.put("/runs/job", &[("relay", "9 whole 8")]),
            Written::Unsupervised,
        ),
        (
            |guest| guest.record().folder.remove("in").unwrap(),
            Written::NotInteractive,
        ),
        (
            |guest| guest.runs().remove(NAME).unwrap(),
            Written::NotRunning(Status::MISSING),
        ),
        (
            |guest| {
                guest
                    .runs()
                    .remove(NAME)
                    .map(|()| guest.put("/runs/job", &[]))
                    .unwrap()
            },
            Written::NotRunning(Status::Unknown(Doubt::NotAdmitted)),
        ),
    ];
    for (spoil, answer) in spoilers {
        let guest = chatting();
        spoil(&guest);
        assert_eq!(
            send(&guest, Some(&message("b2", "two", "c2"))),
            Some(answer)
        );
    }
}

#[test]
fn a_repeat_does_not_reach_a_run_that_is_younger_than_its_call() {
    let guest = Guest::default();
    guest.wait(100);
    guest.submit(&job("cat"), PID).unwrap();
    guest.wait(2);
    let late = |age_ms| write(&guest, &guest.runs(), NAME, None, age_ms).unwrap();
    assert_eq!(
        [late(2010), late(2000)],
        [Written::NotRunning(Status::MISSING), Written::Closed]
    );
}

#[test]
fn a_full_disk_takes_none_of_a_message_and_leaves_its_key_free() {
    let guest = chatting();
    guest.machine().is_full = true;
    assert_eq!(send(&guest, Some(&message("b2", "two", "c2"))), None);
    assert!(!inbox_of(&guest).folder.has(".draft").unwrap());
    guest.machine().is_full = false;
    assert_eq!(
        send(&guest, Some(&message("b2", "else", "c3"))),
        Some(Written::New)
    );
    assert_eq!(deliver(&mut inbox_of(&guest)), "oneelse");
}

#[test]
fn a_command_cannot_have_a_file_removed_by_naming_it_as_a_key() {
    let guest = chatting();
    guest.put("/runs/job/in", &[("last", "2 kept"), ("kept", "")]);
    send(&guest, None).unwrap();
    assert!(inbox_of(&guest).folder.has("kept").unwrap());
}

#[test]
fn a_run_that_is_removed_during_a_write_is_missing() {
    let guest = Guest::default();
    guest.put("/runs/job", &[("cmd", "cat"), ("pid", "7")]);
    guest.remove_meanwhile();
    assert_eq!(
        send(&guest, None),
        Some(Written::NotRunning(Status::MISSING))
    );
}
