//! Rules on ranges, masks, families and ports, as the control plane's finished flags have them.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::Judge;
use super::names::{gates_of, is_on};
use super::values::truth;
use crate::compile::plan::MachinePlan;
use crate::model::Component::{self, ApiServer, ControllerManager, Etcd, Kubelet};
use crate::model::Host;
use crate::report::{Origin, Sourced};
use crate::spec::{Node, parse_ports};

const SERVICES: &str = "service-cluster-ip-range";

fn ranges(plan: &MachinePlan<'_>, component: Component, flag: &str) -> Vec<Sourced<IpNet>> {
    let items = plan
        .get(component)
        .into_iter()
        .flat_map(|process| process.items(flag));
    items
        .filter_map(|item| Some(item.origin.of(item.trim().parse::<IpNet>().ok()?.trunc())))
        .collect()
}

fn pods(plan: &MachinePlan<'_>) -> Vec<Sourced<IpNet>> {
    ranges(plan, ControllerManager, "cluster-cidr")
}

fn services(plan: &MachinePlan<'_>) -> Vec<Sourced<IpNet>> {
    ranges(plan, ApiServer, SERVICES)
}

fn family(is_ipv4: bool) -> &'static str {
    if is_ipv4 { "IPv4" } else { "IPv6" }
}

pub fn overlap(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    for pods in pods(plan) {
        for services in services(plan)
            .iter()
            .filter(|services| pods.contains(&services.value) || services.contains(&pods.value))
        {
            let message = format!("the service range {services} overlaps the pod range {pods}");
            judge.found(
                &[services.origin, pods.origin],
                message,
                "choose ranges that lie apart in [network]",
            );
        }
    }
}

pub fn address_in_range(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    let endpoint = &judge.cluster.endpoint;
    for (kind, range) in pods(plan)
        .into_iter()
        .map(|range| ("pod", range))
        .chain(services(plan).into_iter().map(|range| ("service", range)))
    {
        let given =
            if let (Host::Address(address), Some(_)) = (&endpoint.host, endpoint.origin.span()) {
                Some(endpoint.origin.of(*address))
            } else {
                None
            };
        let addresses = judge
            .cluster
            .nodes()
            .flat_map(|(_, node)| node.addresses.iter())
            .chain(given);
        for address in addresses.filter(|address| range.contains(&address.value)) {
            let fix =
                format!("choose a {kind} range in [network] that lies outside the nodes' network");
            judge.found(
                &[address.origin, range.origin],
                format!("{address} lies in the {kind} range {range}"),
                fix,
            );
        }
    }
}

pub fn families(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    let (pods, services) = (pods(plan), services(plan));
    let Some(primary) = services.first() else {
        return;
    };
    let is_ipv4 = primary.addr().is_ipv4();
    let advertised = plan
        .get(ApiServer)
        .and_then(|server| server.value("advertise-address"));
    let advertised = advertised
        .and_then(|address| Some(address.origin.of(address.parse::<std::net::IpAddr>().ok()?)));
    let firsts = judge
        .cluster
        .nodes()
        .filter(|(_, node)| !node.automatic)
        .map(|(_, node)| node.addresses.first);
    let advertised = advertised.filter(|_| plan.machine.node().is_some_and(|node| !node.automatic));
    for address in firsts
        .chain(advertised)
        .filter(|address| address.is_ipv4() != is_ipv4)
    {
        let message = format!(
            "the first service range, {primary}, is {}, and the node's first address, {address}, is not",
            family(is_ipv4)
        );
        judge.found(
            &[primary.origin, address.origin],
            message,
            "put the same family first in `network.services` and in every `address`",
        );
    }
    for (range, first) in services
        .iter()
        .filter(|range| {
            !pods
                .iter()
                .any(|pods| pods.addr().is_ipv4() == range.addr().is_ipv4())
        })
        .zip(pods.first())
    {
        let message = format!(
            "no pod could serve the {} range {range}",
            family(range.addr().is_ipv4())
        );
        judge.found(
            &[range.origin, first.origin],
            message,
            "add a range of that family to `network.pods`",
        );
    }
    for (component, flag) in [
        (ApiServer, SERVICES),
        (ControllerManager, SERVICES),
        (ControllerManager, "cluster-cidr"),
    ] {
        let Some(process) = plan.get(component) else {
            continue;
        };
        let (parsed, count) = (ranges(plan, component, flag), process.items(flag).count());
        if parsed.len() < count
            || count > 2
            || matches!(parsed[..], [one, two] if one.addr().is_ipv4() == two.addr().is_ipv4())
        {
            judge.found(
                &[process.blame(flag)],
                format!("--{flag} must be one address range, or one of each family"),
                "set it in [network]",
            );
        }
    }
}

