//! A sandbox as the service describes it. Only its id and name are relied on: the service shapes
//! the rest as it likes, and a new field or value must not fail a call.

use std::time::SystemTime;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::Value;

use crate::provider::native::iso_time;
use crate::provider::native::time_limit::end_of;
use crate::provider::{Entry, Pairs, Phase};

/// As the crate writes an identity. A guest's records are kept under a digest of that.
const IDENTITY_PREFIX: &str = "cloud:";

#[derive(Deserialize)]
pub struct Records {
    pub data: Vec<Record>,
    pub next_cursor: Option<String>,
}

#[derive(Deserialize)]
pub struct Record {
    pub id: String,
    pub name: String,
    #[serde(flatten)]
    pub rest: Value,
}

impl Record {
    pub fn id_in(identity: &str) -> &str {
        identity.strip_prefix(IDENTITY_PREFIX).unwrap_or(identity)
    }

    pub fn status(&self) -> &str {
        let word = self.rest["status"].as_str().filter(|word| !word.is_empty());
        word.unwrap_or("unknown")
    }

    pub fn phase(&self) -> Phase {
        Phase::of(self.status())
    }

    /// `None` if the service left them out, which does not mean that there are none.
    pub fn labels(&self) -> Option<Pairs> {
        let labels = self.rest["spec"]["labels"].as_object()?.iter();
        let pair =
            |(key, value): (&String, &Value)| Some((key.clone(), value.as_str()?.to_owned()));
        labels.map(pair).collect()
    }

    /// `None` if the service left the mounts out, or shows one in a form that we do not know.
    fn volumes(&self) -> Option<Vec<String>> {
        let mounts = self.rest["spec"]["mounts"].as_array()?.iter();
        let has_no_volume = |mount: &Value| {
            matches!(
                mount["type"].as_str(),
                Some("bind" | "tmpfs" | "disk_image")
            )
        };
        let named = mounts.filter(|mount| !has_no_volume(mount));
        (named.map(|mount| Some(mount["name"].as_str()?.to_owned()))).collect()
    }

    fn time(&self, field: &str) -> Option<DateTime<Utc>> {
        self.rest[field].as_str()?.parse().ok()
    }

    fn ends_at(&self) -> Option<SystemTime> {
        let max_seconds = self.rest["spec"]["lifecycle"]["max_duration_secs"].as_u64()?;
        let stopped = (self.time("stopped_at")).filter(|_| self.phase() == Phase::Halted);
        end_of(self.time("started_at")?, max_seconds, stopped)
    }

    pub fn entry(&self) -> Entry {
        let time = |field: &str| self.time(field).map(iso_time);
        Entry {
            name: self.name.clone(),
            identity: Some(format!("{IDENTITY_PREFIX}{}", self.id)),
            status: self.status().to_owned(),
            created_at: time("created_at"),
            updated_at: ["stopped_at", "started_at", "created_at"]
                .into_iter()
                .find_map(time),
            volumes: self.volumes(),
            ends_at: self.ends_at(),
        }
    }
}
