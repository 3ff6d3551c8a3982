//! The names that a CA may sign for: RFC 5280, 4.2.1.10.

use std::net::IpAddr;

use ipnet::IpNet;
use x509_parser::extensions::{GeneralName, GeneralSubtree, NameConstraints};

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    permitted: Subtrees,
    excluded: Subtrees,
}

#[derive(Clone, Debug, Default)]
struct Subtrees {
    domains: Vec<String>,
    ranges: Vec<IpNet>,
}

impl Constraints {
    pub(super) fn of(parsed: &NameConstraints<'_>) -> Self {
        let [permitted, excluded] = [&parsed.permitted_subtrees, &parsed.excluded_subtrees]
            .map(|all| Subtrees::of(all.as_deref().unwrap_or_default()));
        Self {
            permitted,
            excluded,
        }
    }

    pub fn allow_name(&self, name: &str) -> bool {
        let covers = |domain: &String| {
            domain.is_empty()
                || domain == name
                || name.ends_with(&format!(".{}", domain.trim_start_matches('.')))
        };
        allows(&self.permitted.domains, &self.excluded.domains, covers)
    }

    pub fn allow_address(&self, address: IpAddr) -> bool {
        allows(&self.permitted.ranges, &self.excluded.ranges, |range| {
            range.contains(&address)
        })
    }
}

fn allows<T>(permitted: &[T], excluded: &[T], covers: impl Fn(&T) -> bool) -> bool {
    (permitted.is_empty() || permitted.iter().any(&covers)) && !excluded.iter().any(covers)
}

impl Subtrees {
    fn of(all: &[GeneralSubtree<'_>]) -> Self {
        let mut subtrees = Self::default();
        for subtree in all {
            match subtree.base {
                GeneralName::DNSName(domain) => subtrees.domains.push(domain.to_lowercase()),
                GeneralName::IPAddress(bytes) => {
                    let (network, mask) = bytes.split_at(bytes.len() / 2);
                    let range = address(network).zip(address(mask));
                    subtrees.ranges.extend(
                        range.and_then(|(network, mask)| IpNet::with_netmask(network, mask).ok()),
                    );
                }
                _ => {}
            }
        }
        subtrees
    }
}

/// Reads an IPv4 or IPv6 address from the bytes that a certificate has for it.
pub(super) fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}
