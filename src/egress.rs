//! Where a guest may connect, and which secrets may go there.

use std::collections::BTreeSet;
use std::fmt;

use ipnetwork::IpNetwork;
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

#[derive(Clone, Default)]
pub struct Egress {
    pub network: Option<Network>,
    pub secrets: Option<Vec<Secret>>,
}

#[derive(Clone, Debug)]
pub enum Network {
    None,
    Allow(Vec<Destination>),
}

/// Has no `Debug`, so that the value cannot be printed by mistake.
#[derive(Clone)]
pub struct Secret {
    pub env: String,
    pub value: String,
    pub hosts: Vec<Destination>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Domain(String),
    /// Written `*.x`. It matches `x` too.
    Suffix(String),
    Cidr(IpNetwork),
}

impl Destination {
    pub fn parse(text: &str) -> Option<Self> {
        // `IpNetwork` also reads "10.1" as an address, which nobody means.
        let address = text.split('/').next().unwrap_or_default();
        if address.parse::<std::net::IpAddr>().is_ok() {
            return text.parse().ok().map(Self::Cidr);
        }
        let text = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        match text.strip_prefix("*.") {
            // `*.com` would be nearly everything.
            Some(suffix) => {
                (is_domain(suffix) && suffix.contains('.')).then(|| Self::Suffix(suffix.to_owned()))
            }
            None => is_domain(&text).then_some(Self::Domain(text)),
        }
    }

    fn covers(&self, host: &Self) -> bool {
        match (self, host) {
            (Self::Suffix(suffix), Self::Domain(name) | Self::Suffix(name)) => name
                .strip_suffix(suffix.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
            _ => self == host,
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Domain(name) => formatter.write_str(name),
            Self::Suffix(suffix) => write!(formatter, "*.{suffix}"),
            Self::Cidr(network) => network.fmt(formatter),
        }
    }
}

fn is_domain(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    // A name that ends in a number is a mistyped address.
    let last = name.rsplit('.').next().unwrap_or_default();
    name.len() <= 253 && name.split('.').all(is_label) && !last.bytes().all(|b| b.is_ascii_digit())
}

impl Egress {
    pub fn secrets(&self) -> &[Secret] {
        self.secrets.as_deref().unwrap_or_default()
    }

    /// What the guest sees in place of `secret`. Placeholders are found by plain text search, so
    /// one that would be the start of another is closed with a `$`.
    pub fn placeholder(&self, secret: &Secret) -> String {
        let continues =
            |other: &Secret| other.env != secret.env && other.env.starts_with(&secret.env);
        let end = if self.secrets().iter().any(continues) {
            "$"
        } else {
            ""
        };
        format!("$MSB_{}{end}", secret.env)
    }

    /// Refuses a secret that could never reach one of its hosts.
    pub fn check(&self) -> Result<()> {
        let allowed = match &self.network {
            None => return Ok(()),
            Some(Network::None) => &[][..],
            Some(Network::Allow(allowed)) => allowed,
        };
        for (index, secret) in self.secrets().iter().enumerate() {
            let is_blocked = |host: &&Destination| !allowed.iter().any(|rule| rule.covers(host));
            if let Some(host) = secret.hosts.iter().find(is_blocked) {
                return Err(Error::invalid(
                    format!("secrets[{index}].hosts"),
                    format!("names {host}, which `network` does not allow"),
                ));
            }
        }
        Ok(())
    }

    /// Names the policy whatever its order, from rules, variable names and hosts, never values.
    /// `None` if no policy is set.
    pub fn digest(&self) -> Option<String> {
        let mut facts = BTreeSet::new();
        match &self.network {
            None => {}
            Some(Network::None) => drop(facts.insert("network none".to_owned())),
            Some(Network::Allow(allowed)) => {
                facts.insert("network allow".to_owned());
                facts.extend(allowed.iter().map(|rule| format!("allow {rule}")));
            }
        }
        for Secret { env, hosts, .. } in self.secrets() {
            facts.extend(hosts.iter().map(|host| format!("secret {host} {env}")));
        }
        let lines: Vec<String> = facts.into_iter().collect();
        (!lines.is_empty()).then(|| hex::encode(&Sha256::digest(lines.join("\0"))[..16]))
    }

    /// Long enough to notice other values, and too short to confirm a guess at a key.
    pub fn checksum_of_values(&self, salt: &str) -> Option<String> {
        let secrets = self.secrets().iter();
        let pairs = BTreeSet::from_iter(secrets.map(|Secret { env, value, .. }| [env, value]));
        let add = |sum: Sha256, text| sum.chain_update("\0").chain_update(text);
        let sum = (pairs.iter().flatten()).fold(Sha256::new_with_prefix(salt), add);
        (!pairs.is_empty()).then(|| hex::encode(&sum.finalize()[..3]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_all(texts: &[&str]) -> Vec<Destination> {
        let parse = |text: &&str| Destination::parse(text).unwrap();
        texts.iter().map(parse).collect()
    }

    fn egress(allow: &[&str], host: &str, value: &str) -> Egress {
        Egress {
            network: Some(Network::Allow(parse_all(allow))),
            secrets: Some(vec![Secret {
                env: "TOKEN".into(),
                value: value.into(),
                hosts: parse_all(&[host]),
            }]),
        }
    }

    #[test]
    fn only_domains_suffixes_and_ranges_parse() {
        for text in ["a.test", "A.Test.", "*.a.test", "10.0.0.0/8", "::1"] {
            assert!(Destination::parse(text).is_some(), "{text}");
        }
        let urls = ["https://a.test", "a.test:443", "a.test/x"];
        for text in urls
            .iter()
            .chain(&["", "*", "*.test", "a.*.test", "10.1", "10.0.0.0/33"])
        {
            assert_eq!(Destination::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_secret_needs_a_rule_that_covers_its_host() {
        for (rule, host, allowed) in [
            ("a.test", "a.test", true),
            ("*.a.test", "a.test", true),
            ("*.a.test", "*.b.a.test", true),
            ("*.a.test", "ba.test", false),
            ("a.test", "*.a.test", false),
            ("10.0.0.0/8", "a.test", false),
        ] {
            let checked = egress(&[rule], host, "v").check();
            assert_eq!(checked.is_ok(), allowed, "{rule} and {host}");
        }
    }

    #[test]
    fn the_digest_ignores_order_and_values() {
        let digest = egress(&["a.test", "b.test"], "a.test", "one").digest();
        assert_eq!(
            digest,
            egress(&["b.test", "a.test"], "a.test", "two").digest()
        );
        assert_ne!(
            digest,
            egress(&["a.test", "b.test"], "b.test", "one").digest()
        );
        assert_eq!(Egress::default().digest(), None);
    }
}
