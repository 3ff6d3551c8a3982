//! Whether a name resolves through the DNS Service, in a cluster that has what this takes. A kubelet's credentials show
//! the Services, their Endpoints and the node's own pods.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value as Json;

use super::{BackgroundCheck, Part, Problem, cluster, resolver};
use crate::api::Client;
use crate::format::yaml::{items, texts};
use crate::node::kubelet::Settings;

const SYSTEM: &str = "/api/v1/namespaces/kube-system";
const PORT: u16 = 53;
const CONNECT_LIMIT: Duration = Duration::from_millis(500);

pub fn ask(kubelet: &Settings) -> Option<BackgroundCheck<Vec<Problem>>> {
    let name = format!("kubernetes.default.svc.{}", kubelet.cluster_domain()?);
    let (kubeconfig, name_servers) = (kubelet.kubeconfig(), kubelet.cluster_dns());
    Some(BackgroundCheck::start(move || {
        let fault = fault(&cluster::connect(&kubeconfig)?, &name, &name_servers)?;
        Ok(Vec::from_iter(fault.map(|words| Part::Dns.because(words))))
    }))
}

fn fault(client: &Client, name: &str, name_servers: &[IpAddr]) -> Result<Option<String>> {
    let services = client.get(&format!("{SYSTEM}/services"))?.json()?;
    let Some((service, address)) = dns_service(items(&services["items"]), name_servers) else {
        return Ok(None);
    };
    let endpoints = client.get(&format!("{SYSTEM}/endpoints/{}", name_of(service)))?;
    // A new Service has no Endpoints yet.
    let endpoints = endpoints.json().unwrap_or_default();
    // A pod becomes ready by reaching the API's Service, so a ready one shows that Services work.
    let mut cause = None;
    if !lists(&endpoints, "addresses") {
        let local_pods = format!(
            "{SYSTEM}/pods?fieldSelector=spec.nodeName%3D{}",
            cluster::node_name(client)?
        );
        let pods = client.get(&local_pods)?.json()?;
        cause = outage(service, &endpoints, items(&pods["items"]), || {
            reaches_api_service(client)
        });
        if cause.is_none() {
            return Ok(None);
        }
    }
    let server = SocketAddr::new(address, PORT);
    if cause.is_none() && !resolver::has_route(server) {
        cause = Some(
            "the host has no route to the Services: install iproute2, and restart kubebale-host"
                .into(),
        );
    }
    Ok(resolver::resolve(name, server).err().map(|error| {
        let cause = cause.unwrap_or_else(|| format!("{error:#}"));
        format!("{name} does not resolve through the DNS Service at {address}: {cause}")
    }))
}

fn name_of(object: &Json) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// Finds the Service that pods are told to ask. If they ask a cache on the node, that is the one with the usual name.
fn dns_service<'a>(services: &'a [Json], name_servers: &[IpAddr]) -> Option<(&'a Json, IpAddr)> {
    let all = || {
        services.iter().flat_map(|service| {
            let addresses = texts(&service["spec"]["clusterIPs"]);
            addresses.filter_map(move |text| Some((service, text.parse().ok()?)))
        })
    };
    let given = all().find(|(_, address)| name_servers.contains(address));
    given.or_else(|| all().find(|(service, _)| name_of(service) == "kube-dns"))
}

fn lists(endpoints: &Json, field: &str) -> bool {
    let mut subsets = items(&endpoints["subsets"]).iter();
    subsets.any(|subset| !items(&subset[field]).is_empty())
}

