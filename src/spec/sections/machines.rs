//! `[nodes]` and `[pools]`, which share most of their keys.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use serde_json::Value as Json;

use super::condition::ROLE;
use super::labels::{self, Pairs, Taint};
use super::network::Families;
use super::overlays::Overlays;
use super::pki::validity;
use super::reader::At;
use super::settings::Settings;
use crate::model::{Arch, Destination, Name, Period, Platform, Role, limits};
use crate::pki::seal::Recipient;
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::tree::shape::Shape::{Bool, Choice, Foreign, Named, Scalar, Table, Text};
use crate::spec::tree::shape::{Key, Scope, TEXTS, default, names, optional, required};

pub const NODES: Key = required(
    "nodes",
    Named(&Table(&[NODE, MACHINE])),
    "Nodes by name, each with a `role` and an `address`.",
)
.scope(Scope::Cluster);

pub const POOLS: Key = optional(
    "pools",
    Named(&Table(&[POOL, MACHINE])),
    "Groups of unnamed workers that join by TLS bootstrap.",
)
.scope(Scope::Cluster);

const MACHINE: &[Key] = &[
    default(
        "arch",
        Choice(&names(&ARCHES)),
        r#""amd64""#,
        "The processor architecture.",
    )
    .in_base(),
    optional(
        "labels",
        Named(&Scalar),
        "Labels of the Node. The control plane sets those that a kubelet may not set for itself.",
    ),
    optional(
        "taints",
        TEXTS,
        "Taints that the Node registers with, as `key[=value]:Effect`.",
    ),
    optional(
        "recipient",
        Text,
        "The public key that [`seal`](../guides/shipping.md#sealing) encrypts this machine's archive to. It is the machine's SSH host key, or an age recipient.",
    ),
    optional(
        "vars",
        Foreign,
        "Your own values, which templates read as `node.vars`.",
    )
    .sensitive(),
];

const NODE: &[Key] = &[
    required("role", ROLE, "What the node runs.").in_base(),
    required(
        "address",
        TEXTS,
        "The node's IP address; one of each family for dual stack; or `auto`, for `firstboot`.",
    ),
    default(
        "schedulable",
        Bool,
        "false",
        "Lets a control-plane node run workloads.",
    )
    .in_base(),
    optional(
        "ssh",
        Text,
        "The SSH destination at which `deploy` reaches the node, such as `core@cp-1.example.com`. The default is the node's first address.",
    ),
];

const POOL: &[Key] = &[
    default(
        "token-validity",
        Text,
        r#""7d""#,
        "How long the bootstrap token in the pool's archive is valid. Until then, whoever has it can join under any node name.",
    ),
    required(
        "serving-certs",
        Choice(&names(&IS_VERIFIED)),
        "`approver`: the cluster runs an approver of kubelet serving certificates. `unverified`: the API server verifies no kubelet.",
    ),
];

const ARCHES: [(&str, Arch); 2] = [("amd64", Arch::Amd64), ("arm64", Arch::Arm64)];

const IS_VERIFIED: [(&str, bool); 2] = [("approver", true), ("unverified", false)];

/// A named node, or a pool of unnamed ones.
pub struct Machine {
    pub name: Sourced<Name>,
    pub platform: Platform,
    pub kind: Kind,
    pub labels: Pairs,
    pub taints: Vec<Sourced<Taint>>,
    pub vars: Json,
    pub recipient: Option<Sourced<Recipient>>,
    pub settings: Arc<Settings>,
}

pub enum Kind {
    Node(Node),
    Pool(Pool),
}

pub struct Node {
    pub addresses: Families<IpAddr>,
    /// With `address = "auto"`, `addresses` is a stand-in until `firstboot` finds the real address.
    pub automatic: bool,
    pub schedulable: bool,
    pub ssh: Option<Sourced<Destination>>,
}

pub struct Pool {
    pub token_validity: Period,
    pub verified: bool,
}

impl Machine {
    pub fn node(&self) -> Option<&Node> {
        if let Kind::Node(node) = &self.kind {
            Some(node)
        } else {
            None
        }
    }

    pub fn pool(&self) -> Option<&Pool> {
        if let Kind::Pool(pool) = &self.kind {
            Some(pool)
        } else {
            None
        }
    }

