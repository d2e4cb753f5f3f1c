//! Requests to the service. What a failure means is decided by its status and code, never its text.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use microsandbox::{CloudBackend, MicrosandboxError};
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER, USER_AGENT};
use reqwest::{Method, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};
use tokio_tungstenite::tungstenite;

use super::access::Access;
use crate::backoff::Backoff;
use crate::budget::within;
use crate::error::{Error, Result, SdkClass};
use crate::provider::native::agent::dial;
use crate::provider::native::agent::wire::Wire;
use crate::provider::native::errors::{advise, convert};

/// What the crate sends, so that the service sees the client that it knows.
const CLIENT_NAME: &str = "microsandbox-sdk/0.6.18";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the service may work on a create or a start.
pub const BOOT_TIMEOUT: Duration = Duration::from_secs(95);
const MAX_RETRIES: u32 = 7;
/// A call does not wait longer than this for its turn. It fails, and says what was asked.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
const TOO_MANY_REQUESTS: u16 = 429;
const SANDBOXES: &str = "sandboxes";

pub struct Api {
    /// Builds configurations, and sends nothing.
    pub backend: Arc<CloudBackend>,
    access: Access,
    headers: HeaderMap,
    http: reqwest::Client,
    /// From the last `Retry-After`, which holds for all of this runtime's requests.
    not_before: Mutex<Instant>,
}

pub struct Request<'a> {
    method: Method,
    collection: &'static str,
    /// Below `/v1/` and the collection.
    path: &'a [&'a str],
    pub query: Vec<(&'static str, String)>,
    body: Option<Value>,
    timeout: Duration,
    repeat: Repeat,
    /// A server may quote the request or the record, so these are blanked out of its errors.
    secrets: Vec<&'a str>,
}

#[derive(Clone, Copy)]
enum Repeat {
    Never,
    IfThrottled,
    IfTransient,
}

pub struct Failure {
    pub error: Error,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    NotSent,
    /// The connection dropped, or the reply was cut off or made no sense.
    NoReply,
    TimedOut,
    Status(u16),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl<'a> Request<'a> {
    pub fn get(path: &'a [&'a str]) -> Self {
        Self {
            method: Method::GET,
            collection: SANDBOXES,
            path,
            query: Vec::new(),
            body: None,
            timeout: REQUEST_TIMEOUT,
            repeat: Repeat::IfTransient,
            secrets: Vec::new(),
        }
    }

    /// A stop or a removal. It goes by id, so a second one does no harm.
    pub fn halt(method: Method, path: &'a [&'a str]) -> Self {
        Self {
            body: (method == Method::POST).then(|| serde_json::json!({})),
            method,
            repeat: Repeat::IfThrottled,
            ..Self::get(path)
        }
    }

    /// A create or a start, which the service answers once the sandbox runs.
    pub fn boot(path: &'a [&'a str], body: Value) -> Self {
        let query = [("wait_for", "running"), ("wait_timeout", "90")];
        Self {
            method: Method::POST,
            query: query.map(|(key, value)| (key, value.to_owned())).into(),
            body: Some(body),
            timeout: BOOT_TIMEOUT,
            repeat: Repeat::Never,
            ..Self::get(path)
        }
    }

    /// A create of something that may as well exist already.
    pub fn ensure(body: Value) -> Self {
        Self {
            method: Method::POST,
            body: Some(body),
            ..Self::get(&[])
        }
    }

    pub fn of_volumes(self) -> Self {
        let collection = "volumes";
        Self { collection, ..self }
    }

    pub fn hiding(self, secrets: Vec<&'a str>) -> Self {
        Self { secrets, ..self }
    }

    fn is_worth_repeating(&self, cause: Cause) -> bool {
        match (self.repeat, cause) {
            (Repeat::Never, _) | (_, Cause::TimedOut) => false,
            (Repeat::IfThrottled, _) => cause == Cause::Status(TOO_MANY_REQUESTS),
            (Repeat::IfTransient, Cause::Status(status)) => is_transient(status),
            (Repeat::IfTransient, Cause::NotSent | Cause::NoReply) => true,
        }
    }
}

