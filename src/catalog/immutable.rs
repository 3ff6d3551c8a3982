//! The fields of the built-in kinds that the API server does not let change. tests/e2e/catalog_objects.rs checks the
//! table against the real servers.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use crate::model::{ObjectName, parse_quantity};

#[derive(Clone, Copy)]
enum Rule {
    Fixed,
    /// The field is fixed, and an absent one equals this default in JSON.
    FixedOr(&'static str),
    /// The field may be added, and is fixed from then on.
    FixedOnceSet,
    /// The server picks a value if the field is absent, and keeps the value if the field is removed.
    Allocated,
}
use Rule::{Allocated, Fixed, FixedOnceSet, FixedOr};

const RBAC: &str = "rbac.authorization.k8s.io";
const STORAGE: &str = "storage.k8s.io";

/// Each row has an API group, some of its kinds, their fields, and the rule for those fields.
#[rustfmt::skip]
const TABLE: &[(&str, &str, &str, Rule)] = &[
    ("", "Node", "spec.podCIDR spec.providerID", FixedOnceSet),
    ("", "PersistentVolume", "spec.csi spec.fc spec.flexVolume spec.hostPath spec.iscsi spec.local spec.nfs", Fixed),
    ("", "PersistentVolume", "spec.awsElasticBlockStore spec.azureDisk spec.azureFile spec.cinder", Fixed),
    ("", "PersistentVolume", "spec.cephfs spec.gcePersistentDisk spec.portworxVolume spec.rbd spec.vsphereVolume", Fixed),
    ("", "PersistentVolume", "spec.nodeAffinity", FixedOnceSet),
    ("", "PersistentVolume PersistentVolumeClaim", "spec.volumeMode", FixedOr(r#""Filesystem""#)),
    ("", "PersistentVolumeClaim", "spec.accessModes spec.dataSource spec.dataSourceRef spec.selector", Fixed),
    ("", "PersistentVolumeClaim", "spec.storageClassName spec.volumeName", FixedOnceSet),
    ("", "ResourceQuota", "spec.scopes", Fixed),
    ("", "Secret", "type", FixedOr(r#""Opaque""#)),
    ("apiextensions.k8s.io", "CustomResourceDefinition", "spec.names.kind spec.scope", Fixed),
    ("apps", "ControllerRevision", "data", Fixed),
    ("apps", "DaemonSet Deployment ReplicaSet StatefulSet", "spec.selector", Fixed),
    ("apps", "StatefulSet", "spec.serviceName spec.volumeClaimTemplates", Fixed),
    ("apps", "StatefulSet", "spec.podManagementPolicy", FixedOr(r#""OrderedReady""#)),
    ("batch", "Job", "spec.backoffLimitPerIndex spec.managedBy spec.podFailurePolicy", Fixed),
    ("batch", "Job", "spec.selector spec.successPolicy", Fixed),
    ("batch", "Job", "spec.completionMode", FixedOr(r#""NonIndexed""#)),
    ("batch", "Job", "spec.completions", FixedOr("1")),
    ("discovery.k8s.io", "EndpointSlice", "addressType", Fixed),
    ("networking.k8s.io", "IngressClass", "spec.controller", Fixed),
    ("node.k8s.io", "RuntimeClass", "handler", Fixed),
    (RBAC, "ClusterRoleBinding RoleBinding", "roleRef.kind roleRef.name", Fixed),
    ("resource.k8s.io", "ResourceClaim ResourceClaimTemplate", "spec", Fixed),
    ("scheduling.k8s.io", "PriorityClass", "preemptionPolicy", FixedOr(r#""PreemptLowerPriority""#)),
    ("scheduling.k8s.io", "PriorityClass", "value", FixedOr("0")),
    (STORAGE, "CSIDriver", "spec.attachRequired", FixedOr("true")),
    (STORAGE, "CSIDriver", "spec.volumeLifecycleModes", FixedOr(r#"["Persistent"]"#)),
    (STORAGE, "CSIStorageCapacity", "nodeTopology storageClassName", Fixed),
    (STORAGE, "StorageClass", "parameters provisioner", Fixed),
    (STORAGE, "StorageClass", "reclaimPolicy", FixedOr(r#""Delete""#)),
    (STORAGE, "StorageClass", "volumeBindingMode", FixedOr(r#""Immediate""#)),
    (STORAGE, "VolumeAttachment", "spec", Fixed),
    (STORAGE, "VolumeAttributesClass", "driverName parameters", Fixed),
];

/// Returns the fields that keep the API server of Kubernetes 1.`minor` from making this change in place.
pub fn refused_fields(name: &ObjectName, old: &Json, new: &Json, minor: u16) -> Vec<String> {
    let old = &as_stored(name, old);
    let new = &as_stored(name, new);
    let mut rules = Vec::new();
    for (group, kinds, fields, rule) in TABLE {
        if kinds.split(' ').any(|kind| name.is(group, kind)) {
            rules.extend(fields.split(' ').map(|field| (field, *rule)));
        }
    }
    let mut refused = Vec::new();
    match (name.group.as_str(), name.kind.as_str()) {
        ("", "ConfigMap" | "Secret") if old["immutable"] == true => {
            rules.extend(["binaryData", "data", "immutable"].map(|field| (field, Fixed)));
        }
        ("", "PersistentVolumeClaim") if shrinks(old, new) => refused.push(STORAGE_REQUEST.into()),
        ("", "Pod") => refused = of_pod(&old["spec"], &new["spec"]),
        ("", "Service") => rules.extend(service_rules(old, new)),
        ("batch", "Job") if refuses_job_template(&old["spec"], &new["spec"], minor) => {
            refused.push("spec.template".into());
        }
        (STORAGE, "CSIDriver") if minor < 30 => rules.extend([
            (
                "spec.fsGroupPolicy",
                FixedOr(r#""ReadWriteOnceWithFSType""#),
            ),
            ("spec.podInfoOnMount", FixedOr("false")),
        ]),
        ("apps", "StatefulSet") if minor < 33 => {
            rules.push(("spec.revisionHistoryLimit", FixedOr("10")));
        }
        _ => {}
    }
    rules.retain(|(field, rule)| rule.refuses(at(old, field), at(new, field)));
    refused.extend(rules.iter().map(|(field, _)| (*field).to_owned()));
    refused
}

impl Rule {
    fn refuses(self, old: &Json, new: &Json) -> bool {
        old != new
            && match self {
                Fixed => true,
                FixedOr(default) => {
                    let default = serde_json::from_str(default).unwrap_or(Json::Null);
                    ![old, new]
                        .into_iter()
                        .all(|value| value.is_null() || *value == default)
                }
                FixedOnceSet => !old.is_null(),
                Allocated => !new.is_null(),
            }
    }
}

fn at<'a>(object: &'a Json, field: &str) -> &'a Json {
    field.split('.').fold(object, |table, key| &table[key])
}

/// Normalises an object, so that two spellings which the server stores alike compare equal.
fn as_stored(name: &ObjectName, object: &Json) -> Json {
    let mut stored = without_empty(object);
    if !stored.is_object() {
        return stored;
    }
    if name.is("", "ConfigMap") {
        stored["data"] = entries(&object["data"]).collect::<Json>();
    } else if name.is("", "Secret") {
        let encode = |text: Json| BASE64_STANDARD.encode(text.as_str().unwrap_or_default());
        let texts = entries(&object["stringData"]).map(|(key, text)| (key, encode(text).into()));
        stored["data"] = entries(&object["data"]).chain(texts).collect::<Json>();
    } else if let Some(Json::Array(claims)) = stored.pointer_mut("/spec/volumeClaimTemplates") {
        for claim in claims.iter_mut().filter(|claim| claim["spec"].is_object()) {
            *claim = json!({ "metadata": claim["metadata"], "spec": claim["spec"] });
            if claim["spec"]["volumeMode"].is_null() {
                claim["spec"]["volumeMode"] = "Filesystem".into();
            }
        }
    } else if name.is("", "Service") && stored["spec"].is_object() {
        let spec = &mut stored["spec"];
        if spec["clusterIP"].is_null() {
            let first = spec.pointer("/clusterIPs/0").cloned();
            spec["clusterIP"] = first.unwrap_or_default();
        }
    }
    stored
}

fn entries(table: &Json) -> impl Iterator<Item = (String, Json)> {
    table.as_object().cloned().into_iter().flatten()
}

/// Removes empty strings, lists and tables, which Go's types cannot tell from absent ones.
fn without_empty(value: &Json) -> Json {
    match value {
        Json::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(key, field)| (key, without_empty(field)));
            let kept: BTreeMap<_, _> = fields.filter(|(_, field)| !field.is_null()).collect();
            if kept.is_empty() {
                Json::Null
            } else {
                kept.into_iter().collect()
            }
        }
        Json::Array(items) if items.is_empty() => Json::Null,
        Json::Array(items) => items.iter().map(without_empty).collect(),
        Json::String(text) if text.is_empty() => Json::Null,
        other => other.clone(),
    }
}

/// Returns the rules for the fields that a Service gains and loses with its type.
fn service_rules(old: &Json, new: &Json) -> Vec<(&'static str, Rule)> {
    let types = [old, new].map(|service| &service["spec"]["type"]);
    let mut rules = Vec::new();
    if types.iter().all(|kind| *kind != "ExternalName") {
        rules.push(("spec.clusterIP", Allocated));
    }
    if types.iter().all(|kind| *kind == "LoadBalancer") {
        rules.push(("spec.loadBalancerClass", Fixed));
        if old["spec"]["externalTrafficPolicy"] == "Local" {
            rules.push(("spec.healthCheckNodePort", Allocated));
        }
    }
    rules
}

/// A Job's template is fixed, but a suspended Job may change where its pods go, and from 1.36 their containers'
/// resources.
fn refuses_job_template(old: &Json, new: &Json, minor: u16) -> bool {
    const SCHEDULING: [&str; 6] = [
        "/metadata/annotations",
        "/metadata/labels",
        "/spec/affinity/nodeAffinity",
        "/spec/nodeSelector",
        "/spec/schedulingGates",
        "/spec/tolerations",
    ];
    if old["suspend"] != true {
        return old["template"] != new["template"];
    }
    let fixed_part = |job: &Json| {
        let mut template = job["template"].clone();
        let mut open = Vec::from(SCHEDULING.map(String::from));
        if minor >= 36 {
            for list in ["containers", "initContainers"] {
                let count = template["spec"][list].as_array().map_or(0, Vec::len);
                open.extend((0..count).map(|index| format!("/spec/{list}/{index}/resources")));
            }
        }
        for pointer in open {
            template.pointer_mut(&pointer).map(Json::take);
        }
        without_empty(&template)
    };
    fixed_part(old) != fixed_part(new)
}

/// Returns a Pod's refused fields. A Pod may only change its images, shorten its deadline, gain tolerations, and lose
/// scheduling gates.
fn of_pod(old: &Json, new: &Json) -> Vec<String> {
    let items = |list: &Json| list.as_array().cloned().unwrap_or_default();
    let is_within = |few: &Json, many: &Json| {
        let many = items(many);
        items(few).iter().all(|item| many.contains(item))
    };
    let without_images = |containers: &Json| {
        let mut containers = items(containers);
        for container in containers.iter_mut().filter_map(Json::as_object_mut) {
            container.remove("image");
        }
        containers
    };
    let is_refused = |field: &String| {
        let (old, new) = (&old[field], &new[field]);
        match field.as_str() {
            "activeDeadlineSeconds" => {
                let [old, new] = [old, new].map(|seconds| seconds.as_u64().unwrap_or(u64::MAX));
                new > old
            }
            "containers" | "initContainers" => without_images(old) != without_images(new),
            "schedulingGates" => !is_within(new, old),
            "tolerations" => !is_within(old, new),
            _ => old != new,
        }
    };
    let fields = entries(old).chain(entries(new)).map(|(field, _)| field);
    let refused = BTreeSet::from_iter(fields).into_iter().filter(is_refused);
    refused.map(|field| format!("spec.{field}")).collect()
}

const STORAGE_REQUEST: &str = "spec.resources.requests.storage";

fn shrinks(old: &Json, new: &Json) -> bool {
    let [old, new] = [old, new].map(|claim| bytes(at(claim, STORAGE_REQUEST)));
    old.zip(new).is_some_and(|(old, new)| new < old)
}

fn bytes(quantity: &Json) -> Option<f64> {
    let parsed = quantity.as_str().and_then(parse_quantity);
    parsed.or(quantity.as_f64())
}
