//! One user's store, as one call sees it.
//!
//! Every call holds a shared lock on the store, so that no object goes while it may be used. Objects are
//! removed only under the exclusive lock.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use guest_protocol::checkpoint::{Hash, Problem};
use guest_protocol::tools::{Outcome, Refusal};
use guest_records::names::store_of;
use rustix::process::geteuid;

use super::folder::Folder;
use super::objects::{Incoming, Objects};
use super::record::{Record, Records, key_of};
use super::refuse;
use super::scan::Scan;
use super::seen::Seen;
use super::tree::is_folder;
use crate::at;

const RECORDS: &str = "records";
const SEEN: &str = "seen";
/// Present while objects wait to be removed.
const UNSWEPT: &str = "unswept";

pub struct Store {
    pub objects: Objects,
    pub records: Records,
    /// What the last checkpoint of this folder saw of its files.
    pub seen: PathBuf,
    path: PathBuf,
    lock: File,
}

impl Store {
    pub fn open(fingerprint: &str, folder: &Folder) -> Outcome<Self> {
        let path = PathBuf::from(store_of(fingerprint, geteuid().as_raw()));
        let lock = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return refuse(Problem::NoStore),
            opened => opened.map_err(at(&path))?,
        };
        lock.lock_shared().map_err(at(&path))?;
        let (objects, key) = (
            Objects::open(&path)?,
            key_of(folder.path.as_os_str().as_bytes()),
        );
        objects.tidy();
        Ok(Self {
            objects,
            records: Records(path.join(RECORDS).join(&key)),
            seen: path.join(SEEN).join(&key),
            path,
            lock,
        })
    }

    /// Calls that add a checkpoint to this folder, or change the folder, take turns.
    pub fn take_turn(&self) -> Outcome<File> {
        let path = &self.records.0;
        if !path.exists() {
            fs::create_dir_all(path).map_err(at(&self.path))?;
            path.ancestors().skip(1).take(2).try_for_each(sync)?;
        }
        let turn = File::open(path).map_err(at(path))?;
        turn.lock().map_err(at(path))?;
        Ok(turn)
    }

    /// The checkpoint exists once its record has been renamed into place, which is the last step.
    pub fn publish(
        &self,
        incoming: &mut Incoming,
        record: &Record,
        scan: Option<&Scan>,
    ) -> Outcome<()> {
        let mut file = incoming.create("record")?;
        let written = file
            .write_all(record.to_text().as_bytes())
            .and_then(|()| file.sync_all());
        written.map_err(at(&self.path))?;
        incoming.commit()?;
        let place = self.records.0.join(record.file_name());
        fs::rename(incoming.path.join("record"), place).map_err(at(&self.path))?;
        sync(&self.records.0)?;
        if let Some(seen) = scan.and_then(|scan| scan.seen.as_ref()) {
            // Without it the next checkpoint is only slower.
            let _ = seen.save(&incoming.path.join(SEEN), &self.seen);
        }
        Ok(())
    }

    /// Publishes a checkpoint that was made elsewhere, unless it is here already. Gives those that it replaces.
    pub fn adopt(
        &self,
        incoming: &mut Incoming,
        record: &Record,
        replaces: bool,
    ) -> Outcome<Vec<Record>> {
        let replaced = self
            .records
            .check_name(&record.id, record.name.as_deref(), replaces)?;
        match self.records.by_id(&record.id)? {
            Some(known) if known.top == record.top => incoming.commit()?,
            Some(known) => return refuse(Problem::NameTaken(known.id)),
            None => self.publish(incoming, record, None)?,
        }
        Ok(replaced)
    }

    /// It succeeds if there is none, and still frees what a removal that was cut short has left.
    pub fn remove(&self, id_or_name: &str) -> Outcome<()> {
        match self.records.find(id_or_name) {
            Err(Refusal::Checkpoint(Problem::NotFound)) => {}
            found => self.forget(&[found?])?,
        }
        self.sweep_soon()
    }

    /// Removes checkpoints that have been replaced.
    pub fn retire(&self, replaced: Vec<Record>) -> Outcome<()> {
        if replaced.is_empty() {
            return Ok(());
        }
        self.forget(&replaced)?;
        self.sweep_soon()
    }

    /// It waits for no other call, since an export lasts as long as its reader likes.
    fn sweep_soon(&self) -> Outcome<()> {
        if self.lock.try_lock().is_ok() {
            return self.sweep();
        }
        // Without room for the mark, the next removal frees the space.
        let _ = File::create(self.path.join(UNSWEPT));
        Ok(())
    }

    fn forget(&self, records: &[Record]) -> Outcome<()> {
        for record in records {
            match fs::remove_file(self.records.0.join(record.file_name())) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.map_err(at(&self.path))?,
            }
            sync(&self.records.0)?;
        }
        Ok(())
    }

    /// It needs no room on the disk.
    fn sweep(&self) -> Outcome<()> {
        let kept = self.objects_in_use()?;
        // What has been seen is taken to be stored, so that is put right before any object goes.
        for path in Records(self.path.join(SEEN)).paths()? {
            let (mut seen, draft) = (Seen::load(&path), self.path.join("seen.new"));
            seen.retain(|hash| kept.contains(hash));
            fs::remove_file(&path).map_err(at(&path))?;
            sync(&self.path.join(SEEN))?;
            if !seen.is_empty() && seen.save(&draft, &path).is_err() {
                let _ = fs::remove_file(draft);
            }
        }
        self.objects.remove_all_but(&kept).map_err(at(&self.path))
    }

    fn objects_in_use(&self) -> Outcome<HashSet<Hash>> {
        // A file may have the very bytes of a folder's list, so the folders that were entered are kept apart.
        let (mut used, mut entered) = (HashSet::new(), HashSet::new());
        for workspace in Records(self.path.join(RECORDS)).paths()? {
            for record in Records(workspace).all()? {
                self.objects
                    .walk(Path::new(""), record.top, &mut |_, content| {
                        used.insert(content.hash);
                        Ok(is_folder(&content) && entered.insert(content.hash))
                    })?;
            }
        }
        Ok(used)
    }
}

/// The last call to end frees what a removal could not.
impl Drop for Store {
    fn drop(&mut self) {
        let mark = self.path.join(UNSWEPT);
        if mark.exists() && self.lock.try_lock().is_ok() && self.sweep().is_ok() {
            let _ = fs::remove_file(mark);
        }
    }
}

fn sync(folder: &Path) -> Outcome<()> {
    (File::open(folder).and_then(|folder| folder.sync_all())).map_err(at(folder))
}
