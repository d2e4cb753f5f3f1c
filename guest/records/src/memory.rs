//! A guest in memory. Its disk keeps only what was synced through a loss of power, and the process
//! that is using it can be made to die before any step that changes something.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use guest_protocol::Owner;

use crate::system::{About, Folder, Kind, System};

/// Any time will do, so long as it is well after 1970.
const FIRST_BOOT: Duration = Duration::from_secs(1_700_000_000);

#[derive(Clone)]
pub struct Guest {
    machine: Arc<Mutex<Machine>>,
    boot_id: String,
}

#[derive(Default)]
pub struct Machine {
    /// The index is the inode, and the first is the root.
    nodes: Vec<Node>,
    locks: BTreeSet<usize>,
    boots: u32,
    booted: Duration,
    /// Since the first boot.
    pub time: Duration,
    /// When each live process started.
    pub processes: BTreeMap<u32, u64>,
    /// The processes that have been woken.
    pub woken: BTreeSet<u32>,
    /// The name of each step so far, such as `rename .exit`.
    pub steps: Vec<String>,
    /// How many more steps are taken before every call fails, as if its process had died.
    pub steps_left: Option<usize>,
    /// While it is set, nothing that needs room can be written.
    pub is_full: bool,
    /// How often the calls of a lease's last holder have been waited for, and whether one never ends.
    pub evictions: usize,
    pub has_stuck_call: bool,
    /// What another process does just before a file of this name is next read.
    pub meanwhile: Option<(&'static str, Interference)>,
}

pub type Interference = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
struct Node {
    content: Content,
    on_disk: Content,
    owner: Owner,
    modified: Duration,
}

#[derive(Clone)]
enum Content {
    File(Vec<u8>),
    Folder(BTreeMap<String, usize>),
}

impl Default for Guest {
    fn default() -> Self {
        let mut machine = Machine::default();
        machine.add(Content::Folder(BTreeMap::new()), Owner::default());
        Self {
            machine: Arc::new(Mutex::new(machine)),
            boot_id: "boot-0".to_owned(),
        }
    }
}

impl Guest {
    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().unwrap()
    }

    pub fn start_process(&self, pid: u32) {
        let now = self.uptime();
        self.machine().processes.insert(pid, now);
    }

    /// `was_written` says of each inode whether the disk happened to get it without a sync.
    pub fn lose_power(&mut self, mut was_written: impl FnMut(usize) -> bool) {
        let mut machine = self.machine.lock().unwrap();
        for (inode, node) in machine.nodes.iter_mut().enumerate() {
            match was_written(inode) {
                true => node.on_disk = node.content.clone(),
                false => node.content = node.on_disk.clone(),
            }
        }
        machine.processes.clear();
        (machine.booted, machine.steps_left) = (machine.time, None);
        machine.boots += 1;
        self.boot_id = format!("boot-{}", machine.boots);
    }

    fn root(&self) -> Handle {
        let machine = self.machine.clone();
        Handle { machine, inode: 0 }
    }
}

impl Machine {
    fn add(&mut self, content: Content, owner: Owner) -> usize {
        self.nodes.push(Node {
            on_disk: content.clone(),
            content,
            owner,
            modified: FIRST_BOOT + self.time,
        });
        self.nodes.len() - 1
    }

    fn step(&mut self, verb: &str, name: &str) -> io::Result<()> {
        if let Some(left) = &mut self.steps_left {
            *left = (left.checked_sub(1)).ok_or(io::Error::other("the process has died"))?;
        }
        self.steps.push(format!("{verb} {name}"));
        Ok(())
    }

    fn entries(&mut self, folder: usize) -> io::Result<&mut BTreeMap<String, usize>> {
        match &mut self.nodes[folder].content {
            Content::Folder(entries) => Ok(entries),
            Content::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn find(&mut self, folder: usize, name: &str) -> io::Result<usize> {
        let found = self.entries(folder)?.get(name).copied();
        (found.or((name == ".").then_some(folder))).ok_or(ErrorKind::NotFound.into())
    }

    fn set(&mut self, folder: usize, name: &str, inode: Option<usize>) -> io::Result<()> {
        match inode {
            Some(inode) => self.entries(folder)?.insert(name.to_owned(), inode),
            None => self.entries(folder)?.remove(name),
        };
        self.nodes[folder].modified = FIRST_BOOT + self.time;
        Ok(())
    }

    fn file(&mut self, inode: usize) -> io::Result<&mut Vec<u8>> {
        match &mut self.nodes[inode].content {
            Content::File(bytes) => Ok(bytes),
            Content::Folder(_) => Err(ErrorKind::NotFound.into()),
        }
    }
}

impl System for Guest {
    type Folder = Handle;

    fn open(&self, path: &str) -> io::Result<Handle> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(self.root(), |folder, name| folder.open(name))
    }

    fn make(&self, path: &str) -> io::Result<Handle> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(self.root(), |folder, name| {
            let inner = (folder.open(name)).or_else(|_| folder.make(name, Owner::default()))?;
            let mut machine = self.machine();
            let node = &mut machine.nodes[folder.inode];
            node.on_disk = node.content.clone();
            Ok(inner)
        })
    }

    fn boot_id(&self) -> &str {
        &self.boot_id
    }

    fn uptime(&self) -> u64 {
        let machine = self.machine();
        u64::try_from((machine.time - machine.booted).as_millis() / 10).unwrap()
    }

    fn now(&self) -> Duration {
        FIRST_BOOT + self.machine().time
    }

    fn start_of(&self, pid: u32) -> Option<u64> {
        self.machine().processes.get(&pid).copied()
    }

