//! `[network]`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::reader::At;
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::tree::shape::Shape::{Choice, Integer, Text};
use crate::spec::tree::shape::{Key, Scope, TEXTS, default, names, optional, section};

pub const SECTION: Key = section("network", &[NETWORK], "Address ranges and network add-ons.")
    .scope(Scope::Cluster)
    .in_base();

const NETWORK: &[Key] = &[
    default(
        "pods",
        TEXTS,
        r#"["10.244.0.0/16"]"#,
        "The address range of pods. For dual stack, give one of each IP family.",
    ),
    default(
        "services",
        TEXTS,
        r#"["10.96.0.0/12"]"#,
        "The address range of Services. For dual stack, give one of each IP family, with the primary family first.",
    ),
    default(
        "node-mask-ipv4",
        Integer,
        "24",
        "The prefix length of each node's IPv4 pod range.",
    ),
    optional(
        "node-mask-ipv6",
        Integer,
        "The prefix length of each node's IPv6 pod range. The default is 64 where the range allows it, and otherwise a multiple of 8 that gives at most 65,536 nodes.",
    ),
    default(
        "node-ports",
        Text,
        r#""30000-32767""#,
        "The ports of NodePort Services.",
    ),
    default(
        "cni",
        Choice(&names(&CNIS)),
        r#""bridge""#,
        "The [pod network](../guides/network.md). `bridge` is for a single node. `routed` connects named nodes on one link, and `vxlan` connects them on any network that passes UDP. With `none`, bring a network plugin in `charts` or `bootstrap.manifests`.",
    ),
    default(
        "kube-proxy",
        Choice(&names(&PROXY_MODES)),
        r#""iptables""#,
        "kube-proxy's mode.",
    ),
    default(
        "dns",
        Choice(&names(&IS_COREDNS)),
        r#""coredns""#,
        "Whether CoreDNS is installed.",
    ),
];

