//! The only registry that a builder can see. It serves one build's folder, and takes that build's layers.
//! It has no login and makes no request, so a `RUN` step gains nothing by talking to it.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, Limited, StreamBody};
use hyper::body::{Frame, Incoming as Body};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION, RANGE};
use hyper::http::response::Builder;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use uuid::Uuid;

use super::blobs::Incoming;
use super::oci::{Digest, MAX_MANIFEST_BYTES};
use super::store::{Tags, Work};
use crate::error::{Error, SdkClass};
use crate::provider::helper::Socket;

/// Files of the build's folder, under the same names.
pub const CONTEXT: &str = "context.tar";
pub const DOCKERFILE: &str = "Dockerfile";
/// The repositories that the builder may write to.
pub const CACHE: &str = "cache";
pub const RESULT: &str = "result";

const PIECE_BYTES: usize = 256 << 10;
const MAX_OPEN_UPLOADS: usize = 64;
const MAX_TAG_BYTES: usize = 128;
/// What a blob costs beyond its size, so that a flood of tiny ones is bounded too.
const BLOB_OVERHEAD_BYTES: u64 = 1 << 20;

type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;
type Answer<T = Response> = Result<T, StatusCode>;

pub struct Server {
    work: Arc<Work>,
    /// By `repository:tag`.
    bases: Tags,
    cached: Tags,
    max_bytes: u64,
    uploads: Mutex<HashMap<String, Incoming>>,
    pub received: Mutex<Received>,
}

#[derive(Default)]
pub struct Received {
    /// The steps that the builder has read from the cache, or added to it.
    pub steps: Tags,
    pub result: Option<Digest>,
    pub blobs: BTreeSet<Digest>,
    /// The host's own reason for refusing something, which the builder sees only as a status.
    pub failure: Option<Error>,
    bytes: u64,
}

