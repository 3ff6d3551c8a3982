//! The rule that the defaults of admission plugins do not keep out the pods of kube-system.

use serde_json::Value as Json;

use super::Checker;
use super::plugin_ranges::objects;
use crate::compile::plan::MachinePlan;
use crate::format::yaml::{self, texts};
use crate::model::Component::ApiServer;
use crate::spec::{Cluster, Value};

const FILE: &str = "admission-control-config-file";
const NAMESPACE: &str = "kube-system";

pub fn admitted(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(server) = plan.get(ApiServer) else {
        return;
    };
    let lists = |flag: &str, name: &str| server.items(flag).any(|plugin| plugin.value == name);
    if !lists("disable-admission-plugins", "PodSecurity")
        && let Some(config) = configuration(plan, "PodSecurity")
    {
        pod_security(&config, checker);
    }
    if lists("enable-admission-plugins", "PodNodeSelector")
        && let Some(config) = configuration(plan, "PodNodeSelector")
    {
        node_selector(&config, checker);
    }
}

/// Reads a plugin's configuration from the admission file, or from the file that its entry names.
fn configuration(plan: &MachinePlan<'_>, plugin: &str) -> Option<Value> {
    let file = plan.document(ApiServer, FILE)?;
    let is_wanted = |entry: &&Value| {
        entry
            .get("name")
            .is_some_and(|name| name.to_json() == plugin)
    };
    let entry = file.get("plugins")?.items().iter().find(is_wanted)?;
    if let Some(inline) = entry.get("configuration") {
        return Some(inline.clone());
    }
    let outer = plan.get(ApiServer)?.value(FILE)?;
    let path = std::path::Path::new(outer.as_str())
        .parent()?
        .join(entry.get("path")?.text()?);
    let (_, named) = plan.file_seen_by(ApiServer, path.to_str()?)?;
    let documents = yaml::read(&named.content.user_text()?).ok()?;
    Some(Value::from_json(documents.first()?, named.origin))
}

/// A label or annotation that the user's manifests give kube-system.
fn namespace_setting<'a>(cluster: &'a Cluster, table: &str, key: &str) -> Option<&'a str> {
    let setting = |object: &'a Json| {
        let is_wanted = object["kind"] == "Namespace" && object["metadata"]["name"] == NAMESPACE;
        object["metadata"][table][key]
            .as_str()
            .filter(|_| is_wanted)
    };
    objects(cluster)
        .into_iter()
        .rev()
        .find_map(|(_, object)| setting(object))
}

fn pod_security(config: &Value, checker: &Checker<'_>) {
    let Some(default) = config.find("defaults.enforce") else {
        return;
    };
    let label = namespace_setting(
        checker.cluster,
        "labels",
        "pod-security.kubernetes.io/enforce",
    );
    let Some(level) = label.map(str::to_owned).or(default.text()) else {
        return;
    };
    let exemptions = &config.to_json()["exemptions"];
    let is_exempt = |list: &str, name: &str| texts(&exemptions[list]).any(|exempt| exempt == name);
    if !["baseline", "restricted"].contains(&level.as_str()) || is_exempt("namespaces", NAMESPACE) {
        return;
    }
    let is_checked = |controller: &str| {
        !is_exempt(
            "usernames",
            &format!("system:serviceaccount:{NAMESPACE}:{controller}"),
        )
    };
    let network = &checker.cluster.network;
    let refuses = |pods: &str| format!("the level {level} refuses {pods}");
    let fix = "add \"kube-system\" to PodSecurity's `exemptions.namespaces`";
    if network.kube_proxy.is_some() && is_checked("daemon-set-controller") {
        checker.report(&[default.origin], refuses("kube-proxy's pods"), fix);
    } else if network.coredns && level == "restricted" && is_checked("replicaset-controller") {
        checker.report(&[default.origin], refuses("CoreDNS's pods"), fix);
    } else {
        let pods = "the control plane's mirror pods, so the API would not show them";
        checker.warn(&[default.origin], refuses(pods), fix);
    }
}

fn node_selector(config: &Value, checker: &Checker<'_>) {
    const ANNOTATION: &str = "scheduler.alpha.kubernetes.io/node-selector";
    let Some(default) = config.find("podNodeSelectorPluginConfig.clusterDefaultNodeSelector")
    else {
        return;
    };
    if default.text().is_some_and(|selector| !selector.is_empty())
        && checker.cluster.network.kube_proxy.is_some()
        && namespace_setting(checker.cluster, "annotations", ANNOTATION).is_none()
    {
        checker.warn(
            &[default.origin],
            "this also keeps kube-proxy off every node that it does not select",
            format!("give kube-system an empty annotation {ANNOTATION} in a bootstrap manifest"),
        );
    }
}
