//! The byte stream to a guest agent: a local socket, or the cloud's WebSocket.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes, BytesMut};
use futures::stream::BoxStream;
use futures::{Sink, SinkExt, StreamExt, TryStreamExt, future, sink, stream};
use microsandbox::protocol::codec::MAX_FRAME_SIZE;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::http::HeaderMap;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{Connector, connect_async_tls_with_config};

use super::splitter::{Frame, take_frame};

const READ_BYTES: usize = 32 * 1024;

pub struct Wire {
    pub incoming: Incoming,
    pub outgoing: Pin<Box<dyn Sink<Bytes, Error = io::Error> + Send>>,
}

pub struct Incoming {
    chunks: BoxStream<'static, io::Result<Bytes>>,
    buffer: BytesMut,
}

impl Incoming {
    fn new(chunks: BoxStream<'static, io::Result<Bytes>>) -> Self {
        Self {
            chunks,
            buffer: BytesMut::new(),
        }
    }

    /// Waits for more bytes.
    pub async fn fill(&mut self) -> io::Result<()> {
        let chunk = self.chunks.next().await.ok_or_else(|| {
            io::Error::new(io::ErrorKind::UnexpectedEof, "closed by the other end")
        })??;
        self.buffer.extend_from_slice(&chunk);
        Ok(())
    }

    pub async fn read_u32(&mut self) -> io::Result<u32> {
        while self.buffer.len() < 4 {
            self.fill().await?;
        }
        Ok(self.buffer.get_u32())
    }

    pub fn take_frame(&mut self) -> io::Result<Option<Frame>> {
        take_frame(&mut self.buffer, MAX_FRAME_SIZE)
    }
}

impl Wire {
    pub fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let chunks =
            stream::try_unfold((reader, BytesMut::new()), |(mut reader, mut chunk)| async {
                chunk.reserve(READ_BYTES);
                let read = reader.read_buf(&mut chunk).await?;
                Ok((read > 0).then(|| (chunk.split().freeze(), (reader, chunk))))
            });
        let outgoing = sink::unfold(writer, |mut writer, bytes: Bytes| async move {
            writer.write_all(&bytes).await.map(|()| writer)
        });
        Self {
            incoming: Incoming::new(chunks.boxed()),
            outgoing: Box::pin(outgoing),
        }
    }

    #[cfg(unix)]
    pub async fn local(endpoint: &Path) -> io::Result<Self> {
        tokio::net::UnixStream::connect(endpoint)
            .await
            .map(Self::over)
    }

    #[cfg(windows)]
    pub async fn local(endpoint: &Path) -> io::Result<Self> {
        let pipe = tokio::net::windows::named_pipe::ClientOptions::new().open(endpoint);
        pipe.map(Self::over)
    }

    pub async fn web_socket(url: &str, headers: HeaderMap) -> Result<Self, tungstenite::Error> {
        let url = url.replacen("http", "ws", 1);
        let mut request = url.as_str().into_client_request()?;
        request.headers_mut().extend(headers);

        let tls = url.starts_with("wss").then(tls_connector).transpose()?;
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BYTES)
            .max_message_size(Some(4 * MAX_FRAME_SIZE as usize));
        // With Nagle's algorithm on, a request would wait for the acknowledgement of the one before.
        let disable_nagle = true;
        let (socket, _) =
            connect_async_tls_with_config(request, Some(config), disable_nagle, tls).await?;

        let (outgoing, messages) = socket.split();
        let chunks = messages
            .map_err(io::Error::other)
            .try_filter_map(|message| {
                future::ok(match message {
                    Message::Binary(bytes) => Some(bytes),
                    _ => None,
                })
            });
        let outgoing = outgoing
            .sink_map_err(io::Error::other)
            .with(|bytes| future::ok(Message::Binary(bytes)));
        Ok(Self {
            incoming: Incoming::new(chunks.boxed()),
            outgoing: Box::pin(outgoing),
        })
    }
}

/// Trusts what the system trusts, as the crate's HTTP client does.
fn tls_connector() -> io::Result<Connector> {
    static CONFIG: OnceLock<Arc<rustls::ClientConfig>> = OnceLock::new();
    if let Some(config) = CONFIG.get() {
        return Ok(Connector::Rustls(config.clone()));
    }
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .and_then(BuilderVerifierExt::with_platform_verifier)
        .map_err(io::Error::other)?
        .with_no_client_auth();
    Ok(Connector::Rustls(
        CONFIG.get_or_init(|| Arc::new(config)).clone(),
    ))
}
