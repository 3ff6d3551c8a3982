//! Admission plugins, their configuration, and the policy behind `images.allowed-registries`.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::Feature;
use crate::compile::plan::{Content, MachinePlan};
use crate::model::Component::ApiServer;
use crate::spec::{Cluster, Data, Image, Value};

pub const PLUGINS: Feature = Feature::new("admission", plugins);
pub const ALLOWED_REGISTRIES: Feature = Feature::new("allowed-registries", allowed_registries);

fn plugins(plan: &mut MachinePlan<'_>) {
    let settings = &plan.settings().api_server;
    for (name, on) in &settings.plugins {
        let [add, remove] = if on.value {
            ["enable", "disable"]
        } else {
            ["disable", "enable"]
        }
        .map(|list| format!("{list}-admission-plugins"));
        plan.edit_for(ApiServer, on.origin)
            .remove_item(&remove, name)
            .add_item(&add, name);
    }
    let (Some((first, _)), Some(_)) = (settings.plugin_configs.first(), plan.get(ApiServer)) else {
        return;
    };
    let entries = settings.plugin_configs.iter().map(|(name, own)| {
        let mut entry = Value::from_json(&json!({ "name": name.value }), name.origin);
        let mut configuration = Value::from_json(&header(name), name.origin);
        configuration.cover(own);
        entry.set("configuration", configuration);
        entry
    });
    let mut config = Value::from_json(
        &json!({ "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration" }),
        plan.feature,
    );
    config.set(
        "plugins",
        Value::new(Data::List(entries.collect()), first.origin),
    );
    plan.configure_api_server(
        "admission-control-config-file",
        first.origin,
        "admission.yaml",
        Content::Document(config),
    );
}

/// The type of a plugin's configuration, which the user may then leave out.
fn header(plugin: &str) -> Json {
    let (version, kind) = match plugin {
        "PodSecurity" => (
            "pod-security.admission.config.k8s.io/v1",
            "PodSecurityConfiguration",
        ),
        "EventRateLimit" => ("eventratelimit.admission.k8s.io/v1alpha1", "Configuration"),
        "PodTolerationRestriction" => (
            "podtolerationrestriction.admission.k8s.io/v1alpha1",
            "Configuration",
        ),
        "ResourceQuota" => ("apiserver.config.k8s.io/v1", "ResourceQuotaConfiguration"),
        "ValidatingAdmissionWebhook" | "MutatingAdmissionWebhook" => (
            "apiserver.config.k8s.io/v1",
            "WebhookAdmissionConfiguration",
        ),
        _ => return json!({}),
    };
    json!({ "apiVersion": version, "kind": kind })
}

/// The user's prefixes, and the repositories of the cluster's own images.
pub fn allowed_prefixes(cluster: &Cluster, built_in: &BTreeSet<Image>) -> Vec<String> {
    let own = built_in
        .iter()
        .map(|image| cluster.images.names(*image).on_node.repository());
    cluster
        .images
        .allowed
        .iter()
        .map(|prefix| prefix.0.clone())
        .chain(own)
        .collect()
}

fn allowed_registries(plan: &mut MachinePlan<'_>) {
    const NAME: &str = "kubebale-allowed-registries";
    let cluster = plan.context.cluster;
    if cluster.images.allowed.is_empty() || plan.get(ApiServer).is_none() {
        return;
    }
    let version = if cluster.version.minor == 29 {
        "admissionregistration.k8s.io/v1beta1"
    } else {
        "admissionregistration.k8s.io/v1"
    };
    if cluster.version.minor == 29 {
        plan.edit(ApiServer)
            .gate("ValidatingAdmissionPolicy", true)
            .add_item("runtime-config", format!("{version}=true"));
    }
    let images = |pod: &str| {
        let lists = ["containers", "initContainers", "ephemeralContainers"];
        lists
            .map(|list| {
                format!("(has({pod}.spec.{list}) ? {pod}.spec.{list}.map(c, c.image) : [])")
            })
            .join(" + ")
    };
    // A colon after a bare host would start a port, and so name another registry.
    let starts = allowed_prefixes(cluster, &plan.built_in_images)
        .into_iter()
        .flat_map(|prefix| {
            let ends = if prefix.contains('/') { "/:@" } else { "/" };
            ends.chars().map(move |end| format!("{prefix}{end}"))
        });
    let variables = [
        // An update may keep what a pod already has, or old pods could never lose their finalizers.
        ("kept", format!("request.operation == 'UPDATE' ? {} : []", images("oldObject"))),
        ("added", format!("({}).filter(i, !(i in variables.kept))", images("object"))),
        ("full", "variables.added.map(i, i.matches('^([^/]*[.:][^/]*|localhost)/') ? i : (i.contains('/') ? 'docker.io/' : 'docker.io/library/') + i)".into()),
        ("refused", format!("variables.full.filter(i, !{}.exists(p, (i.contains('@') || i.matches(':[^/]*$') ? i : i + ':').startsWith(p)))", starts.collect::<Json>())),
    ];
    let spec = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["pods", "pods/ephemeralcontainers"] }],
        },
        "variables": variables.map(|(name, expression)| json!({ "name": name, "expression": expression })),
        "validations": [{
            "expression": "size(variables.refused) == 0",
            "messageExpression": "'the image ' + string(variables.refused[0]) + ' is not from an allowed registry'",
        }],
    });
    let object = |kind: &str, spec: Json| json!({ "apiVersion": version, "kind": kind, "metadata": { "name": NAME }, "spec": spec });
    let binding = object(
        "ValidatingAdmissionPolicyBinding",
        json!({ "policyName": NAME, "validationActions": ["Deny"] }),
    );
    plan.bootstrap(
        "15-allowed-registries",
        vec![object("ValidatingAdmissionPolicy", spec), binding],
        Vec::new(),
    );
}
