//! A run's stdin. The guest keeps each message's key, so a message may be sent any number of times.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use guest_protocol::run::{self, Written};
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use uuid::Uuid;

use super::{RunRef, Runs};
use crate::error::{Error, Result, SdkClass};
use crate::provider::AnySupervisor;
use crate::runtime::connections::Retry;

/// More than the rounding of the guest's clock.
const AGE_SLACK: Duration = Duration::from_millis(50);

pub struct Message {
    pub data: Bytes,
    pub key: Option<String>,
}

impl Message {
    pub(super) fn keyed(self) -> run::Message {
        let call = Uuid::new_v4().simple().to_string();
        let digest = hex::encode(Sha256::digest(&self.data));
        run::Message {
            key: (self.key).map_or(call.clone(), |key| hex::encode(Sha256::digest(key))),
            repeat: run::Repeat::Digest { digest, call },
            data: self.data,
        }
    }
}

impl Runs {
    /// Takes its place among this runtime's writes now. Says whether an earlier call wrote the message.
    ///
    /// # Cancel safety
    /// Dropping it leaves all of the message or none.
    pub fn write(
        self: Arc<Self>,
        run: RunRef,
        message: Message,
    ) -> impl Future<Output = Result<bool>> {
        let ticket = self.writes.join(vec![run.clone()]);
        async move {
            self.context.provider.require_agent("write")?;
            let message = message.keyed();
            ticket.turn().await;
            match self.send(&run, Some(message)).await? {
                Written::New => Ok(false),
                Written::Duplicate => Ok(true),
                answer => Err(refusal(&run, answer)),
            }
        }
    }

    /// It comes after this runtime's earlier writes. A run that has ended has no input left to end.
    pub fn end_input(self: Arc<Self>, run: RunRef) -> impl Future<Output = Result<()>> {
        let ticket = self.writes.join(vec![run.clone()]);
        async move {
            self.context.provider.require_agent("endInput")?;
            ticket.turn().await;
            match self.send(&run, None).await? {
                Written::Closed | Written::Ended => Ok(()),
                answer => Err(refusal(&run, answer)),
            }
        }
    }

    async fn send(&self, run: &RunRef, message: Option<run::Message>) -> Result<Written> {
        let first_sent = OnceLock::new();
        let attempt = async |guest: AnySupervisor| {
            // A repeat must not reach a later run that has taken the id.
            let age = first_sent.get_or_init(Instant::now).elapsed();
            (guest.write(run, message.clone(), age.saturating_sub(AGE_SLACK))).await
        };
        self.ask(run, Retry::Persistently, attempt).await
    }
}

pub(super) fn refusal(run: &RunRef, answer: Written) -> Error {
    let (class, why) = match answer {
        Written::Conflict => (
            SdkClass::INPUT_CONFLICT,
            "there is a conflict, since this key was used for other bytes",
        ),
        Written::Closed => (SdkClass::INPUT_CLOSED, "its input was closed by `endInput`"),
        Written::Ended => (SdkClass::INPUT_CLOSED, "it has ended"),
        Written::Unsupervised => (
            SdkClass::INPUT_CLOSED,
            "an earlier release of this package started it, so it has to be started anew",
        ),
        Written::NotInteractive => (
            SdkClass::NOT_INTERACTIVE,
            "it was not started with `interactive: true`",
        ),
        Written::NotRunning(status) if let Err(error) = run.exit_code(status) => return error,
        _ => (
            SdkClass::HELPER_FAILED,
            "the guest gave an answer that does not fit",
        ),
    };
    class.error(format!(
        "The run of session \"{}\" took no input: {why}",
        run.session_id
    ))
}
