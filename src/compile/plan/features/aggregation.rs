//! `[api-services]`: an APIService, and a serving certificate that the aggregator verifies.

use std::sync::Arc;

use serde_json::json;

use super::Feature;
use crate::compile::plan::{KeyRef, MachinePlan};
use crate::model::Host;
use crate::pki::{Ca, Usage};

pub const FEATURE: Feature = Feature::new("aggregation", edit);

fn edit(plan: &mut MachinePlan<'_>) {
    let (context, cluster) = (plan.context, plan.context.cluster);
    if cluster.api_services.is_empty() || plan.machine.control_plane().is_none() {
        return;
    }
    let (mut all, mut fills, mut served) = (Vec::new(), Vec::new(), Vec::new());
    for api in &cluster.api_services {
        let (namespace, service) = (&api.namespace, &api.service);
        // Several versions may share one Service, and so one certificate.
        if !served.contains(&(namespace, service)) {
            served.push((namespace, service));
            let name = format!("{service}.{namespace}.svc");
            let hosts = [format!("{name}.{}", cluster.domain), name.clone()].map(Host::Name);
            let leaf = Arc::new(
                context
                    .leaf(context.owner("api-service", &api.name), "serving", &name)
                    .serving(Usage::Server, hosts),
            );
            all.push(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": namespace } }));
            let place = |file: &str| format!("/{}/data/{file}", all.len());
            fills.extend([
                KeyRef::Certificate(leaf.clone()).base64_at(place("tls.crt")),
                KeyRef::PrivateKey(leaf).base64_at(place("tls.key")),
            ]);
            let metadata =
                json!({ "name": format!("{service}-serving-cert"), "namespace": namespace });
            all.push(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/tls", "data": {} }));
        }
        fills
            .push(KeyRef::Trust(Ca::Kubernetes).base64_at(format!("/{}/spec/caBundle", all.len())));
        all.push(json!({
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": { "name": api.name.value },
            "spec": {
                "group": api.group,
                "version": api.version,
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
                "service": { "namespace": namespace, "name": service, "port": api.port },
            },
        }));
    }
    plan.bootstrap("40-api-services", all, fills);
}
