//! A folder's checkpoints. `docs/checkpoint-store.md` has the formats.
//!
//! All of this runs as the folder's user, so a checkpoint can hold or change only what that user can.

mod archive;
mod compare;
mod exchange;
mod folder;
mod ignored;
mod objects;
mod patch;
mod record;
mod restore;
mod scan;
mod seen;
mod store;
mod tree;

use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use guest_protocol::checkpoint::{Action, Call, Diff, Info, New, Output, Problem};
use guest_protocol::tools::{Outcome, Refusal};

use self::compare::Comparison;
use self::folder::Folder;
use self::objects::Incoming;
use self::record::Record;
use self::scan::{Exclusions, Scan};
use self::store::Store;
use crate::send;

const DATA_BYTES: usize = 128 * 1024;

pub fn run(call: &Call) -> Outcome<Output> {
    let folder = Folder::at(&call.folder)?;
    let store = Store::open(&call.fingerprint, &folder)?;
    let made = match &call.action {
        Action::List => return Ok(done(store.records.all()?)),
        Action::Take { new, exclude } => Some(take(&store, &folder, new, exclude)?),
        Action::Remove(checkpoint) => store.remove(checkpoint).map(|()| None)?,
        Action::Restore {
            checkpoint,
            present_id,
        } => Some(restore(&store, &folder, checkpoint, present_id)?),
        Action::Diff(request) => diff(&store, &folder, request).map(|()| None)?,
        Action::Export(checkpoint) => {
            archive::export(&store.objects, &store.records.find(checkpoint)?).map(|()| None)?
        }
        Action::Import(new) => Some(archive::import(&store, new)?),
        Action::Send(checkpoint) => {
            exchange::send(&store.objects, &store.records.find(checkpoint)?).map(|()| None)?
        }
        Action::Receive { present_id } => Some(exchange::receive(&store, &folder, present_id)?),
    };
    Ok(done(made))
}

fn done(records: impl IntoIterator<Item = Record>) -> Output {
    let info = |record: Record| Info {
        id: record.id,
        name: record.name,
        created_us: record.created_us,
    };
    Output::Done(records.into_iter().map(info).collect())
}

fn take(store: &Store, folder: &Folder, new: &New, exclude: &[String]) -> Outcome<Record> {
    let turn = store.take_turn()?;
    if let Some(taken) = store.records.by_id(&new.id)? {
        return Ok(taken);
    }
    let replaced = store
        .records
        .check_name(&new.id, new.name.as_deref(), new.replaces)?;
    let mut incoming = Incoming::new(&store.objects)?;
    let scan = Scan::of(
        store,
        folder,
        &Exclusions::new(exclude)?,
        Some(&mut incoming),
    )?;
    let record = Record::new(new, scan.top, exclude);
    store.publish(&mut incoming, &record, Some(&scan))?;
    drop((incoming, turn));
    store.retire(replaced)?;
    Ok(record)
}

fn restore(store: &Store, folder: &Folder, checkpoint: &str, present_id: &str) -> Outcome<Record> {
    let _turn = store.take_turn()?;
    let wanted = store.records.find(checkpoint)?;
    folder.make()?;
    let mut incoming = Incoming::new(&store.objects)?;
    let scan = Scan::of(
        store,
        folder,
        &Exclusions::new(&wanted.exclude)?,
        Some(&mut incoming),
    )?;
    let present = keep_present(store, &mut incoming, &scan, present_id, &wanted)?;
    restore::run(&incoming, folder, scan.top, wanted.top)?;
    Ok(present)
}

/// Records the folder before it is changed. A call that is sent again meets it half changed, and gives
/// the first record. It records that state as well, since a command may have run in between.
fn keep_present(
    store: &Store,
    incoming: &mut Incoming,
    scan: &Scan,
    id: &str,
    wanted: &Record,
) -> Outcome<Record> {
    let earlier = store.records.by_id(id)?;
    let mut present = Record::unnamed(id, scan.top, &wanted.exclude);
    if let Some(earlier) = &earlier {
        if [earlier.top, wanted.top].contains(&scan.top) {
            return incoming.commit().map(|()| earlier.clone());
        }
        present.id = hex::encode(&objects::hash(&[id.as_bytes(), &scan.top.hash].concat())[..16]);
    }
    store.publish(incoming, &present, Some(scan))?;
    Ok(earlier.unwrap_or(present))
}

fn diff(store: &Store, folder: &Folder, request: &Diff) -> Outcome<()> {
    let old = store.records.find(&request.from)?;
    let new = request.to.as_ref().map(|to| store.records.find(to));
    let new = new.transpose()?;
    let lines = (old.exclude.iter()).chain(new.iter().flat_map(|new| &new.exclude));
    let exclusions = Exclusions::new(&Vec::from_iter(lines.cloned()))?;
    let scan = match &new {
        Some(new) => Scan::stored(new.top),
        None => Scan::of(store, folder, &exclusions, None)?,
    };
    let comparison = Comparison {
        objects: &store.objects,
        folder,
        scan: &scan,
        exclusions: &exclusions,
        request,
    };
    comparison.run(old.top)
}

fn refuse<T>(problem: Problem) -> Outcome<T> {
    Err(Refusal::Checkpoint(problem))
}

fn announce_ready() -> Outcome<()> {
    send(&Ok(Output::Ready)).map_err(crate::at("the host".as_ref()))
}

/// What is written to it reaches the host as data.
fn data_out() -> BufWriter<DataOut> {
    BufWriter::with_capacity(DATA_BYTES, DataOut)
}

struct DataOut;

impl Write for DataOut {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(DATA_BYTES)];
        send(&Ok(Output::Data(Bytes::copy_from_slice(piece)))).map(|()| piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
