//! What is known of the kinds of objects: which are built in, have no namespace, or hold data.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::model::ObjectName;

/// The kinds without a namespace, by API group, as `kubectl api-resources --namespaced=false` lists them with every API
/// on.
const CLUSTER_WIDE: &[(&str, &str)] = &[
    ("", "ComponentStatus Namespace Node PersistentVolume"),
    (
        "admissionregistration.k8s.io",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration \
         ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "APIService"),
    (
        "certificates.k8s.io",
        "CertificateSigningRequest ClusterTrustBundle",
    ),
    (
        "flowcontrol.apiserver.k8s.io",
        "FlowSchema PriorityLevelConfiguration",
    ),
    ("internal.apiserver.k8s.io", "StorageVersion"),
    ("networking.k8s.io", "IPAddress IngressClass ServiceCIDR"),
    ("node.k8s.io", "RuntimeClass"),
    (
        "rbac.authorization.k8s.io",
        "ClusterRole ClusterRoleBinding",
    ),
    (
        "resource.k8s.io",
        "DeviceClass DeviceTaintRule ResourcePoolStatusRequest ResourceSlice",
    ),
    ("scheduling.k8s.io", "PriorityClass"),
    (
        "storage.k8s.io",
        "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
    ),
    ("storagemigration.k8s.io", "StorageVersionMigration"),
];

/// The groups that kube-apiserver itself serves.
const BUILT_IN_GROUPS: &str = "admissionregistration.k8s.io apiextensions.k8s.io apiregistration.k8s.io apps \
    authentication.k8s.io authorization.k8s.io autoscaling batch certificates.k8s.io coordination.k8s.io \
    discovery.k8s.io events.k8s.io flowcontrol.apiserver.k8s.io internal.apiserver.k8s.io networking.k8s.io \
    node.k8s.io policy rbac.authorization.k8s.io resource.k8s.io scheduling.k8s.io storage.k8s.io \
    storagemigration.k8s.io";

pub fn is_built_in(group: &str) -> bool {
    group.is_empty() || BUILT_IN_GROUPS.split(' ').any(|other| other == group)
}

/// Objects of these kinds are pruned only if they are marked for it.
pub fn is_spared(name: &ObjectName) -> bool {
    let core = [
        "Namespace",
        "Node",
        "PersistentVolume",
        "PersistentVolumeClaim",
    ];
    name.is("apiextensions.k8s.io", "CustomResourceDefinition")
        || core.iter().any(|kind| name.is("", kind))
}

/// Whether deleting an object of this kind may lose what no manifest brings back.
pub fn holds_data(name: &ObjectName) -> bool {
    is_spared(name)
        || name.is("", "Secret")
        || name.is("apps", "StatefulSet")
        || !is_built_in(&name.group)
}

/// Returns an object's API group, which is empty for the core group, and its kind.
pub fn group_and_kind(object: &Json) -> Option<(&str, &str)> {
    let version = object["apiVersion"].as_str()?;
    let group = version.split_once('/').map_or("", |(group, _)| group);
    Some((group, object["kind"].as_str()?))
}

pub fn is_crd(object: &Json) -> bool {
    group_and_kind(object) == Some(("apiextensions.k8s.io", "CustomResourceDefinition"))
}

pub fn is_namespace(object: &Json) -> bool {
    group_and_kind(object) == Some(("", "Namespace"))
}

/// The kinds without a namespace. It holds those that some CRDs define, and knows the built-in ones too.
pub struct ClusterWide(BTreeSet<(String, String)>);

impl ClusterWide {
    pub fn among<'a>(objects: impl IntoIterator<Item = &'a Json>) -> Self {
        let mut kinds = BTreeSet::new();
        for crd in objects.into_iter().filter(|object| is_crd(object)) {
            let spec = &crd["spec"];
            if spec["scope"] == "Cluster"
                && let Some(group) = spec["group"].as_str()
                && let Some(kind) = spec["names"]["kind"].as_str()
            {
                kinds.insert((group.into(), kind.into()));
            }
        }
        Self(kinds)
    }

    pub fn name_of(&self, object: &Json) -> Option<ObjectName> {
        let (group, kind) = group_and_kind(object)?;
        let metadata = &object["metadata"];
        let given = metadata["namespace"].as_str();
        let namespace = given.filter(|name| !name.is_empty()).unwrap_or("default");
        Some(ObjectName {
            group: group.to_owned(),
            kind: kind.to_owned(),
            namespace: (!self.has(object)).then(|| namespace.to_owned()),
            name: metadata["name"].as_str()?.to_owned(),
        })
    }

    pub fn has(&self, object: &Json) -> bool {
        group_and_kind(object).is_some_and(|(group, kind)| {
            let mut built_in = CLUSTER_WIDE.iter().filter(|(name, _)| *name == group);
            built_in.any(|(_, kinds)| kinds.split(' ').any(|other| other == kind))
                || self.0.contains(&(group.into(), kind.into()))
        })
    }
}