pub fn node_masks(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    let allocates = |manager: &&crate::compile::plan::Process| {
        manager
            .value("allocate-node-cidrs")
            .is_some_and(|on| truth(&on) == Some(true))
    };
    let Some(manager) = plan.get(ControllerManager).filter(allocates) else {
        return;
    };
    let (pods, nodes) = (pods(plan), judge.cluster.machines.len());
    for range in &pods {
        let (own, other, default) = if range.addr().is_ipv4() {
            ("ipv4", "ipv6", 24)
        } else {
            ("ipv6", "ipv4", 64)
        };
        let foreign = if pods.len() == 2 {
            "node-cidr-mask-size".to_owned()
        } else {
            format!("node-cidr-mask-size-{other}")
        };
        if manager.has(&foreign) {
            judge.found(
                &[manager.blame(&foreign)],
                format!("--{foreign} does not fit the families of the pod ranges"),
                "set the mask in [network]",
            );
        }
        let given = manager
            .value(&format!("node-cidr-mask-size-{own}"))
            .or(manager.value("node-cidr-mask-size"));
        let mask = given
            .and_then(|mask| Some(mask.origin.of(mask.parse::<u8>().ok()?)))
            .unwrap_or(Origin::Default.of(default));
        let (origins, fix) = (
            [range.origin, mask.origin],
            format!("change the range, or `network.node-mask-{own}`"),
        );
        match mask.checked_sub(range.prefix_len()) {
            None => judge.found(
                &origins,
                format!("the pod range {range} cannot be cut into parts of /{mask}"),
                fix,
            ),
            _ if *mask > range.max_prefix_len() - 2 => judge.found(
                &origins,
                format!("a /{mask} of {range} has no room for pods"),
                fix,
            ),
            Some(17..) if own == "ipv6" => judge.found(
                &origins,
                format!("/{mask} is more than 16 bits longer than the pod range {range}"),
                fix,
            ),
            Some(bits @ ..20) if 1 << bits < nodes => {
                judge.found(
                    &origins,
                    format!(
                        "the pod range {range} has room for {} node(s) of /{mask}, and there are {nodes}",
                        1 << bits
                    ),
                    fix,
                );
            }
            Some(_) => {}
        }
    }
}

pub fn service_size(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    let gates = gates_of(plan, ApiServer);
    let catalog = &judge.cluster.catalog;
    // The older allocator keeps a bitmap of the whole range.
    let is_unbounded = ["MultiCIDRServiceAllocator", "DisableAllocatorDualWrite"]
        .iter()
        .all(|gate| is_on(gate, &gates, catalog) != Some(false));
    for (index, range) in services(plan).iter().enumerate() {
        let (bits, longest) = (
            range.max_prefix_len() - range.prefix_len(),
            range.max_prefix_len(),
        );
        if bits > 64 || (bits > 20 && !is_unbounded) {
            let origins = [range.origin, judge.cluster.version.origin];
            judge.found(
                &origins,
                format!("the service range {range} is too large"),
                format!("use a prefix of /{} or longer", longest - 20),
            );
        } else if bits < 4 && index == 0 {
            let message = format!(
                "the service range {range} does not reach the tenth address, which is the DNS service's"
            );
            judge.found(
                &[range.origin],
                message,
                format!("use a prefix of /{} or shorter", longest - 4),
            );
        }
    }
}

pub fn ports(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    let mut used: Vec<(&str, Sourced<u16>)> = Vec::new();
    for (&component, process) in &plan.processes {
        let port = |text: Sourced<&str>| {
            Some(
                text.origin
                    .of(text.rsplit(':').next()?.parse::<u16>().ok()?),
            )
        };
        let own: Vec<_> = match component {
            Etcd => [
                "listen-client-urls",
                "listen-peer-urls",
                "listen-metrics-urls",
            ]
            .iter()
            .filter_map(|flag| port(process.items(flag).next()?))
            .collect(),
            Kubelet => [
                ("port", "port", 10250),
                ("healthz-port", "healthzPort", 10248),
            ]
            .map(|(flag, field, default)| {
                let field = plan
                    .kubelet_config
                    .get(field)
                    .and_then(|value| port(value.origin.of(&value.text()?)));
                process
                    .items(flag)
                    .find_map(port)
                    .or(field)
                    .unwrap_or(Origin::Default.of(default))
            })
            .into(),
            _ => plan
                .probes(component)
                .map(|probes| process.blame("secure-port").of(probes.port))
                .into_iter()
                .collect(),
        };
        used.extend(
            own.into_iter()
                .filter(|port| port.value != 0)
                .map(|port| (component.program(), port)),
        );
    }
    used.extend(
        judge
            .cluster
            .local_proxy()
            .map(|proxy| ("the local proxy", proxy.port)),
    );
    used.extend(
        judge
            .cluster
            .network
            .kube_proxy
            .iter()
            .flat_map(|_| [10249, 10256].map(|port| ("kube-proxy", Origin::Default.of(port)))),
    );

    let flag = plan
        .get(ApiServer)
        .and_then(|server| server.value("service-node-port-range"));
    let node_ports = flag.and_then(|range| Some(range.origin.of(parse_ports(&range).ok()?)));
    let mut owners = BTreeMap::new();
    for (program, port) in used {
        if let Some((other, origin)) = owners.insert(*port, (program, port.origin)) {
            judge.found(
                &[port.origin, origin],
                format!("{program} and {other} both listen on port {port}"),
                "give one of them another port",
            );
        } else if let Some(range) = node_ports.as_ref().filter(|range| range.contains(&port)) {
            let message = format!("a NodePort Service could take {program}'s port {port}");
            judge.suspect(
                &[range.origin, port.origin],
                message,
                "keep `network.node-ports` clear of the components' ports",
            );
        }
    }
}

