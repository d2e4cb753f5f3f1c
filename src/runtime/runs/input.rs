//! A run's stdin. The guest keeps each message's key, so a message may be sent any number of times.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use uuid::Uuid;

use super::Runs;
use super::record::{RunRef, check_session_id};
use crate::error::{Error, Result, SdkClass};
use crate::guest::calls::{self, Receipt};
use crate::guest::verdict::{self, WriteAnswer};
use crate::provider::ExecRequest;
use crate::runtime::connections::Retry;

/// More than the rounding of the guest's clock.
const AGE_SLACK: Duration = Duration::from_millis(50);

pub struct Message {
    pub data: Bytes,
    pub key: Option<String>,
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
            let call = Uuid::new_v4().simple().to_string();
            let receipt = Receipt {
                key: (message.key).map_or(call.clone(), |key| hex::encode(Sha256::digest(key))),
                digest: hex::encode(Sha256::digest(&message.data)),
                call,
                bytes: message.data.len(),
            };
            ticket.turn().await;
            match self.send(&run, Some(&receipt), message.data).await? {
                WriteAnswer::Written => Ok(false),
                WriteAnswer::Duplicate => Ok(true),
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
            match self.send(&run, None, Bytes::new()).await? {
                WriteAnswer::Closed | WriteAnswer::Ended => Ok(()),
                answer => Err(refusal(&run, answer)),
            }
        }
    }

    async fn send(
        &self,
        run: &RunRef,
        receipt: Option<&Receipt>,
        data: Bytes,
    ) -> Result<WriteAnswer> {
        check_session_id(&run.session_id)?;
        let first_sent = OnceLock::new();
        let attempt = |connection| async {
            let record = run.probed(&self.context, connection).await?;
            // A repeat must not reach a later run that has taken the id.
            let age = first_sent
                .get_or_init(Instant::now)
                .elapsed()
                .saturating_sub(AGE_SLACK);
            let request = ExecRequest {
                stdin: Some(data.clone()),
                ..self
                    .context
                    .run_record_script(calls::write(&record.dir, age, receipt))
            };
            record.answer_of(record.exec(request).await, verdict::write)
        };
        (self
            .connections
            .retrying(&run.sandbox, Retry::Persistently, attempt))
        .await
    }
}

fn refusal(run: &RunRef, answer: WriteAnswer) -> Error {
    let (class, why) = match answer {
        WriteAnswer::Conflict => (
            SdkClass::INPUT_CONFLICT,
            "there is a conflict, since this key was used for other bytes",
        ),
        WriteAnswer::Closed => (SdkClass::INPUT_CLOSED, "its input was closed by `endInput`"),
        WriteAnswer::Ended => (SdkClass::INPUT_CLOSED, "it has ended"),
        WriteAnswer::Broken => (
            SdkClass::INPUT_CLOSED,
            "the process that fed its stdin was killed in the guest",
        ),
        WriteAnswer::NotInteractive => (
            SdkClass::NOT_INTERACTIVE,
            "it was not started with `interactive: true`",
        ),
        WriteAnswer::Unusable => (
            SdkClass::DISK_FULL,
            "its record could not be written to, so the guest's disk may be full",
        ),
        WriteAnswer::NotRunning(status) if let Err(error) = run.exit_code(status) => return error,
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
