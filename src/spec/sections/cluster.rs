//! `[cluster]`.

use std::sync::Arc;

use super::local_proxy::LocalProxy;
use super::machines::Machine;
use super::reader::At;
use super::vip::Vip;
use crate::catalog::Catalog;
use crate::model::{Endpoint, Version};
use crate::report::{Origin, Sourced};
use crate::spec::tree::shape::Shape::{Choice, File, Scalar, Table, Text};
use crate::spec::tree::shape::{Key, Scope, default, names, optional, required};

pub const SECTION: Key = required(
    "cluster",
    Table(&[CLUSTER]),
    "It holds `name` and `kubernetes`.",
)
.scope(Scope::Cluster)
.in_base();

const CLUSTER: &[Key] = &[
    required(
        "name",
        Text,
        "Names the archives, and takes part in every key. It cannot change.",
    ),
    required(
        "kubernetes",
        Text,
        "An exact version from 1.29.0 on, such as `1.34.3`.",
    ),
    optional(
        "release",
        Scalar,
        "Your own version of what is built, such as `2.1.0`. The index, the SBOM, the provenance and `status` show it, and an appliance needs it.",
    ),
    optional(
        "endpoint",
        Text,
        "Where clients reach the API, as `host[:port]`. The default is `vip.address`, or the only control-plane node. The default port is `api-server.port`.",
    ).private(),
    default(
        "domain",
        Text,
        r#""cluster.local""#,
        "The DNS domain of Services.",
    ),
    default(
        "api-access",
        Choice(&names(&ACCESS)),
        r#""direct""#,
        "How nodes reach the API. With `direct`, control-plane nodes use their own API server, and workers use the endpoint. With `prefer-local`, each node runs an HAProxy on its loopback address. With `endpoint`, every node uses the endpoint.",
    ),
    optional(
        "catalog",
        File,
        "A file that `kubebale catalog` wrote, used instead of the built-in catalog of flags and feature gates.",
    ),
];

/// Each choice is a constructor, since `prefer-local` also takes the settings of its proxy.
const ACCESS: [(&str, WithProxy); 3] = [
    ("direct", |_| ApiAccess::Direct),
    ("prefer-local", ApiAccess::PreferLocal),
    ("endpoint", |_| ApiAccess::Endpoint),
];

type WithProxy = fn(LocalProxy) -> ApiAccess;

#[derive(Clone, Copy)]
pub enum ApiAccess {
    Direct,
    PreferLocal(LocalProxy),
    Endpoint,
}

pub(super) fn api_access(root: At<'_>) -> Sourced<ApiAccess> {
    let proxy = LocalProxy::read(root.get("local-proxy"));
    let access = root
        .get("cluster.api-access")
        .choice_or(&ACCESS, ApiAccess::PreferLocal);
    access.map(|with_proxy| with_proxy(proxy))
}

pub(super) fn catalog(at: At<'_>, version: Version) -> Arc<Catalog> {
    let file = at.value().and_then(|value| at.files.public(value));
    let given = file.and_then(|file| {
        at.accept(
            file.origin,
            file.text().and_then(|text| Catalog::parse(&text, version)),
        )
    });
    given.map_or_else(
        || Catalog::built_in(version.minor).clone(),
        |given| given.value,
    )
}

/// Reads the API's endpoint, or picks the default. Returns `None` if there is no control-plane node.
pub(super) fn endpoint(
    root: At<'_>,
    servers: &[&Machine],
    port: u16,
    access: ApiAccess,
    vip: Option<&Vip>,
) -> Option<Sourced<Endpoint>> {
    let at = root.get("cluster.endpoint");
    let first_server = Endpoint::at(servers.first()?.node()?.address(), port);
    if !at.is_absent() {
        let given = at
            .text()
            .and_then(|text| at.accept(text.origin, Endpoint::parse(&text, port)));
        return Some(given.unwrap_or(Origin::Rejected.of(first_server)));
    }
    if let Some(vip) = vip {
        return Some(vip.address.map(|address| Endpoint::at(address, port)));
    }
    if let Some(second) = servers.get(1)
        && !root.get("vip").is_rejected()
        && !matches!(access, ApiAccess::PreferLocal(_))
    {
        root.report.error("missing-key", &[root.get("cluster").key(), second.name.origin], "several control-plane nodes need an endpoint",
"give them an address in [vip], set `endpoint` to their load balancer in [cluster], or `api-access = \"prefer-local\"` to need none");
    }
    Some(Origin::Default.of(first_server))
}
