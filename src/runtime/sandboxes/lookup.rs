//! Finding sandboxes by label or by name, and reading their facts.

use std::collections::HashSet;

use super::Sandboxes;
use super::drain::drain;
use crate::budget::Budget;
use crate::egress::Secret;
use crate::error::{Error, Result};
use crate::provider::{Entry, Metrics, OWN_LABELS, POLICY_LABEL, Pairs, Sandbox, label};

const LISTING: &str = "listing matching sandboxes";
const COUNTING: &str = "counting matching sandboxes";

#[derive(Clone, Debug)]
pub enum States {
    Any,
    Only(Vec<&'static str>),
}

impl States {
    pub fn started() -> Self {
        Self::Only(vec!["STARTED"])
    }

    fn admit(&self, entry: &Entry) -> bool {
        match self {
            Self::Any => true,
            Self::Only(states) => states.contains(&entry.state()),
        }
    }
}

#[derive(Clone)]
pub struct Lookup {
    pub labels: Pairs,
    pub states: States,
    /// The most results wanted.
    pub cap: u64,
    pub page_size: Option<f64>,
    pub timeout_ms: Option<f64>,
    pub exclude: HashSet<String>,
    pub owned: bool,
}

impl Lookup {
    /// Every started sandbox that has these labels.
    pub fn new(labels: Pairs) -> Self {
        Self {
            labels,
            states: States::started(),
            cap: u64::MAX,
            page_size: None,
            timeout_ms: None,
            exclude: HashSet::new(),
            owned: false,
        }
    }
}

impl Sandboxes {
    pub async fn find(&self, lookup: &Lookup) -> Result<Vec<Entry>> {
        // Nothing is claimed until the listing is whole, since a failure shows the caller nothing.
        let found = self.collect(lookup, LISTING).await?;
        for entry in &found {
            self.observe(&entry.name, entry, lookup.owned);
        }
        Ok(found)
    }

    pub async fn count(&self, lookup: &Lookup) -> Result<usize> {
        Ok(self.collect(lookup, COUNTING).await?.len())
    }

    /// Like `find`, but if this runtime has an egress policy, only sandboxes launched under it.
    pub async fn find_under_policy(&self, mut lookup: Lookup) -> Result<Vec<Entry>> {
        if let Some(policy) = self.context.settings.policy.clone()? {
            lookup.labels.retain(|(key, _)| key != POLICY_LABEL);
            lookup.labels.push((POLICY_LABEL.to_owned(), policy));
        }
        self.find(&lookup).await
    }

    /// The same for one started sandbox.
    pub async fn get_under_policy(&self, name: &str) -> Result<Option<Entry>> {
        let policy = self.context.settings.policy.clone()?;
        let sandbox = self.context.provider.get(name).await?;
        let Some(sandbox) = sandbox.filter(|found| States::started().admit(found.entry())) else {
            return Ok(None);
        };
        if let Some(policy) = policy
            && label(&sandbox.labels().await?, POLICY_LABEL) != Some(&policy)
        {
            return Ok(None);
        }
        self.observe(name, sandbox.entry(), false);
        Ok(Some(sandbox.entry().clone()))
    }

    pub async fn get_by_id(
        &self,
        name: &str,
        states: &States,
        owned: bool,
    ) -> Result<Option<Entry>> {
        let sandbox = self.context.provider.get(name).await?;
        let entry = sandbox.map(|sandbox| sandbox.entry().clone());
        let entry = entry.filter(|entry| states.admit(entry));
        if let Some(entry) = &entry {
            self.observe(name, entry, owned);
        }
        Ok(entry)
    }

    /// The labels that the caller gave, without the ones that this package keeps.
    pub async fn labels(&self, name: &str) -> Result<Pairs> {
        self.context.provider.require_agent("getLabels")?;
        let mut labels = self.meant_by(name).await?.labels().await?;
        labels.retain(|(key, _)| !OWN_LABELS.contains(&key.as_str()));
        Ok(labels)
    }

    pub async fn metrics(&self, name: &str) -> Result<Metrics> {
        self.context.provider.local("getMetrics")?;
        self.meant_by(name).await?.metrics().await
    }

    pub async fn update_secrets(&self, name: &str, secrets: Vec<Secret>) -> Result<()> {
        self.context.provider.local("updateSecrets")?;
        self.meant_by(name).await?.update_secrets(secrets).await
    }

    pub async fn meant_by(&self, name: &str) -> Result<Box<dyn Sandbox>> {
        self.ownership.meant_by(&*self.context.provider, name).await
    }

    pub async fn entry_meant_by(&self, name: &str) -> Result<Entry> {
        Ok(self.seen(name, self.meant_by(name).await?.entry()))
    }

    /// The entry under the name by which calls reach it, which differs once it has been renamed.
    pub fn seen(&self, name: &str, entry: &Entry) -> Entry {
        self.connections.observe(name, &entry.identity);
        let name = name.to_owned();
        Entry {
            name,
            ..entry.clone()
        }
    }

    pub(super) fn observe(&self, name: &str, entry: &Entry, should_claim: bool) {
        self.ownership.observe(name, &entry.identity, should_claim);
        self.connections.observe(name, &entry.identity);
    }

    async fn collect(&self, lookup: &Lookup, description: &'static str) -> Result<Vec<Entry>> {
        if lookup.cap == 0 {
            return Ok(Vec::new());
        }
        let page_size = (lookup.page_size)
            .filter(|size| size.is_finite() && *size >= 1.0)
            .map_or(self.context.settings.list_page_size, f64::floor);
        let budget = (lookup.timeout_ms)
            .filter(|ms| ms.is_finite() && *ms > 0.0)
            .map_or(self.context.settings.lookup_timeout, |ms| {
                Budget::from_ms(ms.ceil())
            });
        let wanted =
            |entry: &Entry| lookup.states.admit(entry) && !lookup.exclude.contains(&entry.name);

        let provider = self.context.provider.as_ref();
        let listing = drain(provider, &lookup.labels, page_size, lookup.cap, wanted);
        budget.limit(listing).await.ok_or(Error::LookupTimeout {
            timeout_ms: budget.ms,
            description,
        })?
    }
}
