//! Gives the crate's errors the names and codes that the npm SDK gives them.

use microsandbox::{AgentClientError, MicrosandboxError};
use serde_json::{Map, Value};

use crate::error::{Error, SdkClass};

const MAX_MESSAGE_BYTES: usize = 4096;
/// A shorter env value is too likely to be an ordinary word of the message.
const SHORTEST_HIDDEN_ENV_VALUE: usize = 6;

pub fn convert(error: &MicrosandboxError, secrets: &[&str]) -> Error {
    let (class, mut message) = match class_of(error) {
        Some(class) => (class, error.to_string()),
        None => (
            SdkClass::GENERIC,
            format!("[{}] {error}", variant_of(error)),
        ),
    };
    if let MicrosandboxError::Http(http) = error
        && let Some(root) = root_cause(http)
    {
        message = format!("{message}: {root}");
    }
    class.error(redact(message, secrets))
}

/// reqwest says only "error sending request". Why is at the end of the chain.
pub fn root_cause(error: &dyn std::error::Error) -> Option<&dyn std::error::Error> {
    std::iter::successors(error.source(), |cause| cause.source()).last()
}

/// Those of these env values that are to be blanked out of errors.
pub fn worth_hiding<'a>(values: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    values.filter(|value| value.len() >= SHORTEST_HIDDEN_ENV_VALUE)
}

/// What to blank out of a sandbox's spec, which a backend may quote. A cloud's `env` need not be a list.
pub fn secrets_in(spec: &Value) -> Vec<&str> {
    let listed = spec["env"].as_array().into_iter().flatten();
    let mapped = spec["env"].as_object().into_iter().flat_map(Map::values);
    let values = listed.map(|variable| &variable["value"]).chain(mapped);
    // A cloud's list is `entries`, and a local record's `secrets`.
    let lists = ["entries", "secrets"].map(|list| &spec["network"]["secrets"][list]);
    let secrets = lists.into_iter().filter_map(Value::as_array).flatten();
    worth_hiding(values.filter_map(Value::as_str))
        .chain(secrets.filter_map(|secret| secret["value"].as_str()))
        .collect()
}

/// Adds what the user can do about an error.
pub fn advise(error: Error, advice: &str) -> Error {
    match error {
        Error::Sdk { class, message } => class.error(format!("{message}. {advice}")),
        other => other,
    }
}

pub fn redact(mut message: String, secrets: &[&str]) -> String {
    let mut secrets: Vec<&str> = secrets.iter().copied().filter(|s| !s.is_empty()).collect();
    // Longest first, or one secret inside another would leave the rest of that one showing.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in secrets {
        let quoted = Value::from(secret).to_string();
        for form in [secret, &quoted[1..quoted.len() - 1]] {
            message = message.replace(form, "[redacted]");
        }
    }
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    message
}

fn class_of(error: &MicrosandboxError) -> Option<SdkClass> {
    use MicrosandboxError as E;
    let class = SdkClass::new;
    Some(match error {
        E::Io(_) => SdkClass::IO,
        E::Http(_) => SdkClass::HTTP,
        E::CloudHttp { .. } => class("CloudHttpError", "cloudHttp"),
        E::LibkrunfwNotFound(_) => class("LibkrunfwNotFoundError", "libkrunfwNotFound"),
        E::Database(_) => class("DatabaseError", "database"),
        E::InvalidConfig(_) => SdkClass::INVALID_CONFIG,
        E::NoDefaultCommand => class("NoDefaultCommandError", "noDefaultCommand"),
        E::SandboxNotFound(_) => SdkClass::NOT_FOUND,
        E::SandboxAlreadyExists(_) => SdkClass::ALREADY_EXISTS,
        E::SandboxReplaced { .. } => SdkClass::REPLACED,
        E::SandboxStillRunning(_) => SdkClass::STILL_RUNNING,
        E::SandboxNotRunning(_) => SdkClass::NOT_RUNNING,
        E::Runtime(_) => SdkClass::RUNTIME,
        E::Json(_) => class("JsonError", "json"),
        E::Protocol(_) => SdkClass::PROTOCOL,
        #[cfg(unix)]
        E::Nix(_) => class("NixError", "nix"),
        E::ExecTimeout(_) => class("ExecTimeoutError", "execTimeout"),
        E::Terminal(_) => class("TerminalError", "terminal"),
        E::SandboxFsOps(_) => SdkClass::FS,
        E::ImageNotFound(_) => class("ImageNotFoundError", "imageNotFound"),
        E::ImageInUse(_) => class("ImageInUseError", "imageInUse"),
        E::VolumeNotFound(_) => class("VolumeNotFoundError", "volumeNotFound"),
        E::VolumeAlreadyExists(_) => class("VolumeAlreadyExistsError", "volumeAlreadyExists"),
        E::Image(_) => class("ImageError", "image"),
        E::PatchFailed(_) => class("PatchFailedError", "patchFailed"),
        E::MetricsDisabled(_) => class("MetricsDisabledError", "metricsDisabled"),
        E::MetricsUnavailable(_) => class("MetricsUnavailableError", "metricsUnavailable"),
        E::Unsupported { .. } => SdkClass::UNSUPPORTED,
        E::AgentClient(AgentClientError::UnsupportedOperation { .. }) => {
            class("UnsupportedOperationError", "unsupportedOperation")
        }
        E::Custom(_) => class("CustomError", "custom"),
        _ => return None,
    })
}

fn variant_of(error: &MicrosandboxError) -> String {
    let debug = format!("{error:?}");
    debug
        .chars()
        .take_while(char::is_ascii_alphanumeric)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_without_a_class_is_generic_and_names_its_variant() {
        let error = convert(&MicrosandboxError::SnapshotNotFound("s".into()), &[]);
        let Error::Sdk { class, message } = error else {
            panic!("not an SDK error");
        };
        assert_eq!(class, SdkClass::GENERIC);
        assert_eq!(message, "[SnapshotNotFound] snapshot not found: s");
    }

    #[test]
    fn secrets_are_blanked_in_plain_and_in_json_form() {
        let message = r#"bad key-1234 in {"v":"a\"b"}"#.to_owned();
        assert_eq!(
            redact(message, &["key", "key-1234", "a\"b", ""]),
            r#"bad [redacted] in {"v":"[redacted]"}"#
        );
    }
}