    fn wake(&self, pid: u32) {
        let mut machine = self.machine();
        if machine.step("wake", "the supervisor").is_ok() {
            machine.woken.insert(pid);
        }
    }

    fn pause(&self, time: Duration) {
        self.machine().time += time;
    }
}

pub struct Handle {
    machine: Arc<Mutex<Machine>>,
    inode: usize,
}

pub struct Lock(Handle);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.machine().locks.remove(&self.0.inode);
    }
}

impl Handle {
    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().unwrap()
    }

    fn at(&self, inode: usize) -> Self {
        let machine = self.machine.clone();
        Self { machine, inode }
    }

    /// Gives the file's inode.
    fn create(&self, name: &str) -> io::Result<usize> {
        let machine = &mut *self.machine();
        machine.find(self.inode, name).or_else(|_| {
            machine.step("create", name)?;
            let inode = machine.add(Content::File(Vec::new()), machine.nodes[self.inode].owner);
            machine.set(self.inode, name, Some(inode)).map(|()| inode)
        })
    }

    fn write(&self, inode: usize, name: &str, content: &[u8]) -> io::Result<()> {
        let machine = &mut *self.machine();
        machine.step("write", name)?;
        machine.nodes[inode].modified = FIRST_BOOT + machine.time;
        let (is_full, bytes) = (machine.is_full, machine.file(inode)?);
        if is_full && bytes.is_empty() && !content.is_empty() {
            return Err(ErrorKind::StorageFull.into());
        }
        bytes.splice(..content.len().min(bytes.len()), content.iter().copied());
        Ok(())
    }
}

impl Folder for Handle {
    type Lock = Lock;

    fn open(&self, name: &str) -> io::Result<Self> {
        let inode = self.machine().find(self.inode, name)?;
        self.machine().entries(inode)?;
        Ok(self.at(inode))
    }

    fn make(&self, name: &str, owner: Owner) -> io::Result<Self> {
        let machine = &mut *self.machine();
        if machine.find(self.inode, name).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        machine.step("make", name)?;
        let inode = machine.add(Content::Folder(BTreeMap::new()), owner);
        machine.set(self.inode, name, Some(inode))?;
        Ok(self.at(inode))
    }

    fn holds(&self, name: &str, folder: &Self) -> bool {
        self.machine().find(self.inode, name).ok() == Some(folder.inode)
    }

    fn names(&self) -> io::Result<Vec<String>> {
        Ok(self
            .machine()
            .entries(self.inode)?
            .keys()
            .cloned()
            .collect())
    }

    fn about(&self, name: &str) -> io::Result<About> {
        let inode = self.machine().find(self.inode, name)?;
        let node = &self.machine().nodes[inode];
        let (kind, bytes) = match &node.content {
            Content::File(bytes) => (Kind::File, bytes.len() as u64),
            Content::Folder(_) => (Kind::Folder, 0),
        };
        Ok(About {
            kind,
            bytes,
            modified: node.modified,
            owner: node.owner,
        })
    }

    fn read(&self, name: &str, start: u64, max_bytes: u64) -> io::Result<Vec<u8>> {
        let meanwhile = self.machine().meanwhile.take_if(|(file, _)| *file == name);
        if let Some((_, act)) = meanwhile {
            act();
        }
        let machine = &mut *self.machine();
        let inode = machine.find(self.inode, name)?;
        let [start, max_bytes] = [start, max_bytes].map(|n| usize::try_from(n).unwrap());
        let rest = machine.file(inode)?.iter().skip(start);
        Ok(rest.take(max_bytes).copied().collect())
    }

    fn replace(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let inode = self.create(name)?;
        if self.about(name)?.bytes > 0 {
            self.machine().step("empty", name)?;
            self.machine().file(inode)?.clear();
        }
        self.write(inode, name, content)
    }

    fn overwrite(&self, name: &str, content: &[u8]) -> io::Result<()> {
        self.write(self.create(name)?, name, content)
    }

    fn rename(&self, name: &str, to: &str) -> io::Result<()> {
        let machine = &mut *self.machine();
        let inode = machine.find(self.inode, name)?;
        machine.step("rename", name)?;
        machine.set(self.inode, name, None)?;
        machine.set(self.inode, to, Some(inode))
    }

    fn publish(&self, name: &str, to: &str) -> io::Result<()> {
        match self.has(to)? {
            true => Err(ErrorKind::AlreadyExists.into()),
            false => self.rename(name, to),
        }
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let machine = &mut *self.machine();
        machine.find(self.inode, name)?;
        machine.step("remove", name)?;
        machine.set(self.inode, name, None)
    }

    fn sync(&self, names: &[&str]) -> io::Result<()> {
        let machine = &mut *self.machine();
        for name in names {
            let inode = machine.find(self.inode, name)?;
            machine.step("sync", name)?;
            machine.nodes[inode].on_disk = machine.nodes[inode].content.clone();
        }
        Ok(())
    }

    /// Nothing else runs meanwhile, so a lock that is taken will not come free.
    fn wait_until_unused(&self, _: &str) -> io::Result<()> {
        let machine = &mut *self.machine();
        machine.evictions += 1;
        (!machine.has_stuck_call)
            .then_some(())
            .ok_or(ErrorKind::ResourceBusy.into())
    }

    fn lock(&self) -> io::Result<Lock> {
        let is_free = self.machine().locks.insert(self.inode);
        (is_free.then(|| Lock(self.at(self.inode)))).ok_or(ErrorKind::WouldBlock.into())
    }
}