    /// Returns the node, if it belongs to the control plane.
    pub fn control_plane(&self) -> Option<&Node> {
        self.node()
            .filter(|_| self.platform.role == Role::ControlPlane)
    }

    pub fn kind_name(&self) -> &'static str {
        if self.node().is_some() {
            "node"
        } else {
            "pool"
        }
    }

    /// Returns the name of the machine's output, such as `node-cp-1`.
    pub fn output(&self) -> String {
        format!("{}-{}", self.kind_name(), self.name)
    }
}

impl Node {
    pub fn address(&self) -> IpAddr {
        *self.addresses.first
    }
}

/// This address is reserved for documentation (RFC 5737), so it lies in no cluster's ranges.
const STAND_IN: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

pub(super) fn read(root: At<'_>, overlays: &mut Overlays<'_>) -> Vec<Machine> {
    let nodes = root
        .get("nodes")
        .entries()
        .map(|(name, at)| (name, at, Kind::Node(node(at))));
    let pools = root
        .get("pools")
        .entries()
        .map(|(name, at)| (name, at, Kind::Pool(pool(at))));
    let mut machines = Vec::new();
    for (name, at, kind) in nodes.chain(pools) {
        if machines.len() == limits::MACHINES {
            let problem = format!(
                "the spec passes the limit of {} nodes and pools",
                limits::MACHINES
            );
            at.report.invalid(
                name.origin,
                Invalid::new(problem, "use a pool for workers that are alike"),
            );
            return Vec::new();
        }
        let role = match kind {
            Kind::Node(_) => *at.get("role").choice_or(&Role::CHOICES, Role::Worker),
            Kind::Pool(_) => Role::Worker,
        };
        machines.push(Machine {
            name: at
                .accept(name.origin, name.parse())
                .unwrap_or(Origin::Rejected.of(Name::default())),
            platform: Platform {
                role,
                arch: *at.get("arch").choice_or(&ARCHES, Arch::Amd64),
            },
            kind,
            labels: labels::labels(at.get("labels")),
            taints: at.get("taints").parse_all(),
            vars: at.get("vars").document().to_json(),
            recipient: at.get("recipient").parse(),
            settings: overlays.settings(role, Some(&name)),
        });
    }
    if roles_are_known(root)
        && !machines
            .iter()
            .any(|machine| machine.control_plane().is_some())
    {
        let why = Invalid::new(
            "the cluster has no control-plane node",
            "give a node `role = \"control-plane\"`",
        );
        root.report.invalid(root.get("nodes").key(), why);
    }
    machines
}

pub(super) fn roles_are_known(root: At<'_>) -> bool {
    let mut nodes = root.get("nodes").entries();
    nodes.all(|(_, node)| node.get("role").present().is_some())
}

fn node(at: At<'_>) -> Node {
    let address = at.get("address");
    let automatic =
        matches!(&address.texts()[..], [only] if only.trim().eq_ignore_ascii_case("auto"));
    let addresses = if automatic {
        Families::one(address.origin().of(STAND_IN))
    } else {
        Families::read(address, parse_address, |address| address.is_ipv4())
            .unwrap_or(Families::one(Origin::Rejected.of(STAND_IN)))
    };
    Node {
        addresses,
        automatic,
        schedulable: at.get("schedulable").truth(),
        ssh: at.get("ssh").parse(),
    }
}

fn pool(at: At<'_>) -> Pool {
    Pool {
        token_validity: *validity(at.get("token-validity")),
        verified: *at.get("serving-certs").choice_or(&IS_VERIFIED, true),
    }
}

pub(super) fn parse_address(text: &str) -> Result<IpAddr, Invalid> {
    let fix = "write the node's own IP address, without a prefix length, port or leading zeros";
    let address: IpAddr = text
        .trim_matches(['[', ']'])
        .parse()
        .map_err(|_| Invalid::new(format!("{text:?} is not an IP address"), fix))?;
    let address = address.to_canonical();
    let local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    if local || address.is_loopback() || address.is_unspecified() || address.is_multicast() {
        let fix = "Kubernetes refuses loopback, link-local and multicast addresses: use one that pods can reach";
        return Err(Invalid::new(
            format!("{address} cannot be a node's address"),
            fix,
        ));
    }
    Ok(address)
}
