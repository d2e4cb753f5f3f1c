//! What a record says of its run, whichever client or release wrote it.

use std::io;
use std::time::Duration;

use guest_protocol::run::{Ending, Loss, Stamp, State, Status};

use crate::record::{ENDED_CODE, Record};
use crate::system::{Folder, System, found};

/// How long a claim may be without a pid, if nothing shows who made it.
const CLAIM_LIFETIME: Duration = Duration::from_secs(60);

type Outcome = (Status, Ending);

impl<S: System> Record<'_, S> {
    /// `name` is the record's in the folder `parent`.
    pub fn state(&self, parent: &S::Folder, name: &str) -> io::Result<State> {
        let stamp = self.stamp()?;
        // The process comes first: if it has gone, then what it recorded is there by now.
        let loss = match stamp.pid.is_empty() && self.is_of_this_boot(&stamp) {
            true => (self.is_abandoned(parent, name)?).then_some(Loss::ProcessGone),
            false => self.loss(&stamp),
        };
        let (status, ending) = match (self.exit()?, loss) {
            (Some(outcome), _) => outcome,
            (None, None) => (Status::Running, Ending::Exited),
            (None, Some(loss)) => self.outcome_after(loss)?,
        };
        if !parent.holds(name, &self.folder) {
            return Ok(State::missing());
        }
        Ok(State {
            status,
            ending,
            stamp,
        })
    }

    /// Why no process will record a result. `None` while one may.
    fn loss(&self, stamp: &Stamp) -> Option<Loss> {
        if !self.is_of_this_boot(stamp) {
            return Some(Loss::Restarted);
        }
        match (stamp.pid.parse().ok()).and_then(|pid| self.system.start_of(pid)) {
            None => Some(Loss::ProcessGone),
            Some(_) if self.supervisor(stamp).is_some() => None,
            Some(_) => Some(Loss::PidReused),
        }
    }

    fn exit(&self) -> io::Result<Option<Outcome>> {
        let code = self.folder.line("exit")?;
        if code.is_empty() {
            return Ok(None);
        }
        let status = Status::of_exit(&code);
        Ok(Some(match (self.end()?, self.stop()?) {
            (Some((_, ending)), _) => (status, ending),
            // The original records what its shell gave, and knows nothing of a kill.
            (None, Some(stop)) if status == Status::Exited(0) => {
                (Status::Exited(ENDED_CODE), stop.reason)
            }
            (None, Some(stop)) => (status, stop.reason),
            (None, None) => (status, Ending::Exited),
        }))
    }

    fn end(&self) -> io::Result<Option<Outcome>> {
        let line = self.folder.line("end")?;
        let parts = line.split_once(' ');
        Ok(parts.and_then(|(code, word)| Some((Status::of_exit(code), Ending::of(word)?))))
    }

    fn outcome_after(&self, loss: Loss) -> io::Result<Outcome> {
        let loss = match self.folder.has("exit")? {
            true => Loss::Unreadable,
            false => loss,
        };
        Ok(self.end()?.unwrap_or((Status::Lost(loss), Ending::Exited)))
    }

    /// For a claim with no pid. A script fills it from `NAME.PID/NAME`, and the original in place.
    fn is_abandoned(&self, parent: &S::Folder, name: &str) -> io::Result<bool> {
        let mut has_draft = false;
        for (draft, _) in drafts_of(parent, name)? {
            let Some(around) = found(parent.open(&draft))? else {
                continue;
            };
            if let Some(draft) = Record::open(self.system, &around, name)? {
                let stamp = draft.stamp()?;
                if draft.supervisor(&stamp).is_some() {
                    return Ok(false);
                }
                has_draft |= !stamp.pid.is_empty();
            }
        }
        let age = (self.system.now()).saturating_sub(self.folder.about(".")?.modified);
        Ok(has_draft || age > CLAIM_LIFETIME)
    }
}

/// The folders in which records of this name were drafted, each with the pid of its maker.
pub(crate) fn drafts_of(parent: &impl Folder, name: &str) -> io::Result<Vec<(String, u32)>> {
    let draft = |other: String| {
        let pid = other.strip_prefix(name)?.strip_prefix('.')?.parse().ok()?;
        Some((other, pid))
    };
    Ok(parent.names()?.into_iter().filter_map(draft).collect())
}
