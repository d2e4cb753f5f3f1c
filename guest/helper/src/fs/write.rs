//! Writes files. Unless one is streamed, it is not touched until all of its content has arrived.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use guest_protocol::channel::{Receiver, Sender, Stream};
use guest_protocol::fs::{Actor, Delivery, Destination, FileOwner, Loan, Step, Written};
use guest_protocol::{Owner, Reply};
use rustix::fs::{
    AtFlags, FallocateFlags, FileType, Gid, Mode, OFlags, Uid, fallocate, fchmod, fchown, fstat,
    unlinkat,
};
use rustix::io::Errno;

use super::draft::{Draft, PRIVATE};
use super::loan::Lent;
use super::place::{Place, Search};
use super::read::seek;
use super::{permissions, wait};
use crate::{MAX_MESSAGE_BYTES, OrFailure, failure, reply};

/// More than this waits in a draft on disk.
const MEMORY_BYTES: usize = 1 << 20;
/// A draft gives up its space in steps of this size, so the disk never holds the content twice.
const COPY_BYTES: u64 = 4 << 20;
const SET_ID_BITS: u32 = 0o6000;

pub fn run(actor: &Actor, mut stream: Stream) {
    let mut file = 0;
    let written = match take_steps(actor, &mut stream.receiver, &stream.sender, &mut file) {
        Ok(()) => Written::Confirmed,
        Err(failure) => Written::Failed { file, failure },
    };
    reply(&stream.sender, &Ok(written));
}

fn take_steps(actor: &Actor, steps: &mut Receiver, sender: &Sender, closed: &mut u32) -> Reply<()> {
    let mut open: Option<Writer> = None;
    loop {
        let step = wait(steps.receive(MAX_MESSAGE_BYTES)).map_err(|_| failure(Errno::CANCELED))?;
        match (step, &mut open) {
            (None, None) => return Ok(()),
            (Some(Step::Open(destination)), None) => open = Some(Writer::open(actor, destination)?),
            (Some(Step::Data(bytes)), Some(writer)) => writer.write(&bytes)?,
            (Some(Step::Borrow), Some(writer)) => {
                sender.send(&Reply::Ok(Written::Lent(writer.lend()?)));
            }
            (Some(Step::Confirm), _) => sender.send(&Reply::Ok(Written::Confirmed)),
            (Some(Step::Close), Some(writer)) => {
                (writer.close()).map_err(|cause| writer.place.blame(cause))?;
                open = None;
                *closed += 1;
            }
            _ => return Err(failure(Errno::PROTO)),
        }
    }
}

/// The fields are dropped in order, so a draft is removed with the ids that made it.
struct Writer {
    content: Content,
    /// `None` while the file has yet to be made.
    file: Option<File>,
    is_new: bool,
    lent: Option<Lent>,
    destination: Destination,
    place: Place,
}

enum Content {
    /// It goes straight to the file.
    Direct,
    InMemory(Vec<u8>),
    InDraft(Draft),
    /// The draft takes the file's place.
    Replacement(Draft),
}

impl Writer {
    fn open(actor: &Actor, destination: Destination) -> Reply<Self> {
        let opening = destination.opening;
        let owner = destination.owner.map(FileOwner::ids);
        let search = Search {
            keeps_last_link: opening.exclusive || !opening.follows_link,
            is_to_create: opening.create,
            new_folders: destination.makes_folders.then_some(owner),
        };
        let place = Place::find(actor, &destination.path, search)?;
        let mut writer = Self {
            content: Content::Direct,
            file: None,
            lent: None,
            is_new: place.found.is_none(),
            destination,
            place,
        };
        // A device has no content to keep, and the open of anything else says what is wrong with it.
        let is_regular = (writer.place.kind()).is_none_or(|kind| kind == FileType::RegularFile);
        if opening.delivery == Delivery::Streamed || !is_regular {
            let mut file = writer.open_file(opening.truncate)?;
            seek(&mut file, opening.start)?;
            writer.file = Some(file);
            return Ok(writer);
        }
        // A refusal comes now, before the content is sent.
        if !writer.is_new || !opening.create {
            writer.file = Some(writer.open_file(false)?);
        }
        writer.content = match opening.delivery {
            Delivery::Atomic => {
                let mode = match writer.is_new {
                    true => permissions(opening.mode),
                    false => PRIVATE,
                };
                Content::Replacement(Draft::named(&writer.place.folder, mode).or_failure()?)
            }
            _ => Content::InMemory(Vec::new()),
        };
        Ok(writer)
    }

    fn open_file(&self, truncates: bool) -> Reply<File> {
        let opening = self.destination.opening;
        let mut flags = OFlags::WRONLY;
        flags.set(OFlags::CREATE, opening.create);
        flags.set(OFlags::EXCL, opening.exclusive);
        flags.set(OFlags::APPEND, opening.append);
        flags.set(OFlags::SYNC, opening.sync);
        flags.set(OFlags::TRUNC, truncates);
        let exact_mode = self.destination.exact_mode.map(|mode| mode & 0o777);
        (self.place).open(flags, permissions(exact_mode.unwrap_or(opening.mode)))
    }

