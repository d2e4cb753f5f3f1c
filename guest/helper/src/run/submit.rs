//! Adopts the run that has a session id, or starts a supervisor to claim it.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use guest_protocol::channel::Sender;
use guest_protocol::process::MAX_ARGUMENT_BYTES;
use guest_protocol::run::{Admission, Job};
use guest_protocol::{Failure, Reply};
use guest_records::Folder;
use guest_records::admission::adopt;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{WaitId, WaitIdOptions, waitid};

use super::reserve;
use super::supervisor::{Order, SUPERVISE, Verdict};
use crate::descriptor::{Descriptor, check_spare};
use crate::process::launch::{self, Program, environment, find_bash};
use crate::process::start;
use crate::records::blocking;
use crate::records::disk::Linux;
use crate::records::state_dir::{Site, StateDir};
use crate::user::User;
use crate::{OrFailure, failure};

/// A claim is lost again only if the run that won is removed at once.
const MAX_CLAIMS: u32 = 20;
const VERDICT_BYTES: usize = 512;

enum Begun {
    /// Something has the name.
    Taken,
    Unusable(Failure),
    Supervisor {
        pidfd: OwnedFd,
        verdict: OwnedFd,
    },
}

/// `None` if the host left before anything was started. It would not learn of a run that began later.
pub async fn submit(
    site: Arc<Site>,
    name: String,
    job: Job,
    caller: &Sender,
) -> Option<Reply<Admission>> {
    let submission = Arc::new((site, name, job));
    for _ in 0..MAX_CLAIMS {
        let (first, second) = (submission.clone(), submission.clone());
        let begun = start(caller, move || begin(&first.0, &first.1, &first.2)).await?;
        let settle = async {
            let verdict = match begun? {
                Begun::Taken => Verdict::Taken,
                Begun::Unusable(cause) => return unusable(cause).map(Some),
                Begun::Supervisor { pidfd, verdict } => verdict_of(pidfd, verdict).await?,
            };
            match verdict {
                Verdict::Decided(admission) => admission.map(Some),
                Verdict::Taken => {
                    blocking(move || adopt_now(&second.0, &second.1, &second.2)).await
                }
            }
        };
        if let Some(admission) = settle.await.transpose() {
            return Some(admission);
        }
    }
    Some(unusable(failure(Errno::EXIST)))
}

fn unusable(cause: Failure) -> Reply<Admission> {
    match cause {
        Failure::Os(number) => Ok(Admission::Unusable(number)),
        other => Err(other),
    }
}

fn adopt_now(site: &Site, name: &str, job: &Job) -> Reply<Option<Admission>> {
    match site.state_dir()? {
        Some(state) => Ok(adopt(&Linux, &state.folder, name, job)?),
        None => Ok(None),
    }
}

/// Only a command that is to start needs its user and its folder, which one that ran may have removed.
fn begin(site: &Site, name: &str, job: &Job) -> Reply<Begun> {
    match site.state_dir() {
        Ok(Some(state)) if state.folder.has(name)? => return Ok(Begun::Taken),
        Ok(_) => {}
        Err(cause) => return Ok(Begun::Unusable(cause)),
    }
    let spec = job.user.as_ref().unwrap_or(&site.defaults.user);
    let user = User::find(spec)?;
    let state = match site.state_dir_for(&user) {
        Ok(state) => state,
        Err(cause) => return Ok(Begun::Unusable(cause)),
    };
    if job.is_for_model {
        // The run needs no reserve to go on.
        let _ = reserve::adjust(&state.folder);
    }
    let home = (site.defaults.home.iter()).map(|home| ("HOME".to_owned(), home.clone()));
    let env = environment(&Vec::from_iter(home.chain(job.env.clone())), &user);
    let cwd = job.cwd.as_ref().unwrap_or(&site.defaults.workdir);
    let is_cwd_missing = job.is_for_model && !Path::new(cwd).is_dir();
    let bash = job.is_for_model.then(|| find_bash(&env)).flatten();
    let order = Order {
        name: name.to_owned(),
        script: script_for(&state, name, job)?,
        user: spec.clone(),
        missing_cwd: is_cwd_missing.then(|| cwd.clone()),
        job: Job {
            shell: bash.unwrap_or(&job.shell).to_owned(),
            ..job.clone()
        },
    };
    let mut orders = File::from(memfd_create("order", MemfdFlags::CLOEXEC).or_failure()?);
    orders.write_all(&postcard::to_stdvec(&order).map_err(io::Error::other)?)?;
    orders.rewind()?;
    let (verdict, speaker) = pipe_with(PipeFlags::CLOEXEC).or_failure()?;
    check_spare(&speaker)?;

    // It starts in the command's surroundings, so what is wrong with those shows before any claim.
    let (_, pidfd) = launch::start(&Program {
        file: "/proc/self/exe",
        args: &["msb-helper", SUPERVISE],
        env: &env,
        cwd: if is_cwd_missing { "/" } else { cwd },
        user: None,
        tag: job.tag,
        stdio: [orders.as_fd(), speaker.as_fd(), state.folder.as_fd()],
        has_terminal: false,
    })?;
    Ok(Begun::Supervisor { pidfd, verdict })
}

/// The shell reads a command that is too long for an argument from the record.
fn script_for(state: &StateDir, name: &str, job: &Job) -> io::Result<Option<String>> {
    if job.command.len() <= MAX_ARGUMENT_BYTES {
        return Ok(None);
    }
    if job.user.is_some() {
        state.let_through()?;
    }
    let path = format!("{}/{name}/cmd", state.path);
    Ok(Some(format!(". '{}'", path.replace('\'', r"'\''"))))
}

async fn verdict_of(pidfd: OwnedFd, verdict: OwnedFd) -> Reply<Verdict> {
    let pidfd = Descriptor::new(pidfd)?;
    // Once this helper has ended, the guest's first process reaps it.
    tokio::spawn(async move {
        let _ = pidfd.until_readable().await;
        let _ = waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED);
    });
    let bytes = Descriptor::new(verdict)?.read(VERDICT_BYTES).await?;
    // It was killed, before its claim or after.
    postcard::from_bytes(&bytes).map_err(|_| failure(Errno::SRCH))
}