fn is_transient(status: u16) -> bool {
    matches!(status, TOO_MANY_REQUESTS | 502 | 503 | 504)
}

impl Api {
    pub fn new(access: Access) -> Result<Self> {
        let invalid = |problem| convert(&MicrosandboxError::InvalidConfig(problem), &[]);
        let mut key = HeaderValue::from_str(&format!("Bearer {}", access.api_key))
            .map_err(|_| invalid("the API key has a character that no header can hold".into()))?;
        key.set_sensitive(true);
        let name = HeaderValue::from_static(CLIENT_NAME);
        let headers = HeaderMap::from_iter([(AUTHORIZATION, key), (USER_AGENT, name)]);
        let http = reqwest::Client::builder()
            .default_headers(headers.clone())
            .build();
        let http =
            http.map_err(|error| invalid(format!("no HTTP client could be made: {error}")))?;
        let backend = CloudBackend::builder()
            .api_key(&access.api_key)
            .client(http.clone());
        Ok(Self {
            backend: Arc::new(backend.build().map_err(|error| convert(&error, &[]))?),
            access,
            headers,
            http,
            not_before: Mutex::new(Instant::now()),
        })
    }

    pub fn error(&self, error: &MicrosandboxError, secrets: &[&str]) -> Error {
        convert(error, &[secrets, &[&self.access.api_key]].concat())
    }

    /// Waits until the service wants to hear from us again.
    pub async fn turn(&self) {
        let not_before = *self.not_before.lock();
        if not_before > Instant::now() {
            sleep_until(not_before).await;
        }
    }

    /// # Cancel safety
    /// A caller with a deadline drops this, which ends the retries.
    pub async fn send<T: DeserializeOwned>(
        &self,
        request: Request<'_>,
    ) -> std::result::Result<T, Failure> {
        let mut backoff = Backoff::jittered();
        loop {
            self.turn().await;
            let mut retry_after = None;
            let outcome = within(request.timeout, self.attempt(&request, &mut retry_after)).await;
            let mut failure = match outcome {
                Some(Ok(reply)) => return Ok(reply),
                Some(Err((error, cause))) => Failure {
                    error: self.error(&error, &request.secrets),
                    cause,
                },
                None => Failure {
                    error: SdkClass::HTTP.error(format!(
                        "http error: {} timed out after {:?}",
                        self.describe(&request),
                        request.timeout
                    )),
                    cause: Cause::TimedOut,
                },
            };
            if let Some(wait) = retry_after {
                let advice = format!("The service asks for a wait of {} s", wait.as_secs());
                failure.error = advise(failure.error, &advice);
            }
            let is_too_long = retry_after
                .is_some_and(|wait| wait.saturating_add(backoff.elapsed()) > LONGEST_RETRY_AFTER);
            if is_too_long
                || backoff.pauses == MAX_RETRIES
                || !request.is_worth_repeating(failure.cause)
            {
                return Err(failure);
            }
            tracing::warn!("a request to the backend failed, and will be tried again");
            backoff.pause().await;
        }
    }

    async fn attempt<T: DeserializeOwned>(
        &self,
        request: &Request<'_>,
        retry_after: &mut Option<Duration>,
    ) -> std::result::Result<T, (MicrosandboxError, Cause)> {
        let mut sending = self.http.request(
            request.method.clone(),
            self.url(request.collection, request.path),
        );
        if !request.query.is_empty() {
            sending = sending.query(&request.query);
        }
        if let Some(body) = &request.body {
            sending = sending.json(body);
        }
        let reply = sending.send().await.map_err(|error| {
            let was_sent = !error.is_connect() && !error.is_builder();
            (
                error.into(),
                if was_sent {
                    Cause::NoReply
                } else {
                    Cause::NotSent
                },
            )
        })?;
        let (status, asked) = (reply.status(), self.describe(request));
        if status.is_success() {
            let undecodable = |problem: String| {
                let message = format!("{asked}: failed to decode body: {problem}");
                (MicrosandboxError::Custom(message), Cause::NoReply)
            };
            let body = reply
                .bytes()
                .await
                .map_err(|error| undecodable(error.to_string()))?;
            let json: &[u8] = if body.is_empty() { b"null" } else { &body };
            return serde_json::from_slice(json).map_err(|error| undecodable(error.to_string()));
        }
        let status = status.as_u16();
        *retry_after = self.note_retry_after(reply.headers());
        let body = reply.text().await.unwrap_or_default();
        let is_create = request.method == Method::POST && request.path.is_empty();
        Err((
            refusal(status, &body, &asked, is_create),
            Cause::Status(status),
        ))
    }