const CNIS: [(&str, Cni); 4] = [
    ("bridge", Cni::Bridge),
    ("routed", Cni::Routed),
    ("vxlan", Cni::Vxlan),
    ("none", Cni::None),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Cni {
    Bridge,
    Routed,
    Vxlan,
    None,
}

impl Cni {
    /// Whether kubebale connects the nodes, and so fixes each one's range in the lock.
    pub fn connects_nodes(self) -> bool {
        matches!(self, Self::Routed | Self::Vxlan)
    }
}

const IS_COREDNS: [(&str, bool); 2] = [("coredns", true), ("none", false)];

const PROXY_MODES: [(&str, Option<ProxyMode>); 3] = [
    ("iptables", Some(ProxyMode::Iptables)),
    ("nftables", Some(ProxyMode::Nftables)),
    ("none", None),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyMode {
    Iptables,
    Nftables,
}

pub struct Network {
    pub pods: Families<IpNet>,
    pub services: Families<IpNet>,
    mask_ipv4: Sourced<u8>,
    mask_ipv6: Option<Sourced<u8>>,
    pub node_ports: Sourced<RangeInclusive<u16>>,
    pub cni: Sourced<Cni>,
    pub kube_proxy: Sourced<Option<ProxyMode>>,
    pub coredns: bool,
}

impl Network {
    pub(super) fn read(at: At<'_>) -> Self {
        let ranges = |key| {
            Families::read(at.get(key), parse_range, |range| range.addr().is_ipv4())
                .unwrap_or(Families::one(Origin::Rejected.of(IpNet::default())))
        };
        let node_ports = at
            .get("node-ports")
            .text()
            .and_then(|text| at.accept(text.origin, parse_ports(&text)));
        Self {
            pods: ranges("pods"),
            services: ranges("services"),
            mask_ipv4: at.get("node-mask-ipv4").number(1..=30),
            mask_ipv6: at
                .get("node-mask-ipv6")
                .present()
                .map(|mask| mask.number(1..=126)),
            node_ports: node_ports.unwrap_or(Origin::Rejected.of(30000..=32767)),
            cni: at.get("cni").choice_or(&CNIS, Cni::None),
            kube_proxy: at.get("kube-proxy").choice_or(&PROXY_MODES, None),
            coredns: *at.get("dns").choice_or(&IS_COREDNS, false),
        }
    }

    /// Returns the prefix length of each node's part of a pod range.
    pub fn node_mask(&self, pods: IpNet) -> Sourced<u8> {
        let computed = match pods.prefix_len() {
            // SLAAC and most network plugins expect a /64; the controller manager allows 2^16 nodes at most.
            48..=56 => 64,
            112.. => 120,
            prefix => prefix / 8 * 8 + 16,
        };
        if pods.addr().is_ipv4() {
            self.mask_ipv4
        } else {
            self.mask_ipv6.unwrap_or(Origin::Default.of(computed))
        }
    }

    pub fn dns_address(&self) -> IpAddr {
        nth_address(*self.services.first, 10)
    }

    pub fn has_ipv6(&self) -> bool {
        self.pods.iter().any(|range| range.addr().is_ipv6())
    }
}

/// One value, or two of different IP families.
#[derive(Clone, Copy, Debug)]
pub struct Families<T> {
    pub first: Sourced<T>,
    pub second: Option<Sourced<T>>,
}

impl<T: Copy> Families<T> {
    pub fn one(first: Sourced<T>) -> Self {
        Self {
            first,
            second: None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Sourced<T>> + use<T> {
        std::iter::once(self.first).chain(self.second)
    }

    pub fn joined(&self) -> String
    where
        T: ToString,
    {
        self.iter()
            .map(|each| each.value.to_string())
            .collect::<Vec<_>>()
            .join(",")
    }

    /// Takes a list, or one comma-separated string as in Kubernetes' flags.
    pub(super) fn read(
        at: At<'_>,
        parse: fn(&str) -> Result<T, Invalid>,
        is_ipv4: fn(T) -> bool,
    ) -> Option<Self> {
        let mut all = Vec::new();
        for item in at.present()?.items() {
            let text = item.text();
            let parts = text.iter().flat_map(|text| text.split(','));
            all.extend(parts.map(|part| at.accept(item.origin(), parse(part.trim()))));
            all.extend(text.is_none().then_some(None));
        }
        match all.into_iter().collect::<Option<Vec<_>>>()?[..] {
            [first] => Some(Self::one(first)),
            [first, second] if is_ipv4(*first) != is_ipv4(*second) => Some(Self {
                first,
                second: Some(second),
            }),
            _ => {
                at.refuse(
                    "this must be one value, or one of each IP family",
                    "give one IPv4 value, one IPv6, or both",
                );
                None
            }
        }
    }
}

pub fn parse_range(text: &str) -> Result<IpNet, Invalid> {
    let fix = "write an address and a prefix length, as in 10.244.0.0/16 or fd00:244::/56";
    let range: IpNet = text
        .parse()
        .map_err(|_| Invalid::new(format!("{text:?} is not an address range"), fix))?;
    if range.trunc() != range {
        return Err(Invalid::new(
            format!("{text} has bits set beyond its prefix"),
            format!("write {}", range.trunc()),
        ));
    }
    Ok(range)
}

/// Returns the address that lies `offset` places into `range`.
pub fn nth_address(range: IpNet, offset: u8) -> IpAddr {
    match range.network() {
        IpAddr::V4(start) => {
            Ipv4Addr::from_bits(start.to_bits().saturating_add(offset.into())).into()
        }
        IpAddr::V6(start) => {
            Ipv6Addr::from_bits(start.to_bits().saturating_add(offset.into())).into()
        }
    }
}

pub fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, Invalid> {
    let number = |text: &str| text.trim().parse::<u16>().ok();
    let ends = match (text.split_once('-'), text.split_once('+')) {
        (Some((first, last)), _) => number(first).zip(number(last)),
        (_, Some((first, more))) => {
            number(first).and_then(|first| Some((first, first.checked_add(number(more)?)?)))
        }
        _ => number(text).zip(number(text)),
    };
    let range = ends
        .filter(|(first, last)| 0 < *first && first <= last)
        .map(|(first, last)| first..=last);
    range.ok_or_else(|| {
        Invalid::new(
            format!("{text:?} is not a range of ports"),
            "write it as in \"30000-32767\"",
        )
    })
}
