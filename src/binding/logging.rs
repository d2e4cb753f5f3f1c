//! Sends this crate's `tracing` events to the `logger` of the runtime whose call caused them.
//! One with a `warning` field, which holds a code, becomes a process warning as well.
//! Other crates' events are never sent, since they may hold commands, env values or keys.

use std::fmt;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::call::ActiveCall;
use super::mailbox::{self, CallEvent};

/// The default is global to this library alone, not to other addons in the process.
pub fn install() {
    let _ = tracing::subscriber::set_global_default(ToLogger);
}

struct ToLogger;

impl Subscriber for ToLogger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn event(&self, event: &Event<'_>) {
        let Some(call) = ActiveCall::current() else {
            return;
        };
        let is_warning = event.metadata().fields().field("warning").is_some();
        if !call.has_logger && !is_warning {
            return;
        }
        let mut fields = Fields::default();
        event.record(&mut fields);
        if let Some(code) = fields.warning {
            let message = fields.message.clone();
            call.caller
                .mailbox
                .post(mailbox::Event::Warning { code, message });
        }
        call.caller.post(CallEvent::Log {
            level: event.metadata().level().as_str().to_ascii_lowercase(),
            message: fields.message,
            sandbox: fields.sandbox,
            duration_ms: fields.duration_ms,
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// The only fields that a record carries.
#[derive(Default)]
struct Fields {
    message: String,
    sandbox: Option<String>,
    warning: Option<String>,
    duration_ms: Option<f64>,
}

impl Visit for Fields {
    fn record_f64(&mut self, field: &Field, value: f64) {
        if field.name() == "duration_ms" {
            self.duration_ms = Some(value);
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "sandbox" => self.sandbox = Some(value.to_owned()),
            "warning" => self.warning = Some(value.to_owned()),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "message" {
            self.message = format!("{value:?}");
        }
    }
}
