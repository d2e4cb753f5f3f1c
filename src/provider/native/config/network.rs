//! Puts an [`Egress`] in the crate's options.

use ipnetwork::IpNetwork;
use microsandbox::sandbox::SandboxBuilder;
use microsandbox::{NetworkPolicy, SandboxConfig};
use microsandbox_network::policy::{self, Rule};

use super::off_limits;
use crate::egress::{Destination, Egress, Network};
use crate::error::{Error, Result};

/// `own_networks` are the networks that this machine is on.
pub fn with_egress(
    builder: SandboxBuilder,
    egress: &Egress,
    is_local: bool,
    own_networks: &[IpNetwork],
) -> Result<SandboxBuilder> {
    let denials = is_local.then(|| denials(own_networks));
    let mut builder = match &egress.network {
        None => match denials {
            Some(denials) => builder.prepend_network_policy_rules(denials),
            None => builder,
        },
        Some(Network::None) => builder.disable_network(),
        Some(Network::Allow(allowed)) => {
            let policy = policy_for(allowed, denials)?;
            builder.network(|network| network.policy(policy))
        }
    };
    for secret in egress.secrets() {
        let placeholder = egress.placeholder(secret);
        if is_local {
            // The image's variables go with each command, and would hide a placeholder of the same name.
            builder = builder.env(&secret.env, &placeholder);
        }
        builder = builder.secret(|entry| {
            let entry = entry
                .env(&secret.env)
                .value(&secret.value)
                .placeholder(placeholder);
            secret.hosts.iter().fold(entry, |entry, host| match host {
                Destination::Suffix(_) => entry.allow_host_pattern(host.to_string()),
                _ => entry.allow_host(host.to_string()),
            })
        });
    }
    Ok(builder)
}

/// The `network` that a sandbox was launched with.
pub fn network_of(config: &SandboxConfig) -> Option<Network> {
    let network = &config.spec.network;
    if !network.enabled {
        return Some(Network::None);
    }
    // A record has the policy in another type of the same form.
    let policy = serde_json::to_value(network.policy.as_ref()?).ok()?;
    let policy: NetworkPolicy = serde_json::from_value(policy).ok()?;
    let allowances = (policy.rules.into_iter()).filter(|rule| rule.action == policy::Action::Allow);
    // The default policy allows a group, which no caller can name.
    let allowed = allowances.map(|rule| match rule.destination {
        policy::Destination::Cidr(range) => Some(Destination::Cidr(range)),
        policy::Destination::Domain(name) => Some(Destination::Domain(name.to_string())),
        policy::Destination::DomainSuffix(name) => Some(Destination::Suffix(name.to_string())),
        _ => None,
    });
    allowed.collect::<Option<_>>().map(Network::Allow)
}

fn denials(own_networks: &[IpNetwork]) -> Vec<Rule> {
    let deny = |range| Rule::deny_egress(policy::Destination::Cidr(range));
    off_limits::ranges(own_networks)
        .into_iter()
        .map(deny)
        .collect()
}

/// Has no rule for DNS, so only the names that it allows are looked up.
fn policy_for(allowed: &[Destination], denials: Option<Vec<Rule>>) -> Result<NetworkPolicy> {
    let mut rules: Vec<Rule> = allowed.iter().map(rule_for).collect::<Result<_>>()?;
    // The first match decides. As with IPv4, a CIDR can open a private address and a name cannot.
    if let Some(denials) = denials {
        rules.extend(denials);
        rules.sort_by_key(|rule| !matches!(rule.destination, policy::Destination::Cidr(_)));
    }
    Ok(NetworkPolicy {
        rules,
        ..NetworkPolicy::none()
    })
}