impl Server {
    pub fn new(work: Arc<Work>, bases: Tags, cached: Tags, max_bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            work,
            bases,
            cached,
            max_bytes,
            uploads: Mutex::default(),
            received: Mutex::default(),
        })
    }

    pub fn has_cache(&self) -> bool {
        !self.cached.is_empty()
    }

    /// Until the client has gone.
    pub async fn serve(self: Arc<Self>, socket: Socket) {
        let (near, far) = tokio::io::duplex(PIECE_BYTES);
        let (mut replies, mut requests) = tokio::io::split(far);
        let inward = async {
            while let Ok(Some(data)) = socket.read().await
                && requests.write_all(&data).await.is_ok()
            {}
            let _ = requests.shutdown().await;
        };
        let outward = async {
            let mut piece = vec![0; PIECE_BYTES];
            while let Ok(count @ 1..) = replies.read(&mut piece).await
                && socket.write(&piece[..count]).await.is_ok()
            {}
            socket.end();
        };
        let answer = service_fn(|request| {
            let server = self.clone();
            async move {
                let answer = server.answer(request).await;
                Ok::<_, Infallible>(answer.unwrap_or_else(refusal))
            }
        });
        let http = http1::Builder::new().serve_connection(TokioIo::new(near), answer);
        tokio::select! {
            () = outward => {}
            () = async { let _ = tokio::join!(http, inward); std::future::pending().await } => {}
        }
    }

    async fn answer(&self, request: Request<Body>) -> Answer {
        let (request, body) = request.into_parts();
        let digest_in_query = |name: &str| {
            let mut pairs = request.uri.query()?.split('&');
            let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
            Digest::parse(&value.replace("%3A", ":"))
        };
        let parts = Vec::from_iter(request.uri.path().split('/').skip(1));
        let is_read = matches!(request.method, Method::GET | Method::HEAD);
        match (&request.method, parts.as_slice()) {
            (_, ["v2", ""]) => empty(status(StatusCode::OK)),
            (_, [name @ (CONTEXT | DOCKERFILE)]) if is_read => {
                file(status(StatusCode::OK), &self.work.folder.path().join(name)).await
            }
            (_, ["v2", repository @ .., "manifests", name]) if is_read => {
                self.manifest(&repository.join("/"), name).await
            }
            (_, ["v2", .., "blobs", name]) if is_read => {
                let digest = Digest::parse(name).ok_or(StatusCode::NOT_FOUND)?;
                file(
                    about(StatusCode::OK, &digest),
                    &self.work.blobs.path(&digest),
                )
                .await
            }
            (&Method::PUT, ["v2", repository @ (CACHE | RESULT), "manifests", tag]) => {
                self.put_manifest(repository, tag, body).await
            }
            (&Method::POST, ["v2", CACHE | RESULT, "blobs", "uploads", ""]) => {
                match digest_in_query("mount").filter(|it| self.work.blobs.size(it).is_some()) {
                    Some(digest) => empty(about(StatusCode::CREATED, &digest)),
                    None => self.hold(self.or_note(self.work.blobs.receive())?),
                }
            }
            (method, ["v2", _, "blobs", "uploads", id]) => {
                let upload = self.uploads.lock().remove(*id);
                let mut upload = upload.ok_or(StatusCode::NOT_FOUND)?;
                self.append(&mut upload, body).await?;
                match (method, digest_in_query("digest")) {
                    (&Method::PATCH, _) => self.hold(upload),
                    (&Method::PUT, Some(digest)) => self.finish(upload, digest).await,
                    _ => empty(status(StatusCode::NO_CONTENT)),
                }
            }
            _ => Err(StatusCode::NOT_FOUND),
        }
    }

    async fn manifest(&self, repository: &str, name: &str) -> Answer {
        let digest = Digest::parse(name).or_else(|| match repository {
            CACHE => {
                let steps = &mut self.received.lock().steps;
                let digest = steps.get(name).or(self.cached.get(name))?.clone();
                steps.insert(name.to_owned(), digest.clone());
                Some(digest)
            }
            _ => self.bases.get(&format!("{repository}:{name}")).cloned(),
        });
        let digest = digest.ok_or(StatusCode::NOT_FOUND)?;
        let manifest = self
            .work
            .blobs
            .manifest(&digest)
            .or(Err(StatusCode::NOT_FOUND))?;
        let head = about(StatusCode::OK, &digest).header(CONTENT_TYPE, manifest.media_type());
        file(head, &self.work.blobs.path(&digest)).await
    }

    async fn put_manifest(&self, repository: &str, tag: &str, body: Body) -> Answer {
        let bytes = Limited::new(body, MAX_MANIFEST_BYTES).collect().await;
        let bytes = bytes.or(Err(StatusCode::BAD_REQUEST))?.to_bytes();
        self.count(bytes.len() as u64 + BLOB_OVERHEAD_BYTES)?;
        let digest = self.or_note(self.work.blobs.put(&bytes))?;
        if tag.len() > MAX_TAG_BYTES || !self.work.blobs.is_whole(&digest) {
            return Err(StatusCode::BAD_REQUEST);
        }
        let mut received = self.received.lock();
        match repository {
            CACHE => drop(received.steps.insert(tag.to_owned(), digest.clone())),
            _ => received.result = Some(digest.clone()),
        }
        empty(about(StatusCode::CREATED, &digest))
    }

    /// Until the upload's next request.
    fn hold(&self, upload: Incoming) -> Answer {
        let (id, mut uploads) = (Uuid::new_v4().to_string(), self.uploads.lock());
        if uploads.len() >= MAX_OPEN_UPLOADS {
            return Err(StatusCode::FORBIDDEN);
        }
        let head = status(StatusCode::ACCEPTED)
            .header(LOCATION, format!("/v2/{CACHE}/blobs/uploads/{id}"))
            .header(RANGE, format!("0-{}", upload.bytes.saturating_sub(1)));
        uploads.insert(id, upload);
        empty(head)
    }

    async fn append(&self, upload: &mut Incoming, body: Body) -> Answer<()> {
        let mut pieces = body.into_data_stream();
        while let Some(piece) = pieces.try_next().await.or(Err(StatusCode::BAD_REQUEST))? {
            self.count(piece.len() as u64)?;
            self.or_note(upload.write(&piece).await)?;
        }
        Ok(())
    }

    async fn finish(&self, upload: Incoming, digest: Digest) -> Answer {
        self.count(BLOB_OVERHEAD_BYTES)?;
        self.or_note(upload.finish(&self.work.blobs, &digest).await)?;
        self.received.lock().blobs.insert(digest.clone());
        empty(about(StatusCode::CREATED, &digest))
    }

    fn count(&self, bytes: u64) -> Answer<()> {
        let mut received = self.received.lock();
        received.bytes += bytes;
        if received.bytes <= self.max_bytes {
            return Ok(());
        }
        let problem = format!(
            "The build's layers are over `maxBytes` ({})",
            self.max_bytes
        );
        received.failure = Some(SdkClass::LIMIT_EXCEEDED.error(problem));
        Err(StatusCode::FORBIDDEN)
    }

    fn or_note<T>(&self, outcome: io::Result<T>) -> Answer<T> {
        outcome.map_err(|error| {
            self.received.lock().failure = Some(Error::host_io(&self.work.blobs.0, error));
            StatusCode::FORBIDDEN
        })
    }
}

fn status(code: StatusCode) -> Builder {
    hyper::Response::builder().status(code)
}

fn about(code: StatusCode, digest: &Digest) -> Builder {
    status(code).header("docker-content-digest", digest.to_string())
}

fn refusal(code: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = code;
    response
}

fn empty(head: Builder) -> Answer {
    let body = Empty::new().map_err(|never| match never {});
    head.body(body.boxed_unsync())
        .or(Err(StatusCode::BAD_REQUEST))
}

async fn file(head: Builder, path: &Path) -> Answer {
    let file = tokio::fs::File::open(path)
        .await
        .or(Err(StatusCode::NOT_FOUND))?;
    let size = file.metadata().await.or(Err(StatusCode::NOT_FOUND))?.len();
    let body = StreamBody::new(ReaderStream::with_capacity(file, PIECE_BYTES).map_ok(Frame::data));
    let head = head.header(CONTENT_LENGTH, size);
    head.body(body.boxed_unsync())
        .or(Err(StatusCode::BAD_REQUEST))
}
