//! Errors as data, from which `ts/bridge/error-data.ts` builds the objects.

use relay_macros::ToJs;

use crate::error::{Error, ProbeFailure, SdkClass};

type Cause = Box<ErrorData>;

/// A tuple is the arguments of the package's class of that name.
#[derive(ToJs)]
pub enum ErrorData {
    NameTooLong(String, usize),
    CreateTimeout(String, f64),
    LookupTimeout(f64, &'static str),
    Pagination(u32, String),
    BackendBusy(f64),
    BackendPoisoned(Cause),
    SessionConflict(String),
    RunLost(String, String, &'static str),
    RunNotFinished(String, String),
    UnknownOutcome(String),
    StatusProbe(String, String, ProbeReason, String, Option<Cause>),
    LogRead(String, String, String, Option<Cause>),
    RunTimeoutUnsupported(String, f64),
    LeaseLost(String, u64),
    Unsupported(&'static str, &'static str),
    BuiltIn {
        class: BuiltIn,
        message: String,
        fields: Box<ErrorFields>,
    },
    Thrown {
        kept: u32,
    },
}

#[derive(ToJs)]
pub enum ProbeReason {
    Transport,
    Unrecognized,
}

#[derive(ToJs)]
pub enum BuiltIn {
    Plain,
    Type,
    Range,
}

#[derive(Default, ToJs)]
pub struct ErrorFields {
    name: Option<&'static str>,
    code: &'static str,
    field: Option<String>,
    errno: Option<&'static str>,
    timeout_ms: Option<f64>,
    stdout: Option<String>,
    stderr: Option<String>,
    truncated: Option<bool>,
}

pub fn describe(error: &Error) -> ErrorData {
    use {Error as E, ErrorData as Data};
    let cause_of = |cause: Box<Error>| Box::new(describe(&cause));
    let built_in = |class, fields| Data::BuiltIn {
        class,
        message: error.to_string(),
        fields: Box::new(fields),
    };
    let plain = |fields| built_in(BuiltIn::Plain, fields);
    let coded = |code| ErrorFields {
        code,
        ..ErrorFields::default()
    };
    let named = |SdkClass { name, code }| ErrorFields {
        name: Some(name).filter(|name| *name != "Error"),
        ..coded(code)
    };
    let argument = |field| ErrorFields {
        field: Some(field),
        ..coded("invalidArgument")
    };
    match error.clone() {
        E::NameTooLong { name } => Data::NameTooLong(name.clone(), name.len()),
        E::CreateTimeout { name, timeout_ms } => Data::CreateTimeout(name, timeout_ms),
        E::LookupTimeout {
            timeout_ms,
            description,
        } => Data::LookupTimeout(timeout_ms, description),
        E::Pagination { pages, detail } => Data::Pagination(pages, detail),
        E::BackendBusy { waited_ms } => Data::BackendBusy(waited_ms),
        E::BackendPoisoned { cause } => Data::BackendPoisoned(cause_of(cause)),
        E::SessionConflict { session_id } => Data::SessionConflict(session_id),
        E::RunLost {
            session_id,
            command_id,
            reason,
        } => Data::RunLost(session_id, command_id, reason),
        E::RunNotFinished {
            session_id,
            command_id,
        } => Data::RunNotFinished(session_id, command_id),
        E::UnknownOutcome { name } => Data::UnknownOutcome(name),
        E::StatusProbe {
            session_id,
            command_id,
            reason,
            detail,
            cause,
        } => {
            let reason = match reason {
                ProbeFailure::Transport => ProbeReason::Transport,
                ProbeFailure::Unrecognized => ProbeReason::Unrecognized,
            };
            Data::StatusProbe(session_id, command_id, reason, detail, cause.map(cause_of))
        }
        E::LogRead {
            session_id,
            path,
            detail,
            cause,
        } => Data::LogRead(session_id, path, detail, cause.map(cause_of)),
        E::RunTimeoutUnsupported {
            session_id,
            timeout_ms,
        } => Data::RunTimeoutUnsupported(session_id, timeout_ms),
        E::LeaseLost { name, token } => Data::LeaseLost(name, token),
        E::Unsupported { feature, reason } => Data::Unsupported(feature, reason),

        E::InvalidArgument { field, .. } => built_in(BuiltIn::Type, argument(field)),
        E::TooLarge { field, .. } => built_in(BuiltIn::Range, argument(field)),
        E::Sdk { class, .. } => plain(named(class)),
        E::File { class, errno, .. } => plain(ErrorFields {
            errno,
            ..named(class)
        }),
        E::ConnectionLost { .. } | E::ConnectionSilent { .. } => plain(named(SdkClass::RUNTIME)),
        E::ExecTimeout {
            timeout_ms,
            stdout,
            stderr,
            truncated,
        } => plain(ErrorFields {
            timeout_ms: Some(timeout_ms),
            stdout: Some(stdout),
            stderr: Some(stderr),
            truncated: truncated.then_some(true),
            ..named(SdkClass::new("ExecTimeoutError", "execTimeout"))
        }),
        E::Suspended { .. } => plain(named(SdkClass::NOT_RUNNING)),
        E::Closed => plain(coded("runtimeClosed")),
        E::NoLongerAvailable { .. } => plain(coded(SdkClass::NOT_FOUND.code)),
        E::Aborted => plain(named(SdkClass::INTERNAL)),
        E::Thrown(thrown) => Data::Thrown {
            kept: thrown.value.id(),
        },
    }
}
