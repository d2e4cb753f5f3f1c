//! One process in a guest, from its start to its exit.

use std::sync::Arc;

use guest_protocol::process::signal;
use microsandbox::protocol::exec::{
    ExecExited, ExecFailed, ExecRequest, ExecSignal, ExecStdin, ExecStdout,
};
use microsandbox::protocol::message::{Message, MessageType};
use serde::Serialize;

use super::client::{Client, Reply};
use super::messages::{Frames, payload, unexpected};
use crate::error::Result;
use crate::provider::{OnOutput, Stream};

pub enum Exit {
    /// -1 for a death by any signal.
    Code(i32),
    NotStarted(ExecFailed),
}

/// Dropping it before its exit kills its process group.
pub struct Process {
    client: Arc<Client>,
    reply: Reply<Exit>,
    has_ended: bool,
}

impl Process {
    /// Sends the request now. The agent cannot be slowed down, so `on_output` gets output as it comes.
    pub fn start(client: &Arc<Client>, request: &ExecRequest, on_output: OnOutput) -> Result<Self> {
        let frames = |frames: Frames| frames.add(MessageType::ExecRequest, request);
        let on_message = move |message: Message| receive(&message, &on_output);
        Ok(Self {
            reply: client.request(frames, on_message)?,
            client: client.clone(),
            has_ended: false,
        })
    }

    pub fn end_stdin(&self) -> Result<()> {
        self.send(MessageType::ExecStdin, &ExecStdin { data: Vec::new() })
    }

    /// # Cancel safety
    /// Dropping this future loses nothing. The exit is given once.
    pub async fn exit(&mut self) -> Result<Exit> {
        self.reply.wait().await.inspect(|_| self.has_ended = true)
    }

    fn send(&self, kind: MessageType, payload: &impl Serialize) -> Result<()> {
        let frames = Frames::new(self.reply.id).add(kind, payload);
        frames.map(|frames| self.client.send(frames))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.has_ended {
            self.client.forget(self.reply.id);
            let signal = signal::KILL.into();
            let _ = self.send(MessageType::ExecSignal, &ExecSignal { signal });
        }
    }
}

fn receive(message: &Message, on_output: &OnOutput) -> Result<Option<Exit>> {
    let stream = match message.t {
        MessageType::ExecStdout => Stream::Stdout,
        MessageType::ExecStderr => Stream::Stderr,
        // A process need not read its stdin.
        MessageType::ExecStarted | MessageType::ExecStdinError => return Ok(None),
        MessageType::ExecExited => {
            return Ok(Some(Exit::Code(payload::<ExecExited>(message)?.code)));
        }
        MessageType::ExecFailed => return Ok(Some(Exit::NotStarted(payload(message)?))),
        _ => return Err(unexpected(message)),
    };
    // Both streams have this shape.
    let ExecStdout { data } = payload(message)?;
    on_output(stream, &data).map(|()| None)
}
