//! Finds and locks a sandbox's lease. That is the pool's record if there is one, and else the plain one.

use std::io;

use guest_protocol::lease::Stage;
use guest_protocol::{Failure, Reply};

use super::Site;
use super::line::Lease;
use crate::names::{home, old_home, pool_home};
use crate::system::{Folder, System, found};

pub const RECORD: &str = "lease";

pub struct Store<S: System> {
    pub folder: S::Folder,
    _lock: <S::Folder as Folder>::Lock,
    pub is_pools: bool,
    pub lease: Lease,
}

impl<S: System> Store<S> {
    pub fn open(system: &S, site: &Site) -> Reply<Self> {
        if let Some(pools) = Self::of_pool(system, site)? {
            return Ok(pools);
        }
        let mut plain = Self::at(system.make(&home(site.fingerprint))?, false)?;
        // A pool makes its record under the lock of the plain one.
        if let Some(pools) = Self::of_pool(system, site)? {
            return Ok(pools);
        }
        plain.migrate(system, site)?;
        Ok(plain)
    }

    fn of_pool(system: &S, site: &Site) -> Reply<Option<Self>> {
        let Some(folder) = found(system.open(&pool_home(site.fingerprint)))? else {
            return Ok(None);
        };
        let mut pools = Self::at(folder, true)?;
        let lease = &mut pools.lease;
        // A restart has ended the processes of the set-up.
        if lease.boot != system.boot_id() {
            (lease.holder, lease.run, lease.stage) = (None, None, Stage::Dead);
        }
        Ok((lease.token > 0).then_some(pools))
    }

    fn at(folder: S::Folder, is_pools: bool) -> Reply<Self> {
        let lock = folder.lock()?;
        // Nobody can renew a damaged lease, so its pool may as well replace the sandbox.
        let void = is_pools.then(|| Lease {
            token: 1,
            ..Lease::default()
        });
        let lease = Lease::parse(&folder.line(RECORD)?).or(void);
        let lease = lease.ok_or(Failure::DamagedLease)?;
        Ok(Self {
            folder,
            _lock: lock,
            is_pools,
            lease,
        })
    }

    /// It is synced before anyone hears of it, so that no crash can hand out a token twice. A pool's
    /// record is void after a crash anyway.
    pub fn save(&self) -> io::Result<()> {
        (self.folder).overwrite(RECORD, self.lease.to_string().as_bytes())?;
        match self.is_pools {
            true => Ok(()),
            false => self.folder.sync(&[RECORD, "."]),
        }
    }

    pub fn wait_until_unused(&self) -> io::Result<()> {
        self.folder.wait_until_unused(RECORD)
    }

    /// Makes this lease the first of a pool's record.
    pub fn save_for_pool(&self, system: &S, site: &Site) -> Reply<()> {
        let mut pools = Self::at(system.make(&pool_home(site.fingerprint))?, true)?;
        pools.lease = self.lease.clone();
        Ok(pools.save()?)
    }

    /// Takes in version 1 of the record, and removes it.
    fn migrate(&mut self, system: &S, site: &Site) -> Reply<()> {
        let Some(old) = found(system.open(&old_home(site.fingerprint)))? else {
            return Ok(());
        };
        // On a full disk, the line was kept as the name of an empty file.
        let mut names = old.names()?;
        names.retain(|name| name.split(' ').next() == Some(RECORD));
        names.sort_unstable();
        let Some(newest) = names.last() else {
            return Ok(());
        };
        // Any user can make a folder there.
        if !(site.is_trusted)(old.about(".")?.owner.uid) {
            return Ok(());
        }
        let line = match newest.split_once(' ') {
            Some((_, line)) => line.to_owned(),
            None => old.line(RECORD)?,
        };
        match Lease::parse(&line) {
            Some(older) => self.lease = merge(system, self.lease.clone(), older),
            None if self.lease.token == 0 => return Err(Failure::DamagedLease),
            None => {}
        }
        self.save()?;
        names.iter().try_for_each(|name| old.remove(name))?;
        Ok(old.sync(&["."])?)
    }
}

/// Where both versions are there, the older is a copy, unless a client of version 1 has written it since.
fn merge(system: &impl System, newer: Lease, older: Lease) -> Lease {
    let is_copy = (older.holder.as_ref()).is_some_and(|holder| holder.starts_with("n-"));
    // If the copy was removed, that client began again at 1. Whoever held the lease first keeps it.
    let was_first = newer.run.is_some() || newer.left(system) > 0 || older.left(system) == 0;
    if newer.token > 0 && (is_copy || (older.token <= newer.token && was_first)) {
        return newer;
    }
    Lease {
        token: older.token.max(newer.token),
        ..older
    }
}