/// Certificates and kubeconfigs follow the spec's own keys, and not raw flags.
pub fn contradictions(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    let cluster = judge.cluster;
    let differs = |component: Component, flag: &str, wanted: &dyn Fn(&str) -> bool, key: &str| {
        if let Some(process) = plan
            .get(component)
            .filter(|process| process.blame(flag).span().is_some())
            && !wanted(process.value(flag).as_ref().map_or("", |value| value))
        {
            let message = format!("the certificates and kubeconfigs do not fit this --{flag}");
            judge.found(
                &[process.blame(flag)],
                message,
                format!("set {key} instead"),
            );
        }
    };
    differs(
        ApiServer,
        "secure-port",
        &|port| {
            if port.is_empty() {
                *cluster.api_port == 6443
            } else {
                port == cluster.api_port.to_string()
            }
        },
        "`api-server.port`",
    );
    let first = |ranges: &str| {
        ranges
            .split(',')
            .next()
            .and_then(|range| range.trim().parse::<IpNet>().ok())
            .map(|range| range.network())
    };
    differs(
        ApiServer,
        SERVICES,
        &|ranges| first(ranges) == Some(cluster.network.services.first.network()),
        "`network.services`",
    );
    if let Some(node) = plan.machine.node() {
        let reachable = |address: &str| {
            address
                .parse()
                .ok()
                .is_none_or(|address: IpAddr| address.is_unspecified() || address == node.address())
        };
        differs(
            ApiServer,
            "bind-address",
            &reachable,
            "the node's `address`",
        );
        differs(
            Etcd,
            "name",
            &|name| name == plan.machine.name.to_string(),
            "the node's name",
        );
        let addresses = |list: &str| -> Vec<IpAddr> {
            let host = |item: &str| {
                item.parse::<url::Url>()
                    .ok()
                    .and_then(|url| Some(url.host_str()?.to_owned()))
            };
            list.split(',')
                .filter_map(|item| {
                    host(item)
                        .unwrap_or(item.to_owned())
                        .trim_matches(['[', ']'])
                        .parse()
                        .ok()
                })
                .collect()
        };
        // One value for several nodes is right for one of them at most.
        let has = |node: &Node, address: &IpAddr| node.addresses.iter().any(|own| *own == *address);
        let is_anothers = |address: &IpAddr| {
            !has(node, address) && cluster.nodes().any(|(_, other)| has(other, address))
        };
        let is_not_anothers = |list: &str| !addresses(list).iter().any(is_anothers);
        let by_node = "it in an overlay for one node, or the node's `address`,";
        differs(ApiServer, "advertise-address", &is_not_anothers, by_node);
        differs(Kubelet, "node-ip", &is_not_anothers, by_node);
        for flag in ["advertise-client-urls", "listen-client-urls"] {
            differs(Etcd, flag, &is_not_anothers, by_node);
        }
        let serves = |list: &str, wanted: IpAddr| {
            addresses(list)
                .iter()
                .any(|own| own.is_unspecified() || *own == wanted)
        };
        for flag in ["listen-peer-urls", "initial-advertise-peer-urls"] {
            differs(
                Etcd,
                flag,
                &|list| serves(list, node.address()) || addresses(list).is_empty(),
                "the node's `address`",
            );
        }
        if plan
            .get(ApiServer)
            .is_some_and(|server| server.blame("etcd-servers").span().is_none())
        {
            let is_local = |list: &str| {
                list.contains("//localhost") || serves(list, Ipv4Addr::LOCALHOST.into())
            };
            differs(
                Etcd,
                "listen-client-urls",
                &is_local,
                "a list with https://127.0.0.1:2379",
            );
        }
        if cluster.has_stacked_etcd() {
            differs(
                ApiServer,
                "etcd-servers",
                &|list| !list.contains("http://"),
                "https URLs, or `etcd.external`,",
            );
        }
        differs(
            Kubelet,
            "hostname-override",
            &|name| name.is_empty() || name.eq_ignore_ascii_case(&plan.machine.name),
            "the node's name",
        );
    }
}
