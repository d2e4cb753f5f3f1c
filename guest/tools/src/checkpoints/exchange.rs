//! Copies a checkpoint to another sandbox, through the host. Neither side trusts the other.
//!
//! The sender names the checkpoint, and the receiver says which folders it has. The sender gives the lists
//! of the others, the receiver says which of their files it lacks, and the sender gives those.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::path::Path;

use guest_protocol::checkpoint::{Content, Hash, Problem};
use guest_protocol::tools::{Outcome, Refusal, encode};

use super::folder::Folder;
use super::objects::{Incoming, Objects};
use super::record::Record;
use super::scan::{Exclusions, Scan};
use super::store::Store;
use super::tree::is_folder;
use super::{announce_ready, data_out, keep_present, refuse, restore};
use crate::read_frame;

/// What a failure to read or write is about.
const PEER: &str = "the other sandbox";

fn lost(error: io::Error) -> Refusal {
    crate::at(Path::new(PEER))(error)
}

fn say<T: serde::Serialize>(message: &T) -> Outcome<()> {
    let mut out = data_out();
    out.write_all(&encode(message))
        .and_then(|()| out.flush())
        .map_err(lost)
}

fn hear<T: serde::de::DeserializeOwned>() -> Outcome<T> {
    read_frame().map_err(lost)
}

pub fn send(objects: &Objects, record: &Record) -> Outcome<()> {
    say(&record.to_text())?;
    let mut known = HashSet::<Hash>::from_iter(hear::<Vec<Hash>>()?);
    let (mut trees, mut files) = (Vec::new(), HashMap::new());
    objects.walk(Path::new(""), record.top, &mut |_, content| {
        if !is_folder(&content) {
            files.insert(content.hash, content.size);
        } else if known.insert(content.hash) {
            trees.push(bytes::Bytes::from(objects.read(&content.hash)?));
            return Ok(true);
        }
        Ok(false)
    })?;
    say(&trees)?;

    let mut out = data_out();
    for hash in hear::<Vec<Hash>>()? {
        // The receiver gets nothing of the store's other checkpoints.
        files.remove(&hash).map_or(refuse(Problem::Damaged), Ok)?;
        objects.copy(&hash, |piece| out.write_all(piece).map_err(lost))?;
    }
    out.flush().map_err(lost)
}

pub fn receive(store: &Store, folder: &Folder, present_id: &str) -> Outcome<Record> {
    folder.make()?;
    announce_ready()?;
    let record = Record::parse(&hear::<String>()?)?;
    let _turn = store.take_turn()?;
    store
        .records
        .check_name(&record.id, record.name.as_deref(), false)?;
    let (objects, mut incoming) = (&store.objects, Incoming::new(&store.objects)?);
    let exclusions = Exclusions::new(&record.exclude)?;
    let scan = Scan::of(store, folder, &exclusions, Some(&mut incoming))?;
    incoming.commit()?;
    say(&Vec::from_iter(
        contents_of(objects, scan.top)?
            .filter(is_folder)
            .map(|it| it.hash),
    ))?;

    for tree in hear::<Vec<bytes::Bytes>>()? {
        incoming.add_from(&tree[..], Path::new(PEER))?;
    }
    incoming.commit()?;
    let mut lacking =
        Vec::from_iter(contents_of(objects, record.top)?.filter(|it| !objects.has(&it.hash)));
    let mut asked = HashSet::new();
    lacking.retain(|content| asked.insert(content.hash));
    say(&Vec::from_iter(lacking.iter().map(|content| content.hash)))?;
    for content in lacking {
        if incoming
            .add_from(io::stdin().take(content.size), Path::new(PEER))?
            .0
            != content.hash
        {
            return refuse(Problem::Damaged);
        }
    }

    store.adopt(&mut incoming, &record, false)?;
    // The transfer took time, in which the folder may have changed.
    let scan = Scan::of(store, folder, &exclusions, Some(&mut incoming))?;
    incoming.commit()?;
    if scan.top != record.top && !objects.entries(Some(scan.top))?.is_empty() {
        keep_present(store, &mut incoming, &scan, present_id, &record)?;
    }
    restore::run(&incoming, folder, scan.top, record.top)?;
    Ok(record)
}

/// A folder that occurs twice is entered once.
fn contents_of(objects: &Objects, top: Content) -> Outcome<impl Iterator<Item = Content> + use<>> {
    let (mut all, mut entered) = (Vec::new(), HashSet::new());
    objects.walk(Path::new(""), top, &mut |_, content| {
        all.push(content);
        Ok(is_folder(&content) && entered.insert(content.hash))
    })?;
    Ok(all.into_iter())
}
