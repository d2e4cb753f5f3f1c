//! The addresses that `msb` takes for public ones, though they lead to this machine or its neighbours.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use if_addrs::IfAddr;
use ipnetwork::IpNetwork;

use crate::error::{Result, SdkClass};

/// A NAT64 gateway passes `64:ff9b::a.b.c.d` on to `a.b.c.d`.
const NAT64_PREFIX: Ipv6Addr = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0);
const PRIVATE_NAT64_GATEWAYS: &str = "64:ff9b:1::/48";
/// What `msb` refuses as IPv4.
const PRIVATE_IPV4: [&str; 8] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "224.0.0.0/4",
];
/// What it refuses as IPv6.
const PRIVATE_IPV6: [&str; 4] = ["::1/128", "fc00::/7", "fe80::/10", "ff00::/8"];

/// DHCPv6 gives an address with no prefix, and a link is a /64 all the same.
const IPV6_LINK_BITS: u8 = 64;

/// `own` is what [`host_networks`] gives.
pub fn ranges(own: &[IpNetwork]) -> BTreeSet<IpNetwork> {
    let parse = |text: &str| -> IpNetwork { text.parse().expect("the tables hold ranges") };
    let private: Vec<_> = (PRIVATE_IPV4.into_iter().chain(PRIVATE_IPV6))
        .map(parse)
        .collect();
    let is_public = |network: &IpNetwork| !private.iter().any(|range| range.contains(network.ip()));
    let own: Vec<_> = own.iter().copied().filter(is_public).collect();
    let translated = own.iter().chain(&private).filter_map(behind_nat64);
    let others = own.iter().copied().chain([parse(PRIVATE_NAT64_GATEWAYS)]);
    translated.chain(others).collect()
}

/// This machine's addresses, each with the network that it is on, as they are now.
pub fn host_networks() -> Result<Vec<IpNetwork>> {
    let interfaces = if_addrs::get_if_addrs().map_err(|error| {
        SdkClass::IO.error(format!(
            "This machine's addresses could not be listed ({error}), so a guest could not be kept from them. Launch with `network: \"none\"`"
        ))
    })?;
    let addresses = interfaces.iter().filter_map(|interface| {
        let bits = match &interface.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen.min(IPV6_LINK_BITS),
        };
        link(interface.ip(), bits).or(Some(interface.ip().into()))
    });
    // A link may also have prefixes in which this machine has no address. Only Linux has these files.
    let table = |name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    let (ipv4, ipv6) = (table("route"), table("ipv6_route"));
    let ipv4 = ipv4.lines().filter_map(direct_ipv4_route);
    let ipv6 = ipv6.lines().filter_map(direct_ipv6_route);
    Ok(addresses.chain(ipv4).chain(ipv6).collect())
}

/// `None` for a range too wide to be a link, such as the half of the internet that a tunnel takes.
fn link(address: IpAddr, bits: u8) -> Option<IpNetwork> {
    let fewest_bits = if address.is_ipv4() { 16 } else { 48 };
    let network = IpNetwork::new(address, bits).ok()?;
    IpNetwork::new(network.network(), bits)
        .ok()
        .filter(|_| bits >= fewest_bits)
}

/// The fields are the device, the destination, the gateway, four others and the mask.
fn direct_ipv4_route(line: &str) -> Option<IpNetwork> {
    let field = |index| u32::from_str_radix(line.split_whitespace().nth(index)?, 16).ok();
    let destination = Ipv4Addr::from(field(1)?.to_ne_bytes());
    let bits = field(7)?.count_ones().try_into().ok()?;
    link(destination.into(), bits).filter(|_| field(2) == Some(0))
}

/// The fields are the destination and its length, the source and its length, and the gateway.
fn direct_ipv6_route(line: &str) -> Option<IpNetwork> {
    let field = |index| u128::from_str_radix(line.split_whitespace().nth(index)?, 16).ok();
    let (destination, bits) = (Ipv6Addr::from(field(0)?), field(1)?.try_into().ok()?);
    // A translator's own prefix is a way to the internet.
    let is_link = field(4) == Some(0) && destination != NAT64_PREFIX;
    link(destination.into(), bits).filter(|_| is_link)
}

fn behind_nat64(network: &IpNetwork) -> Option<IpNetwork> {
    let IpNetwork::V4(network) = network else {
        return None;
    };
    let address = NAT64_PREFIX.to_bits() | u128::from(network.network().to_bits());
    IpNetwork::new(Ipv6Addr::from(address).into(), 96 + network.prefix()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_counts_if_it_is_direct_and_no_wider_than_a_link() {
        let ipv6 = |destination: &str, bits: &str, gateway: &str| {
            let line = format!(
                "{destination:0<32} {bits} {:032} 00 {gateway:0<32} 0 1 0 1 eth0",
                0
            );
            direct_ipv6_route(&line).map(|network| network.to_string())
        };
        assert_eq!(ipv6("20010db80001", "40", "").unwrap(), "2001:db8:1::/64");
        assert_eq!(ipv6("20010db80001", "40", "fe80"), None);
        assert_eq!(ipv6("2", "03", ""), None);
        assert_eq!(ipv6("0064ff9b", "60", ""), None);

        let ipv4 = |destination: [u8; 4], gateway: [u8; 4], mask: [u8; 4]| {
            let [destination, gateway, mask] = [destination, gateway, mask].map(u32::from_ne_bytes);
            let line = format!("eth0\t{destination:08X}\t{gateway:08X}\t0001\t0\t0\t0\t{mask:08X}");
            direct_ipv4_route(&line).map(|network| network.to_string())
        };
        let (subnet, mask) = ([203, 0, 113, 0], [255, 255, 255, 0]);
        assert_eq!(ipv4(subnet, [0; 4], mask).unwrap(), "203.0.113.0/24");
        assert_eq!(ipv4(subnet, [192, 0, 2, 1], mask), None);
        assert_eq!(ipv4([128, 0, 0, 0], [0; 4], [128, 0, 0, 0]), None);
    }
}