    fn write(&mut self, bytes: &[u8]) -> Reply<()> {
        match (&mut self.content, &mut self.file) {
            (Content::InMemory(held), _) if held.len() + bytes.len() <= MEMORY_BYTES => {
                held.extend_from_slice(bytes);
            }
            (Content::InMemory(_), _) => {
                self.spill()?;
                self.write(bytes)?;
            }
            (Content::InDraft(draft) | Content::Replacement(draft), _) => {
                draft.file.write_all(bytes)?;
            }
            (Content::Direct, file) => {
                file.iter_mut().try_for_each(|file| file.write_all(bytes))?
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Reply<()> {
        if let Content::InMemory(held) = &self.content {
            let mut draft = Draft::hidden(&self.place.folder).or_failure()?;
            draft.file.write_all(held)?;
            self.content = Content::InDraft(draft);
        }
        Ok(())
    }

    fn lend(&mut self) -> Reply<Option<Loan>> {
        self.spill()?;
        Ok(match &self.content {
            Content::InDraft(draft) => Some(self.lent.insert(Lent::new(draft.file.try_clone()?)).0),
            _ => None,
        })
    }

    fn close(&mut self) -> Reply<()> {
        let opening = self.destination.opening;
        let content = std::mem::replace(&mut self.content, Content::Direct);
        if let Content::Replacement(draft) = content {
            return self.replace_with(draft);
        }
        let Some(file) = self.file.take() else {
            let file = self.open_file(false)?;
            let is_ours = file.metadata()?.len() == 0 && !opening.append;
            return self.fill(file, content).inspect_err(|_| {
                // A file that could not be filled must not pass for a whole one.
                if is_ours {
                    let _ = unlinkat(&self.place.folder, &self.place.name, AtFlags::empty());
                }
            });
        };
        self.fill(file, content)
    }

    fn fill(&mut self, mut file: File, content: Content) -> Reply<()> {
        let opening = self.destination.opening;
        let old = fstat(&file).or_failure()?;
        if FileType::from_raw_mode(old.st_mode) != FileType::RegularFile {
            return self.flush(&file);
        }
        let exact_mode = self.destination.exact_mode;
        let owner = match self.destination.owner {
            Some(FileOwner::IfNew(_)) if !self.is_new => None,
            owner => owner.map(FileOwner::ids),
        };
        // These come before the content, which may be meant for the owner alone.
        let plain_mode = exact_mode.map(|mode| mode & !SET_ID_BITS);
        (self.place).as_owner_of(&old, || set_access(&file, owner, plain_mode))?;

        let written_bytes = match content {
            Content::InMemory(held) => {
                reserve(&file, opening.append, held.len() as u64)?;
                file.write_all(&held)?;
                Some(held.len() as u64)
            }
            Content::InDraft(draft) => Some(move_content(&draft.file, &mut file)?),
            _ => None,
        };
        // Truncating comes last, so that at no moment is the file empty.
        if let Some(bytes) = written_bytes.filter(|_| opening.truncate) {
            let is_longer = u64::try_from(old.st_size).is_ok_and(|size| size > bytes);
            match file.set_len(bytes) {
                Err(error) if is_longer => return Err(error.into()),
                // A file of /proc may refuse, and for an empty one this only sets its times.
                _ => {}
            }
        }
        // A new owner or a write clears these.
        let set_id_mode = exact_mode.filter(|mode| mode & SET_ID_BITS != 0);
        (self.place).as_owner_of(&old, || set_access(&file, None, set_id_mode))?;
        self.flush(&file)
    }

    fn flush(&self, file: &File) -> Reply<()> {
        if self.destination.opening.flush {
            file.sync_all()?;
        }
        Ok(())
    }

    fn replace_with(&self, draft: Draft) -> Reply<()> {
        if let Some(old) = &self.place.found {
            // Only root may give a file away, and only a member may give it to a group.
            let (uid, gid) = (Uid::from_raw(old.st_uid), Gid::from_raw(old.st_gid));
            let _ = fchown(&draft.file, Some(uid), Some(gid))
                .or_else(|_| fchown(&draft.file, None, Some(gid)));
            fchmod(&draft.file, Mode::from_raw_mode(old.st_mode)).or_failure()?;
        }
        draft.file.sync_all()?;
        let may_replace = !self.destination.opening.exclusive;
        draft.publish(&self.place.name, may_replace).or_failure()
    }
}

fn set_access(file: &File, owner: Option<Owner>, mode: Option<u32>) -> Reply<()> {
    if let Some(Owner { uid, gid }) = owner {
        fchown(file, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid))).or_failure()?;
    }
    mode.map_or(Ok(()), |mode| fchmod(file, permissions(mode)).or_failure())
}

/// On a full disk a write then fails before it has changed a byte.
fn reserve(file: &File, is_append: bool, bytes: u64) -> io::Result<()> {
    let old_bytes = file.metadata()?.len();
    let start = if is_append { old_bytes } else { 0 };
    if old_bytes == 0 || start + bytes <= old_bytes {
        return Ok(());
    }
    match fallocate(file, FallocateFlags::KEEP_SIZE, start, bytes) {
        Err(error @ (Errno::NOSPC | Errno::DQUOT)) => Err(error.into()),
        _ => Ok(()),
    }
}

/// Gives how many bytes there were.
fn move_content(mut draft: &File, file: &mut File) -> io::Result<u64> {
    draft.rewind()?;
    let (mut piece, mut moved_bytes) = (Vec::new(), 0);
    loop {
        piece.clear();
        let bytes = draft.take(COPY_BYTES).read_to_end(&mut piece)? as u64;
        if bytes == 0 {
            return Ok(moved_bytes);
        }
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(draft, hole, moved_bytes, bytes);
        file.write_all(&piece)?;
        moved_bytes += bytes;
    }
}
