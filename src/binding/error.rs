//! Errors as data, from which `ts/error-data.ts` builds the objects.

use super::value::{Value, object};
use crate::error::{Error, ProbeFailure, SdkClass};

/// One of the package's own classes, with its constructor's arguments.
macro_rules! class {
    ($name:literal $(, $argument:expr)*) => {
        object! { "kind": "class", "name": $name, "args": Value::Array(vec![$($argument.into()),*]) }
    };
}

pub fn describe(error: &Error) -> Value {
    let cause_of = |cause: &Option<Box<Error>>| cause.as_deref().map(describe);
    match error.clone() {
        Error::NameTooLong { name } => {
            class!("MicrosandboxNameTooLongError", name.as_str(), name.len())
        }
        Error::CreateTimeout { name, timeout_ms } => {
            class!("MicrosandboxCreateTimeoutError", name, timeout_ms)
        }
        Error::LookupTimeout {
            timeout_ms,
            description,
        } => {
            class!("MicrosandboxLookupTimeoutError", timeout_ms, description)
        }
        Error::Pagination { pages, detail } => class!("MicrosandboxPaginationError", pages, detail),
        Error::BackendBusy { waited_ms } => class!("MicrosandboxBackendBusyError", waited_ms),
        Error::BackendPoisoned { cause } => {
            class!("MicrosandboxBackendPoisonedError", describe(&cause))
        }
        Error::SessionConflict { session_id } => {
            class!("MicrosandboxSessionConflictError", session_id)
        }
        Error::RunLost {
            session_id,
            command_id,
            reason,
        } => {
            class!("MicrosandboxRunLostError", session_id, command_id, reason)
        }
        Error::RunNotFinished {
            session_id,
            command_id,
        } => {
            class!("MicrosandboxRunNotFinishedError", session_id, command_id)
        }
        Error::UnknownOutcome { name } => class!("MicrosandboxUnknownOutcomeError", name),
        Error::StatusProbe {
            session_id,
            command_id,
            reason,
            detail,
            cause,
        } => {
            let reason = match reason {
                ProbeFailure::Transport => "transport",
                ProbeFailure::Unrecognized => "unrecognized",
            };
            class!(
                "MicrosandboxStatusProbeError",
                session_id,
                command_id,
                reason,
                detail,
                cause_of(&cause)
            )
        }
        Error::LogRead {
            session_id,
            path,
            detail,
            cause,
        } => {
            class!(
                "MicrosandboxLogReadError",
                session_id,
                path,
                detail,
                cause_of(&cause)
            )
        }
        Error::RunTimeoutUnsupported {
            session_id,
            timeout_ms,
        } => {
            class!(
                "MicrosandboxRunTimeoutUnsupportedError",
                session_id,
                timeout_ms
            )
        }
        Error::LeaseLost { name, token } => class!("MicrosandboxLeaseLostError", name, token),
        Error::Unsupported { feature, reason } => {
            class!("MicrosandboxUnsupportedError", feature, reason)
        }

        Error::InvalidArgument { field, .. } => {
            built_in("TypeError", error, argument_fields(field))
        }
        Error::TooLarge { field, .. } => built_in("RangeError", error, argument_fields(field)),
        Error::Sdk { class, .. } => built_in("Error", error, sdk_fields(class)),
        Error::File { class, errno, .. } => {
            let fields = object! { "name": class.name, "code": class.code, "errno": errno };
            built_in("Error", error, fields)
        }
        Error::LinkLost { .. } | Error::LinkSilent { .. } => {
            built_in("Error", error, sdk_fields(SdkClass::RUNTIME))
        }
        Error::ExecTimeout {
            timeout_ms,
            stdout,
            stderr,
            truncated,
        } => {
            let fields = object! {
                "name": "ExecTimeoutError",
                "code": "execTimeout",
                "timeoutMs": timeout_ms,
                "stdout": stdout,
                "stderr": stderr,
                "truncated": truncated.then_some(true),
            };
            built_in("Error", error, fields)
        }
        Error::Suspended { .. } => built_in("Error", error, sdk_fields(SdkClass::NOT_RUNNING)),
        Error::Closed => built_in("Error", error, object! { "code": "runtimeClosed" }),
        Error::NoLongerAvailable { .. } => {
            built_in("Error", error, object! { "code": SdkClass::NOT_FOUND.code })
        }

        Error::Thrown(thrown) => object! { "kind": "thrown", "value": thrown.value.id() },
        Error::Aborted => object! { "kind": "aborted" },
    }
}

fn built_in(name: &'static str, error: &Error, fields: Value) -> Value {
    object! { "kind": "builtIn", "name": name, "message": error.to_string(), "fields": fields }
}

fn argument_fields(field: String) -> Value {
    object! { "code": "invalidArgument", "field": field }
}

fn sdk_fields(class: SdkClass) -> Value {
    object! { "name": Some(class.name).filter(|name| *name != "Error"), "code": class.code }
}
