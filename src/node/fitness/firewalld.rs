//! Whether firewalld lets a node's traffic through.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Demands, Outcome};
use crate::model::Role;
use crate::sys::process::{self, SLOW};

/// What firewalld's active zones let in. If it cannot be asked, nothing is taken to be open.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Firewalld {
    /// Each is a range of ports with its protocol, as in `2379-2380/tcp`, or a protocol alone.
    open: BTreeSet<String>,
    trusted_sources: Vec<IpNet>,
    trusted_interfaces: Vec<String>,
    /// The default zone accepts all that no other zone takes.
    trusts_by_default: bool,
}

/// The interfaces of kubebale's own pod networks.
const POD_INTERFACES: [&str; 2] = ["cni0", "kubebale0"];

/// Docker and libvirt put their bridges into open zones, but no other node's traffic comes through those.
fn is_uplink(interface: &str) -> bool {
    let local = [
        "docker", "podman", "virbr", "br-", "cali", "cilium", "flannel", "lxc", "veth",
    ];
    interface != "lo"
        && !POD_INTERFACES
            .iter()
            .chain(&local)
            .any(|start| interface.starts_with(start))
}

impl Firewalld {
    pub fn ask() -> Self {
        Self::read(&|option| process::run(SLOW, "firewall-cmd", &[option]).unwrap_or_default())
    }

    /// `ask` gives what `firewall-cmd` prints for an option.
    fn read(ask: &dyn Fn(&str) -> String) -> Self {
        let mut found = Self::default();
        let mut services = Vec::new();
        let default = ask("--get-default-zone");
        for zone in ask("--list-all-zones").split("\n\n").map(str::trim) {
            let heading = zone.lines().next().unwrap_or_default();
            let is_default = heading.split(' ').next() == Some(default.trim());
            let is_bound = values(zone, "sources").next().is_some()
                || values(zone, "interfaces").any(|name| is_uplink(&name));
            if values(zone, "target").eq(["ACCEPT"]) {
                found.trusts_by_default |= is_default;
                found.trusted_interfaces.extend(values(zone, "interfaces"));
                let sources = values(zone, "sources").filter_map(|text| range(&text));
                found.trusted_sources.extend(sources);
            }
            if !is_default && !is_bound {
                continue;
            }
            found.add_ports(zone);
            services.extend(values(zone, "services"));
            for rule in zone.lines().filter(|line| line.ends_with(" accept")) {
                let port = attribute(rule, " port port").zip(attribute(rule, " protocol"));
                let port = port.map(|(port, protocol)| format!("{port}/{protocol}"));
                let protocol = attribute(rule, " protocol value").map(str::to_owned);
                found.open.extend(port.or(protocol));
                services.extend(attribute(rule, " service name").map(str::to_owned));
            }
        }
        let mut seen = BTreeSet::new();
        while let Some(name) = services.pop() {
            if seen.insert(name.clone()) {
                let service = ask(&format!("--info-service={name}"));
                found.add_ports(&service);
                services.extend(values(&service, "includes"));
            }
        }
        found
    }

    fn add_ports(&mut self, listing: &str) {
        self.open.extend(values(listing, "ports"));
        self.open.extend(values(listing, "protocols"));
    }

