//! Which sandboxes are a pool's own.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::PoolSpec;
use crate::egress::Egress;
use crate::provider::{
    CREATE_LABEL, CreateSpec, MountSource, POLICY_LABEL, POOL_IDENTITY_BYTES, Pairs, SECRETS_LABEL,
    Source, label,
};

/// All that a tenant relies on. It goes into names, so the values of secrets are left to [`has_secrets`].
pub fn identity_of(create: &CreateSpec, pool: &PoolSpec) -> String {
    let machine = &create.machine;
    let source = match &create.source {
        Source::Image(image) => ["image", image],
        Source::Snapshot(snapshot) => ["snapshot", snapshot],
    };
    let mounts = BTreeSet::from_iter(machine.mounts().iter().map(|mount| {
        let source = match &mount.source {
            MountSource::Host(folder) => folder.to_string_lossy(),
            MountSource::Volume(name) => name.into(),
        };
        (&mount.guest_path, source, mount.is_read_only)
    }));
    let facts = json!([
        BTreeSet::from_iter(&create.labels),
        source,
        machine.egress.digest(),
        machine.user,
        mounts,
        pool.reuses,
        pool.version,
        BTreeMap::from_iter(create.env.clone()),
        machine.workdir,
        (machine.cpus, machine.memory_mib, machine.disk_mib),
        (machine.idle_timeout_seconds, machine.max_duration_seconds),
        machine.lifetime.map(|time| time.as_secs_f64()),
    ]);
    hex::encode(&Sha256::digest(facts.to_string())[..POOL_IDENTITY_BYTES])
}

/// Whether a sandbox with these labels has these secrets now. `updateSecrets` changes its labels too.
pub fn has_secrets(labels: &Pairs, egress: &Egress) -> bool {
    let salt = label(labels, CREATE_LABEL).unwrap_or_default();
    label(labels, POLICY_LABEL) == egress.digest().as_deref()
        && label(labels, SECRETS_LABEL) == egress.checksum_of_values(salt).as_deref()
}
