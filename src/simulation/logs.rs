//! Reads everything that is logged, at every level, for secrets.

use std::fmt::Debug;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// Is in every API key, environment, egress secret and registry password.
pub const SECRET: &str = "hunter2";

pub fn check_text(text: &str) {
    assert!(!text.contains(SECRET), "promise 5: a secret is in {text}");
}

pub fn check_during<T>(work: impl FnOnce() -> T) -> T {
    tracing::subscriber::with_default(Reader, work)
}

struct Reader;

fn check_field(_: &Field, value: &dyn Debug) {
    check_text(&format!("{value:?}"));
}

impl Subscriber for Reader {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn event(&self, event: &Event) {
        event.record(&mut check_field);
    }

    fn new_span(&self, span: &Attributes) -> Id {
        span.record(&mut check_field);
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, values: &Record) {
        values.record(&mut check_field);
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