/// Says why a Service without a ready pod is a fault. It is none while its pods have no node to run on, or nothing
/// implements Services: the user has yet to add those. `pods` are this node's.
fn outage(
    service: &Json,
    endpoints: &Json,
    pods: &[Json],
    reaches_api_service: impl FnOnce() -> bool,
) -> Option<String> {
    let selector = service["spec"]["selector"]
        .as_object()
        .filter(|labels| !labels.is_empty());
    let is_selected = |pod: &&Json| {
        let has = |(key, value): (&String, &Json)| pod["metadata"]["labels"][key] == *value;
        selector.is_some_and(|labels| labels.iter().all(has))
    };
    let selected = || pods.iter().filter(is_selected);
    let has_failed = |pod: &&Json| pod["status"]["phase"] == "Failed";
    let has_pods = lists(endpoints, "notReadyAddresses")
        || selected().any(|pod| !has_failed(&pod) && pod["status"]["phase"] != "Succeeded");
    if !has_pods {
        // A pod that has failed stays in the API, so it counts only while none has taken its place.
        let pod = selected().find(has_failed)?;
        let words = pod["status"]["message"]
            .as_str()
            .unwrap_or("no reason is given");
        return Some(format!(
            "its pod {} has failed on this node: {words}",
            name_of(pod)
        ));
    }
    let has_proxy = pods
        .iter()
        .any(|pod| pod["metadata"]["labels"]["k8s-app"] == "kube-proxy");
    (has_proxy || reaches_api_service()).then(|| "none of its pods is ready".to_owned())
}

/// Whether the API's Service can be reached, which shows that something does kube-proxy's work.
fn reaches_api_service(client: &Client) -> bool {
    let connect = || {
        let service = client
            .get("/api/v1/namespaces/default/services/kubernetes")
            .ok()?;
        let address = service.json().ok()?["spec"]["clusterIP"]
            .as_str()?
            .parse()
            .ok()?;
        TcpStream::connect_timeout(&SocketAddr::new(address, 443), CONNECT_LIMIT).ok()
    };
    connect().is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn service(name: &str, address: &str) -> Json {
        json!({ "metadata": { "name": name }, "spec": { "clusterIPs": [address], "selector": { "k8s-app": name } } })
    }

    #[test]
    fn the_service_is_the_one_that_pods_ask() {
        let all = [
            service("headless", "None"),
            service("kube-dns", "10.96.0.9"),
            service("own", "10.96.0.10"),
        ];
        let found = |services, given: &str| {
            dns_service(services, &[given.parse().unwrap()]).map(|(service, _)| name_of(service))
        };
        assert_eq!(found(&all, "10.96.0.10"), Some("own"));
        assert_eq!(found(&all, "169.254.20.10"), Some("kube-dns"));
        assert_eq!(found(&all[..1], "10.96.0.10"), None);
    }

    #[test]
    fn pods_that_are_not_ready_are_a_fault_only_where_they_could_be() {
        let pod = |app: &str, phase: &str| json!({ "metadata": { "name": "p", "labels": { "k8s-app": app } }, "status": { "phase": phase, "message": "no room" } });
        let unready = json!({ "subsets": [{ "notReadyAddresses": [{ "ip": "10.244.0.2" }] }] });
        let proxy = || pod("kube-proxy", "Running");
        let (none, not_ready) = (Json::Null, Some("none of its pods is ready"));
        let refused = Some("its pod p has failed on this node: no room");
        for (endpoints, pods, has_replacement, cause) in [
            (&none, vec![proxy()], true, None),
            (&unready, vec![pod("kube-dns", "Running")], false, None),
            (&unready, vec![], true, not_ready),
            (&unready, vec![proxy()], false, not_ready),
            (
                &none,
                vec![proxy(), pod("kube-dns", "Pending")],
                false,
                not_ready,
            ),
            (&none, vec![pod("kube-dns", "Failed")], false, refused),
            (&none, vec![pod("other", "Failed")], true, None),
            (&unready, vec![pod("kube-dns", "Failed")], false, None),
        ] {
            let found = outage(&service("kube-dns", "10.96.0.10"), endpoints, &pods, || {
                has_replacement
            });
            assert_eq!(found.as_deref(), cause, "{endpoints} {pods:?}");
        }
    }
}