    fn has_port(&self, port: u16, protocol: &str) -> bool {
        let numbers = |entry: &str| -> Option<RangeInclusive<u16>> {
            let ports = entry.strip_suffix(protocol)?.strip_suffix('/')?;
            let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let mut ranges = self.open.iter().filter_map(|entry| numbers(entry));
        ranges.any(|range| range.contains(&port))
    }

    fn trusts(&self, range: &IpNet) -> bool {
        (self.trusted_sources.iter()).any(|source| source.contains(range))
    }

    pub fn judge(&self, demands: &Demands<'_>) -> Outcome {
        let settings = demands.settings;
        let is_pods = |name: &&String| POD_INTERFACES.contains(&name.as_str());
        let interfaces = || self.trusted_interfaces.iter();
        let trusts_nodes = interfaces().any(|name| is_uplink(name))
            || (settings.address).is_some_and(|address| self.trusts(&address.into()));
        // firewall-cmd takes only one kind of option at a time.
        let mut commands = Vec::new();
        if !trusts_nodes {
            let closed = ports(demands).into_iter();
            let closed = closed.filter(|(port, protocol)| !self.has_port(*port, protocol));
            let options = closed.map(|(port, protocol)| format!("--add-port={port}/{protocol}"));
            commands.extend(options.reduce(|all, option| format!("{all} {option}")));
            if settings.has_vip && !["vrrp", "112"].iter().any(|name| self.open.contains(*name)) {
                commands.push("--add-protocol=vrrp".into());
            }
        }
        if !interfaces().any(|name| is_pods(&name)) {
            let pods = settings.pods.iter().filter(|range| !self.trusts(range));
            commands.extend(pods.map(|range| format!("--zone=trusted --add-source={range}")));
        }
        if self.trusts_by_default || commands.is_empty() {
            return Ok("it runs, and lets the node's traffic through".into());
        }
        let commands = commands
            .iter()
            .map(|options| format!("firewall-cmd --permanent {options} && "));
        Err(format!(
            "firewalld stops the node's traffic: run `{}firewall-cmd --reload`, or `systemctl disable --now firewalld`",
            String::from_iter(commands)
        ))
    }
}

/// The ports that other hosts connect to.
fn ports(demands: &Demands<'_>) -> Vec<(u16, &'static str)> {
    let mut ports = Vec::new();
    if demands.role == Role::ControlPlane {
        ports.push((demands.settings.api_port(), "tcp"));
    }
    if demands.settings.is_alone {
        return ports;
    }
    if demands.runs_etcd {
        ports.extend([(2379, "tcp"), (2380, "tcp")]);
    }
    ports.push((10250, "tcp"));
    if (demands.needs).is_some_and(|needs| needs.modules.contains(&"vxlan".into())) {
        ports.push((4789, "udp"));
    }
    ports
}

/// The words of a line such as `  ports: 6443/tcp 10250/tcp`.
fn values<'a>(listing: &'a str, name: &'a str) -> impl Iterator<Item = String> + 'a {
    let rest = move |line: &'a str| line.trim().strip_prefix(name)?.strip_prefix(':');
    let lines = listing.lines().filter_map(rest);
    lines.flat_map(str::split_whitespace).map(str::to_owned)
}

/// The value that a rich rule gives as `name="value"`.
fn attribute<'a>(rule: &'a str, name: &str) -> Option<&'a str> {
    rule.split_once(&format!("{name}=\""))?.1.split('"').next()
}

fn range(text: &str) -> Option<IpNet> {
    let address = text.parse::<IpAddr>().map(IpNet::from);
    address.or(text.parse()).ok()
}

#[cfg(test)]
mod tests {
    use super::super::NodeSettings;
    use super::*;

    fn judge(public: &str, trusted: &str) -> Outcome {
        let firewalld = Firewalld::read(&|option| match option {
            "--get-default-zone" => "public\n".into(),
            "--list-all-zones" => format!(
                "home\n  target: default\n  ports: 1-65535/tcp\n\npublic (default, active)\n  target: default\n  \
                 interfaces: eth0\n{public}\n\ntrusted (active)\n  target: ACCEPT\n{trusted}\n"
            ),
            "--info-service=kube-control-plane" => {
                "  ports: \n  includes: etcd kube-apiserver".into()
            }
            "--info-service=etcd" => "  ports: 2379-2380/tcp".into(),
            "--info-service=kube-apiserver" => {
                "  ports: 6443/tcp\n  source-ports: 10250/tcp".into()
            }
            _ => String::new(),
        });
        firewalld.judge(&Demands {
            role: Role::ControlPlane,
            minor: None,
            settings: &NodeSettings {
                address: "10.0.0.11".parse().ok(),
                pods: vec!["10.244.0.0/16".parse().unwrap()],
                ..NodeSettings::default()
            },
            needs: None,
            program_folders: BTreeSet::new(),
            runs_etcd: true,
            has_its_ports: false,
            needs_containerd: false,
        })
    }

    #[test]
    fn only_what_is_closed_is_asked_for() {
        let pods = "  sources: 10.244.0.0/16";
        let all = judge("  services: ssh", "").unwrap_err();
        assert!(
            all.contains(
                "`firewall-cmd --permanent --add-port=6443/tcp --add-port=2379/tcp --add-port=2380/tcp \
                 --add-port=10250/tcp && firewall-cmd --permanent --zone=trusted --add-source=10.244.0.0/16 && \
                 firewall-cmd --reload`"
            ),
            "{all}"
        );
        let service = "  services: kube-control-plane";
        let one = judge(service, pods).unwrap_err();
        assert!(one.contains("permanent --add-port=10250/tcp && firewall-cmd --reload"));
        let rule = "\trule family=\"ipv4\" source address=\"10.0.0.0/24\" port port=\"10250\" protocol=\"tcp\" accept";
        assert!(judge(&format!("{service}\n{rule}"), pods).is_ok());
        assert!(judge("  ports: 1024-65535/tcp", "  interfaces: cni0").is_ok());
        assert!(judge("  ports: 1024-65535/udp", pods).is_err());
        assert!(judge("", "  sources: 10.0.0.0/8").is_ok());
        assert!(judge("", "  sources: 10.0.0.11").is_err());
        assert!(judge("", &format!("  interfaces: docker0 lo\n{pods}")).is_err());
        assert!(judge("", &format!("  interfaces: eth1\n{pods}")).is_ok());
    }
}
