//! Puts an [`Egress`] in the crate's terms.

use microsandbox::NetworkPolicy;
use microsandbox::sandbox::SandboxBuilder;
use microsandbox_network::policy::{self, Rule};

use crate::egress::{Destination, Egress, Network};
use crate::error::{Error, Result};

pub fn with_egress(
    builder: SandboxBuilder,
    egress: &Egress,
    is_local: bool,
) -> Result<SandboxBuilder> {
    let mut builder = match &egress.network {
        None => builder,
        Some(Network::None) => builder.disable_network(),
        Some(Network::Allow(allowed)) => {
            let policy = policy_for(allowed)?;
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

/// Has no rule for DNS, so only the names that it allows are looked up.
fn policy_for(allowed: &[Destination]) -> Result<NetworkPolicy> {
    Ok(NetworkPolicy {
        rules: allowed.iter().map(rule_for).collect::<Result<_>>()?,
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

    /// A microVM cannot show this with documentation addresses, which resolve only beside a CIDR.
    #[test]
    fn a_name_opens_only_the_addresses_that_it_resolved_to() {
        let allowed = ["a.test", "*.b.test"].map(|rule| Destination::parse(rule).unwrap());
        let policy = policy_for(&allowed).unwrap();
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