    /// Dials by id, so it cannot reach a later holder of the sandbox's name.
    pub async fn open_agent(&self, id: &str) -> std::result::Result<Wire, dial::Failure> {
        let url = self.url(SANDBOXES, &[id, "agent"]);
        let opened = Wire::web_socket(url.as_str(), self.headers.clone()).await;
        opened.map_err(|error| {
            let detail = error.to_string();
            match error {
                tungstenite::Error::Http(reply) => {
                    let wait = self.note_retry_after(reply.headers());
                    match reply.status().as_u16() {
                        _ if wait > Some(LONGEST_RETRY_AFTER) => dial::Failure::Final(detail),
                        TOO_MANY_REQUESTS => dial::Failure::TurnedAway(detail),
                        status if is_transient(status) => dial::Failure::Transient(detail),
                        _ => dial::Failure::Final(detail),
                    }
                }
                tungstenite::Error::Io(_) | tungstenite::Error::Protocol(_) => {
                    dial::Failure::Transient(detail)
                }
                _ => dial::Failure::Final(detail),
            }
        })
    }

    /// Notes a refusal's `Retry-After`, which is a number of seconds or a date.
    fn note_retry_after(&self, headers: &HeaderMap) -> Option<Duration> {
        let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
        let wait = text.parse().map(Duration::from_secs).ok().or_else(|| {
            let date = SystemTime::from(chrono::DateTime::parse_from_rfc2822(text).ok()?);
            date.duration_since(SystemTime::now()).ok()
        })?;
        if wait <= LONGEST_RETRY_AFTER {
            let mut not_before = self.not_before.lock();
            *not_before = (Instant::now() + wait).max(*not_before);
        }
        Some(wait)
    }

    fn url(&self, collection: &str, path: &[&str]) -> Url {
        let mut url = self.access.url.clone();
        url.set_path(self.access.url.path().trim_end_matches('/'));
        if let Ok(mut segments) = url.path_segments_mut() {
            segments
                .pop_if_empty()
                .extend(["v1", collection])
                .extend(path);
        }
        url
    }

    fn describe(&self, request: &Request) -> String {
        format!(
            "{} {}",
            request.method,
            self.url(request.collection, request.path).path()
        )
    }
}

/// Gives each refusal the class that the npm SDK does, but for a 404 that is not the service's own.
fn refusal(status: u16, body: &str, asked: &str, is_create: bool) -> MicrosandboxError {
    use MicrosandboxError as E;
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let field = |name: &str| json["error"][name].as_str().or(json[name].as_str());
    let said = field("message").unwrap_or(body.trim());
    let mut message = format!(
        "{asked}: {}",
        if said.is_empty() {
            "no response body"
        } else {
            said
        }
    );
    match (status, field("code")) {
        (404, Some("sandbox_not_found")) => E::SandboxNotFound(message),
        (404, Some("volume_not_found")) => E::VolumeNotFound(message),
        (409, code) if is_create || code == Some("name_already_exists") => {
            E::SandboxAlreadyExists(message)
        }
        (400 | 422, _) => E::InvalidConfig(message),
        (502, _) | (_, Some("orchestrator_unreachable" | "nomad_job_failed")) => {
            E::Runtime(message)
        }
        (status, code) => {
            if status == 404 {
                message = format!(
                    "this 404 is not the service's own, so check the backend's `url`. {message}"
                );
            }
            E::CloudHttp {
                status,
                code: code.map(str::to_owned),
                message,
            }
        }
    }
}
