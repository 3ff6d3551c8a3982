//! The rule that each claim has a class or a volume to serve it.

use serde_json::Value as Json;

use super::Checker;
use super::workloads::{self, Object, config_texts, pod_spec};
use crate::compile::plan::Plan;
use crate::format::yaml::{self, items};

/// Words in the name of a chart that may turn out to hold a class or a volume.
const TOPICS: [&str; 17] = [
    "ceph",
    "csi",
    "directpv",
    "linstor",
    "longhorn",
    "nfs",
    "openebs",
    "piraeus",
    "portworx",
    "provisioner",
    "pv",
    "rook",
    "storage",
    "storageclass",
    "topolvm",
    "volume",
    "volumes",
];

/// Programs that create classes or volumes once they run, so that the spec has no object for those.
const PROVISIONERS: [&str; 5] = [
    "local-volume-provisioner",
    "longhorn-manager",
    "lvms-operator",
    "portworx-operator",
    "px-operator",
];

const WAYS_OUT: &str =
    "run `kubebale init --addon local-storage`, or add a StorageClass or a PersistentVolume";
const WAIVER: &str = "if storage is installed in another way, add \"unserved-claim\" to `allow`";

struct Claim<'a> {
    /// The object that is the claim, or has its template.
    owner: &'a Object<'a>,
    json: &'a Json,
    /// The name of the claim, or of the first one that a template makes. It is `None` if it depends on a pod's name.
    name: Option<String>,
}

pub fn claims(plan: &Plan<'_>, checker: &Checker<'_>) {
    let set = workloads::bootstrap_set(plan);
    let objects = workloads::objects(&set);
    let claims = Vec::from_iter(objects.iter().flat_map(|it| claims_of(it, &objects)));
    if claims.is_empty()
        || workloads::may_lack(plan, &TOPICS)
        || workloads::runs_any(&objects, &PROVISIONERS)
    {
        return;
    }
    let classes = classes(&objects);
    let volumes = objects
        .iter()
        .filter(|it| it.name.is("", "PersistentVolume"));
    let volumes = Vec::from_iter(volumes.map(|volume| volume.json));
    for claim in claims {
        let Some(lack) = lack(&claim, &classes, &volumes) else {
            continue;
        };
        let owner = &claim.owner.name;
        let message = if owner.is("", "PersistentVolumeClaim") {
            format!("nothing will serve {owner}: {lack}")
        } else {
            format!("nothing will serve a claim of {owner}: {lack}")
        };
        let provisioning = classes.iter().find(|class| provisions(class));
        let fix = match provisioning.and_then(|class| class["metadata"]["name"].as_str()) {
            Some(name) => format!("ask for the class {name:?}, or add what is missing; {WAIVER}"),
            None => format!("{WAYS_OUT}; {WAIVER}"),
        };
        checker.report(&[claim.owner.origin], message, fix);
    }
}

fn claims_of<'a>(owner: &'a Object<'a>, all: &[Object<'_>]) -> Vec<Claim<'a>> {
    let claim = |json, name| Claim { owner, json, name };
    if owner.name.is("", "PersistentVolumeClaim") {
        return vec![claim(owner.json, Some(owner.name.name.clone()))];
    }
    let mut claims = Vec::new();
    for template in items(&owner.json["spec"]["volumeClaimTemplates"]) {
        let stem = template["metadata"]["name"].as_str().unwrap_or_default();
        let first = format!("{stem}-{}-0", owner.name.name);
        // A StatefulSet takes a claim that exists, whatever its template says.
        let is_made = all.iter().any(|other| {
            other.name.is("", "PersistentVolumeClaim")
                && other.name.namespace == owner.name.namespace
                && other.name.name == first
        });
        if !is_made {
            claims.push(claim(template, Some(first)));
        }
    }
    let volumes = items(&pod_spec(owner.json)["volumes"]).iter();
    let templates = volumes.filter_map(|volume| volume["ephemeral"].get("volumeClaimTemplate"));
    claims.extend(templates.map(|template| claim(template, None)));
    claims
}

/// The StorageClasses, with those that an operator takes from a ConfigMap.
fn classes(objects: &[Object<'_>]) -> Vec<Json> {
    let texts = objects.iter().flat_map(|object| config_texts(object.json));
    let texts = texts.filter(|(_, text)| text.contains("StorageClass"));
    let held = texts.flat_map(|(_, text)| yaml::read(text).unwrap_or_default());
    let is_class = |object: &Json| object["kind"] == "StorageClass";
    let direct = objects.iter().map(|object| object.json);
    let direct = direct.filter(|object| is_class(object)).cloned();
    direct.chain(held.filter(is_class)).collect()
}

fn provisions(class: &Json) -> bool {
    class["provisioner"] != "kubernetes.io/no-provisioner"
}

fn is_default(class: &Json) -> bool {
    let annotations = &class["metadata"]["annotations"];
    annotations["storageclass.kubernetes.io/is-default-class"] == "true"
        || annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
}

/// Returns the class of a claim or a volume. The old annotation wins over the field, as it does in Kubernetes.
fn class_name(object: &Json) -> Option<&str> {
    let old = &object["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"];
    old.as_str().or(object["spec"]["storageClassName"].as_str())
}

/// Describes what the spec lacks to serve a claim, if anything.
fn lack(claim: &Claim<'_>, classes: &[Json], volumes: &[&Json]) -> Option<String> {
    let named = claim.json["spec"]["volumeName"].as_str();
    if let Some(name) = named.filter(|name| !name.is_empty()) {
        let exists = volumes.iter().any(|it| it["metadata"]["name"] == name);
        return (!exists).then(|| format!("there is no PersistentVolume {name:?}"));
    }
    let asked = class_name(claim.json);
    let class = classes.iter().find(|class| match asked {
        Some(name) => class["metadata"]["name"] == name,
        None => is_default(class),
    });
    let name = asked.or(class.and_then(|class| class["metadata"]["name"].as_str()));
    let fits = |volume: &&Json| {
        let reserved = &volume["spec"]["claimRef"];
        let is_reserved_for_it = reserved["name"].is_string()
            && reserved["name"].as_str() == claim.name.as_deref()
            && reserved["namespace"].as_str() == claim.owner.name.namespace.as_deref();
        is_reserved_for_it || class_name(volume).unwrap_or_default() == name.unwrap_or_default()
    };
    if class.is_some_and(provisions) || volumes.iter().any(fits) {
        return None;
    }
    Some(match (name, class) {
        (None, _) => "it names no class, and no StorageClass is the default".into(),
        (Some(""), _) => "it asks for a PersistentVolume without a class, and there is none".into(),
        (Some(name), None) => format!("there is no StorageClass {name:?}"),
        (Some(name), Some(_)) => {
            format!("the class {name:?} has no provisioner and no PersistentVolume")
        }
    })
}
