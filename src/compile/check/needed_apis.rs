//! The rule that `--runtime-config` leaves on the APIs that the cluster itself uses.

use super::Checker;
use crate::compile::plan::go_syntax::parse_bool;
use crate::compile::plan::{MachinePlan, Process};
use crate::model::Component::ApiServer;
use crate::report::Origin;

/// Each group and version, with the resources that kubelets, the control plane or the built-in manifests use.
const NEEDED: [(&str, &str); 10] = [
    (
        "api/v1",
        "configmaps namespaces nodes pods secrets serviceaccounts services",
    ),
    ("apps/v1", "daemonsets deployments replicasets statefulsets"),
    ("authentication.k8s.io/v1", "tokenreviews"),
    ("authorization.k8s.io/v1", "subjectaccessreviews"),
    ("coordination.k8s.io/v1", "leases"),
    ("discovery.k8s.io/v1", "endpointslices"),
    ("policy/v1", "poddisruptionbudgets"),
    (
        "rbac.authorization.k8s.io/v1",
        "clusterrolebindings clusterroles rolebindings roles",
    ),
    ("scheduling.k8s.io/v1", "priorityclasses"),
    (
        "storage.k8s.io/v1",
        "csidrivers csinodes csistoragecapacities storageclasses",
    ),
];

const NEEDED_BY_POOLS: (&str, &str) = ("certificates.k8s.io/v1", "certificatesigningrequests");

pub fn served(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(server) = plan
        .get(ApiServer)
        .filter(|server| server.has("runtime-config"))
    else {
        return;
    };
    let for_pools = checker.cluster.pools().next().map(|_| NEEDED_BY_POOLS);
    let mut origins = Vec::new();
    let mut lost = Vec::new();
    for (version, resources) in NEEDED.into_iter().chain(for_pools) {
        let off = resources
            .split(' ')
            .find_map(|resource| turned_off(server, version, resource));
        if let Some(origin) = off {
            origins.push(origin);
            lost.push(version);
        }
    }
    if let Some(first) = lost.first() {
        let message = format!(
            "this turns off APIs that the cluster needs, in {}",
            lost.join(", ")
        );
        let fix = format!("take the item out, or turn each on again, as in `{first}=true`");
        checker.report(&origins, message, fix);
    }
}

/// Returns the origin of the item that turns a resource off. The narrowest key decides, and among equal keys the last
/// one does.
fn turned_off(server: &Process, version: &str, resource: &str) -> Option<Origin> {
    let setting = |wanted: &str| {
        let matching = server.items("runtime-config").filter_map(|item| {
            let (key, on) = item.value.split_once('=').unwrap_or((item.value, ""));
            let key = match key.trim() {
                "v1" | "/v1" => "api/v1",
                other => other,
            };
            (key == wanted).then(|| item.origin.of(parse_bool(on.trim())))
        });
        matching.last()
    };
    let exact = format!("{version}/{resource}");
    let decisive = [exact.as_str(), version, "api/ga", "api/all"]
        .into_iter()
        .find_map(setting)?;
    (decisive.value == Some(false)).then_some(decisive.origin)
}