fn rule_for(destination: &Destination) -> Result<Rule> {
    let refuse = |error| Error::invalid("network.allow", format!("has {destination}: {error}"));
    Ok(Rule::allow_egress(match destination {
        Destination::Cidr(network) => policy::Destination::Cidr(*network),
        Destination::Domain(name) => policy::Destination::Domain(name.parse().map_err(refuse)?),
        Destination::Suffix(suffix) => {
            policy::Destination::DomainSuffix(suffix.parse().map_err(refuse)?)
        }
    }))
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;
    use std::time::Duration;

    use microsandbox_network::policy::{EgressEvaluation, HostnameSource, Protocol};
    use microsandbox_network::shared::{ResolvedHostnameFamily, SharedState};

    use super::*;

    #[tokio::test]
    async fn only_a_cidr_opens_this_machines_networks_or_a_private_address_behind_nat64() {
        let own = ["2001:db8:1::/64", "203.0.113.0/24"].map(|range| range.parse().unwrap());
        let allows = async |network: Option<Network>, address: &str| {
            let egress = Egress {
                network,
                secrets: None,
            };
            let builder = SandboxBuilder::new("any").image("any");
            let config = with_egress(builder, &egress, true, &own)
                .unwrap()
                .build()
                .await;
            let policy = serde_json::to_value(config.unwrap().spec.network.policy).unwrap();
            let policy: Option<NetworkPolicy> = serde_json::from_value(policy).unwrap();
            let (state, server) = (
                SharedState::new(1),
                SocketAddr::new(address.parse().unwrap(), 80),
            );
            let (family, ttl) = (ResolvedHostnameFamily::Ipv6, Duration::from_secs(600));
            state.cache_resolved_hostname("a.test", family, [server.ip()], ttl);
            let verdict = policy
                .unwrap_or_default()
                .evaluate_egress(server, Protocol::Tcp, &state);
            verdict == policy::Action::Allow
        };
        let only = |rules: &[&str]| {
            let rules = rules.iter().map(|rule| Destination::parse(rule).unwrap());
            Some(Network::Allow(rules.collect()))
        };
        for address in [
            "64:ff9b::10.1.2.3",
            "64:ff9b::100.127.0.1",
            "64:ff9b::127.0.0.1",
            "64:ff9b::169.254.1.1",
            "64:ff9b::172.31.0.1",
            "64:ff9b::192.168.0.1",
            "64:ff9b::203.0.113.9",
            "203.0.113.9",
            "2001:db8:1::9",
        ] {
            assert!(!allows(None, address).await, "{address}");
            assert!(!allows(only(&["a.test"]), address).await, "{address}");
            assert!(
                allows(only(&["a.test", address]), address).await,
                "{address}"
            );
        }
        assert!(!allows(None, "64:ff9b:1::1").await);
        assert!(allows(None, "64:ff9b::172.32.0.1").await);
        assert!(allows(only(&["a.test"]), "64:ff9b::172.32.0.1").await);
    }

    #[tokio::test]
    async fn a_record_gives_back_the_network_of_its_launch() {
        let allow = |rules: &[&str]| {
            let rules = rules.iter().map(|rule| Destination::parse(rule).unwrap());
            Some(Network::Allow(rules.collect()))
        };
        let some = allow(&["a.test", "*.b.test", "10.1.2.3/16", "2001:db8::1"]);
        for network in [None, Some(Network::None), allow(&[]), some] {
            let egress = |network| Egress {
                network,
                secrets: None,
            };
            let builder = SandboxBuilder::new("any").image("any");
            let builder = with_egress(builder, &egress(network.clone()), true, &[]).unwrap();
            let found = network_of(&builder.build().await.unwrap());
            assert_eq!(egress(found).digest(), egress(network).digest());
        }
    }

    /// A microVM cannot show this with documentation addresses, which resolve only beside a CIDR.
    #[test]
    fn a_name_opens_only_the_addresses_that_it_resolved_to() {
        let allowed = ["a.test", "*.b.test"].map(|rule| Destination::parse(rule).unwrap());
        let policy = policy_for(&allowed, Some(denials(&[]))).unwrap();
        let server = SocketAddr::from(([198, 51, 100, 1], 443));
        for (resolved, tls_name, is_allowed) in [
            (Some("a.test"), None, true),
            (Some("a.test"), Some("a.test"), true),
            (Some("b.test"), Some("b.test"), true),
            (Some("x.y.b.test"), Some("x.y.b.test"), true),
            (Some("a.test"), Some("other.test"), false),
            (Some("x.a.test"), None, false),
            (Some("xb.test"), None, false),
            (None, Some("a.test"), false),
            (None, None, false),
        ] {
            let state = SharedState::new(1);
            if let Some(name) = resolved {
                let (family, ttl) = (ResolvedHostnameFamily::Ipv4, Duration::from_secs(600));
                state.cache_resolved_hostname(name, family, [server.ip()], ttl);
            }
            let source = tls_name.map_or(HostnameSource::CacheOnly, HostnameSource::Sni);
            let verdict = policy.evaluate_egress_with_source(server, Protocol::Tcp, &state, source);
            assert_eq!(
                verdict == EgressEvaluation::Allow,
                is_allowed,
                "{resolved:?}, {tls_name:?}"
            );
        }
    }
}
